"""`check_gradients` and `check_layer`: a check at many points, with a failure shrunk to its smallest case."""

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

from .evidence import Evidence
from .layers import Layer
from .problem import Call, Function
from .results import Report

__tracebackhide__ = True

Interval = tuple[float, float]
Domain = Interval | list[Interval | None] | Callable[..., Any] | None
Shapes = tuple[tuple[int, ...], ...]
Case = tuple[list[Array], int]  # a point, and the seed of its upstream gradient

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
    return _check(Call(f, examples, loss, gradient), order, domain, vary_shapes, max_examples, seed)


def check_layer(
    forward: Function,
    backward: Function,
    /,
    *examples: Any,
    skip: str | Sequence[str] = (),
    domain: Domain = None,
    max_examples: int = 100,
    seed: int | None = 0,
    **options: Any,
) -> Report:
    """Check `dx, dw = backward(dout, cache)` against `out, cache = forward(x, w)`, in plain NumPy.

    It searches as `check_gradients` does, at the examples' shapes. Each float input needs a gradient of its
    own shape. Integers, strings, further keywords, numbers in a dict, and all of a dict that holds a
    string are options, which reach `forward` as they are.

    skip: the names of inputs that need no gradient, such as targets. They keep the examples' values.
    domain, max_examples, seed: as in `check_gradients`. `max_examples=0` checks only the examples.
    """
    layer = Layer(forward, backward, examples, options, [skip] if isinstance(skip, str) else list(skip))
    return _check(layer, 1, domain, False, max_examples, seed)


def _check(
    call: Call, order: int, domain: Domain, vary_shapes: bool, max_examples: int, seed: int | None
) -> Report:
    start, random = call.problem.point, Random(seed)
    intervals = _intervals(call, domain)
    evidence = Evidence(call, order, domain if callable(domain) else None)
    if not isinstance(max_examples, int) or max_examples < 0:
        raise ValueError(f"`max_examples` must be 0 or a higher integer, not {max_examples!r}")
    if not all(np.all((low <= x) & (x <= high) | np.isnan(x)) for x, (low, high) in zip(start, intervals)):
        raise ValueError(f"the examples lie outside domain={domain}")
    smallest = evidence.failure(start, abs(seed or 0))
    can_reshape = vary_shapes and not (call.gradient or call.stored)
    shapes = _accepted_shapes(call, random) if can_reshape else [_shapes(start)]
    cases = st.tuples(_points(start, shapes, intervals), st.integers(0, 9))

    def search(fails: Callable[[Sequence[Array], int], object]) -> Case | None:
        extremes = ((point, 0) for point in _extremes(start, intervals, can_reshape))
        failing_extremes = (case for case in extremes if fails(*case))
        return _search(cases, fails, max_examples, random) or next(failing_extremes, None)

    def look_on(point: Sequence[Array], seed: int) -> None:
        if evidence.undecided():
            evidence.failure(point, seed)

    if max_examples and (found := search(evidence.failure)):
        failures = (evidence.failure(point, s) for point in _cropped(found[0], shapes) for s in (0, found[1]))
        smallest = next(filter(None, failures), smallest)
    if smallest := smallest or evidence.first:
        if max_examples and evidence.undecided():  # the other arguments must earn their credit too
            search(look_on)
        raise evidence.error(smallest)
    return evidence.conclusion()


def _search(
    cases: st.SearchStrategy[Case], fails: Function, max_examples: int, random: Random
) -> Case | None:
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
    shapes = _shapes(start)
    plans = [(scale, shapes) for scale in (1e-6, -1e-6, 1e3, -1e3)]
    if can_reshape:
        for i, shape in enumerate(shapes):
            plans += [(1, (*shapes[:i], new, *shapes[i + 1 :])) for new in ((), (1,), (2, *shape))]
    for scale, plan in plans:
        yield [_into(scale * np.resize([1.0, 2.0, 4.0], s), *bounds) for s, bounds in zip(plan, intervals)]


def _intervals(call: Call, domain: Domain) -> list[Interval]:
    """The bounds of each variable."""
    if callable(domain):
        domain = None
    given: list[Any] = domain if isinstance(domain, list) else [domain] * len(call.args)
    is_valid = (bounds is None or (np.shape(bounds) == (2,) and bounds[0] < bounds[1]) for bounds in given)
    if len(given) != len(call.args) or not all(is_valid):
        raise ValueError(
            f"`domain` must be a tuple (low, high), a list with that or None for each of the "
            f"{len(call.args)} arguments, or a function of the arguments; got {domain!r}"
        )
    by_leaf = [bounds or _EVERYWHERE for bounds, arg in zip(given, call.args) for _ in leaves(arg)]
    return [by_leaf[slot] for slot in call.slots] + [_EVERYWHERE] * len(call.parameters)


def _accepted_shapes(call: Call, random: Random) -> list[Shapes]:
    """Variations of the examples' shapes that `f` accepts, smallest first."""
    start = call.problem.point
    original = _shapes(start)
    candidates = {tuple((1,) * x.ndim for x in start)}
    for _ in range(60):
        # Axes of equal length stay equal, which keeps a matrix product possible, unless they are broadcast.
        resized = {n: random.choice([1, 2, 3, min(n, 4)]) for shape in original for n in shape}
        batch = tuple(random.choices([2, 3], k=random.choice([0, 0, 1, 1, 2])))
        chance = random.choice([0, 0.3, 0.5])
        varied = []
        for shape in original:
            full = [1 if random.random() < chance else n for n in (*batch, *(resized[n] for n in shape))]
            dropped = random.randint(0, len(full)) if random.random() < chance else 0
            varied.append(tuple(full[dropped:]))
        if sum(map(math.prod, varied)) <= max(24, sum(x.size for x in start)):
            candidates.add(tuple(varied))
    accepted = {shapes for shapes in candidates if call.accepts([*map(np.resize, start, shapes)])}
    return sorted({original, *accepted}, key=_size)


def _shapes(point: Sequence[Array]) -> Shapes:
    return tuple(x.shape for x in point)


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
    """The point's largest entries in each smaller shape, the point rounded, and the point itself."""
    peaks = [np.roll(x, -np.abs(x).argmax()) if x.size else x for x in point]
    for smaller in shapes:
        if _size(smaller) < _size(_shapes(point)):
            yield [*map(np.resize, peaks, smaller)]
    yield [np.asarray(np.round(x) + 0) if x.size > _DRAWN_ONE_BY_ONE else x for x in point]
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
