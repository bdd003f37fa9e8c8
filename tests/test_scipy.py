"""SciPy's functions on tensors. Expected values are SciPy's own, or formulas worked out by hand."""

import copy
import itertools
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy import special

import tinygrad_bp as tb
import tinygrad_bp.scipy as sp
from tinygrad_bp.core.dispatch import OTHER_UFUNCS
from tinygrad_bp.scipy import linalg, stats
from tinygrad_bp.testing import gradcheck

inf, nan = np.inf, np.nan
rng = np.random.default_rng(0)
REAL, UNIT, POSITIVE = np.array([-1.3, 0.4, 2.2]), np.array([0.15, 0.5, 0.8]), np.array([0.3, 1.0, 4.5])
A, B = rng.normal(size=(3, 3)), rng.normal(size=(3, 2))
SQUARE = A + 4 * np.eye(3)  # not symmetric, so it shows which triangle is read


def ufuncs(names, *args, fixed=()):
    return {name: (lambda s, *xs, n=name: getattr(special, n)(*fixed, *xs), *args) for name in names.split()}


def methods(dist, names, *args, fixed=()):
    def call(name, s, x, *rest):
        return getattr(getattr(s.stats, dist), name)(x, *fixed, *rest)

    return {f"{dist}.{name}": (partial(call, name), *args) for name in names.split()}


TAILS, PLACE = "cdf sf logcdf logsf", (np.array(-0.1), np.array([[1.2], [1.7]]))
# Each function takes `scipy` or our namesake of it, and then the arguments to differentiate.
CASES = {
    **ufuncs("erf erfc erfi erfcx dawsn ndtr log_ndtr expit log_expit expm1 gamma gammaln rgamma psi", REAL),
    **ufuncs("j0 j1 i0 i1 i0e i1e", REAL),
    **ufuncs("y0 y1 k0 k1 k0e k1e loggamma entr log1p", POSITIVE),
    **ufuncs("erfinv erfcinv ndtri logit", UNIT),
    **ufuncs("ndtri_exp", -POSITIVE),
    **ufuncs("xlogy xlog1py rel_entr beta betaln poch binom", POSITIVE, UNIT[:2, None]),
    **ufuncs("gammainc gammaincc gammaincinv gammainccinv jv yv iv kv ive kve", UNIT, fixed=[POSITIVE]),
    **ufuncs("betainc betaincc betaincinv betainccinv", UNIT, fixed=[POSITIVE, 2]),
    **ufuncs("yn kn", POSITIVE, fixed=[np.arange(3)]),
    "binom at zeros": (lambda s, n, k: special.binom(n, k), np.array([0.01, 1]), np.array([-2.0, 3])),
    "gammasgn": (lambda s, x: special.gammasgn(x) * x, REAL),
    "polygamma": (lambda s, x: s.special.polygamma([[0], [1], [2]], x), REAL),
    "multigammaln": (lambda s, x: s.special.multigammaln(x, 3), POSITIVE + 1),
    "softmax": (lambda s, x: s.special.softmax(x), B),
    "log_softmax": (lambda s, x: s.special.log_softmax(x, axis=0), B),
    "logsumexp": (lambda s, x: s.special.logsumexp(x, 1, keepdims=True), B),
    "logsumexp b": (lambda s, x, b: s.special.logsumexp(x, 1, b), A, np.array([0.0, 1.0, 2.0])),
    "logsumexp sign": (lambda s, x, b: np.multiply(*s.special.logsumexp(x, 0, b, return_sign=True)), A, -A.T),
    **methods("norm", f"logpdf pdf ppf {TAILS}", UNIT, *PLACE),
    **methods("t", "logpdf pdf", REAL, POSITIVE, *PLACE),
    **methods("gamma", "logpdf pdf", POSITIVE, POSITIVE, *PLACE),
    **methods("chi2", "logpdf pdf", POSITIVE, POSITIVE, *PLACE),
    **methods("beta", "logpdf pdf", UNIT, POSITIVE, POSITIVE[::-1], *PLACE),
    **methods("t", TAILS, REAL, *PLACE, fixed=[3]),
    **methods("gamma", TAILS, POSITIVE, *PLACE, fixed=[1.5]),
    **methods("chi2", "cdf logsf", POSITIVE, *PLACE, fixed=[3]),
    **methods("beta", TAILS, UNIT, *PLACE, fixed=[2, 0.7]),
    **{
        f"poisson.{name}": (lambda s, mu, n=name: getattr(s.stats.poisson, n)([1, 2, 7], mu, 1), POSITIVE)
        for name in f"logpmf pmf {TAILS}".split()
    },
    **methods("multivariate_normal", "logpdf pdf", B.T, REAL, SQUARE),
    "normal, diagonal": (lambda s, *args: s.stats.multivariate_normal.logpdf(*args), UNIT, REAL, POSITIVE),
    "normal, 1-d": (lambda s, x, v: s.stats.multivariate_normal(cov=v).logpdf(x), REAL, np.array(2.0)),
    **methods("dirichlet", "logpdf pdf", np.array([[0.2, 0.1], [0.3, 0.6]]), POSITIVE),
    "frozen": (lambda s, x, m, v: s.stats.t(4, m, scale=v).logpdf(x), REAL, *PLACE),
    "cholesky": (lambda s, a: s.linalg.cholesky(a) + 2 * s.linalg.cholesky(a, lower=True), SQUARE),
    "cho_solve": (lambda s, a, b: s.linalg.cho_solve(s.linalg.cho_factor(a), b), SQUARE, B),
    "cho_solve lower": (lambda s, a, b: s.linalg.cho_solve(s.linalg.cho_factor(a, True), b), SQUARE, REAL),
    "solve_triangular": (lambda s, a, b: s.linalg.solve_triangular(a, b), SQUARE, REAL),
    "solve_triangular T": (lambda s, a, b: s.linalg.solve_triangular(a.T, b, "T", True, True), SQUARE, B),
    "expm": (lambda s, a: s.linalg.expm(a), A),
}


