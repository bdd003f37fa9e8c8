"""Kernels for matrix products. A tile of the result stays in registers while the inner axis goes by."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...primitives.kinds import Shape
from .ir import Kernel, Pointer, State, Vector

Layout = tuple[Shape, Shape]  # a shape and its strides


def write_product(kernel: Kernel, dtype: np.dtype[Any], a: Layout, b: Layout, out: Layout) -> None:
    rows, inner, columns = *a[0][-2:], b[0][-1]
    strides = a[1][-2:], b[1][-2:], out[1][-2:]
    has_rows = strides[1][1] == strides[2][1] == 1  # b and the result both have contiguous ones
    by_dots = strides[0][1] == strides[1][0] == 1 and (columns == 1 or not has_rows)
    one: Callable[[list[Pointer]], None] = partial(
        _by_dots if by_dots else _by_rows, kernel, rows, inner, columns, *strides
    )
    pointers = [kernel.argument(i, dtype) for i in range(3)]
    kernel.nest(out[0][:-2], pointers, [layout[1] for layout in (a, b, out)], one)


def _even_block(length: int, most: int) -> int:
    """A block size of at most `most` that leaves no tiny rest."""
    return -(-length // -(-length // most))


def _by_rows(
    kernel: Kernel,
    rows: int,
    inner: int,
    columns: int,
    a_steps: Shape,
    b_steps: Shape,
    out_steps: Shape,
    at: list[Pointer],
) -> None:
    """Each row of the result is a sum of b's rows, weighted by the entries of a's row."""
    dtype = at[0].dtype
    lanes, sums = kernel.target.vector_bytes // dtype.itemsize, kernel.target.registers * 3 // 4
    vectors = _even_block(-(-columns // lanes), max(sums // 6, min(sums // rows, 8)))

    def panel(column: Vector | int, width: int) -> None:
        widths = [min(lanes, width - start) for start in range(0, width, lanes)]

        def tile(row: Vector | int, height: int) -> None:
            a, b = at[0].moved(row, a_steps[0]), at[1].moved(column, b_steps[1])

            def add(k: Vector | int, totals: State) -> State:
                a_k, b_k, running = a.moved(k, a_steps[1]), b.moved(k, b_steps[0]), iter(totals)
                parts = [_padded(b_k.moved(j * lanes).load(n), lanes) for j, n in enumerate(widths)]
                weights = (a_k.moved(i * a_steps[0]).load().spread(lanes) for i in range(height))
                return [weight.times_plus(part, next(running)) for weight in weights for part in parts]

            totals = iter(
                kernel.repeat(inner, add, [kernel.literal(0, dtype, lanes)] * (height * len(widths)))
            )
            out = at[2].moved(row, out_steps[0]).moved(column, out_steps[1])
            for i in range(height):
                for j, n in enumerate(widths):
                    total = next(totals)
                    out.moved(i * out_steps[0] + j * lanes).store(total.shuffled(total, range(n)))

        kernel.in_blocks(rows, _even_block(rows, min(sums // len(widths), 10)), tile)

    kernel.in_blocks(columns, vectors * lanes, panel)


def _padded(x: Vector, lanes: int) -> Vector:
    """With zeros in the lanes that it lacks."""
    if x.lanes == 1:
        return x.kernel.gathered([x, *[x.like(0)] * (lanes - 1)])
    return x if x.lanes == lanes else x.shuffled(x.like(0), [min(i, x.lanes) for i in range(lanes)])


def _by_dots(
    kernel: Kernel,
    rows: int,
    inner: int,
    columns: int,
    a_steps: Shape,
    b_steps: Shape,
    out_steps: Shape,
    at: list[Pointer],
) -> None:
    """Each entry is the dot product of a row of a and a column of b, both contiguous."""
    dtype = at[0].dtype
    lanes = min(kernel.target.vector_bytes // dtype.itemsize, 1 << (inner - 1).bit_length())
    sums = kernel.target.registers * 5 // 8

    def panel(column: Vector | int, width: int) -> None:
        def tile(row: Vector | int, height: int) -> None:
            a, b = at[0].moved(row, a_steps[0]), at[1].moved(column, b_steps[1])

            def add(k: Vector | int, n: int, totals: State) -> State:
                a_k, b_k, running = a.moved(k), b.moved(k), iter(totals)
                parts = [_padded(b_k.moved(j * b_steps[1]).load(n), lanes) for j in range(width)]
                own = (_padded(a_k.moved(i * a_steps[0]).load(n), lanes) for i in range(height))
                return [x.times_plus(part, next(running)) for x in own for part in parts]

            zeros = [kernel.literal(0, dtype, lanes)] * (height * width)
            totals = kernel.repeat(inner // lanes, lambda k, totals: add(k * lanes, lanes, totals), zeros)
            if inner % lanes:
                totals = add(inner - inner % lanes, inner % lanes, totals)
            out = at[2].moved(row, out_steps[0]).moved(column, out_steps[1])
            for i in range(height):
                out.moved(i * out_steps[0]).store(_sums(totals[i * width : (i + 1) * width]), out_steps[1])

        kernel.in_blocks(rows, _even_block(rows, min(sums // width, 8)), tile)

    kernel.in_blocks(columns, 4, panel)


def _sums(vectors: list[Vector]) -> Vector:
    """The sum of each vector's lanes. Folding two vectors at once takes half the shuffles."""
    count, lanes = len(vectors), vectors[0].lanes
    if count not in (2, 4) or lanes < count:
        return vectors[0].kernel.gathered([vector.folded(Vector.__add__) for vector in vectors])
    while len(vectors) > 1 or lanes > count:
        pairs = zip(vectors[::2], vectors[1::2]) if len(vectors) > 1 else [(vectors[0], vectors[0])]
        span = 2 * lanes if len(vectors) > 1 else lanes
        vectors = [a.shuffled(b, range(0, span, 2)) + a.shuffled(b, range(1, span, 2)) for a, b in pairs]
        lanes = vectors[0].lanes
    return vectors[0]
