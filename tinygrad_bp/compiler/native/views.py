"""Where an instruction's entries lie in memory. A view is only other strides, and costs nothing to run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...core import Value
from ...primitives.kinds import Ranges, Shape

Pattern = tuple[tuple[int, int], ...]  # a length and a stride for each of some nested loops
TILE = 8  # entries, the longest side of the squares in which a copy changes its layout


@dataclass(eq=False, slots=True)
class Buffer:
    size: int
    dtype: np.dtype[Any]
    is_scratch: bool = True  # otherwise it is an array of its own: an input, a result or a constant
    constant: Value | None = None


class View(NamedTuple):
    """Its offset and strides count entries, not bytes."""

    buffer: Buffer
    offset: int
    shape: Shape
    strides: Shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    def order(self) -> tuple[int, ...]:
        """The axes, from the one with the largest stride to the one along which entries are neighbours."""
        moving = [i for i, (n, stride) in enumerate(zip(self.shape, self.strides)) if n > 1 and stride]
        ranked = iter(sorted(moving, key=lambda i: -abs(self.strides[i])))
        return tuple(next(ranked) if i in moving else i for i in range(len(self.shape)))

    def pattern(self, order: Sequence[int] | None = None) -> Pattern:
        """The fewest loops that visit its entries, with the axes in this order."""
        loops: list[tuple[int, int]] = []
        for i in range(len(self.shape)) if order is None else order:
            n, stride = self.shape[i], self.strides[i]
            if loops and loops[-1][1] == n * stride:
                loops[-1] = loops[-1][0] * n, stride
            elif n != 1:
                loops.append((n, stride))
        return tuple(loops)

    def fills_its_buffer(self, order: Sequence[int] | None = None) -> bool:
        return (
            self.pattern(order) in (((self.buffer.size, 1),), ())
            and math.prod(self.shape) == self.buffer.size
        )

    def transposed(self, axes: Sequence[int]) -> View:
        return View(
            self.buffer, self.offset, tuple(self.shape[i] for i in axes), tuple(self.strides[i] for i in axes)
        )

    def broadcast(self, shape: Shape) -> View:
        if shape == self.shape:
            return self
        strides = [stride if n != 1 else 0 for n, stride in zip(self.shape, self.strides)]
        return View(self.buffer, self.offset, shape, (0,) * (len(shape) - len(strides)) + tuple(strides))

    def sliced(self, ranges: Ranges) -> View:
        offset = self.offset + sum(r.start * stride for r, stride in zip(ranges, self.strides) if r)
        strides = tuple(r.step * stride for r, stride in zip(ranges, self.strides))
        return View(self.buffer, offset, tuple(map(len, ranges)), strides)

    def part(self, axis: int, span: range) -> View:
        ranges = [*map(range, self.shape)]
        ranges[axis] = span
        return self.sliced(tuple(ranges))

    def unfolded(self, shape: Shape, axis: int, step: int, dilation: int) -> View:
        before, stride, after = self.strides[:axis], self.strides[axis], self.strides[axis + 1 :]
        return View(self.buffer, self.offset, shape, (*before, stride * step, stride * dilation, *after))

    def reshaped(self, shape: Shape) -> View | None:
        """`None` if that takes a copy."""
        strides = strides_over(self.pattern(), shape)
        return None if strides is None else View(self.buffer, self.offset, shape, strides)


def strides_over(pattern: Pattern, shape: Shape) -> Shape | None:
    """The strides with which loops over `shape` visit the same entries as `pattern`, if there are any."""
    loops, strides = list(pattern), []
    for n in reversed(shape):
        if n == 1:
            strides.append(0)
            continue
        length, stride = loops.pop()
        if length % n:
            return None
        strides.append(stride)
        if length > n:
            loops.append((length // n, stride * n))
    return tuple(reversed(strides))


def tiled_axes(shape: Shape, strides: Shape) -> list[int]:
    """The contiguous axes that are long enough for a tile. Sliding windows have two contiguous ones."""
    return [i for i, n in enumerate(shape) if strides[i] == 1 and n >= TILE]


def new_view(shape: Shape, dtype: np.dtype[Any], order: Sequence[int] | None = None) -> View:
    """All of a new buffer, with its axes in memory in this order."""
    strides, size = [0] * len(shape), 1
    for i in reversed(range(len(shape)) if order is None else order):
        strides[i], size = size, size * shape[i]
    return View(Buffer(size, dtype), 0, shape, tuple(strides))
