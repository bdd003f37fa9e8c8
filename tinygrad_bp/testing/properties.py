"""`check_gradients`: `gradcheck` at many points, with a failure shrunk to its smallest case."""

import math
from collections.abc import Callable, Iterator, Sequence
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..core import Array
from ..trees import leaves
from . import strategies  # first, as it says what to install

# isort: split
import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir, storage_directory

from .checker import Inconclusive, Report, WrongGradient, check_point
from .problem import Call, Function

Interval = tuple[float, float]
Domain = Interval | list[Interval | None] | Callable[..., Any] | None
Shapes = tuple[tuple[int, ...], ...]

_EVERYWHERE = (-math.inf, math.inf)
_DRAWN_ONE_BY_ONE = 32  # a larger array is random numbers of one drawn magnitude

# Plainest first, which is where Hypothesis shrinks to. All print short, and none underflows if squared.
_NUMBERS = st.one_of(
    st.integers(-3, 3).map(float),
    st.integers(-300, 300).map(lambda n: n / 100),
    st.integers(-40, 40).map(float),
    st.builds(lambda digit, power: float(f"{digit}e{power}"), st.integers(-9, 9), st.integers(-6, 4)),
)


def check_gradients(
    f: Function,
    *examples: Any,
    order: int = 1,
    domain: Domain = None,
    loss: Function | None = None,
    gradient: Function | None = None,
    vary_shapes: bool = True,
    max_examples: int = 100,
    seed: int | None = 0,
) -> Report:
    """Run `gradcheck` on `examples` and on variations of their values, signs, magnitudes and shapes.

    Points where `f` raises or is undefined are skipped. A failure is shrunk to its smallest case.
    `order`, `loss` and `gradient` are as in `gradcheck`.

    domain: `(low, high)` for every argument, a list with that or `None` for each argument, or a function
        of the arguments that says whether to check there.
    vary_shapes: try other shapes that `f` accepts. Modules and hand-written gradients keep theirs.
    seed: the same seed tries the same points; `None` tries new ones each time.
    """
    __tracebackhide__ = True
    call = Call(f, examples, loss, gradient)
    start, random = call.problem.point, Random(seed)
    intervals = _intervals(call, domain)
    reports: list[Report] = []
    at_start: WrongGradient | None = None

    def failure(
        point: Sequence[Array], point_seed: int, label: str = "smallest case"
    ) -> WrongGradient | None:
        if callable(domain) and not np.all(domain(*call.arguments(point))):
            return None
        try:
            if point is start or _accepts(call, point):
                reports.append(check_point(call, point, order, point_seed, label))
        except WrongGradient as error:
            # Wrong numbers at the examples must not shrink to a rule that raises on some other shape.
            return None if error.__cause__ and at_start and not at_start.__cause__ else error
        except Inconclusive:
            pass
        return None

    if not all(np.all((low <= x) & (x <= high) | np.isnan(x)) for x, (low, high) in zip(start, intervals)):
        raise ValueError(f"the examples lie outside domain={domain}")
    error = at_start = failure(start, 0, "at")
    shapes = [tuple(x.shape for x in start)]
    if can_reshape := vary_shapes and not (gradient or call.stored):
        shapes = _accepted_shapes(call, random)
    cases = st.tuples(_points(start, shapes, intervals), st.integers(0, 9))
    extremes = ((point, 0) for point in _extremes(start, intervals, can_reshape))
    failing_extremes = (case for case in extremes if failure(*case))
    if found := _search(cases, failure, max_examples, random) or next(failing_extremes, None):
        failures = (failure(smaller, s) for smaller in _cropped(found[0], shapes) for s in (0, found[1]))
        error = next(filter(None, failures), at_start)
    if error:
        if not at_start:
            error.add_note("The examples themselves pass, so the fault shows only for some values or shapes.")
        raise error.with_traceback(None)
    if not reports:
        raise Inconclusive(
            "Nothing was conclusive at any point. Give examples and a `domain` where f is smooth"
        )
    return Report(sum(report.right for report in reports), sum(report.inconclusive for report in reports))


