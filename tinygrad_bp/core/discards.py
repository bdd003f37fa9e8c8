"""What `where` or indexing discarded contributes exactly 0, although 0 × NaN is NaN.

The plain pass runs first. Only if it ends in NaN does a careful pass follow, which works out exactly
which entries were discarded, so that a real singularity still shows as NaN.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from .arrays import Array, Symbolic
from .backward import Shares, Step, apply_rules, propagate
from .graph import Forgotten, Node, Op, Order
from .modes import current_modes

# The output and arguments to hand to a node's rules.
Operands = Callable[[Node], tuple[Array, Sequence[Array]]]


def recorded(node: Node) -> tuple[Array, Sequence[Array]]:
    return node.value, node.args


@np.errstate(all="ignore")  # rules run on discarded entries too
def gradients(
    order: Order, seed: Array, operands: Operands = recorded, keep: bool = False, used: Array = None
) -> dict[Node, Array]:
    """A whole backward pass. `used` marks the root's entries that were not discarded further on."""
    step: Step = apply_rules
    if operands is not recorded:
        step = lambda node, g, wanted: apply_rules(node, g, wanted, *operands(node))  # noqa: E731
    modes = current_modes()
    if used is None:
        grads = propagate(order, seed, modes.watcher.watching(step) if modes.watcher else step, keep)
        if not may_discard(order) or not any_nan(grads[node] for node in order if not order[node]):
            return grads
        used = np.ones(seed.shape, bool)
    return propagate(order, seed, _careful_step(order, used, operands), keep)


def nesting_op(name: str, order: Order) -> Op:
    """An op for the whole graph `order`. Its option `backward(g, out, used)` runs that graph's pass."""

    def rule(needs: list[bool], g: Array, out: Array, *args: Array, backward: Any) -> Any:
        return backward(g, out, None)

    return Op(name, np.positive, joint_rule=rule, discards=may_discard(order), nests=True)


def may_discard(order: Order) -> bool:
    return any(node.op.discards for node, goes_on in order.items() if goes_on)  # type: ignore[union-attr]


def any_nan(arrays: Iterable[Array]) -> bool:
    """Whether there is a NaN. A symbol might be one."""
    for array in arrays:
        value: Array = getattr(array, "_value", array)
        # A sum of squares is the quickest pass that NumPy has, and is NaN only if a term is.
        if isinstance(value, Symbolic) or np.isnan((flat := value.ravel("K")).dot(flat)):
            return True
    return False


def _careful_step(order: Order, used: Array, operands: Operands) -> Step:
    # NaN as a dye: sent back through finite operands, it colours exactly the entries that matter.
    def dye_step(node: Node, dye: Array, wanted: Order) -> Shares:
        if node.op is not None and node.op.elementwise:
            return {i: dye for i, parent in enumerate(node.parents) if parent in wanted}
        return apply_rules(node, dye, wanted, _finite(node.value), [*map(_finite, node.args)])

    root = next(iter(order))
    dye = propagate(order, np.where(used, np.nan, 0).astype(root.value.dtype), dye_step, keep=True)

    def step(node: Node, g: Array, wanted: Order) -> Shares:
        assert node.op is not None
        out, args = operands(node)
        discarded = ~np.isnan(dye[node])
        if node.op.nests:  # it makes its own careful pass
            shares = dict(enumerate(node.options["backward"](g, out, ~discarded)))
            return {i: share for i, share in shares.items() if node.parents[i] in wanted}
        shares = apply_rules(node, g, wanted, out, args)
        if node.op.discards or not any_nan(shares.values()):
            return shares
        if node.op.elementwise:
            harmless, repairs = discarded, dict.fromkeys(shares, 0)
        else:  # entries mix, as in a matrix product, so compute again without the NaNs and infinities
            harmless = np.all(np.isfinite(node.value) | discarded)
            repairs = apply_rules(node, g, wanted, _finite(out), [*map(_finite, args)])
        return {i: np.where(np.isnan(share) & harmless, repairs[i], share) for i, share in shares.items()}

    return step


def _finite(value: Array) -> Array:
    is_float = hasattr(value, "dtype") and value.dtype.kind == "f"
    if not is_float or isinstance(getattr(value, "_value", value), Forgotten):
        return value
    return np.where(np.isfinite(value), value, 1)
