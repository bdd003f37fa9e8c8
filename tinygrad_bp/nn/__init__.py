"""Layers and models, with PyTorch's names, defaults, weight layouts and state-dict keys."""

from . import functional, utils
from .containers import ModuleDict, ModuleList, Sequential
from .layers import (
    AvgPool2d,
    BatchNorm1d,
    BatchNorm2d,
    Conv2d,
    Dropout,
    Embedding,
    Flatten,
    LayerNorm,
    LeakyReLU,
    Linear,
    MaxPool2d,
    ReLU,
    Sigmoid,
    SiLU,
    Tanh,
)
from .mlp import MLP
from .module import Module, Parameter

__all__ = [
    "MLP", "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "Conv2d", "Dropout", "Embedding", "Flatten",
    "LayerNorm", "LeakyReLU", "Linear", "MaxPool2d", "Module", "Parameter", "ReLU", "Sequential", "SiLU",
    "Sigmoid", "Tanh", "functional", "ModuleDict", "ModuleList", "utils",
]  # fmt: skip
