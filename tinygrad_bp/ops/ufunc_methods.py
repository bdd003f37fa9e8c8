"""Methods of ufuncs, such as `np.subtract.outer` and `np.logaddexp.reduce`."""

from functools import partial

import numpy as np

from ..core import Array
from ..core.dispatch import DIFFERENTIABLE, METHODS, Function
from . import elementwise  # noqa: F401 (registers the ufuncs)
from .activations import logsumexp
from .registry import operand


def _outer(ufunc: Function, a: Array, b: Array) -> Array:
    a, b = operand(a), operand(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


def _on_first_axis(function: Function) -> Function:
    return lambda array, axis=0, **options: function(array, axis=axis, **options)


for _ufunc in DIFFERENTIABLE:
    if isinstance(_ufunc, np.ufunc) and _ufunc.nin == 2 and _ufunc.signature is None:
        METHODS[f"np.{_ufunc.__name__}.outer"] = partial(_outer, _ufunc)

_ALONG_FIRST_AXIS: dict[str, Function] = {
    "add.reduce": np.sum, "multiply.reduce": np.prod, "maximum.reduce": np.max, "minimum.reduce": np.min,
    "logaddexp.reduce": logsumexp, "add.accumulate": np.cumsum, "multiply.accumulate": np.cumprod,
}  # fmt: skip
METHODS.update({f"np.{name}": _on_first_axis(function) for name, function in _ALONG_FIRST_AXIS.items()})
