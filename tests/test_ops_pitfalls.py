"""Inputs on which autograd libraries have gone wrong: kinks, ties, singularities and discarded NaNs."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb

ignoring_numpy_s_warnings = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def by_backward(f, x):
    x = tb.Tensor(x, requires_grad=True)
    np.sum(f(x)).backward()
    return x.grad


def by_grad(f, x):
    return tb.grad(lambda x: np.sum(f(x)))(np.array(x))


def by_nested_grad(f, x):
    """The rules run on tensors, as they do on the way to a second derivative."""
    result = tb.grad(lambda x: np.sum(f(x)))(tb.Tensor(x, requires_grad=True))
    return result.numpy() if isinstance(result, tb.Tensor) else result


def hessian(f, x):
    return tb.hessian(lambda x: np.sum(f(x)))(np.array(x))


@pytest.fixture(params=[by_backward, by_grad, by_nested_grad])
def gradient(request):
    return request.param


def overwritten(x):
    h = np.sqrt(x)
    h[0] = 1
    return h


KINKS = {
    "where broadcasts": (lambda x: np.where([True, False, True], x, 0), [5.0], [2]),
    "maximum of itself": (lambda x: np.maximum(x, x), 3.0, 1),
    "minimum at a tie": (lambda x: np.minimum(x, 2), [1, 2, 3], [1, 0.5, 0]),
    "fmax skips NaN": (lambda x: np.fmax(x, [np.nan, 5]), [1, 1], [1, 0]),
    "max at a tie": (np.max, [4, 1, 4], [0.5, 0, 0.5]),
    "min at a tie, by row": (lambda x: x.min(1), [[1, 1, 1], [2, 3, 2]], [[1 / 3] * 3, [0.5, 0, 0.5]]),
    "max of infinities": (np.max, [np.inf, 1, np.inf], [0.5, 0, 0.5]),
    "sort at a tie": (lambda x: np.sort(x) * [1, 2, 4], [7, 3, 7], [3, 1, 3]),
    "median at a tie": (np.median, [2, 2, 2], [1 / 3] * 3),
    "clip at its bounds": (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
    "abs": (abs, [-2, 0, 2], [-1, 0, 1]),
    "relu": (tb.relu, [-2, 0, 2], [0, 0, 1]),
    "hypot": (lambda x: np.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "norm": (np.linalg.norm, [0, 0], [0, 0]),
    "norm squared": (lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, 0]),
    "norm of each row": (lambda x: np.linalg.norm(x, axis=1), [[0, 0], [3, 4]], [[0, 0], [0.6, 0.8]]),
    "3-norm": (lambda x: np.linalg.norm(x, 3), [0, 0], [0, 0]),
    "spectral norm": (lambda x: np.linalg.norm(x, 2), np.zeros((2, 2)), np.zeros((2, 2))),
    "nuclear norm": (lambda x: np.linalg.norm(x, "nuc"), np.eye(2), np.eye(2)),
    "std": (np.std, [2, 2, 2], [0, 0, 0]),
    "std where the mean rounds": (np.std, [0.1, 0.1, 0.1], [0, 0, 0]),
    "power at 0": (lambda x: x ** np.array([0.0, 1, 2]), 0.0, 1),
    "power of 0": (lambda x: 0.0**x, 2.0, 0),
    "power of a negative": (lambda x: x ** np.array([2.0, 3]), -2.0, 8),
    "sinc at 0": (np.sinc, 0.0, 0),
    "product with a zero": (np.prod, [5, 0, 7], [0, 35, 0]),
    "product with two zeros": (np.prod, [5, 0, 0], [0, 0, 0]),
    "cumprod with a zero": (np.cumprod, [2, 0, 3], [1, 8, 0]),
    "singular matrix": (np.linalg.det, [[2, 4], [3, 6]], [[6, -3], [-4, 2]]),
    "rank 1 of 3": (np.linalg.det, np.ones((3, 3)), np.zeros((3, 3))),
    "equal eigenvalues": (lambda x: np.linalg.eigh(x)[0] ** 2, np.eye(2), 2 * np.eye(2)),
    "repeated label": (lambda x: np.einsum("aab->ab", x), np.ones((2, 2, 3)), np.dstack([np.eye(2)] * 3)),
    "last write wins": (lambda x: assigned(np.zeros_like(x), [0, 0, 1], x), [1, 2, 3], [0, 1, 1]),
}


def assigned(buffer, index, value):
    buffer[index] = value
    return buffer


@pytest.mark.parametrize(("f", "x", "expected"), KINKS.values(), ids=KINKS)
def test_kinks_ties_and_zeros(gradient, f, x, expected):
    assert_allclose(gradient(f, x), expected, atol=1e-14)


def test_negative_axes_give_the_inverse_permutation(gradient):
    weights = np.arange(24.0).reshape(4, 2, 3)
    found = gradient(lambda x: np.transpose(x, (-1, 0, 1)) * weights, np.ones((2, 3, 4)))
    assert_array_equal(found, weights.transpose(1, 2, 0))


ROWS = np.array([[1.0, 2], [np.nan, np.inf]])
ZEROS = np.zeros((2, 2))

# The function, the point, the gradient and the Hessian.
DISCARDS = {
    "where": (
        lambda x: np.where(x > 1, np.sqrt(x), 3 * x), [-9, 0, 4], [3, 3, 0.25], np.diag([0, 0, -1 / 32])
    ),
    "x log x": (lambda x: np.where(x > 0, x * np.log(x), 0), [0, 1], [0, 1], np.diag([0, 1])),
    "index": (lambda x: np.log(x)[1], [0, 2], [0, 0.5], np.diag([0, -0.25])),
    "mask": (lambda x: (1 / x)[x != 0], [0, 2], [0, -0.25], np.diag([0, 0.25])),
    "assignment": (overwritten, [-1, 4], [0, 0.25], np.diag([0, -1 / 32])),
    "tril": (lambda x: np.tril(np.log(np.tril(x * np.ones((2, 2))))), [1, 2], [2, 0.5], np.diag([-2, -0.25])),
    "nansum": (lambda x: np.nansum((x - [np.nan, 1]) ** 2), [5, 3], [0, 4], np.diag([0, 2])),
    "matmul": (lambda x: (ROWS @ x)[0] ** 2, [1, 1], [6, 12], [[2, 4], [4, 8]]),
    "einsum": (lambda x: np.einsum("ij,j", ROWS, x)[0] ** 2, [1, 1], [6, 12], [[2, 4], [4, 8]]),
    "einsum's diagonal": (lambda x: np.einsum("ii", np.sqrt(np.diag(x))), [1, 4], [0.5, 0.25],
                          np.diag([-0.25, -1 / 32])),
    "reduction": (lambda x: np.prod(ROWS * x, axis=1)[0], [3, 5], [10, 6], [[0, 2], [2, 0]]),
    "overflow": (lambda x: np.where(x < 9, np.exp(x), x), [0, 800], [1, 1], np.diag([1, 0])),
    "log-space zeros": (
        lambda x: np.logaddexp(np.logaddexp(x[0] - np.inf, x[1] - np.inf), x[2]),
        [1, 2, 3], [0, 0, 1], np.zeros((3, 3)),
    ),
    "logsumexp of zeros": (
        lambda x: np.logaddexp(tb.logsumexp(x[:1] - np.inf), x[1]), [1, 2], [0, 1], ZEROS
    ),
}  # fmt: skip


@ignoring_numpy_s_warnings
@pytest.mark.parametrize(("f", "x", "first", "second"), DISCARDS.values(), ids=DISCARDS)
class TestWhatWasDiscardedContributesZero:
    def test_gradient(self, gradient, f, x, first, second):
        assert_allclose(gradient(f, x), first, atol=1e-15)

    def test_hessian(self, f, x, first, second):
        assert_allclose(hessian(f, x), second, atol=1e-15)

    def test_jvp(self, f, x, first, second):
        _, slope = tb.jvp(lambda x: np.sum(f(x)), (np.array(x, float),), (np.ones(len(x)),))
        assert_allclose(slope, np.sum(first))

    def test_checkpoint(self, f, x, first, second):
        assert_allclose(by_backward(tb.checkpoint(f), x), first, atol=1e-15)


@pytest.mark.parametrize(
    "f", [lambda x: np.sqrt(x) ** 2, lambda x: (np.sqrt(x) ** 2)[0], lambda x: np.where(True, x**0.5, 0) ** 2]
)
def test_a_real_singularity_is_never_a_silent_zero(gradient, f):
    assert np.isnan(gradient(f, [0.0, 1.0])[0])


@ignoring_numpy_s_warnings
def test_an_exp_that_overflowed_stands_for_a_finite_number(gradient):
    assert_array_equal(gradient(lambda x: 1 / (1 + np.exp(-x)), [-800, 0]), [0, 0.25])
    assert_array_equal(gradient(tb.sigmoid, [-800, 0]), [0, 0.25])


SECOND = {
    "a zero gradient is not a discarded one": (lambda x: np.where(x < 1, x, 0) ** 2, [0.0], [[2]]),
    "square at 0": (lambda x: x**2, [0.0], [[2]]),
    "powers at 0": (lambda x: x ** np.arange(4.0), [0.0], [[2]]),
    "exp times 0": (lambda x: np.expm1(x) ** 2, [0.0], [[2]]),
    "sinc at 0": (np.sinc, [0.0], [[-(np.pi**2) / 3]]),
    "abs": (abs, [0.0], [[0]]),
    "norm": (np.linalg.norm, [0.0, 0], ZEROS),
    "std": (np.std, [2.0, 2], ZEROS),
    "max at a tie": (lambda x: np.max(x) ** 2, [1.0, 1], np.full((2, 2), 0.5)),
    "product with zeros": (np.prod, [5.0, 0, 0], [[0, 0, 0], [0, 0, 5], [0, 5, 0]]),
    "cumprod with zeros": (np.cumprod, [0.0, 0, 3], [[0, 4, 0], [4, 0, 0], [0, 0, 0]]),
    "singular matrix": (
        lambda x: np.linalg.det(x.reshape(2, 2)), [2.0, 4, 3, 6], np.fliplr(np.diag([1, -1, -1, 1]))
    ),
}  # fmt: skip


@pytest.mark.parametrize(("f", "x", "expected"), SECOND.values(), ids=SECOND)
def test_second_derivatives_at_kinks_and_zeros(f, x, expected):
    assert_allclose(hessian(f, x), expected, atol=1e-14)


def test_products_whose_partial_products_leave_the_range(gradient):
    assert_allclose(gradient(np.prod, [1e-200, 1e-200, 3]), [3e-200, 3e-200, 0])
    assert_allclose(gradient(np.prod, [1e-160, 1e-160, 1e100]), [1e-60, 1e-60, 1e-320], atol=1e-321)
    assert_allclose(gradient(np.cumprod, [1e-200, 1e-200, 3]), [1, 4e-200, 0])


@pytest.mark.parametrize(
    "index",
    [
        np.arange(-300, 300) % 7 - 3,
        np.full((20, 10), 200, np.uint8),
        ([0] * 200, [1] * 200),
        (..., [0, 0, -1]),
    ],
)
def test_large_indices_with_repeats(gradient, index):
    x = np.ones((300, 5))
    weights, expected = np.random.default_rng(0).normal(size=x[index].shape), np.zeros(x.shape)
    np.add.at(expected, index, weights)
    assert_allclose(gradient(lambda x: x[index] * weights, x), expected)


@pytest.mark.parametrize("f", [np.prod, np.cumprod, np.sinc, lambda x: np.linalg.det(np.diag(x))])
def test_third_derivatives_at_zeros(f):
    tb.testing.gradcheck(f, np.array([0.5, 0, -2]), order=3)


def test_det_of_a_large_matrix_has_a_second_derivative_or_says_why_not():
    def curvature(a):
        return tb.grad(lambda t: tb.grad(lambda t: np.linalg.det(a + t * np.eye(20)))(t))(0.0)

    assert_allclose(curvature(np.eye(20)), 20 * 19)
    tall = np.random.default_rng(0).normal(size=(20, 19))
    with pytest.raises(np.linalg.LinAlgError, match="well-conditioned"):
        curvature(tall @ tall.T)


def matrix_log(a):
    w, v = np.linalg.eigh(a)
    return v * np.log(w) @ v.T


def polar_factor(a):
    u, _, vh = np.linalg.svd(a)
    return u @ vh


def test_vectors_of_equal_values_give_nan_and_no_wrong_number(gradient):
    almost = np.array([[2, 1e-17], [1e-17, 2 + 4e-16]])
    assert not np.isfinite(gradient(lambda a: matrix_log(a)[1, 0], np.eye(2))).all()
    assert not np.isfinite(gradient(lambda a: matrix_log(a)[1, 0], almost)).all()
    assert not np.isfinite(gradient(lambda a: polar_factor(a)[1, 0], np.eye(2))).all()
    assert np.isnan(hessian(lambda a: (np.linalg.eigvalsh(a) - 1) ** 2, np.eye(2))).any()


def test_the_top_eigenvector_of_data_of_low_rank():
    x = np.random.default_rng(0).normal(size=(2, 5))
    tb.testing.gradcheck(lambda x: np.linalg.eigh(x.T @ x).eigenvectors[:, -1] ** 2, x)


def test_nested_derivatives_keep_their_variables_apart():
    assert tb.grad(lambda x: x * tb.grad(lambda y: x * y * y)(x))(2.0) == 24


def test_a_write_to_a_reshaped_copy_is_not_lost():
    h = tb.Tensor(np.ones((2, 3))).T.copy()
    h.reshape(-1)[0] = 5
    with pytest.raises(RuntimeError, match="stale"):
        h.sum()


def test_small_integers_do_not_overflow_where_numpy_s_do_not():
    a = np.array([100, 120], np.int8)
    for f in (np.mean, np.var, np.sum, np.prod, np.cumsum, np.linalg.norm, np.median, np.cov):
        assert_allclose(f(tb.Tensor(a)).numpy(), f(a))
    assert np.average(tb.Tensor(a), weights=a).item() == np.average(a, weights=a)
    assert_allclose(np.linspace(-tb.Tensor(a), a, 3).numpy(), np.linspace(-a, a, 3))


# Activations. RuntimeWarnings are errors here, so these also show that none is given.


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("f", "value", "slope"),
    [
        (tb.sigmoid, [0, 1], [0, 0]),
        (np.tanh, [-1, 1], [0, 0]),
        (tb.relu, [0, 1000], [0, 1]),
        (tb.softmax, [0, 1], [0, 0]),
        (tb.log_softmax, [-2000, 0], [1, -1]),
        (tb.logsumexp, 1000, [0, 1]),
        (lambda x: np.logaddexp(0, x), [0, 1000], [0, 1]),
    ],
)
def test_activations_are_stable_at_any_size(gradient, f, value, slope, dtype):
    x = np.array([-1000, 1000], dtype)
    assert_array_equal(f(x), np.array(value, dtype), strict=True)
    assert_array_equal(gradient(f, x), np.array(slope, dtype), strict=True)
    assert_array_equal(hessian(f, x), ZEROS)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 20), (np.float32, 80), (np.float64, 700)])
def test_activations_keep_their_digits_in_the_tails(gradient, dtype, size):
    tiny, x = math.exp(-size), np.array([-size, size], dtype)
    logits = np.array([-size, 0], dtype)
    for found, expected in [
        (tb.sigmoid(x), [tiny, 1]),
        (gradient(tb.sigmoid, x), [tiny, tiny]),
        (np.diag(hessian(tb.sigmoid, x)), [tiny, -tiny]),
        (gradient(lambda x: np.logaddexp(0, x), x), [tiny, 1]),
        (tb.softmax(logits), [tiny, 1]),
        (gradient(lambda x: tb.softmax(x)[1], logits), [-tiny, tiny]),
        (tb.log_softmax(logits), [-size, -tiny]),
        (gradient(lambda x: tb.log_softmax(x)[1], logits), [-tiny, tiny]),
        (tb.logsumexp(logits), tiny),
    ]:
        assert_allclose(found, expected, rtol=1e-5)


def test_masked_logits(gradient):
    mask = np.array([0, -np.inf, 0])
    assert_allclose(gradient(lambda x: tb.softmax(x + mask)[0], np.zeros(3)), [0.25, 0, -0.25])
    assert_allclose(gradient(lambda x: tb.log_softmax(x + mask)[0], np.zeros(3)), [0.5, 0, -0.5])
    assert_allclose(gradient(lambda x: tb.logsumexp(x + mask), np.zeros(3)), [0.5, 0, 0.5])


@pytest.mark.parametrize("f", [tb.sigmoid, tb.relu, tb.softmax, tb.log_softmax, tb.logsumexp])
def test_activations_return_arrays_for_arrays_and_lists(f):
    for x in (np.eye(2), [[1, 0], [0, 1]]):
        assert isinstance(f(x), np.ndarray | np.generic)
        assert_array_equal(f(x), f(tb.Tensor(np.eye(2))).numpy())


def test_a_tuple_inside_an_index_picks_rows():
    t = tb.Tensor(np.zeros((3, 2)), requires_grad=True)
    t[(0, 1, 1),].sum().backward()
    assert t.grad.tolist() == [[1, 1], [2, 2], [0, 0]]
    u = tb.Tensor(np.zeros((3, 2)))
    u[(0, 1),] = 5
    assert u.tolist() == [[5, 5], [5, 5], [0, 0]]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f8", ">f8"])
def test_repeated_rows_add_up_in_either_byte_order(dtype):
    table = tb.Tensor(np.ones((5, 4), dtype), requires_grad=True)
    table[np.arange(100) % 5].sum().backward()
    assert np.array_equal(table.grad, np.full((5, 4), 20))
