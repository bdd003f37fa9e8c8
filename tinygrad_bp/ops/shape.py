"""Functions that change only the shape or the order of axes."""

from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.dispatch import DIFFERENTIABLE, METHODS, Function
from ..core.spellings import ADVICE
from ..primitives.indexing import inverse, layout_of
from .registry import Unsupported, along, axes_of, implements, operand

reshape_op = declare(
    lambda x, shape: x.reshape(shape),
    lambda g, out, x, shape: g.reshape(x.shape),
    name="reshape",
    hint="the new shape must hold as many entries as the old one",
)
transpose_op = declare(
    lambda x, axes: x.T if axes is None else x.transpose(axes),
    lambda g, out, x, axes: g.T if axes is None else g.transpose(inverse(axes)),
    name="transpose",
)
_broadcast_to = declare(np.broadcast_to, lambda g, out, x, shape: g)


@implements(np.reshape)
def reshape(a: Array, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Array:
    shape = newshape if shape is None else shape  # NumPy 2.0's name for it
    if order == "F":
        return reshape_op(a.T, shape=tuple(np.atleast_1d(shape)[::-1].tolist())).T
    if order != "C":
        raise TypeError(f"a tensor has no memory layout, so `order` must be 'C' or 'F', not {order!r}")
    return reshape_op(a, shape=shape)


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    return reshape(a, -1, order)


@implements(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    return transpose_op(a, axes=None if axes is None else axes_of(axes, a.ndim))


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Array) -> Array:
    return x.mT


@implements(np.broadcast_to)
def broadcast_to(array: Array, shape: Any, subok: Unsupported = False) -> Array:
    return _broadcast_to(array, shape=shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Array) -> tuple[Array, ...]:
    shape = np.broadcast_shapes(*map(np.shape, args))
    return tuple(np.broadcast_to(array, shape) for array in args)


def _flatten(a: Array, order: str = "C") -> Array:
    if not isinstance(order, str):
        raise TypeError(f"`flatten` is NumPy's, and takes no axis: {ADVICE['flatten']}")
    return ravel(a, order).copy()


def _transpose_method(a: Array, *axes: Any) -> Array:
    # On a matrix, NumPy would take (-2, -1) for the order that the axes already have.
    if len(axes) == 2 and (a.ndim > 2 or axes == (-2, -1)):
        raise ValueError(f"`transpose` is NumPy's, and takes the order of all axes: {ADVICE['transpose']}")
    return transpose(a, axes[0] if len(axes) == 1 else axes or None)


METHODS.update(
    reshape=lambda a, *shape, **options: reshape(a, shape[0] if len(shape) == 1 else shape, **options),
    transpose=_transpose_method,
    flatten=_flatten,
)

# NumPy works out the result's shape, and checks the options, on an array that takes no memory.


def _as_reshape(function: Function) -> Function:
    def reshaped(a: Array, *args: Any, **options: Any) -> Array:
        shape = function(layout_of(a.shape), *args, **options).shape
        return a if shape == a.shape else a.reshape(shape)

    return reshaped


def _as_transpose(function: Function) -> Function:
    return lambda a, *args, **options: transpose_op(
        a, axes=function(np.empty(range(a.ndim)), *args, **options).shape
    )


def _for_each(function: Function) -> Function:
    def each(*arrays: Array) -> Any:
        results = tuple(function(operand(array)) for array in arrays)
        return results[0] if len(results) == 1 else results

    return each


DIFFERENTIABLE.update({f: _as_reshape(f) for f in (np.squeeze, np.expand_dims)})
DIFFERENTIABLE.update({f: _for_each(_as_reshape(f)) for f in (np.atleast_1d, np.atleast_2d, np.atleast_3d)})
DIFFERENTIABLE.update({f: _as_transpose(f) for f in (np.swapaxes, np.moveaxis, np.rollaxis)})


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim))]


DIFFERENTIABLE.update({np.flipud: lambda m: flip(m, 0), np.fliplr: lambda m: flip(m, 1)})


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = axes_of(axes, m.ndim)
    for _ in range(k % 4):
        m = flip(m, second).swapaxes(first, second)
    return m


# Splitting


def _as_slices(function: Function) -> Function:
    def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
        pieces = function(np.arange(ary.shape[axis]), indices_or_sections)
        spans = [slice(int(piece[0]), int(piece[-1]) + 1) if len(piece) else slice(0) for piece in pieces]
        return [ary[along(axis, span, ary.ndim)] for span in spans]

    return split


def _split_on(axis: int, least_ndim: int) -> Function:
    def split(ary: Array, indices_or_sections: Any) -> list[Array]:
        if ary.ndim < least_ndim:
            raise ValueError(f"this split needs at least {least_ndim} axes, but the shape is {ary.shape}")
        return np.split(ary, indices_or_sections, min(axis, ary.ndim - 1))

    return split


DIFFERENTIABLE.update({f: _as_slices(f) for f in (np.split, np.array_split)})
DIFFERENTIABLE.update({np.vsplit: _split_on(0, 2), np.hsplit: _split_on(1, 1), np.dsplit: _split_on(2, 3)})
