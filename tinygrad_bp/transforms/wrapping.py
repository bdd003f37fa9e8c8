"""Keep a transformed module a module, so that its parameters are still trained, saved and copied."""

from collections.abc import Callable
from functools import partial, wraps
from types import FunctionType
from typing import Any


class Wrapped:
    """A callable object after a transform. Only the call differs; every attribute is the original's."""

    def __init__(self, original: Any, call: Callable[..., Any], transform: partial[Any]) -> None:
        vars(self).update(__wrapped__=original, _call=call, _transform=transform)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._call(*args, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._transform, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"{self._transform.func.__name__}({self.__wrapped__!r})"


def in_place_of(
    f: Any, call: Callable[..., Any], transform: Callable[..., Any], **how: Any
) -> Callable[..., Any]:
    """What `transform(f, **how)` returns. A function stays a function, so that it can be a method."""
    return (
        wraps(f, updated=())(call)
        if isinstance(f, FunctionType)
        else Wrapped(f, call, partial(transform, **how))
    )


def call_of(item: Any) -> Any:
    """The function that a transform made, from the wrapped object or the method that it has become."""
    return vars(item)["_call"] if isinstance(item, Wrapped) else getattr(item, "__func__", item)


def unwrapped(item: Any) -> Any:
    return unwrapped(item.__wrapped__) if isinstance(item, Wrapped) else item
