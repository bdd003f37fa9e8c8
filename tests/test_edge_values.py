"""Numbers at the edges: saturation, overflow, narrow floats, kinks and ties. None is silently wrong."""

import pickle

import numpy as np
import pytest
from scipy import special

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

FLOATS = [np.float16, np.float32, np.float64]
RUNNERS = {"eager": lambda f: f, "jit": lambda f: tb.jit(f, backend="numpy")}


def T(value, dtype=None):
    return tb.Tensor(value, requires_grad=True, dtype=dtype)


def assert_right_or_nan(got, expected, atol=1e-9):
    got = np.asarray(got)
    np.testing.assert_allclose(np.where(np.isnan(got), expected, got), expected, atol=atol)


# Binary cross-entropy


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("target", [0, 0.3, 1])
@pytest.mark.parametrize(
    "between", [lambda p: p, lambda p: p[:, None].T[0], np.ravel, np.flip, lambda p: p.astype(np.float64)]
)
def test_cross_entropy_of_a_sigmoid_has_the_logit_s_gradient(runner, dtype, target, between):
    z = T([-800, -104, -90, -40, -17, -9, -1, 0, 2, 7, 9, 15, 16.5, 17, 37, 90, 800], dtype)
    t = np.full(z.shape, target, dtype)
    loss = RUNNERS[runner](lambda z: F.binary_cross_entropy(between(tb.sigmoid(z)), t, reduction="sum"))(z)
    loss.backward()
    assert np.isfinite(loss.item())
    expected = special.expit(z.numpy().astype(float)) - t
    np.testing.assert_allclose(z.grad, expected, rtol=0, atol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("target", [0, 1])
@pytest.mark.parametrize(
    "probability",
    [
        lambda z: tb.sigmoid(z) * 1,
        lambda z: 1 / (1 + np.exp(-z)),
        lambda z: (1 + np.tanh(z / 2)) / 2,
        lambda z: tb.softmax(np.stack([z, 0 * z], 1))[:, 0],
    ],
)
@np.errstate(over="ignore")
def test_cross_entropy_of_any_saturated_probability_has_a_bounded_gradient(dtype, target, probability):
    z = T(np.arange(-110, 110, 0.25), dtype)
    F.binary_cross_entropy(probability(z), np.full(z.shape, target, dtype), reduction="sum").backward()
    towards_target = z.grad * (1 - 2 * target)
    assert towards_target.min() >= 0
    assert towards_target.max() <= 1.01


@pytest.mark.parametrize("dtype", FLOATS)
def test_cross_entropy_of_one_minus_a_sigmoid(dtype):
    z = T(np.arange(0, 110, 0.25), dtype)
    F.binary_cross_entropy(1 - tb.sigmoid(z), np.ones(z.shape, dtype), reduction="sum").backward()
    # The subtraction leaves a whole number of roundings, so what is 1.5 of them may come as 1.
    assert 0 <= z.grad.min() <= z.grad.max() <= 1.5


@pytest.mark.parametrize("seed", range(3))
def test_logistic_regression_learns_from_large_features(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 20, (200, 5)).astype("f")
    y, w = (x @ rng.normal(size=5) > 0).astype("f"), T(rng.normal(size=5), "f")
    for _ in range(100):
        w.grad = None
        F.binary_cross_entropy(tb.sigmoid(x @ w), y).backward()
        w.data -= 0.02 * w.grad
    assert np.mean((x @ w.numpy() > 0) == y) > 0.97


def test_guards_fit_the_dtype():
    z = T([-95, 0], "f")
    F.binary_cross_entropy(tb.softmax(z)[:1], np.ones(1, "f")).backward()
    assert -1 <= z.grad[0] < 0 < z.grad[1] <= 1


def test_an_infinite_logit_on_the_right_side_costs_nothing():
    z = T([-np.inf, 0, np.inf])
    loss = F.binary_cross_entropy_with_logits(z, [0, 1, 1], reduction="sum")
    loss.backward()
    assert loss.item() == pytest.approx(np.log(2))
    assert z.grad.tolist() == [0, -0.5, 0]


@pytest.mark.parametrize("target", [np.ones(4), np.ones((4, 1)), np.ones((4, 1), int)])
def test_cross_entropy_of_one_class_names_the_binary_loss(target):
    with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
        F.cross_entropy(T(np.ones((4, 1))), target)


# Overflow


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.log1p(np.exp(x)), [100], [1]),
        (lambda x: np.log(np.exp(x).sum()), [100, 100], [0.5, 0.5]),
        (lambda x: np.log2(np.exp2(x)), [200], [1]),
        (lambda x: np.log(np.expm1(x)), [100], [1]),
        (lambda x: np.log(np.cosh(x)), [100], [1]),
        (lambda x: np.arcsinh(np.sinh(x)), [100], [1]),
        (lambda x: np.log(x * x), [1e20], [2e-20]),
        (lambda x: np.sqrt((x * x).sum()), [3e19, 4e19], [0.6, 0.8]),
        (lambda x: (x * x).sum() ** 0.5, [3e19, 4e19], [0.6, 0.8]),
        (lambda x: np.cbrt(x**3), [1e15], [1]),
        (np.linalg.norm, [3e19, 4e19], [0.6, 0.8]),
        (np.linalg.norm, [3e-30, 4e-30], [0.6, 0.8]),
        (lambda x: np.linalg.norm(x, 4), [1e19, 0], [1, 0]),
        (lambda x: np.hypot(x[0], x[1]), [2.4e38, 3.2e38], [0.6, 0.8]),
        (np.std, [-4e19, 4e19], [-0.5, 0.5]),
    ],
)
@np.errstate(all="ignore")
def test_overflow_does_not_pass_for_a_zero_gradient(runner, f, x, expected):
    x = T(x, "f")
    RUNNERS[runner](f)(x).sum().backward()
    assert_right_or_nan(x.grad / expected[0], np.divide(expected, expected[0]), atol=1e-5)


