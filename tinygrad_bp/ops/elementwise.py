"""Arithmetic and the other functions that work entry by entry. Each rule reads as its formula."""

import math
import operator
from typing import Any

import numpy as np

from ..core import Array, Tensor, declare
from ..core.access import value_of
from ..core.arrays import possibly, rarely
from ..core.dispatch import DIFFERENTIABLE, METHODS, Function
from ..primitives.bridges import masked
from .registry import Unsupported, implements, operand

LN2, LN10 = math.log(2), math.log(10)


def _ufunc(ufunc: np.ufunc, *rules: Function, forward: Function | None = None) -> None:
    DIFFERENTIABLE[ufunc] = declare(forward or ufunc, *rules, name=ufunc.__name__, elementwise=True)


# g where the mask holds, and exactly 0 elsewhere.
gate: Function = declare(
    lambda g, mask: masked(g, mask), lambda g, out, x, mask: gate(g, mask), None, name="gate", discards=True
)


def nonzero_or_one(x: Array) -> Array:
    """A safe divisor for a kink at 0, where the numerator is 0 too."""
    return x + (x == 0)


def _at_kink_rule(
    needs: list[bool], h: Array, out: Array, g: Array, slope: Array, x: Array, kink: Array
) -> list[Array]:
    # In abs(x) ** 2 at 0, the slope 0 would hide the curvature 2. There g is 0, so send NaN the way g came.
    hidden = kink & (g == 0) & (h != 0) & needs[2]
    return [h * np.where(hidden, np.nan, slope), h * g, gate(h, False), None]


# g * slope, for a function of x whose slope at its kink is 0 only by convention.
at_kink = declare(
    lambda g, slope, x, kink: g * slope, joint_rule=_at_kink_rule, name="slope", elementwise=True
)


def _abs_rule(g: Array, out: Array, x: Array) -> Array:
    return at_kink(g, np.sign(x), x, x == 0) if isinstance(g, Tensor) else g * np.sign(x)


def _unless_overflowed(share: Array, g: Array, x: Array) -> Array:
    """For log and its kin. If x overflowed their slope is 0, but the whole derivative may be anything."""
    return share * np.where(np.isinf(x) & (g != 0), np.nan, x.dtype.type(1)) if rarely(np.isinf(x)) else share


# Arithmetic. On scalars, Python's operators are ten times as fast as the ufuncs.

_ufunc(np.add, lambda g, out, a, b: g, lambda g, out, a, b: g, forward=operator.add)
_ufunc(np.subtract, lambda g, out, a, b: g, lambda g, out, a, b: -g, forward=operator.sub)
_ufunc(np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a, forward=operator.mul)
_ufunc(np.divide, lambda g, out, a, b: g / b, lambda g, out, a, b: -g * out / b, forward=operator.truediv)
_ufunc(np.negative, lambda g, out, x: -g, forward=operator.neg)
_ufunc(np.positive, lambda g, out, x: g)
_ufunc(np.conjugate, lambda g, out, x: g)
_ufunc(np.reciprocal, lambda g, out, x: -g * out * out)
_ufunc(np.absolute, _abs_rule)
_ufunc(np.fabs, _abs_rule)
_ufunc(np.copysign, lambda g, out, a, b: _abs_rule(g * np.sign(out), out, a), lambda g, out, a, b: g * 0)
_ufunc(np.remainder, lambda g, out, a, b: g, lambda g, out, a, b: -g * np.floor_divide(a, b))
_ufunc(np.fmod, lambda g, out, a, b: g, lambda g, out, a, b: -g * np.rint((a - out) / b))

# Powers


def _power_base(g: Array, out: Array, a: Array, b: Array) -> Array:
    if type(b) in (int, float):
        share = g * b if b in (0, 1) else g * b * (a if b == 2 else a ** (b - 1))
        return _unless_overflowed(share, g, out) if 0 < b < 1 else share
    share = g * b * a ** np.where((a == 0) & (b == 0), 0, b - 1.0)  # a⁰ is constant, also at 0
    return _unless_overflowed(share, g, np.where(b < 1, value_of(out), 0))


def _power_exponent(g: Array, out: Array, a: Array, b: Array) -> Array:
    return g * out * np.log(nonzero_or_one(a * 1.0))


_ufunc(np.power, _power_base, _power_exponent, forward=operator.pow)
_ufunc(np.float_power, _power_base, _power_exponent)
_ufunc(np.square, lambda g, out, x: g * 2 * x)
_ufunc(np.sqrt, lambda g, out, x: _unless_overflowed(g / (2 * out), g, x))
_ufunc(np.cbrt, lambda g, out, x: _unless_overflowed(g / (3 * out * out), g, x))


def _hypot_rule(g: Array, out: Array, side: Array) -> Array:
    return _unless_overflowed(at_kink(g, side / nonzero_or_one(out), side, out == 0), g, out)


_ufunc(np.hypot, lambda g, out, a, b: _hypot_rule(g, out, a), lambda g, out, a, b: _hypot_rule(g, out, b))

# Exponentials and logarithms


def _times_exp(g: Array, e: Array) -> Array:
    """g * e, where an e that overflowed stands for a finite number, so a zero g stays zero."""
    return g * np.where((g == 0) & np.isinf(e), 0, e) if possibly(np.isinf(e)) else g * e


times_exp: Function = declare(
    _times_exp,
    lambda g, out, a, e: times_exp(g, e),
    lambda g, out, a, e: g * a,
    name="times_exp",
    elementwise=True,
)


