"""`jit`: a function as one op, whose forward function and rule are generated code."""

import warnings
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, ParamSpec, TypeVar

import numpy as np

from ..core import Array, Tensor
from ..core.arrays import as_array
from ..core.discards import nesting_op
from ..core.dispatch import DIFFERENTIABLE
from ..core.graph import Node, Order
from ..core.modes import current_modes
from ..core.tensor import wrap
from ..transforms.wrapping import in_place_of
from ..trees import leaves, with_leaves
from .source import Writer, define, needed
from .symbols import Member, Symbol, TraceError, fingerprint, symbols_in
from .trace import STATIC, Trace, is_array, refusing_randomness, trace_purely, value_of

CACHE_SIZE = 16  # programs for one function; the one unused for longest makes room
_LARGE = 32_768  # bytes, from which freeing an array early keeps the processor's cache warm

P = ParamSpec("P")
R = TypeVar("R")


def jit(f: Callable[P, R]) -> Callable[P, R]:
    """A faster `f`, which runs as generated NumPy code and records one node.

    `f` must be a pure function of its arguments, of what it captured, and of train/eval mode. Tensors that
    it reads are live inputs. It is traced again when an array's shape or dtype changes, or any other
    argument or captured value. Inside a transform or `detect_anomaly`, `f` runs as it is.
    """
    programs = _Cache()

    def jitted(*args: Any, **options: Any) -> Any:
        modes = current_modes()
        if modes.in_transform or modes.watcher or modes.tracer:
            return f(*args, **options)
        inputs: list[Any] = []
        key = modes, _signature(args, inputs), _signature(options, inputs) if options else None
        return programs.get(key, f, args, options).run(inputs)

    return in_place_of(f, jitted, jit)


class _Cache:
    __slots__ = ("entries", "misses")  # guards skip our slots, so a cache never counts as captured state

    def __init__(self) -> None:
        self.entries: list[tuple[Hashable, Program]] = []
        self.misses = 0  # in a row

    def get(self, key: Hashable, f: Callable[..., Any], args: Sequence[Any], options: Any) -> "Program":
        for entry in self.entries:
            if entry[0] == key and entry[1].is_current():
                self.misses = 0
                break
        else:
            entry = key, Program(f, args, options)
            self.misses += 1
            if self.misses == 2 * CACHE_SIZE:
                warnings.warn(
                    f"jit traced the function on each of {self.misses} calls, which is slower than no jit. "
                    "Pass a number or captured array that keeps changing as a NumPy argument of fixed shape",
                    stacklevel=3,
                )
        if not self.entries or entry is not self.entries[0]:
            self.entries = [entry, *(other for other in self.entries if other is not entry)][:CACHE_SIZE]
        return entry[1]


def _signature(item: Any, inputs: list[Any]) -> Any:
    """What a trace may depend on. Arrays and tensors go to `inputs`, in the order that `Trace` finds them."""
    if type(item) is np.ndarray or is_array(item):
        inputs.append(item)
        return item.shape, item.dtype
    if isinstance(item, tuple | list):
        return type(item), *[_signature(part, inputs) for part in item]
    if isinstance(item, Tensor):
        for position, earlier in enumerate(inputs):
            if earlier is item:
                return position
        inputs.append(item)
        return item.shape, item.dtype, item.requires_grad
    if isinstance(item, dict):
        return dict, *[(fingerprint(key), _signature(part, inputs)) for key, part in item.items()]
    return (
        fingerprint(item) if isinstance(item, (*STATIC, slice, complex, np.dtype)) else (type(item), id(item))
    )


