"""One backward pass, compared entry by entry with finite differences."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core import Array
from ..core.memory import Forgotten
from ..transforms.batching import all_examples
from .differences import AGREEMENT, EPSILON, MARGIN, Estimate, Slopes, Verdict, random_weights
from .problem import Gradients, Misuse, Problem
from .results import Result

__tracebackhide__ = True

EVERY_ENTRY = 64  # a larger array is checked along random directions and at a sample of its entries
DIRECTIONS, SAMPLE = 3, 8


class Probe(NamedTuple):
    entry: tuple[int, ...] | None  # None for a random direction
    claim: float
    verdict: Verdict
    estimate: Estimate

    @property
    def error(self) -> float:
        """The relative difference between claim and estimate, beyond the estimate's error bar."""
        if not math.isfinite(self.claim):
            return math.inf
        excess = abs(self.claim - self.estimate.value) - self.estimate.bound
        return float(excess / max(abs(self.claim), abs(self.estimate.value))) if excess > 0 else 0.0


@dataclass
class Comparison:
    """What was found for each array of a problem's point, by its index."""

    problem: Problem
    upstream: Sequence[Array]
    grads: Gradients = field(default_factory=dict)
    probes: dict[int, list[Probe]] = field(default_factory=dict)
    unusable: list[int] = field(default_factory=list)  # missing, or of the wrong shape
    error: Exception | None = None  # what the backward pass raised

    def having(self, verdict: Verdict) -> list[int]:
        return [i for i, probes in self.probes.items() if any(p.verdict == verdict for p in probes)]

    def count(self, verdict: Verdict) -> int:
        return sum(probe.verdict == verdict for probes in self.probes.values() for probe in probes)

    @property
    def wrong(self) -> list[int]:
        if self.error:
            return list(range(len(self.problem.point)))
        return sorted(self.unusable + self.having("wrong"))

    @property
    def failed(self) -> bool:
        return bool(self.wrong)

    def result(self, index: int) -> Result:
        if self.error or index in self.unusable:
            return Result("wrong", math.inf)
        if self.grads and index not in self.grads:
            return Result("skipped")
        verdicts: list[Verdict] = ["wrong", "right"]
        for verdict in verdicts:
            if errors := [probe.error for probe in self.probes.get(index, ()) if probe.verdict == verdict]:
                return Result(verdict, max(errors))
        return Result("inconclusive")

    def results(self) -> dict[str, Result]:
        return {name: self.result(i) for i, name in enumerate(self.problem.names)}

    def set_aside(self, index: int, *verdicts: Verdict) -> None:
        """Make these verdicts on one array inconclusive, as the point has turned out to be no evidence."""
        self.error = None
        for i, probe in enumerate(self.probes.get(index, ())):
            if probe.verdict in verdicts:
                self.probes[index][i] = probe._replace(verdict="inconclusive")


def random_upstream(problem: Problem, rng: np.random.Generator) -> list[Array]:
    """Weights of either sign, none near 0, which would hide an output, or near 1, which would hide `g`."""
    shapes = [out.shape for out in problem.outputs(problem.point)]
    if not problem.takes_upstream:
        return [np.ones(shape) for shape in shapes]
    return [random_weights(rng, shape, 1.25, 2.75) for shape in shapes]


