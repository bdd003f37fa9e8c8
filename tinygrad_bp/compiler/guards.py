"""Guards: notice when anything that a traced function can reach has changed.

The walk follows closures, the globals and attributes that the code names, and all attributes of a module.
Tensors need no guard on their values, because they are inputs of the generated code.
"""

import dis
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from operator import call, is_
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ..core import Tensor
from ..core.arrays import Symbolic
from ..nn import Module

_LIBRARIES = sys.stdlib_module_names | {"numpy", "scipy", "tinygrad_bp"}
_ATOMS = (type(None), int, float, complex, str, bytes, np.generic, np.dtype, np.ufunc)
_WRAPPED = ("__self__", "__func__", "__wrapped__", "func", "args", "keywords", "fget")
_END = (object(),)  # between containers, so that an item cannot move from one to the next unseen


class Guard:
    def __init__(self, roots: dict[str, Any]) -> None:
        self.paths: dict[Tensor, str] = {}  # how the function reaches each tensor
        self.leak: str | None = None  # where it has stored a traced value
        self._reads: list[Callable[[], Any]] = []
        self._containers: list[Iterable[Any]] = []
        self._arrays: list[Any] = []
        self._generators: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._names = {"forward"}
        self._owners: list[tuple[Any, str, set[str]]] = []
        self._pending = deque((item, path) for path, item in roots.items())
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            for owner in self._owners:  # each new function may name more attributes
                self._visit_named_attributes(*owner)
        self._held = [[*container] for container in self._containers]
        self._live = [part for container in self._containers for part in (container, _END)]
        self._expected = [*self._current()]
        self._contents = [*map(_content, self._arrays)]

    def _current(self) -> Iterator[Any]:
        return chain(map(call, self._reads), chain.from_iterable(self._live), _END)

    def holds(self) -> bool:
        return all(map(is_, self._current(), self._expected)) and self._arrays_hold()

    def holds_but_for_appends(self) -> bool:
        """Appending to a log is like printing: it happens only while tracing, and changes no result."""
        return (
            all(map(is_, map(call, self._reads), self._expected))
            and all(all(map(is_, new, old)) for new, old in zip(self._containers, self._held))
            and all(len([*new]) >= len(old) for new, old in zip(self._containers, self._held))
            and self._arrays_hold()
        )

    def _arrays_hold(self) -> bool:
        return not self._arrays or [*map(_content, self._arrays)] == self._contents

    def random_states(self) -> str:
        """The states of the global generators and of those that the function can reach."""
        generators = [random, np.random.get_bit_generator(), *self._generators]  # type: ignore[attr-defined]
        return repr([_state(generator) for generator in generators])

    def _watch(self, path: str, read: Any, *args: Any) -> None:
        self._reads.append(partial(read, *args))
        self._pending.append((self._reads[-1](), path))

    def _visit(self, item: Any, path: str) -> None:
        if isinstance(item, _ATOMS) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item._value if isinstance(item, Tensor) else item, Symbolic):
            self.leak = path
        elif isinstance(item, Tensor):
            self.paths[item] = path
        elif isinstance(item, np.random.Generator | np.random.RandomState | random.Random):
            self._generators.append(item)
        elif isinstance(item, FunctionType):
            self._visit_function(item, path)
        elif isinstance(item, type | ModuleType):
            if not _is_library(item.__module__ if isinstance(item, type) else item.__name__):
                self._owners.append((item, path, set()))
                self._pending.extend((base, path) for base in getattr(item, "__bases__", ()))
        elif hasattr(type(item), "__array__"):
            self._arrays.append(item)
        else:
            self._visit_object(item, path)

    def _visit_function(self, function: FunctionType, path: str) -> None:
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            self._watch(name, _cell_contents, cell)
        if not _is_library(function.__globals__.get("__name__", "")):
            names = _names_in(function.__code__)
            self._names |= names
            self._owners.append((function, path, set()))
            for attribute in ("__defaults__", "__kwdefaults__"):
                self._watch(path, getattr, function, attribute)
            read = names if names & {"globals", "eval"} else _globals_in(function.__code__)
            for name in sorted(read & function.__globals__.keys()):
                self._watch(name, function.__globals__.get, name)
            self._pending.extend((sys.modules.get(name), name) for name in names)  # imports inside it

    def _visit_object(self, item: Any, path: str) -> None:
        entries = vars(item) if isinstance(item, Module) else item
        if isinstance(entries, dict):
            self._containers += [entries.keys(), entries.values()]
            self._pending.extend((value, f"{path}.{key}") for key, value in entries.items())
        elif isinstance(entries, list | tuple | set | frozenset | deque | bytearray):
            self._containers.append(entries)
            self._pending.extend((value, f"{path}.{i}") for i, value in enumerate(entries))
        if _is_library(type(item).__module__):  # a bound method, a partial, a property, ...
            self._pending.extend((getattr(item, name, None), path) for name in _WRAPPED)
        self._pending.append((type(item), path))
        if not isinstance(item, Module):
            self._owners.append((item, path, set()))
            if hasattr(item, "__dict__"):
                self._containers.append(vars(item).keys())  # a new attribute may hide the class's

    def _visit_named_attributes(self, owner: Any, path: str, done: set[str]) -> None:
        own = getattr(owner, "__dict__", {})
        slots = {
            n for c in type(owner).__mro__ for n, v in vars(c).items() if type(v) is MemberDescriptorType
        }
        slots = set() if _is_library(type(owner).__module__) else slots
        by_any_name = not self._names.isdisjoint(("getattr", "vars", "__dict__", "asdict"))
        for name in sorted((own.keys() | slots) - done):
            is_special = name.startswith("__")
            if (
                name in self._names
                or (by_any_name and not is_special)
                or (is_special and callable(own.get(name)))
            ):
                done.add(name)
                read = (getattr, owner, name, None) if name in slots else (own.get, name)
                self._watch(f"{path}.{name}", *read)


def _is_library(module_name: str) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _names_in(code: CodeType) -> set[str]:
    items = (item for part in _with_nested(code) for item in (*part.co_names, *part.co_consts))
    return {item for item in items if isinstance(item, str)}


def _globals_in(code: CodeType) -> set[str]:
    """Not attributes: `self.loss` must not make the training loop's global `loss` count as captured."""
    instructions = chain.from_iterable(map(dis.get_instructions, _with_nested(code)))
    return {i.argval for i in instructions if i.opname.endswith(("_GLOBAL", "_NAME"))}


def _cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable is not assigned yet
        return None


def _content(item: Any) -> tuple[Any, ...]:
    array = np.asarray(item)
    return array.shape, array.dtype, array.tobytes()


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if hasattr(generator, "getstate"):
        return hash(generator.getstate())
    return getattr(generator, "bit_generator", generator).state