class Program:
    """The generated code for one signature."""

    def __init__(self, f: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> None:
        trace, self._guard = trace_purely(f, args, options)
        inputs = [*trace.arguments, *trace.captured.values()]
        positions = {symbol: i for i, symbol in enumerate(inputs)}
        self._captured = [*trace.captured]
        self._required = [tensor.requires_grad for tensor in self._captured]
        self._written = [positions[symbol] for symbol in trace.writes]

        outputs = leaves(trace.output)
        self._nesting = with_leaves(trace.output, range(len(outputs)))
        self._names = [out.name if isinstance(out, Tensor) else None for out in outputs]
        self._kinds = [Tensor if isinstance(out, Tensor) else type(out) for out in outputs]
        orders = [trace.order(out) if current_modes().recording else {} for out in outputs]
        name = getattr(f, "__name__", "jit").replace("<lambda>", "jit")
        with refusing_randomness(self._guard):
            self._rules = [
                _Rule(name, trace, out, order, positions) if order else None
                for out, order in zip(outputs, orders)
            ]
        self._records = any(self._rules)
        saved = [rule.saved if rule else () for rule in self._rules]
        results = [*map(value_of, outputs)], [*trace.writes.values()], saved, trace.tape.draws
        self._forward = _generate("forward", inputs, results)()
        for rule in filter(None, self._rules):
            del rule.saved  # symbols hold their example arrays

    def is_current(self) -> bool:
        return self._guard.holds() and [t._node.requires_grad for t in self._captured] == self._required

    def run(self, inputs: list[Any]) -> Any:
        inputs += self._captured
        # The backward pass must not see later writes to the caller's arrays.
        values = [x._read() if isinstance(x, Tensor) else as_array(x, self._records) for x in inputs]
        outputs, writes, saved, _ = self._forward(*values)
        results = []
        for value, rule, kept, kind, name in zip(outputs, self._rules, saved, self._kinds, self._names):
            if rule:
                parents, args = [inputs[i]._node for i in rule.reached], [values[i] for i in rule.reached]
                node = Node(True, rule.op, parents, args, {"backward": partial(rule.run, kept)}, value)
            else:
                value = value.copy() if isinstance(value, np.ndarray) else value  # it may be an input
                node = Node(False)
            node.name = name
            results.append(wrap(value, node) if kind is Tensor else value)
        for position, value in zip(self._written, writes):
            inputs[position]._replace(np.array(value))
        return results[0] if self._nesting == 0 else with_leaves(self._nesting, results)


class _Rule:
    """The backward pass from one output."""

    def __init__(
        self, name: str, trace: Trace, out: Tensor, order: Order, positions: dict[Symbol, int]
    ) -> None:
        ends = [node for node in trace.leaves if node in order]
        self.reached = [positions[trace.leaves[node]] for node in ends]
        self.op = nesting_op(name, order)

        forward = set(trace.tape.symbols[: trace.tape.end_of_forward])
        seed = trace.tape.new(np.ones(out.shape, out.dtype)[()])
        grads = trace.backward(order, seed)
        results = [grads[node] for node in ends]
        read = symbols_in([results, *(step.operands for step in needed(results, forward))])
        sources = [*positions, *trace.tape.draws]
        saved = [*dict.fromkeys([*sources, *(symbol for symbol in read if symbol in forward)])]
        self.saved = tuple(saved)
        self._plain = _generate("backward", [seed, *saved], results)()

        # The careful pass is rare, so it computes the forward pass again, and is compiled only if it runs.
        self._sources, self._careful = len(sources), None
        if self.op.discards or out.size > 1:
            used = trace.tape.new(np.ones(out.shape, bool))
            grads = trace.backward(order, seed, used)
            self._careful = _generate("careful_backward", [seed, used, *sources], [grads[n] for n in ends])

    def run(self, saved: tuple[Array, ...], g: Array, out: Array, used: Array) -> Any:
        if used is not None and self._careful:
            return self._careful()(g, used, *saved[: self._sources])
        shares = self._plain(g, *saved)
        return shares if used is None or used.any() else [np.zeros_like(share) for share in shares]


class _JitWriter(Writer):
    def may_fold(self, step: Symbol) -> bool:
        return not _shape_may_vary(step)


def _shape_may_vary(step: Symbol) -> bool:
    """Whether other values of the same shapes might give another shape."""
    function = step.function
    if isinstance(function, Member) or function in DIFFERENTIABLE:  # unless it is given counts, as repeat is
        return not isinstance(function, np.ufunc) and any(s.dtype.kind != "f" for s in step.operands[1:])
    module = str(getattr(function, "__module__", ""))
    return not (isinstance(function, np.ufunc) or module.startswith(("_operator", "tinygrad_bp.")))


def _shape_changed(step: str) -> None:
    raise TraceError(f"cannot trace `{step}`: the shape of its result depends on values")


def _generate(name: str, given: list[Symbol], results: Any) -> Callable[[], Callable[..., Any]]:
    """Write a function from `given` to `results`. It is compiled when first asked for."""
    writer = _JitWriter([name])
    lines = [f"def {name}({', '.join(map(writer.name, given))}):"]
    assignments = [*writer.assignments(results, set(given))]
    last_reader = {symbol: step for step, _, reads in assignments for symbol in reads}
    kept = {*given, *symbols_in(results)}
    for step, code, reads in assignments:
        lines.append(f"{writer.name(step)} = {code}")
        if isinstance(step.example, np.ndarray) and _shape_may_vary(step):
            complaint = f"{writer.refer_to(_shape_changed)}({getattr(step.function, '__name__', 'op')!r})"
            lines.append(f"if {writer.name(step)}.shape != {step.shape}: {complaint}")
        dead = [s for s in dict.fromkeys(reads) if last_reader[s] is step and s not in kept]
        if large := [writer.name(s) for s in dead if getattr(s.example, "nbytes", 0) >= _LARGE]:
            lines.append(f"del {', '.join(large)}")
    lines.append(f"return {writer.code(results)}")
    return cache(partial(define, "\n    ".join(lines) + "\n", name, writer.namespace))
