"""Views. In NumPy, `v = h[:2]` shares memory with `h`. Tensors do not, so we notice where that would show.

- After `v *= 3`, NumPy's `h` has changed and ours has not. It is *stale*, until `h[:2] = v` brings `v` home.
- After `h[0] = 5`, NumPy's `v` has changed and ours has not. A transform promises the value that its function
  has on plain arrays, so there `v` is stale. Each entry carries the time of its last write to tell.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

from .arrays import HasValue, StandIn, Value, top_stand_in
from .graph import Op, Options
from .memory import SMALL, forgotten, release
from .modes import current_modes

if TYPE_CHECKING:
    from .tensor import Tensor

_now = count(1).__next__


class Sharing:
    """What a tensor's memory would have in common with other tensors' in NumPy."""

    base: Sharing | None = None  # what it is a view of
    index: Any = None  # the index that cut it from its base
    unmerged: frozenset[int] = frozenset()  # ids of views that were written to and have not come home
    is_scratch = False  # nothing else refers to its array, so the next item assignment need not copy it

    written_at: Value | None = None  # for each entry; a view's is a view of its base's
    is_exact = True  # otherwise `written_at` is all of the base's
    last_write: list[int]  # one time, shared by a base and all its views
    checked_at = 0

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = ref(tensor)

    def before_reading(self) -> None:
        self.is_scratch = False
        if self.unmerged:
            raise RuntimeError(
                "this tensor is stale: a view of it was written to, and views do not write through. "
                "Write `t[index] *= 3` or `t[i, j] = x` on the tensor itself, or .copy() the view first"
            )
        if self.written_at is not None and self.base is not None and self.checked_at < self.last_write[0]:
            if current_modes().in_transform and self.written_at.max(initial=0) > self.checked_at:
                raise RuntimeError(
                    "this view is stale: the tensor that it is a view of was written to, and NumPy's view "
                    "would have changed with it. Take the view again, or .copy() it to keep the old values"
                )
            self.checked_at = self.last_write[0]

    def after_writing(self, index: Any) -> None:
        self.is_scratch = False
        if self.unmerged:
            self.unmerged = frozenset()
        if self.written_at is not None:
            is_known = self.is_exact and top_stand_in([index]) is None
            self.written_at[index if is_known else ...] = self.checked_at = self.last_write[0] = _now()
        for base in self.bases():
            base.unmerged |= {id(self)}

    def bases(self) -> list[Sharing]:
        found = []
        while (base := self.living_base()) is not None:
            found.append(self := base)
        return found

    def living_base(self) -> Sharing | None:
        """Nobody can read a base that is gone, so it is skipped, once and for all."""
        while self.base is not None and self.base.tensor() is None and self.base.base is not None:
            self.base, self.index = self.base.base, None
        return self.base


def sharing_of(tensor: Tensor) -> Sharing:
    if tensor._sharing is None:
        tensor._sharing = Sharing(tensor)
    return tensor._sharing


def note_if_view(result: Tensor, source: Tensor, op: Op, options: Options, is_alone: bool) -> None:
    if np.may_share_memory(result._value, source._value):
        note_view(result, source, partial(op.forward, **options) if is_alone else None)


def note_view(view: Tensor, base: Tensor, cut: Callable[[Value], Value] | None = None) -> None:
    """`cut` makes the same view of another array."""
    own, theirs = sharing_of(view), sharing_of(base._resolved())
    own.base = theirs
    theirs.living_base()
    if not current_modes().in_transform:
        return
    if theirs.written_at is None:
        is_transposed = type(base._value) is np.ndarray and base._value.flags.fnc
        theirs.written_at = np.zeros(base.shape, np.int64, "F" if is_transposed else "C")
        theirs.last_write = [0]
    own.last_write, own.checked_at = theirs.last_write, theirs.last_write[0]
    own.written_at = cut(theirs.written_at) if cut and theirs.is_exact else None
    if own.written_at is None or not np.may_share_memory(own.written_at, theirs.written_at):
        own.written_at, own.is_exact = theirs.written_at, False


def bases_of(view: Tensor) -> list[Tensor]:
    tensors = [base.tensor() for base in view._sharing.bases()] if view._sharing else []
    return [tensor for tensor in tensors if tensor is not None]


def read_items(x: Tensor, index: Any, getitem: Callable[..., Tensor]) -> Tensor:
    """`x[index]`, in such a way that neither the result nor its node keeps a large array alive in vain."""
    x = x._resolved()
    is_scratch = x._sharing is not None and x._sharing.is_scratch
    result = getitem(x, index=index)
    node = result._node
    if result._sharing is not None:
        result._sharing.index = index
        if is_scratch or result._value.size <= SMALL < x._value.size:
            result._value = result._value.copy()
            if node.op is not None:
                node.value = result._value
    if is_scratch:
        sharing_of(x).is_scratch = True
        if node.op is not None:
            node.args = [forgotten(x.shape, x.dtype)]
    return result


def write_items(
    x: Tensor, index: Any, value: Any, on_a_copy: Callable[..., Tensor], in_place: Callable[..., Tensor]
) -> None:
    """`x[index] = value`. Only the first of several writes in a row copies, so filling takes linear time."""
    x = x._resolved()
    sharing = sharing_of(x)
    source: Tensor | None = value if issubclass(type(value), HasValue) else None
    view = None if source is None else source._resolved()._sharing
    if view is not None and view.base is sharing and _is_same_slice(view.index, index):  # as in `h[:2] *= 3`
        for base in view.bases():
            base.unmerged -= {id(view)}
    x._refuse_if_leaf()
    new = value if source is None else source._read()
    can_overwrite = sharing.is_scratch and top_stand_in([new, index]) is None
    result = (in_place if can_overwrite else on_a_copy)(x, value, index=index)
    x._become(result, index)
    if result._node.op is not None:
        release(result._node, for_good=False)
    sharing.is_scratch = x.size > SMALL and not isinstance(x._value, StandIn)


def _is_same_slice(first: Any, second: Any) -> bool:
    a, b = (index if type(index) is tuple else (index,) for index in (first, second))
    is_basic = all(part is None or part is ... or isinstance(part, int | np.integer | slice) for part in b)
    return first is not None and is_basic and top_stand_in(b) is None and a == b


def bring_home(whole_view: Tensor, base: Tensor) -> None:
    """If a view of all of `base` was written to, write that to `base`."""
    view = sharing_of(whole_view)
    if id(view) in sharing_of(base._resolved()).unmerged:
        for further in view.bases():
            further.unmerged -= {id(view)}
        base._become(whole_view)
