"""Matrix products and convolution."""

import math
import operator
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.dispatch import DIFFERENTIABLE
from ..core.shares import sum_to
from ..primitives.bridges import lowered_by, windows_view
from .registry import Unsupported, axes_of, implements, operand


def as_rows(x: Array) -> Array:
    """Merge all leading axes, so that a stack of products becomes one large, faster product."""
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def summed_product(a: Array, b: Array, shape: tuple[int, ...]) -> Array:
    """a @ b, summed over the axes of its stack that `shape` lacks, without ever making that stack."""
    if a.shape[:-2] == b.shape[:-2] == shape[:-2]:
        return a @ b
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    kept = (1,) * (len(stack) + 2 - len(shape)) + shape[:-2]
    summed = [i for i, n in enumerate(stack) if kept[i] != n]

    def with_long_rows(x: Array) -> Array:
        x = np.moveaxis(np.broadcast_to(x, stack + x.shape[-2:]), summed, range(-len(summed) - 1, -1))
        return x.reshape(*kept, x.shape[-len(summed) - 2], math.prod(x.shape[-len(summed) - 1 :]))

    return (with_long_rows(a) @ with_long_rows(b.mT).mT if summed else a @ b).reshape(shape)


def _matmul_left(g: Array, out: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else np.outer(g, b) if a.ndim == 2 else g[..., None] * b
    if a.ndim == 1:
        return b @ g if b.ndim == 2 else sum_to((b @ g[..., None])[..., 0], a.shape)
    return g @ b.T if b.ndim == 2 else summed_product(g, b.mT, a.shape)


def _matmul_right(g: Array, out: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else np.outer(a, g) if b.ndim == 2 else a[:, None] * g[..., None, :]
    if b.ndim == 1:
        return as_rows(a).T @ (g if g.ndim == 1 else g.ravel())
    return as_rows(a).T @ as_rows(g) if b.ndim == 2 else summed_product(a.mT, g, b.shape)


DIFFERENTIABLE[np.matmul] = declare(
    operator.matmul,
    _matmul_left,
    _matmul_right,
    hint="in `a @ b`, a's last axis must match b's second-last (or only) one; transpose or swap them",
)


DIFFERENTIABLE[np.linalg.matmul] = lambda x1, x2, /: DIFFERENTIABLE[np.matmul](x1, x2)


@implements(np.dot)
def dot(a: Array, b: Array, out: Unsupported = None) -> Array:
    a, b = operand(a), operand(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = operand(a), operand(b)
    pair = (tuple(range(-axes, 0)), tuple(range(axes))) if isinstance(axes, int | np.integer) else axes
    summed_a, summed_b = axes_of(pair[0], a.ndim), axes_of(pair[1], b.ndim)
    sizes = [a.shape[i] for i in summed_a]
    if sizes != [b.shape[i] for i in summed_b]:
        raise ValueError(f"the axes {summed_a} of {a.shape} do not match the axes {summed_b} of {b.shape}")
    free_a = [i for i in range(a.ndim) if i not in summed_a]
    free_b = [i for i in range(b.ndim) if i not in summed_b]
    shape_a, shape_b = [a.shape[i] for i in free_a], [b.shape[i] for i in free_b]
    left = a.transpose([*free_a, *summed_a]).reshape(math.prod(shape_a), math.prod(sizes))
    right = b.transpose([*summed_b, *free_b]).reshape(math.prod(sizes), math.prod(shape_b))
    return (left @ right).reshape(shape_a + shape_b)


@implements(np.inner)
def inner(a: Array, b: Array) -> Array:
    return tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else dot(a, b)


@implements(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return operand(a).ravel() @ operand(b).ravel()


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Array, x2: Array, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(operand(x), axis, -1) for x in (x1, x2))
    return (a[..., None, :] @ b[..., None])[..., 0, 0]


_outer = declare(np.outer, lambda g, out, a, b: g @ b, lambda g, out, a, b: a @ g)


@implements(np.outer)
def outer(a: Array, b: Array, out: Unsupported = None) -> Array:
    return _outer(*(x if x.ndim == 1 else x.ravel() for x in (operand(a), operand(b))))


@implements(np.linalg.outer)
def outer_of_vectors(x1: Array, x2: Array) -> Array:
    if np.ndim(x1) != 1 or np.ndim(x2) != 1:
        raise ValueError(f"np.linalg.outer takes vectors, not the shapes {np.shape(x1)} and {np.shape(x2)}")
    return _outer(x1, x2)


@implements(np.kron)
def kron(a: Array, b: Array) -> Array:
    a, b = operand(a), operand(b)
    shape_a, shape_b = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    spaced_a = a.reshape([size for n in shape_a for size in (n, 1)])
    spaced_b = b.reshape([size for n in shape_b for size in (1, n)])
    return (spaced_a * spaced_b).reshape([m * n for m, n in zip(shape_a, shape_b)])


@implements(np.cross, np.linalg.cross)
def cross(a: Array, b: Array, *, axis: int = -1) -> Array:
    a, b = (np.moveaxis(operand(x), axis, -1) for x in (a, b))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"np.cross on a tensor takes vectors of length 3, not {a.shape} and {b.shape}")
    second, third = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(a[..., second] * b[..., third] - a[..., third] * b[..., second], -1, axis)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Array]) -> Array:
    if len(arrays) < 2 or any(np.ndim(matrix) != 2 for matrix in arrays[1:-1]):
        raise ValueError("np.linalg.multi_dot takes two or more matrices; only the ends may be vectors")
    sizes = [math.prod(np.shape(arrays[0])[:-1]), *(np.shape(array)[0] for array in arrays[1:])]
    sizes.append(math.prod(np.shape(arrays[-1])[1:]))

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The fewest multiplications for `arrays[start:stop]`, and where its last product splits it."""
        options = [
            (cheapest(start, k)[0] + cheapest(k, stop)[0] + sizes[start] * sizes[k] * sizes[stop], k)
            for k in range(start + 1, stop)
        ]
        return min(options, default=(0, start))

    def product(start: int, stop: int) -> Array:
        split = cheapest(start, stop)[1]
        return arrays[start] if split == start else dot(product(start, split), product(split, stop))

    return product(0, len(arrays))


@implements(np.polyval)
def polyval(p: Array, x: Array) -> Array:
    x = operand(x)
    return reduce(lambda total, coefficient: total * x + coefficient, operand(p), np.zeros(x.shape, x.dtype))


# Convolution


def _convolved(a: Array, v: Array, mode: str) -> Array:
    a, v = (a, v) if len(a) >= len(v) else (v, a)
    margins: Any = {"full": len(v) - 1, "same": (len(v) // 2, (len(v) - 1) // 2), "valid": 0}[mode]
    return (windows_view(np.pad(a, margins), axis=0, size=len(v), step=1, dilation=1) * v[::-1]).sum(axis=1)


def _convolve_rule(g: Array, own: Array, other: Array) -> Array:
    if len(g) == abs(len(own) - len(other)) + 1:  # "valid": padding g could make the work quadratic
        return np.convolve(g, other[::-1], "full" if len(own) >= len(other) else "valid")
    missing = len(own) + len(other) - 1 - len(g)  # what the mode cut from the full result
    full = np.pad(g, (missing // 2, missing - missing // 2)) if missing else g
    return np.convolve(full, other[::-1], "valid")


_convolve = declare(
    lowered_by(_convolved)(np.convolve),
    lambda g, out, a, v, mode: _convolve_rule(g, a, v),
    lambda g, out, a, v, mode: _convolve_rule(g, v, a),
)


@implements(np.convolve)
def convolve(a: Array, v: Array, mode: str = "full") -> Array:
    return _convolve(np.atleast_1d(a), np.atleast_1d(v), mode=mode)


@implements(np.correlate)
def correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = operand(a), operand(v)
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]
