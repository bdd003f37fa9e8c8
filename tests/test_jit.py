"""`jit` gives what the plain function gives, or an error that names the cause."""

import copy
import itertools
import linecache
import random
import threading
import traceback
import types
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal
from op_table import CASES
from random_graphs import programs, run, value_and_gradients, vectors
from test_engine import leaf

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.compiler.jitting import CACHE_SIZE
from tinygrad_bp.nn import functional as F

ONES = np.ones(2)


def assert_same(left, right):
    for a, b in zip(left, right, strict=True):
        assert_allclose(a, b, rtol=1e-12, atol=1e-13)


@given(programs, vectors, vectors)
def test_jit_equals_eager_on_random_graphs(program, x, y):
    f = partial(run, program)
    jitted = tb.jit(f)
    for inputs in [(x, y), (y + 1, x)]:
        assert_same(value_and_gradients(jitted, *inputs), value_and_gradients(f, *inputs))


@pytest.mark.parametrize("case", CASES, ids=str)
def test_every_supported_function_under_jit_and_explain(case):
    function = case.function  # if `f` captured the case, every guard would walk through its class

    def f(*operands):
        result = function(*operands)
        return sum(np.sin(part).sum() for part in (result if isinstance(result, list | tuple) else [result]))

    example = case.example()
    other = [array * 1.01 for array in example]
    jitted = tb.jit(f)
    try:
        value_and_gradients(jitted, *example)
    except TypeError as error:
        assert "boolean mask" in str(error) and ("> 0]" in case.source or "< 0]" in case.source)
        return
    expected = value_and_gradients(f, *other)
    assert_same(value_and_gradients(jitted, *other), expected)
    value, gradients = tb.explain(f, *map(leaf, example))(*other)
    assert_same([value, *gradients], expected)


def convnet():
    return nn.Sequential(
        nn.Conv2d(1, 3, 3, padding=1, dtype=float), nn.BatchNorm2d(3, dtype=float), nn.ReLU(),
        nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.3), nn.LayerNorm(27, dtype=float),
        nn.Linear(27, 4, dtype=float),
    )  # fmt: skip


@pytest.mark.parametrize(
    "wrap", [tb.jit, lambda f: tb.checkpoint(tb.jit(f)), lambda f: tb.jit(tb.checkpoint(tb.jit(f)))]
)
def test_training_with_dropout_and_batch_normalisation_follows_eager(wrap):
    def train(model, wrap):
        tb.manual_seed(1)
        rng, optimizer = np.random.default_rng(0), tb.optim.SGD(model.parameters(), lr=0.1)
        loss_of, losses = wrap(lambda x, y: F.cross_entropy(model(x), y)), []
        for step in range(6):
            model.train(step != 3)
            optimizer.zero_grad()
            losses.append(loss_of(rng.normal(size=(5, 1, 6, 6)), rng.integers(4, size=5)))
            losses[-1].backward()
            optimizer.step()
        return losses, *model.state_dict().values()

    model = convnet()
    assert_same(train(copy.deepcopy(model), wrap), train(model, lambda f: f))


def counting(f):
    """`jit(f)`, and a list that grows each time that `f` itself runs: twice for each trace."""
    runs = []
    return tb.jit(lambda *args, **options: runs.append(1) or f(*args, **options)), runs


def test_one_trace_and_one_node_for_each_signature():
    w = leaf(ONES)
    f, runs = counting(lambda x: np.tanh(w * x).sum())
    for step in range(3):
        w.data = w.data + 1
        out = f(ONES * step)
        assert_allclose(out.item(), 2 * np.tanh((step + 2) * step))
    assert len(runs) == 2
    assert out.node.parents == (w.node,)


