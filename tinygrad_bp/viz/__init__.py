"""Pictures of the computation graph, of the backward pass and of a small network's neurons."""

from .graph import draw
from .network import draw_network
from .picture import GraphvizMissing, Picture
from .steps import Steps, draw_backward

__all__ = ["GraphvizMissing", "Picture", "Steps", "draw", "draw_backward", "draw_network"]
