"""Reductions: sums, products, extremes and the statistics made of them."""

import math
from typing import Any

import numpy as np

from ..core import Array, op
from ..core.dispatch import Function
from .elementwise import gate, root
from .registry import Unsupported, axes_of, cast, floating, implements, operand
from .scans import product_of_others


def restore_axes(reduced: Array, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """Shape a reduction's result or gradient so that it broadcasts against `x`."""
    if keepdims or axis is None or not x.shape:
        return reduced
    axes = axes_of(axis, len(x.shape))
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(x.shape)])


def count(x: Array, axis: Any) -> int:
    return math.prod(x.shape[i] for i in axes_of(axis, x.ndim)) if x.ndim else 1


def into_last_axis(x: Array, axis: Any) -> Array:
    """Move the axes of a reduction to the end, as one."""
    axes = axes_of(axis, x.ndim)
    if axes == (x.ndim - 1,):
        return x
    kept = [i for i in range(x.ndim) if i not in axes]
    return x.transpose([*kept, *axes]).reshape([*(x.shape[i] for i in kept), count(x, axis)])


def _reduction(name: str, rule: Function) -> Function:
    reduce = op(lambda x, **options: getattr(x, name)(**options), rule, name=name)

    def call(x: Array, axis: Any, keepdims: bool) -> Array:
        options = {} if axis is None else {"axis": axis}  # defaults stay out of drawings and generated code
        return reduce(x, **options, keepdims=True) if keepdims else reduce(x, **options)

    return call


def _sum_rule(g: Array, out: Array, x: Array, **options: Any) -> Array:
    return np.broadcast_to(restore_axes(g, x, **options), x.shape)


def _mean_rule(g: Array, out: Array, x: Array, **options: Any) -> Array:
    return _sum_rule(g / count(x, options.get("axis")), out, x, **options)


def _extreme_rule(g: Array, out: Array, x: Array, **options: Any) -> Array:
    chosen = (x == restore_axes(out, x, **options)) | np.isnan(x)
    ties = chosen.sum(axis=options.get("axis"), keepdims=True).astype(g.dtype)
    return gate(restore_axes(g, x, **options) / ties, chosen)


_sum, _mean = _reduction("sum", _sum_rule), _reduction("mean", _mean_rule)
_max, _min = _reduction("max", _extreme_rule), _reduction("min", _extreme_rule)

_prod_last = op(lambda x: x.prod(axis=-1), lambda g, out, x: g[..., None] * product_of_others(x), name="prod")


@implements(np.sum)
def sum_(
    a: Array, axis: Any = None, dtype: Any = None, out: Unsupported = None, keepdims: bool = False
) -> Array:
    return _sum(a, axis, keepdims) if dtype is None else cast(_sum(cast(a, dtype), axis, keepdims), dtype)


@implements(np.mean)
def mean(
    a: Array, axis: Any = None, dtype: Any = None, out: Unsupported = None, keepdims: bool = False
) -> Array:
    return _mean(a, axis, keepdims) if dtype is None else cast(_mean(cast(a, dtype), axis, keepdims), dtype)


@implements(np.prod)
def prod(
    a: Array, axis: Any = None, dtype: Any = None, out: Unsupported = None, keepdims: bool = False
) -> Array:
    return _keeping(cast(_prod_last(into_last_axis(cast(a, dtype), axis)), dtype), a, axis, keepdims)


def _keeping(reduced: Array, x: Array, axis: Any, keepdims: bool) -> Array:
    return restore_axes(reduced, x, axes_of(axis, x.ndim)) if keepdims else reduced


@implements(np.max, np.amax)
def max_(a: Array, axis: Any = None, out: Unsupported = None, keepdims: bool = False) -> Array:
    return _max(a, axis, keepdims)


@implements(np.min, np.amin)
def min_(a: Array, axis: Any = None, out: Unsupported = None, keepdims: bool = False) -> Array:
    return _min(a, axis, keepdims)