def test_the_cache_is_bounded():
    f, runs = counting(lambda x: x.sum())
    for size in [1, *range(2, CACHE_SIZE + 2), 1]:
        assert f(np.ones(size)) == size
    assert len(runs) == 2 * (CACHE_SIZE + 2)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda x: 2 * x if x > 0 else 5 * x, "branch"),
        (lambda x: x * float(x.detach()), "Python number"),
        (lambda x: x[x > 0].sum(), "boolean mask"),
        (lambda x: x * len(np.where(x > 0)[0]), "size depends on values"),
        (lambda x: x if x.item() > 0 else -x, "branch"),
        (lambda x: x * np.array(x.data), "into an ndarray"),
        (lambda x: types.SimpleNamespace(x=x), "SimpleNamespace"),
        (lambda x: f"{x.sum():.2f}", "Python number"),
    ],
)
def test_what_depends_on_values_is_refused(f, cause):
    with pytest.raises((TypeError, RuntimeError), match=cause):
        tb.jit(f)(leaf([1.0]))


def test_a_shape_that_depends_on_values_is_caught_when_it_changes():
    f = tb.jit(lambda x, counts: np.repeat(x, counts).mean())
    assert f(ONES, np.array([1, 2])) == 1
    with pytest.raises(TypeError, match="`repeat`.*depends on values"):
        f(ONES, np.array([2, 2]))


def test_a_captured_layer_may_be_frozen_for_a_while():
    layer = nn.Linear(2, 2)

    def f(x):
        out = layer.requires_grad_(False)(x)
        layer.requires_grad_(True)
        return out + layer(x)

    tb.jit(f)(ONES).sum().backward()
    assert_array_equal(layer.bias.grad, [1, 1])


def test_catching_an_error_is_a_branch():
    def inverse_or_zero(a):
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a * 0

    with pytest.raises(TypeError, match="catching LinAlgError"):
        tb.jit(inverse_or_zero)(leaf(np.ones((2, 2))))


def test_a_rule_with_its_own_randomness_is_refused():
    rng = np.random.default_rng(0)
    noisy = tb.op(lambda x: x, lambda g, out, x: g * rng.random())
    with pytest.raises(TypeError, match="random"):
        tb.jit(lambda x: noisy(x).sum())(leaf(ONES))


def test_arrays_keep_their_type_and_scalars_add_up():
    def f(x):
        total = x.sum()
        total += 1
        return total * (2 if isinstance(x, np.ndarray) else 3) * (5 if isinstance(total, float) else 7)

    assert tb.jit(f)(ONES) == 30


def test_what_the_function_does_not_read_causes_no_new_trace(monkeypatch):
    inner = tb.jit(lambda x: x * 2)
    f, runs = counting(lambda x: inner(x).sum())
    for n in range(1, 4):
        monkeypatch.setitem(globals(), "sum", n)
        inner(np.ones(n))
        assert f(ONES) == 4
    assert len(runs) == 2


def test_tracing_on_every_call_is_reported():
    f = tb.jit(lambda x, step: x * step)
    with pytest.warns(UserWarning, match="each of 32 calls"):
        assert [f(ONES, step)[0] for step in range(32)] == [*range(32)]


def test_writes_to_arguments():
    def doubled(x):
        x *= 2
        return x.sum()

    constant = tb.Tensor(ONES)
    assert [tb.jit(doubled)(constant).item(), constant.tolist()] == [4, [2, 2]]
    with pytest.raises(TypeError, match="in-place"):
        tb.jit(doubled)(np.ones(2))
    with pytest.raises(RuntimeError, match="in place"):
        tb.jit(doubled)(leaf(ONES))


SCALE = 2
config = types.ModuleType("config")


class Scaled(nn.Module):
    def __init__(self):
        self.scale = 2

    def forward(self, x):
        return x * self.scale


class Settings:
    scale = 2

    @property
    def factor(self):
        return self.scale


class Slotted:
    __slots__ = ("scale",)


def by_global(x):
    return x * SCALE