def ours(name):
    return partial(CASES[name][0], sp)


def with_gradients(name):
    def run(*args):
        out, pull = tb.vjp(ours(name), *args)
        return out, *pull(np.cos(out))

    return run


def test_every_rule_has_a_case():
    assert {ufunc.__name__ for ufunc in OTHER_UFUNCS} - CASES.keys() <= {"exp1"}  # the manual registers that


@pytest.mark.parametrize("name", CASES)
def test_values_and_two_derivatives(name):
    f, *args = CASES[name]
    assert_allclose(f(sp, *map(tb.Tensor, args)).numpy(), f(scipy, *args), rtol=1e-12, strict=True)
    gradcheck(ours(name), *args, order=2)


@pytest.mark.parametrize("name", CASES)
def test_float32(name):
    f, *args = CASES[name]
    args = [np.float32(arg) for arg in args]
    out, *grads = with_gradients(name)(*args)
    assert_allclose(out, f(scipy, *args), rtol=1e-5, atol=1e-6)
    assert out.dtype == f(scipy, *args).dtype or name.startswith(("multi", "poisson"))  # SciPy's varies
    for grad, expected in zip(grads, with_gradients(name)(*map(np.float64, args))[1:]):
        assert grad.dtype == np.float32
        assert_allclose(grad, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_vmap(name):
    f, batches = with_gradients(name), [np.stack([arg, arg * 1.01]) for arg in CASES[name][1:]]
    for got, *expected in zip(tb.vmap(f)(*batches), *map(f, *batches)):
        assert_allclose(got, expected, rtol=1e-10, atol=1e-14)


def test_jit(backend):
    def everything(inputs):
        return {name: with_gradients(name)(*args) for name, args in inputs.items()}

    jitted = tb.jit(everything)
    for factor in (1, 1.01):
        inputs = {name: [np.asarray(arg * factor) for arg in case[1:]] for name, case in CASES.items()}
        results = jitted(inputs)
        for name, expected in everything(inputs).items():
            for got, part in zip(results[name], expected):
                assert_allclose(got, part, rtol=1e-10, atol=1e-14, err_msg=name)


POINTS = [-inf, -1e200, -40, -1, 0, 1e-300, 1e-5, 0.5, 1, 1 + 1e-9, 3, 40, 1e4, 1e200, inf, nan]
SHAPES = [-1, 0, 0.5, 1, 2, 30, nan]
GRIDS = {
    "norm": ([0, 1, inf, nan], [-1, 0, 1, 3, inf, nan]),
    "t": ([*SHAPES, 1e12, inf], [0, 1], [-1, 0, 2]),
    "gamma": (SHAPES, [0, 1], [-1, 0, 2]),
    "chi2": (SHAPES, [0, 1], [-1, 0, 2]),
    "beta": (SHAPES, SHAPES, [0, 1], [-1, 1, 2]),
    "poisson": ([*SHAPES, 1e4], [0, 1]),
}


@pytest.mark.parametrize("dist", GRIDS)
def test_tails_edges_and_invalid_parameters(dist):
    args = np.ix_(POINTS, *GRIDS[dist])
    names = f"{'logpmf pmf' if dist == 'poisson' else 'logpdf pdf'} {TAILS}".split()

    def every_method(module, *args):
        return [getattr(getattr(module, dist), name)(*args) for name in names]

    with np.errstate(all="ignore"):
        expected = every_method(scipy.stats, *args)
    expected[4][np.isnan(expected[2])] = nan  # SciPy's poisson.logcdf(inf, mu) overlooks an invalid mu
    for f in (partial(every_method, stats), tb.jit(partial(every_method, stats))):
        for name, got, wanted in zip(names, f(*args), expected):
            assert_allclose(got, wanted, rtol=1e-10, atol=1e-15 * ("log" in name), err_msg=name, strict=True)


def test_integers_and_lists():
    counts = tb.Tensor([1, 2, 100], dtype=np.uint8)
    for f in (
        lambda s, k: s.stats.norm.logpdf(k, [3, 4, 5], 2),
        lambda s, k: s.stats.poisson.logpmf(k, 3),
        lambda s, k: s.stats.chi2.sf(5, k),
        lambda s, k: s.special.logsumexp(k[:2].astype(int), b=[1, 2]),
        lambda s, k: s.special.gammaln(k),
        lambda s, k: s.linalg.solve_triangular([[1, 2, 3], [0, 4, 5], [0, 0, 6]], k),
    ):
        assert_allclose(f(sp, counts).numpy(), f(scipy, counts.numpy()), rtol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("f", "x", "slope", "curvature"),
    [
        (special.log_ndtr, -1e9, 1e9, -1),
        (special.log_ndtr, 50.0, 0, 0),
        (stats.norm.logsf, 1e9, -1e9, -1),
        (stats.norm.logcdf, 30.0, np.exp(-450) / np.sqrt(2 * np.pi), -30 * np.exp(-450) / np.sqrt(2 * np.pi)),
        (special.erfcx, 1e9, -1e-18 / np.sqrt(np.pi), 2e-27 / np.sqrt(np.pi)),
        (special.dawsn, -1e9, -0.5e-18, -1e-27),
        (special.expit, 100.0, np.exp(-100), -np.exp(-100)),
        (special.rgamma, 0.0, 1, 2 * np.euler_gamma),
        (lambda n: special.binom(n, 3), 2.0, 1 / 3, 1),
        (lambda z: special.poch(z, 2), 0.0, 1, 2),
        (lambda z: special.poch(z, 2), -3.0, -5, 2),
        (lambda a: special.betaln(a, 2), 1e12, -2e-12, 2e-24),
        (lambda x: np.log(special.i0e(x)), 1e12, -0.5e-12, 0.5e-24),
        (lambda x: np.log(special.k0e(x)), 1e12, -0.5e-12, 0.5e-24),
        (lambda y: special.xlogy(0, y), 0.0, 0, 0),
        (lambda x: stats.gamma.logsf(x, 2), 50.0, 1 / 51 - 1, -(51.0**-2)),
        (lambda s: stats.gamma.logpdf(0, 1, scale=s), 2.0, -0.5, 0.25),
        (lambda s: stats.gamma.pdf([-1, 0], 2.5, scale=s).sum(), 2.0, 0, 0),
        (lambda s: stats.norm.cdf([-inf, inf], s, s).sum(), 2.0, 0, 0),
        (lambda s: stats.norm.logpdf(1, 0, s), -2.0, nan, nan),
        (lambda v: stats.multivariate_normal.logpdf([nan, 2], 0, v)[1], 1.0, 1.5, -3.5),
        (lambda x: stats.t.logpdf(x, inf), 3.0, -3, -1),
        (lambda mu: stats.poisson.logpmf(0, mu), 0.0, -1, 0),
        (lambda mu: stats.poisson.pmf([-1, 0.5], mu).sum(), 2.0, 0, 0),
        (lambda x: sp.special.logsumexp(x * x * np.array([1, 900]), b=[2, 0]), 1.0, 2, 2),
        (lambda x: 1e200 * linalg.expm(x * np.eye(2))[0, 0], 1.0, 1e200 * np.e, 1e200 * np.e),
        (lambda x: linalg.expm(x * np.eye(2))[0, 0] + np.sqrt(x * REAL)[1] * 0, 1.0, np.e, np.e),
    ],
)
def test_derivatives_in_the_tails_and_at_the_edges(f, x, slope, curvature):
    with np.errstate(invalid="ignore"):
        got = [tb.grad(f)(x), tb.jit(tb.grad(f), backend="numpy")(np.array(x)), tb.grad(tb.grad(f))(x)]
    assert_allclose(got, [slope, slope, curvature], rtol=1e-9)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (special.erfcx, 12),
        (special.dawsn, -12),
        (tb.grad(special.log_ndtr), -17),
        (lambda a: special.betaln(a, 300.0), 1e3),
        (special.i0e, -1e4),
        (special.k1e, 2e4),
        (partial(special.ive, 2.5), 3.5e4),
    ],
)
def test_a_series_joins_the_formula_that_it_replaces(f, x):
    assert_allclose(tb.grad(f)(x * (1 + 1e-14)), tb.grad(f)(x * (1 - 1e-14)), rtol=2e-10)


