"""`vmap` against a Python loop."""

import itertools

import numpy as np
import pytest
from layer_table import LAYERS, LOSSES, PAIRS
from op_table import CASES, PLAIN_CASES, as_one_output, outputs

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

VALUES_DECIDE_SHAPE = ("a[a > 0]", "nonzero", "np.argwhere", "np.where(a)")


def T(value):
    return tb.Tensor(value, requires_grad=True)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def close(got, expected, tolerance=1e-9):
    got, expected = (x.numpy() if isinstance(x, tb.Tensor) else np.asarray(x) for x in (got, expected))
    if (got.shape, got.dtype) != (expected.shape, expected.dtype) or not np.allclose(
        got, expected, tolerance, tolerance
    ):  # the quick test first
        np.testing.assert_allclose(got, expected, tolerance, tolerance, strict=True)


def loop(f):
    return lambda *args: np.stack([f(*example) for example in zip(*args)])


def selects_by_value(case):
    return "count_nonzero" not in case.source and any(part in case.source for part in VALUES_DECIDE_SHAPE)


def draws(case):
    """Batches of operands, and which are mapped. In the first, all lengths are equal, which hides errors."""
    rng, n = np.random.default_rng([*str(case).encode()]), len(case.words)
    square = dict.fromkeys("ijklIJKL", 3), [(3, 3), (3,), (3, 3)], 3, [0] * n
    sizes = {axis: rng.integers(axis.isupper(), 4) if rng.random() < 0.3 else 2 for axis in "ijklIJKL"}
    some = [0 if i == rng.integers(n) or rng.random() < 0.3 else None for i in range(n)]
    other = sizes, [[(2, 3), (), (2, 1)][i] for i in rng.permutation(3)], rng.integers(1, 5), some
    for sizes, stars, count, axes in (square, other):
        axes = axes if 0 in axes else [*axes[1:], 0]
        columns = zip(*(case.arrays(rng, sizes, stars) for _ in range(count)))
        yield (
            [np.stack(column) if axis == 0 else column[0] for column, axis in zip(columns, axes)],
            axes,
            count,
        )


def example(args, axes, i):
    return [arg if axis is None else arg[i, ...] for arg, axis in zip(args, axes)]


@pytest.mark.parametrize(
    "case", [c for c in CASES + LAYERS + LOSSES + PAIRS if not selects_by_value(c)], ids=str
)
def test_row_equals_a_loop(case):
    def score(*args):
        out = as_one_output(case.function)(*args)
        return np.sin(out / 8) @ np.cos(np.arange(out.size)), outputs(case.function(*args))

    every = range(len(case.words))
    for args, axes, count in draws(case):
        looped = [tb.grad(score, every, has_aux=True)(*example(args, axes, i)) for i in range(count)]
        grads, values = ([*map(np.stack, zip(*part))] for part in zip(*looped))

        for got, expected in zip(tb.vmap(tb.grad(score, every, has_aux=True), axes)(*args)[0], grads):
            close(got, expected)

        tensors = [*map(T, args)]
        scores, mapped = tb.vmap(score, axes)(*tensors)
        for got, expected in zip(mapped, values, strict=True):
            close(got, expected)
        if isinstance(scores, tb.Tensor):
            scores.sum().backward()
        for x, expected, axis in zip(tensors, grads, axes):
            close(np.zeros(x.shape) if x.grad is None else x.grad, expected if axis == 0 else expected.sum(0))


@pytest.mark.parametrize(
    "case", [c for c in PLAIN_CASES if not selects_by_value(c) and "str" not in c.source], ids=str
)
def test_row_without_a_derivative_equals_a_loop(case):
    if any(name in case.source for name in ("result_type", "_memory")):  # about the arrays, not their values
        args = [np.stack([x, x]) for x in case.example()]
        assert tb.vmap(lambda *xs: case.function(*xs) == case.reference(*case.example()))(*args).all()
        return
    for args, axes, count in draws(case):
        looped = [outputs(case.reference(*example(args, axes, i))) for i in range(count)]
        mapped = outputs(tb.vmap(case.function, axes)(*args))
        for got, expected in zip(mapped, zip(*looped), strict=True):
            close(got, np.stack(expected))


