"""Reading and assigning items: `t[index]` and `t[index] = value`.

Their shares are patches, so that a loop over n rows takes time in n going back too, and not in n².
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core import Array, Node, StandIn, Tensor, declare
from ..core.access import constant_of, value_of
from ..core.dispatch import METHODS, Function, stacked
from ..core.memory import SMALL
from ..core.modes import current_modes
from ..core.shares import Patch, sum_to
from ..core.tensor import wrap
from ..core.views import read_items, write_items
from ..primitives.bridges import items, with_items
from ..primitives.routines import never_repeats
from .elementwise import gate

_PLAIN = frozenset({np.ndarray, np.float64, np.float32})


def _scatter_add(*parts: Array, indices: Sequence[Any], shape: tuple[int, ...]) -> Array:
    """Zeros, with each part added at its index."""
    total = np.empty(shape, parts[0].dtype)
    total.fill(0)  # adding to np.zeros would fault each fresh page in twice
    for index, part in zip(indices, parts):
        total = with_items(total, index, part, add=True, overwrite=True)
    return total


_scatter_add_op = declare(
    _scatter_add,
    joint_rule=lambda needs, g, out, *parts, indices, shape: [getitem(g, index=index) for index in indices],
    name="scatter_add",
)


def embedded(x: Array, index: Any, shape: tuple[int, ...]) -> Array:
    """Zeros of this shape, with x added at `index`."""
    return _scatter_add_op(x, indices=[index], shape=shape)


class _ItemsPatch(Patch):
    def merge(self, patches: Sequence[Any], rest: Array, sender: Node | None) -> Array:
        drafts = [patch for patch in patches if type(patch) is _Draft]
        parts = [patch for patch in patches if type(patch) is _Part]
        if len(drafts) == 1 and rest is None and all(never_repeats(part.index) for part in parts):
            for part in parts:
                drafts[0].tensor[part.index] = drafts[0].tensor[part.index] + part.share
            is_assignment = (
                sender is not None and sender.op is not None and sender.op.joint_rule is _assignment_rule
            )
            return drafts[0] if is_assignment and sender and sender.holder() is None else drafts[0].finished()
        terms = [draft.finished() for draft in drafts] + ([] if rest is None else [rest])
        if parts:
            shares, indices = [part.share for part in parts], [part.index for part in parts]
            is_plain = _PLAIN.issuperset(map(type, shares)) and current_modes().interpreter is None
            scatter_add = _scatter_add if is_plain else _scatter_add_op  # the op would copy every index
            terms.append(scatter_add(*shares, indices=indices, shape=parts[0].whole))
        return sum(terms[1:], terms[0])


@dataclass
class _Part(_ItemsPatch):
    """A share that is zero outside `index`."""

    index: Any
    share: Array
    whole: tuple[int, ...]  # the shape


class _Draft(_ItemsPatch):
    """A buffer's gradient on its way back through the assignments, each of which edits it in place."""

    def __init__(self, g: Array) -> None:
        self.tensor = g.copy() if isinstance(g, Tensor) else wrap(g, Node(False))

    def finished(self) -> Array:
        return self.tensor if self.tensor.requires_grad else value_of(self.tensor)


def _last_writes(index: Any, shape: tuple[int, ...], written: tuple[int, ...]) -> Array:
    """Which of the values that are assigned at `index` stay, where it names an entry more than once."""
    ids = np.arange(math.prod(written)).reshape(written)
    return items(with_items(np.zeros(shape, np.intp), index, ids, overwrite=True), index) == ids


def _assignment_rule(
    needs: list[bool], g: Array, out: Array, x: Array, value: Array, index: Any
) -> list[Array]:
    draft, share = g if type(g) is _Draft else _Draft(g), None
    if needs[1]:
        share = draft.tensor[index].copy()  # a view would keep all of g alive
        share = share if share.requires_grad else value_of(share)
        if not never_repeats(index):
            share = gate(share, _last_writes_op(index=index, shape=x.shape, written=share.shape))
        share = sum_to(share, value.shape)
    if not needs[0]:
        return [None, share]
    draft.tensor[index] = 0
    return [draft if math.prod(x.shape) > SMALL else draft.finished(), share]


def _assigned(x: Array, value: Array, index: Any) -> Array:
    """A copy of x in which x[index] = value."""
    return with_items(x, index, value)


_last_writes_op = declare(_last_writes, name="last_writes")
getitem: Function = declare(
    lambda x, index: items(x, index),
    lambda g, out, x, index: _Part(index, g, x.shape),
    name="getitem",
    discards=True,
)
_assign_to_copy, _assign_in_place = (
    declare(forward, joint_rule=_assignment_rule, name="setitem", discards=True)
    for forward in (_assigned, lambda x, value, index: with_items(x, index, value, overwrite=True))
)


def _setitem(x: Tensor, index: Any, value: Any) -> None:
    value = stacked(value)
    if x.dtype.kind != "f":
        constant_of(value, f"assigning it into {x.dtype}", "make the buffer with a float dtype")
    if isinstance(index, Tensor):
        index = constant_of(index, "using it as an index")
    is_traced_mask = issubclass(type(index), StandIn) and index.dtype == bool
    if is_traced_mask and np.size(value) == 1:  # how many entries it selects does not matter
        mask = index.reshape(index.shape + (1,) * (x.ndim - index.ndim))
        index, value = ..., np.where(mask, np.reshape(value, ()), x)
    write_items(x, index, value, _assign_to_copy, _assign_in_place)


METHODS.update(getitem=lambda x, index: read_items(x, index, getitem), setitem=_setitem)
