"""The jobs of models.py as JAX's users write them: pure functions of a dict of weights."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from models import JOBS, LR

from tinygrad_bp import nn

from . import functional


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def normalised(x, axes):
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5)


def lstm(w, x):
    def cell(state, projected):
        i, f, g, o = jnp.split(projected + state[0] @ w["lstm.weight_hh_l0"].T, 4, axis=1)
        c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
        return (h, c), h

    projected = x.swapaxes(0, 1) @ w["lstm.weight_ih_l0"].T + w["lstm.bias_ih_l0"] + w["lstm.bias_hh_l0"]
    _, outputs = lax.scan(cell, (jnp.zeros((len(x), 96)),) * 2, projected)
    return linear(w, "head", outputs.swapaxes(0, 1)).reshape(-1, 50)


def transformer(w, x):
    h = normalised(x, -1) * w["norm1.weight"] + w["norm1.bias"]
    projected = h @ w["attention.in_proj_weight"].T + w["attention.in_proj_bias"]
    heads = [part.reshape(*x.shape[:2], 4, -1) for part in jnp.split(projected, 3, axis=-1)]
    x = x + linear(w, "attention.out_proj", jax.nn.dot_product_attention(*heads).reshape(x.shape))
    h = normalised(x, -1) * w["norm2.weight"] + w["norm2.bias"]
    x = x + linear(w, "mlp.2", jax.nn.gelu(linear(w, "mlp.0", h), approximate=False))
    return linear(w, "head", x.mean(1))


def resnet(w, x):
    """With the channels last, which JAX prefers. It keeps no running statistics."""

    def stage(h, i):
        layouts = "NHWC", "OIHW", "NHWC"
        h = lax.conv_general_dilated(h, w[f"body.{i}.weight"], (1, 1), "SAME", dimension_numbers=layouts)
        return normalised(h, (0, 1, 2)) * w[f"body.{i + 1}.weight"] + w[f"body.{i + 1}.bias"]

    return linear(w, "head.3", jax.nn.relu(x + stage(jax.nn.relu(stage(x, 0)), 3)).mean((1, 2)))


def dense(activation, w, x):
    for i in range(0, len(w) - 2, 2):
        x = activation(linear(w, i, x))
    return linear(w, len(w) - 2, x)


MODELS = {
    "lstm": lstm,
    "transformer": transformer,
    "resnet": resnet,
    "embedding": lambda w, x: linear(w, "head", w["table.weight"][x].mean(1)),
    "deep": partial(dense, jnp.tanh),
}


def step_for(name, batch):
    job, model = JOBS[name], MODELS.get(name, partial(dense, jax.nn.relu))
    jax.config.update("jax_enable_x64", job.dtype == np.float64)
    named, (x, y) = job.weights(job.build(nn)), job.data(batch)
    x, y = jax.device_put((np.moveaxis(x, 1, -1).copy() if name == "resnet" else x, y))

    def loss(weights, x, y):
        return functional.cross_entropy(jnp, model(dict(zip(named, weights)), x), y)

    @partial(jax.jit, donate_argnums=0)
    def update(state, x, y):
        value, grads = jax.value_and_grad(loss)(state[0], x, y)
        return functional.updated(state, grads, LR), value

    state = jax.device_put(functional.initial_state([*named.values()], job.task.replace("sgd", "momentum")))
    if job.task == "inference":
        predict = jax.jit(lambda weights, x: model(dict(zip(named, weights)), x))
        return lambda: np.asarray(predict(state[0], x))[0, 0]
    if job.task == "per example":
        gradients = jax.jit(jax.vmap(jax.grad(lambda w, x, y: loss(w, x[None], y[None])), (None, 0, 0)))
        return lambda: np.asarray(jax.block_until_ready(gradients(state[0], x, y))[2])[0, 0].sum()

    def step():
        nonlocal state
        state, value = update(state, x, y)
        return float(value)

    return step
