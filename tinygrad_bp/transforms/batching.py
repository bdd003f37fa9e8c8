"""A batch of arrays that passes for one of them, and what each primitive does to it.

Its `data` has one axis more, at the front. That has the length 1 if all examples share their entries.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NoReturn

import numpy as np

from ..core import Array, Value
from ..core.arrays import NUMBERS, rarely, top_stand_in
from ..primitives import kinds
from ..primitives.bridges import opaque
from ..primitives.indexing import reshaped, stretched, transposed
from ..primitives.kinds import Primitive, Ranges, Shape
from ..primitives.stand_in import Lowering
from ..trees import leaves, tree_map, with_leaves


@dataclass(eq=False)
class Batch:
    size: int
    level: int  # 1 for the outermost `vmap`
    is_open: bool = True

    def of(self, data: Array) -> Batched:
        return Batched(self, _Content(data), data.shape[1:], data.dtype)

    def holds(self, x: Array) -> bool:
        return type(x) is Batched and x.batch is self

    def data(self, x: Array, ndim: int = 0) -> Array:
        """`x`, batched or not, with an axis for the batch and at least `ndim` more."""
        data = x.content.data if self.holds(x) else reshaped(x, (1, *x.shape))
        return data if ndim <= x.ndim else reshaped(data, (len(data), *[1] * (ndim - x.ndim), *x.shape))

    def full(self, x: Array, ndim: int = 0) -> Array:
        data = self.data(x, ndim)
        return stretched(data, (self.size, *data.shape[1:]))

    def shares(self, x: Array) -> bool:
        return not self.holds(x) or len(x.content.data) == 1

    def one(self, x: Array) -> Array:
        """What all examples share."""
        return reshaped(x.content.data, x.shape) if self.holds(x) else x

    def total(self, x: Array) -> Array:
        """The sum over the examples."""
        return x.content.total() if self.holds(x) and x.content.total else self.full(x).sum(axis=0)


@dataclass(slots=True)
class _Content:
    data: Array
    total = None


@dataclass
class _Deferred:
    """A weight's gradients are often only summed, and the sum is far smaller. So they are made on demand."""

    compute: Callable[[], Array]
    total: Callable[[], Array]

    @cached_property
    def data(self) -> Array:
        return self.compute()


