"""Making a share fit the input that it is for: its shape and its dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from .arrays import Array, Value, as_array
from .errors import bad_share
from .graph import Node
from .sums import accurate_sum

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
        share = accurate_sum(share, 0)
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


@lru_cache(1024)
def broadcasts(small: tuple[int, ...], large: tuple[int, ...]) -> bool:
    return len(small) <= len(large) and all(n in (1, m) for n, m in zip(small[::-1], large[::-1]))


def sum_to(g: Array, shape: tuple[int, ...]) -> Array:
    """Sum over the axes that broadcasting added to, or stretched in, an array of this shape."""
    added = g.ndim - len(shape)
    stretched = [added + i for i, n in enumerate(shape) if n == 1 and i >= -added and g.shape[added + i] != 1]
    if axes := (*range(added), *stretched):
        g = accurate_sum(g, axes)
    return g if g.shape == shape else g.reshape(shape)
