"""One differentiation: its variables, its backward passes, and what of it the caller gets back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..core import Array, Tensor
from ..core.access import node_of, value_of
from ..core.arrays import as_array
from ..core.discards import gradients
from ..core.graph import Node, Op, Order, leading_to, next_serial, topological_order
from ..core.modes import Modes, current_modes, this_thread
from ..core.shares import in_dtype, seed_for
from ..core.tensor import wrap
from ..ops.registry import floating
from ..trees import tree_map

_VARIABLE = Op("variable", lambda x: x, (lambda g, out, x: g,), elementwise=True)
_ORIGINALS: WeakKeyDictionary[Node, Node] = WeakKeyDictionary()  # a variable → the leaf that it stands for


def as_tensors(node: Node) -> tuple[Array, Sequence[Array]]:
    """A node's output and arguments, back in the graph. Rules that get these record their own work."""
    args = [
        wrap(arg, parent, held=False) if parent is not None and parent.requires_grad else arg
        for parent, arg in zip(node.parents, node.args)
    ]
    return wrap(node.value, node, held=False), args


def weighted_sum(pairs: Iterable[tuple[Array, Array]], used: Sequence[Array] | None = None) -> Array:
    """A scalar whose gradient for each tensor is its weight. Where not `used`, an entry counts as discarded.

    The weights are not in the graph: were one computed from a tensor, a gradient would flow through it too.
    """
    total: Any = 0.0
    for i, (out, weight) in enumerate(pairs):
        if isinstance(out, Tensor) and out.requires_grad:
            op = Op("seed", np.positive, (partial(_times, weight),), elementwise=True)
            zeros = np.zeros_like(value_of(out))  # only the sum's gradient matters
            seeded: Any = wrap(zeros, Node(True, op, [node_of(out)], [value_of(out)], {}, zeros))
            total = total + (seeded if used is None else np.where(used[i], seeded, 0)).sum()
    return total


def _times(weight: Array, g: Array, out: Array, x: Array) -> Array:
    return g * weight


class Scope:
    def __init__(self) -> None:
        self.since = next_serial()  # older nodes belong to the caller
        self.caller_records = current_modes().recording
        self.originals: set[Node] = set()  # the caller's leaves that variables stand for
        self.unnested: Node | None = None  # a root that `gradient` found so, which saves `finish` a search

    def variable(self, leaf: Any) -> Tensor:
        """A fresh node for an argument, so that it is told apart from other uses of the same tensor."""
        if not isinstance(leaf, Tensor):
            value = floating(as_array(leaf, copy=True))
            return wrap(value, Node(True, _VARIABLE, [None], [value], {}, value))
        value = floating(value_of(leaf))
        parent = node_of(leaf) if leaf.requires_grad and self.caller_records else None
        node = Node(True, _VARIABLE, [parent], [value], {}, value)
        node.name = leaf.name
        if leaf.requires_grad:  # in `hessian`, it is itself a variable
            original = _ORIGINALS.get(node_of(leaf), node_of(leaf))
            if original.op is None:
                self.originals.add(original)
                _ORIGINALS[node] = original
        return wrap(value, node)

    def run(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        before = current_modes()  # as `using` does, in a third of its time
        this_thread.modes.set(Modes(recording=True, in_transform=True, interpreter=before.interpreter))
        try:
            return function(*args, **options)
        finally:
            this_thread.modes.set(before)

    def gradient(
        self, root: Any, variables: Sequence[Node], seed: Array = None, used: Array = None
    ) -> list[Array]:
        """The gradients of `root`: tensors if a derivative of them may follow, else arrays."""
        grads = {}
        if isinstance(root, Tensor) and (node := node_of(root)).requires_grad:
            value, order = value_of(root), topological_order(node, self.since)
            nested = self.is_nested(order)
            self.unnested = None if nested else node
            if order := leading_to(set(variables), order):
                seed = seed_for(value, None) if seed is None else seed
                grads = self.run(gradients, order, seed, as_tensors if nested else None, used=used)
        return [
            in_dtype(grads[v], v.value.dtype) if v in grads else np.zeros(v.value.shape, v.value.dtype)
            for v in variables
        ]

    def is_nested(self, order: Order) -> bool:
        """Whether the caller may go on to differentiate what comes out of this graph."""
        records = self.caller_records and current_modes().recording and not all(order.values())
        return records and any(not (goes_on or node.released) for node, goes_on in order.items())

    def finish(self, tree: Any, keep_graph: bool = False) -> Any:
        """Turn results into arrays of the caller's own, unless a gradient can still flow from them."""

        def finish(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                if (node := node_of(leaf)).requires_grad and (
                    keep_graph
                    or (node is not self.unnested and self.is_nested(topological_order(node, self.since)))
                ):
                    return leaf
                leaf = value_of(leaf)
            return np.copy(leaf) if isinstance(leaf, (np.ndarray, np.generic)) else leaf

        return tree_map(finish, tree)
