"""exp, log and tanh on vectors, which the C library lacks. Each is within a few units in the last place."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .ir import Vector

# ln 2 in two parts. The first has so few digits that its product with an exponent is exact.
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469058277e-4


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.times_plus(x, coefficient)
    return total


def _integer_type(x: Vector) -> np.dtype[Any]:
    return np.dtype(f"i{x.dtype.itemsize}")


def _bits(x: Vector) -> Vector:
    return x.convert("bitcast", _integer_type(x))


def _two_to_the(n: Vector, like: Vector) -> Vector:
    limits = np.finfo(like.dtype)
    return ((n + (limits.maxexp - 1)) << limits.nmant).convert("bitcast", like.dtype)


def _split(x: Vector) -> tuple[Vector, Vector]:
    """The integer n and the small number e for which exp(x) = 2ⁿ (1 + e)."""
    shift = x.like(1.5 * 2.0 ** np.finfo(x.dtype).nmant)  # adding this rounds, and leaves n in the last bits
    shifted = x.times_plus(1 / math.log(2), shift)
    n = shifted - shift
    r = n.times_plus(-_LN2_LOW, n.times_plus(-_LN2_HIGH, x))
    taylor = [1 / math.factorial(k) for k in range(2, 8 if x.dtype.itemsize == 4 else 14)]
    return _bits(shifted) - _bits(shift), (r * r).times_plus(_polynomial(r, taylor), r)


def exp(x: Vector) -> Vector:
    limit = 105 if x.dtype.itemsize == 4 else 747  # beyond it, the result is 0 or infinite
    x = (x > limit).select(limit, x)
    n, e = _split((x < -limit).select(-limit, x))
    half = n >> 1  # in two factors, because 2ⁿ alone may be out of range
    return (e + 1) * _two_to_the(half, x) * _two_to_the(n - half, x)


def tanh(x: Vector) -> Vector:
    size = x.intrinsic("fabs")
    n, e = _split((size > 20).select(20, size) * -2)
    scale = _two_to_the(n, x)
    less_one = scale.times_plus(e, scale - 1)  # exp(−2|x|) − 1, with all its digits near 0
    return (less_one / (less_one + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    limits = np.finfo(x.dtype)
    is_subnormal = x < limits.tiny
    bits = _bits(is_subnormal.select(x * 2.0**60, x))
    # x = 2ⁿ (1 + f), with 1 + f between √½ and √2
    exponent = (bits - _bits(x.like(math.sqrt(0.5)))) >> limits.nmant
    f = (bits - (exponent << limits.nmant)).convert("bitcast", x.dtype) - 1
    n = exponent.convert("sitofp", x.dtype) - is_subnormal.select(x.like(60), 0)
    # log(1 + f) = 2 artanh(s) = 2s + 2s³/3 + ..., where 2s = f − sf
    s = f / (f + 2)
    square = s * s
    series = square * _polynomial(square, [2 / k for k in range(3, 11 if x.dtype.itemsize == 4 else 23, 2)])
    result = n.times_plus(_LN2_HIGH, f - (s * (f - series) - n * _LN2_LOW))
    special = x.equals(0).select(-np.inf, (x < 0).select(np.nan, x))
    return ((x > 0) & (x < np.inf)).select(result, special)


def log1p(x: Vector) -> Vector:
    rounded = x + 1
    lost = ((rounded > 0) & (rounded < np.inf)).select((x - (rounded - 1)) / rounded, 0)
    return rounded.equals(1).select(x, log(rounded) + lost)