class Batched(Lowering):
    def __init__(
        self, batch: Batch, content: _Content | _Deferred, shape: Shape, dtype: np.dtype[Any]
    ) -> None:
        super().__init__(content, shape, dtype)
        self.batch, self.level = batch, batch.level

    def bind(self, primitive: Primitive, operands: Sequence[Array], options: dict[str, Any]) -> Array:
        shape, dtype = primitive.type_of(*operands, **options)
        rule = _RULES[primitive]
        if _commutes_with_total(primitive, options) and (total := self.content.total):
            compute = partial(rule, self.batch, self.duplicate(), **options)
            result: Array = _Deferred(compute, lambda: primitive(total(), **options))
        else:
            result = rule(self.batch, *operands, **options)
        if primitive is kinds.check:
            return result
        content = result if type(result) is _Deferred else _Content(result)
        batched = Batched(self.batch, content, shape, dtype)
        return batched.viewing(operands[0]) if primitive.is_view else batched

    def numpy_call(self, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
        """A shortcut for the commonest calls: a ufunc can go straight to the data."""
        if type(function) is np.ufunc and not (options or function.signature) and function.nout == 1:
            arrays = [x for x in args if type(x) not in NUMBERS]
            if all(self.batch.holds(x) and x.kind not in (int, float, bool) for x in arrays):
                ndim = len(kinds.joint_shape(*[x.shape for x in arrays]))
                return self.batch.of(
                    function(*[x if type(x) in NUMBERS else self.batch.data(x, ndim) for x in args])
                )
        return super().numpy_call(function, args, options)

    def call_opaquely(
        self, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        batch = self.batch
        if not batch.size:
            self.refuse("a function that has no batching rule over no examples", "pass at least one")

        def example(i: int, leaf: Any) -> Any:
            return batch.full(leaf)[i] if batch.holds(leaf) else leaf

        results = []
        for i in range(batch.size):
            own_args, own_options = tree_map(partial(example, i), (tuple(args), options))
            results.append(opaque(function)(*own_args, **own_options))
        columns = [*zip(*map(leaves, results))]
        if results[0] is None or any(len({np.shape(item) for item in column}) > 1 for column in columns):
            self.refuse_selection()
        return with_leaves(results[0], [batch.of(np.stack(column)) for column in columns])

    def holding(self, array: Value) -> Batched:
        return self.batch.of(array[None])

    def rarely(self) -> bool:
        return rarely(self.content.data)

    def refuse(self, what: str, fix: str) -> NoReturn:
        raise TypeError(f"vmap cannot batch {what}: {fix}")

    def __repr__(self) -> str:
        return f"<{self.batch.size} {self.dtype} arrays of shape {self.shape}>"


def all_examples(x: Array) -> Array:
    """The array under every batch, with an axis for each."""
    return all_examples(x.content.data) if type(x) is Batched else x


def _commutes_with_total(primitive: Primitive, options: dict[str, Any]) -> bool:
    is_sum = primitive is kinds.reduce and options["ufunc"] is np.add
    return is_sum or primitive is kinds.reshape or primitive is kinds.transpose


def _entry_by_entry(primitive: Primitive, batch: Batch, *xs: Array, **options: Any) -> Array:
    ndim = max(x.ndim for x in xs)
    return primitive(*[batch.data(x, ndim) if batch.holds(x) else x for x in xs], **options)


def _on_the_next_axis(primitive: Primitive, batch: Batch, x: Array, axis: int, **options: Any) -> Array:
    return primitive(batch.data(x), axis=axis + 1, **options)


def _with_shape(primitive: Primitive, batch: Batch, x: Array, shape: Shape) -> Array:
    data = batch.data(x, len(shape) if primitive is kinds.broadcast else 0)
    return primitive(data, shape=(len(data), *shape))


def _matmul(batch: Batch, a: Array, b: Array) -> Array:
    shape = kinds.matmul.type_of(a, b)[0]
    if b.ndim == 2 and batch.shares(b):  # one tall product is much faster than many
        left = batch.data(a)
        rows = reshaped(left, (math.prod(left.shape[:-1]), a.shape[-1]))
        return reshaped(kinds.matmul(rows, batch.one(b)), (len(left), *shape))
    if a.ndim == 2 and b.shape[-1] == 1 and batch.shares(a):
        return _matmul(batch, b.mT, a.mT).mT
    left, right = batch.data(a, len(shape)), batch.data(b, len(shape))

    def total() -> Array:
        inner = batch.size * a.shape[-1]
        wide, tall = np.moveaxis(batch.full(a), 0, -2), np.moveaxis(batch.full(b), 0, -3)
        return kinds.matmul(
            wide.reshape(*a.shape[:-1], inner), tall.reshape(*b.shape[:-2], inner, b.shape[-1])
        )

    return _Deferred(lambda: left * right if a.shape[-1] == 1 else kinds.matmul(left, right), total)


def _indices(batch: Batch, indices: Sequence[Array]) -> list[Array]:
    """The example's number, and then the indices, all with an axis for the batch."""
    ndim = max(index.ndim for index in indices)
    return [np.arange(batch.size).reshape(-1, *[1] * ndim), *(batch.data(index, ndim) for index in indices)]


def _gather(batch: Batch, x: Array, *indices: Array) -> Array:
    numbers, *others = _indices(batch, indices)
    if batch.shares(x):
        return kinds.gather(batch.one(x), *others)
    return kinds.gather(batch.data(x), numbers, *others)


def _scatter(batch: Batch, x: Array, values: Array, *indices: Array, add: bool) -> Array:
    (numbers, *others), whole, parts = _indices(batch, indices), batch.full(x), batch.full(values)
    compute = partial(kinds.scatter, whole, parts, numbers, *others, add=add)
    if not add or not batch.shares(x):
        return compute()
    others[0] = stretched(others[0], (batch.size, *others[0].shape[1:]))
    start = batch.one(x) * x.dtype.type(batch.size)
    return _Deferred(compute, partial(kinds.scatter, start, parts, *others, add=True))


def _place(batch: Batch, x: Array, values: Array, ranges: Ranges, add: bool) -> Array:
    return kinds.place(batch.full(x), batch.full(values), ranges=(range(batch.size), *ranges), add=add)


def _search(batch: Batch, table: Array, x: Array, side: str) -> Array:
    if batch.shares(table):
        return kinds.search(batch.one(table), batch.data(x), side=side)
    return batch.data(top_stand_in([table]).call_opaquely(np.searchsorted, (table, x, side), {}))


_BROADCASTING = kinds.map_, kinds.select, kinds.cast, kinds.sort, kinds.check
_RULES: dict[Primitive, Callable[..., Array]] = {
    **{p: partial(_entry_by_entry, p) for p in _BROADCASTING},
    **{p: partial(_on_the_next_axis, p) for p in (kinds.scan, kinds.unfold, kinds.fold)},
    **{p: partial(_with_shape, p) for p in (kinds.reshape, kinds.broadcast)},
    kinds.reduce: lambda batch, x, ufunc, axes: kinds.reduce(
        batch.data(x), ufunc=ufunc, axes=tuple(i + 1 for i in axes)
    ),
    kinds.transpose: lambda batch, x, axes: transposed(batch.data(x), [0, *(i + 1 for i in axes)]),
    kinds.slice_: lambda batch, x, ranges: kinds.slice_(
        batch.data(x), ranges=(range(len(batch.data(x))), *ranges)
    ),
    kinds.concatenate: lambda batch, *xs, axis: kinds.concatenate(*map(batch.full, xs), axis=axis + 1),
    kinds.matmul: _matmul,
    kinds.gather: _gather,
    kinds.scatter: _scatter,
    kinds.place: _place,
    kinds.search: _search,
}