@np.errstate(over="ignore")
def test_an_overflow_that_the_result_survives_keeps_its_zero():
    assert tb.grad(lambda x: 1 / (1 + np.exp(-x)))(-800.0) == 0


# Long sums


@pytest.mark.parametrize(
    "spread",
    [
        lambda b, n: np.zeros((n, 3), "f") + b,
        lambda b, n: np.zeros((3, n), "f").T + b,
        lambda b, n: np.broadcast_to(b, (n, 3)),
        lambda b, n: np.tile(b, (n, 1)),
        lambda b, n: np.repeat(b, n),
        lambda b, n: b[np.arange(3 * n) % 3],
        lambda b, n: F.linear(np.zeros((n, 1), "f"), np.zeros((3, 1), "f"), b),
    ],
)
def test_a_long_float32_sum_keeps_its_digits(spread):
    b = T(np.ones(3), "f")
    mean = spread(b, 300_000).mean()
    mean.backward()
    assert mean.item() == pytest.approx(1, rel=1e-5)
    np.testing.assert_allclose(b.grad, 1 / 3, rtol=2e-5)


def test_float16_is_summed_as_float32():
    x = T(np.ones((256, 256)), np.float16)
    loss = F.mse_loss(x, np.zeros(x.shape, np.float16))
    loss.backward()
    assert (loss.item(), loss.dtype) == (1, np.float16)
    assert np.all(x.grad == 2 / 256**2)

    spike = pickle.loads(pickle.dumps(np.float16([300, 0])))  # whose dtype is another object
    assert F.mse_loss(input=spike, target=0 * spike) == np.float16(45000)

    bias = T(np.zeros(2), np.float16)
    (np.zeros((5000, 2), np.float16) + bias).sum().backward()
    assert bias.grad.tolist() == [5000, 5000]

    rows = np.random.default_rng(0).normal(0, 10, (2, 768)).astype(np.float16)
    exact = rows.astype(float) - rows.mean(1, float, keepdims=True)
    out = nn.LayerNorm(768, dtype=np.float16)(rows)
    np.testing.assert_allclose(out.numpy(), exact / exact.std(1, keepdims=True), atol=2e-3)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d, nn.LayerNorm])
def test_a_constant_feature_normalises_to_zero(layer):
    assert not layer(256)(np.full((256, 256), 2019.7, "f")).numpy().any()


# Kinks and ties


@pytest.mark.parametrize(
    "square",
    [
        lambda x: np.linalg.norm(x) ** 2,
        lambda x: np.linalg.norm(x) * np.linalg.norm(x),
        lambda x: np.linalg.norm(x[None]) ** 2,
        lambda x: (np.abs(x) ** 2).sum(),
        lambda x: np.square(np.fabs(x)).sum(),
        lambda x: (np.copysign(x, 1) ** 2).sum(),
        lambda x: (np.copysign(x, -1) ** 2).sum(),
        lambda x: np.hypot(x[0], x[1]) ** 2,
        lambda x: (np.linalg.norm(x[:, None], 3, axis=1) ** 2).sum(),
        lambda x: (np.linalg.norm(x[:, None], 1, axis=1) ** 2).sum(),
        lambda x: (np.linalg.norm(x[:, None], np.inf, axis=1) ** 2).sum(),
        lambda x: 4 * np.std(np.concatenate([x, -x])) ** 2 / 2,
        lambda x: (np.linalg.svdvals(np.diag(x)) ** 2).sum(),
    ],
)
def test_a_kink_that_is_squared_away_keeps_its_curvature(square):
    assert not tb.grad(square)(np.zeros(2)).any()
    assert_right_or_nan(tb.hessian(square)(np.zeros(2)), 2 * np.eye(2))
    assert_right_or_nan(tb.jvp(tb.grad(square), (np.zeros(2),), (np.ones(2),))[1], [2, 2])


def test_kinks_keep_their_convention():
    assert not tb.hessian(lambda x: (tb.relu(x) ** 2).sum())(np.zeros(2)).any()
    assert not tb.hessian(lambda x: np.abs(x).sum())(np.zeros(2)).any()


