"""Handing over to SciPy: the submodules that we lack, and calls that have nothing to record."""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from ..core import StandIn, Tensor
from ..core.dispatch import Function

OURS = ("linalg", "special", "stats")


class Submodules(Loader):
    """Makes `import tinygrad_bp.scipy.optimize` give the very module `scipy.optimize`, at any depth."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        rest = name.removeprefix("tinygrad_bp.scipy.")
        is_scipys = rest != name and rest not in OURS and find_spec(f"scipy.{rest}")
        return ModuleSpec(name, self) if is_scipys else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(module.__name__.removeprefix("tinygrad_bp."))


def is_plain(item: Any) -> bool:
    """Whether there is no tensor in it, and nothing that `jit` or `vmap` must follow."""
    return all(map(is_plain, item)) if type(item) in (tuple, list) else not isinstance(item, Tensor | StandIn)


def namesake(original: Function) -> Callable[[Function], Function]:
    """The decorated function serves tensors and stand-ins, and SciPy's `original` everything else."""

    def decorate(ours: Function) -> Function:
        @wraps(ours)
        def call(*args: Any, **options: Any) -> Any:
            return (original if is_plain((*args, *options.values())) else ours)(*args, **options)

        return call

    return decorate
