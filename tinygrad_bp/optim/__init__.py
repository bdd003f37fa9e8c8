"""Optimisers, with PyTorch's names and defaults, and what is used beside them."""

from ..nn.utils import clip_grad_norm_
from . import lr_scheduler
from .lr_scheduler import cosine_decay
from .optimizer import Optimizer
from .updates import SGD, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop", "clip_grad_norm_", "cosine_decay", "lr_scheduler"]
