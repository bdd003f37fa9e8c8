"""The kernel of a fused loop: all its steps for one vector of entries, inside a nest of loops."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ...primitives.kinds import Shape
from .arithmetic import computed, identity_of
from .fusion import Loop
from .ir import BOOL, Kernel, Pointer, State, Vector
from .tasks import Access, Step
from .views import Buffer, strides_over

Place = tuple[Buffer, int]  # an operand of a kernel: a buffer, and how many entries in
_LONG_SUM = 4096  # terms, from which a float64 sum keeps track of its rounding errors


class Array(NamedTuple):
    argument: int
    dtype: np.dtype[Any]
    strides: Shape


class Number(NamedTuple):
    dtype: np.dtype[Any]
    bits: bytes  # as a key, this tells 0.0 from −0.0


class Line(NamedTuple):
    operation: np.ufunc | str
    operands: tuple[Array | Number | int, ...]  # an integer stands for an earlier line's value
    dtype: np.dtype[Any]
    store: Array | None
    combine: np.ufunc | None
    is_first: bool


def described(loop: Loop) -> tuple[tuple[Any, ...], list[Place]]:
    """The arguments of `write_loop`, which do not depend on the loop's buffers, and its operands."""
    shape = tuple(large // small for small, large in pairwise(sorted(loop.cuts | {1})))[::-1] or (1,)
    places: dict[Access, int] = {}
    latest: dict[Buffer, tuple[Access, int]] = {}
    lines: list[Line] = []

    def array(access: Access) -> Array:
        argument = places.setdefault(access, len(places))
        return Array(argument, access.buffer.dtype, strides_over(access.pattern, shape) or ())

    def operand(read: Any) -> Array | Number | int:
        if type(read) is not Access:
            return Number(read.dtype, read.tobytes())
        written, line = latest.get(read.buffer, (None, 0))
        return line if written == read else array(read)

    for step in loop.tasks:
        assert isinstance(step, Step)
        operands, write = tuple(map(operand, step.reads)), step.write
        store = array(write) if write and step not in loop.unstored else None
        if write:
            latest[write.buffer] = (write._replace(offset=-1) if step.combine else write), len(lines)
        lines.append(
            Line(
                step.operation,
                operands,
                write.buffer.dtype if write else BOOL,
                store,
                step.combine,
                step.is_first,
            )
        )
    return (shape, tuple(lines)), [(access.buffer, access.offset) for access in places]


def write_loop(kernel: Kernel, shape: Shape, lines: tuple[Line, ...]) -> None:
    arrays = [*dict.fromkeys(x for line in lines for x in (*line.operands, line.store) if type(x) is Array)]
    starts = {argument: kernel.argument(argument, dtype) for argument, dtype, _ in arrays}
    lanes = kernel.target.vector_bytes // 4
    for line in lines:
        if line.store and line.is_first and not _is_done_in_one_row(line, shape):
            _fill(kernel, starts[line.store.argument], line, shape, lanes)
    row = partial(_write_row, kernel, shape, lines, arrays, lanes)
    kernel.nest(shape[:-1], [starts[x.argument] for x in arrays], [x.strides for x in arrays], row)


def _is_done_in_one_row(line: Line, shape: Shape) -> bool:
    return line.store is not None and line.is_first and all(line.store.strides[:-1])


def _fill(kernel: Kernel, start: Pointer, line: Line, shape: Shape, lanes: int) -> None:
    assert line.store and line.combine
    kept = [(n, stride) for n, stride in zip(shape, line.store.strides) if stride] or [(1, 1)]
    (*outer, length), (*strides, step) = zip(*kept)
    number = identity_of(line.combine, line.dtype)

    def row(at: list[Pointer]) -> None:
        kernel.in_blocks(
            length,
            lanes,
            lambda i, n: at[0].moved(i, step).store(kernel.literal(number, line.dtype, n), step),
        )

    kernel.nest(outer, [start], [strides], row)


def _write_row(
    kernel: Kernel,
    shape: Shape,
    lines: tuple[Line, ...],
    arrays: list[Array],
    lanes: int,
    pointers: list[Pointer],
) -> None:
    """The innermost loop. What is reduced along it stays in registers until it ends."""
    row, length = dict(zip(arrays, pointers)), shape[-1]
    totals = {i: _Total(line, length) for i, line in enumerate(lines) if _is_total(line, length)}

    def write(line: Line, pointer: Pointer, value: Vector, stride: int) -> None:
        if line.combine and not _is_done_in_one_row(line, shape):
            value = computed(line.combine, [pointer.load(value.lanes, stride), value], line.dtype)
        pointer.store(value, stride)

    def entries(at: Vector | int, lanes: int) -> list[Vector]:
        values: list[Vector] = []

        def fetched(x: Array | Number | int) -> Vector:
            if isinstance(x, Array):
                return row[x].moved(at, x.strides[-1]).load(lanes, x.strides[-1])
            return (
                kernel.literal(np.frombuffer(x.bits, x.dtype)[0], x.dtype, lanes)
                if isinstance(x, Number)
                else values[x]
            )

        for i, line in enumerate(lines):
            values.append(computed(line.operation, [*map(fetched, line.operands)], line.dtype))
            if line.store and i not in totals:
                stride = line.store.strides[-1]
                write(line, row[line.store].moved(at, stride), values[-1], stride)
            elif line.operation == "check" and i not in totals:
                kernel.fail_if(values[-1])
        return values

    def body(i: Vector | int, state: State) -> State:
        values, running = entries(i * lanes, lanes), iter(state)
        return [x for n, total in totals.items() for x in total.added(running, values[n])]

    parts: dict[int, list[Vector]] = {n: [] for n in totals}
    if length >= lanes:
        final = iter(
            kernel.repeat(length // lanes, body, [x for t in totals.values() for x in t.start(kernel, lanes)])
        )
        for n, total in totals.items():
            parts[n].append(total.finished(final))
    if length % lanes:
        values = entries(length - length % lanes, length % lanes)
        for n in totals:
            parts[n].append(values[n])
    for n, total in totals.items():
        first, *rest = [part.folded(total.combined) for part in parts[n]]
        value = total.combined(first, *rest) if rest else first
        if store := lines[n].store:
            write(lines[n], row[store], value, 0)
        else:
            kernel.fail_if(value)


def _is_total(line: Line, length: int) -> bool:
    return length > 1 and (
        line.operation == "check" or bool(line.combine and line.store and not line.store.strides[-1])
    )


class _Total:
    """A running reduction in each lane."""

    def __init__(self, line: Line, length: int) -> None:
        self._ufunc, self._dtype = line.combine or np.logical_or, line.dtype
        self._is_compensated = self._ufunc is np.add and line.dtype == np.float64 and length > _LONG_SUM

    def combined(self, a: Vector, b: Vector) -> Vector:
        return computed(self._ufunc, [a, b], self._dtype)

    def start(self, kernel: Kernel, lanes: int) -> State:
        return [kernel.literal(identity_of(self._ufunc, self._dtype), self._dtype, lanes)] * (
            1 + self._is_compensated
        )

    def added(self, state: Iterator[Vector], term: Vector) -> State:
        before = next(state)
        total = self.combined(before, term)
        if not self._is_compensated:
            return [total]
        taken = total - before  # Knuth's two-sum finds exactly what the addition lost
        return [total, next(state) + ((before - (total - taken)) + (term - taken))]

    def finished(self, state: Iterator[Vector]) -> Vector:
        total = next(state)
        return (
            (total.intrinsic("fabs") < np.inf).select(total + next(state), total)
            if self._is_compensated
            else total
        )
