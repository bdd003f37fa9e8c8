"""The ten programs of benchmarks/programs.py, against their own runs on plain NumPy and SciPy."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy
from scipy.optimize import minimize

import tinygrad_bp as tb
import tinygrad_bp.numpy
import tinygrad_bp.scipy

SOURCE = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "programs.py"))
PROGRAMS = SOURCE["PROGRAMS"]
LONG_LOOPS = "predator_prey", "hidden_markov"

# How far from the truth the noise in the data may leave a fit: about three standard errors.
ERRORS = {
    "robust_regression": [0.08, 0.05, 0.18],
    "negative_binomial": 0.12,
    "censored_regression": 0.1,
    "gaussian_process": [0.3, 0.6, 0.25],
    "mixture": 0.13,
    "predator_prey": 0.02,
    "spectrum": [0.05, 0.01, 0.01, 0.05, 0.01, 0.02, 0.04, 0.2],
    "hidden_markov": [0.25, 0.12, 0.08],
}


def ours(name):
    loss, start, truth = PROGRAMS[name](tinygrad_bp.numpy, tinygrad_bp.scipy)
    return tb.value_and_grad(loss), start, truth


@pytest.mark.parametrize("name", PROGRAMS)
def test_value_and_gradient_agree_with_the_plain_run(name):
    both, start, _ = ours(name)
    plain = PROGRAMS[name](np, scipy).loss
    slopes = [(plain(start + step) - plain(start - step)) / 2e-6 for step in 1e-6 * np.eye(len(start))]
    for function in [both] if name in LONG_LOOPS else [both, tb.jit(both)]:
        value, gradient = function(start)
        np.testing.assert_allclose(value, plain(start), rtol=1e-12)
        np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-8 * abs(value))


@pytest.mark.parametrize("name", ERRORS)
def test_the_fit_finds_the_parameters_that_made_the_data(name):
    both, start, truth = ours(name)
    bounds = [(0.1, 2)] * 4 if name == "predator_prey" else None  # at negative rates, the populations explode
    fit = minimize(both, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6})
    np.testing.assert_array_less(abs(fit.x[: len(truth)] - truth), ERRORS[name])


def test_thirteen_atoms_settle_at_the_known_least_energy():
    both, start, _ = ours("atom_cluster")
    assert minimize(both, start, jac=True).fun == pytest.approx(-44.326801, abs=1e-6)


def test_hamiltonian_monte_carlo_agrees_with_the_laplace_approximation():
    both, start, truth = ours("hierarchical_model")
    mode = minimize(both, start, jac=True, method="L-BFGS-B").x
    errors = np.sqrt(np.diag(np.linalg.inv(tb.jacobian(lambda p: both(p)[1])(mode))))[:3]
    samples = SOURCE["hmc"](tb.jit(both), mode, 300)[:, :3]
    np.testing.assert_array_less(abs(samples.mean(0) - truth), 3 * errors)
    np.testing.assert_allclose(samples.std(0), errors, rtol=0.25)


@pytest.mark.parametrize(
    ("function", "advice", "can_register"),
    [
        (scipy.stats.norm.logpdf, "`tinygrad_bp.scipy`", False),
        (scipy.linalg.expm, "`tinygrad_bp.scipy`", False),
        (scipy.special.berp, "tb.op", True),
        (scipy.special.airy, "tb.op", False),  # it has four results
        (np.unwrap, "tb.op", False),
    ],
)
def test_a_missing_rule_is_refused_with_the_advice_that_applies(function, advice, can_register):
    with pytest.raises(TypeError, match=advice) as caught:
        function(tb.Tensor(np.eye(2), requires_grad=True))
    assert ("tb.register_ufunc" in str(caught.value)) == can_register


def test_scipys_namesakes_can_be_pickled():
    for function in tinygrad_bp.scipy.special.logsumexp, tinygrad_bp.scipy.linalg.cho_solve:
        assert pickle.loads(pickle.dumps(function)) is function
