"""The functions behind the dense, lookup, dropout and reshaping layers."""

import math
from typing import Any

import numpy as np

from ...core import Array, Tensor, declare
from ...core.access import value_of
from ...ops.indexing import take
from ...ops.products import as_rows
from ...ops.registry import floating, operand, plus, same_kind, tensor_for_tensor
from ...primitives.bridges import refuse_any
from ...random import uniform
from .calls import drawn_whole, written_to

_LINEAR_HINT = "the input's last axis must have the layer's in_features entries"


def _outer(a: Array, b: Array) -> Array:
    """np.outer, with less ado on arrays."""
    return a[:, None] * b if type(a) is type(b) is np.ndarray else np.outer(a, b)


# One node in place of three, and a weight gradient that comes out in the weight's own layout.
_linear = declare(
    lambda x, weight, *bias: plus(x @ weight.T, bias[0]) if bias else x @ weight.T,
    joint_rule=lambda needs, g, out, x, weight, *bias: [
        g @ weight if needs[0] else None,
        (_outer(g, x) if x.ndim == 1 else g.T @ x) if needs[1] else None,
        *([g] if bias else []),
    ],
    name="linear",
    hint=_LINEAR_HINT,
)


@tensor_for_tensor
def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`."""
    x = input if isinstance(input, Tensor) else operand(input)
    weight = weight if isinstance(weight, Tensor) else operand(weight)
    if weight.ndim == 1:
        return x @ weight if bias is None else x @ weight + bias
    if x.ndim > 2:
        if x.shape[-1] != weight.shape[-1]:
            raise ValueError(f"op `linear` on {x.shape} and {weight.shape}\nFix: {_LINEAR_HINT}")
        return _linear_of_stack(x, weight, bias)
    return _linear(x, weight) if bias is None else _linear(x, weight, bias)


@drawn_whole
def _linear_of_stack(x: Array, weight: Any, bias: Any) -> Array:
    return linear(as_rows(x), weight, bias).reshape(*x.shape[:-1], len(weight))


def in_range(indices: Array, size: int, what: str) -> Array:
    if indices.dtype.kind not in "iu":
        raise TypeError(f"each {what} must be an integer, but they are {indices.dtype}")
    values = value_of(indices)
    refuse_any((values < 0) | (values >= size), IndexError, f"{what} {{}} is outside 0 to {size - 1}", values)
    return indices


def one_hot(tensor: Any, num_classes: int = -1) -> Any:
    """An int64 array with a new last axis that is 1 at each label. By default, the largest label is last."""
    labels = value_of(operand(tensor))
    size = int(labels.max()) + 1 if num_classes == -1 else num_classes
    return (in_range(labels, size, "label")[..., None] == np.arange(size)).astype(np.int64)


def padding_row(padding_idx: int, rows: int) -> int:
    if not -rows <= padding_idx < rows:
        raise ValueError(f"`padding_idx` is {padding_idx}, but the table has {rows} rows")
    return padding_idx % rows


@tensor_for_tensor
@drawn_whole
def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """The rows of `weight` that the integers in `input` name. The row `padding_idx` gets no gradient."""
    indices = in_range(operand(input), len(weight), "embedding index")
    rows = take(operand(weight), indices, axis=0)
    if padding_idx is None:
        return rows
    return np.where((indices == padding_row(padding_idx, len(weight)))[..., None], value_of(rows), rows)


@drawn_whole
def _dropout(x: Array, p: float) -> Array:
    return x * ((uniform(shape=x.shape) >= p) * x.dtype.type(1 / (1 - p) if p < 1 else 0))


@same_kind
def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """While training, zero each entry with probability `p` and scale the rest by 1 / (1 − p)."""
    if not 0 <= p <= 1:
        raise ValueError(f"the dropout probability must lie between 0 and 1, not {p}")
    out = _dropout(floating(input), p) if training and p else floating(input)
    return written_to(input, out) if inplace else out


@same_kind
def flatten(input: Any, start_dim: int = 0, end_dim: int = -1) -> Any:
    """Merge the axes from `start_dim` to `end_dim` into one."""
    x = operand(input)
    start, end = (np.lib.array_utils.normalize_axis_index(axis, x.ndim) for axis in (start_dim, end_dim))
    if start > end:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim} in {x.shape}")
    return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])