@pytest.mark.parametrize("case", [*filter(selects_by_value, CASES + PLAIN_CASES)], ids=str)
def test_a_shape_that_values_decide_is_refused(case):
    with pytest.raises(TypeError, match="size depends on values"):
        tb.vmap(case.function)(*(np.stack([x, -x]) for x in case.example()))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, i: x[i],
        lambda x, i: x[i[0]],
        lambda x, i: x[:, i],
        lambda x, i: x[i, i[::-1]],
        lambda x, i: np.take(x, i, 1),
        lambda x, i: np.roll(x, i[0], 0),
        lambda x, i: F.embedding(i, x),
        lambda x, i: F.cross_entropy(x, i),
        lambda x, i: (h := x.copy(), h.__setitem__(i, x * x))[0],
        lambda x, i: (h := x.copy(), h.__setitem__((i[0], i[1]), 5.0))[0],
    ],
)
@pytest.mark.parametrize("axis", [0, None])
def test_indices_may_differ_from_example_to_example(f, axis):
    indices, x = np.array([[0, 0, 2], [1, 2, 0], [2, 1, 1]]), normal(3, 3, 3) if axis == 0 else normal(3, 3)

    def looped(x):
        return loop(f)(x if axis == 0 else [x] * 3, indices)

    def mapped(x):
        return tb.vmap(f, (axis, 0))(x, indices)

    close(mapped(x), looped(x))
    close(*(tb.grad(lambda x, g=g: np.sin(g(x)).sum())(x) for g in (mapped, looped)))


# Axes


@pytest.mark.parametrize(("in_axis", "out_axis"), [*itertools.product([0, 1, -1], [0, 2, -2])])
def test_axes(in_axis, out_axis):
    x = normal(2, 3, 4)
    expected = np.stack([np.cumsum(part, 0) for part in np.moveaxis(x, in_axis, 0)], out_axis)
    close(tb.vmap(lambda x: np.cumsum(x, 0), in_axis, out_axis)(x), expected)


def test_axes_may_be_nested_like_the_arguments_and_results():
    def f(params, pair, power, scale):
        return {
            "y": (params["w"] @ pair[0] + pair[1]) ** power * scale,
            "same": params["w"].sum(),
            "one": 1.0,
        }

    w, x, b, scale = normal(2, 3), normal(3, 4), normal(4, 2), normal(4)
    out = tb.vmap(f, (None, [1, 0], None), {"one": 0, "y": 1, "same": None})({"w": w}, (x, b), 2, scale=scale)
    close(out["y"], (w @ x + b.T) ** 2 * scale)
    close(out["same"], w.sum())
    close(out["one"], np.ones(4))


def test_no_examples():
    close(tb.vmap(lambda x: np.sin(x) @ np.ones((3, 2)))(np.zeros((0, 3))), np.zeros((0, 2)))
    close(tb.vmap(tb.grad(np.sum))(np.zeros((0, 3))), np.zeros((0, 3)))


def test_results_are_the_caller_s_own():
    x = normal(3, 2)
    out = tb.vmap(lambda x: x)(x)
    out[...] = 0
    close(x, normal(3, 2))


# Composition


def test_it_nests():
    def distance(a, b):
        return np.linalg.norm(a - b) * np.linalg.det(np.outer(a, b) + np.eye(3))

    def mapped(a, b):
        return tb.vmap(tb.vmap(distance, (None, 0)), (0, None))(a, b)

    def captured(a, b):
        return tb.vmap(lambda u: tb.vmap(lambda v: distance(u, v))(b))(a)

    def looped(a, b):
        return loop(lambda u: loop(lambda v: distance(u, v))(b))(a)

    a, b = normal(3, 3), normal(4, 3)[1:]
    for f in (mapped, captured):
        close(f(a, b), looped(a, b))
        close(
            *(np.stack(tb.grad(lambda a, b, g=g: np.sin(g(a, b)).sum(), (0, 1))(a, b)) for g in (f, looped))
        )


