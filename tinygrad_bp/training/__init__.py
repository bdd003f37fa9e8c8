"""`fit`: the mini-batch loop, with a progress bar, validation, a history and exact resuming."""

from .history import History
from .loop import fit
from .validation import Examples

__all__ = ["Examples", "History", "fit"]
