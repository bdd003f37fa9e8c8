"""`scipy.stats`, with namesakes for eight distributions."""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

from ..core import Array, declare
from ..core.access import value_of
from ..core.dispatch import Function
from ..ops.registry import floating
from ..primitives.bridges import refuse_any
from .distribution import Continuous, Distribution, replaced, shares_of
from .forwarding import is_plain
from .linalg import substitute
from .ufuncs import (
    beta_log_density,
    double,
    gamma_log_density,
    log_ndtr_slope,
    no_derivative,
    psi_rise,
    ratio,
)

__getattr__, __dir__ = partial(getattr, stats), stats.__dir__

_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


class _Normal(Continuous):
    parameters = staticmethod(lambda loc=0, scale=1: (loc, scale))
    log_density = staticmethod(lambda z: -0.5 * z * z - _LOG_ROOT_2PI)
    slopes = (lambda z: -z,)

    def tail(self, method: str, z: Array, *shapes: Array) -> Array:
        return (special.log_ndtr if "log" in method else special.ndtr)(z if "cdf" in method else -z)

    def tail_slope(self, method: str, out: Array, z: Array, *shapes: Array) -> Array:
        return (
            log_ndtr_slope(z if "cdf" in method else -z) if "log" in method else np.exp(self.log_density(z))
        )

    def ppf(self, q: Array, loc: Array = 0, scale: Array = 1) -> Array:
        """The inverse of `cdf`."""
        scale = double(scale)
        return special.ndtri(double(q)) * scale * np.where(scale > 0, 1, np.nan) + double(loc)


def _finite_df(df: Array) -> Array:
    return replaced(df, df == np.inf, 1e100)  # which gives the normal distribution to every digit


def _t_log_density(z: Array, df: Array) -> Array:
    df = _finite_df(df)
    return np.log(special.poch(df / 2, 0.5) / np.sqrt(df * math.pi)) - (df + 1) / 2 * np.log1p(z * z / df)


def _t_slope(z: Array, df: Array) -> Array:
    df = _finite_df(df)
    return -(df + 1) * z / (df + z * z)


def _t_slope_in_df(z: Array, df: Array) -> Array:
    df = _finite_df(df)
    u = z * z / df
    return (psi_rise(df / 2, np.float64(0.5)) - 1 / df - np.log1p(u) + (1 + 1 / df) * u / (1 + u)) / 2


class _Student(Continuous):
    shape_names = ("df",)
    parameters = staticmethod(lambda df, loc=0, scale=1: (loc, scale, df))
    log_density = staticmethod(_t_log_density)
    slopes = _t_slope, _t_slope_in_df
    below = staticmethod(lambda z, df: special.stdtr(df, z))
    above = staticmethod(lambda z, df: special.stdtr(df, -z))


class _Gamma(Continuous):
    shape_names, low = ("a",), 0
    parameters: Function = staticmethod(lambda a, loc=0, scale=1: (loc, scale, a))
    log_density = staticmethod(gamma_log_density)
    slopes = lambda z, a: ratio(a - 1, z) - 1, lambda z, a: np.log(z) - special.psi(a)
    below = staticmethod(lambda z, a: special.gammainc(a, z))
    above = staticmethod(lambda z, a: special.gammaincc(a, z))


class _ChiSquared(_Gamma):
    shape_names = ("df",)
    parameters = staticmethod(lambda df, loc=0, scale=1: (loc, 2 * double(scale), double(df) / 2))


class _Beta(Continuous):
    shape_names, low, high = ("a", "b"), 0, 1
    parameters = staticmethod(lambda a, b, loc=0, scale=1: (loc, scale, a, b))
    log_density = staticmethod(beta_log_density)
    slopes = (
        lambda z, a, b: ratio(a - 1, z) - ratio(b - 1, 1 - z),
        lambda z, a, b: np.log(z) + psi_rise(a, b),
        lambda z, a, b: np.log1p(-z) + psi_rise(b, a),
    )
    below = staticmethod(lambda z, a, b: special.betainc(a, b, z))
    above = staticmethod(lambda z, a, b: special.betaincc(a, b, z))


@np.errstate(all="ignore")
def _poisson_log_mass(k: Array, mu: Array, loc: Array) -> Array:
    k, mu = double(k) - double(loc), double(mu)
    out = replaced(gamma_log_density(mu, k + 1), (k < 0) | (k > np.floor(k)), -np.inf)
    return replaced(out, ~(mu >= 0), np.nan)[()]


def _poisson_rule(g: Array, out: Array, k: Array, mu: Array, loc: Array) -> Array:
    slope = ratio(double(k) - double(loc), double(mu)) - 1
    return shares_of(g, [slope], mu >= 0, out == -np.inf)[0]


_poisson = declare(
    _poisson_log_mass,
    partial(no_derivative, "poisson.logpmf", "k"),
    _poisson_rule,
    partial(no_derivative, "poisson.logpmf", "loc"),
    name="poisson.logpmf",
    elementwise=True,
)


def _poisson_tail(method: str, k: Array, mu: Array, loc: Array = 0) -> Array:
    """There are at most k events by the time mu if the wait for k + 1 of them is longer."""
    k, mu = np.floor(double(k) - double(loc)), double(mu)
    is_certain = (k < 0) | (k == np.inf)  # so is a wait of less than −∞, or ∞
    time = replaced(mu, is_certain, np.where(k < 0, np.inf, -np.inf))
    return getattr(gamma, method)(time, np.where(mu >= 0, np.where(is_certain, 1, k + 1), np.nan))


