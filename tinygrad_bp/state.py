"""Checking a state dict against what it is loaded into, before anything changes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .core import Array, Tensor
from .core.arrays import as_array


def fitted_state(state: Mapping[str, Any], template: Mapping[str, Array], owner: str) -> dict[str, Array]:
    """Copies of `state`'s arrays in the dtypes of `template`'s, or an error that lists every misfit."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is a mapping, such as tb.load(path) returns, not a {type(state).__name__}")
    problems = [f"missing: {key}" for key in template if key not in state]
    problems += [f"unexpected: {key}" for key in state if key not in template]
    arrays = {}
    for key, like in template.items():
        if key in state:
            value = state[key].detach() if isinstance(state[key], Tensor) else np.asanyarray(state[key])
            arrays[key] = as_array(value, copy=True, dtype=like.dtype)
            if arrays[key].shape != like.shape:
                problems.append(f"misshapen: {key} is {arrays[key].shape}, but must be {like.shape}")
    if problems:
        raise ValueError(
            "\n  ".join([f"the state does not fit this {owner}, so nothing was loaded:", *problems])
        )
    return arrays