@pytest.mark.parametrize("sign", [False, True])
def test_logsumexp_at_the_edges(sign):
    a = np.array([[1e3, 1e3], [-inf, -inf], [inf, 0], [0, 5], [0, 0], [nan, 0], [1, -inf]])
    b = np.array([[1, 2], [1, 1], [1, 1], [1, -1], [1, -1], [1, 1], [3, 1]])
    with np.errstate(all="ignore"):
        expected = special.logsumexp(a, 1, b, return_sign=sign)
    got = sp.special.logsumexp(tb.Tensor(a), 1, b, return_sign=sign)
    assert_allclose(np.stack(got), expected)


@pytest.mark.parametrize("shape", [(), (1,), (3,), (1, 3), (4, 3), (2, 1, 3)])
def test_the_shapes_of_a_multivariate_normal(shape):
    x = rng.normal(size=shape)
    for cov in (2, POSITIVE, A @ A.T, scipy.stats.Covariance.from_diagonal(POSITIVE))[: 4 if shape else 3]:
        expected = scipy.stats.multivariate_normal.logpdf(x, REAL, cov)
        assert_allclose(
            stats.multivariate_normal.logpdf(tb.Tensor(x), REAL, cov).numpy(), expected, strict=True
        )


@pytest.mark.parametrize(("trans", "lower", "unit"), [*itertools.product([0, 1], repeat=3)])
def test_stacks_of_triangular_systems(trans, lower, unit):
    a, how = np.stack([SQUARE, SQUARE.T]), {"trans": trans, "lower": lower, "unit_diagonal": unit}
    for b in (REAL, B):
        expected = [scipy.linalg.solve_triangular(matrix, b, **how) for matrix in a]
        assert_allclose(linalg.solve_triangular(tb.Tensor(a), b, **how).numpy(), expected)
        gradcheck(partial(linalg.solve_triangular, **how), a, b)


