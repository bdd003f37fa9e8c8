"""Binary cross-entropy. Near 0 and 1, a probability has lost the digits that its gradient needs."""

from typing import Any

import numpy as np

from ...core import Array, Tensor, declare
from ...core.access import node_of, value_of
from ...core.arrays import rarely
from ...core.shares import in_dtype, working_dtype
from ...core.tensor import wrap
from ...core.user_ops import Shielded
from ...ops.activations import one_minus_sigmoid, sigmoid, sigmoid_op
from ...ops.elementwise import gate
from ...ops.registry import in_float32, tensor_for_tensor
from ...primitives.bridges import refuse_any
from .losses import Reduction, matching, reduced

_ONLY_MOVE_ENTRIES = ("reshape", "transpose", "getitem", "copy", "astype")


def _check_probabilities(p: Array, what: str, advice: str = "") -> None:
    refuse_any(
        (p < 0) | (p > 1), ValueError, f"the {what} must lie between 0 and 1, but holds {{}}{advice}", p
    )


def _logs(p: Array) -> tuple[Array, Array]:
    """log p and log(1 − p), where log 0 counts as −100."""
    with np.errstate(divide="ignore"):
        return np.where(p == 0, -100, np.log(p)), np.where(p == 1, -100, np.log1p(-p))


def _losses(p: Array, t: Array, rest: Array) -> Array:
    log_p, log_not_p = _logs(p)
    return -t * log_p - (1 - t) * log_not_p


def _probability_rule(g: Array, out: Array, p: Array, t: Array, rest: Array) -> Array:
    """g (p − t) / (p (1 − p)), where `rest` is what rounding may have taken from 1 − p."""
    tiny = np.finfo(p.dtype).tiny
    floor = np.where(p == 0, 1e-12, np.where(p < tiny, tiny, p.dtype.type(0)))
    return g * ((1 - t) / (1 - p + rest) - t / (p + floor))


def _losses_of_logits(z: Array, t: Array) -> Array:
    # A side whose weight is 0 counts 0, even if its logit is infinite.
    return np.where(z > 0, 1 - t, t) * np.where(t == (z > 0), 0, np.abs(z)) + np.log1p(np.exp(-np.abs(z)))


def _logit_rule(g: Array, out: Array, z: Array, t: Array) -> Array:
    return g * ((1 - t) * sigmoid(z) - t * one_minus_sigmoid(z))  # σ(z) − t, without cancelling


_of_probabilities = declare(
    _losses,
    _probability_rule,
    lambda g, out, p, t, rest: -g * np.subtract(*_logs(p)),
    None,
    name="binary_cross_entropy",
    elementwise=True,
)
_of_logits = declare(
    _losses_of_logits,
    _logit_rule,
    lambda g, out, z, t: -g * z,
    name="binary_cross_entropy_with_logits",
    elementwise=True,
)
# Adds nothing to the losses, but sends the gradient of the `saturated` ones straight to their logits.
_bypass = declare(
    lambda losses, z, t, saturated: losses,
    lambda g, out, losses, z, t, saturated: g,
    lambda g, out, losses, z, t, saturated: gate(_logit_rule(g, out, z, t), saturated),
    None,
    None,
    name="saturated_sigmoid",
    elementwise=True,
)


def _logits_of(p: Array) -> Array:
    """The z of p = sigmoid(z), if that is how p was just recorded, or else `None`."""
    node, moves = node_of(p) if isinstance(p, Tensor) else None, []
    while (
        node and node.op and node.op.name in _ONLY_MOVE_ENTRIES and not isinstance(node.op.forward, Shielded)
    ):
        moves.append(node)
        node = node.parents[0]
    if node is None or node.op is not vars(sigmoid_op)["op"] or node.released or not node.parents[0]:
        return None
    z = wrap(node.args[0], node.parents[0], held=False)
    for move in reversed(moves):
        assert move.op is not None
        z = z if move.op.name == "astype" else move.op.forward(z, **move.options)
    return z


@tensor_for_tensor
def binary_cross_entropy(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """−target · log input − (1 − target) · log(1 − input), from probabilities. log 0 counts as −100."""
    given, t = matching("binary_cross_entropy", input, target)
    _check_probabilities(given, "input", "; for raw scores, use binary_cross_entropy_with_logits")
    _check_probabilities(t, "target")
    p, z = in_dtype(given, working_dtype(given.dtype)), _logits_of(given)
    if z is None:  # an upper bound, which keeps the gradient of a sigmoid further back within ±1
        eps = p.dtype.type(np.finfo(given.dtype).eps)
        if rarely(right := (p == t) & ((p == 0) | (p == 1))):  # as in PyTorch, a right certainty has no slope
            p = np.where(right, value_of(p), p)
        losses = _of_probabilities(p, t, np.where(p == 1, max(eps, 1e-12), eps))
    else:
        exact, least = one_minus_sigmoid(value_of(z)), np.finfo(given.dtype).tiny ** 0.25
        saturated = (p < least) | (exact < least)
        rest = in_dtype(exact, p.dtype) - (1 - value_of(p))
        if rarely(saturated):  # 1 / (p (1 − p)) would overflow before the sigmoid's rule could undo it
            losses = _of_probabilities(np.where(saturated, value_of(p), p), t, np.where(saturated, 1, rest))
            losses = _bypass(losses, z, value_of(t), saturated)
        else:
            losses = _of_probabilities(p, t, rest)
    return in_dtype(reduced(losses, reduction), np.result_type(given, t))


@tensor_for_tensor
@in_float32
def binary_cross_entropy_with_logits(input: Any, target: Any, *, reduction: Reduction = "mean") -> Any:
    """`binary_cross_entropy(sigmoid(input), target)`, but exact where the sigmoid would round to 0 or 1."""
    z, t = matching("binary_cross_entropy_with_logits", input, target)
    _check_probabilities(t, "target")
    return reduced(_of_logits(z, t), reduction)
