"""Walking a graph: `tensor.node` shows what was recorded, and lets nothing be changed."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import Array, StandIn, Value, read_only
from .discards import gradients
from .errors import already_released, no_gradient
from .graph import Node, Op, topological_order
from .memory import Forgotten
from .modes import using
from .shares import seed_for

if TYPE_CHECKING:
    from .tensor import Tensor


class NodeView:
    """One step of a graph. Two views of the same step are equal."""

    def __init__(self, node: Node, value: Array = None) -> None:
        # A leaf's node holds no value, and neither does that of an assignment to a large array.
        lacks_it = node.op is None or (isinstance(node.value, Forgotten) and not node.released)
        self._node, self._value = node, value if lacks_it else None

    @property
    def op(self) -> Op | None:
        """What ran here, with its `name`, `forward` and `rules`. A leaf or a constant has none."""
        return self._node.op

    @cached_property
    def parents(self) -> tuple[NodeView | None, ...]:
        """The nodes of the op's inputs, with `None` for a plain array or number."""
        return tuple(
            NodeView(parent, arg) if parent else None
            for parent, arg in zip(self._node.parents, self._node.args)
        )

    @cached_property
    def args(self) -> tuple[Array, ...]:
        """The values of the op's inputs."""
        return tuple(map(_shown, self._node.args))

    @property
    def options(self) -> Mapping[str, Any]:
        """The op's keyword arguments."""
        return dict(_shown(self._node.options))

    @property
    def value(self) -> Array:
        """The result. Of a large one that `backward()` has released, only `shape` and `dtype` are left."""
        return _shown(self._node.value if self._value is None else self._value)

    @property
    def grad(self) -> Value | None:
        """The gradient from the latest `backward()`, if it is small or the graph was retained."""
        grad = _shown(self._node.grad)
        return None if isinstance(grad, Forgotten) else grad

    @property
    def name(self) -> str | None:
        """The tensor's name."""
        return self._node.name

    @property
    def requires_grad(self) -> bool:
        """Whether a gradient flows to here."""
        return self._node.requires_grad

    @property
    def released(self) -> bool:
        """Whether a `backward()` has freed its large arrays."""
        return self._node.released

    @property
    def tensor(self) -> Tensor | None:
        """The tensor that stands for this node, if anyone still holds it."""
        return self._node.holder()

    @property
    def layer(self) -> NodeView | None:
        """If this is the last step of a layer such as `conv2d`, that layer's call as one step."""
        return NodeView(self._node.layer) if self._node.layer else None

    @property
    def rules(self) -> tuple[Callable[[Array], Value] | None, ...]:
        """For each parent that requires a gradient, a function from this node's gradient to its share."""
        return tuple(
            partial(self._share, position) if parent and parent.requires_grad else None
            for position, parent in enumerate(self._node.parents)
        )

    def _share(self, position: int, g: Array) -> Value:
        node, receiver = _copy(self._node, []), Node(True)
        node.parents = [receiver if i == position else None for i in range(len(node.args))]
        seed = np.array(g, node.value.dtype)
        return np.array(gradients({node: True, receiver: False}, seed)[receiver])

    def order(self, since: NodeView | None = None) -> list[NodeView]:
        """This node and all before it that require a gradient, each before its parents: the backward order.

        With `since`, only the steps that are newer than that one.
        """
        order = topological_order(self._node, since._node.serial + 1 if since else 0)
        values = {parent: arg for node in order for parent, arg in zip(node.parents, node.args)}
        values[self._node] = self._value
        return [NodeView(node, values[node]) for node, is_step in order.items() if is_step or not since]

    def replay(self, steps: Collection[NodeView], grad: Array = None) -> dict[NodeView, Value]:
        """The gradients after a backward pass from here through `steps` alone. It changes nothing."""
        if not self.requires_grad:
            raise no_gradient()
        through = {step._node for step in steps}
        reached = {self._node, *(p for node in through for p in node.parents if p and p.requires_grad)}
        copies: dict[Node | None, Node] = {}
        for node in sorted(reached, key=lambda node: node.serial):
            parents = [copies.get(parent) for parent in node.parents]
            copies[node] = _copy(node, parents) if node in through and node.op else Node(True)
        order = {copy: copy.op is not None for copy in reversed(copies.values())}
        seed = seed_for(self.value, grad)
        try:
            with using(interpreter=None):
                grads = gradients(order, seed, keep=True)
        except (TypeError, IndexError, AttributeError):
            if any(node.released for node in through):  # an option is gone, such as a large index
                raise already_released() from None
            raise
        return {NodeView(n): _shown(grads[copy]) for n, copy in copies.items() if n and copy in grads}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeView) and other._node is self._node

    def __hash__(self) -> int:
        return hash(self._node)

    def __repr__(self) -> str:
        kind = self.op.name if self.op else "leaf" if self.requires_grad else "constant"
        return f"<node {self.name}: {kind}>" if self.name else f"<node: {kind}>"


def _copy(node: Node, parents: list[Node | None]) -> Node:
    """A node whose rules may run again."""
    if node.released and any(isinstance(array, Forgotten) for array in (node.value, *node.args)):
        raise already_released()
    return Node(True, node.op, parents, node.args, node.options, node.value)


def _shown(item: Any) -> Any:
    if type(item) in (tuple, list, deque):
        return type(item)(map(_shown, item))
    if type(item) is dict:
        return {key: _shown(part) for key, part in item.items()}
    return Forgotten(item.shape, item.dtype) if isinstance(item, StandIn) else read_only(item)
