"""Handwritten digits to train on, and mini-batches of any arrays."""

from .batching import batches
from .loaders import digits, mnist

__all__ = ["batches", "digits", "mnist"]
