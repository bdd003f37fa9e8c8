"""Gradient checking. Only `check_gradients` and `strategies` need Hypothesis."""

from . import oracles
from .checker import gradcheck

__all__ = ["gradcheck", "oracles"]
