"""`jit` and `explain`: run the engine on symbols, and write down the NumPy calls that it makes."""

from .explanation import explain
from .program import jit

__all__ = ["explain", "jit"]
