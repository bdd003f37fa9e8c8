"""The layers and losses as functions, usually imported as `F`."""

from ...ops.activations import sigmoid
from .activations import gelu, leaky_relu, log_softmax, relu, silu, softmax, softplus, tanh
from .attention import scaled_dot_product_attention
from .basic import dropout, embedding, flatten, linear, one_hot
from .binary import binary_cross_entropy, binary_cross_entropy_with_logits
from .convolution import conv1d, conv2d, conv_transpose2d
from .losses import cross_entropy, half_sse_loss, l1_loss, mse_loss, nll_loss
from .normalisation import batch_norm, layer_norm
from .pooling import adaptive_avg_pool2d, avg_pool2d, max_pool2d

__all__ = [
    "adaptive_avg_pool2d", "avg_pool2d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "conv_transpose2d", "cross_entropy", "dropout",
    "embedding", "flatten", "gelu", "half_sse_loss", "l1_loss", "layer_norm", "leaky_relu", "linear",
    "log_softmax", "max_pool2d", "mse_loss", "nll_loss", "one_hot", "relu", "scaled_dot_product_attention",
    "sigmoid", "silu", "softmax", "softplus", "tanh",
]  # fmt: skip
