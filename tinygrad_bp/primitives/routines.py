"""What a primitive does on ndarrays, where that is more than one NumPy call. `explain` may print these."""

import math
from typing import Any

import numpy as np

from ..core import Array, Value
from ..core.sums import LONG, accurate_sum


def reduced(x: Value, ufunc: np.ufunc, axes: tuple[int, ...]) -> Array:
    if ufunc is np.add and x.dtype.kind == "f":
        return accurate_sum(x, axes, keepdims=True)
    return ufunc.reduce(x, axes, x.dtype, keepdims=True)


def accumulated(x: Value, ufunc: np.ufunc, axis: int) -> Array:
    is_narrow = x.dtype == np.float16 or (x.dtype == np.float32 and x.shape[axis] > LONG)
    return ufunc.accumulate(x, axis, np.float64 if is_narrow else x.dtype).astype(x.dtype, copy=False)


def masked(x: Value, mask: Array) -> Array:
    """np.where(mask, x, 0), several times as fast, because multiplying the bits takes no branch."""
    return (x.view(f"i{x.itemsize}") * mask).view(x.dtype)


def gathered(x: Value, indices: tuple[Array, ...]) -> Array:
    return x.take(indices[0], 0) if len(indices) == 1 else x[indices].copy()


def never_repeats(index: Any) -> bool:
    """Whether an index cannot name an entry twice, as only an array of integers can."""
    for part in index if type(index) is tuple else (index,):
        is_basic = part is None or part is ... or isinstance(part, (int, slice, np.integer))
        if not is_basic and getattr(part, "dtype", None) != np.bool_:
            return False
    return True


def written(x: Value, index: Any, values: Array, add: bool, overwrite: bool = False) -> Value:
    """x with `values` put or added at `index`. Unless it may `overwrite` x, it makes a copy."""
    x = x if overwrite else np.array(x, order="C" if add else "K")
    if type(index) is tuple and len(index) == 1 and type(index[0]) is np.ndarray:
        index = index[0]
    if not add:
        x[index] = values
    elif never_repeats(index):
        x[index] += values
    elif np.size(values) < LONG or not x.flags.c_contiguous:
        np.add.at(x, index, values)
    else:
        _add_with_repeats(x, index, values)
    return x


def _add_with_repeats(x: Array, index: Any, values: Array) -> None:
    """np.add.at(x, index, values), which is many times as fast on one axis, and accurate for many repeats."""
    rows: Array
    if type(index) is np.ndarray:  # whole rows, as for an embedding
        rows, width = np.arange(len(x))[index].ravel(), math.prod(x.shape[1:])
        values = np.broadcast_to(values, index.shape + x.shape[1:])
    else:
        axes = zip(np.indices(x.shape, sparse=True), x.strides)
        rows = sum(np.broadcast_to(steps * (stride // x.itemsize), x.shape)[index] for steps, stride in axes)
        rows, width, values = rows.ravel(), 1, np.broadcast_to(values, rows.shape)
    is_long = len(rows) > LONG and x.dtype == np.float32 and np.bincount(rows).max() > LONG
    total = x.astype(np.float64) if is_long else x
    flat, values = total.reshape(-1), np.ascontiguousarray(values, total.dtype).reshape(-1)
    if width % 2 == 0 and flat.dtype in ("f4", "f8"):  # as complex numbers, they are added two at a time
        pair = flat.dtype.char.upper()
        flat, values, width = flat.view(pair), values.view(pair), width // 2
    block = 8192 // width + 1  # blocks keep the positions in the cache
    columns = np.tile(np.arange(width), min(block, len(rows)))
    for start in range(0, len(rows), block):
        positions = (rows[start : start + block] * width).repeat(width)
        positions += columns[: len(positions)]
        np.add.at(flat, positions, values[start * width : (start + block) * width])
    if is_long:
        x[...] = total


def count_windows(length: int, size: int, step: int, dilation: int) -> int:
    span = (size - 1) * dilation + 1
    if span > length:
        raise ValueError(f"a window that spans {span} does not fit into {length}")
    return (length - span) // step + 1


def windows_view(x: Value, axis: int, size: int, step: int, dilation: int) -> Value:
    """A view in which `axis` becomes two: the window, then the place within it."""
    shape = (*x.shape[:axis], count_windows(x.shape[axis], size, step, dilation), size, *x.shape[axis + 1 :])
    strides = (*x.strides[:axis], x.strides[axis] * step, x.strides[axis] * dilation, *x.strides[axis + 1 :])
    return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


def add_windows(g: Array, length: int, axis: int, size: int, step: int, dilation: int) -> Array:
    """Add each window's entries back to where they came from."""
    total: Array = np.full((*g.shape[:axis], length, *g.shape[axis + 2 :]), 0, g.dtype)
    before, windows = (slice(None),) * axis, g.shape[axis]
    if size <= windows:
        for k in range(size):
            place = slice(k * dilation, k * dilation + (windows - 1) * step + 1, step)
            total[(*before, place)] += g[(*before, slice(None), k)]
    else:
        for i in range(windows):
            place = slice(i * step, i * step + (size - 1) * dilation + 1, dilation)
            total[(*before, place)] += g[(*before, i)]
    return total


def complain(wrong: Array, shown: Array, error: type[Exception], message: str) -> bool:
    """Raise if anything is `wrong`, with the first such entry of `shown` in the message."""
    if np.count_nonzero(wrong):
        shown, wrong = np.broadcast_arrays(shown, wrong)
        raise error(message.format(shown[wrong][0]))
    return False
