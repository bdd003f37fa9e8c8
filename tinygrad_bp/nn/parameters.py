"""The kinds of tensor that a module trains or saves."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core import Tensor
from ..core.access import own_node
from ..core.modes import current_modes


class Parameter(Tensor):
    """A tensor that a module trains and saves. Set `requires_grad = False` to freeze it."""

    def __init__(
        self, data: Any, requires_grad: bool = True, dtype: DTypeLike | None = None, name: str | None = None
    ) -> None:
        super().__init__(data, requires_grad, dtype, name)


class Buffer(Tensor):
    """A tensor that a module saves but does not train."""


class Trainable(Tensor):
    """What a plain tensor that requires a gradient becomes in a module, so that frozen it is still saved."""


def is_parameter(tensor: Tensor) -> bool:
    return isinstance(tensor, Parameter) or (own_node(tensor).requires_grad and own_node(tensor).op is None)


def adopt(item: object) -> None:
    if type(item) is Tensor and is_parameter(item):
        item.__class__ = Trainable


def refuse_if_lost(name: str, old: object, new: object) -> None:
    """Raise if setting the attribute `name` to `new` would silently take a parameter out of training."""
    if isinstance(old, Parameter | Trainable) and _is_mere_data(new) and not current_modes().in_transform:
        raise TypeError(
            f"`{name}` is a parameter, and a plain or computed value in its place would not be trained "
            f"or saved; set its value with `.{name}.data = ...`, or assign an nn.Parameter"
        )
    if isinstance(new, Tensor):
        sources = [node for node in own_node(new).parents if node is not None and node.requires_grad]
        if sources and all(node.op is None and node.holder() is None for node in sources):
            raise TypeError(
                f"`{name}` is computed from a parameter that nothing keeps, so it would not be trained; "
                "scale the array first, as in nn.Parameter(0.01 * array)"
            )


def is_stored(tensor: Tensor) -> bool:
    return isinstance(tensor, Buffer | Trainable) or is_parameter(tensor)


def _is_mere_data(item: object) -> bool:
    if isinstance(item, Tensor):
        return not is_stored(item)
    return isinstance(item, np.ndarray | np.generic | list | float | int)
