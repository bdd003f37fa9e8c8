"""Binary cross-entropy. Near 0 and 1, a probability has lost the digits that its gradient needs."""

from typing import Any

import numpy as np

from ...core import Array, Tensor, declare
from ...core.access import constant_of, node_of, op_of, value_of
from ...core.arrays import rarely
from ...core.shares import broadcasts, in_dtype, working_dtype
from ...core.tensor import wrap
from ...ops.activations import one_minus_sigmoid, sigmoid, sigmoid_op
from ...ops.elementwise import astype_op, copy_op, gate, nonzero_or_one
from ...ops.items import getitem
from ...ops.registry import cast, in_float32, tensor_for_tensor
from ...ops.shape import reshape_op, transpose_op
from ...primitives.bridges import refuse_any
from .losses import Reduction, matching, reduced

_ONLY_MOVE_ENTRIES = {*map(op_of, (reshape_op, transpose_op, getitem, copy_op, astype_op))}


def _check_probabilities(p: Array, what: str, advice: str = "") -> None:
    refuse_any(
        (p < 0) | (p > 1), ValueError, f"the {what} must lie between 0 and 1, but holds {{}}{advice}", p
    )


def _logs(p: Array) -> tuple[Array, Array]:
    """log p and log(1 − p), where log 0 counts as −100."""
    with np.errstate(divide="ignore"):
        return np.where(p == 0, -100, np.log(p)), np.where(p == 1, -100, np.log1p(-p))


def _losses(p: Array, t: Array, floor: Array, rest: Array) -> Array:
    log_p, log_not_p = _logs(p)
    return -t * log_p - (1 - t) * log_not_p


def _probability_rule(g: Array, out: Array, p: Array, t: Array, floor: Array, rest: Array) -> Array:
    """g (p − t) / (p (1 − p)), where rounding may have taken `floor` from p and `rest` from 1 − p."""
    return g * ((1 - t) / (1 - p + rest) - t / (p + floor))


def _losses_of_logits(z: Array, t: Array) -> Array:
    # A side whose weight is 0 counts 0, even if its logit is infinite.
    return np.where(z > 0, 1 - t, t) * np.where(t == (z > 0), 0, np.abs(z)) + np.log1p(np.exp(-np.abs(z)))


def _logit_rule(g: Array, out: Array, z: Array, t: Array) -> Array:
    return g * ((1 - t) * sigmoid(z) - t * one_minus_sigmoid(z))  # σ(z) − t, without cancelling


_of_probabilities = declare(
    _losses,
    _probability_rule,
    lambda g, out, p, t, floor, rest: -g * np.subtract(*_logs(p)),
    None,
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


def _logits_of(p: Array) -> tuple[Array, float] | None:
    """If p was just recorded as sigmoid(z): that z, and the least number that every dtype since can hold."""
    node, moves = node_of(p) if isinstance(p, Tensor) else None, []
    while node and node.op in _ONLY_MOVE_ENTRIES:
        moves.append(node)
        node = node.parents[0]
    if node is None or node.op is not op_of(sigmoid_op) or node.released or not node.parents[0]:
        return None
    z = wrap(node.args[0], node.parents[0], held=False)
    for move in reversed(moves):
        assert move.op is not None
        z = z if move.op is op_of(astype_op) else move.op.forward(z, **move.options)
    return z, max(float(np.finfo(step.value.dtype).tiny) for step in (node, *moves))


def _losses_of_sigmoid(p: Array, t: Array, z: Array, tiny: float) -> Array:
    """The logits tell exactly what rounding took."""
    exact = one_minus_sigmoid(value_of(z))
    saturated = (p < tiny**0.25) | (exact < tiny**0.25)
    rest = in_dtype(exact, p.dtype) - (1 - value_of(p))
    if not rarely(saturated):
        return _of_probabilities(p, t, 0, rest)
    # 1 / (p (1 − p)) would overflow before the sigmoid's rule could undo it.
    losses = _of_probabilities(
        np.where(saturated, value_of(p), p), t, saturated, np.where(saturated, 1, rest)
    )
    return _bypass(losses, z, value_of(t), saturated)


def _losses_of_rounded(p: Array, t: Array, dtype: np.dtype[Any]) -> Array:
    """Upper bounds on what rounding to `dtype` took keep the gradient of a sigmoid further back in range."""
    limits, is_certain = np.finfo(dtype), (p == 0) | (p == 1)
    least = p.dtype.type(max(limits.smallest_subnormal, np.finfo(p.dtype).tiny))
    rest = np.where(is_certain, max(float(limits.eps), 1e-12), p.dtype.type(limits.eps))
    floor = np.where(p == 0, rest, (p < limits.tiny) * least)  # a 0 may be what was left of 1 − q
    if rarely(right := (p == t) & is_certain):  # as in PyTorch, a right certainty has no slope
        p = np.where(right, value_of(p), p)
    return _of_probabilities(p, t, floor, rest)


def _factors(weight: Any, name: str, like: Array) -> Array:
    """`weight` in the dtype of `like`, which it must not stretch."""
    weight = cast(weight, like.dtype)
    if not broadcasts(weight.shape, like.shape):
        raise ValueError(
            f"`{name}` has the shape {weight.shape}, which does not fit the input's {like.shape}"
        )
    return weight


def _weighted(losses: Array, weight: Any) -> Array:
    return losses if weight is None else losses * _factors(weight, "weight", losses)


@tensor_for_tensor
def binary_cross_entropy(
    input: Any, target: Any, weight: Any = None, *, reduction: Reduction = "mean"
) -> Any:
    """−target · log input − (1 − target) · log(1 − input), from probabilities. log 0 counts as −100."""
    given, t = matching("binary_cross_entropy", input, target)
    _check_probabilities(given, "input", "; for raw scores, use binary_cross_entropy_with_logits")
    _check_probabilities(t, "target")
    p, source = in_dtype(given, working_dtype(given.dtype)), _logits_of(given)
    losses = _losses_of_sigmoid(p, t, *source) if source else _losses_of_rounded(p, t, given.dtype)
    return in_dtype(reduced(_weighted(losses, weight), reduction), np.result_type(given, t))


@tensor_for_tensor
@in_float32
def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: Reduction = "mean", pos_weight: Any = None
) -> Any:
    """`binary_cross_entropy(sigmoid(input), target)`, but exact where the sigmoid would round to 0 or 1.

    `pos_weight` multiplies the term of the positives, −target · log sigmoid(input).
    """
    z, t = matching("binary_cross_entropy_with_logits", input, target)
    _check_probabilities(t, "target")
    if pos_weight is None:
        return reduced(_weighted(_of_logits(z, t), weight), reduction)
    # Scaled to sum to 1, the two terms' factors are a target again.
    positive = t * _factors(constant_of(pos_weight, "using it as `pos_weight`"), "pos_weight", z)
    total = positive + (1 - t)
    return reduced(_weighted(total * _of_logits(z, positive / nonzero_or_one(total)), weight), reduction)