@pytest.mark.parametrize(
    ("f", "error", "says"),
    [
        (lambda x: special.jv(x, 1.0), TypeError, "`jv` .* `v`"),
        (lambda x: special.gammainc(x, 1.0), TypeError, "`gammainc` .* `a`"),
        (lambda x: special.betainc(1.0, x, 0.5), TypeError, "`betainc` .* `b`"),
        (lambda x: sp.special.polygamma(x, 1.0), TypeError, "`polygamma` .* `n`"),
        (lambda x: stats.t.cdf(1.0, x), TypeError, "`t.cdf` .* `df`"),
        (lambda x: stats.poisson.logpmf(x, 1.0), TypeError, "`poisson.logpmf` .* `k`"),
        (lambda x: stats.multivariate_normal.logpdf(x, allow_singular=True), TypeError, "allow_singular"),
        (lambda x: stats.multivariate_normal.logpdf(x, REAL, np.eye(2)), ValueError, r"\(3,\), \(2, 2\)"),
        (lambda x: stats.multivariate_normal.logpdf(1, 0, -x), np.linalg.LinAlgError, "positive definite"),
        (lambda x: stats.dirichlet.logpdf(x * UNIT / 4, POSITIVE), ValueError, "sum to 1"),
        (lambda x: stats.dirichlet.logpdf([0.5, 0.2], x * REAL), ValueError, "positive, not -2.6"),
        (lambda x: sp.special.multigammaln(x, 6), ValueError, "2.5, not 2.0"),
        (lambda x: linalg.cholesky(x * inf * SQUARE), ValueError, "infs or NaNs"),
        (lambda x: linalg.solve_triangular(0 * x * A, REAL), np.linalg.LinAlgError, "singular"),
        (lambda x: linalg.solve_triangular(x * A, [1, 2]), ValueError, r"\(3, 3\) and \(2,\)"),
        (lambda x: special.struve(0, x), TypeError, "struve"),
    ],
)
def test_errors_name_the_cause(f, error, says):
    for transform in (tb.grad, lambda f: tb.jit(tb.grad(f), backend="numpy")):
        with pytest.raises(error, match=says):
            transform(f)(np.array(2.0))


