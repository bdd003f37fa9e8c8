"""Initial values. Each function fills a tensor, its `.data` or an ndarray in place, and returns it."""

import math
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..core import Tensor, Value
from ..core.data import Data
from ..core.views import bases_of
from ..ops.error_function import normal_cdf
from ..random import generator

__all__ = [
    "calculate_gain", "constant_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip

T = TypeVar("T", bound=Tensor | Value)

_LINEAR = ("linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}


def _filled(tensor: T, values: ArrayLike) -> T:
    target: Any = tensor.tensor if isinstance(tensor, Data) and tensor.source is not None else tensor
    if np.asarray(values).dtype.kind == "f" != target.dtype.kind:
        raise TypeError(f"these initial values do not fit into {target.dtype}; make the tensor of floats")
    if not isinstance(target, Tensor):
        target[...] = values
        return tensor
    if bases_of(target):
        raise ValueError(
            "this is a view of another tensor, which a write would not reach; "
            "write `t.data[index] = nn.init.normal_(np.empty(shape))`, or the like"
        )
    target.data = np.broadcast_to(values, target.shape)
    return tensor if tensor is target else target.data  # type: ignore[return-value]


def constant_(tensor: T, val: float) -> T:
    """Fill with `val`."""
    return _filled(tensor, val)


def zeros_(tensor: T) -> T:
    """Fill with 0."""
    return _filled(tensor, 0)


def ones_(tensor: T) -> T:
    """Fill with 1."""
    return _filled(tensor, 1)


def eye_(tensor: T) -> T:
    """Fill a matrix with 1 on its diagonal, and 0 elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ fills a matrix, not the shape {tensor.shape}")
    return _filled(tensor, np.eye(tensor.shape[0], tensor.shape[1], dtype=bool))


def uniform_(tensor: T, a: float = 0.0, b: float = 1.0) -> T:
    """Draw uniformly between `a` and `b`."""
    return _filled(tensor, generator().uniform(a, b, tensor.shape))


def normal_(tensor: T, mean: float = 0.0, std: float = 1.0) -> T:
    """Draw from N(mean, std²)."""
    if std < 0:
        raise ValueError(f"`std` must not be negative, but is {std}")
    return _filled(tensor, generator().normal(mean, std, tensor.shape))


def trunc_normal_(tensor: T, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> T:
    """Draw from the part of N(mean, std²) between the values `a` and `b`."""
    if not (std > 0 and a < b):
        raise ValueError(f"trunc_normal_ needs std > 0 and a < b, not std={std}, a={a} and b={b}")
    scale = -std if a + b > 2 * mean else std  # work in the lower tail, whose probabilities keep their digits
    low, high = np.sort(normal_cdf((np.array([a, b], float) - mean) / scale))
    if not high:
        raise ValueError(f"N({mean}, {std}²) has no values between a={a} and b={b}")
    p = generator().uniform(low, high, tensor.shape).clip(math.ulp(0), math.nextafter(1, 0))
    return _filled(tensor, np.clip(mean + scale * np.vectorize(NormalDist().inv_cdf, [float])(p), a, b))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor for the weights before this activation. `param` is the slope of "leaky_relu"."""
    gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))}
    if nonlinearity not in gains:
        raise ValueError(f"`nonlinearity` must be one of {', '.join(gains)}, not {nonlinearity!r}")
    return gains[nonlinearity]


def _fans(tensor: Tensor | Value) -> dict[str, int]:
    """How many inputs feed an output, and how many outputs an input feeds."""
    if tensor.ndim < 2 or not tensor.size:
        raise ValueError(
            f"this needs a weight of at least two axes, none empty, not the shape {tensor.shape}"
        )
    return {"fan_in": tensor.size // tensor.shape[0], "fan_out": tensor.size // tensor.shape[1]}


def _xavier_std(tensor: Tensor | Value, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def _kaiming_std(tensor: Tensor | Value, a: float, mode: str, nonlinearity: str) -> float:
    if mode not in (fans := _fans(tensor)):
        raise ValueError(f'`mode` must be "fan_in" or "fan_out", not {mode!r}')
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def xavier_uniform_(tensor: T, gain: float = 1.0) -> T:
    """Draw uniformly, with the variance gain² · 2 / (fan_in + fan_out)."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound)


def xavier_normal_(tensor: T, gain: float = 1.0) -> T:
    """Draw from N(0, gain² · 2 / (fan_in + fan_out))."""
    return normal_(tensor, 0, _xavier_std(tensor, gain))


def kaiming_uniform_(tensor: T, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> T:
    """Draw uniformly, with the variance `calculate_gain(nonlinearity, a)`² / fan."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound)


def kaiming_normal_(tensor: T, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> T:
    """Draw from N(0, `calculate_gain(nonlinearity, a)`² / fan)."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: T, gain: float = 1.0) -> T:
    """Draw `gain` times a matrix with orthonormal rows or columns. Later axes count as columns."""
    columns, rows = _fans(tensor)["fan_in"], len(tensor)
    q, r = np.linalg.qr(generator().standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diagonal(r))  # QR favours some signs, and this makes all directions equally likely
    return _filled(tensor, gain * (q.T if rows < columns else q).reshape(tensor.shape))
