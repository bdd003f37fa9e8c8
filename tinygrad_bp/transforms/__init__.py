"""Functions that take a function and return another, as in JAX."""

from .anomaly import detect_anomaly
from .checkpoint import checkpoint
from .derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
from .mapping import vmap

__all__ = [
    "checkpoint",
    "detect_anomaly",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "value_and_grad",
    "vjp",
    "vmap",
]
