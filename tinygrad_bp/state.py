"""Checking a state dict against what it is loaded into, before anything changes."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .core import Array, Tensor
from .core.arrays import as_array
from .core.modes import current_modes


def fitted_state(
    state: Mapping[str, Any],
    template: Mapping[str, Array],
    owner: str,
    optional: Collection[str] = (),
    promotable: Collection[str] = (),
    strict: bool = True,
) -> dict[str, Array]:
    """Copies of `state`'s arrays in the dtypes of `template`'s, or an error that lists every misfit.

    optional: keys that `state` may lack, and that the result then lacks too.
    promotable: keys whose arrays keep their own dtype if the template's cannot hold their values.
    strict: if false, missing and unexpected keys are passed over, unless the two have no key in common.
    """
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is a mapping, such as tb.load(path) returns, not a {type(state).__name__}")
    problems = [f"missing: {key}" for key in template if key not in state and key not in optional]
    problems += [f"unexpected: {key}" for key in state if key not in template]
    if not strict and (not state or any(key in state for key in template)):
        problems = []
    arrays = {}
    for key, like in template.items():
        if key not in state:
            continue
        given = _array(key, state[key])
        with np.errstate(all="ignore"):
            arrays[key] = as_array(given, copy=True, dtype=like.dtype)
        if given.shape != like.shape:
            problems.append(f"misshapen: {key} is {given.shape}, but must be {like.shape}")
        elif not _survives(given, arrays[key]):
            arrays[key] = given.copy()
            if key not in promotable:
                problems.append(f"mistyped: {key} has {given.dtype} values that {like.dtype} cannot hold")
    if problems:
        raise misfit(owner, problems)
    return arrays


def misfit(owner: str, problems: list[str]) -> ValueError:
    """The error for a state that was refused."""
    heading = f"the state does not fit this {owner}, so nothing was loaded:"
    return ValueError("\n  ".join([heading, *problems]))


def _array(key: str, value: Any) -> Array:
    if not isinstance(value, Tensor):
        return as_array(np.asanyarray(value), copy=False)
    if value.requires_grad and current_modes().in_transform and current_modes().recording:
        raise TypeError(
            f"load_state_dict copies values, so inside a transform no gradient would reach {key!r}. Compute "
            "with the tensors themselves, as in F.linear(x, params['weight'], params['bias']); "
            "or leave the graph on purpose with .detach()"
        )
    return as_array(value.detach(), copy=False)


def _survives(given: Array, cast: Array) -> bool:
    """Whether a cast did no more than round floats."""
    if cast.dtype == given.dtype:
        return True
    if cast.dtype.kind == "f":
        return np.array_equal(np.isfinite(cast), np.isfinite(given))
    return np.array_equal(cast, given)
