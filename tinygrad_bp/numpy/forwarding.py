"""How every name and submodule of NumPy's comes to be one of this package too."""

import sys
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from ..core.dispatch import DIFFERENTIABLE, PLAIN, Function, stacked_arguments


def namesake(original: Function, ours: Function) -> Function:
    """`ours`, with the name and the manual of NumPy's function, and a home in which pickle finds it."""
    wraps(original, updated=())(ours).__module__ = f"tinygrad_bp.{original.__module__}"
    return ours


def taking_lists(function: Function) -> Function:
    """NumPy looks for tensors among a function's arguments, but not inside lists."""

    def call(*args: Any, **options: Any) -> Any:
        args, options = stacked_arguments(function, args, options)
        return function(*args, **options)

    return namesake(function, call)


def forward(module_name: str, namespace: dict[str, Any]) -> None:
    """Let the module with this namespace find what it lacks in one of NumPy's."""
    module = import_module(module_name)

    def find(name: str) -> Any:
        if name == "__path__":  # Python would load NumPy's files a second time
            raise AttributeError(name)
        item = getattr(module, name)
        if item is np.linalg:
            item = import_module(".linalg", __package__)
        elif type(item) is type(np.sum) and (item in DIFFERENTIABLE or item in PLAIN):
            item = taking_lists(item)
        return namespace.setdefault(name, item)

    namespace.update(__getattr__=find, __dir__=lambda: dir(module))


class _Submodules:
    """Makes `import tinygrad_bp.numpy.random` give NumPy's own module, and so for all but `linalg`."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_inside = name.startswith("tinygrad_bp.numpy.") and name != "tinygrad_bp.numpy.linalg"
        loader: Any = self
        return ModuleSpec(name, loader) if is_inside and find_spec(name.partition(".")[2]) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(module.__name__.partition(".")[2])


sys.meta_path.insert(0, _Submodules())
