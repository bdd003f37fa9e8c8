"""Releasing memory. A node that is done with keeps its small arrays, so that it can still be looked at."""

import ctypes
import os
import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy import ndarray

from .arrays import NUMBERS, StandIn
from .graph import Node

SMALL = 64  # numbers

# By default, glibc hands a training step's arrays back to the system, and the next step faults them in again.
# Thresholds that the user has set stay as they are.
_is_tuned = os.environ.keys() & {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES"}
if sys.platform == "linux" and not _is_tuned and hasattr(_libc := ctypes.CDLL(None), "mallopt"):
    _libc.mallopt(-3, 2**25)  # M_MMAP_THRESHOLD: arrays of up to 32 MiB lie on the heap
    _libc.mallopt(-1, 2**29)  # M_TRIM_THRESHOLD: which keeps up to 512 MiB free for the next ones


@dataclass(frozen=True, slots=True)
class Forgotten:
    """What is left of a large array that no rule needs any more."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]


forgotten = lru_cache(256)(Forgotten)


def release(node: Node, for_good: bool = True) -> None:
    """Free a node's large arrays. Unless that is `for_good`, its rules need only their shapes."""
    args = node.args
    if type(node.value) not in NUMBERS:
        node.value = _forget(node.value)
    for i, arg in enumerate(args):
        if type(arg) is ndarray:  # as `_forget` does, without its call
            if arg.size > SMALL:
                args[i] = forgotten(arg.shape, arg.dtype)
        elif type(arg) not in NUMBERS:
            args[i] = _forget(arg)
    if not for_good:
        return
    node.released = True
    if node.layer:
        release(node.layer)
    if node.options:
        node.options = {key: _forget(option) for key, option in node.options.items()}


def _forget(item: Any) -> Any:
    if type(item) is ndarray:
        return item if item.size <= SMALL else forgotten(item.shape, item.dtype)
    if type(item) in NUMBERS:
        return item
    if isinstance(item, StandIn):
        return forgotten(item.shape, item.dtype)
    if type(item) in (tuple, list):
        return tuple(map(_forget, item)) if len(item) <= SMALL else None
    return None if callable(item) else item  # a closure may hold arrays
