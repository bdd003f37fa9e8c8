"""A guess at why a gradient is wrong."""

import math
from itertools import chain

from ..core.shares import broadcasts
from .comparison import Comparison, Probe, elsewhere


def hint(found: Comparison, index: int, batch_size: int | None) -> str:
    """The likely cause of the fault in one array's gradient, or "" if none fits."""
    grad, shape = found.grads[index], found.problem.point[index].shape
    if grad is None:
        advice = "return its gradient, in the arguments' order"
        return advice if shape else f"{advice}, or skip it if it is an option"
    if grad.shape != shape:
        return _shape_hint(grad.shape, shape)
    probes = found.probes[index]
    wrong = [probe for probe in probes if probe.verdict == "wrong"]
    if not all(math.isfinite(probe.claim) for probe in wrong):
        return "not finite, although the function is smooth here; look for 0/0 or an overflow"
    if not grad.any():
        return "the gradient is all zero"
    if all(_fits(-probe.claim, probe) for probe in probes):
        return "the sign is flipped"
    is_square = grad.ndim >= 2 and grad.shape[-1] == grad.shape[-2] and any(p.entry for p in wrong)
    if is_square and all(_fits(grad.mT[probe.entry], probe) for probe in probes if probe.entry):
        return "transposed"
    largest = max(wrong, key=lambda probe: abs(probe.claim))
    factor = largest.estimate.value / largest.claim if largest.claim else 0
    # Any one wrong number is off by some factor, so the factor must hold at other points too.
    if abs(factor) > 1e-9 and all(_fits(factor * p.claim, p) for p in chain(probes, elsewhere(found, index))):
        return _factor_hint(factor, batch_size)
    if grad.ndim == 2 and grad.shape[1] > 1 and (grad == grad[:, :1]).all():
        return "each row repeats one number; is the row's index used where the column's belongs?"
    return "zero where the function still changes" if not largest.claim else ""


def _fits(guess: float, probe: Probe) -> bool:
    value, error = probe.estimate.value, probe.estimate.error
    return probe.verdict == "inconclusive" or abs(guess - value) <= 1e-5 * abs(value) + 10 * error


def _shape_hint(got: tuple[int, ...], needed: tuple[int, ...]) -> str:
    if got == needed[::-1]:
        return "transposed"
    if math.prod(got) == math.prod(needed):
        return "reshape it to its argument's shape"
    return "sum over the axes along which the argument was broadcast" if broadcasts(needed, got) else ""


def _factor_hint(factor: float, batch_size: int | None) -> str:
    for ratio, fault, slip in [
        (factor, "too small", "a mean where a sum belongs"),
        (1 / factor, "too large", "a sum where a mean belongs"),
    ]:
        if batch_size and math.isclose(ratio, batch_size, rel_tol=1e-4):
            advice = f"is there {slip}?" if batch_size > 2 else "try a larger batch to rule out chance"
            return f"{fault} by a factor of {batch_size}, the batch size; {advice}"
    return f"off by a factor of {factor:.5g}"