def test_a_captured_number_changes(monkeypatch):
    scale, layer, settings, slotted, table, row = (
        2,
        Scaled(),
        Settings(),
        Slotted(),
        {"a": [2]},
        np.array([2]),
    )
    config.scale = slotted.scale = 2
    custom = tb.op(lambda x: x * scale, lambda g, out, x: g * scale)
    readers = [
        lambda x: x * scale, by_global, lambda x: by_global(x), lambda x: x * config.scale, layer, custom,
        layer.forward, lambda x: x * settings.factor, lambda x: x * Settings().scale,
        lambda x: x * slotted.scale,
        lambda x: x * table["a"][0], lambda x: x * row, lambda x: x * row.sum(), partial(np.multiply, row),
        lambda x: x * getattr(settings, "sca" + "le"[:]), nn.Sequential(layer),
    ]  # fmt: skip
    jitted = [tb.jit(reader) for reader in readers]
    assert [value_and_gradients(f, [1.0]) for f in jitted] == [(2, 2)] * len(readers)
    scale = layer.scale = config.scale = slotted.scale = table["a"][0] = row[0] = 7
    monkeypatch.setitem(globals(), "SCALE", 7)
    monkeypatch.setattr(Settings, "scale", 7)
    assert [value_and_gradients(f, [1.0]) for f in jitted] == [(7, 7)] * len(readers)


def test_a_layer_is_replaced_added_or_frozen():
    model = nn.Sequential(nn.Linear(2, 2))
    f = tb.jit(lambda x: model(x).sum())
    for change in (
        lambda: None,
        lambda: model.__setitem__(0, nn.Linear(2, 2)),
        lambda: model.layers.append(nn.Tanh()),
        lambda: setattr(model[0], "weight", nn.Parameter(np.eye(2))),
        lambda: setattr(model[0].weight, "requires_grad", False),
        lambda: setattr(model[0].weight, "requires_grad", True),
    ):
        change()
        model.zero_grad()
        out = f(ONES)
        out.backward()
        assert_same([out.item()], [model(ONES).sum().item()])
        assert (model[0].weight.grad is not None) == model[0].weight.requires_grad


def test_dropout_draws_afresh_and_stops_in_eval_mode():
    layer = nn.Dropout()
    f = tb.jit(lambda x: layer(x) - layer(x))
    first, second = f(np.ones(100)), f(np.ones(100))
    assert first.any() and (first != second).any()
    layer.eval()
    assert not f(np.ones(100)).any()


rng, counter = np.random.default_rng(0), itertools.count()


@pytest.mark.parametrize(
    "noise",
    [
        rng.random, lambda: rng.random() < 1e-9, np.random.rand, lambda: random.random() < 1e-9,
        lambda: np.random.default_rng().random(), lambda: next(counter), lambda: nn.Linear(1, 1).bias,
    ],
)  # fmt: skip
def test_hidden_randomness_is_not_frozen(noise):
    with pytest.raises(TypeError, match="random numbers"):
        tb.jit(lambda x: x + noise())(leaf(1.0))


def test_side_effects_are_refused():
    state = types.SimpleNamespace(steps=0, last=None)

    def warm_up(x):
        state.steps += 1
        return x if state.steps > 100 else x / 10

    def remember(x):
        state.last = x * 2
        return x

    with pytest.raises(TypeError, match="not pure"):
        tb.jit(warm_up)(ONES)
    with pytest.raises(TypeError, match="state.last"):
        tb.jit(remember)(ONES)


def test_the_cache_key():
    scale = tb.jit(lambda x, by: x * by)
    assert [scale(np.arange(2), by=by).dtype.kind for by in (2, 2.0, 2)] == ["i", "f", "i"]
    assert [np.signbit(scale(ONES, by)[0]) for by in (0.0, -0.0)] == [False, True]
    for x in (np.ones(3), np.ones(3, np.float32), np.ones((2, 2))):
        assert (scale(x, 2).shape, scale(x, 2).dtype) == (x.shape, x.dtype)

    product, t, a, b = tb.jit(lambda a, b: a * b * b), leaf(2.0), leaf(2.0), leaf(3.0)
    product(t, t).backward()
    product(a, b).backward()
    assert (t.grad, a.grad, b.grad) == (12, 9, 12)
    with tb.no_grad():
        assert not product(a, b).requires_grad


