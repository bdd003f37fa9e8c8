"""Backpropagation derived by hand, twice, in plain NumPy and float64.

Nothing here uses the engine, so these are independent answers to check it against. The two
classic derivations define δ with opposite signs, and each has the update that suits its sign:

    A, `per_neuron`:  δ = −∂E/∂net   and   w ← w + η δ x
    B, `per_layer`:   δ = +∂C/∂z     and   W ← W − η δ aᵀ

Both take a network as a list of weight matrices of shape (outputs, inputs) and a list of biases:

    per_neuron(X, TARGET, [W1, W2], [B1, B2], lr=LEARNING_RATE).delta[4]       # +0.0208...
    per_layer(X, TARGET, [W1, W2], [B1, B2], lr=LEARNING_RATE).delta[0][0]     # −0.0208...
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]


def _constant(values: ArrayLike) -> Array:
    array = np.array(values, dtype=np.float64)
    array.flags.writeable = False  # everybody shares it: train on a copy
    return array


# The reference 3-4-2 network. Nodes 1-3 are the inputs, 4-7 the rows of W1, 8-9 the rows of W2.
X = _constant([1.0, 0.5, -1.0])
TARGET = _constant([1.0, 0.0])
W1 = _constant([[0.2, -0.3, 0.4], [-0.5, 0.1, 0.2], [0.3, 0.6, -0.1], [-0.4, -0.2, 0.5]])
B1 = _constant([0.1, -0.2, 0.0, 0.3])
W2 = _constant([[0.7, -0.6, 0.2, -0.3], [-0.1, 0.4, -0.8, 0.5]])
B2 = _constant([0.1, -0.1])
LEARNING_RATE = 0.5


def _sigmoid(z: Any) -> Any:
    return np.exp(-np.logaddexp(0, -z))  # 1 / (1 + e⁻ᶻ), in a form that cannot overflow


@dataclass(frozen=True)
class NeuronPass:
    """What derivation A finds. The dicts are keyed by node number: `delta[4]` is δ₄."""

    loss: float  # E
    net: dict[int, float]
    a: dict[int, float]  # includes the input nodes
    delta: dict[int, float]  # −∂E/∂net
    new_weights: list[Array]  # after one update
    new_biases: list[Array]


def per_neuron(
    x: ArrayLike,
    target: ArrayLike,
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    *,
    lr: float = LEARNING_RATE,
) -> NeuronPass:
    """Derivation A: one sample through a sigmoid network with E = ½ Σ (t − y)², a neuron at a time.

    Sign convention: δ_j = −∂E/∂net_j, so the update *adds* η δ_j a_i.
    Nodes are numbered from 1, inputs first, and w[j, i] is the weight from node i to node j.
    """
    x, target, W, b = _checked(x, target, weights, biases)
    if x.ndim != 1:
        raise ValueError(f"per_neuron takes one sample, but x has shape {x.shape}; per_layer takes batches")

    # Number the nodes. For 3-4-2, layers holds 1-3, 4-7 and 8-9.
    layers = [range(1, len(x) + 1)]
    w, bias = {}, {}
    for matrix, vector in zip(W, b):
        below = layers[-1]
        layers.append(range(below.stop, below.stop + len(vector)))
        for row, j in enumerate(layers[-1]):
            bias[j] = float(vector[row])
            for column, i in enumerate(below):
                w[j, i] = float(matrix[row, column])
    inputs, outputs = layers[0], layers[-1]
    neighbours = list(zip(layers, layers[1:]))
    t = dict(zip(outputs, target.tolist()))

    # Forward.
    a = dict(zip(inputs, x.tolist()))
    net = {}
    for below, layer in neighbours:
        for j in layer:
            net[j] = sum(w[j, i] * a[i] for i in below) + bias[j]
            a[j] = float(_sigmoid(net[j]))
    loss = 0.5 * sum((t[k] - a[k]) ** 2 for k in outputs)

    # Backward: the output neurons, then each hidden neuron from those downstream of it.
    delta = {}
    for k in outputs:
        delta[k] = a[k] * (1 - a[k]) * (t[k] - a[k])
    for layer, downstream in reversed(neighbours[1:]):
        for j in layer:
            delta[j] = a[j] * (1 - a[j]) * sum(w[k, j] * delta[k] for k in downstream)

    # Update, only now that every δ has used the old weights. A bias is a weight on an input of 1.
    new_weights, new_biases = [], []
    for below, layer in neighbours:
        new_weights.append(np.array([[w[j, i] + lr * delta[j] * a[i] for i in below] for j in layer]))
        new_biases.append(np.array([bias[j] + lr * delta[j] for j in layer]))
    return NeuronPass(loss, net, a, dict(sorted(delta.items())), new_weights, new_biases)


# name: (f, f'), both as functions of z
ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "sigmoid": (_sigmoid, lambda z: _sigmoid(z) * _sigmoid(-z)),  # σ(−z) is 1 − σ(z)
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "relu": (lambda z: np.maximum(z, 0), lambda z: np.where(z > 0, 1.0, 0.0)),
    "identity": (lambda z: z, np.ones_like),
}
LOSSES = ("half_sse", "mse", "cross_entropy", "binary_cross_entropy")


@dataclass(frozen=True)
class LayerPass:
    """What derivation B finds. Each list has one entry for each layer of weights, first to last."""

    loss: float  # C
    z: list[Array]
    a: list[Array]  # a[-1] is the network's output
    delta: list[Array]  # +∂C/∂z, shaped like z
    weight_grads: list[Array]
    bias_grads: list[Array]
    new_weights: list[Array]  # after one update
    new_biases: list[Array]


def per_layer(
    x: ArrayLike,
    target: ArrayLike,
    weights: Sequence[ArrayLike],
    biases: Sequence[ArrayLike],
    *,
    activation: str = "sigmoid",
    output: str | None = None,
    loss: str = "half_sse",
    reduction: str = "sum",
    lr: float = LEARNING_RATE,
) -> LayerPass:
    """Derivation B: one sample, or a batch with a sample in each row, a layer at a time.

    Sign convention: δ = +∂C/∂z, so the update *subtracts* η ∂C/∂W.

    `activation` names the hidden layers' f, one of `ACTIVATIONS`. `target` is shaped like the
    output y, so class labels are one-hot.

        loss                    C, summed                          y               "mean" divides by
        half_sse                ½ Σ (y − t)²                       output(z)       the samples
        mse                     Σ (y − t)²                         output(z)       the elements
        cross_entropy           −Σ t log y                         softmax(z)      the samples
        binary_cross_entropy    −Σ [t log y + (1 − t) log(1 − y)]  sigmoid(z)      the elements

    `output` is the same as `activation` unless given; the cross-entropies bring their own.
    """
    x, target, W, b = _checked(x, target, weights, biases)
    _check_choice("activation", activation, ACTIVATIONS)
    _check_choice("output", output or activation, ACTIVATIONS)
    _check_choice("loss", loss, LOSSES)
    _check_choice("reduction", reduction, ("sum", "mean"))
    if output is not None and loss.endswith("cross_entropy"):
        raise ValueError(f"{loss} brings its own output function; leave out output={output!r}")
    f, f_prime = ACTIVATIONS[activation]
    last = len(W) - 1

    # Forward. Samples are rows, so the textbook's W a is written a Wᵀ. Layer n reads a[n].
    a, z = [x], []
    for n in range(last):
        z.append(a[n] @ W[n].T + b[n])
        a.append(f(z[n]))
    z.append(a[last] @ W[last].T + b[last])
    y, cost, last_delta = _output_layer(z[last], target, loss, output or activation)
    a.append(y)

    count = 1
    if reduction == "mean":
        count = y.size if loss in ("mse", "binary_cross_entropy") else len(np.atleast_2d(y))

    # Backward, all the way down to the first layer.
    delta = [np.zeros_like(z_n) for z_n in z]
    delta[last] = last_delta / count
    for n in reversed(range(last)):
        delta[n] = (delta[n + 1] @ W[n + 1]) * f_prime(z[n])

    # ∂C/∂W_ij = δ_i a_j and ∂C/∂b_i = δ_i, summed over the samples s.
    weight_grads, bias_grads = [], []
    for n in range(last + 1):
        deltas, inputs = np.atleast_2d(delta[n], a[n])
        weight_grads.append(np.einsum("si,sj->ij", deltas, inputs))
        bias_grads.append(deltas.sum(axis=0))

    new_weights = [matrix - lr * grad for matrix, grad in zip(W, weight_grads)]
    new_biases = [vector - lr * grad for vector, grad in zip(b, bias_grads)]
    return LayerPass(float(cost / count), z, a[1:], delta, weight_grads, bias_grads, new_weights, new_biases)


def _output_layer(z: Array, t: Array, loss: str, output: str) -> tuple[Array, float, Array]:
    """The output y, the summed loss C, and δ = ∂C/∂z for the last layer."""
    if loss == "cross_entropy":
        if not np.allclose(t.sum(axis=-1), 1):  # δ = p − t rests on this
            raise ValueError("cross_entropy needs each sample's target to sum to 1, as one-hot labels do")
        log_p = z - np.logaddexp.reduce(z, axis=-1, keepdims=True)
        p = np.exp(log_p)
        return p, -np.sum(t * log_p), p - t
    if loss == "binary_cross_entropy":
        p = _sigmoid(z)
        log_p, log_not_p = -np.logaddexp(0, -z), -np.logaddexp(0, z)
        return p, -np.sum(t * log_p + (1 - t) * log_not_p), p - t
    f, f_prime = ACTIVATIONS[output]
    y = f(z)
    if loss == "mse":
        return y, np.sum((y - t) ** 2), 2 * (y - t) * f_prime(z)
    return y, 0.5 * np.sum((y - t) ** 2), (y - t) * f_prime(z)


def _check_choice(argument: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"{argument} must be one of {', '.join(choices)}; got {value!r}")


def _checked(
    x: ArrayLike, target: ArrayLike, weights: Sequence[ArrayLike], biases: Sequence[ArrayLike]
) -> tuple[Array, Array, list[Array], list[Array]]:
    """The arguments in float64, with shapes that fit exactly: broadcasting would hide a mistake."""
    x, target = np.array(x, dtype=np.float64), np.array(target, dtype=np.float64)
    W = [np.array(matrix, dtype=np.float64) for matrix in weights]
    b = [np.array(vector, dtype=np.float64) for vector in biases]
    if x.ndim not in (1, 2) or x.size == 0:
        raise ValueError(f"x must be one sample or a batch of rows; got shape {x.shape}")
    if not W or len(W) != len(b):
        raise ValueError(f"each layer needs a matrix and a bias; got {len(W)} matrices and {len(b)} biases")
    width = x.shape[-1]
    for n, (matrix, vector) in enumerate(zip(W, b)):
        if vector.ndim != 1 or matrix.shape != (len(vector), width):
            raise ValueError(
                f"weights[{n}] and biases[{n}] must have shapes (outputs, {width}) and (outputs,); "
                f"got {matrix.shape} and {vector.shape}"
            )
        width = len(vector)
    if target.shape != (*x.shape[:-1], width):
        raise ValueError(f"target must have the output's shape {(*x.shape[:-1], width)}; got {target.shape}")
    return x, target, W, b
