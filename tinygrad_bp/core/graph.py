"""The computation graph: what an op is, what one use of it records, and the order to walk back in."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np
from numpy import ndarray

from .arrays import Array

SMALL = 64  # a released graph keeps arrays of up to this many numbers, so that it can still be drawn

next_serial = count().__next__


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """One declaration of an op. `tb.op` explains the fields."""

    name: str
    forward: Callable[..., Array]
    rules: Sequence[Callable[..., Array] | None] = ()
    joint_rule: Callable[..., Sequence[Array]] | None = None
    elementwise: bool = False
    discards: bool = False
    hint: str = ""
    nests: bool = False  # stands for a whole graph, as `jit` and `checkpoint` do


class Node:
    """One step of a computation. Edges point only at earlier nodes, so there are no cycles.

    A node without an op is a leaf if it requires a gradient, and a constant otherwise.
    """

    __slots__ = (
        "args", "call", "grad", "holder", "name", "op", "options", "parents", "released", "requires_grad",
        "serial", "value", "__weakref__",
    )  # fmt: skip

    holder: Callable[[], Any]  # a weak reference to the tensor, which takes the gradient if it is alive

    def __init__(
        self,
        requires_grad: bool,
        op: Op | None = None,
        parents: Sequence["Node | None"] = (),  # None stands for a plain array or number
        args: Any = (),  # the parents' values when the op ran
        options: dict[str, Any] = {},  # noqa: B006 (never written to)
        value: Array = None,
    ) -> None:
        self.requires_grad = requires_grad
        self.op = op
        self.parents = parents
        self.args = args
        self.options = options
        self.value = value
        self.serial = next_serial()
        self.released = False
        self.name: str | None = None
        self.grad: Array = None  # from the latest pass, for drawing
        self.call: Node | None = None  # the layer that this step ends, also for drawing

    def forget_large_arrays(self) -> None:
        value, args = self.value, self.args
        if type(value) is ndarray and value.size > SMALL:
            self.value = forgotten(value.shape, value.dtype)
        for i, arg in enumerate(args):
            if type(arg) is ndarray and arg.size > SMALL:
                args[i] = forgotten(arg.shape, arg.dtype)

    def release(self) -> None:
        self.released = True
        self.forget_large_arrays()
        if self.call:
            self.call.release()
        if self.options:
            self.options = {key: _forget(option) for key, option in self.options.items()}


@dataclass(frozen=True, slots=True)
class Forgotten:
    """What is left of a large array that no rule needs any more."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


forgotten = lru_cache(256)(Forgotten)


def _forget(item: Any) -> Any:
    if type(item) is ndarray:
        return forgotten(item.shape, item.dtype) if item.size > SMALL else item
    if type(item) in (tuple, list):
        return tuple(map(_forget, item)) if len(item) <= SMALL else None
    return None if callable(item) else item  # a closure may hold arrays


# The nodes of a backward pass, each before its parents, and whether the pass goes on through each.
Order = dict[Node, bool]


def topological_order(root: Node, since: int = 0) -> Order:
    """The nodes that `root` depends on and that require a gradient.

    A node is always made after its parents, so newest first is a topological order.
    The search includes nodes older than the serial number `since`, but does not go past them.
    """
    found, seen = [root], {root}
    for node in found:
        if node.serial >= since:
            for parent in node.parents:
                if parent is not None and parent.requires_grad and parent not in seen:
                    seen.add(parent)
                    found.append(parent)
    found.sort(key=attrgetter("serial"), reverse=True)
    return {node: node.op is not None and node.serial >= since for node in found}


def leading_to(targets: Collection[Node], order: Order) -> Order:
    """The part of `order` through which a gradient can reach one of `targets`."""
    useful = set(targets)
    for node in reversed(order):
        if order[node] and not useful.isdisjoint(node.parents):
            useful.add(node)
    return {node: node not in targets for node in order if node in useful}
