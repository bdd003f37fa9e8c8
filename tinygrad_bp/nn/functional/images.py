"""What convolution and pooling share: their size options, and the layout that they work in.

Inside them, images are laid out (height, channels, width, batch). With the batch last, every copy and
comparison runs over long rows. With the height first, the windows down an image need no copy at all.
Results are handed back as transposed views, so the next layer finds this layout already in place.
"""

from typing import Any

import numpy as np

from ...core import Array, declare
from ...primitives.bridges import contiguous, with_items

Length = int | tuple[int]
Size = int | tuple[int, int]
Margins = tuple[tuple[int, int], tuple[int, int]]  # above and below, then left and right


def pair(size: Any, name: str, least: int = 1) -> tuple[int, int]:
    sizes = tuple(size) if isinstance(size, tuple | list) else (size, size)
    if len(sizes) != 2 or not all(isinstance(n, int | np.integer) and n >= least for n in sizes):
        raise ValueError(f"`{name}` must be an integer of at least {least}, or two of them, not {size!r}")
    return int(sizes[0]), int(sizes[1])


def single(size: Any, name: str, least: int = 1) -> int:
    n = size[0] if isinstance(size, tuple | list) and len(size) == 1 else size
    if not isinstance(n, int | np.integer) or n < least:
        raise ValueError(f"`{name}` must be an integer of at least {least}, not {size!r}")
    return int(n)


def _inside(shape: tuple[int, ...], margins: Margins) -> tuple[slice, ...]:
    (top, _), (left, _) = margins
    return slice(top, top + shape[0]), slice(None), slice(left, left + shape[2])


def _framed(x: Array, margins: Margins, fill: float) -> Array:
    """x as one block of memory, with `fill` in the margins around each image."""
    if margins == ((0, 0), (0, 0)):
        return contiguous(x)
    shape = len(x) + sum(margins[0]), x.shape[1], x.shape[2] + sum(margins[1]), x.shape[3]
    return with_items(np.full(shape, fill, x.dtype), _inside(x.shape, margins), x, overwrite=True)


_frame = declare(_framed, lambda g, out, x, margins, fill: g[_inside(x.shape, margins)], name="frame")


def check_images(images: Array) -> None:
    if images.ndim not in (3, 4):
        raise ValueError(
            f"images must be (batch, channels, height, width), or lack the batch, not {images.shape}"
        )


def batch_last(images: Array, window: tuple[int, int], padding: Any, fill: float = 0) -> Array:
    check_images(images)
    for span, length, margins in zip(window, images.shape[-2:], padding):
        if span > length + sum(margins):
            raise ValueError(
                f"a window that spans {span} does not fit into {length + sum(margins)}, for images of shape "
                f"{images.shape}; use a smaller kernel, or more padding"
            )
    x = (images if images.ndim == 4 else images[None]).transpose(2, 1, 3, 0)
    return _frame(x, margins=tuple(padding), fill=fill)


def batch_first(x: Array, images: Array) -> Array:
    return x.transpose(3, 1, 0, 2) if images.ndim == 4 else x[..., 0].transpose(1, 0, 2)
