"""What convolution and pooling share: their size options, and the layout that they work in.

Inside them, images are laid out (height, channels, width, batch). With the batch last, every copy and
comparison runs over long rows. With the height first, the windows down an image need no copy at all.
Results are handed back as transposed views, so the next layer finds this layout already in place.
"""

from typing import Any

import numpy as np

from ...core import Array, declare
from ...primitives.bridges import contiguous

Length = int | tuple[int]
Size = int | tuple[int, int]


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


_contiguous = declare(lambda x: contiguous(x), lambda g, out, x: g, name="contiguous", elementwise=True)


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
    x = _contiguous((images if images.ndim == 4 else images[None]).transpose(2, 1, 3, 0))
    if np.any(padding):
        return np.pad(x, [padding[0], (0, 0), padding[1], (0, 0)], constant_values=fill)
    return x


def batch_first(x: Array, images: Array) -> Array:
    return x.transpose(3, 1, 0, 2) if images.ndim == 4 else x[..., 0].transpose(1, 0, 2)
