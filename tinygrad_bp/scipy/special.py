"""`scipy.special`, with namesakes for the functions that are not ufuncs."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from ..core import Array, declare
from ..core.access import value_of
from ..core.arrays import rarely
from ..ops import activations
from ..ops.elementwise import gate
from ..ops.registry import floating, operand
from ..primitives.bridges import refuse_any
from .forwarding import namesake
from .ufuncs import double, polygamma_op

__getattr__, __dir__ = partial(getattr, special), special.__dir__


@np.errstate(all="ignore")
def _log_of_weighted_sum(a: Array, b: Array, axis: Any) -> tuple[Array, Array]:
    """log |Σ b exp(a)|, and the sum's sign. The largest terms stay apart, as they would swamp the rest."""
    a = np.where(b == 0, -np.inf, a)
    top = a.max(axis, keepdims=True, initial=-np.inf)
    largest = np.where((a == top) & (top > -np.inf), b, 0).sum(axis, keepdims=True)
    rest = np.where(a == top, 0, b * np.exp(a - top)).sum(axis, keepdims=True)
    apart = np.log(abs(largest)) + np.log1p(rest / largest)
    total = largest + rest
    return top + np.where(abs(rest) < abs(largest), apart, np.log(abs(total))), np.sign(total)


def _exponent_rule(g: Array, out: Array, a: Array, b: Array, found: Array, sign: Array) -> Array:
    terms = np.exp(a - out)
    return g * sign * b * gate(terms, np.isfinite(terms) | ((b != 0) & (a != -np.inf)))


_weighted = declare(
    lambda a, b, found, sign: found,
    _exponent_rule,
    lambda g, out, a, b, found, sign: g * sign * np.exp(a - out),
    None,
    None,
    name="logsumexp",
)


@namesake(special.logsumexp)
def logsumexp(
    a: Array, axis: Any = None, b: Array = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log Σ b exp(a) over `axis`. With `return_sign`, that of the sum's size, and its sign."""
    a = floating(a)
    a = a if a.ndim else a[None]
    if b is None and not return_sign:
        return activations.logsumexp(a, axis, keepdims)
    b = 1 if b is None else b
    b = a.dtype.type(b) if type(b) in (int, float) else operand(b)
    dtype = np.result_type(a.dtype, b.dtype)
    a, b = np.broadcast_arrays(a.astype(dtype, copy=False), b.astype(dtype, copy=False))
    found, sign = _log_of_weighted_sum(value_of(a), value_of(b), axis)
    out = _weighted(a, b, found if return_sign else np.where(sign < 0, np.nan, found), sign)
    out, sign = (out, sign) if keepdims else (out.squeeze(axis), sign.squeeze(axis)[()])
    return (out, sign) if return_sign else out


@namesake(special.softmax)
def softmax(x: Array, axis: Any = None) -> Array:
    """exp(x) / Σ exp(x) along `axis`, or over everything."""
    return activations.softmax(x, axis)


@namesake(special.log_softmax)
def log_softmax(x: Array, axis: Any = None) -> Array:
    """x − log Σ exp(x) along `axis`, or over everything."""
    x = floating(x)
    out: Array = activations.log_softmax(x, axis)
    if rarely(x == np.inf):  # beside it, all else is impossible
        out = np.where((x < np.inf) & (x.max(axis, keepdims=True) == np.inf), -np.inf, out)
    return out


@namesake(special.polygamma)
def polygamma(n: Array, x: Array) -> Array:
    """The nth derivative of the digamma function."""
    return polygamma_op(double(n), double(x))


@namesake(special.multigammaln)
def multigammaln(a: Array, d: int) -> Array:
    """The logarithm of the gamma function of dimension d."""
    if np.ndim(d) or d != int(d):
        raise ValueError(f"multigammaln needs a whole number as the dimension `d`, not {d!r}")
    a, least = double(a), (int(d) - 1) / 2
    refuse_any(a <= least, ValueError, f"multigammaln needs a > (d - 1) / 2 = {least}, not {{}}", a)
    return special.gammaln(a[..., None] - np.arange(d) / 2).sum(-1) + d * least / 2 * math.log(math.pi)
