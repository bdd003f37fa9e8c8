"""What `tinygrad_bp.numpy` and `tinygrad_bp.scipy` both need in order to pass for their libraries."""

import sys
from collections.abc import Collection
from functools import wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from .core.dispatch import Function


def named_after(original: Function, ours: Function) -> Function:
    """`ours`, with the name and the manual of the library's function, and a home in which pickle finds it."""
    public_module = original.__module__.partition("._")[0]
    wraps(original, updated=())(ours).__module__ = f"tinygrad_bp.{public_module}"
    return ours


class Submodules:
    """Makes `import tinygrad_bp.scipy.optimize` give the very module `scipy.optimize`, at any depth."""

    def __init__(self, library: str, ours: Collection[str]) -> None:
        self.prefix, self.ours = f"tinygrad_bp.{library}.", ours

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_inside = name.startswith(self.prefix) and name.removeprefix(self.prefix) not in self.ours
        loader: Any = self
        return ModuleSpec(name, loader) if is_inside and find_spec(name.partition(".")[2]) else None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(module.__name__.partition(".")[2])
