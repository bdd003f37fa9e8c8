"""One differentiation: its variables, its backward passes, and what of it the caller gets back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.discards import gradients, recorded
from ..core.graph import Node, Op, Order, leading_to, next_serial, topological_order
from ..core.modes import current_modes, using
from ..core.tensor import wrap
from ..ops.registry import floating
from ..trees import tree_map

_VARIABLE = Op("variable", lambda x: x, [lambda g, out, x: g], elementwise=True)


def as_tensors(node: Node) -> tuple[Array, Sequence[Array]]:
    """A node's output and arguments, back in the graph. Rules that get these record their own work."""
    args = [
        wrap(arg, parent, held=False) if parent is not None and parent.requires_grad else arg
        for parent, arg in zip(node.parents, node.args)
    ]
    return wrap(node.value, node, held=False), args


class Scope:
    def __init__(self) -> None:
        self.since = next_serial()  # older nodes belong to the caller
        self.caller_records = current_modes().recording
        self.originals: set[Node] = set()  # the caller's leaves that variables stand for

    def variable(self, leaf: Any) -> Tensor:
        """A fresh node for an argument, so that it is told apart from other uses of the same tensor."""
        if tracer := current_modes().tracer:
            leaf = tracer.stand_in(leaf)
        source = leaf if isinstance(leaf, Tensor) else Tensor(leaf)
        value = floating(source._read())
        parent = source._node if source.requires_grad and self.caller_records else None
        node = Node(True, _VARIABLE, [parent], [value], {}, value)
        node.name = source.name
        if source.requires_grad and source._node.op is None:
            self.originals.add(source._node)
        return wrap(value, node)

    def run(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with using(recording=True, in_transform=True):
            return function(*args, **options)

    def gradient(self, scalar: Any, variables: Sequence[Node]) -> list[Array]:
        """The gradients of a scalar: tensors if a derivative of them may follow, else arrays."""
        grads = {}
        if isinstance(scalar, Tensor) and scalar.requires_grad:
            value = scalar._read()
            order = topological_order(scalar._node, self.since)
            nested = self._reaches_caller(order)
            if order := leading_to(set(variables), order):
                seed = np.ones(value.shape, value.dtype)[()]
                grads = self.run(gradients, order, seed, as_tensors if nested else recorded)
        return [grads[v] if v in grads else np.zeros(v.args[0].shape, v.args[0].dtype) for v in variables]

    def _reaches_caller(self, order: Order) -> bool:
        records = self.caller_records and current_modes().recording
        return records and any(not (goes_on or node.released) for node, goes_on in order.items())

    def finish(self, tree: Any, keep_graph: bool = False) -> Any:
        """Turn results into arrays of the caller's own, unless a gradient can still flow from them."""

        def finish(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                if leaf.requires_grad and (
                    keep_graph or self._reaches_caller(topological_order(leaf._node, self.since))
                ):
                    return leaf
                leaf = leaf._read()
            return np.array(leaf) if issubclass(type(leaf), np.ndarray | np.generic) else leaf

        return tree_map(finish, tree)
