"""A parameter group: some of an optimiser's parameters, and the settings that they share."""

import math
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from ..core import StandIn, Tensor
from ..core.access import assign
from ..core.arrays import as_array


class ParamGroup(MutableMapping[str, Any]):
    """Reads and writes like a dict, as in `group["lr"] = 0.1`, and checks what it is given."""

    params: tuple[Tensor, ...]
    lr: Tensor  # so that a jitted step reads it on each call, and need not be traced again
    weight_decay: float
    momentum: float
    nesterov: bool
    betas: tuple[float, float]
    alpha: float
    eps: float

    def __init__(self, params: tuple[Tensor, ...], defaults: Mapping[str, Any]) -> None:
        vars(self).update(defaults, params=params, lr=Tensor(0.0))
        self.update(defaults)

    def __getitem__(self, key: str) -> Any:
        return self.lr.item() if key == "lr" else vars(self)[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "params":
            raise TypeError("a group's parameters are fixed; use the optimiser's add_param_group")
        if key not in (*self, "name", "initial_lr"):
            raise TypeError(f"this optimiser has no setting `{key}`; its groups have {', '.join(self)}")
        if key == "lr":
            rate = as_array(value, copy=True, dtype=np.float64).reshape(())
            if not isinstance(rate, StandIn):
                _checked(key, float(rate))
            assign(self.lr, rate)
        else:
            vars(self)[key] = value if key == "name" else _checked(key, value)

    def __delitem__(self, key: str) -> None:
        raise TypeError(f"a group's `{key}` can be set, but not deleted")

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def __repr__(self) -> str:
        return repr(dict(self))


def _checked(name: str, value: Any) -> Any:
    """A setting as Python numbers, since a NumPy float64 would widen float32 parameters."""
    if name == "nesterov":
        return bool(value)
    if name == "betas":
        if len(value) != 2 or not all(0 <= beta < 1 for beta in value):
            raise ValueError(f"`betas` must be two numbers of at least 0 and below 1, not {value}")
        return float(value[0]), float(value[1])
    if not 0 <= value < math.inf:
        raise ValueError(f"`{name}` must be a finite number of at least 0, not {value}")
    if name == "alpha" and value > 1:
        raise ValueError(f"`alpha` must be at most 1, not {value}")
    return float(value)
