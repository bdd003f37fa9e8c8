"""Attention. The scores are by far its largest array, so scaling and masks are prepared on smaller ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array
from ...core.arrays import rarely
from ...core.shares import broadcasts
from ...ops.activations import softmax
from ...ops.elementwise import gate
from ...ops.registry import floating, in_float32, operand, tensor_for_tensor
from .basic import dropout
from .calls import drawn_whole


def as_offsets(mask: Any, blocking: bool, dtype: np.dtype[Any]) -> Array:
    """A mask as numbers to add to the scores: −∞ where a boolean one equals `blocking`."""
    mask = operand(mask)
    if mask.dtype.kind not in "bf":
        raise TypeError(
            f"an attention mask holds booleans, or floats to add to the scores, not {mask.dtype}; "
            "compare it, as in `mask == 1`"
        )
    if mask.dtype == bool:
        return np.where(mask == blocking, dtype.type(-np.inf), dtype.type(0))
    with np.errstate(over="ignore"):  # what is too negative for the dtype blocks all the same
        return mask.astype(dtype, copy=False)


@in_float32
def attention_weights(
    query: Array, key: Array, offsets: Sequence[Array], dropout_p: float, is_causal: bool, scale: float | None
) -> Array:
    """How much each query takes of each key's value. One that may see no key takes nothing."""
    scores = (query * float(query.shape[-1] ** -0.5 if scale is None else scale)) @ key.mT
    if is_causal:
        offsets = [*offsets, as_offsets(np.tri(*scores.shape[-2:], dtype=bool), False, scores.dtype)]
    if not offsets:
        return dropout(softmax(scores), dropout_p)
    mask: Array = sum(offsets[1:], offsets[0])
    if not mask.ndim or not broadcasts(mask.shape, scores.shape):
        raise ValueError(f"a mask of shape {mask.shape} does not fit the attention scores, {scores.shape}")
    if rarely(blind := (mask == -np.inf).all(axis=-1, keepdims=True)):
        return dropout(gate(softmax(scores + gate(mask, ~blind)), ~blind), dropout_p)
    return dropout(softmax(scores + mask), dropout_p)


@tensor_for_tensor
@drawn_whole
@in_float32
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    """softmax(scale · query @ key.mT + mask) @ value, on arrays of shape (..., length, features).

    A boolean `attn_mask` is True where a query may see a key. `scale` defaults to 1 / √features.
    """
    q, k, v = floating(query), floating(key), floating(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ValueError(
            "attention takes a query (..., L, E), a key (..., S, E) and a value (..., S, V), "
            f"not {q.shape}, {k.shape} and {v.shape}"
        )
    offsets = [] if attn_mask is None else [as_offsets(attn_mask, False, q.dtype)]
    return attention_weights(q, k, offsets, dropout_p, is_causal, scale) @ v
