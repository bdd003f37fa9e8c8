"""Attention with several heads."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..core import Array, Tensor
from ..ops.registry import floating
from . import functional as F
from .functional.attention import as_offsets, attention_weights
from .init import xavier_uniform_, zeros_
from .layers import Linear
from .module import Module, Parameter


class MultiheadAttention(Module):
    """Project the queries, keys and values, attend in each head's part of them, and project the result.

    It returns the output and the attention weights. Its boolean masks are True where attention is blocked.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: DTypeLike = np.float32,
    ) -> None:
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"`embed_dim` must be a positive multiple of {num_heads} heads, not {embed_dim}")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if n is None else n for n in (kdim, vdim))
        self.dropout, self.batch_first = dropout, batch_first

        def weight(*shape: int) -> Parameter:
            return xavier_uniform_(Parameter(np.zeros(shape, dtype)))

        is_packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = weight(3 * embed_dim, embed_dim) if is_packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if is_packed else weight(embed_dim, n) for n in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = Parameter(np.zeros(3 * embed_dim, dtype)) if bias else None
        self.out_proj = Linear(embed_dim, embed_dim, bias, dtype=dtype)
        if self.out_proj.bias is not None:
            zeros_(self.out_proj.bias)

    def _heads(self, inputs: list[Array], time: int) -> list[Array]:
        """The projected query, key and value, each (batch, heads, length, head_dim)."""
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if self.in_proj_weight is None else np.split(self.in_proj_weight, 3)
        biases = [None] * 3 if self.in_proj_bias is None else np.split(self.in_proj_bias, 3)
        projected: list[Array] = [*map(F.linear, inputs, weights, biases)]
        return [
            np.moveaxis(x.reshape(*x.shape[:-1], self.num_heads, self.head_dim), time, -2) for x in projected
        ]

    def forward(
        self,
        query: ArrayLike | Tensor,
        key: ArrayLike | Tensor,
        value: ArrayLike | Tensor,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Any]:
        q, k, v = inputs = [*map(floating, (query, key, value))]
        time, widths = int(self.batch_first and q.ndim == 3), [self.embed_dim, self.kdim, self.vdim]
        batches = {x.shape[:time] + x.shape[time + 1 : -1] for x in inputs}
        fits = all(x.ndim in (2, 3) and x.shape[-1] == width for x, width in zip(inputs, widths))
        if not fits or len(batches) > 1 or k.shape[:-1] != v.shape[:-1]:
            axes = "batch, length" if self.batch_first else "length, batch"
            raise ValueError(
                f"MultiheadAttention takes a query, key and value of shape ({axes}, features) with {widths} "
                f"features, one batch and as many values as keys, not {q.shape}, {k.shape} and {v.shape}"
            )
        q, k, v = self._heads(inputs, time)
        offsets = _offsets(attn_mask, key_padding_mask, (*q.shape[:-1], k.shape[-2]), q.dtype)
        weights = attention_weights(q, k, offsets, self.dropout if self.training else 0, is_causal, None)
        out = self.out_proj(np.moveaxis(weights @ v, -2, time).reshape(inputs[0].shape))
        if not need_weights:
            return out, None
        return out, weights.mean(axis=-3) if average_attn_weights else weights


def _offsets(
    attn_mask: Any, key_padding_mask: Any, scores: tuple[int, ...], dtype: np.dtype[Any]
) -> list[Array]:
    """The masks that were given, ready to add to scores of this shape."""
    *batch, heads, queries, keys = scores
    # For each mask, the shapes that it may have, and how each lines up with the scores.
    for_pairs = {(queries, keys): (queries, keys), (math.prod(batch) * heads, queries, keys): scores}
    for_keys = {(*batch, keys): (*batch, 1, 1, keys)}
    offsets = []
    for name, mask, shapes in (
        ("attn_mask", attn_mask, for_pairs),
        ("key_padding_mask", key_padding_mask, for_keys),
    ):
        if mask is not None:
            if np.shape(mask) not in shapes:
                raise ValueError(
                    f"`{name}` must have the shape {' or '.join(map(str, shapes))}, not {np.shape(mask)}"
                )
            offsets.append(as_offsets(mask, True, dtype).reshape(shapes[np.shape(mask)]))
    return offsets
