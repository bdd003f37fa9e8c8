"""Which textbook loss a function is. Its value and its gradient tell, however it was written."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np

from ..core import Array
from ..ops.activations import log_softmax, sigmoid
from .neurons import Layer


@dataclass(frozen=True)
class Loss:
    """`scale` times a sum: of squared errors, or of cross-entropies after a softmax or a sigmoid."""

    kind: Literal["squares", "softmax", "sigmoid", "other"]
    value: float
    t: Array  # one entry for each output, unless the kind is "other"
    y: Array
    scale: Fraction = Fraction(1)

    @property
    def is_cross_entropy(self) -> bool:
        return self.kind in ("softmax", "sigmoid")


@np.errstate(all="ignore")
def recognise(output: Layer, target: Array, E: float) -> Loss:
    n, net, t = output.a.size, output.net, target.ravel()
    if t.size == 1 and n > 1 and t[0] in range(n):  # a label
        t = np.arange(n) == t[0]
    if t.size != n:
        return Loss("other", E, t, output.a)
    t = t.astype(np.float64)

    def is_close(ours: Array, theirs: Array) -> bool:
        return np.allclose(ours, theirs, rtol=1e-6, atol=1e-12, equal_nan=True)

    for scale in Fraction(1, 2), Fraction(1), Fraction(1, n), Fraction(1, 2 * n):
        c, errors = float(scale), t - output.a
        if is_close(c * np.sum(errors**2), E) and is_close(2 * c * errors, output.error):
            return Loss("squares", E, t, output.a, scale)
    log_p, minus_logs = log_softmax(net), t * np.logaddexp(0, -net) + (1 - t) * np.logaddexp(0, net)
    for scale in Fraction(1), Fraction(1, n):
        for loss in (
            Loss("softmax", -np.sum(t * log_p) * float(scale), t, np.exp(log_p), scale),
            Loss("sigmoid", np.sum(minus_logs) * float(scale), t, np.asarray(sigmoid(net)), scale),
        ):
            fits = is_close(loss.value, E) and is_close(float(scale) * (t - loss.y), output.delta)
            if fits and output.kind in (loss.kind, "identity"):
                return loss
    return Loss("other", E, t, output.a)
