"""Looking inside the containers and functions among a module's attributes."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType

from ..transforms.wrapping import unwrapped
from ..trees import branches


def unpacked(name: str, item: object) -> Iterator[tuple[str, object]]:
    """`item`, or what it has at any depth of lists, tuples and dicts, with dotted names."""
    if (items := branches([*item] if isinstance(item, deque) else item)) is not None:
        for key, inner in items:
            yield from unpacked(f"{name}.{key}", inner)
    else:
        yield name, unwrapped(item)


def held_by(name: str, function: object, callers: tuple[object, ...] = ()) -> Iterator[tuple[str, object]]:
    """What `function` keeps for its calls, and what the functions among that keep in turn."""
    if any(function is caller for caller in callers):  # a recursive function holds itself
        return
    for inner_name, inner in unpacked(name, _kept_by(function)):
        if inner is not None:
            yield inner_name, inner
            yield from held_by(inner_name, inner, (*callers, function))


def _kept_by(function: object) -> object:
    if isinstance(function, MethodType):
        return function.__self__
    if isinstance(function, partial):
        return {"func": function.func, "args": function.args, "keywords": function.keywords}
    if not isinstance(function, FunctionType):
        return None
    if hasattr(function, "__wrapped__"):  # not the wrapper's own variables, such as jit's cache
        return function.__wrapped__
    kept: dict[str, object] = {"defaults": function.__defaults__, **(function.__kwdefaults__ or {})}
    for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # the variable has no value yet
            kept[variable] = cell.cell_contents
    return kept
