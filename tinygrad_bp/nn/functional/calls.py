"""What happens around a layer's call: noting it for drawings, and `inplace=True`."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from ...core import Array, StandIn, Tensor
from ...core.access import node_of, overwrite, value_of
from ...core.graph import Node, Op

F = TypeVar("F", bound=Callable[..., Any])


def drawn_whole(layer: F) -> F:
    """Note which layer a run of steps came from, so that a drawing can say `conv2d(x, weight)`."""
    declared = Op(layer.__name__.strip("_").removesuffix("_of_stack"), layer, joint_rule=layer)

    @wraps(layer)
    def call(*args: Any, **options: Any) -> Any:
        whole = Node(True, declared)  # made first, so the layer's own steps are the nodes newer than this
        out = layer(*args, **options)
        if isinstance(out, Tensor) and (last := node_of(out)).op is not None and last.serial > whole.serial:
            inputs = [x for x in (*args, *options.values()) if isinstance(x, Tensor | np.ndarray)]
            whole.parents = [node_of(x) if isinstance(x, Tensor) else None for x in inputs]
            whole.args = [value_of(x) if isinstance(x, Tensor) else x.copy() for x in inputs]
            last.layer = whole
        return out

    return call  # type: ignore[return-value]


def written_to(input: Any, result: Array) -> Array:
    """`input`, after it has taken the result's value."""
    if not isinstance(input, Tensor | np.ndarray | StandIn) or input.dtype != result.dtype:
        given = getattr(input, "dtype", type(input).__name__)
        raise TypeError(f"inplace=True needs a tensor or an ndarray of {result.dtype}, not {given}")
    if result is not input and isinstance(input, Tensor):
        overwrite(input, result)
    elif result is not input:
        input[...] = result
    return input
