"""A failed comparison, in words that say what to fix."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core import Array, Tensor
from .comparison import EVERY_ENTRY, Comparison, Probe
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
        if cause := hint or _hint(found.grads[i], found.probes[i]):
            lines.append(f"hint: {cause}")
    if right := [names[i] for i in found.having("right") if i not in found.having("wrong")]:
        lines.append(f"right: {', '.join(right)}")
    return lines


def _number(value: float) -> str:
    return repr(float(f"{value:.7g}"))


def _hint(grad: Array, probes: Sequence[Probe]) -> str:
    probes = [probe for probe in probes if probe.verdict != "inconclusive"]
    claims, values, errors = np.array([(p.claim, p.estimate.value, p.estimate.error) for p in probes]).T
    wrong = np.array([probe.verdict == "wrong" for probe in probes])

    def fits(guess: Array) -> Array:
        return np.abs(guess - values) <= 1e-5 * np.abs(values) + 10 * errors

    if not np.isfinite(claims[wrong]).all():
        return "not finite, although the function is smooth here; look for 0/0 or an overflow"
    if not grad.any():
        return "the gradient is all zero"
    if fits(-claims).all():
        return "the sign is flipped"
    if grad.ndim >= 2 and grad.shape[-1] == grad.shape[-2]:
        flipped = [grad.mT[p.entry] if p.entry else p.estimate.value for p in probes]
        if any(p.entry and p.verdict == "wrong" for p in probes) and fits(np.array(flipped)).all():
            return "transposed"
    factor = values[np.abs(claims).argmax()] / claims[np.abs(claims).argmax()]
    if math.isfinite(factor) and abs(factor) > 1e-9 and fits(factor * claims).all():
        return f"off by a factor of {factor:.5g}"
    if grad.ndim == 2 and grad.shape[1] > 1 and (grad == grad[:, :1]).all():
        return "each row repeats one number; is the row's index used where the column's belongs?"
    return "zero where the function still changes" if not claims[wrong].any() else ""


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