WEIGHTS = normal(3, 3)


def scalar(f):
    return lambda x: np.sin(f(x)).sum()


def keeping_shape(f):
    """Each transform gives a function from an array to one of the same shape, so any can follow any."""
    return {
        "vmap": lambda x: f["map"](f["f"])(np.stack([x, x * x, 1 - x])).sum(0),
        "grad": tb.grad(scalar(f["f"])),
        "jvp": lambda x: tb.jvp(f["f"], (x,), (np.cos(x),))[1],
        "jacobian": lambda x: tb.jacobian(f["f"])(x).sum(0),
        "jit": f["jit"](f["f"]),
        "checkpoint": f["checkpoint"](f["f"]),
    }


@pytest.mark.parametrize(
    "order",
    [
        order
        for order in itertools.product(["vmap", "grad", "jvp", "jacobian", "jit", "checkpoint"], repeat=3)
        if "vmap" in order
    ],
    ids="-".join,
)
def test_it_composes_in_any_order(order):
    def run(**how):
        w = T(WEIGHTS)

        def f(x):
            return np.tanh(w @ x) * x[::-1]

        for name in reversed(order):
            f = keeping_shape({"f": f, **how})[name]
        x = T([0.3, -0.5, 0.8])
        out = f(x)
        np.sin(out).sum().backward()
        return out, x.grad, w.grad

    got = run(map=tb.vmap, jit=lambda f: tb.jit(f, backend="numpy"), checkpoint=tb.checkpoint)
    for a, b in zip(got, run(map=loop, jit=lambda f: f, checkpoint=lambda f: f)):
        close(a, b)


@pytest.mark.parametrize("depth", [1, 2])
def test_the_pullback_of_a_mapped_function_can_be_mapped_and_trained(depth):
    def run(map_):
        w, x, cotangents = T(WEIGHTS), T(normal(3, 3, 3)), T(normal(3, 3, 3, 3))

        def f(x):
            return np.tanh(x @ w) * x

        _, pull = tb.vjp(map_(map_(f) if depth == 2 else f), x * 1)
        out = map_(lambda cotangent: pull(cotangent)[0] + pull(w * np.ones((3, 1, 1)))[0])(cotangents)
        np.sin(out).sum().backward()
        return out, w.grad, x.grad, cotangents.grad

    for got, expected in zip(run(tb.vmap), run(loop)):
        close(got, expected)


def test_the_hessian_of_a_mapped_function():
    x = normal(4, 3)
    expected = np.zeros((4, 3, 4, 3))
    for i, row in enumerate(x):
        expected[i, :, i] = np.exp(row @ WEIGHTS[0]) * np.outer(WEIGHTS[0], WEIGHTS[0])

    def f(row):
        return np.exp(row @ WEIGHTS[0])

    close(tb.hessian(lambda x: tb.vmap(f)(x).sum())(x), expected)
    close(tb.vmap(tb.hessian(f))(x), np.einsum("iaib->iab", expected))


def test_a_jacobian_works_on_a_function_that_branches():
    def f(x):
        return x[x > 0] ** 2 if x.sum() > 0 else -x

    close(tb.jacobian(f)(np.array([1.0, -1, 2])), [[2.0, 0, 0], [0, 0, 4]])


def test_a_discarded_nan_stays_out_of_each_example_s_gradient():
    def f(x):
        return np.where(x > 1, np.sqrt(x), 3 * x)

    x, expected = np.array([-9.0, 0, 4]), [3, 3, 0.25]
    with np.errstate(invalid="ignore"):
        close(tb.vmap(tb.grad(f))(x), expected)
        close(tb.grad(lambda x: tb.vmap(f)(x).sum())(x), expected)
        close(tb.grad(lambda x: tb.vmap(np.sqrt)(x)[2])(x), [0, 0, 0.25])
        close(tb.grad(lambda w: tb.vmap(lambda x: np.sqrt(w * x))(x)[2])(1.0), 1.0)