def test_a_frozen_distribution_follows_what_it_holds():
    loc, scale = tb.Tensor(1.0, requires_grad=True), np.array([2.0])
    frozen = stats.norm(loc, scale=scale)
    jitted = tb.jit(lambda x: frozen.logpdf(x).sum(), backend="numpy")
    for scale[0] in (2.0, 4.0):
        loc.grad = None
        jitted(np.array(3.0)).backward()
        assert_allclose(loc.grad, 2 / scale[0] ** 2)


def test_other_names_are_scipy_s():
    import tinygrad_bp.scipy.sparse.linalg as sparse
    from tinygrad_bp.scipy.optimize import minimize
    from tinygrad_bp.scipy.stats.qmc import Sobol

    assert minimize is sp.optimize.minimize is scipy.optimize.minimize
    assert sparse is scipy.sparse.linalg and sparse.__spec__.name == "scipy.sparse.linalg"
    assert (Sobol, stats.expon, linalg.lu) == (scipy.stats.qmc.Sobol, scipy.stats.expon, scipy.linalg.lu)
    assert stats.norm.fit(REAL) == scipy.stats.norm.fit(REAL)
    assert stats.gamma(2, scale=3).mean() == 6
    assert pickle.loads(pickle.dumps(stats.norm(1, 2))).cdf(1) == copy.deepcopy(stats.norm).cdf(0) == 0.5
    assert_allclose(linalg.expm(np.array([[np.pi * 1j]])), [[-1]])
    with pytest.raises(ModuleNotFoundError):
        import tinygrad_bp.scipy.nothing  # noqa: F401


def test_scipy_is_imported_by_the_user_alone():
    script = """
import sys, numpy as np, tinygrad_bp as tb
np.heaviside(tb.Tensor(1.0), 0.5)
assert "scipy" not in sys.modules
from scipy.special import erf, ndtr
tb.register_ufunc(ndtr, lambda g, out, x: 7 * g)
assert np.isclose(tb.jit(tb.grad(erf), backend="numpy")(np.array(0.0)), 2 / np.pi**0.5)
assert tb.grad(ndtr)(0.0) == 7 and "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_registering_a_ufunc(request):
    request.addfinalizer(lambda: OTHER_UFUNCS.pop(special.exp1))
    jitted = tb.jit(tb.grad(special.exp1), backend="numpy")
    tb.register_ufunc(special.exp1, lambda g, out, x: g)
    assert jitted(np.array(1.0)) == 1
    tb.register_ufunc(special.exp1, lambda g, out, x: -g * np.exp(-x) / x)
    assert_allclose(jitted(np.array(1.0)), -1 / np.e)
    assert_allclose(tb.vmap(tb.grad(special.exp1))(UNIT), -np.exp(-UNIT) / UNIT)
    gradcheck(special.exp1, UNIT, order=2)
    for ufunc, rules, says in [
        (len, 1, "not a ufunc"),
        (np.sin, 1, "built in"),
        (special.expi, 2, "1 input"),
    ]:
        with pytest.raises((TypeError, ValueError), match=says):
            tb.register_ufunc(ufunc, *[None] * rules)


@np.errstate(invalid="ignore")
def test_log_softmax_beside_infinity():
    x = tb.Tensor([[inf, 1], [0, 0]])
    assert_allclose(sp.special.log_softmax(x, 1).numpy(), [[nan, -inf], [-np.log(2)] * 2])


INNOCENT = {
    "multivariate_normal": lambda a: stats.multivariate_normal.logpdf([2, 3], None, np.diag(np.diag(a))),
    "qr": lambda a: np.linalg.qr(a)[1],
    "pinv": np.linalg.pinv,
    "lstsq": lambda a: np.linalg.lstsq(a, np.ones(2))[0],
    "svd": lambda a: np.linalg.svd(a[:, :1])[0] ** 2,
    "eigh": lambda a: np.linalg.eigh(a + a.T)[0],
    "slogdet": lambda a: np.linalg.slogdet(a)[1],
    "logsumexp": lambda a: sp.special.logsumexp(a, b=a),
}


@pytest.mark.parametrize("name", INNOCENT)
def test_the_checker_does_not_blame_an_op_for_another_ops_fault(name):
    bad = tb.op(np.exp, lambda g, out, x: 2 * g * out, name="bad")
    with pytest.raises(AssertionError, match="op `bad`"):
        gradcheck(lambda a: bad(INNOCENT[name](a)), np.array([[2, 0.3], [0.1, 1]]))
