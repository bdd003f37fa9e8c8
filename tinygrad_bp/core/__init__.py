"""The engine. The whole idea is in five files: graph, record, backward, tensor and modes.

Each of the others takes one concern off them, and says at its top which.
"""

from .arrays import Array, StandIn, Value
from .dispatch import supported_functions
from .graph import Node, Op
from .record import declare
from .switches import no_grad
from .tensor import Tensor
from .user_ops import op
from .walk import NodeView

__all__ = [
    "Array", "Node", "NodeView", "Op", "StandIn", "Tensor", "Value", "declare", "no_grad", "op",
    "supported_functions",
]  # fmt: skip
