"""Ten programs as scientists write them, for whichever `np` and `scipy` they are given.

Each makes its data from known parameters and returns a `Problem`. science.py times them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy


class Problem(NamedTuple):
    loss: Callable
    start: numpy.ndarray
    truth: numpy.ndarray  # the leading parameters, as the data were made


def robust_regression(np, scipy):
    """A line through 500 points with Student's t noise, whose scale and degrees of freedom are fitted too."""
    rng = numpy.random.default_rng(0)
    x = rng.uniform(-3, 3, 500)
    y = 1 + 2 * x + 0.5 * rng.standard_t(4, 500)

    def loss(p):
        intercept, slope, log_scale, log_df = p
        line = intercept + slope * x
        return -np.sum(scipy.stats.t.logpdf(y, np.exp(log_df), line, np.exp(log_scale)))

    return Problem(loss, numpy.array([0.0, 1.0, 0.0, 1.0]), numpy.array([1, 2, numpy.log(0.5)]))


def negative_binomial(np, scipy):
    """Regression of 1,000 overdispersed counts on five covariates."""
    rng = numpy.random.default_rng(1)
    X = rng.normal(size=(1000, 5))
    truth = numpy.array([0.5, -0.3, 0.8, 0.0, 0.2])
    y = rng.negative_binomial(3, 3 / (3 + numpy.exp(X @ truth))).astype(float)
    gammaln = scipy.special.gammaln

    def loss(p):
        mu, r = np.exp(X @ p[:-1]), np.exp(p[-1])
        ways = gammaln(y + r) - gammaln(r) - gammaln(y + 1)
        return -np.sum(ways + r * np.log(r / (r + mu)) + y * np.log(mu / (r + mu)))

    return Problem(loss, numpy.full(6, 0.1), truth)


def censored_regression(np, scipy):
    """The tobit model: 1,000 measurements, of which those below zero read zero."""
    rng = numpy.random.default_rng(2)
    X = numpy.column_stack([numpy.ones(1000), rng.normal(size=(1000, 2))])
    truth = numpy.array([0.5, 1.0, -0.7])
    y = numpy.maximum(X @ truth + 0.8 * rng.normal(size=1000), 0)
    norm = scipy.stats.norm

    def loss(p):
        mean, sigma = np.dot(X, p[:3]), np.exp(p[3])
        return -np.where(y > 0, norm.logpdf(y, mean, sigma), norm.logcdf(-mean / sigma)).sum()

    return Problem(loss, numpy.full(4, 0.1), numpy.append(truth, numpy.log(0.8)))


def gaussian_process(np, scipy):
    """The marginal likelihood of 100 points, in the kernel's length, its amplitude and the noise."""
    rng = numpy.random.default_rng(3)
    x = numpy.sort(rng.uniform(0, 20, 100))
    covariance = numpy.exp(-0.5 * (x[:, None] - x) ** 2) + 0.1**2 * numpy.eye(100)
    y = numpy.linalg.cholesky(covariance) @ rng.normal(size=100)

    def loss(p):
        length, amplitude, noise = np.exp(p)
        K = amplitude**2 * np.exp(-0.5 * (x[:, None] - x[None, :]) ** 2 / length**2)
        L = np.linalg.cholesky(K + noise**2 * np.eye(len(x)))
        z = scipy.linalg.solve_triangular(L, y, lower=True)
        return 0.5 * z @ z + np.sum(np.log(np.diag(L))) + 0.5 * len(x) * np.log(2 * np.pi)

    return Problem(loss, numpy.array([-0.5, 0.5, -1.0]), numpy.log([1, 1, 0.1]))


def mixture(np, scipy):
    """Three Gaussians with full covariances, on 600 points in the plane."""
    rng = numpy.random.default_rng(4)
    centres = numpy.array([[-2.0, 0.0], [2.0, 1.0], [0.0, -3.0]])
    X = centres[rng.integers(3, size=600)] + 0.6 * rng.normal(size=(600, 2))

    def loss(p):
        means, roots, logits = p[:6].reshape(3, 2), p[6:15].reshape(3, 3), p[15:]
        log_weights = logits - scipy.special.logsumexp(logits)
        columns = []
        for k in range(3):
            a, b, c = roots[k]
            L = np.array([[np.exp(a), 0.0], [b, np.exp(c)]])
            columns.append(log_weights[k] + scipy.stats.multivariate_normal.logpdf(X, means[k], L @ L.T))
        return -np.sum(scipy.special.logsumexp(np.stack(columns, axis=1), axis=1))

    return Problem(loss, numpy.append(0.7 * centres, numpy.full(12, 0.1)), centres.ravel())


def fill(np, step, state, count):
    """The states that `step` goes through. The peers cannot assign into an array, so they bring their own."""
    trajectory = np.zeros((count, len(state)))
    for i in range(count):
        state = step(state)
        trajectory[i] = state
    return trajectory


def predator_prey(np, scipy, trajectory=fill):
    """The four rates of the Lotka-Volterra equations, from 100 steps of RK4."""

    def simulate(np, trajectory, rates, dt=0.1):
        a, b, c, d = rates

        def f(state):
            prey, predators = state
            return np.array([a * prey - b * prey * predators, d * prey * predators - c * predators])

        def rk4(state):
            k1 = f(state)
            k2 = f(state + dt / 2 * k1)
            k3 = f(state + dt / 2 * k2)
            k4 = f(state + dt * k3)
            return state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        return trajectory(np, rk4, np.array([2.0, 1.0]), 100)

    truth = numpy.array([1.0, 0.5, 0.8, 0.3])
    observed = simulate(numpy, fill, truth) + 0.05 * numpy.random.default_rng(5).normal(size=(100, 2))

    def loss(rates):
        return np.mean((simulate(np, trajectory, rates) - observed) ** 2)

    return Problem(loss, numpy.array([0.9, 0.6, 0.9, 0.4]), truth)


