"""Reductions: sums, products, extremes and the statistics made of them."""

import math
from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.access import value_of
from ..core.arrays import rarely
from ..core.dispatch import Function
from ..core.shares import working_dtype
from ..core.sums import LONG, accurate_sum, plan_for
from ..primitives.bridges import lowered_by, refuse_any
from .elementwise import at_kink, gate, nonzero_or_one
from .registry import Unsupported, axes_of, cast, floating, implements, in_float32, operand, reusing
from .scans import product_of_others


def restore_axes(reduced: Array, x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """Shape a reduction's result or gradient so that it broadcasts against `x`."""
    if keepdims or axis is None or not x.shape:
        return reduced
    axes = axes_of(axis, len(x.shape))
    return reduced.reshape([1 if i in axes else n for i, n in enumerate(x.shape)])


def count(x: Array, axis: Any) -> int:
    if type(axis) is tuple and x.shape:
        return math.prod(map(x.shape.__getitem__, axis))
    return math.prod(x.shape) if axis is None or not x.shape else x.shape[axis]


def into_last_axis(x: Array, axis: Any) -> Array:
    """Move the axes of a reduction to the end, as one."""
    axes = axes_of(axis, x.ndim)
    if axes == (x.ndim - 1,):
        return x
    kept = [i for i in range(x.ndim) if i not in axes]
    return x.transpose([*kept, *axes]).reshape([*(x.shape[i] for i in kept), count(x, axis)])


def _multiplied_and_summed(a: Array, b: Array, axes: tuple[int, ...]) -> Array:
    return (a * b).sum(axes, keepdims=True)


@lowered_by(_multiplied_and_summed)
def sum_of_product(a: Array, b: Array, axes: tuple[int, ...]) -> Array:
    """(a * b).sum(axes, keepdims=True), if possible without the array a * b."""
    is_alike = type(a) is type(b) is np.ndarray and (a.shape, a.strides) == (b.shape, b.strides)
    plan = plan_for(a, axes) if is_alike and a.size > LONG and a.dtype.char in "fd" else None
    # A dot product keeps a sum in each lane of its vectors, so it may be longer than a plain sum.
    if not plan or plan.stages[0][2] > 1 or not 16 <= plan.stages[0][1] <= 8 * LONG:
        return accurate_sum(a * b, axes, keepdims=True)
    rows = (x.transpose(plan.order).reshape(plan.stages[0][:2]) for x in (a, b))
    return plan.sum(np.vecdot(*rows), plan.stages[1:], keepdims=True)


vars(sum_of_product)["on_arrays"] = _multiplied_and_summed  # what `explain` prints


def centred(x: Array, axes: tuple[int, ...]) -> Array:
    """x − mean(x). Taking the first entry away first makes that exactly 0 for a constant, however large."""
    x = x - value_of(x)[tuple(slice(1) if i in axes else slice(None) for i in range(x.ndim))]
    mean = accurate_sum(x, axes, keepdims=True) / count(x, axes)
    return reusing(x, np.subtract, x, mean)


def _reduction(name: str, forward: Function, rule: Function) -> Function:
    reduce = declare(forward, rule, name=name)

    def call(x: Array, axis: Any, keepdims: bool) -> Array:
        options = {} if axis is None else {"axis": axis}  # defaults stay out of drawings and generated code
        return reduce(x, **options, keepdims=True) if keepdims else reduce(x, **options)

    return call


def _sum_rule(g: Array, out: Array, x: Array, **options: Any) -> Array:
    if type(g) in (np.float32, np.float64):  # the same as below, in a fifth of the time
        return np.ndarray(x.shape, g.dtype, g.tobytes(), strides=(0,) * len(x.shape))
    return np.broadcast_to(restore_axes(g, x, **options), x.shape)


def _mean_rule(g: Array, out: Array, x: Array, **options: Any) -> Array:
    return _sum_rule(g / count(x, options.get("axis")), out, x, **options)


def _extreme_rule(g: Array, out: Array, x: Array, **options: Any) -> Array:
    chosen = (x == restore_axes(out, x, **options)) | np.isnan(x)
    ties = chosen.sum(axis=options.get("axis"), keepdims=True).astype(g.dtype)
    return gate(restore_axes(g, x, **options) / ties, chosen)


def _mean_forward(x: Array, **options: Any) -> Array:
    if type(x) is np.ndarray and x.dtype.kind == "f" and x.size:
        total = accurate_sum(x.astype(working_dtype(x.dtype), copy=False), **options)
        return (total / count(x, options.get("axis"))).astype(x.dtype, copy=False)
    return x.mean(**options)


def _length_rule(g: Array, out: Array, x: Array, **options: Any) -> Array:
    g, size, limits = restore_axes(g, x, **options), restore_axes(out, x, **options), np.finfo(x.dtype)
    if rarely((size < math.sqrt(limits.tiny) / limits.eps) | np.isinf(size)):  # the squares left the range
        axis = options.get("axis")
        x = x / nonzero_or_one(np.abs(value_of(x)).max(axis, keepdims=True, initial=0))
        size = length(x, axis, True)
        return at_kink(g, gate(x, size != 0) / nonzero_or_one(size), x, size == 0)
    return g * (x / size)


_sum = _reduction("sum", lambda x, **options: accurate_sum(x, **options), _sum_rule)
_mean = _reduction("mean", lambda x, **options: _mean_forward(x, **options), _mean_rule)
_max = _reduction("max", lambda x, **options: x.max(**options), _extreme_rule)
_min = _reduction("min", lambda x, **options: x.min(**options), _extreme_rule)
length = _reduction("norm", lambda x, **options: np.sqrt(accurate_sum(x * x, **options)), _length_rule)

_prod_last = declare(
    lambda x: x.prod(axis=-1), lambda g, out, x: g[..., None] * product_of_others(x), name="prod"
)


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
@in_float32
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


def _spread(finish: Function) -> Function:
    """np.var or np.std, given how to finish from the deviations and the degrees of freedom."""

    @in_float32
    def spread(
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
        return finish(centred(a, axes_of(axis, a.ndim) if a.ndim else ()), axis, keepdims, freedom)

    return spread


implements(np.var)(_spread(lambda d, axis, keepdims, n: _sum(np.square(d), axis, keepdims) / n))
implements(np.std)(_spread(lambda d, axis, keepdims, n: length(d, axis, keepdims) / math.sqrt(n)))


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
    dtype = np.result_type(a, weights, *[] if a.dtype.kind == "f" else [np.float64])
    weights = cast(weights, working_dtype(dtype))
    total = _sum(weights, axis, keepdims)
    refuse_any(total == 0, ZeroDivisionError, "np.average: the weights sum to zero")
    result = cast(_sum(a * weights, axis, keepdims) / total, dtype)
    return (result, cast(total, dtype)) if returned else result


@implements(np.nansum)
def nansum(
    a: Array, axis: Any = None, dtype: Any = None, out: Unsupported = None, keepdims: bool = False
) -> Array:
    return sum_(np.where(np.isnan(a), 0, a), axis, dtype, keepdims=keepdims)


@implements(np.nanmean)
@in_float32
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
        x = operand(x)
        dx = np.diff(x) if x.ndim == 1 else np.moveaxis(np.diff(x, axis=axis), axis, -1)
    elif np.ndim(dx):
        raise TypeError("np.trapezoid on a tensor supports only a scalar `dx`; pass `x`")
    y = np.moveaxis(operand(y), axis, -1)
    return (dx * (y[..., 1:] + y[..., :-1]) / 2.0).sum(axis=-1)
