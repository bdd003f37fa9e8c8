"""`explain`: a function's forward and backward pass as NumPy code to read."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.arrays import example_of
from ..core.discards import any_nan, may_discard
from ..core.graph import Node
from ..core.modes import using
from ..trees import tree_map
from .source import define
from .standalone import StandaloneWriter
from .symbols import Symbol
from .trace import STATIC, Trace, is_array, refusing_randomness, trace_purely


class Explanation:
    """A generated function. Call it, print it, or take its text from `source`."""

    def __init__(self, source: str, function: Callable[..., Any]) -> None:
        self.source, self.__wrapped__ = source, function

    def __call__(self, *args: Any, **options: Any) -> Any:
        args, options = tree_map(lambda x: x.numpy() if isinstance(x, Tensor) else x, (args, options))
        return self.__wrapped__(*args, **options)

    def __repr__(self) -> str:
        return self.source

    def _repr_markdown_(self) -> str:
        return f"~~~~~~~~python\n{self.source}~~~~~~~~"


class _Code(str):
    """Text that `inspect.Signature` prints without quotes."""

    __repr__ = str.__str__


def _signature_of(f: Any, count: int, options: dict[str, Any]) -> inspect.Signature:
    if not type(f).__module__.startswith("numpy"):
        return inspect.signature(getattr(f, "forward", f))
    # NumPy's own signatures are missing, or list defaults that cannot be passed back.
    names = [*(f"x{i + 1}" for i in range(count)), *options]
    return inspect.Signature([inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in names])


def explain(f: Callable[..., Any], /, *args: Any, **options: Any) -> Explanation:
    """Write out backpropagation through the scalar `f`, for arguments of these shapes, in plain NumPy.

    The new function has `f`'s signature. It returns the value, and a tuple of gradients for the tensors
    that require one: the arguments in order, then any that `f` captured. `f` must be pure, as for `jit`.
    """
    signature = _signature_of(f, len(args), options)
    bound = signature.bind(*args, **options)
    bound.apply_defaults()
    with using(recording=True):
        trace, guard = trace_purely(f, bound.args, bound.kwargs)
    with refusing_randomness(guard):
        grads = _gradients(trace)
    if "np" in signature.parameters:
        raise ValueError("explain needs the name `np` for NumPy; rename that parameter")

    writer = StandaloneWriter(signature.parameters, trace.op_names)
    name = writer.fresh(f"{getattr(f, '__name__', 'f').replace('<lambda>', 'f')}_and_gradients")
    lines = _argument_lines(writer, bound, trace)
    for tensor, symbol in trace.captured.items():
        wish = tensor.name or guard.paths.get(tensor, "captured").removeprefix("self.").replace(".layers", "")
        writer.names[symbol] = writer.define_array(wish, symbol.example)
    returned, aliases = _name_results(writer, trace, grads)
    value = trace.output._value

    inputs = {*trace.arguments, *trace.captured.values()}
    steps = [*writer.assignments([value, *(grads.get(node) for node in trace.leaves)], inputs)]
    code = [
        (step.position < trace.tape.end_of_forward, f"{writer.name(step)} = {text}")
        for step, text, _ in steps
    ]
    lines += ["", "# Forward", *(line for forward, line in code if forward)]
    lines += ["", "# Backward", *(line for forward, line in code if not forward), *aliases]
    lines.append(f"return {writer.code(value)}, ({', '.join(returned)}{',' * (len(returned) == 1)})")

    parameters = [
        p.replace(
            annotation=p.empty, default=p.empty if p.default is p.empty else _default(writer, p.default)
        )
        for p in signature.parameters.values()
    ]
    body = "\n".join(line and f"    {line}" for line in lines).strip("\n")
    head = "\n\n".join(filter(None, ["\n".join(sorted(writer.imports)), "\n".join(writer.constants)]))
    source = "\n\n\n".join([head, *writer.helpers, f"def {name}{inspect.Signature(parameters)}:\n{body}\n"])
    return Explanation(source, define(source, name, writer.namespace))


def _default(writer: StandaloneWriter, value: Any) -> _Code:
    return _Code(writer.code(value.numpy() if isinstance(value, Tensor) else value))


def _gradients(trace: Trace) -> dict[Node, Array]:
    out = trace.output
    if not isinstance(out, Tensor) or not trace.order(out):
        raise ValueError("explain needs a result that depends on a tensor with requires_grad=True")
    if out.size != 1:
        raise ValueError(f"explain needs a scalar result, not the shape {out.shape}; sum it")
    order, seed = trace.order(out), np.ones(out.shape, out.dtype)[()]
    trace.tape.known.clear()  # `dy = y - t` reads better than a reference to a forward step
    grads = trace.backward(order, seed)
    if may_discard(order) and any_nan(example_of(grads[node]) for node in trace.leaves if node in grads):
        grads = trace.backward(order, seed, used=np.ones(out.shape, bool))
    return grads


def _paths(writer: StandaloneWriter, item: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(item, dict | list | tuple):
        for key, part in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _paths(writer, part, f"{path}[{writer.code(key)}]")
    else:
        yield path, item


def _argument_lines(writer: StandaloneWriter, bound: inspect.BoundArguments, trace: Trace) -> list[str]:
    """Name the inputs, and check what the code takes for granted."""
    symbols, lines, shapes, checks = iter(trace.arguments), [], {}, []
    seen: dict[Tensor, str] = {}
    for parameter, argument in bound.arguments.items():
        for path, leaf in _paths(writer, argument, parameter):
            if isinstance(leaf, Tensor) and seen.setdefault(leaf, path) != path:
                raise ValueError(
                    f"`{seen[leaf]}` and `{path}` are one tensor; pass explain two separate ones"
                )
            if isinstance(leaf, Tensor) or is_array(leaf):
                name = path if path == parameter else writer.fresh(getattr(leaf, "name", None) or path)
                lines += [f"{name} = {path}"] * (name != path)
                writer.names[next(symbols)], shapes[name] = name, leaf.shape
            elif isinstance(leaf, STATIC):
                checks.append(f"assert {path} == {writer.code(leaf)}")
    if shapes:
        checks.insert(0, f"assert [np.shape(a) for a in [{', '.join(shapes)}]] == {[*shapes.values()]}")
    return lines + checks


def _name_results(
    writer: StandaloneWriter, trace: Trace, grads: dict[Node, Array]
) -> tuple[list[str], list[str]]:
    """Give named tensors their names, and their gradients a `d` in front. Returns what to return."""
    values = {node: node.value for node in grads} | trace.leaves
    for node in grads:
        values |= {parent: arg for parent, arg in zip(node.parents, node.args) if parent is not None}
    for node, value in values.items():
        wish = node.name or ("value" if node is trace.output._node else None)
        if wish and isinstance(value, Symbol) and value not in writer.names:
            writer.names[value] = writer.fresh(wish)

    returned, aliases = [], []
    for node in [*(node for node in grads if node.name and node not in trace.leaves), *trace.leaves]:
        value, g = values[node], grads.get(node)
        if not isinstance(value, Symbol):
            continue
        name = writer.fresh(f"d{writer.name(value)}")
        if isinstance(g, Symbol) and g not in writer.names and g.position >= trace.tape.end_of_forward:
            writer.names[g] = name
        elif node in trace.leaves:  # equal to something else, which the caller must not be able to overwrite
            code = f"np.zeros_like({writer.name(value)})" if g is None else f"np.copy({writer.code(g)})"
            aliases.append(f"{name} = {code}")
        returned += [name] * (node in trace.leaves)
    return returned, aliases
