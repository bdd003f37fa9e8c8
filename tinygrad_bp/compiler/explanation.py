"""`explain`: a function's forward and backward pass as NumPy code to read."""

import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ..core import Array, Node, Tensor
from ..core.access import own_node, value_of
from ..core.discards import gradients
from ..core.graph import leading_to, topological_order
from ..core.modes import using
from ..transforms.wrapping import unwrapped
from ..trees import fingerprint, leaves_with_paths, tree_map
from .instructions import Instruction
from .source import numpy_name, run_source
from .standalone import StandaloneWriter
from .symbols import Symbol
from .trace import STATIC, Slot, Trace, is_array, refusing_randomness, trace_purely

_NOT_RARE = 'assert not {}, "a rare case; call explain with these values"'


class Explanation:
    """A generated function. Call it, print it, or take its text from `source`."""

    def __init__(self, source: str, function: Callable[..., Any], traced: inspect.BoundArguments) -> None:
        self.source, self.__wrapped__, self._signature = source, function, traced.signature
        self._fixed = _fixed_parts(traced)

    def __call__(self, *args: Any, **options: Any) -> Any:
        for name, part in _fixed_parts(self._signature.bind(*args, **options)).items():
            if fingerprint(part, _itself) != fingerprint(self._fixed[name], _itself):
                raise AssertionError(f"this code was written for another `{name}`; call explain again")
        args, options = tree_map(lambda x: x.numpy() if isinstance(x, Tensor) else x, (args, options))
        return self.__wrapped__(*args, **options)

    def __repr__(self) -> str:
        return self.source

    def _repr_markdown_(self) -> str:
        return f"~~~~~~~~python\n{self.source}~~~~~~~~"


def _fixed_parts(bound: inspect.BoundArguments) -> dict[str, Any]:
    """The arguments' nesting, and the objects among them. The code itself checks numbers and arrays."""
    bound.apply_defaults()
    return {name: tree_map(_unless_data, argument) for name, argument in bound.arguments.items()}


def _unless_data(leaf: Any) -> Any:
    return ... if isinstance(leaf, (Tensor, *STATIC)) or is_array(leaf) else leaf


def _itself(item: Any) -> Hashable:
    return item if inspect.ismethod(item) else id(item)


class _Code(str):
    """Text that `inspect.Signature` prints without quotes."""

    __repr__ = str.__str__


def _signature_of(f: Any, count: int, options: dict[str, Any]) -> inspect.Signature:
    f = inspect.unwrap(unwrapped(f), stop=lambda f: type(f).__module__.startswith("numpy"))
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
        trace, guard = trace_purely(f, bound.args, bound.kwargs, readable=True)
    ends = {own_node(slot.shadow): slot for slot in trace.slots.values() if slot.required}
    with refusing_randomness(guard):
        grads = _gradients(trace, ends)
    if "np" in signature.parameters:
        raise ValueError("explain needs the name `np` for NumPy; rename that parameter")

    tape, writer = trace.tape, StandaloneWriter(signature.parameters, trace.op_names)
    name = writer.fresh(f"{getattr(f, '__name__', 'f').replace('<lambda>', 'f')}_and_gradients")
    lines = _argument_lines(writer, bound, trace)
    for tensor, slot in trace.slots.items():
        if slot not in trace.arguments:
            path = guard.paths.get(tensor, "captured").removeprefix("self.").replace(".layers", "")
            writer.names[slot.value] = writer.define_array(tensor.name or path, tape.examples[slot.value])
    inputs = {*writer.names}
    returned, aliases = _name_results(writer, trace, grads, ends)
    value = _plain(value_of(trace.output))

    results = [value, *(_plain(grads.get(node)) for node in ends), *tape.checks, *tape.rare]
    steps = [*writer.assignments([x for x in results if type(x) is Instruction], inputs)]
    forms = dict.fromkeys(tape.checks, "{}") | dict.fromkeys(tape.rare, _NOT_RARE)
    forward, backward = ["", "# Forward"], ["", "# Backward"]
    for step, text, _ in steps:
        part = forward if step.position < (tape.end_of_forward or 0) else backward
        part.append(forms.get(step, f"{writer.name(step)} = {{}}").format(text))
    lines += [*forward, *backward, *aliases]
    lines.append(f"return {writer.code(value)}, ({', '.join(returned)}{',' * (len(returned) == 1)})")

    parameters = [_as_written(writer, parameter) for parameter in signature.parameters.values()]
    body = "\n".join(line and f"    {line}" for line in lines).strip("\n")
    head = "\n\n".join(filter(None, ["\n".join(sorted(writer.imports)), "\n".join(writer.constants)]))
    source = "\n\n\n".join([head, *writer.helpers, f"def {name}{inspect.Signature(parameters)}:\n{body}\n"])
    return Explanation(source, run_source(source, name, writer.namespace), bound)


