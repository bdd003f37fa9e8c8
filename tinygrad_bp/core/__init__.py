"""The engine. Read it in this order: graph, backward, op, tensor."""

from .arrays import Array
from .dispatch import supported_functions
from .modes import no_grad
from .op import op
from .tensor import Tensor

__all__ = ["Array", "Tensor", "no_grad", "op", "supported_functions"]
