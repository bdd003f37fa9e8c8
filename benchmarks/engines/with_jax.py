from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from workloads import CHAIN_ROUNDS, workload

from . import functional


def _loss(job, weights, x, y):
    if job.kind == "rnn":
        h, _ = lax.scan(
            lambda h, x_t: (functional.rnn_cell(jnp, weights, h, x_t), None), jnp.zeros_like(y), x
        )
        return jnp.mean((h - y) ** 2)
    if job.kind == "chain":
        step = lambda value, _: (functional.chain_link(jnp, value), None)  # noqa: E731
        return lax.scan(step, weights[0], length=CHAIN_ROUNDS)[0]
    if job.kind == "conv":
        for weight, bias in (weights[0:2], weights[2:4]):
            x = jax.nn.relu(lax.conv(x, weight, (1, 1), "VALID") + bias[:, None, None])
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return functional.cross_entropy(jnp, functional.mlp(jnp, weights[4:], x.reshape(len(x), -1)), y)
    return functional.loss(jnp, jax.nn.sigmoid, job, weights, x, y)


def _compiled_update(job, lr):
    @partial(jax.jit, donate_argnums=0)
    def update(state, x, y):
        value, grads = jax.value_and_grad(partial(_loss, job))(state[0], x, y)
        return functional.updated(state, grads, lr), value

    return update


def training_step(name):
    job = workload(name)
    jax.config.update("jax_enable_x64", bool(job.weights[0].dtype == np.float64))
    update = _compiled_update(job, job.lr)
    state, x, y = jax.device_put((functional.initial_state(job.weights, job.optimizer), job.x, job.y))

    def step():
        nonlocal state
        state, value = update(state, x, y)
        return float(value)

    return step


def mnist_accuracy(x, y, x_test, y_test):
    job = workload("adam")
    update, state = _compiled_update(job, 2e-3), functional.initial_state(job.weights, "adam")
    for batch in np.random.default_rng(0).permutation(len(x))[: len(x) // 128 * 128].reshape(-1, 128):
        state, _ = update(state, x[batch], y[batch])
    return np.mean(np.argmax(jax.jit(partial(functional.mlp, jnp))(state[0], x_test), axis=1) == y_test)
