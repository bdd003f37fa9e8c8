"""Kernels that only move entries: gather, scatter, and the copy from one layout to another."""

import operator
from typing import Any

import numpy as np

from .ir import BOOL, INDEX, Kernel, Pointer, Vector
from .products import Layout
from .views import TILE, tiled_axes


def write_move(kernel: Kernel, is_gather: bool, add: bool, dtype: np.dtype[Any], *layouts: Layout) -> None:
    """The operands are those of a `Move`. Every index is checked where it is used."""
    pointers = [kernel.argument(i, INDEX if 0 < i < len(layouts) - 1 else dtype) for i in range(len(layouts))]
    ends = (0, -1) if is_gather else (-1, 0)
    (table, rows), (table_layout, rows_layout) = [pointers[i] for i in ends], [layouts[i] for i in ends]
    count, positions = len(layouts) - 2, layouts[1][0]
    *outer, length = table_layout[0][count:] or (1,)
    steps = [table_layout[1][count:] or (0,), rows_layout[1][len(positions) :] or (0,)]
    combine = operator.or_ if dtype == BOOL else operator.add

    def line(at: list[Pointer]) -> None:
        def entries(start: Vector | int, lanes: int) -> None:
            sides = [(pointer.moved(start, own[-1]), own[-1]) for pointer, own in zip(at, steps)]
            (source, from_stride), (out, stride) = sides if is_gather else sides[::-1]
            value = source.load(lanes, from_stride)
            out.store(combine(out.load(lanes, stride), value) if add else value, stride)

        kernel.in_blocks(length, kernel.target.vector_bytes // 4, entries)

    def position(at: list[Pointer]) -> None:
        entry = table
        for pointer, n, stride in zip(at[1:], *table_layout):
            index = pointer.load()
            index = (index < 0).select(index + n, index)
            kernel.fail_if((index < 0) | (index >= n))
            entry = entry.moved(index, stride)
        kernel.nest(outer, [entry, at[0]], steps, line)

    kernel.nest(
        positions, [rows, *pointers[1:-1]], [rows_layout[1], *(own for _, own in layouts[1:-1])], position
    )


def write_transposition(kernel: Kernel, dtype: np.dtype[Any], source: Layout, out: Layout) -> None:
    """Reads square tiles along one axis, turns them in registers, and writes them along another."""
    shape, side = source[0], max(min(kernel.target.vector_bytes // dtype.itemsize, TILE), 2)
    along, across = tiled_axes(*source)[-1], tiled_axes(*out)[-1]
    others = [i for i in range(len(shape)) if i not in (along, across)]
    down, up = source[1][across], out[1][along]

    def matrix(at: list[Pointer]) -> None:
        # The last tile of each row and column overlaps the one before it, so all are whole.
        def start(i: Vector | int, axis: int) -> Vector | int:
            last = shape[axis] - side
            return i * side if isinstance(i, int) else (i * side > last).select(last, i * side)

        def tile(i: Vector | int, j: Vector | int) -> None:
            first, written = at[0].moved(i).moved(j, down), at[1].moved(j).moved(i, up)
            rows, half = [first.moved(k * down).load(side) for k in range(side)], side // 2
            for _ in range(side.bit_length() - 1):  # shuffling like cards, log₂ n times, transposes
                picks = [[offset + k // 2 + k % 2 * side for k in range(side)] for offset in (0, half)]
                rows = [a.shuffled(b, pick) for a, b in zip(rows[:half], rows[half:]) for pick in picks]
            for k, row in enumerate(rows):
                written.moved(k * up).store(row)

        def column(i: Vector | int, _: object) -> None:
            first = start(i, along)
            kernel.repeat(-(-shape[across] // side), lambda j, _: tile(first, start(j, across)))

        kernel.repeat(-(-shape[along] // side), column)

    pointers = [kernel.argument(i, dtype) for i in range(2)]
    kernel.nest(
        [shape[i] for i in others], pointers, [[own[i] for i in others] for _, own in (source, out)], matrix
    )