def test_results_and_saved_inputs_are_not_reused():
    w, x = leaf(ONES), np.zeros(2)
    f = tb.jit(lambda x: {"loss": (w * x).sum(), "scaled": w * x, "same": x, "fixed": ONES, "n": 3})
    results = []
    for step in range(4):
        x[:] = step
        results.append(f(x))
        results[-1]["fixed"] += 1
    for step, result in enumerate(results):
        w.grad = None
        (result["loss"] + result["scaled"].sum()).backward()
        assert_same([result["same"], result["fixed"], result["n"], w.grad], [step, 2, 3, 2 * step])


def test_an_unused_input_gets_no_gradient():
    a, b = leaf(1.0), leaf(1.0)
    tb.jit(lambda a, b: a * b.detach())(a, b).backward()
    assert (a.grad, b.grad) == (1, None)


@np.errstate(all="ignore")
@pytest.mark.parametrize(
    "f",
    [
        tb.jit(lambda x: np.where(x > 1, np.sqrt(x), 3 * x).sum()),
        lambda x: np.where(x > 1, tb.jit(np.sqrt)(x), 3 * x).sum(),
        lambda x: tb.jit(lambda root, x: np.where(x > 1, root, 3 * x).sum())(np.sqrt(x), x),
    ],
)
def test_discarded_nans(f):
    value_and_gradients(f, [2.0, 3.0, 4.0])
    assert_array_equal(value_and_gradients(f, [-9.0, 0.0, 4.0])[1], [3, 3, 0.25])


def test_transforms_inside_and_outside():
    def cube(x):
        return (x**3).sum()

    for x in (ONES, 2 * ONES):
        assert_same([tb.jit(tb.grad(cube))(x), tb.grad(tb.jit(cube))(x)], [3 * x**2] * 2)
        assert_same([tb.jit(tb.hessian(cube))(x), tb.hessian(tb.jit(cube))(x)], [np.diag(6 * x)] * 2)
        assert_same(tb.jit(lambda x: tb.jvp(cube, (x,), (x,)))(x), [cube(x), 3 * cube(x)])
    w = leaf(2.0)
    slope = tb.jit(tb.grad(lambda x: (w * x) ** 2))
    slope(np.float64(3)).backward()
    assert w.grad == 24


def test_labels_are_checked_on_every_call_and_the_traceback_shows_the_line():
    f = tb.jit(F.cross_entropy)
    f(leaf(np.ones((2, 3))), np.array([0, 2]))
    with pytest.raises(IndexError, match="label -1") as caught:
        f(leaf(np.ones((2, 3))), np.array([0, -1]))
    generated = [frame for frame in traceback.extract_tb(caught.tb) if "generated" in frame.filename]
    assert "complain(" in generated[-1].line


def test_dead_code_goes_and_subexpressions_are_shared():
    f = tb.jit(lambda x: (np.cosh(x), np.arcsinh(x) + np.arcsinh(x))[1], backend="numpy")
    before = set(linecache.cache)
    assert_allclose(f(ONES), 2 * np.arcsinh(1))
    source = "".join(line for name in set(linecache.cache) - before for line in linecache.getlines(name))
    assert (source.count("cosh"), source.count("arcsinh")) == (0, 1)


def test_tracing_leaves_other_threads_alone():
    w, seen = leaf(ONES), []

    def f(x):
        out = (w * x).sum()
        thread = threading.Thread(target=lambda: seen.append((w * 3).sum().item()))
        thread.start()
        thread.join()
        return out

    assert tb.jit(f)(ONES).item() == 2
    assert seen == [6, 6]