_ufunc(np.exp, lambda g, out, x: times_exp(g, out))
_ufunc(np.exp2, lambda g, out, x: times_exp(g * LN2, out))
_ufunc(np.expm1, lambda g, out, x: times_exp(g, np.exp(x)))
_ufunc(np.log, lambda g, out, x: _unless_overflowed(g / x, g, x))
_ufunc(np.log2, lambda g, out, x: _unless_overflowed(g / x / LN2, g, x))
_ufunc(np.log10, lambda g, out, x: _unless_overflowed(g / x / LN10, g, x))
_ufunc(np.log1p, lambda g, out, x: _unless_overflowed(g / (1 + x), g, x))

# Trigonometric and hyperbolic functions

_ufunc(np.sin, lambda g, out, x: g * np.cos(x))
_ufunc(np.cos, lambda g, out, x: -g * np.sin(x))
_ufunc(np.tan, lambda g, out, x: g * (1 + out * out))
_ufunc(np.arcsin, lambda g, out, x: g / np.sqrt((1 - x) * (1 + x)))
_ufunc(np.arccos, lambda g, out, x: -g / np.sqrt((1 - x) * (1 + x)))
_ufunc(np.arctan, lambda g, out, x: g / (1 + x * x))
_ufunc(
    np.arctan2,
    lambda g, out, y, x: g * (x / (r := np.hypot(y, x))) / r,
    lambda g, out, y, x: -g * (y / (r := np.hypot(y, x))) / r,
)
_ufunc(np.sinh, lambda g, out, x: g * np.cosh(x))
_ufunc(np.cosh, lambda g, out, x: g * np.sinh(x))
_ufunc(np.tanh, lambda g, out, x: g * (1 - out * out))
_ufunc(np.arcsinh, lambda g, out, x: _unless_overflowed(g / np.hypot(x, 1), g, x))
_ufunc(np.arccosh, lambda g, out, x: _unless_overflowed(g / np.sqrt(x - 1) / np.sqrt(x + 1), g, x))
_ufunc(np.arctanh, lambda g, out, x: g / ((1 - x) * (1 + x)))
for _to_radians, _to_degrees in ((np.deg2rad, np.rad2deg), (np.radians, np.degrees)):
    _ufunc(_to_radians, lambda g, out, x: np.radians(g))
    _ufunc(_to_degrees, lambda g, out, x: np.degrees(g))


def _sinc_rule(g: Array, out: Array, x: Array) -> Array:
    # Near 0 the quotient cancels to nothing, so its Taylor series takes over.
    y = math.pi * x
    near = np.abs(y) < 0.3
    small = gate(y, near)
    square, series = small * small, 1
    for n in range(12, 0, -2):
        series = 1 - square * series / (n * (n + 3))
    return g * (gate(np.cos(y) - out, ~near) / (x + near) - math.pi / 3 * small * series)


def _sinc(x: Array) -> Array:
    y = math.pi * nonzero_or_one(x)
    return np.where(x == 0, 1, np.sin(y) / y)


_sinc_op = declare(_sinc, _sinc_rule, name="sinc", elementwise=True)
DIFFERENTIABLE[np.sinc] = lambda x: _sinc_op(x)

# Choosing


def _chosen_part(g: Array, won: Array, tied: Array) -> Array:
    """All of g where an operand won, and half at a tie."""
    return masked(g, won) + masked(g / 2, tied) if possibly(tied) else masked(g, won)


_chosen_part_op: Function = declare(
    _chosen_part,
    lambda g, out, x, *masks: _chosen_part_op(g, *masks),
    None,
    None,
    name="chosen_part",
    discards=True,
)


def _share(g: Array, out: Array, own: Array, other: Array) -> Array:
    return _chosen_part_op(g, other != out, np.equal(own, other))


for _choice in (np.maximum, np.minimum, np.fmax, np.fmin):
    _ufunc(_choice, _share, lambda g, out, a, b: _share(g, out, b, a))

_where = declare(
    np.where,
    None,
    lambda g, out, condition, x, y: gate(g, condition),
    lambda g, out, condition, x, y: gate(g, ~condition),
    discards=True,
    hint="the condition and both choices must broadcast to one shape",
)


@implements(np.where)
def where(condition: Array, *choices: Array) -> Array:
    return _where(operand(condition) != 0, *choices) if choices else np.nonzero(condition)


@implements(np.clip)
def clip(
    a: Array,
    a_min: Any = None,
    a_max: Any = None,
    out: Unsupported = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Array:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("np.clip takes `a_min` and `a_max`, or `min` and `max`, but not both")
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = operand(a).copy() if low is None else np.maximum(operand(a), low)
    return a if high is None else np.minimum(a, high)


@implements(np.nan_to_num)
def nan_to_num(
    x: Array, copy: Unsupported = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Array:
    if x.dtype.kind != "f":
        return x.copy()
    fills = np.nan_to_num(np.array([np.nan, np.inf, -np.inf], x.dtype), nan=nan, posinf=posinf, neginf=neginf)
    return np.where(np.isfinite(x), x, np.where(np.isnan(x), fills[0], np.where(x > 0, *fills[1:])))


@implements(np.real)
def real(val: Array) -> Array:
    return val


astype_op = declare(
    lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g, name="astype", elementwise=True
)
copy_op = declare(lambda x, order: x.copy(order), lambda g, out, x, order: g, name="copy", elementwise=True)


@implements(np.astype)
def astype(x: Array, dtype: Any, /, *, copy: bool = True) -> Array:
    return x if not copy and x.dtype == dtype else astype_op(x, dtype=np.dtype(dtype))


@implements(np.copy)
def copy(a: Array, order: str = "K", subok: Unsupported = False) -> Array:
    return copy_op(a, order=order)  # the order decides whether a later reshape is a view


METHODS.update(copy=lambda a, order="C": copy(a, order), clip=lambda a, min=None, max=None: clip(a, min, max))
