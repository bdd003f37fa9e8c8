"""NumPy's basic functions, written in primitives. The others are composed of these, in `ops/`."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core import Array, StandIn
from ..core.arrays import as_array, top_stand_in
from ..core.dispatch import stacked
from ..core.shares import working_dtype
from . import kinds
from .indexing import converted, layout_of, read, reshaped, stretched

COMPARISONS = {np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal}


def _typed(x: Any) -> Any:
    """An array, or a Python number, which takes on the dtype of the array that it meets."""
    return x if isinstance(x, StandIn) or type(x) in (int, float) else _array(x)


def _array(x: Any) -> Array:
    return x if isinstance(x, StandIn) else as_array(stacked(x), copy=False)


def _kind(x: Any) -> Any:
    return x.__class__ if x.__class__ in (int, float) else x.dtype


def result_type(*items: Any) -> np.dtype[Any]:
    def typed_like(x: Array) -> Any:
        return x.__class__(0) if x.__class__ in (int, float) else x.dtype

    return np.result_type(*(typed_like(item) if issubclass(type(item), StandIn) else item for item in items))


def elementwise(ufunc: np.ufunc, *inputs: Any) -> Array:
    inputs = tuple(map(_typed, inputs))
    given = [*map(_kind, inputs)]
    if ufunc in COMPARISONS and all(kind is int or np.dtype(kind).kind in "iu" for kind in given):
        given = [np.dtype(int) if kind is int else kind for kind in given]  # 300 does not fit into uint8
    return kinds.map_(*map(converted, inputs, kinds.loop_dtypes(ufunc, *given)), ufunc=ufunc)


def _where(condition: Any, *choices: Any) -> Array:
    if not choices:
        condition.refuse_selection()
    a, b = map(_typed, choices)
    dtype = result_type(a, b)
    result = kinds.select(converted(condition, bool), converted(a, dtype), converted(b, dtype))
    return result.duplicate()  # an array, even without axes


def _astype(x: Array, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True) -> Array:
    np.empty(0, x.dtype).astype(dtype, order, casting)
    return converted(x, dtype) if x.dtype != dtype else x.duplicate() if copy else x


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None or not ndim else tuple(sorted(normalize_axis_tuple(axis, ndim)))


def _reduce(
    ufunc: np.ufunc,
    x: Array,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Array:
    axes = _axes(axis, x.ndim)
    x = converted(x, dtype or ufunc.reduce(np.zeros(1, x.dtype)).dtype)
    shape = tuple(1 if i in axes else n for i, n in enumerate(x.shape))
    if any(x.shape[i] == 0 for i in axes):  # NumPy knows what to do, or what to say
        start = {} if initial is None else {"initial": initial}
        result = x.holding(ufunc.reduce(np.zeros(x.shape, x.dtype), axes, keepdims=True, **start))
    else:
        result = kinds.reduce(x, ufunc=ufunc, axes=axes) if shape != x.shape else x.duplicate()
        if initial is not None and not (ufunc is np.maximum and initial == -np.inf):
            result = ufunc(result, converted(initial, x.dtype))
    return result if keepdims else reshaped(result, tuple(n for i, n in enumerate(shape) if i not in axes))


def _mean(x: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    dtype = np.dtype(dtype or (x.dtype if x.dtype.kind == "f" else np.float64))
    total = _reduce(np.add, x, axis, working_dtype(dtype), keepdims=keepdims)
    return converted(total / math.prod(x.shape[i] for i in _axes(axis, x.ndim)), dtype)


def _on_one_axis(x: Array, axis: int | None) -> tuple[Array, int]:
    return (x.ravel(), 0) if axis is None or not x.ndim else (x, normalize_axis_index(axis, x.ndim))


def _scan(ufunc: np.ufunc, x: Array, axis: int | None = None, dtype: Any = None) -> Array:
    x, axis = _on_one_axis(x, axis)
    return kinds.scan(converted(x, dtype or ufunc.reduce(np.zeros(1, x.dtype)).dtype), ufunc=ufunc, axis=axis)


def _sort(by: Callable[..., Any], x: Array, axis: int | None = -1, **how: Any) -> Array:
    x, axis = _on_one_axis(x, axis)
    return kinds.sort(x.swapaxes(axis, -1), by=by, how=tuple(how.items())).swapaxes(axis, -1)


def _position(
    extreme: Callable[..., Array], x: Array, axis: int | None = None, *, keepdims: bool = False
) -> Array:
    """np.argmax: the least of the positions that hold the maximum, or a NaN."""
    line, along = _on_one_axis(x, axis)
    n = line.shape[along]
    positions = np.arange(n).reshape(-1, *[1] * (line.ndim - along - 1))
    found = np.where((line == extreme(line, along, keepdims=True)) | (line != line), positions, n)
    first = found.min(along, keepdims=keepdims)
    return first.reshape((1,) * x.ndim) if keepdims and axis is None else first


def _position_among_numbers(
    position: Callable[..., Array], fill: float, x: Array, axis: Any = None, **how: Any
) -> Array:
    missing = np.isnan(x)
    kinds.check(missing.all(axis), np.zeros(()), error=ValueError, message="All-NaN slice encountered")
    return position(np.where(missing, fill, x), axis, **how)


def _searchsorted(a: Any, v: Any, side: str = "left") -> Array:
    a, v = _array(a), _array(v)
    return kinds.search(*(converted(x, result_type(a, v)) for x in (a, v)), side=side)


def _digitize(x: Any, bins: Any, right: bool = False) -> Array:
    bins, side = _array(bins), "left" if right else "right"
    falling = len(bins) - np.searchsorted(bins[::-1], x, side)  # type: ignore[call-overload]
    return np.where(bins[0] > bins[-1], falling, np.searchsorted(bins, x, side))  # type: ignore[call-overload]


def _isin(element: Any, test_elements: Any) -> Array:
    table = np.sort(_array(test_elements), None)
    return read(table, np.minimum(np.searchsorted(table, element), len(table) - 1)) == element


def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Array:
    a, b = _typed(a), _typed(b) * 1.0
    return (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)


def _round(x: Array, decimals: int = 0) -> Array:
    scale = 10.0 ** abs(decimals)
    rounded = np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale
    return x.copy() if decimals >= 0 and x.dtype.kind != "f" else converted(rounded, x.dtype)


def _matmul(a: Any, b: Any) -> Array:
    a, b = _array(a), _array(b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(
            f"matmul: the shapes {a.shape} and {b.shape} have a mismatch in their core dimension"
        )
    left = reshaped(a, a.shape if a.ndim > 1 else (1, *a.shape))
    right = reshaped(b, b.shape if b.ndim > 1 else (*b.shape, 1))
    dtype = np.promote_types(a.dtype, b.dtype)
    product = kinds.matmul(converted(left, dtype), converted(right, dtype))
    *stack, rows, columns = product.shape
    return reshaped(product, (*stack, *[rows][: a.ndim - 1], *[columns][: b.ndim - 1]))


def _concatenate(arrays: Sequence[Any], axis: int | None = 0, dtype: Any = None) -> Array:
    parts = [_array(np.ravel(part) if axis is None else part) for part in arrays]
    np.concatenate([layout_of(part.shape) for part in parts], axis or 0)
    dtype = dtype or result_type(*parts)
    return kinds.concatenate(*(converted(part, dtype) for part in parts), axis=(axis or 0) % parts[0].ndim)


def _stack(arrays: Sequence[Any], axis: int = 0, dtype: Any = None) -> Array:
    parts = [*map(_array, arrays)]
    if len({part.shape for part in parts}) != 1:
        raise ValueError("all input arrays must have the same shape")
    shape = np.expand_dims(layout_of(parts[0].shape), axis).shape
    return _concatenate([reshaped(part, shape) for part in parts], axis, dtype)


def _broadcast_to(array: Array, shape: Any) -> Array:
    return kinds.broadcast(array, shape=np.broadcast_to(layout_of(array.shape), shape).shape)


def _reshape(x: Array, shape: Any) -> Array:
    return kinds.reshape(x, shape=layout_of(x.shape).reshape(shape).shape)


def _transpose(x: Array, axes: Any = None) -> Array:
    return kinds.transpose(x, axes=np.empty(range(x.ndim)).transpose(axes).shape)


def _filled(number: int | None, x: Array, *args: Any, **options: Any) -> Array:
    def filled(fill_value: Any, dtype: Any = None, order: str = "K", shape: Any = None) -> Array:
        fill = converted(fill_value, dtype or x.dtype)
        whole = layout_of(x.shape if shape is None else shape).shape
        return stretched(fill if top_stand_in([fill]) is not None else x.holding(fill), whole).duplicate()

    return filled(*args, **options) if number is None else filled(number, *args, **options)


LOWERINGS: dict[Callable[..., Any], Callable[..., Array]] = {
    np.where: _where,
    np.astype: _astype,
    np.copy: lambda x, order="K": x.duplicate(),
    np.sum: partial(_reduce, np.add),
    np.prod: partial(_reduce, np.multiply),
    np.max: partial(_reduce, np.maximum),
    np.min: partial(_reduce, np.minimum),
    np.any: partial(_reduce, np.logical_or),
    np.all: partial(_reduce, np.logical_and),
    np.mean: _mean,
    np.count_nonzero: lambda x, axis=None, **how: np.sum(x != 0, axis, **how),
    np.cumsum: partial(_scan, np.add),
    np.cumprod: partial(_scan, np.multiply),
    np.sort: partial(_sort, np.sort),
    np.argsort: partial(_sort, np.argsort),
    np.partition: lambda a, kth, axis=-1, kind="introselect": _sort(
        np.partition, a, axis, kth=tuple(np.ravel(kth).tolist()), kind=kind
    ),
    np.argpartition: lambda x, kth, axis=-1: _sort(np.argpartition, x, axis, kth=kth),
    np.argmax: partial(_position, np.max),
    np.argmin: partial(_position, np.min),
    np.nanargmax: partial(_position_among_numbers, np.argmax, -np.inf),
    np.nanargmin: partial(_position_among_numbers, np.argmin, np.inf),
    np.searchsorted: _searchsorted,
    np.digitize: _digitize,
    np.isin: _isin,
    np.isclose: _isclose,
    np.isposinf: lambda x: x == np.inf,
    np.isneginf: lambda x: x == -np.inf,
    np.round: _round,
    np.around: _round,
    np.matmul: _matmul,
    np.outer: lambda a, b: _matmul(np.reshape(a, (np.size(a), 1)), np.reshape(b, (1, np.size(b)))),
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.broadcast_to: _broadcast_to,
    np.reshape: _reshape,
    np.transpose: _transpose,
    np.zeros_like: partial(_filled, 0),
    np.empty_like: partial(_filled, 0),
    np.ones_like: partial(_filled, 1),
    np.full_like: partial(_filled, None),
}
