"""Gradient checking. Only `check_gradients` and `strategies` need Hypothesis, so they load on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import oracles
from .checker import Inconclusive, Report, WrongGradient, gradcheck

if TYPE_CHECKING:
    from . import strategies
    from .properties import check_gradients

__all__ = ["Inconclusive", "Report", "WrongGradient", "check_gradients", "gradcheck", "oracles", "strategies"]

if not TYPE_CHECKING:  # a type checker would take any misspelt name for valid

    def __getattr__(name: str) -> Any:
        if name == "strategies":
            return import_module(".strategies", __name__)
        if name == "check_gradients":
            return import_module(".properties", __name__).check_gradients
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
