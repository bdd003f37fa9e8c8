"""Rules for `scipy.special`'s ufuncs. They load when the first of those meets a tensor."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy import special

from ..core import Array, declare
from ..core.arrays import NUMBERS, possibly, rarely
from ..core.dispatch import OTHER_UFUNCS, Function
from ..ops.activations import one_minus_sigmoid
from ..ops.registry import operand

ROOT_2, ROOT_PI, ROOT_2PI = math.sqrt(2), math.sqrt(math.pi), math.sqrt(2 * math.pi)


def double(x: Any) -> Array:
    return np.float64(x) if type(x) in NUMBERS else operand(x).astype(np.float64, copy=False)


def no_derivative(function: str, argument: str, *args: Any) -> NoReturn:
    raise TypeError(
        f"`{function}` has no derivative with respect to `{argument}`; pass a constant there, or t.detach()"
    )


def elementwise_op(name: str, forward: Function, *slopes: Function | str) -> Function:
    """Each input has a `slope(out, *inputs)`, or else its name. Many slopes cancel, so they get float64."""

    def rule(slope: Function, g: Array, out: Array, *inputs: Array) -> Array:
        return g * slope(out, *map(double, inputs))

    rules = [partial(no_derivative, name, s) if isinstance(s, str) else partial(rule, s) for s in slopes]
    return declare(forward, *rules, name=name, elementwise=True)


def _ufunc(name: str, *slopes: Function | str) -> None:
    ufunc = getattr(special, name)
    OTHER_UFUNCS.setdefault(ufunc, elementwise_op(name, ufunc, *slopes))  # a user's rules come first


def _with_tail(near: Array, is_far: Array, series: Callable[[Array], Array], x: Array) -> Array:
    """Far out, where the difference `near` cancels to nothing, a series in 1 / x takes over."""
    return np.where(is_far, series(1 / np.where(is_far, x, np.inf)), near) if possibly(is_far) else near


# Error functions, and the normal distribution


def _erfcx_series(u: Array) -> Array:
    """1 − √π x erfcx(x) = u − 3u² + 15u³ − ..., where u = 1 / 2x²."""
    total = 1
    for n in range(21, 1, -2):
        total = 1 - n * u * total
    return u * total


def _erfcx_slope(out: Array, x: Array) -> Array:
    return -2 / ROOT_PI * _with_tail(1 - ROOT_PI * x * out, x > 12, lambda r: _erfcx_series(r * r / 2), x)


def _log_ndtr_curvature(slope: Array, x: Array) -> Array:
    return -slope * _with_tail(x + slope, x < -17, lambda r: slope * _erfcx_series(r * r), x)


# The density over the distribution function, without forming either, as both underflow.
log_ndtr_slope = elementwise_op(
    "log_ndtr_slope", lambda x: 2 / ROOT_2PI / special.erfcx(-x / ROOT_2), _log_ndtr_curvature
)

_ufunc("erf", lambda out, x: 2 / ROOT_PI * np.exp(-x * x))
_ufunc("erfc", lambda out, x: -2 / ROOT_PI * np.exp(-x * x))
_ufunc("erfi", lambda out, x: 2 / ROOT_PI * np.exp(x * x))
_ufunc("erfcx", _erfcx_slope)
_ufunc(
    "dawsn", lambda out, x: _with_tail(1 - 2 * x * out, abs(x) > 12, lambda r: _erfcx_series(-r * r / 2), x)
)
_ufunc("erfinv", lambda out, y: ROOT_PI / 2 * np.exp(double(out) ** 2))
_ufunc("erfcinv", lambda out, y: -ROOT_PI / 2 * np.exp(double(out) ** 2))
_ufunc("ndtr", lambda out, x: np.exp(-0.5 * x * x) / ROOT_2PI)
_ufunc("log_ndtr", lambda out, x: log_ndtr_slope(x))
_ufunc("ndtri", lambda out, p: ROOT_2PI * np.exp(0.5 * double(out) ** 2))
_ufunc("ndtri_exp", lambda out, y: 1 / log_ndtr_slope(out))

# Logarithms and their kin


def ratio(x: Array, y: Array) -> Array:
    """x / y, where 0 / 0 is 0: the slope of x log y."""
    return x / (y + ((x == 0) & (y == 0))) if possibly(y == 0) else x / y


_ufunc("expit", lambda out, x: out * one_minus_sigmoid(x))
_ufunc("log_expit", lambda out, x: one_minus_sigmoid(x))
_ufunc("logit", lambda out, p: 1 / (p * (1 - p)))
_ufunc("log1p", lambda out, x: 1 / (1 + x))
_ufunc("expm1", lambda out, x: np.exp(x))
_ufunc("xlogy", lambda out, x, y: np.log(y), lambda out, x, y: ratio(x, y))
_ufunc("xlog1py", lambda out, x, y: np.log1p(y), lambda out, x, y: ratio(x, 1 + y))
_ufunc("entr", lambda out, x: -1 - np.log(x))
_ufunc("rel_entr", lambda out, x, y: 1 + np.log(x) - np.log(y), lambda out, x, y: -ratio(x, y))

# The gamma and beta families


def _polygamma(n: Array, x: Array) -> Array:
    higher = (-1.0) ** (n + 1) * special.gamma(n + 1.0) * special.zeta(n + 1.0, x)
    return np.where(n == 0, special.psi(x), higher) if possibly(n == 0) else higher


polygamma_op: Function = elementwise_op(
    "polygamma", _polygamma, "n", lambda out, n, x: polygamma_op(n + 1, x)
)


def _is_pole(x: Array) -> Array:
    return (x <= 0) & (x == np.floor(x))


def psi_rise(a: Array, b: Array) -> Array:
    """ψ(a + b) − ψ(a), which keeps its digits where a is far larger than b."""
    if rarely(a <= 0):  # two poles cancel, as the reflection formula shows
        both = _is_pole(a) & _is_pole(a + b)
        a, b = np.where(both, 1 - a, a), np.where(both, -b, b)

    def series(r: Array) -> Array:
        fall = b * r * r / (1 + b * r)  # 1 / a − 1 / (a + b)
        return np.log1p(b * r) + fall * (0.5 + (2 * r - fall) / 12)

    return _with_tail(special.psi(a + b) - special.psi(a), (a > 1e3) & (a + b > 1e3), series, a)


def _rgamma_slope(x: Array) -> Array:
    """Where Γ has a pole its reciprocal is smooth, and the reflection formula gives the slope."""
    is_pole = _is_pole(x)
    y = np.where(is_pole, 1 - x, x)
    return -special.rgamma(x) * special.psi(y) - np.where(is_pole, special.gamma(y) * np.cos(math.pi * y), 0)


def _at_zeros(usual: Array, out: Array, by_product_rule: Callable[[], Array]) -> Array:
    """A quotient of Γs is 0 at a pole of its denominator, where the `usual` slope is 0 × ∞."""
    return np.where((out == 0) & np.isnan(usual), by_product_rule(), usual) if rarely(out == 0) else usual


def _poch_slope(out: Array, z: Array, m: Array) -> Array:
    return _at_zeros(
        out * psi_rise(z, m), out, lambda: out * special.psi(z + m) + special.gamma(z + m) * _rgamma_slope(z)
    )


def _beta_slope(out: Array, a: Array, b: Array) -> Array:
    return _at_zeros(
        -out * psi_rise(a, b),
        out,
        lambda: out * special.psi(a) + special.gamma(a) * special.gamma(b) * _rgamma_slope(a + b),
    )


def _binom_part(out: Array, n: Array, j: Array) -> Array:
    """The slope of n! / (j! (n − j)!) through j! alone: `_rgamma_slope`, in a form that cannot overflow."""
    is_pole = _is_pole(j + 1)
    y = np.where(is_pole, -j, j + 1)
    return -out * special.psi(y) - np.where(is_pole, special.beta(n + 1, y) * np.cos(math.pi * y), 0)


def times_log(x: Array, log: Array) -> Array:
    """x * log, where 0 × −∞ is 0. It is `xlogy` in NumPy's own functions, which `jit` fuses."""
    return x * (np.where((x == 0) & np.isinf(log), 0, log) if possibly(x == 0) else log)


