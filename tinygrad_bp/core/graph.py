"""The computation graph: what an op is, what one use of it records, and the order to walk back in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from .arrays import Array, Value

if TYPE_CHECKING:
    from .tensor import Tensor

Options = dict[str, Any]
Rule = Callable[..., Array]

next_serial = count().__next__  # numbers the nodes as they are made


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    """A forward function, and for each input a rule that gives that input's gradient.

    Multiplication is `Op("multiply", np.multiply, [lambda g, out, a, b: g * b, lambda g, out, a, b: g * a])`,
    where `g` is the gradient of the output. `tb.op` explains the other fields.
    """

    name: str
    forward: Callable[..., Array]
    rules: Sequence[Rule | None] = ()
    joint_rule: Callable[..., Sequence[Array]] | None = None
    elementwise: bool = False
    discards: bool = False
    hint: str = ""
    careful_rule: Callable[..., Sequence[Array]] | None = None  # see discards.py
    is_graph: bool = False  # it stands for many ops, which are hidden


def nobody() -> None:
    return None


class Node:
    """One use of an op. Edges point only at earlier nodes, so there are no cycles.

    micrograd's `Value` is split in two: a `Tensor` is what you hold, and a `Node` is what the graph keeps.
    A node without an op is a leaf if it requires a gradient, and a constant otherwise.
    """

    __slots__ = (
        "args", "grad", "holder", "layer", "name", "op", "options", "parents", "released", "requires_grad",
        "serial", "value", "__weakref__",
    )  # fmt: skip

    def __init__(
        self,
        requires_grad: bool,
        op: Op | None = None,
        parents: Sequence[Node | None] = (),  # None stands for a plain array or number
        args: list[Array] = [],  # noqa: B006 (nothing to write to)
        options: Options = {},  # noqa: B006 (never written to)
        value: Array = None,
    ) -> None:
        self.requires_grad = requires_grad
        self.op = op
        self.parents = parents
        self.args = args  # the parents' values when the op ran
        self.options = options
        self.value = value
        self.serial = next_serial()
        self.holder: Callable[[], Tensor | None] = nobody  # gives its tensor, or None if that is gone
        self.released = False  # a backward pass has freed its arrays
        self.name: str | None = None
        self.grad: Value | None = None  # from the latest pass, for drawings
        self.layer: Node | None = None  # the call of a layer that ends in this node, as one step


# The nodes of a backward pass, each before its parents, and for each whether to apply its rules (True)
# or only to collect its gradient (False).
Order = dict[Node, bool]


def topological_order(root: Node, since: int = 0) -> Order:
    """The nodes that `root` depends on and that require a gradient.

    A node is always made after its parents, so newest first is a topological order.
    For `tb.grad`, the search stops at the nodes that are older than the serial number `since`.
    """
    found, seen = [root], {root}
    for node in found:  # the list grows as we walk it
        if node.serial >= since:
            for parent in node.parents:
                if parent is not None and parent.requires_grad and parent not in seen:
                    seen.add(parent)
                    found.append(parent)
    found.sort(key=attrgetter("serial"), reverse=True)
    return {node: node.op is not None and node.serial >= since for node in found}


def leading_to(targets: Collection[Node], order: Order) -> Order:
    """For `tb.grad`: the part of `order` through which a gradient can reach one of `targets`."""
    useful = set(targets)
    for node in reversed(order):
        if order[node] and not useful.isdisjoint(node.parents):
            useful.add(node)
    return {node: node not in targets for node in order if node in useful}
