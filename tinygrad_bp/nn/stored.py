"""What a module's state dict holds, and which states fit it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core import Tensor
from ..state import fitted_state, misfit
from .holdings import Holder
from .parameters import Buffer, Trainable, is_stored


def stored_tensors(module: Holder) -> dict[str, Tensor]:
    """The parameters and buffers that `state_dict` copies, by dotted name."""
    return {
        name: item for name, item in module._descendants() if isinstance(item, Tensor) and is_stored(item)
    }


def held_only_by_functions(module: Holder) -> set[Tensor]:
    """The tensors that no attribute leads to directly. Release 0.1 neither listed nor saved them."""
    direct = {member for _, member, _ in module._walk(in_functions=False) if isinstance(member, Tensor)}
    return set(stored_tensors(module).values()) - direct


def optional_keys(module: Holder) -> set[str]:
    """The keys that a file from release 0.1 lacks."""
    indirect = held_only_by_functions(module)
    return {
        name
        for name, tensor in stored_tensors(module).items()
        if tensor in indirect or (isinstance(tensor, Trainable) and not tensor.requires_grad)
    }


def fitted_to(module: Holder, state: Mapping[str, Any], strict: bool = True) -> dict[str, NDArray[Any]]:
    """The arrays that `module` would take from `state`, or an error that says why it cannot."""
    stored, owner = stored_tensors(module), type(module).__name__
    # Assigning to a buffer can change its dtype, as when an average that starts at 0 becomes 0.7.
    buffers = {name for name, tensor in stored.items() if isinstance(tensor, Buffer)}
    if isinstance(state, Mapping) and {"optimizer.steps", "rng"} <= state.keys() - stored.keys():
        keys = 'pass it to `fit` as `resume`, or load its keys that start with "model." without that prefix'
        advice = "tb.load_model(path) gives its model" if "run" in state else keys
        raise misfit(owner, [f"it is the checkpoint of a whole run: {advice}"])
    arrays = fitted_state(state, stored, owner, optional_keys(module), promotable=buffers, strict=strict)
    first_names: dict[Tensor, str] = {}
    problems = []
    for name, array in arrays.items():
        first = first_names.setdefault(stored[name], name)
        if first != name and not np.array_equal(arrays[first], array, equal_nan=True):
            problems.append(
                f"tied: {first} and {name} are one tensor; give both the same value, or untie them"
            )
    if problems:
        raise misfit(owner, problems)
    return arrays
