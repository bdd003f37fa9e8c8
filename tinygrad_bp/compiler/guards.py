"""Guards: notice when anything that a traced function can reach has changed.

The walk follows closures, the globals and attributes that the code names, and all attributes of a module.
Tensors need no guard on their values, because they are inputs of the generated code.
"""

import inspect
import pickle
import random
import sys
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from operator import is_
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ..core import Op, StandIn, Tensor
from ..core.access import op_of, own_value
from ..core.dispatch import OTHER_UFUNCS
from ..core.user_ops import Shielded
from ..nn import Module
from ..nn.hooks import Hooks
from ..optim import Optimizer
from ..optim.groups import ParamGroup
from ..optim.lr_scheduler import LRScheduler
from ..random import generator
from ..trees import fingerprint
from .bytecode import asks_only_for_layout, globals_in, names_in, with_nested
from .source import is_name

_PACKAGES = {"jax", "matplotlib", "numpy", "pandas", "scipy", "tinygrad_bp", "torch"}
_LIBRARIES = sys.stdlib_module_names | _PACKAGES
_ATOMS = (type(None), int, float, complex, str, bytes, np.generic, np.dtype, np.ufunc)
_WRAPPED = ("__self__", "__func__", "__wrapped__", "func", "args", "keywords", "fget")
# A library's code reads these objects' attributes, so all are watched, whether users' code names them or not.
_READ_BY_LIBRARIES = (Module, Hooks, Optimizer, ParamGroup, LRScheduler, UserDict, UserList, ChainMap)
# Their closures never change.
_OUR_OPS = ("tinygrad_bp.core", "tinygrad_bp.ops", "tinygrad_bp.nn.functional", "tinygrad_bp.scipy")
_SHORT = 16  # items, up to which a container's are checked one by one

# Python code that must stay true, with a {0}, {1} and so on for each of the objects that follow it.
Condition = tuple[Any, ...]


