"""Quantiles, correlations and weighted counts."""

from typing import Any

import numpy as np

from ..core import Array
from ..core.access import constant_of, value_of
from ..core.arrays import top_stand_in
from ..core.dispatch import Function
from ..primitives.bridges import opaque, refuse_any
from .indexing import take
from .items import embedded
from .reductions import cov, into_last_axis
from .registry import Unsupported, axes_of, cast, implements, in_float32, operand


def _quantiles(function: Function, whole: int) -> None:
    """Register np.quantile or np.percentile, whose `q` runs from 0 to `whole`."""

    @implements(function)
    @in_float32
    def quantile(
        a: Array,
        q: Array,
        axis: Any = None,
        out: Unsupported = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        is_number, a, q = type(q) in (int, float), operand(a), operand(q)
        refuse_any(~((q >= 0) & (q <= whole)), ValueError, f"`q` must lie between 0 and {whole}, not {{}}", q)
        ordered = np.moveaxis(np.sort(into_last_axis(a, axis)), -1, 0)
        n = len(ordered)
        if method == "linear":
            place = (q if whole == 1 else q / whole) * (n - 1)
        else:  # each method reads the sorted entries at some place, which it reveals on 0, 1, 2, ...
            fixed = constant_of(q, f"the method {method!r}", "only the method 'linear' has a derivative in q")
            place = opaque(function)(np.arange(n), fixed.item() if is_number else fixed, method=method)
        below = value_of(place).astype(np.intp)
        result = take(ordered, below, 0)
        if place.dtype.kind == "f":
            part = (place - below.astype(place.dtype)).reshape(q.shape + (1,) * (ordered.ndim - 1))
            part = cast(part, a.dtype if is_number and a.dtype.kind == "f" else None)
            above, is_nearer = take(ordered, np.minimum(below + 1, n - 1), 0), part >= 0.5
            result = np.where(is_nearer, above, result) + (part - is_nearer) * (above - result)
        if a.dtype.kind == "f":
            result = np.where(np.isnan(ordered[-1]), np.nan, result)
        shape = [1 if i in axes_of(axis, a.ndim) else size for i, size in enumerate(a.shape)]
        return result.reshape([*q.shape, *shape]) if keepdims else result


_quantiles(np.quantile, 1)
_quantiles(np.percentile, 100)


@implements(np.corrcoef)
def corrcoef(x: Array, y: Any = None, rowvar: bool = True) -> Array:
    c = cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    deviations = np.sqrt(np.diagonal(c))
    r = c / deviations[:, None] / deviations
    return r + (np.clip(value_of(r), -1, 1) - value_of(r))  # it passes 1 only by rounding, which is no kink


@implements(np.bincount)
def bincount(x: Array, /, weights: Any = None, minlength: int = 0) -> Array:
    x = value_of(operand(x))
    if weights is None:
        return opaque(np.bincount)(x, minlength=minlength)
    weights = cast(weights, np.float64)
    if x.ndim != 1 or x.shape != weights.shape:
        raise ValueError(f"np.bincount takes vectors of one length, not {x.shape} and {weights.shape}")
    if x.size and x.dtype.kind == "f":
        raise TypeError(f"np.bincount counts integers, not {x.dtype}")
    x = x.astype(np.intp)
    refuse_any(x < 0, ValueError, "np.bincount cannot count the negative number {}", x)
    if top_stand_in([x]) is None:
        return embedded(weights, x, (max(int(x.max(initial=-1)) + 1, minlength),))
    if not minlength:
        x.refuse("np.bincount, whose size depends on values", "pass the number of bins as `minlength`")
    refuse_any(x >= minlength, ValueError, "under jit and vmap, np.bincount's `minlength` must exceed {}", x)
    return embedded(weights, x, (minlength,))
