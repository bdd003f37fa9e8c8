"""One run of a function on symbols. The ops and rules are the ordinary ones; only the arrays differ."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.arrays import as_array
from ..core.backward import Shares, apply_rules, propagate
from ..core.discards import gradients
from ..core.graph import Node, Op, Order, leading_to, next_serial, topological_order
from ..core.modes import using
from ..core.tensor import wrap
from ..random import get_rng_state, set_rng_state
from ..trees import leaves, tree_map
from .guards import Guard
from .symbols import Symbol, Tape, TraceError, fingerprint, symbols_in

STATIC = (bool, int, float, str, bytes, type(None))


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.floating | np.integer | np.bool_)


class Trace:
    """Calls `f` with a symbol for each array and tensor among its arguments, and for each tensor it reads."""

    def __init__(self, f: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> None:
        self.tape, self._since = Tape(), next_serial()
        self.op_names: dict[Any, str] = {}
        self.arguments: list[Symbol] = []
        self.captured: dict[Tensor, Symbol] = {}
        self.leaves: dict[Node, Symbol] = {}  # the inputs that require a gradient
        self._stand_ins: dict[Symbol, Tensor] = {}
        self._passed: dict[Tensor, Symbol] = {}
        args, options = tree_map(self._argument, (args, options))
        with using(tracer=self):
            self.output = tree_map(self._result, f(*args, **options))
        if failure := self.tape.failure:
            raise TraceError(f"cannot trace catching {failure!r}: that is a branch on values") from failure
        self.tape.end_of_forward = len(self.tape.symbols)
        trained = {*self.leaves.values()}
        self.writes = {
            s: t._value for s, t in self._stand_ins.items() if self._was_written(s, t, s in trained)
        }

    def _argument(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            if leaf not in self._passed:
                self._passed[leaf] = self._tensor_input(leaf)
                self.arguments.append(self._passed[leaf])
            return self._stand_ins[self._passed[leaf]]
        if is_array(leaf):
            self.arguments.append(self.tape.new(as_array(leaf, copy=True)))
            return self.arguments[-1]
        return leaf

    def _tensor_input(self, tensor: Tensor) -> Symbol:
        with using(tracer=None):
            symbol = self.tape.new(tensor._read())
        # A leaf may not be written to while recording, and that holds for every input of generated code.
        node = Node(tensor.requires_grad)
        node.name = tensor.name
        self._stand_ins[symbol] = wrap(symbol, node)
        if node.requires_grad:
            self.leaves[node] = symbol
        return symbol

    def _result(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            leaf = self.stand_in(leaf)
            leaf._read()  # refuses a stale tensor
        elif not (isinstance(leaf, (Symbol, *STATIC)) or is_array(leaf)):
            raise TraceError(f"cannot trace a result of type {type(leaf).__name__}; return a tuple or a dict")
        return leaf

    def _was_written(self, symbol: Symbol, stand_in: Tensor, trained: bool) -> bool:
        if stand_in._unmerged or stand_in._node.op is not None:
            raise TraceError(
                "cannot trace an in-place write to an argument or a captured tensor; copy it first"
            )
        if self.leaves.get(stand_in._node) is not symbol and (stand_in.requires_grad or trained):
            raise TraceError(
                "cannot trace updating, freezing or thawing a tensor that is trained; do that outside"
            )
        return stand_in._value is not symbol

    # The two hooks that the engine calls

    def stand_in(self, operand: Any) -> Any:
        """A tensor from before the call becomes an input, and the original is left untouched."""
        if not isinstance(operand, Tensor) or operand._node.serial > self._since:
            return operand
        if operand not in self.captured:
            self.captured[operand] = self._tensor_input(operand)
        return self._stand_ins[self.captured[operand]]

    def run(self, op: Op, args: Sequence[Array], options: dict[str, Any]) -> Array:
        self.op_names[op.forward] = op.name
        if not args:
            return self.tape.draw(op.forward, options)
        if not symbols_in((args, options)):
            return op.forward(*args, **options)
        if not symbols_in(args) and isinstance(args[0], np.ndarray):  # a constant table, and a traced index
            args = [self.tape.record(np.asarray, args[:1], {}), *args[1:]]
        is_operator = getattr(op.forward, "__module__", "") == "_operator"
        if is_operator or getattr(op.forward, "__name__", "") == "<lambda>":  # short enough to write in place
            try:
                return op.forward(*args, **options)
            except (TypeError, AttributeError):
                pass  # it needs real arrays, so it is recorded as one call
        return self.tape.record(op.forward, args, options)

    # The backward pass

    def order(self, output: Any) -> Order:
        """The nodes between an output and the inputs that require a gradient."""
        if not isinstance(output, Tensor) or not output.requires_grad:
            return {}
        return leading_to(self.leaves.keys(), topological_order(output._node))

    def backward(self, order: Order, seed: Array, used: Array = None) -> dict[Node, Array]:
        """Trace the plain pass or, given `used`, the careful one that drops discarded NaNs."""
        with using(tracer=self), np.errstate(all="ignore"):
            if used is None:
                return propagate(order, seed, _naming_the_op, keep=True)
            return gradients(order, seed, keep=True, used=used)

    def summary(self) -> Hashable:
        outputs = tree_map(value_of, self.output)
        return *self.tape.calls(), fingerprint((outputs, [*self.writes.values()])), *map(id, self.captured)


def _naming_the_op(node: Node, g: Array, wanted: Order) -> Shares:
    try:
        return apply_rules(node, g, wanted)
    except (TraceError, AttributeError) as error:
        raise TraceError(f"in the rule of op `{getattr(node.op, 'name', '')}`: {error}") from error


def value_of(leaf: Any) -> Array:
    return leaf._value if isinstance(leaf, Tensor) else leaf


@contextmanager
def refusing_randomness(guard: Guard) -> Iterator[None]:
    states = guard.random_states()
    yield
    if states != guard.random_states():
        raise TraceError(
            "the function draws its own random numbers, which later calls would reuse. "
            "Draw them outside and pass them as an argument; nn.Dropout is safe"
        )


def trace_purely(f: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> tuple[Trace, Guard]:
    """Trace twice, which shows up a function whose result depends on more than its inputs."""
    objects = [leaf for leaf in leaves((args, options)) if not (isinstance(leaf, Tensor) or is_array(leaf))]
    roots = {"self": f, **{f"argument{i}": item for i, item in enumerate(objects)}}
    library_state = get_rng_state()
    try:
        first = Trace(f, args, options).summary()
        before = Guard(roots)
        if before.leak:
            raise TraceError(f"the function stores a traced value in `{before.leak}`; return it instead")
        with refusing_randomness(before):
            second = Trace(f, args, options)
    finally:
        set_rng_state(library_state)
    if first != second.summary() or not before.holds_but_for_appends():
        raise TraceError(
            "the function is not pure: it changes what it captured, or two calls with the same inputs "
            "differ (random numbers, a counter, a clock?). Pass whatever varies as an argument"
        )
    return second, Guard(roots)
