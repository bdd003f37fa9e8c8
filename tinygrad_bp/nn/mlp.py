"""The fully connected network, with initial weights that suit its activation."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..ops.activations import relu
from ..random import generator
from . import functional as F
from .activations import LeakyReLU, ReLU, Sigmoid, SiLU, Tanh
from .containers import Sequential
from .layers import Linear
from .module import Module

Activation = str | Callable[..., Any]

_ACTIVATIONS: dict[str, Any] = {
    "sigmoid": Sigmoid, "tanh": Tanh, "relu": ReLU, "leaky_relu": LeakyReLU, "silu": SiLU,
    "softmax": F.softmax,
}  # fmt: skip
_FOR_FUNCTION: dict[Any, type[Module]] = {
    F.sigmoid: Sigmoid, F.tanh: Tanh, np.tanh: Tanh, F.relu: ReLU, relu: ReLU, F.leaky_relu: LeakyReLU,
    F.silu: SiLU,
}  # fmt: skip


def _glorot(outputs: int, inputs: int) -> Any:
    return generator().uniform(-1, 1, (outputs, inputs)) * math.sqrt(6 / (inputs + outputs))


INITS: dict[str, Callable[[int, int], Any]] = {
    "glorot": _glorot,
    "glorot4": lambda outputs, inputs: 4 * _glorot(outputs, inputs),  # a sigmoid's slope is at most ¼
    "he": lambda outputs, inputs: generator().standard_normal((outputs, inputs)) * math.sqrt(2 / inputs),
    "normal": lambda outputs, inputs: generator().standard_normal((outputs, inputs)),
}
_SUITED_INIT: dict[type, str] = {Sigmoid: "glorot4", ReLU: "he", LeakyReLU: "he", SiLU: "he"}


class MLP(Sequential):
    """`Linear` layers of the given sizes, with `activation` between them and `output` after the last.

    An activation is "relu", "sigmoid", "tanh", "leaky_relu", "silu", "softmax", a layer or a function.
    `init` is "glorot", "glorot4" (Glorot × 4), "he" or "normal" (N(0, 1)). By default it is "glorot4" for
    sigmoid, "he" for ReLU and its kin, and "glorot" otherwise. Biases start at 0.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: Activation = "relu",
        output: Activation | None = None,
        init: str | None = None,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if np.ndim(sizes) != 1 or len(sizes) < 2:
            raise ValueError(f"an MLP takes a list with an input size and an output size, not {sizes}")
        init = init or _SUITED_INIT.get(type(_layer(activation)), "glorot")
        if init not in INITS:
            raise ValueError(f"`init` must be one of {', '.join(INITS)}, not {init!r}")
        layers: list[Callable[..., Any]] = []
        for inputs, outputs in pairwise(sizes):
            linear = Linear(inputs, outputs, dtype=dtype)
            linear.load_state_dict({"weight": INITS[init](outputs, inputs), "bias": np.zeros(outputs)})
            layers += [linear, _layer(activation)]
        super().__init__(*layers[:-1], *([] if output is None else [_layer(output)]))


def _layer(activation: Activation) -> Any:
    if isinstance(activation, str) and activation not in _ACTIVATIONS:
        raise ValueError(f"an activation must be one of {', '.join(_ACTIVATIONS)}, not {activation!r}")
    layer = (
        _ACTIVATIONS[activation] if isinstance(activation, str) else _FOR_FUNCTION.get(activation, activation)
    )
    return layer() if isinstance(layer, type) else deepcopy(layer)