class _Poisson(Distribution):
    def logpmf(self, k: Array, mu: Array, loc: Array = 0) -> Array:
        """The logarithm of the probability of k."""
        return _poisson(k, mu, loc)

    def pmf(self, k: Array, mu: Array, loc: Array = 0) -> Array:
        """The probability of k."""
        return np.exp(_poisson(k, mu, loc))

    cdf, sf, logcdf, logsf = (
        staticmethod(partial(_poisson_tail, m)) for m in ("sf", "cdf", "logsf", "logcdf")
    )


def _normal_log_density(rows: Array, cov: Array) -> Array:
    factor = np.linalg.cholesky(cov)
    z = substitute(factor, rows.T, lower=True, trans=False, unit=False)
    return -0.5 * (z * z).sum(0) - (np.log(factor.diagonal()).sum() + len(cov) * _LOG_ROOT_2PI)


def _normal_rule(needs: list[bool], g: Array, out: Array, rows: Array, cov: Array) -> list[Any]:
    """The gradient goes straight to `cov`, which is much less work than through its Cholesky factor."""
    solve = partial(substitute, np.linalg.cholesky(cov), lower=True, unit=False)
    pull = solve(solve(rows.T, trans=False), trans=True)  # cov⁻¹ (x − mean), a column for each x
    weighted, in_cov = pull * g, None
    if needs[1]:
        eye = np.eye(len(cov))
        inverse = solve(eye, trans=False)
        lower_triangle = np.tri(len(cov)) - eye / 2  # it is all that was read
        in_cov = (weighted @ pull.T - g.sum() * (inverse.T @ inverse)) * lower_triangle
    return [-weighted.T, in_cov]


_normal = declare(_normal_log_density, joint_rule=_normal_rule, name="multivariate_normal.logpdf")


class _MultivariateNormal(Distribution):
    def logpdf(self, x: Array, mean: Array = None, cov: Array = 1, allow_singular: bool = False) -> Array:
        """The logarithm of the density. The last axis of x holds the components."""
        if is_plain((x, mean, cov)):
            return self.original.logpdf(x, mean, cov, allow_singular)
        if allow_singular:
            raise TypeError("multivariate_normal on a tensor does not support the option `allow_singular`")
        cov = cov.covariance if isinstance(cov, stats.Covariance) else 1 if cov is None else cov
        x, cov = double(x), double(cov)
        mean = np.zeros(len(cov) if cov.ndim else 1) if mean is None else double(mean)
        n = mean.size
        if n == 1:
            mean, cov, x = mean.reshape(1), cov.reshape(-1, 1), x[..., None] if x.ndim < 2 else x
        if mean.ndim != 1 or cov.shape not in ((), (n,), (n, n)):
            raise ValueError(
                f"`mean` must be a vector that fits `cov`, but they are {mean.shape}, {cov.shape}"
            )
        cov, rows = cov if cov.ndim == 2 else cov * np.eye(n), x - mean
        if rows.shape[-1] != n:
            raise ValueError(f"the last axis of x must have the length {n}, but x has the shape {x.shape}")
        refuse_any(~np.isfinite(cov), ValueError, "`cov` must not contain infs or NaNs")
        out = _normal(rows if rows.ndim == 2 else rows.reshape(-1, n), cov)
        shape = tuple(length for length in rows.shape[:-1] if length != 1)
        return out if out.shape == shape else out.reshape(shape)

    def pdf(self, x: Array, mean: Array = None, cov: Array = 1, allow_singular: bool = False) -> Array:
        """The density."""
        return np.exp(self.logpdf(x, mean, cov, allow_singular))


class _Dirichlet(Distribution):
    def logpdf(self, x: Array, alpha: Array) -> Array:
        """The logarithm of the density. The first axis of x holds the components, or all but the last."""
        if is_plain((x, alpha)):
            return self.original.logpdf(x, alpha)
        x, alpha = floating(x), floating(alpha)
        if alpha.ndim != 1 or not x.ndim or len(alpha) - len(x) not in (0, 1):
            raise ValueError(
                f"x of shape {x.shape} needs a vector `alpha` as long or 1 longer, not {alpha.shape}"
            )
        if len(x) < len(alpha):
            x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
        shares, weights = value_of(x).T, value_of(alpha)
        refuse_any(weights <= 0, ValueError, "`alpha` must be positive, not {}", weights)
        is_outside = (shares < 0) | (shares > 1) | ((shares == 0) & (weights < 1))
        refuse_any(is_outside, ValueError, "x must be in [0, 1], and above 0 if alpha < 1, not {}", shares)
        total = shares.sum(-1)
        refuse_any(abs(total - 1) > 1e-9, ValueError, "x must sum to 1 over its first axis, not {}", total)
        constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
        out = special.xlogy(alpha - 1, x.T).sum(-1) + constant
        return out.T.squeeze() if out.ndim else out

    def pdf(self, x: Array, alpha: Array) -> Array:
        """The density."""
        return np.exp(self.logpdf(x, alpha))


norm = _Normal("norm")
t = _Student("t")
gamma = _Gamma("gamma")
chi2 = _ChiSquared("chi2")
beta = _Beta("beta")
poisson = _Poisson("poisson")
multivariate_normal = _MultivariateNormal("multivariate_normal")
dirichlet = _Dirichlet("dirichlet")
