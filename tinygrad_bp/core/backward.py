"""The backward pass: the chain rule, applied to one node after another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arrays import Array
from .graph import SMALL, Node, Order

# Given a node, its gradient and the nodes that want one: each such parent's share, by its position.
Shares = dict[int, Array]
Step = Callable[[Node, Array, Order], Shares]


@dataclass(slots=True)
class Patch:
    """A share that is zero outside `index`. Merging these once keeps `for row in t` linear in time."""

    index: Any
    grad: Array
    like: Array
    merge: Callable[[list["Patch"]], Array]


def apply_rules(node: Node, g: Array, wanted: Order, out: Array = None, args: Any = None) -> Shares:
    """The plain `Step`. Other steps pass their own `out` and `args`, such as tensors."""
    op = node.op
    assert op is not None
    if args is None:
        out, args = node.value, node.args
    if op.joint_rule:
        needs = [parent in wanted for parent in node.parents]
        together = op.joint_rule(needs, g, out, *args, **node.options)
    shares = {}
    for position, parent in enumerate(node.parents):
        if parent in wanted and op.joint_rule:
            shares[position] = together[position]
        elif parent in wanted:
            rule = op.rules[position]
            shares[position] = rule and rule(g, out, *args, **node.options)
    return shares


def propagate(order: Order, seed: Array, step: Step = apply_rules, keep: bool = False) -> dict[Node, Array]:
    """Send `seed` back from the first node of `order`, and return the gradients.

    Large gradients of tensors that nobody holds are dropped once used, unless `keep` is set.
    """
    grads = {next(iter(order)): seed}
    patches: dict[Node, list[Patch]] = {}
    for node, goes_on in order.items():
        if patches and node in patches:
            parts = patches.pop(node)
            merged = parts[0].merge(parts)
            grads[node] = grads[node] + merged if node in grads else merged
        if not goes_on:
            continue
        if node.released:
            raise RuntimeError(
                "an earlier backward() released this graph; pass retain_graph=True to that call, "
                "or use .detach() on a tensor that is carried over from an earlier step. "
                "To update a weight, write `w.data -= step`, not `w = w - step`"
            )
        g = grads[node]
        for position, share in step(node, g, order).items():
            parent: Any = node.parents[position]
            arg = node.args[position]
            if type(share) is Patch:
                patches.setdefault(parent, []).append(share)
                continue
            if getattr(share, "shape", None) != arg.shape or share.dtype is not arg.dtype:
                share = _conform(share, node, position)
            # Gradients add up where a node is used more than once.
            grads[parent] = grads[parent] + share if parent in grads else share
        if g.size > SMALL and not keep and node.holder() is None:
            del grads[node]
    return grads


def _conform(share: Array, node: Node, position: int) -> Array:
    """Undo broadcasting and dtype promotion, so that no rule has to."""
    arg = node.args[position]
    if type(share) in (int, float):
        share = np.asarray(share)
    shape, out_shape = getattr(share, "shape", None), node.value.shape
    if shape == out_shape and shape[1:] == arg.shape != shape:  # the usual case: a bias, added to each row
        share = share.sum(axis=0)
    elif shape != arg.shape:
        batched = len(arg.shape) >= 2 and shape == out_shape[:-2] + arg.shape[-2:]
        if shape is None or not (shape == out_shape or batched) or not _broadcasts(arg.shape, shape):
            raise _bad_share(node, position, f"shape {shape}" if shape is not None else repr(share))
        share = sum_to(share, arg.shape)
    if share.dtype.kind == "c":
        raise _bad_share(node, position, "complex numbers")
    return share if share.dtype == arg.dtype else share.astype(arg.dtype)


def _broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    return len(small) <= len(large) and all(n in (1, m) for n, m in zip(small[::-1], large[::-1]))


def _bad_share(node: Node, position: int, got: str) -> ValueError:
    assert node.op is not None
    return ValueError(
        f"the rule of op `{node.op.name}` for argument {position} gave {got}; it must return an array "
        f"of the argument's shape {node.args[position].shape}, or the output's if the op broadcasts it"
    )


def sum_to(g: Array, shape: tuple[int, ...]) -> Array:
    """Sum over the axes that broadcasting added to, or stretched in, an array of this shape."""
    added = g.ndim - len(shape)
    stretched = [added + i for i, n in enumerate(shape) if n == 1 and i >= -added and g.shape[added + i] != 1]
    if axes := (*range(added), *stretched):
        g = g.sum(axis=axes)
    return g if g.shape == shape else g.reshape(shape)
