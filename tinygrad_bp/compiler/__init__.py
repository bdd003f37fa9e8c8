"""`jit` and `explain`: run the engine on symbols, and turn what they note down into code."""

from .explanation import explain
from .jitting import JitReport, jit, jit_report

__all__ = ["JitReport", "explain", "jit", "jit_report"]
