"""Modes. Each thread has its own, so one thread's `no_grad` never silences another."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, TypedDict, Unpack

if TYPE_CHECKING:
    from .interpreter import Interpreter


class Modes(NamedTuple):
    recording: bool = True  # False inside `no_grad`
    in_transform: bool = False  # True inside `grad` and its kin
    interpreter: Interpreter | None = None  # runs ops in place of `record`


class Changes(TypedDict, total=False):
    recording: bool
    in_transform: bool
    interpreter: Interpreter | None


class _PerThread(threading.local):
    def __init__(self) -> None:
        # A context variable keeps asyncio's tasks apart. A new thread starts with the defaults.
        self.modes = ContextVar("modes", default=Modes())  # noqa: B039 (a NamedTuple is immutable)


this_thread = _PerThread()


def current_modes() -> Modes:
    return this_thread.modes.get()


@contextmanager
def using(**changes: Unpack[Changes]) -> Iterator[None]:
    """Change some modes for the length of a `with` block."""
    before = current_modes()
    this_thread.modes.set(before._replace(**changes))
    try:
        yield
    finally:
        this_thread.modes.set(before)
