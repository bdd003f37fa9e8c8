"""Finding the tensors and modules that a module holds: in attributes, containers and functions."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import FunctionType, MethodType
from typing import TypeAlias

from ..core import Tensor
from ..transforms.wrapping import unwrapped
from ..trees import branches
from .parameters import Parameter, adopt

_SETTINGS = (int, float, str)  # most attributes; passing over them early keeps `parameters()` quick

# A module or a tensor, with its name, and whether attributes lead to it without passing through a function.
_Member: TypeAlias = "tuple[str, Holder | Tensor, bool]"


class Holder:
    """The part of `Module` that walks its attributes."""

    def _attributes(self) -> list[tuple[str, object]]:
        found: list[tuple[str, object]] = []
        for name, value in vars(self).items():
            if isinstance(value, Holder | Tensor):
                found.append((name, value))
            elif not isinstance(value, _SETTINGS):
                found += unpacked(name, value)
        return found

    def _members(self, in_functions: bool = True) -> list[_Member]:
        """This module's own tensors and direct submodules, perhaps with those that its functions hold."""
        members: list[_Member] = []
        for name, item in self._attributes():
            if isinstance(item, Holder | Tensor):
                adopt(item)  # it may have been put into a list since that was assigned
                members.append((name, item, True))
            elif isinstance(item, set | frozenset) and any(isinstance(p, Holder | Parameter) for p in item):
                raise TypeError(
                    f"`{name}` keeps layers in a set, whose order can change; use a list or a dict"
                )
            elif in_functions and callable(item):
                for inner_name, inner in _held_by(name, item):
                    if isinstance(inner, Tensor) or (isinstance(inner, Holder) and not inner._owns(item)):
                        adopt(inner)
                        members.append((inner_name, inner, False))
        return members

    def _owns(self, function: object) -> bool:
        """A function that refers back to the model around it does not make that model a part of a layer."""
        modules = [self, *(member for _, member, _ in self._walk(False) if isinstance(member, Holder))]
        return any(item is function for module in modules for _, item in module._attributes())

    def _walk(self, in_functions: bool = True, ancestors: tuple[Holder, ...] = ()) -> list[_Member]:
        found: list[_Member] = []
        ancestors = (self, *ancestors)
        for name, member, is_direct in self._members(in_functions):
            if isinstance(member, Tensor):
                found.append((name, member, is_direct))
            elif not is_among(member, ancestors):
                found.append((name, member, is_direct))
                for inner_name, inner, is_direct_inside in member._walk(in_functions, ancestors):
                    found.append((f"{name}.{inner_name}", inner, is_direct and is_direct_inside))
        return found

    def _descendants(self) -> list[tuple[str, Holder | Tensor]]:
        """Everything inside. What only a function holds comes last, so it moves no other's name or index."""
        found = self._walk()
        direct = [(name, member) for name, member, is_direct in found if is_direct]
        if len(direct) == len(found):
            return direct
        seen = {id(member) for _, member in direct}
        return direct + [(name, member) for name, member, _ in found if id(member) not in seen]


def is_among(item: object, others: tuple[object, ...]) -> bool:
    return id(item) in map(id, others)  # `in` would compare a dataclass's fields


def unpacked(name: str, item: object) -> Iterator[tuple[str, object]]:
    """`item`, or what it has at any depth of lists, tuples and dicts, with dotted names."""
    if (items := branches([*item] if isinstance(item, deque) else item)) is not None:
        for key, inner in items:
            yield from unpacked(f"{name}.{key}", inner)
    else:
        yield name, unwrapped(item)


def _held_by(name: str, function: object, callers: tuple[object, ...] = ()) -> Iterator[tuple[str, object]]:
    """What `function` keeps for its calls, and what the functions among that keep in turn."""
    if is_among(function, callers):  # a recursive function holds itself
        return
    for inner_name, inner in unpacked(name, _kept_by(function)):
        if inner is not None:
            yield inner_name, inner
            yield from _held_by(inner_name, inner, (*callers, function))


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
