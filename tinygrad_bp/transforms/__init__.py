"""Functions that take a function and return its derivative, as in JAX."""

from .checkpoint import checkpoint
from .derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp

__all__ = ["checkpoint", "grad", "hessian", "jacobian", "jvp", "value_and_grad", "vjp"]
