"""The networks of the benchmark, as plain arrays, so that every engine starts from the same numbers."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np


@dataclass
class Workload:
    title: str
    kind: str  # mlp, rnn, chain or conv
    weights: list
    x: np.ndarray = None
    y: np.ndarray = None
    activation: str = "relu"  # sigmoid goes with half the sum of squares, and ReLU with cross-entropy
    optimizer: str = "sgd"
    lr: float = 0.005

    @property
    def sizes(self):
        return [self.weights[0].shape[1], *(len(bias) for bias in self.weights[1::2])]


CHAIN_ROUNDS = 300  # of three ops each


def _weights(rng, shapes, dtype=np.float32):
    arrays = []
    for shape in shapes:
        scale = np.prod(shape[1:]) ** -0.5
        arrays += [rng.normal(0, scale, shape).astype(dtype), rng.normal(0, 0.1, shape[0]).astype(dtype)]
    return arrays


def _mlp(rng, title, sizes, batch, dtype=np.float32, **settings):
    weights = _weights(rng, [(outputs, inputs) for inputs, outputs in pairwise(sizes)], dtype)
    x, y = rng.random((*batch, sizes[0]), dtype), rng.integers(sizes[-1], size=batch)
    y = np.eye(sizes[-1], dtype=dtype)[y] if settings.get("activation") == "sigmoid" else y
    return Workload(title, "mlp", weights, x, y, **settings)


def _rnn(rng, title):
    input_weight, bias, hidden_weight, _ = _weights(rng, [(64, 64), (64, 64)])
    x, y = rng.random((64, 16, 64), np.float32), rng.random((16, 64), np.float32)
    return Workload(title, "rnn", [input_weight, hidden_weight, bias], x, y)


def _conv(rng, title):
    weights = _weights(rng, [(8, 1, 5, 5), (16, 8, 5, 5), (10, 256)])
    return Workload(
        title, "conv", weights, rng.random((64, 1, 28, 28), np.float32), rng.integers(10, size=64)
    )


WORKLOADS = {
    "tiny": lambda rng: _mlp(
        rng, "3-4-2, one sample, float64", [3, 4, 2], (), np.float64, activation="sigmoid"
    ),
    "textbook": lambda rng: _mlp(
        rng, "Textbook, batch 100", [784, 100, 100, 100, 10], (100,), activation="sigmoid"
    ),
    "adam": lambda rng: _mlp(
        rng, "784-256-128-10, Adam, batch 128", [784, 256, 128, 10], (128,), optimizer="adam", lr=1e-4
    ),
    "wide": lambda rng: _mlp(rng, "784-1024-1024-10, batch 512", [784, 1024, 1024, 10], (512,)),
    "rnn": lambda rng: _rnn(rng, "tanh RNN, 64 steps, 64 units, batch 16"),
    "chain": lambda rng: Workload("900 scalar ops, float64", "chain", [np.array(0.5)]),
    "conv": lambda rng: _conv(rng, "Two 5×5 convolutions, batch 64"),
}


def workload(name):
    return WORKLOADS[name](np.random.default_rng(0))