def _search(cases: st.SearchStrategy[Any], fails: Function, max_examples: int, random: Random) -> Any:
    """The smallest case that fails, or `None`."""
    settings = hypothesis.settings(
        max_examples=max_examples,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    home = storage_directory(intent_to_write=False).path
    with TemporaryDirectory() as scratch:
        set_hypothesis_home_dir(scratch)  # or it would leave a cache in the user's directory
        try:
            return hypothesis.find(cases, lambda case: bool(fails(*case)), settings=settings, random=random)
        except hypothesis.errors.NoSuchExample:
            return None
        finally:
            set_hypothesis_home_dir(home)


def _extremes(start: Sequence[Array], intervals: list[Interval], can_reshape: bool) -> Iterator[list[Array]]:
    """Points that a random search must not be left to miss: tiny, huge, and each argument broadcast."""
    shapes = [x.shape for x in start]
    plans = [(scale, shapes) for scale in (1e-6, -1e-6, 1e3, -1e3)]
    for i in range(len(start) if can_reshape else 0):
        plans += [(1, [*shapes[:i], new, *shapes[i + 1 :]]) for new in ((), (1,), (2, *shapes[i]))]
    for scale, plan in plans:
        yield [_into(scale * np.resize([1.0, 2.0, 4.0], s), *bounds) for s, bounds in zip(plan, intervals)]


def _intervals(call: Call, domain: Domain) -> list[Interval]:
    """The bounds of each variable."""
    given: list[Any] = [None if callable(domain) else domain] * len(call.args)
    given = domain if isinstance(domain, list) else given
    if len(given) != len(call.args) or not all(
        bounds is None or (np.shape(bounds) == (2,) and bounds[0] < bounds[1]) for bounds in given
    ):
        raise ValueError(
            f"`domain` must be a tuple (low, high), a list with that or None for each of the "
            f"{len(call.args)} arguments, or a function of the arguments; got {domain!r}"
        )
    by_leaf = [bounds or _EVERYWHERE for bounds, arg in zip(given, call.args) for _ in leaves(arg)]
    return [by_leaf[slot] for slot in call.slots] + [_EVERYWHERE] * len(call.parameters)


@np.errstate(all="ignore")
def _accepts(call: Call, point: Sequence[Array]) -> bool:
    try:
        call.problem.outputs(point)
    except Exception:  # however `f` refuses a point, it is undefined there
        return False
    return True


def _accepted_shapes(call: Call, random: Random) -> list[Shapes]:
    """Variations of the examples' shapes that `f` accepts, smallest first."""
    start = call.problem.point
    original = tuple(x.shape for x in start)
    candidates = {tuple((1,) * x.ndim for x in start)}
    for _ in range(60):
        # Axes of equal length stay equal, which keeps a matrix product possible, unless they are broadcast.
        resized = {n: random.choice([1, 2, 3, min(n, 4)]) for shape in original for n in shape}
        batch = tuple(random.choices([2, 3], k=random.choice([0, 0, 1, 1, 2])))
        chance = random.choice([0, 0.3, 0.5])
        varied = []
        for shape in original:
            full = [1 if random.random() < chance else n for n in (*batch, *(resized[n] for n in shape))]
            varied.append(tuple(full[random.randint(0, len(full)) if random.random() < chance else 0 :]))
        if sum(map(math.prod, varied)) <= max(24, sum(x.size for x in start)):
            candidates.add(tuple(varied))
    accepted = {shapes for shapes in candidates if _accepts(call, [*map(np.resize, start, shapes)])}
    return sorted({original, *accepted}, key=_size)


def _size(shapes: Shapes) -> tuple[int, int, Shapes]:
    return sum(map(math.prod, shapes)), sum(map(len, shapes)), shapes


@st.composite
def _points(
    draw: st.DrawFn, start: Sequence[Array], shapes: list[Shapes], intervals: list[Interval]
) -> list[Array]:
    # Many functions are undefined if a single entry is out of place, so some points stay tame throughout.
    style = draw(st.sampled_from(["free", "free", "free", "positive", "fraction", "near"]))
    point = []
    for example, shape, (low, high) in zip(start, draw(st.sampled_from(shapes)), intervals):
        if math.prod(shape) <= _DRAWN_ONE_BY_ONE:
            x = draw(strategies.tensors(shape, elements=_NUMBERS)).numpy()
        else:
            x = draw(_NUMBERS) * np.random.default_rng(draw(st.integers(0, 999))).standard_normal(shape)
        if style == "near":
            x = np.resize(example, shape) * (0.75 + _into(x, 0, 1) / 2)
        elif style != "free":
            x = _into(x, 0, 1 if style == "fraction" else math.inf)
        point.append(_into(x, low, high))
    return point


def _cropped(point: Sequence[Array], shapes: list[Shapes]) -> Iterator[Sequence[Array]]:
    """The point's largest entries in each smaller shape, then the point. Hypothesis can miss these."""
    peaks = [np.roll(x, -np.abs(x).argmax()) if x.size else x for x in point]
    for smaller in shapes:
        if _size(smaller) < _size(tuple(x.shape for x in point)):
            yield [*map(np.resize, peaks, smaller)]
    yield point


def _into(x: Array, low: float, high: float) -> Array:
    """Move the entries that lie outside an open interval into it."""
    size = np.abs(x) + (x == 0)
    if math.isfinite(high - low):
        fraction = size / (1 + size)
        moved = low + (high - low) * np.where(x < 0, 1 - fraction, fraction)
    else:
        moved = low + size if math.isfinite(low) else high - size
    return np.where((low < x) & (x < high), x, moved)