def hierarchical_model(np, scipy):
    """Minus the log posterior of a logistic regression with an intercept for each of 20 groups: for `hmc`."""
    rng = numpy.random.default_rng(6)
    X, group = rng.normal(size=(1000, 3)), rng.integers(20, size=1000)
    truth = numpy.array([1.0, -0.5, 0.3])
    y = (rng.logistic(size=1000) < X @ truth + 0.5 * rng.normal(size=20)[group]).astype(float)
    norm = scipy.stats.norm

    def loss(p):
        beta, log_tau, z = p[:3], p[3], p[4:]
        chance = scipy.special.expit(X @ beta + np.exp(log_tau) * z[group])
        likelihood = np.sum(y * np.log(chance) + (1 - y) * np.log1p(-chance))
        prior = norm.logpdf(beta, 0, 2.5).sum() + norm.logpdf(log_tau, -1, 0.5) + norm.logpdf(z).sum()
        return -(likelihood + prior)

    return Problem(loss, numpy.full(24, 0.1), truth)


def hmc(value_and_grad, q, draws, step=0.04, leaps=10):
    """Hamiltonian Monte Carlo, on the potential whose value and gradient are given."""
    rng, samples = numpy.random.default_rng(0), []
    energy, slope = value_and_grad(q)
    for _ in range(draws):
        kick = rng.normal(size=len(q))
        new_q, new_slope, p = q, slope, kick
        for _ in range(leaps):
            p = p - step / 2 * new_slope
            new_q = new_q + step * p
            new_energy, new_slope = value_and_grad(new_q)
            p = p - step / 2 * new_slope
        if numpy.log(rng.uniform()) < energy - new_energy + (kick @ kick - p @ p) / 2:
            q, energy, slope = new_q, new_energy, new_slope
        samples.append(q)
    return numpy.array(samples)


def spectrum(np, scipy):
    """Least squares for a Gaussian peak and a Lorentzian one on a decaying background, in 400 channels."""
    x = numpy.linspace(0, 10, 400)

    def model(np, p):
        gaussian = p[0] * np.exp(-((x - p[1]) ** 2) / (2 * p[2] ** 2))
        return gaussian + p[3] / (1 + ((x - p[4]) / p[5]) ** 2) + p[6] * np.exp(-x / p[7])

    truth = numpy.array([3.0, 3.0, 0.5, 2.0, 7.0, 0.4, 1.5, 4.0])
    y = model(numpy, truth) + 0.05 * numpy.random.default_rng(7).normal(size=400)

    def loss(p):
        return np.sum(((y - model(np, p)) / 0.05) ** 2)

    return Problem(loss, numpy.array([2.5, 3.2, 0.7, 1.5, 6.8, 0.6, 1.0, 3.0]), truth)


def fold(step, state, observations):
    """The state after all the observations. JAX brings its own."""
    for observation in observations:
        state = step(state, observation)
    return state


def hidden_markov(np, scipy, fold=fold):
    """The forward algorithm on 200 counts, from three hidden states with a Poisson rate each."""
    rng = numpy.random.default_rng(8)
    truth = numpy.log([3.0, 12.0, 30.0])
    counts = rng.poisson(numpy.exp(truth)[numpy.cumsum(rng.uniform(size=200) < 0.1) % 3])
    logsumexp = scipy.special.logsumexp

    def loss(p):
        logits = p[3:].reshape(3, 3)
        log_transition = logits - logsumexp(logits, axis=1, keepdims=True)
        log_emission = scipy.stats.poisson.logpmf(counts[:, None], np.exp(p[:3]))

        def forward(log_alpha, emitted):
            return logsumexp(log_alpha[:, None] + log_transition, axis=0) + emitted

        return -logsumexp(fold(forward, log_emission[0] - np.log(3), log_emission[1:]))

    return Problem(loss, numpy.append([1.0, 2.0, 3.0], numpy.eye(3)), truth)


def atom_cluster(np, scipy):
    """The Lennard-Jones energy of 13 atoms, which is least, -44.3268, for an icosahedron."""
    golden = (1 + 5**0.5) / 2
    corners = [numpy.roll([0, a, b * golden], k) for a in (-1, 1) for b in (-1, 1) for k in range(3)]
    start = 0.6 * numpy.array([[0, 0, 0], *corners]) + 0.05 * numpy.random.default_rng(9).normal(size=(13, 3))

    def loss(p):
        positions = p.reshape(-1, 3)
        i, j = np.triu_indices(len(positions), k=1)
        r = np.linalg.norm(positions[i] - positions[j], axis=1)
        return 4 * np.sum(r**-12 - r**-6)

    return Problem(loss, start.ravel(), numpy.array([]))


PROGRAMS = {
    program.__name__: program
    for program in (
        robust_regression,
        negative_binomial,
        censored_regression,
        gaussian_process,
        mixture,
        predator_prey,
        hierarchical_model,
        spectrum,
        hidden_markov,
        atom_cluster,
    )
}
