"""`np.linalg`, whose functions here take lists of tensors."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy.linalg import *  # noqa: F403
else:
    from .forwarding import forward

    forward("numpy.linalg", globals())
