"""A failed comparison, in words that say what to fix."""

import math
import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from ..core import Array, Tensor
from .comparison import EVERY_ENTRY, Comparison, Probe, elsewhere
from .problem import Call


def findings(found: Comparison, hint: str = "") -> list[str]:
    """For each faulty array, its worst entry and `hint` or a guess at the cause."""
    if found.error:
        return [f"backward raised {type(found.error).__name__}: {found.error}"]
    names, lines = found.problem.names, []
    for i in found.misshapen:
        got, needed = found.grads[i].shape, found.problem.point[i].shape
        lines.append(f"{names[i]}: backward gave the shape {got}, not {needed}")
        lines += ["hint: transposed"] * (got == needed[::-1])
    for i in found.having("wrong"):
        wrong = [probe for probe in found.probes[i] if probe.verdict == "wrong"]
        entry, claim, _, estimate = max(
            wrong, key=lambda p: (p.entry is not None, float(f"{abs(p.claim - p.estimate.value):.3g}"))
        )
        place = " along a random direction" if entry is None else str(list(entry)) if entry else ""
        numerical = f"{_number(estimate.value)} ± {estimate.bound:.0e}"
        lines.append(f"{names[i]}{place}: backward gave {_number(claim)}, numerical {numerical}")
        if cause := hint or _hint(found, i):
            lines.append(f"hint: {cause}")
    if right := [names[i] for i in found.having("right") if i not in found.having("wrong")]:
        lines.append(f"right: {', '.join(right)}")
    return lines


def _number(value: float) -> str:
    return repr(float(f"{value:.7g}"))


def _fits(guess: float, probe: Probe) -> bool:
    value, error = probe.estimate.value, probe.estimate.error
    return probe.verdict == "inconclusive" or abs(guess - value) <= 1e-5 * abs(value) + 10 * error


def _hint(found: Comparison, index: int) -> str:
    grad, probes = found.grads[index], found.probes[index]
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
    factor = largest.claim and largest.estimate.value / largest.claim
    # Any one wrong number is off by some factor, so the factor must hold at other points too.
    if abs(factor) > 1e-9 and all(_fits(factor * p.claim, p) for p in chain(probes, elsewhere(found, index))):
        return f"off by a factor of {factor:.5g}"
    if grad.ndim == 2 and grad.shape[1] > 1 and (grad == grad[:, :1]).all():
        return "each row repeats one number; is the row's index used where the column's belongs?"
    return "zero where the function still changes" if not largest.claim else ""


def case(names: Sequence[str], point: Sequence[Array]) -> str:
    return ", ".join(
        f"{name}={_literal(x, 6) if x.size <= EVERY_ENTRY else f'<shape {x.shape}>'}"
        for name, x in zip(names, point)
    )


def _literal(array: Array, digits: int = 17) -> str:
    def written(number: Any) -> str:
        text = repr(float(f"{number:.{digits}g}"))
        return (
            text.removesuffix("0")
            if text.endswith(".0")
            else text.replace("inf", "np.inf").replace("nan", "np.nan")
        )

    text = np.array2string(
        array, sys.maxsize, separator=", ", formatter={"float_kind": written}, threshold=sys.maxsize
    )
    return " ".join(text.split())


def reproduction(call: Call, point: Sequence[Array], options: dict[str, Any]) -> list[str]:
    """The call that fails in the same way, if it is short enough to write out."""
    arguments = call.arguments(point)
    sizes = [leaf.size for leaf in [*point, *call.leaves] if isinstance(leaf, np.ndarray | Tensor)]
    if call.stored or max(sizes) > EVERY_ENTRY:
        return []
    keywords = [f"{key}={value}" for key, value in options.items() if value]
    return [f"reproduce: gradcheck({', '.join(['f', *map(_source, arguments), *keywords])})"]


def _source(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"tb.Tensor({_source(value.numpy())})"
    if isinstance(value, np.ndarray):
        return f"np.array({_literal(value)})" if value.size else f"np.zeros({value.shape}, '{value.dtype}')"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_source(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_source, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return repr(value)
