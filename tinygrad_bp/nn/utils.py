"""Gradient clipping."""

from collections.abc import Iterable

import numpy as np

from ..core import Tensor
from ..core.access import gradient_of, set_gradient
from ..core.arrays import possibly
from ..core.shares import in_dtype, working_dtype
from ..primitives.bridges import refuse_any


def clip_grad_norm_(parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0) -> float:
    """Scale the gradients down so that their joint norm is at most `max_norm`. Returns the norm before."""
    if not max_norm >= 0:
        raise ValueError(f"`max_norm` must be at least 0, not {max_norm}")
    listed = [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters)
    grads = {tensor: g for tensor in listed if (g := gradient_of(tensor)) is not None and g.size}
    if not grads:
        return 0.0
    # In float64, because the gradients that need clipping most would overflow float32 when squared.
    norms = [np.linalg.norm(g.astype(np.float64).ravel(), norm_type) for g in grads.values()]
    total = np.linalg.norm(np.stack(norms), norm_type)
    message = "the gradients' norm is {}; tb.detect_anomaly() finds the op at fault"
    refuse_any(~np.isfinite(total), FloatingPointError, message, total)
    scale = np.minimum(max_norm / (total + 1e-6), 1.0)
    if possibly(scale < 1):
        for tensor, g in grads.items():
            set_gradient(tensor, in_dtype(in_dtype(g, working_dtype(g.dtype)) * scale.item(), g.dtype))
    return total.item()
