"""Programs in plain NumPy, written with no thought of gradients. Tensors go in where arrays did."""

import numpy as np
import pytest

import tinygrad_bp as tb

rng = np.random.default_rng(0)
POINTS, TARGETS = rng.normal(size=(8, 2)), rng.normal(size=8)
TOKENS = np.array([0, 2, 2, 1, 0, 1])


def gaussian_process(log_lengths, log_noise):
    scaled = POINTS / np.exp(log_lengths)
    squares = np.sum((scaled[:, None, :] - scaled[None, :, :]) ** 2, axis=-1)
    K = np.exp(-0.5 * squares)
    K[np.diag_indices_from(K)] += np.exp(log_noise)
    L = np.linalg.cholesky(K)
    alpha = np.linalg.solve(L.T, np.linalg.solve(L, TARGETS))
    return 0.5 * np.dot(TARGETS, alpha) + np.log(np.diag(L)).sum() + len(K) / 2 * np.log(2 * np.pi)


def gaussian_mixture(logits, means, factors):
    weights = np.exp(logits - logits.max())
    weights /= weights.sum()
    columns = []
    for weight, mean, factor in zip(weights, means, factors):
        covariance = np.tril(factor) @ np.tril(factor).T + np.eye(2)
        centred = POINTS - mean
        distance = np.einsum("ni,ij,nj->n", centred, np.linalg.inv(covariance), centred)
        columns.append(np.log(weight) - 0.5 * (distance + np.linalg.slogdet(covariance)[1]))
    log_p = np.column_stack(columns)
    top = np.max(log_p, axis=1, keepdims=True)
    return -np.mean(top[:, 0] + np.log(np.exp(log_p - top).sum(axis=1)))


def lstm(W, b):
    def sigmoid(z):
        return 1.0 / (1.0 + np.exp(-z))

    h, c, loss = np.zeros(2), np.zeros(2), 0.0
    for x, target in zip(POINTS[:4], TARGETS):
        i, f, o, g = np.split(np.dot(W, np.hstack((x, h))) + b, 4)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
        h = sigmoid(o) * np.tanh(c)
        loss += (h[0] - target) ** 2
    return loss


def causal_attention(embedding, W):
    x = embedding[TOKENS]
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    q, k, v = (part.reshape(len(x), 2, -1).transpose(1, 0, 2) for part in np.split(x @ W, 3, axis=-1))
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    scores[:, np.triu(np.ones((len(x), len(x)), bool), 1)] = -np.inf
    attention = np.exp(scores - scores.max(axis=-1, keepdims=True))
    attention /= attention.sum(axis=-1, keepdims=True)
    logits = np.hstack(list(attention @ v)) @ embedding.T
    log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -log_p[np.arange(len(x) - 1), TOKENS[1:]].mean()


def predator_prey_fit(rates, start):
    def slope(state):
        prey, predators = state
        change = np.zeros_like(state)
        change[0] = rates[0] * prey - rates[1] * prey * predators
        change[1] = rates[2] * prey * predators - rates[3] * predators
        return change

    path, dt = np.zeros_like(start, shape=(4, 2)), 0.1
    path[0] = np.exp(start)
    for n in range(1, len(path)):
        half = path[n - 1] + dt / 2 * slope(path[n - 1])
        path[n] = path[n - 1] + dt * slope(half)
    return np.linalg.norm(path - POINTS[:4]) ** 2


def hidden_markov_model(transitions, emissions):
    A = np.exp(transitions) / np.exp(transitions).sum(axis=1)[:, np.newaxis]
    B = np.exp(emissions) / np.exp(emissions).sum(axis=1)[:, np.newaxis]
    alpha, log_likelihood = np.full(2, 0.5), 0
    for token in TOKENS:
        alpha = np.dot(alpha, A) * B[:, token]
        scale = alpha.sum()
        alpha /= scale
        log_likelihood += np.log(scale)
    return -log_likelihood


def kalman_filter(F, log_noise):
    H, mean, P, loss = np.array([[1.0, 0.0]]), np.zeros(2), np.eye(2), 0.0
    for y in TARGETS[:4]:
        mean, P = F @ mean, F @ P @ F.T + np.diag(np.exp(log_noise))
        S = H @ P @ H.T + 0.5
        gain, residual = P @ H.T @ np.linalg.inv(S), y - H @ mean
        mean, P = mean + gain @ residual, (np.eye(2) - gain @ H) @ P
        loss += 0.5 * (np.log(np.linalg.det(S)) + residual @ np.linalg.solve(S, residual))
    return loss


def heat_equation(field, conductivity):
    u = np.pad(field, 1, mode="edge")
    for _ in range(3):
        laplacian = sum(np.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * u
        u[1:-1, 1:-1] += 0.1 * np.clip(conductivity, -3, 3) * laplacian[1:-1, 1:-1]
        u[0, :] = u[-1, :] = 0
    profile = np.convolve(u.mean(axis=0), np.ones(3) / 3, mode="same")
    return np.trapezoid(profile**2) + np.abs(np.diff(field, axis=0)).sum() + np.std(u)


PROGRAMS = {
    gaussian_process: [(2,), ()],
    gaussian_mixture: [(2,), (2, 2), (2, 2, 2)],
    lstm: [(8, 4), (8,)],
    causal_attention: [(3, 4), (4, 12)],
    predator_prey_fit: [(4,), (2,)],
    hidden_markov_model: [(2, 2), (2, 3)],
    kalman_filter: [(2, 2), (2,)],
    heat_equation: [(3, 3), ()],
}


def arguments_of(program):
    rng = np.random.default_rng(1)
    return [np.asarray(rng.normal(scale=0.5, size=shape)) for shape in PROGRAMS[program]]


@pytest.mark.parametrize("program", PROGRAMS)
def test_value_and_gradient_match_the_program_run_on_arrays(program):
    arrays = arguments_of(program)
    tensors = [tb.Tensor(array, requires_grad=True) for array in arrays]
    loss = program(*tensors)
    loss.backward()
    assert loss.item() == pytest.approx(program(*arrays), rel=1e-12)
    tb.testing.gradcheck(program, *arrays, gradient=lambda *_: tuple(tensor.grad for tensor in tensors))


@pytest.mark.parametrize("program", PROGRAMS)
def test_second_derivatives(program):
    arrays, rng = arguments_of(program), np.random.default_rng(2)
    directions = [rng.normal(size=array.shape) for array in arrays]

    def moved(t):
        return program(*(array + (t[i] - 1) * directions[i] for i, array in enumerate(arrays)))

    assert tb.testing.gradcheck(moved, np.ones(len(arrays)), order=2).inconclusive == 0
