"""`jit`: trace a function for each kind of call, and keep the programs."""

import gc
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary, ref

from ..core.modes import current_modes
from ..transforms.wrapping import call_of, in_place_of
from .backends import backend_for, backend_name
from .instructions import TraceError, Unexpected
from .program import MISS, Entry, Program

CACHE_SIZE = 16  # programs for one function; the one unused for longest makes room

P = ParamSpec("P")
R = TypeVar("R")


def jit(f: Callable[P, R], *, backend: str | None = None) -> Callable[P, R]:
    """A faster `f`, compiled to native loops or to NumPy code. It may be a loss or a whole training step.

    `f` must be a pure function of its arguments, of what it captured, and of train/eval mode. It may read and
    update tensors, their gradients and optimisers. It is traced again when an array's shape or dtype changes,
    or any other argument or captured value. Inside a transform or `detect_anomaly`, `f` runs as it is.

    backend: "native" (the default if llvmlite is installed), "generic" (native, for any CPU) or "numpy".
    """
    cache = _Cache(backend_name(backend))

    def jitted(*args: Any, **options: Any) -> Any:
        result = cache.latest(args, options)
        return cache.call(f, args, options) if result is MISS else result

    _CACHES[jitted] = ref(cache)
    return in_place_of(f, jitted, jit, backend=backend)


class _Cache:
    __slots__ = ("__weakref__", "backend", "latest", "misses", "programs")  # guards skip our slots

    def __init__(self, backend: str) -> None:
        self.backend = backend
        self.programs: list[Program] = []  # the latest first
        self.latest: Entry = lambda args, options: MISS
        self.misses = 0  # in a row

    def call(self, f: Callable[..., Any], args: Sequence[Any], options: Any) -> Any:
        modes = current_modes()
        if modes.in_transform or modes.interpreter:
            return f(*args, **options)
        for program in self.programs[1:]:
            if (result := program.entry(args, options)) is not MISS:
                self.misses = 0
                self._put_first(self.programs[0] if program not in self.programs else program)
                return result
        self.misses += 1
        if self.misses == 2 * CACHE_SIZE:
            warnings.warn(
                f"jit traced the function on each of {self.misses} calls, which is slower than no jit. "
                "Pass a number or captured array that keeps changing as a NumPy argument of fixed shape",
                stacklevel=3,
            )
        return self.compile_and_call(f, False, args, options)

    def compile_and_call(
        self, f: Callable[..., Any], careful: bool, args: Any, options: Any, draws: Any = None
    ) -> Any:
        backend, retry = backend_for(self.backend), partial(_retry, ref(self), f)
        try:
            with _without_collecting():
                program = Program(f, args, options, backend, careful, retry)
        except Unexpected:
            return self.compile_and_call(f, True, args, options)
        self._put_first(program)
        if (result := program.entry(args, options, draws)) is MISS:
            raise TraceError("what the function captured changed while it was being traced")
        return result

    def _put_first(self, program: Program) -> None:
        self.programs = [program, *(other for other in self.programs if other is not program)][:CACHE_SIZE]
        self.latest = program.entry


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Compiling makes many objects and no garbage, and Python would spend a third of the time looking."""
    global _is_paused
    if was_enabled := gc.isenabled():  # otherwise another thread may be about to enable it, for good
        _is_paused = True
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            _is_paused = False
            gc.enable()


_is_paused = False
if hasattr(os, "register_at_fork"):  # the thread that was compiling is not in the child
    os.register_at_fork(after_in_child=lambda: gc.enable() if _is_paused else None)


def _retry(cache: "ref[_Cache]", f: Callable[..., Any], args: Any, options: Any, draws: Any) -> Any:
    """The careful program goes in front of the one that failed, and so takes its calls from now on."""
    owner = cache()
    assert owner is not None
    return owner.compile_and_call(f, True, args, options, draws)


_CACHES: WeakKeyDictionary[Callable[..., Any], "ref[_Cache]"] = WeakKeyDictionary()


@dataclass(frozen=True)
class JitReport:
    """What `jit_report` returns."""

    backend: str  # "native", "generic" or "numpy"
    traces: int  # that are kept
    in_numpy: list[str]  # for the latest call: the steps that NumPy runs, with their types


def jit_report(jitted: Callable[..., Any]) -> JitReport:
    """Which back end a jitted function uses, and what of its latest call stayed in NumPy."""
    cache = _CACHES.get(call_of(jitted), lambda: None)()
    if cache is None:
        raise TypeError("jit_report takes a function that tb.jit returned")
    steps = [step for program in cache.programs[:1] for part in program.parts for step in part.in_numpy]
    return JitReport(cache.backend, len(cache.programs), [*dict.fromkeys(steps)])