def test_a_user_s_op_that_needs_real_arrays_is_looped_over():
    cube = tb.op(lambda x: np.array([v**3 for v in x.tolist()]), lambda g, out, x: g * 3 * np.asarray(x) ** 2)
    x = normal(4, 3)
    close(tb.vmap(cube)(x), x**3)
    close(tb.vmap(tb.grad(lambda x: cube(x).sum()))(x), 3 * x**2)
    close(tb.grad(lambda x: tb.vmap(cube)(x).sum())(x), 3 * x**2)


# Layers

MODELS = {
    "dense": lambda: (nn.MLP([3, 3, 3], "tanh", dtype=float), normal(3, 3)),
    "norms": lambda: (
        nn.Sequential(nn.LayerNorm(3, dtype=float), nn.SiLU(), nn.BatchNorm1d(3, dtype=float), nn.Dropout()),
        normal(3, 3, 3),
    ),
    "images": lambda: (
        nn.Sequential(
            *(nn.Conv2d(2, 2, 3, padding=1, dtype=float), nn.BatchNorm2d(2, dtype=float), nn.LeakyReLU()),
            *(nn.MaxPool2d(2), nn.ReLU(), nn.AvgPool2d(2), nn.Flatten(), nn.Sigmoid()),
        ),
        normal(2, 2, 2, 4, 4),
    ),
    "tokens": lambda: (nn.Embedding(3, 3, dtype=float), np.array([[0, 0, 1], [2, 1, 0], [2, 2, 2]])),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    "transform",
    [
        tb.vmap,
        lambda model: tb.jit(tb.vmap(model), backend="numpy"),
        lambda model: tb.vmap(tb.jit(model)),
        lambda model: tb.checkpoint(tb.vmap(model)),
        lambda model: tb.vmap(tb.checkpoint(model)),
        lambda model: lambda x: tb.vmap(tb.vmap(model))(x[None])[0],
    ],
)
def test_a_mapped_model_trains_as_a_loop_does(name, transform):
    model, x = MODELS[name]()

    def run(f):
        model.eval().zero_grad()
        out = f(x)
        np.sin(out).sum().backward()
        return out, *(p.grad for p in model.parameters())

    for got, expected in zip(run(transform(model)), run(loop(model))):
        close(got, expected)


def test_a_mapped_model_can_be_checked_and_drawn():
    model = tb.vmap(nn.Linear(3, 1, dtype=float))
    assert tb.testing.gradcheck(lambda x: np.sin(model(x)), normal(2, 3), order=2).inconclusive == 0
    with pytest.raises(AssertionError, match="inside `vmap` are hidden"):
        tb.testing.gradcheck(tb.vmap(tb.op(np.sin, lambda g, out, x: g)), normal(2, 3))
    loss = model(normal(2, 3)).sum()
    assert "vmap" in tb.draw(loss).dot
    assert len(tb.draw_backward(loss).frames) > 1


def test_a_mapped_module_is_still_a_module():
    model = nn.Sequential(tb.vmap(nn.Linear(2, 2)))
    assert list(model.state_dict()) == ["0.weight", "0.bias"]


@pytest.mark.parametrize("wrap", [lambda f: f, tb.jit])
def test_per_example_gradients(wrap):
    def loss(params, x, label):
        return F.cross_entropy(F.linear(x, params["w"], params["b"]), label)

    params, x, labels = {"w": WEIGHTS, "b": normal(3)}, normal(5, 3), np.array([0, 2, 1, 1, 0])
    grads = wrap(tb.vmap(tb.grad(loss), (None, 0, 0)))(params, x, labels)
    scores = np.exp(x @ WEIGHTS.T + params["b"])
    errors = scores / scores.sum(1, keepdims=True) - np.eye(3)[labels]
    close(grads["b"], errors)
    close(grads["w"], errors[:, :, None] * x[:, None])