def gamma_log_density(x: Array, a: Array) -> Array:
    return times_log(a - 1, np.log(x)) - x - special.gammaln(a)


def beta_log_density(x: Array, a: Array, b: Array) -> Array:
    return times_log(a - 1, np.log(x)) + times_log(b - 1, np.log1p(-x)) - special.betaln(a, b)


_ufunc("gamma", lambda out, x: out * special.psi(x))
_ufunc("gammaln", lambda out, x: special.psi(x))
_ufunc("loggamma", lambda out, x: special.psi(x))
_ufunc("gammasgn", lambda out, x: 0)
_ufunc("rgamma", lambda out, x: _at_zeros(-out * special.psi(x), out, lambda: _rgamma_slope(x)))
_ufunc("psi", lambda out, x: polygamma_op(1, x))
_ufunc("poch", _poch_slope, lambda out, z, m: out * special.psi(z + m))
_ufunc("beta", _beta_slope, lambda out, a, b: _beta_slope(out, b, a))
_ufunc("betaln", lambda out, a, b: -psi_rise(a, b), lambda out, a, b: -psi_rise(b, a))
_ufunc(
    "binom",
    lambda out, n, k: _at_zeros(
        out * psi_rise(n - k + 1, k), out, lambda: out * special.psi(n + 1) + _binom_part(out, n, n - k)
    ),
    lambda out, n, k: _at_zeros(
        out * psi_rise(k + 1, n - 2 * k), out, lambda: _binom_part(out, n, k) - _binom_part(out, n, n - k)
    ),
)
_ufunc("gammainc", "a", lambda out, a, x: np.exp(gamma_log_density(x, a)))
_ufunc("gammaincc", "a", lambda out, a, x: -np.exp(gamma_log_density(x, a)))
_ufunc("gammaincinv", "a", lambda out, a, y: np.exp(-gamma_log_density(double(out), a)))
_ufunc("gammainccinv", "a", lambda out, a, y: -np.exp(-gamma_log_density(double(out), a)))
_ufunc("betainc", "a", "b", lambda out, a, b, x: np.exp(beta_log_density(x, a, b)))
_ufunc("betaincc", "a", "b", lambda out, a, b, x: -np.exp(beta_log_density(x, a, b)))
_ufunc("betaincinv", "a", "b", lambda out, a, b, y: np.exp(-beta_log_density(double(out), a, b)))
_ufunc("betainccinv", "a", "b", lambda out, a, b, y: -np.exp(-beta_log_density(double(out), a, b)))

