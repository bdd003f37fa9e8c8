"""Choosing between native loops and generated NumPy."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from .instructions import Function
from .numpy_code import compile_to_numpy

NAMES = ("native", "generic", "numpy")


@dataclass(eq=False)
class Compiled:
    run: Callable[..., Any]  # from the function's inputs to a list of its results
    in_numpy: list[str]  # the calls that native code leaves to NumPy


Backend = Callable[[Function], Compiled]


def backend_name(wish: str | None) -> str:
    name = wish or os.environ.get("TINYGRAD_BP_BACKEND") or ("native" if find_spec("llvmlite") else "numpy")
    if name not in NAMES:
        raise ValueError(f"jit's back end must be one of {', '.join(NAMES)}, not {name!r}")
    if name != "numpy" and not find_spec("llvmlite"):
        raise ModuleNotFoundError(f"the back end {name!r} needs llvmlite; install the extra `fast`")
    return name


def backend_for(name: str) -> Backend:
    if name == "numpy":
        return lambda function: Compiled(compile_to_numpy(function), ["everything"])
    from .native import compile_to_native

    return lambda function: Compiled(*compile_to_native(function, generic=name == "generic"))