@pytest.mark.parametrize(
    "transform",
    [
        tb.vmap,
        lambda f: tb.vmap(lambda x: f(np.ones(64)) * x),
        lambda f: lambda x: tb.vmap(tb.vmap(f))(x.reshape(2, 2, 64)).reshape(4, 64),
        lambda f: tb.jit(tb.vmap(f), backend="numpy"),
        lambda f: tb.checkpoint(tb.vmap(f)),
        lambda f: tb.vmap(tb.checkpoint(f)),
    ],
)
def test_dropout_draws_for_each_example(transform):
    x, f = T(np.ones((4, 64))), transform(nn.Dropout(0.5))
    out = f(x)
    out.sum().backward()
    assert set(out.numpy().flat) == {0, 2}
    assert len(np.unique(np.vstack([out.numpy(), f(x).numpy()]), axis=0)) == 8
    close(x.grad, out)


# Refusals


def write_to_an_array(x):
    np.zeros(3)[:] = x


@pytest.mark.parametrize(
    ("f", "says"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branch on a value.*np.where"),
        (lambda x: max(x), "branch on a value"),
        (lambda x: float(x[0]), "Python number"),
        (lambda x: [1, 2, 3][x.argmax()], "Python number"),
        (lambda x: np.array([x[0], x[1]]), "ndarray|Python number"),
        (lambda x: np.eye(3)[x.argmax()], "ndarray"),
        (write_to_an_array, "ndarray"),
        (lambda x: np.unique(x), "size depends on values"),
    ],
)
def test_what_needs_one_example_s_numbers_is_refused(f, says):
    with pytest.raises(TypeError, match=f"vmap cannot batch.*({says})"):
        tb.vmap(f)(normal(4, 3))


@pytest.mark.parametrize(
    "update",
    [
        lambda m, x: m(x),
        lambda m, x: m.running_mean.__iadd__(x[0]),
        lambda m, x: m.running_mean.__setitem__(0, x[0, 0]),
        lambda m, x: setattr(m.running_mean, "data", x[0]),
        lambda m, x: setattr(m, "running_mean", x[0]),
        lambda m, x: setattr(m.weight, "grad", x[0]),
    ],
)
def test_a_buffer_cannot_be_updated_from_a_batched_value(update):
    model = nn.BatchNorm1d(3)
    before = model.state_dict()
    with pytest.raises(TypeError, match="vmap cannot update"):
        tb.vmap(lambda x: update(model, x))(normal(4, 2, 3))
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: tb.vmap(np.add)(np.ones(2), np.ones(3)), r"\[2, 3\]"),
        (lambda: tb.vmap(np.sin, None)(np.ones(2)), "in_axes"),
        (lambda: tb.vmap(np.sin, 1)(np.ones(2)), r"axis 1 .* \(2,\)"),
        (lambda: tb.vmap(np.sin)(1.0), r"axis 0 .* \(\)"),
        (lambda: tb.vmap(np.add, (0,))(np.ones(2), np.ones(2)), "in_axes"),
        (lambda: tb.vmap(np.sin, 0, (0, 0))(np.ones(2)), "out_axes"),
        (lambda: tb.vmap(np.sin, 0, None)(np.ones(2)), "out_axes"),
        (lambda: tb.vmap(np.sin, 0, 1)(np.ones(2)), "out_axes"),
    ],
)
def test_axes_that_do_not_fit_are_named(call, says):
    with pytest.raises(ValueError, match=says):
        call()


def test_checks_look_at_every_example():
    with pytest.raises(IndexError, match="label 7"):
        tb.vmap(F.cross_entropy)(normal(2, 3), np.array([0, 7]))
    with pytest.raises(FloatingPointError, match="log"), tb.detect_anomaly():
        tb.vmap(np.log)(np.array([1.0, -1]))


@np.errstate(invalid="ignore")
def test_a_nan_that_is_not_discarded_leaves_the_batch_as_an_array():
    x, w = T([[-1.0, 4], [9, -1]]), T([1.0, 1])
    tb.vmap(lambda row: np.sqrt(row * w))(x)[0].sum().backward()
    assert type(x.grad) is type(w.grad) is np.ndarray
    np.testing.assert_array_equal([*x.grad, w.grad], [[np.nan, 0.25], [0, 0], [np.nan, 1]])
