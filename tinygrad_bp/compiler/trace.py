"""One run of a function on symbols. The ops, rules and optimisers are the ordinary ones."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..core import Array, Node, Op, Tensor
from ..core.access import Shadow, alias, gradient_of, node_of, own_node, value_of
from ..core.arrays import as_array, top_stand_in
from ..core.backward import Shares
from ..core.graph import Options, Order, next_serial
from ..core.interpreter import Interpreter
from ..core.modes import using
from ..core.user_ops import Shielded
from ..primitives.stand_in import Memory
from ..random import draw_uniform
from ..trees import fingerprint, leaves, tree_map
from .guards import Guard
from .instructions import Instruction, TraceError
from .symbols import Symbol
from .tape import Tape, identity

STATIC = (bool, int, float, str, bytes, type(None))


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.floating | np.integer | np.bool_)


class Slot:
    """A tensor from before the call. The function works on its shadow, and the original stays untouched."""

    def __init__(self, tape: Tape, tensor: Tensor) -> None:
        with using(interpreter=None):
            value, self.example_grad, node = value_of(tensor), gradient_of(tensor), node_of(tensor)
        self.value = tape.input(value)
        self.grad: Instruction | None = None
        self.had_grad: bool | None = None  # stays None unless the function reads it before setting it
        self.required, self.is_leaf = node.requires_grad, node.op is None

        def read_gradient() -> Array:
            self.had_grad = self.example_grad is not None
            self.grad = tape.input(self.example_grad) if self.had_grad else None
            return self.grad and Symbol(tape, self.grad, np.ndarray)

        self.shadow = Shadow(Symbol(tape, self.value, type(value)), node, read_gradient)


class Trace(Interpreter):
    """Calls `f` with a symbol for each array among its arguments, and for the value of each older tensor."""

    def __init__(
        self, tape: Tape, f: Callable[..., Any], args: Any, options: Any, reachable: Any = ()
    ) -> None:
        super().__init__()
        self.tape, self.outer, self._since = tape, None, next_serial()
        self.op_names: dict[Any, str] = {}
        self.slots: dict[Tensor, Slot] = {}
        self.passed: dict[Tensor, Tensor] = {}  # each tensor argument → the key of its slot
        self.arguments: list[Instruction | Slot] = []  # for each array and tensor among them
        args, options = tree_map(partial(self._argument, reachable), (args, options))
        with using(interpreter=self):
            self.output = tree_map(self._result, f(*args, **options))
            for slot in self.slots.values():
                value_of(slot.shadow)  # refuses a stale tensor
                if own_node(slot.shadow).op is not None:
                    raise TraceError(
                        "cannot trace an in-place write to an argument or a captured tensor that would make "
                        "it part of the graph; copy it first, or write under tb.no_grad()"
                    )
                if not slot.is_leaf and slot.shadow.has_new_gradient():
                    raise TraceError(
                        "cannot trace backward() into a graph from before the call; compute that tensor "
                        "inside the function, detach it, or call backward() outside"
                    )
        if tape.failures:
            raise TraceError(f"cannot trace catching {tape.failures[0]!r}: that is a branch on values")
        tape.end_of_forward = len(tape.instructions)

    def _argument(self, reachable: Any, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            # Another call may pass another tensor, so it gets its own handle, unless `f` captured it too.
            key = self.passed.setdefault(leaf, leaf if leaf in reachable else alias(leaf, with_gradient=True))
            self.resolve(key)
            self.arguments.append(self.slots[key])
            return key
        if not is_array(leaf):
            return leaf
        example = leaf if isinstance(leaf, np.generic) else as_array(leaf, copy=False)
        symbol = Symbol(self.tape, self.tape.input(example), type(example))
        symbol.memory = Memory(is_callers=True)
        self.arguments.append(symbol.content)
        return symbol

    def _result(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            value_of(leaf)
            return self.resolve(leaf)
        if not (isinstance(leaf, (Symbol, *STATIC)) or is_array(leaf)):
            raise TraceError(f"cannot trace a result of type {type(leaf).__name__}; return a tuple or a dict")
        return leaf

    def uses_stand_ins(self) -> bool:
        return True

    def buffer(self, array: Array) -> Array:
        is_constant = type(array) is np.ndarray and array.dtype != bool  # a traced mask could select nothing
        return Symbol(self.tape, self.tape.constant(array), np.ndarray) if is_constant else array

    def resolve(self, tensor: Tensor) -> Tensor:
        if own_node(tensor).serial > self._since:
            return tensor
        if tensor not in self.slots:
            self.slots[tensor] = Slot(self.tape, tensor)
        return self.slots[tensor].shadow

    def apply(self, op: Op, operands: Sequence[Array], options: Options) -> Array:
        if op.forward is draw_uniform:
            if self.tape.readable:
                raise TraceError("cannot write out a random draw, such as that of `dropout`; call eval()")
            return Symbol(self.tape, self.tape.draw(options["shape"]))
        operands = [self.resolve(x) if isinstance(x, Tensor) else x for x in operands]
        if any(isinstance(x, Symbol | Tensor) and x.dtype.kind == "c" for x in operands):
            raise TypeError(f"tensors hold real numbers, and `{op.name}` was given complex ones")
        if not self.tape.readable or _is_short(op.forward):
            return super().apply(op, operands, options)
        self.op_names[op.forward] = op.name
        result = super().apply(replace(op, forward=partial(_as_one_call, op.forward)), operands, options)
        if isinstance(result, Tensor) and result.requires_grad:
            own_node(result).op = op  # a loss may look at which op made its input
        return result

    def apply_rules(self, node: Node, g: Array, wanted: Order, out: Array, args: Sequence[Array]) -> Shares:
        try:
            return super().apply_rules(node, g, wanted, out, args)
        except TraceError as error:
            raise TraceError(f"in the rule of op `{getattr(node.op, 'name', '')}`: {error}") from error

    def summary(self) -> Hashable:
        def which(item: Any) -> Hashable:
            value = value_of(item)
            return identity(value.content) if type(value) is Symbol else fingerprint(value, identity)

        shadows = [(slot.shadow, slot.shadow.new_gradient()) for slot in self.slots.values()]
        captured = [id(tensor) for tensor in self.slots if tensor not in {*self.passed.values()}]
        return *self.tape.summary(), fingerprint((self.output, shadows), which), *captured


def _is_short(forward: Any) -> bool:
    """Whether `explain` writes a forward function in place. One with a name reads better by that name."""
    forward = forward.__wrapped__ if isinstance(forward, Shielded) else forward
    return getattr(forward, "__module__", "") == "_operator" or getattr(forward, "__name__", "") == "<lambda>"


def _as_one_call(forward: Callable[..., Array], *args: Array, **options: Any) -> Array:
    top = top_stand_in((*args, *options.values()))
    return top.call_opaquely(forward, args, options) if type(top) is Symbol else forward(*args, **options)


@contextmanager
def refusing_randomness(guard: Guard) -> Iterator[None]:
    states = guard.random_states()
    yield
    if states != guard.random_states():
        raise TraceError(
            "the function draws its own random numbers, which later calls would reuse. "
            "Draw them outside and pass them as an argument; nn.Dropout is safe"
        )


def trace_purely(f: Callable[..., Any], args: Any, options: Any, **how: bool) -> tuple[Trace, Guard]:
    """Trace twice, which shows up a function whose result depends on more than its inputs."""
    given = leaves((args, options))
    objects = [leaf for leaf in given if not (isinstance(leaf, Tensor) or is_array(leaf))]
    roots = {"self": f, **{f"argument{i}": item for i, item in enumerate(objects)}}
    reachable = Guard(roots).paths if any(isinstance(leaf, Tensor) for leaf in given) else {}
    first = Trace(Tape(**how), f, args, options, reachable).summary()
    before = Guard(roots)
    if before.leak:
        raise TraceError(f"the function stores a traced value in `{before.leak}`; return it instead")
    with refusing_randomness(before):
        second = Trace(Tape(**how), f, args, options, reachable)
    if first != second.summary() or not before.holds_but_for_appends():
        raise TraceError(
            "the function is not pure: it changes what it captured, or two calls with the same inputs "
            "differ (random numbers, a counter, a clock?). Pass whatever varies as an argument"
        )
    return second, Guard(roots)
