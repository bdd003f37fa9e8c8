"""Pictures of the graph, of the backward pass and of a small network's neurons, and worksheets."""

from .graph import draw
from .network import draw_network
from .picture import GraphvizMissing, Picture
from .steps import Steps, draw_backward
from .worksheets import Worksheet, worksheet

__all__ = [
    "GraphvizMissing",
    "Picture",
    "Steps",
    "Worksheet",
    "draw",
    "draw_backward",
    "draw_network",
    "worksheet",
]