@implements(np.ptp)
def ptp(a: Array, axis: Any = None, out: Unsupported = None, keepdims: bool = False) -> Array:
    return _max(a, axis, keepdims) - _min(a, axis, keepdims)


@implements(np.var)
def var(
    a: Array,
    axis: Any = None,
    dtype: Any = None,
    out: Unsupported = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float | None = None,
) -> Array:
    if correction is not None and ddof:
        raise ValueError("give `ddof` or `correction`, not both")
    a = floating(cast(a, dtype))
    freedom = max(count(a, axis) - float(correction or ddof), 0)
    return _sum(np.square(a - _mean(a, axis, True)), axis, keepdims) / freedom


@implements(np.std)
def std(
    a: Array, axis: Any = None, dtype: Any = None, out: Unsupported = None, *args: Any, **options: Any
) -> Array:
    return root(var(a, axis, dtype, out, *args, **options))


@implements(np.average)
def average(
    a: Array, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Array:
    a = operand(a)
    if weights is None and not returned:
        return _mean(a, axis, keepdims)
    weights = np.ones(a.shape, a.dtype) if weights is None else operand(weights)
    if weights.shape != a.shape:
        axes = axes_of(axis, a.ndim)
        if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
            raise ValueError(f"np.average: weights of shape {weights.shape} fit neither {a.shape} nor `axis`")
        shape = [n if i in axes else 1 for i, n in enumerate(a.shape)]
        weights = np.broadcast_to(weights.transpose(np.argsort(axes).tolist()).reshape(shape), a.shape)
    weighted = floating(a) * weights
    total = _sum(cast(weights, weighted.dtype), axis, keepdims)
    result = _sum(weighted, axis, keepdims) / total
    return (result, total) if returned else result


@implements(np.nansum)
def nansum(
    a: Array, axis: Any = None, dtype: Any = None, out: Unsupported = None, keepdims: bool = False
) -> Array:
    return sum_(np.where(np.isnan(a), 0, a), axis, dtype, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(
    a: Array, axis: Any = None, dtype: Any = None, out: Unsupported = None, keepdims: bool = False
) -> Array:
    total = floating(nansum(a, axis, dtype, keepdims=keepdims))
    return total / np.sum(~np.isnan(a), axis, total.dtype, keepdims=keepdims)


@implements(np.median)
def median(
    a: Array, axis: Any = None, out: Unsupported = None, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    ordered: Array = np.sort(into_last_axis(a, axis))
    n = ordered.shape[-1]
    middle = ordered[..., (n - 1) // 2 : n // 2 + 1].mean(axis=-1)
    return _keeping(np.where(np.isnan(ordered).any(axis=-1), np.nan, middle), a, axis, keepdims)


@implements(np.trace)
def trace(
    a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Unsupported = None
) -> Array:
    return sum_(np.diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.linalg.trace)
def trace_of_last_axes(x: Array, *, offset: int = 0, dtype: Any = None) -> Array:
    return trace(x, offset, -2, -1, dtype)


@implements(np.cov)
def cov(m: Array, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Array:
    parts = [cast(part, np.float64) for part in (m, y) if part is not None]
    x = np.vstack([part if rowvar else part.T for part in parts])
    if x.ndim > 2:
        raise ValueError(f"np.cov takes vectors and matrices, not the shape {x.shape}")
    x = x - x.mean(axis=1, keepdims=True)
    return (x @ x.T / max(x.shape[1] - (not bias if ddof is None else ddof), 0)).squeeze()


@implements(np.trapezoid)
def trapezoid(y: Array, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    if x is not None:
        dx = np.diff(x) if np.ndim(x) == 1 else np.moveaxis(np.diff(x, axis=axis), axis, -1)
    elif np.ndim(dx):
        raise TypeError("np.trapezoid on a tensor supports only a scalar `dx`; pass `x`")
    y = np.moveaxis(y, axis, -1)
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(axis=-1)