# Bessel functions. The slope of each comes from those of the neighbouring orders.


def _neighbours(bessel: np.ufunc, sign: int, v: Array, x: Array) -> Array:
    return (bessel(v - 1, x) + sign * bessel(v + 1, x)) / 2


def _scaled_slope(near: Array, sign: int, out: Array, v: Array, x: Array) -> Array:
    """For exp(−|x|) I(x), whose `sign` is 1, and for exp(x) K(x), whose `sign` is −1."""

    def series(r: Array) -> Array:
        return out * r * ((v * v / 2 - 1 / 8) * r * (sign * np.sign(x) + r) - 0.5)

    return _with_tail(near, abs(x) > 1e4 * (1 + abs(v)), series, x)


def _ive_slope(out: Array, v: Array, x: Array) -> Array:
    return _scaled_slope(_neighbours(special.ive, 1, v, x) - np.sign(x) * special.ive(v, x), 1, out, v, x)


def _kve_slope(out: Array, v: Array, x: Array) -> Array:
    return _scaled_slope(special.kve(v, x) - _neighbours(special.kve, 1, v, x), -1, out, v, x)


_ufunc("jv", "v", lambda out, v, x: _neighbours(special.jv, -1, v, x))
_ufunc("yv", "v", lambda out, v, x: _neighbours(special.yv, -1, v, x))
_ufunc("iv", "v", lambda out, v, x: _neighbours(special.iv, 1, v, x))
_ufunc("kv", "v", lambda out, v, x: -_neighbours(special.kv, 1, v, x))
_ufunc("yn", "n", lambda out, n, x: _neighbours(special.yv, -1, np.trunc(n), x))
_ufunc("kn", "n", lambda out, n, x: -_neighbours(special.kv, 1, np.trunc(n), x))
_ufunc("ive", "v", _ive_slope)
_ufunc("kve", "v", _kve_slope)
_ufunc("j0", lambda out, x: -special.j1(x))
_ufunc("y0", lambda out, x: -special.y1(x))
_ufunc("i0", lambda out, x: special.i1(x))
_ufunc("k0", lambda out, x: -special.k1(x))
_ufunc("j1", lambda out, x: _neighbours(special.jv, -1, 1, x))
_ufunc("y1", lambda out, x: special.y0(x) - out / x)
_ufunc("i1", lambda out, x: _neighbours(special.iv, 1, 1, x))
_ufunc("k1", lambda out, x: -special.k0(x) - out / x)
_ufunc("i0e", lambda out, x: _scaled_slope(special.i1e(x) - np.sign(x) * special.i0e(x), 1, out, 0, x))
_ufunc("k0e", lambda out, x: _scaled_slope(special.k0e(x) - special.k1e(x), -1, out, 0, x))
_ufunc("i1e", lambda out, x: _ive_slope(out, 1, x))
_ufunc("k1e", lambda out, x: _kve_slope(out, 1, x))
