"""NumPy's indexing, in primitives: a slice, a transpose that brings the indexed axes first, and a gather."""

import math
from typing import Any

import numpy as np

from ..core import Array, StandIn
from ..core.shares import broadcasts
from . import kinds
from .kinds import Shape


def reshaped(x: Array, shape: Shape) -> Array:
    if x.shape == shape:
        return x
    return x.reshape(shape) if type(x) is np.ndarray else kinds.reshape(x, shape=shape)


def transposed(x: Array, axes: list[int]) -> Array:
    return x if axes == sorted(axes) else kinds.transpose(x, axes=tuple(axes))


def stretched(x: Array, shape: Shape) -> Array:
    return x if x.shape == shape else kinds.broadcast(x, shape=shape)


def converted(x: Array, dtype: Any) -> Array:
    if not isinstance(x, StandIn):
        return np.asarray(x, dtype)
    return x if x.dtype == dtype else kinds.cast(x, dtype=np.dtype(dtype))


def layout_of(shape: Shape) -> Array:
    """An array that takes no memory, on which NumPy can work out a shape and check options."""
    return np.empty(shape, dtype=[])


def inverse(axes: Any) -> list[int]:
    return sorted(range(len(axes)), key=lambda i: axes[i])


class _Index:
    def __init__(self, shape: Shape, index: Any) -> None:
        parts = [_part(part) for part in (index if type(index) is tuple else (index,))]
        examples = (np.zeros(part.shape, int) if isinstance(part, StandIn) else part for part in parts)
        self.shape: Shape = np.shape(layout_of(shape)[tuple(examples)])
        self.gives_scalar = not self.shape and all(part is not ... for part in parts)

        self.sliced: list[range] = []  # for each axis of the array
        self.lengths: list[int] = []  # after slicing, without the axes that an integer picks
        self.arrays: dict[int, Array] = {}  # by their axis in `lengths`
        picks: list[int] = []  # where in the index the arrays and the integers stand
        self.position = 0  # of the arrays' axes in the result
        for i, part in enumerate(parts):
            if part is not None and part is not ... and type(part) is not slice:
                self.position = self.position if picks else len(self.lengths)
                picks.append(i)
            self._add(part, shape, len(shape) - sum(map(_axes_taken, parts)))
        self._add(..., shape, len(shape) - len(self.sliced))
        if picks and picks[-1] - picks[0] >= len(picks):  # they are not neighbours
            self.position = 0
        self.ranges, self.is_whole = tuple(self.sliced), self.sliced == [*map(range, shape)]
        self.to_front = [*self.arrays, *(i for i in range(len(self.lengths)) if i not in self.arrays)]
        count = len(self.shape) - (len(self.lengths) - len(self.arrays))  # the arrays' axes
        rest = [*range(count, len(self.shape))]
        self.to_position = [*rest[: self.position], *range(count), *rest[self.position :]]

    def _add(self, part: Any, shape: Shape, unnamed: int) -> None:
        if part is ...:
            for _ in range(unnamed):
                self._add(slice(None), shape, 0)
        elif part is None:
            self.lengths.append(1)
        elif type(part) is slice:
            self.sliced.append(range(shape[len(self.sliced)])[part])
            self.lengths.append(len(self.sliced[-1]))
        elif type(part) is int:
            start = part % shape[len(self.sliced)]
            self.sliced.append(range(start, start + 1))
        else:
            for array in np.atleast_1d(part).nonzero() if part.dtype == bool else [part]:
                self.arrays[len(self.lengths)] = converted(array, np.intp)
                self._add(slice(None) if _axes_taken(part) else None, shape, 0)

    def view(self, x: Array) -> Array:
        return reshaped(x if self.is_whole else kinds.slice_(x, ranges=self.ranges), tuple(self.lengths))


def _part(part: Any) -> Any:
    if issubclass(type(part), StandIn):
        if part.dtype == bool:
            part.refuse_selection()
        if part.dtype.kind not in "iu":
            raise IndexError("arrays used as indices must be of integer (or boolean) type")
        return part
    if part is None or part is ... or type(part) in (slice, int):
        return part
    if type(part) in (list, tuple) and any(isinstance(item, StandIn) for item in part):
        return np.stack(part)
    array = np.asarray(part)
    if array.ndim == 0 and array.dtype.kind in "iu":
        return int(array)
    return array.astype(np.intp) if array.size == 0 and array.dtype != bool else array


def _axes_taken(part: Any) -> int:
    if part is None or part is ...:
        return 0
    return int(part.ndim) if getattr(part, "dtype", None) == np.bool_ else 1


def read(x: Array, index: Any) -> Array:
    """x[index]."""
    plan = _Index(x.shape, index)
    if not plan.arrays:
        view = plan.view(x)
        if plan.gives_scalar:  # which is a copy, unlike x[0, ...]
            return view.duplicate(view.dtype.type)
        return kinds.reshape(x, shape=x.shape) if view is x else view
    gathered = kinds.gather(transposed(plan.view(x), plan.to_front), *plan.arrays.values())
    return transposed(gathered, plan.to_position)


def written(x: Array, index: Any, values: Array, add: bool) -> Array:
    """A copy of x, with `values` put or added at `index`."""
    plan, values = _Index(x.shape, index), converted(values, x.dtype)
    extra = max(values.ndim - len(plan.shape), 0)
    if math.prod(values.shape[:extra]) != 1 or not broadcasts(values.shape[extra:], plan.shape):
        raise ValueError(f"could not broadcast input array from shape {values.shape} into shape {plan.shape}")
    values = stretched(reshaped(values, values.shape[extra:]), plan.shape)
    if plan.arrays:
        values = transposed(values, inverse(plan.to_position))
        new = kinds.scatter(transposed(plan.view(x), plan.to_front), values, *plan.arrays.values(), add=add)
        values, add = transposed(new, inverse(plan.to_front)), False
    values = reshaped(values, tuple(map(len, plan.ranges)))
    return values.copy() if plan.is_whole and not add else kinds.place(x, values, ranges=plan.ranges, add=add)
