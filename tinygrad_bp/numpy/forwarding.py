"""How every name and submodule of NumPy's comes to be one of this package too."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from ..core.dispatch import DIFFERENTIABLE, PLAIN, Function, stacked_arguments
from ..forwarding import Submodules, named_after


def taking_lists(function: Function) -> Function:
    """NumPy looks for tensors among a function's arguments, but not inside lists."""

    def call(*args: Any, **options: Any) -> Any:
        args, options = stacked_arguments(function, args, options)
        return function(*args, **options)

    return named_after(function, call)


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


sys.meta_path.insert(0, Submodules("numpy", ours=["linalg"]))
