"""Modes. Each thread has its own, so one thread's `no_grad` never silences another."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple


class Modes(NamedTuple):
    recording: bool = True
    in_transform: bool = False  # a derivative of the backward pass itself may follow
    replaying: bool = False  # `checkpoint` is running a function again, so skip side effects
    watcher: Any = None  # set by `detect_anomaly`: inspects what each op and rule returns
    tracer: Any = None  # set by `jit` and `explain`: runs ops on symbols


_MODES = ContextVar("modes", default=Modes())  # noqa: B039 (a NamedTuple is immutable)
current_modes = _MODES.get


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Change some modes for the length of a `with` block."""
    token = _MODES.set(current_modes()._replace(**changes))
    try:
        yield
    finally:
        _MODES.reset(token)


@contextmanager
def no_grad() -> Iterator[None]:
    """Record no graph in this thread, inside a `with` block or a decorated function."""
    with using(recording=False):
        yield
