"""The layers and losses as functions, usually imported as `F`."""

from ...ops.activations import log_softmax, relu, sigmoid, softmax
from .basic import dropout, embedding, flatten, leaky_relu, linear, silu, tanh
from .binary import binary_cross_entropy, binary_cross_entropy_with_logits
from .convolution import conv2d
from .losses import (
    cross_entropy,
    half_sse_loss,
    mse_loss,
)
from .normalisation import batch_norm, layer_norm
from .pooling import avg_pool2d, max_pool2d

__all__ = [
    "avg_pool2d", "batch_norm", "binary_cross_entropy", "binary_cross_entropy_with_logits", "conv2d",
    "cross_entropy", "dropout", "embedding", "flatten", "half_sse_loss", "layer_norm", "leaky_relu", "linear",
    "log_softmax", "max_pool2d", "mse_loss", "relu", "sigmoid", "silu", "softmax", "tanh",
]  # fmt: skip
