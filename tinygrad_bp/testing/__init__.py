"""Gradient checking. The searches and `strategies` need Hypothesis, so they load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import oracles
from .checker import gradcheck
from .results import Inconclusive, Report, Result, WrongGradient

if TYPE_CHECKING:
    from . import strategies
    from .properties import check_gradients, check_layer

__all__ = [
    "Inconclusive",
    "Report",
    "Result",
    "WrongGradient",
    "check_gradients",
    "check_layer",
    "gradcheck",
    "oracles",
    "strategies",
]

if not TYPE_CHECKING:  # a type checker would take any misspelt name for valid

    def __getattr__(name: str) -> Any:
        if name == "strategies":
            return import_module(".strategies", __name__)
        if name in ("check_gradients", "check_layer"):
            return getattr(import_module(".properties", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
