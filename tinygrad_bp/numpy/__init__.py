"""NumPy, for the idioms that its own dispatch cannot reach: `import tinygrad_bp.numpy as np`.

Lists may hold tensors, as in `np.array([a, b])`. Inside a transform, `np.zeros` and its kin make buffers that
tensors can be assigned into. With plain arrays outside a transform, every name does what NumPy's does.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    from .forwarding import forward
    from .namesakes import NAMESAKES

    globals().update(NAMESAKES)
    forward("numpy", globals())
