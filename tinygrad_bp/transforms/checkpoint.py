"""Trading time for memory: forget a function's graph, and build it again when the gradient needs it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.discards import gradients, nesting_op, recorded
from ..core.graph import Forgotten, Node, next_serial, topological_order
from ..core.modes import current_modes, using
from ..core.tensor import wrap
from ..random import get_rng_state, set_rng_state
from ..trees import leaves, tree_map, with_leaves
from .scope import as_tensors
from .wrapping import in_place_of


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """A function like `f` that keeps only its inputs and outputs, and runs `f` again in the backward pass.

    The second run repeats the library's random draws. If its output differs, the backward pass raises.
    """

    def checkpointed(*args: Any, **options: Any) -> Any:
        if not current_modes().recording or current_modes().tracer:
            return f(*args, **options)
        saved, rng_state = tree_map(_saved, (args, options)), get_rng_state()

        def rerun() -> list[Any]:
            args, options = tree_map(_saved, saved)
            later_state = get_rng_state()
            set_rng_state(rng_state)
            try:
                with using(recording=True, replaying=True):
                    return leaves(f(*args, **options))
            finally:
                set_rng_state(later_state)

        since = next_serial()
        output = f(*args, **options)
        return with_leaves(output, [_summary(out, i, since, rerun) for i, out in enumerate(leaves(output))])

    return in_place_of(f, checkpointed, checkpoint)


def _saved(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return wrap(leaf._read(), leaf._node, held=False)
    return leaf.copy() if isinstance(leaf, np.ndarray) else leaf


def _summary(out: Any, position: int, since: int, rerun: Callable[[], list[Any]]) -> Any:
    """Replace the graph behind one output by a single node, whose parents are where that graph began."""
    if not isinstance(out, Tensor) or out._node.op is None or out._node.serial < since:
        return out
    value, order = out._read(), topological_order(out._node, since)
    inputs = {
        parent: Forgotten(arg.shape, arg.dtype)
        for node in order
        if order[node]
        for parent, arg in zip(node.parents, node.args)
        if parent in order and not order[parent]
    }
    backward = partial(_backward, rerun, position, value, [*inputs])
    node = Node(
        True, nesting_op("checkpoint", order), [*inputs], [*inputs.values()], {"backward": backward}, value
    )
    node.name = out.name
    summary = wrap(value, node)
    summary._base = next((base for base in out._bases() if base._node.serial < since), None)
    return summary


def _backward(
    rerun: Callable[[], list[Any]],
    position: int,
    value: Array,
    inputs: list[Node],
    g: Array,
    out: Array,
    used: Array,
) -> list[Array]:
    since = next_serial()
    again = rerun()[position]
    order = topological_order(again._node, since) if isinstance(again, Tensor) else {}
    same_inputs = set(inputs) == {node for node in order if not order[node]}
    if not same_inputs or not np.array_equal(again._read(), value, equal_nan=True):
        raise RuntimeError(
            "checkpoint: the function gave another result when it ran again. It must not use randomness "
            "of its own, and what it reads must not change before the backward pass"
        )
    grads = gradients(order, g, as_tensors if isinstance(out, Tensor) else recorded, used=used)
    return [grads[node] for node in inputs]
