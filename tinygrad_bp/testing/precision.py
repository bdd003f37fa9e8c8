"""Signs that floating point has failed a function, whose differences then say nothing about its slope."""

import numpy as np

from ..core import Array
from .comparison import reach
from .problem import Problem


def leaves_range(problem: Problem) -> bool:
    """Whether a number overflows or underflows on the way to the outputs."""
    events: list[str] = []
    with np.errstate(over="call", under="call", call=lambda kind, _: events.append(kind)):
        problem.outputs(problem.point)
    return bool(events)


def is_staircase(problem: Problem) -> bool:
    """Whether an output jumps as the point shrinks by a tenth, as log(1 - p) does for p rounded near 1."""

    def outputs(scale: float) -> Array:
        return problem.flat_outputs([np.asarray(scale * x) for x in problem.point])

    try:
        start, width, values = 0.9, 0.1, np.array([outputs(scale) for scale in (0.9, 0.95, 1)])
        for _ in range(40):  # zoom in on the sharpest bend; only a jump stays as sharp
            quarters = [outputs(start + width * n / 4) for n in (1, 3)]
            values = np.insert(values, [1, 2], quarters, axis=0)
            bends = [*map(reach, np.diff(values, 2, axis=0) / (1 + np.abs(values[2])))]
            first = bends.index(max(bends))
            start, width, values = start + width * first / 4, width / 2, values[first : first + 3]
    except Exception:  # the function need not be defined there
        return False
    return max(bends) > 1e-10


def tamed(problem: Problem) -> Problem:
    """The problem with each array scaled to reach 1, or less if only that keeps the function in range."""
    scaled = [
        problem.at([np.asarray(size * x / (reach(x) or 1)) for x in problem.point]) for size in (1, 1e-3)
    ]
    return next((candidate for candidate in scaled if not leaves_range(candidate)), scaled[0])