def compare(
    problem: Problem,
    upstream: Sequence[Array],
    rng: np.random.Generator,
    brief: bool = False,
    only: int | None = None,
) -> Comparison:
    """`brief` leaves each array at its first wrong entry, and `only` picks one array to probe."""
    outputs = problem.outputs(problem.point)
    upstream = [np.where(np.isfinite(out), weights, 0) for out, weights in zip(outputs, upstream)]
    has_holes = not all(np.isfinite(value).all() for value in [*problem.point, *outputs])
    try:
        graph, found = problem.graph(), Comparison(problem, upstream, problem.backward(upstream))
    except Exception as error:
        if isinstance(error, Misuse) or not problem.takes_upstream:  # its own traceback says it best
            raise
        return Comparison(problem, upstream, error=None if has_holes else error)

    values = [*problem.point, *outputs, *(all_examples(n.value) for n in graph)]
    values = [value for value in values if not isinstance(value, Forgotten)]
    epsilon = max(EPSILON, *(float(np.finfo(value.dtype).eps) for value in values))
    flat_upstream = np.concatenate(upstream, axis=None)
    largest = max(1, *map(reach, values))
    slopes = Slopes(problem.flat_outputs, problem.point, flat_upstream, largest, epsilon)
    # With a generator for each array, leaving one early changes nothing for the next.
    for (index, grad), own_rng in zip(found.grads.items(), rng.spawn(len(found.grads))):
        if only not in (None, index):
            continue
        if grad is None or grad.shape != problem.point[index].shape:
            found.unusable.append(index)
            continue
        found.probes[index] = []
        for probe in _probes(slopes, index, grad, own_rng):
            # Where the function is undefined, a zero or a NaN is neither right nor wrong.
            is_undefined = has_holes and not 0 < abs(probe.claim) < np.inf
            if is_undefined or (probe.verdict == "wrong" and _is_rounding(found, index, probe, largest)):
                probe = probe._replace(verdict="inconclusive")
            found.probes[index].append(probe)
            if brief and probe.verdict == "wrong":
                break
    return found


def _is_rounding(found: Comparison, index: int, probe: Probe, largest: float) -> bool:
    """Whether a tiny gap is the backward pass's own rounding, which its inputs' last digits then change."""
    gap = abs(probe.claim - probe.estimate.value)
    if not gap < AGREEMENT * largest:
        return False
    for nudge in 1 + EPSILON * np.array([3, -7, 19, -41]):
        problem = found.problem.at([np.asarray(nudge * x) for x in found.problem.point])
        with suppress(Exception):  # the function need not be defined there
            again: Array = problem.backward([np.asarray(nudge * g) for g in found.upstream])[index]
            if gap < MARGIN * np.abs(again - found.grads[index])[probe.entry or ...].sum():
                return True
    return False


def elsewhere(found: Comparison, index: int) -> Iterator[Probe]:
    """Probes of one array when the checked arrays are small or large, and of either sign."""
    rng = np.random.default_rng(0)
    for size in (0.3, -0.3, 3, -3):
        point = [
            np.asarray(size * np.where(x == 0, 1, x / reach(x))) if i in found.probes else x
            for i, x in enumerate(found.problem.point)
        ]
        with suppress(Exception):  # the function need not be defined there
            problem = found.problem.at(point)
            yield from compare(problem, random_upstream(problem, rng), rng, only=index).probes[index]


def reach(array: Array) -> float:
    return float(np.max(np.abs(array), where=np.isfinite(array), initial=0))


def _probes(slopes: Slopes, index: int, grad: Array, rng: np.random.Generator) -> Iterator[Probe]:
    scale = reach(grad)

    def probe(entries: Array, weights: Array = 1.0) -> Probe:
        direction = np.zeros(grad.shape)
        direction.flat[entries] = weights
        claim = float(np.sum(grad.flat[entries] * weights))
        entry = tuple(map(int, np.unravel_index(entries[0], grad.shape))) if len(entries) == 1 else None
        return Probe(entry, claim, *slopes.judge(index, direction, claim, scale))

    if grad.size <= EVERY_ENTRY:
        confirmed = slopes.confirm_together(index, grad, rng)
        for i, entry in enumerate(np.ndindex(grad.shape)):
            yield Probe(entry, grad[entry], "right", confirmed[i]) if i in confirmed else probe([i])
        return
    sizes, faults = np.abs(grad), 0  # `argmax` finds a NaN first, and `argmin` an entry that was forgotten
    for entry in dict.fromkeys([sizes.argmax(), sizes.argmin(), *rng.choice(grad.size, SAMPLE)]):
        yield (single := probe([entry]))
        if single.verdict == "wrong":
            faults += 1
        if faults == 3:  # enough for a hint
            break
    if faults:
        return
    for _ in range(DIRECTIONS):
        suspects, weights = np.arange(grad.size), random_weights(rng, (grad.size,), 0.5, 1)
        yield (along := probe(suspects, weights))
        if along.verdict == "wrong":
            while len(suspects) > 1:  # bisect, to name an entry
                first, second = np.array_split(suspects, 2)
                suspects = first if probe(first, weights[first]).verdict == "wrong" else second
            yield probe(suspects)
            return
