"""From a loop or a task to the kernels that run it: one, or if it is large, several for threads to share."""

import math
import os
from collections.abc import Callable
from typing import Any

from ...primitives.kinds import Shape
from .fusion import Loop
from .linking import Recipe
from .loops import Array, Place, described, write_loop
from .moves import write_move, write_transposition
from .products import write_product
from .tasks import Move, Product, Step
from .threads import MOST_THREADS
from .views import View

Piece = tuple[Recipe, list[Place]]

# A few microseconds of work, which is worth handing to another thread.
_MULTIPLICATIONS, _ENTRIES = 2**18, 2**14
_MOST_PIECES = 4 * min(os.cpu_count() or 1, MOST_THREADS)  # no sum is ever cut, so this changes no result


def pieces_of(loop: Loop) -> list[Piece]:
    task = loop.tasks[0]
    if isinstance(task, Step):
        return _of_loop(loop)
    views: list[View] = [*task.reads, task.write]
    if isinstance(task, Move):
        head, (table, *along) = (write_move, task.is_gather, task.add), views
        if not task.is_gather or not along[0].shape:  # two pieces of a scatter might write to one entry
            return [_piece(head, views)]
        spans = _spans(along[0].shape[0], math.prod(task.write.shape) // _ENTRIES, 1)
        return [_piece(head, [table, *(view.part(0, span) for view in along)]) for span in spans]
    if isinstance(task, Product):
        return _of_product(*views)
    out = task.write
    axis = next(i for i in out.order() if out.shape[i] >= 4)
    least = 16 if 1 in (view.strides[axis] for view in views) else 1  # whole tiles
    spans = _spans(out.shape[axis], math.prod(out.shape) // _ENTRIES, least, least)
    return [_piece((write_transposition,), [view.part(axis, span) for view in views]) for span in spans]


def _spans(length: int, wanted: int, multiple: int, least: int = 1) -> list[range]:
    """About so many runs of equal length, a `multiple` if possible, and none shorter than `least`."""
    size = -(-length // max(min(wanted, _MOST_PIECES), 1))
    size = -(-size // multiple) * multiple
    starts = [start for start in range(0, length, size) if not start or length - start >= least]
    return [*map(range, starts, [*starts[1:], length])]


def _piece(head: tuple[Any, ...], views: list[View]) -> Piece:
    recipe = (*head, views[-1].dtype, *((view.shape, view.strides) for view in views))
    return recipe, [(view.buffer, view.offset) for view in views]


def _of_product(a: View, b: View, out: View) -> list[Piece]:
    wanted = math.prod(out.shape) * a.shape[-1] // _MULTIPLICATIONS
    *stack, rows, columns = out.shape
    cut: Callable[[range], list[View]]
    if max(stack, default=1) >= min(wanted, 4) > 1:
        axis = stack.index(max(stack))
        spans, cut = _spans(stack[axis], wanted, 1), lambda span: [x.part(axis, span) for x in (a, b, out)]
    elif rows < 24 or (columns >= max(rows, 128) and b.strides[-1] != 1):
        spans, cut = _spans(columns, wanted, 64), lambda span: [a, b.part(-1, span), out.part(-1, span)]
    else:
        spans, cut = _spans(rows, wanted, 12), lambda span: [a.part(-2, span), b, out.part(-2, span)]
    return [_piece((write_product,), cut(span)) for span in spans]


def _of_loop(loop: Loop) -> list[Piece]:
    (shape, lines), places = described(loop)
    wanted = math.prod(shape) * (1 + len(lines) // 4) // _ENTRIES
    stores = [line.store for line in lines if line.store]
    axes = [
        i for i in range(len(shape)) if wanted > 1 and all(_is_apart(store, shape, i) for store in stores)
    ]
    if not axes:
        return [((write_loop, shape, lines), places)]
    axis = next((i for i in axes if shape[i] >= 4), axes[-1])
    strides = {
        x.argument: x.strides[axis]
        for line in lines
        for x in (*line.operands, line.store)
        if type(x) is Array
    }
    return [
        (
            (write_loop, (*shape[:axis], len(span), *shape[axis + 1 :]), lines),
            [(buffer, offset + span.start * strides[i]) for i, (buffer, offset) in enumerate(places)],
        )
        for span in _spans(shape[axis], wanted, 256 if axis == len(shape) - 1 else 1)
    ]


def _is_apart(store: Array, shape: Shape, axis: int) -> bool:
    """Whether no two positions along this axis ever write to the same entry."""
    own, others = abs(store.strides[axis]), [(n, abs(stride)) for n, stride in zip(shape, store.strides)]
    del others[axis]
    reach = sum((n - 1) * stride for n, stride in others if stride <= own)
    return reach < own and all(stride % (own * shape[axis]) == 0 for _, stride in others if stride > own)
