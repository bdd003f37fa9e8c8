"""Least squares, quantiles and counts, at the edges that the op table's ordinary operands do not reach."""

import numpy as np
import pytest
from test_ops import assert_same

import tinygrad_bp as tb

rng = np.random.default_rng(0)
A, B = rng.normal(size=(5, 3)), rng.normal(size=5)
METHODS = (
    "inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen weibull linear "
    "median_unbiased normal_unbiased lower higher midpoint nearest"
)


def check(f, x):
    assert_same(f(tb.Tensor(x, requires_grad=True)), f(x))
    assert tb.testing.gradcheck(f, x, order=2).inconclusive == 0


@pytest.mark.parametrize("method", METHODS.split())
def test_quantiles_by_every_method(method):
    for x in (A, A.astype("f"), (A * 9).astype(int), np.where(A > 1, np.nan, A)):
        for q in (0.3, 1, [0, 0.25, 0.4, 0.5, 1]):
            expected = np.quantile(x, q, 0, method=method)
            assert_same(np.quantile(tb.Tensor(x), q, 0, method=method), expected, 1e-6)


def test_a_quantile_has_a_derivative_in_q():
    check(lambda q: np.percentile(A, q, axis=0) ** 2, np.array([10.0, 60]))


def test_partition_leaves_entries_where_numpy_does_and_shares_ties():
    x, weights = rng.normal(size=(2, 300))
    assert_same(np.partition(tb.Tensor(x), 40), np.partition(x, 40), 0)
    assert_same(tb.vmap(lambda x: np.partition(x, 40))(x[None])[0], np.partition(x, 40), 0)
    gradient = tb.grad(lambda x: np.partition(x, 40) @ weights)(x)
    assert dict(zip(x, gradient)) == dict(zip(np.partition(x, 40), weights))
    assert tb.grad(lambda x: np.partition(x, 0)[0])(np.array([1.0, 3, 1])).tolist() == [0.5, 0, 0.5]


def test_pinv_with_equal_singular_values_a_low_rank_or_a_cut():
    check(lambda a: np.linalg.pinv(a) ** 2, np.eye(3, 2))
    check(lambda x: np.linalg.pinv(np.outer(x[:3], x[3:]), 1e-10), B)
    assert np.linalg.matrix_rank(np.linalg.pinv(A, 0.5)) < 3
    check(lambda a: np.linalg.pinv(a, 0.5), A)
    check(lambda a: np.linalg.pinv(a, hermitian=True), A[:3])
    assert_same(np.linalg.pinv(tb.Tensor(A), rtol=None), np.linalg.pinv(A, rtol=None))


def test_qr_of_dependent_columns_has_no_gradient_and_spoils_no_other():
    gradients = tb.grad(lambda a: np.linalg.qr(a).R.sum())(np.stack([A, A * [1, 0, 1]]))
    assert np.isfinite(gradients[0]).all() and np.isnan(gradients[1]).all()


def test_lstsq_gives_all_four_results():
    for a in (A, A.T, A[:, [0, 1, 0]], np.zeros((4, 2))):
        assert_same(np.linalg.lstsq(tb.Tensor(a), B[: len(a)]), np.linalg.lstsq(a, B[: len(a)]))


def test_lstsq_fits_closely_where_the_matrix_is_near_singular():
    a = np.vander(np.linspace(0, 1, 30), 14)
    b = a.sum(axis=1)
    assert np.abs(a @ np.linalg.lstsq(a, tb.Tensor(b))[0].numpy() - b).max() < 1e-12


@pytest.mark.parametrize("basis", [lambda a: np.linalg.svd(a).U, lambda a: np.linalg.qr(a, "complete").Q])
def test_of_several_extra_vectors_only_the_span_has_a_derivative(basis):
    assert_same(basis(tb.Tensor(A)), basis(A))
    check(lambda a: basis(a)[:, -1] ** 2, A[:4])
    with pytest.raises(np.linalg.LinAlgError, match="only their span"):
        tb.grad(lambda a: basis(a)[:, -1] @ B)(A)


def test_a_full_svd_s_unused_vectors_do_no_harm():
    def leading(a, full):
        return (np.linalg.svd(a, full).U[:, 0] @ B) ** 2

    a = np.outer(B + 1, [1.0, 2, 3])
    with np.errstate(all="ignore"):
        assert_same(tb.grad(leading)(a, True), tb.grad(leading)(a, False))
        assert np.isfinite(tb.grad(leading)(a, True)).all()


def test_bincount_of_traced_bins_needs_their_number():
    def totals(weights, bins, n):
        return np.bincount(bins, weights, n)

    bins, jitted = np.array([[2, 0, 2, 1, 0], [1, 1, 1, 0, 0]]), tb.jit(totals, backend="numpy")
    expected = np.stack([totals(B, row, 3) for row in bins])
    assert_same(tb.vmap(totals, (None, 0, None))(B, bins, 3), expected)
    assert_same([jitted(tb.Tensor(B), row, 3) for row in bins], [*expected])
    assert_same(totals(tb.Tensor(B), bins[1], 0), totals(B, bins[1], 0))
    assert_same(np.bincount(tb.Tensor(bins[0])), np.bincount(bins[0]))
    with pytest.raises(ValueError, match="minlength"):
        jitted(tb.Tensor(B), bins[0] + 1, 3)
    with pytest.raises(TypeError, match="minlength"):
        jitted(tb.Tensor(B), bins[0], 0)


def test_a_perfect_correlation_is_no_kink():
    # At y itself, the Hessian is −(I − 11ᵀ/n − uuᵀ) / |d|², where d = y − mean(y) and u = d / |d|.
    d = B - B.mean()
    expected = -(np.eye(5) - 1 / 5 - np.outer(d, d) / (d @ d)) / (d @ d)
    assert_same(tb.hessian(lambda x: np.corrcoef(x, 3 * B + 1)[0, 1])(B), expected)


@np.errstate(invalid="ignore")
def test_a_quantile_is_measured_from_the_nearer_entry():
    x, q = np.array([-np.inf, 0, 1]), [0.1, 0.3, 0.75]
    np.testing.assert_equal(np.quantile(tb.Tensor(x), q).numpy(), np.quantile(x, q))
