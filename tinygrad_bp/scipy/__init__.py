"""SciPy, with differentiable namesakes in `special`, `stats` and `linalg`. All other names are its own."""

import sys
from importlib import import_module
from typing import Any

import scipy

from ..forwarding import Submodules

_OURS = ("linalg", "special", "stats")

sys.meta_path.insert(0, Submodules("scipy", _OURS))
__dir__ = scipy.__dir__


def __getattr__(name: str) -> Any:
    return import_module(f".{name}", __name__) if name in _OURS else getattr(scipy, name)