def _as_written(writer: StandaloneWriter, parameter: inspect.Parameter) -> inspect.Parameter:
    """Without its annotation, and with code for its default."""
    if (default := parameter.default) is not parameter.empty:
        default = _Code(writer.code(default.numpy() if isinstance(default, Tensor) else default))
    return parameter.replace(annotation=parameter.empty, default=default)


def _plain(value: Array) -> Any:
    return value.content if type(value) is Symbol else value


def _gradients(trace: Trace, ends: dict[Node, Slot]) -> dict[Node, Array]:
    out = trace.output
    order = leading_to(ends.keys(), topological_order(own_node(out))) if isinstance(out, Tensor) else {}
    if not order:
        raise ValueError("explain needs a result that depends on a tensor with requires_grad=True")
    if out.size != 1:
        raise ValueError(f"explain needs a scalar result, not the shape {out.shape}; sum it")
    trace.tape.known.clear()  # `dy = y - t` reads better than a reference to a forward step
    with using(interpreter=trace):
        return gradients(order, np.ones(out.shape, out.dtype)[()], keep=True)


def _argument_lines(writer: StandaloneWriter, bound: inspect.BoundArguments, trace: Trace) -> list[str]:
    """Name the inputs, and check what the code takes for granted."""
    inputs, lines, shapes, checks = iter(trace.arguments), [], {}, []
    seen: dict[Tensor, str] = {}
    for (parameter, *keys), leaf in leaves_with_paths(dict(bound.arguments)):
        path = parameter + "".join(f"[{writer.code(key)}]" for key in keys)
        if isinstance(leaf, Tensor) and seen.setdefault(leaf, path) != path:
            raise ValueError(f"`{seen[leaf]}` and `{path}` are one tensor; pass explain two separate ones")
        if isinstance(leaf, Tensor) or is_array(leaf):
            name = path if path == parameter else writer.fresh(getattr(leaf, "name", None) or path)
            if name != path:
                lines.append(f"{name} = {path}")
            given = next(inputs)
            writer.names[given.value if isinstance(given, Slot) else given], shapes[name] = name, leaf.shape
        elif isinstance(leaf, STATIC) or numpy_name(leaf):
            checks.append(f"assert {path} == {writer.code(leaf)}")
    checks += [f"assert {name} is None" for name, argument in bound.arguments.items() if argument is None]
    if shapes:
        checks.insert(0, f"assert [np.shape(a) for a in [{', '.join(shapes)}]] == {[*shapes.values()]}")
    return lines + checks


def _name_results(
    writer: StandaloneWriter, trace: Trace, grads: dict[Node, Array], ends: dict[Node, Slot]
) -> tuple[list[str], list[str]]:
    """Give named tensors their names, and their gradients a `d` in front. Returns what to return."""
    values: dict[Node, Any] = {node: _plain(node.value) for node in grads}
    for node in grads:
        values |= {parent: _plain(arg) for parent, arg in zip(node.parents, node.args) if parent is not None}
    values |= {node: slot.value for node, slot in ends.items()}
    for node, value in values.items():
        wish = node.name or ("value" if node is own_node(trace.output) else None)
        if wish and type(value) is Instruction and value not in writer.names:
            writer.names[value] = writer.fresh(wish)

    returned, aliases = [], []
    for node in [*(node for node in grads if node.name and node not in ends), *ends]:
        value, g = values[node], _plain(grads.get(node))
        if type(value) is not Instruction:
            continue
        name = writer.fresh(f"d{writer.name(value)}")
        is_backward = type(g) is Instruction and g.position >= (trace.tape.end_of_forward or 0)
        if is_backward and g not in writer.names:
            writer.names[g] = name
        elif node in ends:  # equal to something else, which the caller must not be able to overwrite
            code = f"np.zeros_like({writer.name(value)})" if g is None else f"np.copy({writer.code(g)})"
            aliases.append(f"{name} = {code}")
        if node in ends:
            returned.append(name)
    return returned, aliases
