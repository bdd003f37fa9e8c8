"""Trading time for memory: forget a function's graph, and build it again when the gradient needs it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, ParamSpec, TypeVar

import numpy as np

from ..core import Array, Node, Op, Tensor
from ..core.access import alias, node_of, own_node, value_of
from ..core.discards import gradients, graph_op, may_discard
from ..core.graph import Options, next_serial, topological_order
from ..core.interpreter import Interpreter
from ..core.memory import Forgotten
from ..core.modes import current_modes, using
from ..core.shares import NoShare
from ..core.tensor import wrap
from ..core.views import bases_of, bring_home, note_view
from ..random import Ticket, draw_uniform
from ..trees import fingerprint, leaves, tree_map, with_leaves
from .scope import as_tensors
from .wrapping import in_place_of

P = ParamSpec("P")
R = TypeVar("R")


@dataclass
class _Diary:
    """What the first run did, which a later one must do again."""

    ops: list[int] = field(default_factory=list)  # a hash of each, with its constants
    tickets: list[Ticket] = field(default_factory=list)
    tensors: dict[Tensor, Tensor] = field(default_factory=dict)  # those that it captured, as they were


class _Run(Interpreter):
    def __init__(self, diary: _Diary) -> None:
        super().__init__()
        self.diary, self.since = diary, next_serial()
        self.originals: dict[Tensor, Tensor] = {}  # for each handle on a captured tensor

    def is_from_outside(self, tensor: Tensor) -> bool:
        node = own_node(tensor)
        return node.serial < self.since and node.holder() is tensor

    def entry(self, op: Op, operands: Sequence[Array], options: Options) -> int:
        def which(item: object) -> object:
            return ("tensor", id(self.originals.get(item))) if isinstance(item, Tensor) else item

        # A ticket, and any other object, is made anew in each run.
        given = tree_map(which, (op.name, operands, options | {"ticket": None}))
        return hash(fingerprint(given, lambda item: None))


class _FirstRun(_Run):
    def resolve(self, tensor: Tensor) -> Tensor:
        if tensor not in self.diary.tensors and self.is_from_outside(tensor):
            with using(interpreter=self.outer):
                self.diary.tensors[tensor] = alias(tensor)
            self.originals[tensor] = self.originals[super().resolve(tensor)] = tensor
        return super().resolve(tensor)

    def apply(self, op: Op, operands: Sequence[Array], options: Options) -> Array:
        for leaf in leaves([operands, options]):
            if isinstance(leaf, Tensor):
                self.resolve(leaf)
        self.diary.ops.append(self.entry(op, operands, options))
        if op.forward is draw_uniform:
            self.diary.tickets.append(options.setdefault("ticket", Ticket()))
        return super().apply(op, operands, options)


class Replay(_Run):
    """Reads tensors as the first run found them, writes only to copies, and repeats the random draws."""

    def __init__(self, diary: _Diary) -> None:
        super().__init__(diary)
        while self.outer and self.outer.uses_stand_ins():  # a batched backward pass still replays one run
            self.outer = self.outer.outer
        self._ops, self._tickets = iter(diary.ops), iter(diary.tickets)
        self._copies = {tensor: alias(then) for tensor, then in diary.tensors.items()}
        for tensor, copy in self._copies.items():
            self.originals[tensor] = self.originals[copy] = tensor

    def resolve(self, tensor: Tensor) -> Tensor:
        if tensor not in self._copies and self.is_from_outside(tensor):
            _differs()
        return self._copies.get(tensor, tensor)

    def apply(self, op: Op, operands: Sequence[Array], options: Options) -> Array:
        if next(self._ops, None) != self.entry(op, operands, options):
            _differs()
        if op.forward is draw_uniform:
            options.setdefault("ticket", Ticket()).state = next(self._tickets).state
        return super().apply(op, [self.resolve(x) if isinstance(x, Tensor) else x for x in operands], options)


def _differs() -> NoReturn:
    raise RuntimeError(
        "checkpoint: the function did something else, or gave another result, when it ran again. It must "
        "use no randomness of its own, and its variables must not change before the backward pass: pass a "
        "loop's variable as an argument, and update a buffer in place, as in `self.mean += step`"
    )


def checkpoint(f: Callable[P, R]) -> Callable[P, R]:
    """A function like `f` that keeps only its inputs and outputs, and runs `f` again in the backward pass.

    That run repeats the library's random draws and updates no tensor. If it differs, the pass raises.
    """

    def checkpointed(*args: Any, **options: Any) -> Any:
        modes, diary = current_modes(), _Diary()
        if not modes.recording or (modes.interpreter and modes.interpreter.uses_stand_ins()):
            return f(*args, **options)
        # A tensor argument gets a handle of its own, so that the graph does not keep the caller's alive.
        saved, first = tree_map(_saved, (args, options)), _FirstRun(diary)
        handles = {leaf: alias(leaf) for leaf in leaves((args, options)) if isinstance(leaf, Tensor)}
        for tensor, handle in handles.items():
            note_view(handle, tensor)  # so that a write to it is not lost
        own_args, own_options = tree_map(
            lambda x: handles[x] if isinstance(x, Tensor) else x, (args, options)
        )
        with using(interpreter=first):
            output = f(*own_args, **own_options)
        for tensor, handle in handles.items():
            bring_home(handle, tensor)

        def rerun() -> list[Any]:
            args, options = tree_map(_saved, saved)
            with using(recording=True, in_transform=modes.in_transform, interpreter=Replay(diary)):
                return leaves(f(*args, **options))

        summaries = [_summary(out, i, first.since, rerun) for i, out in enumerate(leaves(output))]
        return with_leaves(output, summaries)

    return in_place_of(f, checkpointed, checkpoint)


def _saved(leaf: Any) -> Any:
    return alias(leaf) if isinstance(leaf, Tensor) else leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _summary(out: Any, position: int, since: int, rerun: Callable[[], list[Any]]) -> Any:
    """Replace the graph behind one output by a single node, whose parents are where that graph began."""
    if not isinstance(out, Tensor) or node_of(out).op is None or node_of(out).serial < since:
        return out
    value, order = value_of(out), topological_order(node_of(out), since)
    inputs = {
        parent: Forgotten(arg.shape, arg.dtype)
        for node in order
        if order[node]
        for parent, arg in zip(node.parents, node.args)
        if parent in order and not order[parent]
    }
    op = graph_op("checkpoint", may_discard(order))
    backward = partial(_backward, rerun, position, value, [*inputs])
    summary = wrap(value, Node(True, op, [*inputs], [*inputs.values()], {"backward": backward}, value))
    summary.name = out.name
    for base in [base for base in bases_of(out) if node_of(base).serial < since][:1]:
        note_view(summary, base)
    return summary


def _backward(
    rerun: Callable[[], list[Any]],
    position: int,
    value: Array,
    inputs: list[Node],
    used: Array,
    g: Array,
    out: Array,
) -> list[Array]:
    since = next_serial()
    again = rerun()[position]
    order = topological_order(node_of(again), since) if isinstance(again, Tensor) else {}
    same_inputs = set(inputs) == {node for node in order if not order[node]}
    if not same_inputs or not np.array_equal(value_of(again), value, equal_nan=True):
        _differs()
    grads = gradients(order, g, as_tensors if isinstance(out, Tensor) else None, used=used)
    return [grads.get(node, NoShare()) for node in inputs]
