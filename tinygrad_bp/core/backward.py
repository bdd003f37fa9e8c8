"""The backward pass: the chain rule, applied to one node after another.

A node's rules turn its gradient into a *share* for each parent, and a parent's gradient is the sum of its
shares. In `y = h * h + h` at h = 6, `+` sends h the share 1 and `*` sends it 6 twice, so h's gradient is 13.
"""

from collections.abc import Callable, Sequence

from .arrays import Array
from .errors import already_released
from .graph import Node, Order
from .memory import SMALL
from .shares import Patch, fitted

Shares = dict[int, Array]  # by the parent's position
Step = Callable[[Node, Array, Order, Array, Sequence[Array]], Shares]


def apply_rules(node: Node, g: Array, wanted: Order, out: Array, args: Sequence[Array]) -> Shares:
    """The shares of those parents that are `wanted`, given the node's gradient, value and arguments."""
    op, options = node.op, node.options
    assert op is not None
    shares = {}
    if op.joint_rule:
        needs = [parent in wanted for parent in node.parents]
        together = op.joint_rule(needs, g, out, *args, **options)
        for position, need in enumerate(needs):
            if need:
                shares[position] = together[position]
    else:
        for position, parent in enumerate(node.parents):
            if parent in wanted:
                rule = op.rules[position]
                shares[position] = rule(g, out, *args, **options) if rule else None
    return shares


def propagate(order: Order, seed: Array, step: Step = apply_rules, keep: bool = False) -> dict[Node, Array]:
    """Send `seed`, the gradient of the first node of `order`, back through it, and return the gradients.

    Large gradients of tensors that nobody holds are dropped once used, unless `keep` is set.
    """
    root = next(iter(order))
    grads = {root: seed}
    patches: dict[Node, list[Patch]] = {}  # shares for a few entries only, from indexing; skip these at first
    for node, goes_on in order.items():
        # Every user of this node came earlier in the order, so all its shares have arrived.
        if patches and node in patches:
            parts = patches.pop(node)
            grads[node] = parts[0].merge(parts, grads.get(node), node if goes_on else None)
        if not goes_on:
            continue
        if (g := grads.get(node)) is None:  # none of them had a share for it
            order[node] = False
            continue
        if node.released:
            raise already_released()

        for position, share in step(node, g, order, node.value, node.args).items():
            parent, arg = node.parents[position], node.args[position]
            assert parent is not None
            if getattr(share, "shape", None) != arg.shape or share.dtype is not arg.dtype:
                if isinstance(share, Patch):
                    share.send(parent, patches)
                    continue
                share = fitted(share, node, position)  # undo broadcasting, so that no rule has to
            # The chain rule's sum, which is micrograd's `+=`.
            grads[parent] = grads[parent] + share if parent in grads else share

        if g.size > SMALL and (isinstance(g, Patch) or (not keep and node.holder() is None)):
            del grads[node]
    return grads
