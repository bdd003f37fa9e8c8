"""The one generator behind initial weights, shuffling and dropout."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from threading import Lock
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .core import declare
from .core.dispatch import METHODS
from .core.modes import current_modes

_DRAWING = Lock()


@cache
def generator() -> np.random.Generator:
    """The library's generator, made on first use because importing `numpy.random` is slow."""
    return np.random.Generator(np.random.PCG64())


METHODS["generator"] = generator  # for `t.data.normal_()`


def manual_seed(seed: int) -> None:
    """Make initial weights, shuffling and dropout repeatable. NumPy's global state is left alone."""
    _refuse_while_tracing("manual_seed")
    generator().bit_generator.state = np.random.PCG64(seed).state


def _refuse_while_tracing(name: str) -> None:
    if (interpreter := current_modes().interpreter) and interpreter.uses_stand_ins():
        raise RuntimeError(f"call `{name}` outside `jit` and `vmap`, which would not repeat it")


def get_rng_state() -> NDArray[np.uint64]:
    """The generator's state as six integers, which `tb.save` can store."""
    state = generator().bit_generator.state
    words = [*divmod(state["state"]["state"], 2**64), *divmod(state["state"]["inc"], 2**64)]
    return np.array([*words, state["has_uint32"], state["uinteger"]], dtype=np.uint64)


def set_rng_state(state: NDArray[np.uint64]) -> None:
    """Go back to a state that `get_rng_state` returned."""
    if np.shape(state) != (6,) or np.asarray(state).dtype != np.uint64:
        raise ValueError("set_rng_state takes the six uint64 values that get_rng_state returned")
    _refuse_while_tracing("set_rng_state")
    _restore(state)


def _restore(state: NDArray[np.uint64]) -> None:
    high, low, inc_high, inc_low, has_uint32, uinteger = map(int, state)
    generator().bit_generator.state = {
        "bit_generator": "PCG64",
        "state": {"state": high << 64 | low, "inc": inc_high << 64 | inc_low},
        "has_uint32": has_uint32,
        "uinteger": uinteger,
    }


@contextmanager
def repeating(state: NDArray[np.uint64]) -> Iterator[None]:
    """Draw from `state` for the length of a `with` block, and then go on as if nothing had been drawn."""
    before = get_rng_state()
    _restore(state)
    try:
        yield
    finally:
        _restore(before)


@dataclass
class Ticket:
    """Notes where the generator stood for one draw. A draw with a used ticket repeats those numbers."""

    state: Mapping[str, Any] | None = None


def draw_uniform(shape: tuple[int, ...], ticket: Ticket | None = None) -> NDArray[np.float32]:
    if ticket and ticket.state:
        source = np.random.Generator(np.random.PCG64(0))
        source.bit_generator.state = ticket.state
        return source.random(shape, np.float32)
    with _DRAWING:
        if ticket:
            ticket.state = generator().bit_generator.state
        return generator().random(shape, np.float32)


# As an op, so that `jit` can draw afresh on each call, `vmap` for each example, and `checkpoint` once only.
uniform = declare(draw_uniform, name="random")
