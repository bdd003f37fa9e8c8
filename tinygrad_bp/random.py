"""The one generator behind initial weights, shuffling and dropout."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray


@cache
def generator() -> np.random.Generator:
    """The library's generator, made on first use because importing `numpy.random` is slow."""
    return np.random.Generator(np.random.PCG64())


def manual_seed(seed: int) -> None:
    """Make initial weights, shuffling and dropout repeatable. NumPy's global state is left alone."""
    generator().bit_generator.state = np.random.PCG64(seed).state


def get_rng_state() -> NDArray[np.uint64]:
    """The generator's state as six integers, which `tb.save` can store."""
    state = generator().bit_generator.state
    words = [*divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)]
    return np.array([*words, state["has_uint32"], state["uinteger"]], dtype=np.uint64)


def set_rng_state(state: NDArray[np.uint64]) -> None:
    """Go back to a state that `get_rng_state` returned."""
    if np.shape(state) != (6,) or np.asarray(state).dtype != np.uint64:
        raise ValueError("set_rng_state takes the six uint64 values that get_rng_state returned")
    high, low, inc_high, inc_low, has_uint32, uinteger = map(int, state)
    generator().bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": high << 64 | low, "inc": inc_high << 64 | inc_low},
        "has_uint32": has_uint32,
        "uinteger": uinteger,
    }
