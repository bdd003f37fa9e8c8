"""A first course's networks. tinygrad_bp and PyTorch build each from the same lines, given their `nn`."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass
class Job:
    title: str
    batch: int  # the usual one
    build: Callable  # nn → the model
    example: tuple  # the shape of one input
    classes: int
    labels: tuple = ()  # the shape of one example's labels
    tokens: int = 0  # if the inputs are integers, how many there are
    task: str = "adam"  # or "sgd", with momentum, or "inference" or "per example"
    dtype: type = np.float32

    def data(self, batch):
        rng, shape = np.random.default_rng(0), (batch, *self.example)
        x = (
            rng.integers(self.tokens, size=shape)
            if self.tokens
            else rng.normal(size=shape).astype(self.dtype)
        )
        return x, rng.integers(self.classes, size=(batch, *self.labels)).ravel()

    def weights(self, model):
        """The same numbers for every engine."""

        def drawn(name, shape):
            noise = np.random.default_rng(zlib.crc32(name.encode())).normal(size=shape)
            if len(shape) > 1:
                return noise * np.prod(shape[1:]) ** -0.5
            return 0.1 * noise + name.endswith("weight")  # a normalisation's scale is about 1

        return {name: drawn(name, tuple(p.shape)).astype(self.dtype) for name, p in model.named_parameters()}


def lstm(nn):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(48, 96, batch_first=True), nn.Linear(96, 50)

        def forward(self, x):
            return self.head(self.lstm(x)[0]).reshape(-1, 50)

    return Tagger()


def transformer(nn):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(96), nn.LayerNorm(96)
            self.attention = nn.MultiheadAttention(96, 4, batch_first=True)
            self.mlp = nn.Sequential(nn.Linear(96, 384), nn.GELU(), nn.Linear(384, 96))
            self.head = nn.Linear(96, 6)

        def forward(self, x):
            h = self.norm1(x)
            x = x + self.attention(h, h, h, need_weights=False)[0]
            return self.head((x + self.mlp(self.norm2(x))).mean(1))

    return Block()


def resnet(nn):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(
                nn.Conv2d(24, 24, 3, padding=1, bias=False), nn.BatchNorm2d(24), nn.ReLU(),
                nn.Conv2d(24, 24, 3, padding=1, bias=False), nn.BatchNorm2d(24),
            )  # fmt: skip
            self.head = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(24, 10))

        def forward(self, x):
            return self.head(x + self.body(x))

    return Block()


def bag_of_words(nn):
    class Bag(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(8000, 48), nn.Linear(48, 5)

        def forward(self, x):
            return self.head(self.table(x).mean(1))

    return Bag()


def dense(*sizes, activation="ReLU"):
    def build(nn):
        layers = [
            part for pair in zip(sizes, sizes[1:]) for part in (nn.Linear(*pair), getattr(nn, activation)())
        ]
        return nn.Sequential(*layers[:-1])

    return build


JOBS = {
    "lstm": Job("LSTM, 35 steps of 48 → 96", 20, lstm, (35, 48), 50, labels=(35,)),
    "transformer": Job("Transformer block, 48 × 96, 4 heads", 12, transformer, (48, 96), 6),
    "resnet": Job("ResNet block, 24 × 14 × 14", 24, resnet, (24, 14, 14), 10, task="sgd"),
    "embedding": Job("Embedding, 8,000 × 48, 20 tokens", 96, bag_of_words, (20,), 5, tokens=8000),
    "deep": Job("24 tanh layers of 24", 48, dense(*[24] * 25, activation="Tanh"), (24,), 24, task="sgd"),
    "float64": Job("200-150-80-5 in float64", 72, dense(200, 150, 80, 5), (200,), 5, dtype=np.float64),
    "inference": Job("Inference, 500-300-300-20", 48, dense(500, 300, 300, 20), (500,), 20, task="inference"),
    "per_example": Job("Per-example gradients, 60-40-7", 56, dense(60, 40, 7), (60,), 7, task="per example"),
}
LR = 1e-4
