"""A small autograd framework on NumPy.

Array maths is NumPy's, training is PyTorch's, and transforms are JAX's.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import datasets, nn, optim
from .anomaly import detect_anomaly
from .core import Tensor, no_grad, op, supported_functions
from .core.random import get_rng_state, manual_seed, set_rng_state
from .ops.activations import log_softmax, logsumexp, relu, sigmoid, softmax
from .serialization import load, save
from .transforms import checkpoint, grad, hessian, jacobian, jvp, value_and_grad, vjp

if TYPE_CHECKING:
    from . import testing
    from .compiler import explain, jit
    from .training import fit
    from .viz import draw, draw_backward, draw_network

__all__ = [
    "Tensor", "checkpoint", "datasets", "detect_anomaly", "draw", "draw_backward", "draw_network", "explain",
    "fit", "get_rng_state", "grad", "hessian", "jacobian", "jit", "jvp", "load", "log_softmax", "logsumexp",
    "manual_seed", "nn", "no_grad", "op", "optim", "relu", "save", "set_rng_state", "sigmoid", "softmax",
    "supported_functions", "testing", "value_and_grad", "vjp",
]  # fmt: skip

# These are slow to import, so they load on first use.
_DEFERRED = {
    "testing": "testing", "explain": "compiler", "jit": "compiler", "fit": "training",
    "draw": "viz", "draw_backward": "viz", "draw_network": "viz",
}  # fmt: skip

if not TYPE_CHECKING:  # a type checker would take any misspelt name for valid

    def __getattr__(name: str) -> Any:
        if name not in _DEFERRED:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = import_module(f".{_DEFERRED[name]}", __name__)
        return module if name == "testing" else getattr(module, name)

    def __dir__() -> list[str]:
        return __all__
