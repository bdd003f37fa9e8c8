"""The losses and updates as pure functions, for the engines that bring their own `numpy` namespace."""

import numpy as np
from workloads import CHAIN_ROUNDS


def cross_entropy(xp, logits, labels):
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    return xp.mean(xp.log(xp.sum(xp.exp(shifted), axis=1)) - shifted[np.arange(len(labels)), labels])


def mlp(xp, weights, x, sigmoid=None):
    for i in range(0, len(weights), 2):
        x = xp.matmul(x, weights[i].T) + weights[i + 1]
        x = sigmoid(x) if sigmoid else xp.maximum(x, 0) if i + 2 < len(weights) else x
    return x


def loss(xp, sigmoid, job, weights, x, y):
    if job.kind == "mlp" and job.activation == "sigmoid":
        return 0.5 * xp.sum((mlp(xp, weights, x, sigmoid) - y) ** 2)
    if job.kind == "mlp":
        return cross_entropy(xp, mlp(xp, weights, x), y)
    if job.kind == "rnn":
        h = np.zeros_like(y)
        for x_t in x:
            h = rnn_cell(xp, weights, h, x_t)
        return xp.mean((h - y) ** 2)
    (value,) = weights
    for _ in range(CHAIN_ROUNDS):
        value = chain_link(xp, value)
    return value


def chain_link(xp, value):
    return xp.sin(value) * 1.001 + 0.001


def rnn_cell(xp, weights, h, x_t):
    return xp.tanh(xp.matmul(x_t, weights[0].T) + weights[2] + xp.matmul(h, weights[1].T))


def initial_state(weights, optimizer):
    count = {"adam": 2, "momentum": 1}.get(optimizer, 0)
    moments = [[np.zeros_like(weight) for weight in weights] for _ in range(count)]
    return weights, moments, 0


def updated(state, grads, lr):
    weights, moments, step = state
    if len(moments) == 1:
        moments = [grads := [0.9 * velocity + g for velocity, g in zip(moments[0], grads)]]
    elif moments:
        means = [0.9 * m + 0.1 * g for m, g in zip(moments[0], grads)]
        squares = [0.999 * v + 0.001 * g * g for v, g in zip(moments[1], grads)]
        moments, step = [means, squares], step + 1
        grads = [m / (1 - 0.9**step) / ((v / (1 - 0.999**step)) ** 0.5 + 1e-8) for m, v in zip(*moments)]
    return [weight - lr * g for weight, g in zip(weights, grads)], moments, step


def stepper(job, value_and_grad):
    state = initial_state(job.weights, job.optimizer)

    def step():
        nonlocal state
        value, grads = value_and_grad(state[0])
        state = updated(state, grads, job.lr)
        return value

    return step
