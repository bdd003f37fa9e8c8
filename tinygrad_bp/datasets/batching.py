"""Mini-batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core import Tensor
from ..random import generator
from ..serialization import has_mask


@dataclass(frozen=True, eq=False, repr=False)
class Batches:
    """What `batches` returns. A generator would be silently empty from the second epoch on."""

    arrays: list[Any]
    batch_size: int
    shuffle: bool
    drop_last: bool

    def __len__(self) -> int:
        full, left_over = divmod(len(self.arrays[0]), self.batch_size)
        return full + 1 if left_over and not self.drop_last else full

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        count = len(self.arrays[0])
        order = generator().permutation(count) if self.shuffle else np.arange(count)
        for start in range(0, len(self) * self.batch_size, self.batch_size):
            rows = order[start : start + self.batch_size]
            yield tuple(array[rows] for array in self.arrays)


def batches(
    *arrays: ArrayLike | Tensor, batch_size: int, shuffle: bool = True, drop_last: bool = False
) -> Batches:
    """Mini-batches of equally long arrays: `for x, y in batches(x_train, y_train, batch_size=100)`.

    Each batch is a tuple with the same rows of every array, copied. The last may be short, unless
    `drop_last` leaves such a one out. Every loop over the result is one epoch, in a fresh order that
    `manual_seed` makes repeatable, and `len()` counts its batches. Tensors stay tensors, and anything
    else becomes an ndarray, so pandas' rows pair up by position.
    """
    if not isinstance(batch_size, int | np.integer) or batch_size < 1:
        raise ValueError(f"batch_size must be a positive integer; got {batch_size!r}")
    converted = [array if isinstance(array, Tensor) else _as_rows(array) for array in arrays]
    shapes = [array.shape for array in converted]
    if () in shapes or len({shape[0] for shape in shapes}) != 1:
        raise ValueError(f"batches needs one or more arrays of equal length; got shapes {shapes}")
    return Batches(converted, int(batch_size), shuffle, drop_last)


def _as_rows(data: Any) -> NDArray[Any]:
    if has_mask(data):
        raise TypeError("a masked array would lose its mask in a batch; pass `array.filled(value)`")
    array = np.asarray(data)
    if array.dtype == object and hasattr(data, "columns"):
        # pandas makes objects of a frame that has booleans beside numbers, where NumPy would promote.
        return np.column_stack([np.asarray(column) for _, column in data.items()])
    return array
