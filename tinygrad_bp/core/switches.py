"""`no_grad`, in each of the forms that PyTorch's takes."""

import inspect
from collections.abc import Callable, Generator
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast, overload

from .modes import Modes, current_modes, this_thread, using

F = TypeVar("F", bound=Callable[..., Any])

# What each open `with no_grad()` goes back to. It is not kept on the instance, which may be entered twice.
_EARLIER: ContextVar[tuple[Modes, ...]] = ContextVar("earlier", default=())


class _NoGrad:
    def __enter__(self) -> None:
        modes = current_modes()
        _EARLIER.set((*_EARLIER.get(), modes))
        this_thread.modes.set(Modes(False, modes.in_transform, modes.interpreter))

    def __exit__(self, *error: object) -> None:
        earlier = _EARLIER.get()
        _EARLIER.set(earlier[:-1])
        this_thread.modes.set(earlier[-1])

    def __call__(self, function: F) -> F:
        def call(*args: Any, **options: Any) -> Any:
            with self:
                return function(*args, **options)

        async def wait(*args: Any, **options: Any) -> Any:
            with self:
                return await function(*args, **options)

        def generate(*args: Any, **options: Any) -> Generator[Any, Any, Any]:
            # The mode holds while the body runs, and not while the caller has its turn.
            body = function(*args, **options)
            resume, message = body.send, None
            while True:
                try:
                    with using(recording=False):
                        item = resume(message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = body.send, (yield item)
                except BaseException as error:
                    resume, message = body.throw, error

        if inspect.isgeneratorfunction(function):
            return cast(F, wraps(function)(generate))
        return cast(F, wraps(function, updated=())(wait if inspect.iscoroutinefunction(function) else call))


@overload
def no_grad() -> _NoGrad: ...
@overload
def no_grad(function: F, /) -> F: ...
def no_grad(function: F | None = None, /) -> F | _NoGrad:
    """Record no graph in this thread, inside a `with` block or a decorated function or generator."""
    return _NoGrad() if function is None else _NoGrad()(function)
