"""A failure in words, with what to fix first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..core import Array
from .comparison import Comparison, compare, reach
from .hints import hint
from .reproduction import literal
from .results import Result, having

MOST_FINDINGS, MOST_NUMBERS, WIDEST = 6, 12, 300  # so that a message fits a screen


@np.errstate(all="ignore")
def explained(
    found: Comparison, count: int, seed: int, batch_size: int | None
) -> tuple[dict[str, Result], Comparison]:
    """Each wrong array's result in words, and the comparison that they quote.

    After its first `count` arrays, the point holds the upstream gradients of lower orders.
    """
    names, point = found.problem.names, found.problem.point
    if found.error:
        finding = f"backward raised {type(found.error).__name__}: {found.error}"
        return dict.fromkeys(names, Result("wrong", math.inf, finding)), found
    # Upstream gradients of ones give numbers that one can check by hand, so quote them if they fail too.
    problem = found.problem.at([*point[:count], *map(np.ones_like, point[count:])])
    plain = compare(problem, [*map(np.ones_like, found.upstream)], np.random.default_rng(seed))
    quoted = plain if plain.wrong == found.wrong and not plain.error else found
    results = {}
    for i in found.wrong:
        # Ones prove nothing where they cancel, as they do in a softmax.
        if plain.result(i).verdict == "right" and reach(plain.grads[i]) > 1e-9 * reach(found.grads[i]):
            cause = "right only if the upstream gradient is all ones; check its use"
        else:
            cause = hint(found, i, batch_size)
        results[names[i]] = replace(found.result(i), finding=_finding(quoted, i), hint=cause)
    return results, quoted


def _finding(found: Comparison, index: int) -> str:
    name, grad, shape = found.problem.names[index], found.grads[index], found.problem.point[index].shape
    if grad is None:
        return f"{name}: backward gave no gradient"
    if grad.shape != shape:
        return f"{name}: backward gave the shape {grad.shape}, not {shape}"
    entry, claim, _, estimate = max(
        (probe for probe in found.probes[index] if probe.verdict == "wrong"),
        key=lambda p: (p.entry is not None, float(f"{abs(p.claim - p.estimate.value):.3g}")),
    )
    if entry is None:
        name += " along a random direction"
    elif entry:
        name += str(list(entry))
    numerical = f"{_number(estimate.value)} ± {estimate.bound:.0e}"
    return f"{name}: backward gave {_number(claim)}, numerical {numerical}"


def _number(value: float) -> str:
    return repr(float(f"{value:.7g}"))


def lesson(results: Mapping[str, Result]) -> list[str]:
    """What is wrong and why, and then what is not."""
    faults = list(dict.fromkeys((r.finding, r.hint) for r in results.values() if r.verdict == "wrong"))
    lines = []
    for finding, cause in faults[:MOST_FINDINGS]:
        lines += [finding, f"hint: {cause}"] if cause else [finding]
    if len(faults) > MOST_FINDINGS:
        lines.append(f"and {len(faults) - MOST_FINDINGS} more, which the error's `arguments` hold")
    for verdict in ("right", "inconclusive", "skipped"):
        if names := having(verdict, results):
            lines.append(f"{verdict}: {listed(names)}")
    return lines


def upstream(found: Comparison) -> list[str]:
    """The upstream gradient behind the quoted numbers, unless it is a loss's 1."""
    if found.error or not found.having("wrong"):
        return []
    if all((g == 1).all() for g in found.upstream):
        return ["upstream gradient: all ones"] if sum(g.size for g in found.upstream) > 1 else []
    return [f"upstream gradient: {listed([*map(_summary, found.upstream)])}"]


def case(names: Sequence[str], point: Sequence[Array]) -> str:
    return listed([f"{name}={_summary(x)}" for name, x in zip(names, point)])


def listed(items: Sequence[str]) -> str:
    count = len(items)
    while count > 1 and len(", ".join(items[:count])) > WIDEST:
        count -= 1
    shown = ", ".join(items[:count])
    return f"{shown} and {len(items) - count} more" if count < len(items) else shown


def _summary(x: Array) -> str:
    if x.size <= MOST_NUMBERS:
        return literal(x, 6)
    if x.min() == x.max():
        return f"<shape {x.shape}, all {x.min():.6g}>"
    if np.count_nonzero(x) > 3:
        return f"<shape {x.shape}, from {x.min():.3g} to {x.max():.3g}>"
    exceptions = [f"{x[tuple(entry)]:.6g} at {entry}" for entry in np.argwhere(x).tolist()]
    return f"<shape {x.shape}, 0 but for {', '.join(exceptions)}>"
