"""What the distributions share: freezing, forwarding, `loc` and `scale`, and the edges of the support."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import stats

from ..core import Array, declare
from ..core.arrays import possibly
from ..core.dispatch import Function
from ..ops.elementwise import gate
from .ufuncs import double, no_derivative


def replaced(x: Array, where: Array, value: Array) -> Array:
    return np.where(where, value, x) if possibly(where) else x


def shares_of(g: Array, slopes: Sequence[Array], is_valid: Array, is_flat: Array) -> list[Array]:
    """g times each slope that is needed: 0 where the function is flat, but NaN for invalid parameters."""
    shares = [None if slope is None else g * slope for slope in slopes]
    if possibly(is_flat):
        shares = [None if share is None else gate(share, ~is_flat) for share in shares]
    if possibly(~is_valid):
        shares = [None if share is None else share * np.where(is_valid, 1, np.nan) for share in shares]
    return shares


def _are_positive(first: Array, *others: Array) -> Array:
    return (first > 0) & _are_positive(*others) if others else first > 0


class Distribution:
    """Stands for the SciPy distribution of this name, to which it forwards what it does not define."""

    def __init__(self, name: str) -> None:
        self.name, self.original = name, getattr(stats, name)

    def __call__(self, *args: Any, **keywords: Any) -> "Frozen":
        return Frozen(self, args, keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "original"), name)

    def __reduce__(self) -> str:
        return self.name


class Frozen:
    """A distribution with its parameters, as in `norm(mu, sigma)`."""

    def __init__(self, dist: Distribution, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.dist, self.args, self.keywords = dist, args, keywords

    @cached_property
    def original(self) -> Any:
        return self.dist.original(*self.args, **self.keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return partial(self._call, name) if hasattr(type(self.dist), name) else getattr(self.original, name)

    def _call(self, method: str, *point: Array, **named_point: Array) -> Array:
        (x,) = *point, *named_point.values()  # SciPy calls it x, k or q
        keywords = {key: item for key, item in self.keywords.items() if key != "seed"}  # only `rvs` needs it
        return getattr(self.dist, method)(x, *self.args, **keywords)


class Continuous(Distribution):
    """A subclass describes the standard form, in z = (x − loc) / scale. Each method then records one op."""

    shape_names: tuple[str, ...] = ()
    low, high = -np.inf, np.inf

    parameters: Callable[..., tuple[Array, ...]]  # from SciPy's signature to (loc, scale, *shapes)
    log_density: Function  # this and the rest take (z, *shapes)
    slopes: Sequence[Function]  # of the log density: in z, and then in each shape
    below: Function  # the probability of less than z
    above: Function

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._ops = {
            method: declare(
                partial(self._forward, method),
                joint_rule=partial(self._rule, method),
                name=f"{name}.{method}",
                elementwise=True,
            )
            for method in ("logpdf", "cdf", "sf", "logcdf", "logsf")
        }

    def logpdf(self, x: Array, *args: Any, **keywords: Any) -> Array:
        """The logarithm of the density."""
        return self._ops["logpdf"](x, *self.parameters(*args, **keywords))

    def pdf(self, x: Array, *args: Any, **keywords: Any) -> Array:
        """The density."""
        return np.exp(self.logpdf(x, *args, **keywords))

    def cdf(self, x: Array, *args: Any, **keywords: Any) -> Array:
        """The probability of at most x."""
        return self._ops["cdf"](x, *self.parameters(*args, **keywords))

    def logcdf(self, x: Array, *args: Any, **keywords: Any) -> Array:
        """The logarithm of `cdf`."""
        return self._ops["logcdf"](x, *self.parameters(*args, **keywords))

    def sf(self, x: Array, *args: Any, **keywords: Any) -> Array:
        """The probability of more than x."""
        return self._ops["sf"](x, *self.parameters(*args, **keywords))

    def logsf(self, x: Array, *args: Any, **keywords: Any) -> Array:
        """The logarithm of `sf`."""
        return self._ops["logsf"](x, *self.parameters(*args, **keywords))

    def tail(self, method: str, z: Array, *shapes: Array) -> Array:
        """The standard form of `cdf`, `sf`, `logcdf` or `logsf`."""
        own, other = (self.below, self.above) if "cdf" in method else (self.above, self.below)
        p = own(z, *shapes)
        if "log" not in method:
            return p
        return np.where(p > 0.9, np.log1p(-other(z, *shapes)), np.log(p)) if possibly(p > 0.9) else np.log(p)

    def tail_slope(self, method: str, out: Array, z: Array, *shapes: Array) -> Array:
        """Its slope, but for the sign."""
        return np.exp(self.log_density(z, *shapes) - (out if "log" in method else 0))

    @np.errstate(all="ignore")
    def _forward(self, method: str, *inputs: Array) -> Array:
        x, loc, scale, *shapes = map(double, inputs)
        z, is_bounded = (x - loc) / scale, self.low > -np.inf
        if method == "logpdf":
            out = self.log_density(z, *shapes) - np.log(scale)
            out = replaced(out, (z < self.low) | (z > self.high), -np.inf) if is_bounded else out
        else:
            out = self.tail(method, np.clip(z, self.low, self.high) if is_bounded else z, *shapes)
        return replaced(out, ~_are_positive(scale, *shapes), np.nan)[()]

    def _rule(self, method: str, needs: list[bool], g: Array, out: Array, *inputs: Array) -> list[Array]:
        x, loc, scale, *shapes = map(double, inputs)
        z, inverse = (x - loc) / scale, 1 / scale
        if method == "logpdf":
            in_z, *in_shapes = (
                slope(z, *shapes) if need else None
                for slope, need in zip(self.slopes, [any(needs[:3]), *needs[3:]])
            )
            is_flat = out == -np.inf if self.low > -np.inf else np.isinf(z * z)
        else:
            if any(needs[3:]):
                no_derivative(f"{self.name}.{method}", self.shape_names[needs[3:].index(True)])
            in_z, in_shapes = self.tail_slope(method, out, z, *shapes) * (1 if "cdf" in method else -1), []
            is_flat = (z <= self.low) | (z >= self.high)
        in_x = in_z * inverse if needs[0] else None
        in_loc = in_z * -inverse if needs[1] else None
        in_scale = (in_z * z + (method == "logpdf")) * -inverse if needs[2] else None
        return shares_of(g, [in_x, in_loc, in_scale, *in_shapes], _are_positive(scale, *shapes), is_flat)