class Guard:
    def __init__(self, roots: dict[str, Any]) -> None:
        self.roots = roots
        self.paths: dict[Tensor, str] = {}  # how the function reaches each tensor
        self.leak: str | None = None  # where it has stored a traced value
        self.conditions: list[Condition] = []
        self._lengths: list[tuple[Any, int]] = []
        self._arrays: dict[int, tuple[Any, set[str | None]]] = {}  # each with the names that lead to it
        self._generators: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._names = {"forward"}
        self._code: list[CodeType] = []
        self._owners: list[tuple[Any, str, set[str]]] = []
        self._pending = deque[tuple[Any, str, str | None]]((item, path, None) for path, item in roots.items())
        for ufunc, ours in OTHER_UFUNCS.items():
            if isinstance(op_of(ours).forward, Shielded):  # a user's rules, which any library call may reach
                self._watch(ufunc.__name__, None, ours, "{0}[{1}]", OTHER_UFUNCS, ufunc)
        while self._pending:
            while self._pending:
                self._visit(*self._pending.popleft())
            for owner in self._owners:  # each new function may name more attributes
                self._visit_named_attributes(*owner)
        self.conditions += [self._array_condition(*found) for found in self._arrays.values()]
        self._but_for_lengths = len(self.conditions)
        self.conditions += [(f"len({{0}}) == {length}", container) for container, length in self._lengths]

    def holds_but_for_appends(self) -> bool:
        """Appending to a log is like printing: it happens only while tracing, and changes no result."""
        try:
            return all(len(container) >= length for container, length in self._lengths) and all(
                _as_function(template, len(objects))(*objects)
                for template, *objects in self.conditions[: self._but_for_lengths]
            )
        except (AttributeError, LookupError, ValueError):
            return False

    def random_states(self) -> bytes:
        """The states of the global generators and of those that the function can reach."""
        known = [random, np.random.get_bit_generator(), generator()]  # type: ignore[attr-defined]
        return pickle.dumps([*map(_state, known + self._generators)])

    def _watch(self, path: str, name: str | None, value: Any, reading: str, *objects: Any) -> None:
        """`reading`, with `objects` put in, must go on giving `value`."""
        n = len(objects)
        parts = value if type(value) is tuple else [value]
        if all(type(part) in (int, float, str) for part in parts):  # an equal one does as well
            template = f"{reading} is {{{n}}} or {{{n + 1}}}({reading}, {{{n}}})"
            self.conditions.append((template, *objects, value, same))
        else:
            self.conditions.append((f"{reading} is {{{n}}}", *objects, value))
        self._pending.append((value, path, name))

    def _watch_attribute(self, owner: Any, name: str, path: str, is_named: bool = True) -> None:
        kind: Any = type(owner)
        is_descriptor = hasattr(type(getattr(kind, name, None)), "__get__")
        is_plain = kind.__getattribute__ is object.__getattribute__ and not is_descriptor and is_name(name)
        reading = (f"{{0}}.{name}", owner) if is_plain else ("{0}[{1}]", vars(owner), name)  # a dot is faster
        self._watch(f"{path}.{name}", name if is_named else None, vars(owner)[name], *reading)

    def _visit(self, item: Any, path: str, name: str | None) -> None:
        if isinstance(own_value(item) if isinstance(item, Tensor) else item, StandIn):
            self.leak = path
            return
        if id(item) in self._arrays:
            self._arrays[id(item)][1].add(name)
        if isinstance(item, _ATOMS) or id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, Tensor):
            self.paths[item] = path
        elif isinstance(item, np.random.Generator | np.random.RandomState | random.Random):
            self._generators.append(item)
        elif isinstance(item, FunctionType):
            self._visit_function(item, path)
        elif isinstance(item, Op):
            self._pending.extend((part, path, None) for part in (item.forward, *item.rules, item.joint_rule))
        elif isinstance(item, Shielded):
            self._pending.append((item.__wrapped__, path, None))
        elif isinstance(item, type | ModuleType):
            if not _is_library(item.__module__ if isinstance(item, type) else item.__name__):
                self._owners.append((item, path, set()))
                if isinstance(item, type):
                    self._pending.extend((base, path, None) for base in item.__bases__)
        elif hasattr(type(item), "__array__"):
            self._arrays[id(item)] = item, {name}
        else:
            self._visit_object(item, path)

    def _visit_function(self, function: FunctionType, path: str) -> None:
        scope = function.__globals__
        is_users = not _is_library(scope.get("__name__", ""))
        is_fixed = scope.get("__name__", "").startswith(_OUR_OPS)
        for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
            with suppress(ValueError):  # the variable is not assigned yet
                if is_fixed:
                    self._pending.append((cell.cell_contents, variable, None))
                else:
                    name = variable if is_users else None
                    self._watch(variable, name, cell.cell_contents, "{0}.cell_contents", cell)
        if is_users:
            names = names_in(function.__code__)
            self._names |= names
            self._code += with_nested(function.__code__)
            self._owners.append((function, path, set()))
            self.conditions.append(("{0}.__code__ is {1}", function, function.__code__))  # for %autoreload
            for attribute in ("__defaults__", "__kwdefaults__"):
                if (defaults := getattr(function, attribute)) is not None:
                    self._watch(path, None, defaults, f"{{0}}.{attribute}", function)
            read = names if names & {"globals", "eval"} else globals_in(function.__code__)
            for variable in sorted(read & scope.keys()):
                self._watch(variable, variable, scope[variable], "{0}[{1}]", scope, variable)
            self._pending.extend((sys.modules.get(name), name, None) for name in names)  # imports inside it

    def _visit_object(self, item: Any, path: str) -> None:
        if isinstance(item, _READ_BY_LIBRARIES):
            for name in vars(item):
                self._watch_attribute(item, name, path, is_named=not _is_library(type(item).__module__))
        else:
            self._visit_items(item, path)
            self._owners.append((item, path, set()))
        if hasattr(item, "__dict__") and not inspect.isroutine(item):
            self._lengths.append((vars(item), len(vars(item))))  # a new attribute may hide the class's
        if _is_library(type(item).__module__) and not isinstance(item, Module):  # a method, a partial, ...
            own = [n for n in _WRAPPED if hasattr(type(item), n) or n in getattr(item, "__dict__", ())]
            self._pending.extend((getattr(item, name, None), path, None) for name in own)
        self._pending.append((type(item), path, None))

    def _visit_items(self, item: Any, path: str) -> None:
        if not isinstance(item, dict | list | tuple | set | frozenset | deque | bytearray):
            return
        entries = [*(item.items() if isinstance(item, dict) else enumerate(item))]
        views: list[Any] = [item.keys(), item.values()] if isinstance(item, dict) else [item]
        if not isinstance(item, tuple | frozenset):
            self._lengths.append((item, len(item)))
            if type(item) is list and len(item) <= _SHORT:
                for i, value in entries:
                    self._watch(f"{path}.{i}", None, value, f"{{0}}[{i}]", item)
                return
            for live in views if item else ():
                self.conditions.append(("all(map({0}, {1}, {2}))", is_, live, [*live]))
        self._pending.extend((value, f"{path}.{key}", None) for key, value in entries)

    def _array_condition(self, item: Any, names: set[str | None]) -> Condition:
        array = np.asarray(item)
        is_hidden = None in names or self._names & {"getattr", "vars", "__dict__", "globals", "eval"}
        if item is array and not is_hidden and all(asks_only_for_layout(code, names) for code in self._code):
            return "{0}.shape == {1} and {0}.dtype == {2}", array, array.shape, array.dtype
        content = bytearray(array.tobytes("A"))
        return "{0}({1}, {2}, {3}, {4})", _is_unchanged, item, array.shape, array.dtype, content

    def _visit_named_attributes(self, owner: Any, path: str, done: set[str]) -> None:
        own = getattr(owner, "__dict__", {})
        kinds = () if _is_library(type(owner).__module__) else type(owner).__mro__
        slots = {n for kind in kinds for n, item in vars(kind).items() if type(item) is MemberDescriptorType}
        if isinstance(owner, type):  # it may come to override what it inherits
            inherited = {n for c in owner.__mro__[1:] if not _is_library(c.__module__) for n in vars(c)}
            for name in sorted((inherited & self._names) - own.keys() - done):
                done.add(name)
                self.conditions.append(("{0} not in {1}", name, own))
        by_any_name = self._names & {"getattr", "vars", "__dict__", "asdict"}
        for name in sorted((own.keys() | slots) - done):
            is_read_unnamed = callable(own.get(name)) if name.startswith("__") else by_any_name
            if name in self._names or is_read_unnamed:
                done.add(name)
                if name in slots:
                    value = getattr(owner, name, None)
                    self._watch(f"{path}.{name}", name, value, "getattr({0}, {1}, None)", owner, name)
                else:
                    self._watch_attribute(owner, name, path)


def _is_library(module_name: str) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def same(a: Any, b: Any) -> bool:
    return type(a) is type(b) and fingerprint(a) == fingerprint(b)


@cache
def _as_function(template: str, count: int) -> Callable[..., bool]:
    names = [f"x{i}" for i in range(count)]
    return eval(f"lambda {', '.join(names)}: {template.format(*names)}")  # type: ignore[no-any-return]


def _is_unchanged(item: Any, shape: tuple[int, ...], dtype: np.dtype[Any], content: Any) -> bool:
    array = np.asarray(item)
    if array.shape != shape or array.dtype != dtype:
        return False
    # A bytearray compares itself with any buffer, and makes no copy.
    is_one_block = array.flags.forc and dtype.kind in "biuf"
    return bool(content == (array.ravel("A").data if is_one_block else array.tobytes("A")))


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    if hasattr(generator, "getstate"):
        return hash(generator.getstate())
    return getattr(generator, "bit_generator", generator).state