@pytest.mark.parametrize(
    "square",
    [
        lambda x: (np.sort(x) ** 2).sum(),
        lambda x: (np.sort(x[:, None], 0) ** 2).sum(),
        lambda x: (np.linalg.eigvalsh(np.diag(x)) ** 2).sum(),
    ],
)
def test_curvature_through_a_tie(square):
    assert_right_or_nan(tb.hessian(square)(np.array([1.0, 1, 0])), 2 * np.eye(3))


def central_differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + step) - f(x - step)) / 2e-6 for step in steps], x.shape)


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize(
    "leading",
    [
        lambda a: np.linalg.eigh(a)[1][:, -1],
        lambda a: np.linalg.eigh(a, "U")[1].T[2],
        lambda a: np.linalg.svd(a)[0][:, 0],
        lambda a: np.linalg.svd(a)[2][0],
    ],
)
def test_a_tie_among_unused_vectors_does_no_harm(runner, leading):
    def f(a):
        return (leading(a) @ np.array([1.0, 2, 3])) ** 2

    a = T(np.diag([1.0, 1, 3]))
    RUNNERS[runner](f)(a).backward()
    np.testing.assert_allclose(a.grad, central_differences(f, a.numpy()), atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(10))
def test_equal_values_that_rounding_splits(seed, dtype):
    rng = np.random.default_rng(seed)
    left, right = np.linalg.qr(rng.normal(size=(2, 50, 50))).Q
    values, weights = rng.uniform(1, 5, 50), rng.normal(size=(50, 50))
    values[1] = values[0]

    def rebuilt(a):
        u, s, vh = np.linalg.svd(a)
        return (u * s @ vh * weights).sum()

    def rebuilt_symmetric(a):
        w, v = np.linalg.eigh((a + a.T) / 2)
        return (v * w @ v.T * weights).sum()

    atol = np.finfo(dtype).eps ** 0.4
    assert_right_or_nan(tb.grad(rebuilt)((left * values @ right).astype(dtype)), weights, atol)
    symmetric = (left * values @ left.T).astype(dtype)
    assert_right_or_nan(tb.grad(rebuilt_symmetric)(symmetric), (weights + weights.T) / 2, atol)


# NumPy's values


@pytest.mark.parametrize(
    "call",
    [
        "np.linalg.eigh(a, 'U')[1]",
        "np.linalg.eigh(a, 'u')[1]",
        "np.linalg.cholesky(a + 9 * np.eye(3), upper=True)",
        "np.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], a[0] * [1, np.nan, 1])",
        "np.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], a[0] * [np.inf, 1, np.nan])",
        "np.interp([0, 0.5, 1, 1.5, 2], [0, 1, 2], abs(a[0]) * [np.inf, np.inf, 1])",
        "np.interp(a[0] * [np.inf, np.nan, -np.inf], [0, 1, 2], a[1])",
        "np.concatenate([a, a], dtype=int, casting='unsafe')",
        "np.concatenate([a, a], dtype=int)",
        "np.stack([a, a], dtype=int)",
        "np.hstack([a, a], dtype=int)",
        "np.vstack([a, a], dtype=np.float32, casting='safe')",
        "np.einsum('ij,jk', a, a, dtype=int)",
        "np.average(a[0], weights=[1, -1, 0])",
        "np.average(a, 0, a * [1, 0, 1])",
        "np.linalg.inv(a=a)",
        "np.linalg.det(a=a)",
        "a.clip(0.1, max=0.2)",
        "np.clip(a, 0.1, a_max=0.2)",
        "np.sinc(x=a)",
    ],
)
@np.errstate(invalid="ignore")
def test_the_value_or_the_error_is_numpy_s(call):
    a = np.random.default_rng(0).normal(size=(3, 3))
    try:
        expected = eval(call, {"np": np, "a": a})
    except (TypeError, ValueError, ZeroDivisionError) as error:
        with pytest.raises(type(error)):
            eval(call, {"np": np, "a": T(a)})
    else:
        np.testing.assert_allclose(eval(call, {"np": np, "a": T(a)}).numpy(), expected, strict=True)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "call", ["m * t", "t * m", "t + m", "np.multiply(m, t)", "tb.Tensor(m)", "np.dot(m, t)"]
)
def test_np_matrix_is_refused(call):
    with pytest.raises(TypeError, match="np.matrix"):
        eval(call, {"np": np, "tb": tb, "m": np.matrix(np.eye(2)), "t": T(np.ones((2, 2)))})


def test_np_copy_keeps_the_order_that_decides_what_is_a_view():
    def f(x):
        h = np.copy(x.T)
        h.reshape(-1)[0] = 9  # to a copy, as h is in Fortran's order
        return (h * h).sum()

    x = np.arange(6.0).reshape(2, 3)
    assert tb.value_and_grad(f)(x)[0] == f(x)
