"""Finite differences that know their own error, and the verdict that follows from them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..core import Array

Verdict = Literal["right", "wrong", "inconclusive"]

EPSILON = float(np.finfo(np.float64).eps)
AGREEMENT = 1e-6  # a relative difference below this is no fault
RESOLUTION = 1e-4  # an estimate with a larger relative error confirms nothing
MARGIN = 10  # a fault lies this many error bars from the estimate
LIKELIEST_STEP = math.exp(-11.4)  # no round number, which might keep time with `floor` or `%`


class Estimate(NamedTuple):
    value: float
    error: float  # what the samples show: curvature, kinks and the rounding of outputs that moved
    hidden: float  # what rounding may have swallowed without a trace
    step: float

    @property
    def bound(self) -> float:
        return self.error + self.hidden


class Slopes:
    """Numerical derivatives of Σ upstream · outputs around one point.

    `outputs_at(arrays)` returns one flat array. `largest` bounds the numbers that occur on the way there.
    """

    def __init__(
        self,
        outputs_at: Callable[[Sequence[Array]], Array],
        point: Sequence[Array],
        upstream: Array,
        largest: float,
        epsilon: float,
    ) -> None:
        self.outputs_at, self.point, self.epsilon = outputs_at, point, epsilon
        self.used = upstream != 0
        self.upstream, self.centre = upstream[self.used], outputs_at(point)[self.used]
        self.sizes = np.abs(self.upstream * self.centre)
        self.noise = 4 * epsilon * (self.sizes.sum() + largest)

    def _change(self, direction: dict[int, Array], step: float) -> Array:
        moved = [x + step * direction[i] if i in direction else x for i, x in enumerate(self.point)]
        try:
            return self.outputs_at(moved)[self.used] - self.centre
        except Exception:  # the function ran at the point itself, so this step left its domain
            return np.full(self.centre.shape, np.nan)

    def estimate(self, direction: dict[int, Array], step: float, position: float = 0) -> Estimate:
        """A five-point difference. `direction` moves the arrays at its keys, whose size is `position`."""
        changes = np.array([self._change(direction, n * step) for n in (-2, -1, 1, 2)])
        far_left, left, right, far_right = (changes @ self.upstream).tolist()
        value = (8 * (right - left) - (far_right - far_left)) / (12 * step)
        # Both vanish on a parabola, and a kink or a jump among the five points shows in at least one.
        third = far_right - far_left - 2 * (right - left)
        fourth = far_right + far_left - 4 * (right + left)
        moved = self.sizes[changes.any(axis=0)]
        rounding = self.epsilon * (float((moved if moved.size else self.sizes).sum()) + position * abs(value))
        return Estimate(value, (abs(third) + abs(fourth) + 2 * rounding) / step, self.noise / step, step)

    def confirm_together(self, index: int, grad: Array, rng: np.random.Generator) -> dict[int, Estimate]:
        """The entries that a few random directions confirm, by flat position. This saves judging each.

        A direction's whole discrepancy is charged to each of its entries, so none can hide behind another.
        """
        x, confirmed = self.point[index], {}
        weights = random_weights(rng, x.shape, 0.5, 1) * np.maximum(np.abs(x), 1)
        claims, negligible = grad * weights, min(100 * self.noise, 1e-9)
        is_flat = np.abs(claims) <= negligible  # as in saturation; the others' curvature would drown these
        for pending in (is_flat, ~is_flat):
            for step in LIKELIEST_STEP * np.array([1, 30, 1000]):  # longer steps resolve smaller slopes
                if pending.sum() < 2:
                    break
                estimate = self.estimate({index: weights * pending}, step)
                doubt = abs(claims[pending].sum() - estimate.value) + estimate.error
                is_sure = pending & np.isfinite(doubt) & (doubt <= AGREEMENT * np.abs(claims) + negligible)
                for i in np.flatnonzero(is_sure).tolist():
                    confirmed[i] = estimate._replace(value=grad.flat[i], error=doubt / abs(weights.flat[i]))
                pending &= ~is_sure
        return confirmed

    def judge(self, index: int, direction: Array, claim: float, scale: float) -> tuple[Verdict, Estimate]:
        """Whether `claim` is the slope along `direction` in one array, whose gradient reaches `scale`."""
        sizes = np.abs(self.point[index][direction != 0])
        estimates = []
        for step in _steps(sizes) if np.isfinite(sizes).all() else ():
            estimate = self.estimate({index: direction}, step, float(sizes.max()))
            if _confirms(estimate, claim, 1e-12):
                return "right", estimate
            estimates.append(estimate)
        if not (settled := [e for e in estimates if self._is_settled(e)]):
            return "inconclusive", Estimate(math.nan, math.inf, math.inf, math.nan)
        best = min(settled, key=lambda e: e.bound)
        gap = abs(claim - best.value)
        if gap <= MARGIN * best.bound + AGREEMENT * abs(best.value) + 1e-12 * scale:
            # A slope near zero has no relative error to speak of, so the rest of the gradient sets the bar.
            if _confirms(best, claim, 1e-9 * max(scale, 1)):
                return "right", best
            for estimate in self._longer(index, direction, best):
                if _confirms(estimate, claim, 0):
                    return "right", estimate
            return "inconclusive", best
        in_doubt = (
            # Long steps can stride over jumps and ripples, so the shortest must find the function smooth.
            not all(map(self._is_settled, estimates[-3:]))
            or any(_contradicts(other, best, claim) for other in estimates)
            or self._is_crease(index, direction, best, gap)
        )
        return "inconclusive" if in_doubt else "wrong", best

    def _longer(self, index: int, direction: Array, best: Estimate) -> Iterator[Estimate]:
        """Estimates that rise above the rounding of a large value, as in 1e9 + sin(x).

        Curvature overstates the error of a long step, so its distance from a step twice as long stands in.
        """
        if not RESOLUTION * abs(best.value) < best.hidden < abs(best.value):
            return
        for step in best.step * np.array([2, 6, 20]):
            fine, coarse = (self.estimate({index: direction}, n * step) for n in (1, 2))
            if self._is_settled(fine):
                rounding = self.epsilon * float(self.sizes.max()) / step
                yield fine._replace(error=abs(fine.value - coarse.value) + rounding)

    def _is_settled(self, estimate: Estimate) -> bool:
        """Whether the five points lie on a smooth curve, give or take rounding."""
        rounding = 1000 * self.epsilon * (self.sizes.sum() + 1) / estimate.step
        return bool(estimate.error <= 0.01 * abs(estimate.value) + rounding < math.inf)

    def _is_crease(self, index: int, direction: Array, straight: Estimate, gap: float) -> bool:
        """Whether slopes fail to add up, as for the median of three equal numbers, flat along each axis."""
        rng = np.random.default_rng(0)
        aside = [rng.uniform(-0.1, 0.1, x.shape) * np.minimum(np.abs(x) + (x == 0), 1) for x in self.point]
        oblique = []
        for sign in (1, -1):
            tilted = {i: sign * tilt + (direction if i == index else 0) for i, tilt in enumerate(aside)}
            oblique.append(self.estimate(tilted, straight.step).value)
        return abs(sum(oblique) / 2 - straight.value) > MARGIN * straight.bound + gap / 1e4


def random_weights(rng: np.random.Generator, shape: tuple[int, ...], low: float, high: float) -> Array:
    """Numbers of either sign, whose sizes lie between `low` and `high`."""
    return np.asarray(rng.uniform(low, high, shape) * rng.choice([-1, 1], shape))


def _confirms(estimate: Estimate, claim: float, negligible: float) -> bool:
    size = abs(estimate.value)
    is_sharp = estimate.error <= RESOLUTION * size + negligible < math.inf
    return is_sharp and abs(claim - estimate.value) <= estimate.error + AGREEMENT * size


def _contradicts(other: Estimate, best: Estimate, claim: float) -> bool:
    """Rounding makes a staircase, whose flat treads must not outvote a step that spans many of them."""
    is_sharper = other.bound < best.bound and abs(other.value - best.value) > MARGIN * best.bound
    backs_claim = abs(claim - other.value) + other.error < min(abs(claim - best.value), abs(other.value)) / 2
    return is_sharper or backs_claim


def _steps(sizes: Array) -> Iterator[float]:
    """The likeliest step, then a ladder: `log` needs steps in proportion to x, and `sin` does not."""
    top = max(float(sizes.max()), 1)
    yield LIKELIEST_STEP * top
    smallest = float(sizes.min(where=sizes > 0, initial=1))
    bottom = max(math.exp(-22) * smallest, 1e4 * EPSILON * sizes.max(), 1e-300)
    rungs = min(int(math.log10(top) - math.log10(bottom)), 24)
    yield from np.geomspace(math.exp(-3.5) * top, bottom, rungs).tolist()
