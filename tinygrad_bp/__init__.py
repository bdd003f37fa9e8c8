"""A small autograd framework on NumPy.

Array maths is NumPy's, training is PyTorch's, and transforms are JAX's.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core import Tensor, no_grad, op, supported_functions
from .core.dispatch import UFUNC_LOADERS
from .core.user_ops import register_ufunc
from .ops.activations import log_softmax, logsumexp, relu, sigmoid, softmax
from .random import get_rng_state, manual_seed, set_rng_state

if TYPE_CHECKING:
    from . import datasets, nn, optim, testing
    from .cli.checkpoints import load_model
    from .compiler import explain, jit, jit_report
    from .serialization import load, save
    from .training import fit
    from .transforms import (
        checkpoint,
        detect_anomaly,
        grad,
        hessian,
        jacobian,
        jvp,
        value_and_grad,
        vjp,
        vmap,
    )
    from .viz import draw, draw_backward, draw_network, worksheet

__version__ = "0.1.0"
__all__ = [
    "Tensor", "checkpoint", "datasets", "detect_anomaly", "draw", "draw_backward", "draw_network", "explain",
    "fit", "get_rng_state", "grad", "hessian", "jacobian", "jit", "jvp", "load", "log_softmax", "logsumexp",
    "manual_seed", "nn", "no_grad", "op", "optim", "relu", "save", "set_rng_state", "sigmoid", "softmax",
    "supported_functions", "testing", "value_and_grad", "vjp", "vmap", "jit_report", "worksheet",
    "load_model", "register_ufunc",
]  # fmt: skip

# Everything above the ops loads on first use, which keeps the import quick.
_DEFERRED = {
    "cli.checkpoints": ["load_model"],
    "compiler": ["explain", "jit", "jit_report"],
    "datasets": [],
    "nn": [],
    "optim": [],
    "scipy": [],
    "serialization": ["load", "save"],
    "testing": [],
    "training": ["fit"],
    "transforms": [
        "checkpoint",
        "detect_anomaly",
        "grad",
        "hessian",
        "jacobian",
        "jvp",
        "value_and_grad",
        "vjp",
        "vmap",
    ],
    "viz": ["draw", "draw_backward", "draw_network", "worksheet"],
}


def _load_scipy_rules() -> None:
    if "scipy.special" in sys.modules:  # or else the ufunc at hand cannot be one of SciPy's
        import_module(".scipy.ufuncs", __name__)


UFUNC_LOADERS.append(_load_scipy_rules)

if not TYPE_CHECKING:  # a type checker would take any misspelt name for valid

    def __getattr__(name: str) -> Any:
        for home, names in _DEFERRED.items():
            if name == home or name in names:
                module = import_module(f".{home}", __name__)
                globals()[name] = module if name == home else getattr(module, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
