"""The standard normal distribution's Φ(x) = (1 + erf(x / √2)) / 2, which NumPy lacks.

Its tail is Φ(−a) = exp(−a² / 2) · P(a) / Q(a). The polynomials were fitted by reweighted least squares, in
70 digits, up to where the tail underflows. P / Q is within 7e-9 for float32, and 6e-17 for float64, relative
to its size. All coefficients are positive, so nothing cancels.
"""

import math
from collections.abc import Sequence

import numpy as np

from ..core import Array, declare
from .registry import bounded, reusing

# P and Q, highest power first
_SINGLE = (
    (0.004085470593, 0.04044105373, 0.1826881008, 0.4375925641, 0.5),
    (0.01024063360, 0.1013772668, 0.4680195233, 1.200288981, 1.673069973, 1.0),
)
_DOUBLE = (
    (1.380176095548516e-06, 3.713451868872544e-05, 0.0004891359278078859, 0.004080653393401884,
     0.023582455949521266, 0.09757084281056148, 0.28905105126862013, 0.5936584257868017, 0.774611020308424,
     0.5),
    (3.459588425082174e-06, 9.30824345078108e-05, 0.0012295415354078559, 0.01032176359806782,
     0.060331614068065156, 0.2546163378471494, 0.7812386669274065, 1.7131242966602263, 2.5600369714051294,
     2.3471066014197066, 1.0),
)  # fmt: skip
_BLOCK = 2**15  # entries that stay in the cache for all thirty passes
_FAR = 40.0  # from here on the tail is 0 in any dtype


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


def _bell(x: Array) -> Array:
    """exp(−x² / 2)."""
    exponent = np.square(x)
    exponent *= -0.5
    return reusing(exponent, np.exp, exponent)


def _normal_cdf(x: Array) -> Array:
    if type(x) is np.ndarray and x.size > 2 * _BLOCK:
        flat = x.ravel()
        return np.concatenate([_normal_cdf(flat[i : i + _BLOCK]) for i in range(0, x.size, _BLOCK)]).reshape(
            x.shape
        )
    a, (p, q) = bounded(np.minimum, np.abs(x), _FAR), _DOUBLE if x.dtype == np.float64 else _SINGLE
    tail = _polynomial(a, p)
    tail /= _polynomial(a, q)
    tail *= _bell(a)
    tail -= x > 0  # Φ(x) is 1 − tail there, and this is several times as fast as np.where
    return reusing(tail, np.abs, tail)


def _normal_cdf_rule(g: Array, out: Array, x: Array) -> Array:
    share = g * _bell(x)
    return reusing(share, np.multiply, share, 1 / math.sqrt(2 * math.pi))


# For float32 and float64.
normal_cdf = declare(_normal_cdf, _normal_cdf_rule, name="normal_cdf", elementwise=True)
