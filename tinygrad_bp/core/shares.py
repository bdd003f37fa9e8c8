"""Making a share fit the input that it is for: its shape, and a dtype in which sums keep their digits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .arrays import Array, Value, as_array
from .errors import bad_share
from .graph import Node

LONG = 1024  # terms, beyond which adding one after another loses too many of float32's digits
_SINGLE = np.dtype(np.float32)


class Patch:
    """A share that is not an array yet, because it is cheaper to merge with a node's others in one go.

    The share of `t[3]` is zero outside row 3. As arrays, those of `for row in t` would take quadratic time.
    """

    size = math.inf  # it is never worth keeping

    def send(self, parent: Node, patches: dict[Node, list[Patch]]) -> None:
        patches.setdefault(parent, []).append(self)

    def merge(self, patches: Sequence[Any], rest: Array, sender: Node | None) -> Array:
        """The sum of `patches` and of the other shares, `rest`, which `sender` is about to pass on."""
        raise NotImplementedError


class NoShare(Patch):
    """For a parent that the gradient at hand does not depend on."""

    def send(self, parent: Node, patches: dict[Node, list[Patch]]) -> None:
        pass


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What to compute in. float16 cannot count past 2,048, so its gradients travel as float32."""
    return _SINGLE if dtype.char == "e" else dtype


def in_dtype(array: Array, dtype: np.dtype[Any]) -> Array:
    return array if array.dtype is dtype or array.dtype == dtype else array.astype(dtype)


def seed_for(value: Value, grad: object) -> Value:
    """The gradient with which `backward(grad)` starts from a tensor of this value."""
    if grad is None and math.prod(value.shape) != 1:
        raise ValueError(
            f"backward() on a tensor of shape {value.shape} needs `grad` of that shape; "
            "or reduce it to a scalar first, as in t.sum().backward()"
        )
    if grad is None:
        return np.ones(value.shape, value.dtype) if value.shape else value.dtype.type(1)
    seed: Value = as_array(grad, copy=True, dtype=value.dtype)
    if seed.shape != value.shape:
        raise ValueError(f"backward() got `grad` of shape {seed.shape} for a tensor of shape {value.shape}")
    return seed


def fitted(share: Array, node: Node, position: int) -> Array:
    """Undo broadcasting and dtype promotion. A bias that was added to 100 rows gets the sum of 100 rows."""
    arg = node.args[position]
    if type(share) in (int, float):
        share = np.asarray(share)
    shape, out_shape = getattr(share, "shape", None), node.value.shape
    if shape == out_shape and shape[1:] == arg.shape != shape:  # the usual case
        share = _sum_of_rows(share)
    elif shape != arg.shape:
        batched = len(arg.shape) >= 2 and shape == out_shape[:-2] + arg.shape[-2:]
        if shape is None or not (shape == out_shape or batched) or not broadcasts(arg.shape, shape):
            raise bad_share(node, position, f"shape {shape}" if shape is not None else repr(share))
        share = sum_to(share, arg.shape)
    if share.dtype is arg.dtype:
        return share
    if share.dtype.kind == "c":
        raise bad_share(node, position, "complex numbers")
    return in_dtype(share, working_dtype(arg.dtype))


def _sum_of_rows(x: Array) -> Array:
    if type(x) is not np.ndarray or len(x) > LONG or x.dtype.char not in "fd":
        return accurate_sum(x, 0)
    if x.ndim == 2 and x.size > 4 * LONG and x.flags.forc:  # BLAS is several times as fast
        return np.ones(len(x), x.dtype) @ x
    return np.add.reduce(x, 0)


def broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    return len(small) <= len(large) and all(n in (1, m) for n, m in zip(small[::-1], large[::-1]))


def sum_to(g: Array, shape: tuple[int, ...]) -> Array:
    """Sum over the axes that broadcasting added to, or stretched in, an array of this shape."""
    added = g.ndim - len(shape)
    stretched = [added + i for i, n in enumerate(shape) if n == 1 and i >= -added and g.shape[added + i] != 1]
    if axes := (*range(added), *stretched):
        g = accurate_sum(g, axes)
    return g if g.shape == shape else g.reshape(shape)


def accurate_sum(x: Array, axis: Any = None, **options: Any) -> Array:
    """`x.sum(axis)`, in a wider dtype where NumPy would add a long row of terms one after another."""
    is_narrow = type(x) is np.ndarray and x.dtype.char in "ef"
    if is_narrow and (x.itemsize == 2 or (x.shape[axis] if type(axis) is int and x.ndim else x.size) > LONG):
        axes = range(x.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
        # NumPy adds in pairs, which is accurate, along the axes that come first in memory.
        pairwise = 1
        for i in sorted(range(x.ndim), key=lambda i: abs(x.strides[i])):
            if i in axes and abs(x.strides[i]) == pairwise * x.itemsize:
                pairwise *= x.shape[i]
        if x.dtype == np.float16 or math.prod(x.shape[i] for i in axes) > LONG * pairwise:
            return x.sum(axis, np.float64, **options).astype(x.dtype)
    return x.sum(**options) if axis is None else x.sum(axis=axis, **options)
