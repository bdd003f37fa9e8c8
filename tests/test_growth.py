"""Memory and work stay in proportion to what NumPy itself would need. Nothing here looks at a clock."""

import sys
import tracemalloc

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp import nn


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def work(function):
    """How many calls it makes, and how many bytes it allocates between one call and the next."""
    calls = allocated = level = 0

    def note(frame, event, arg):
        nonlocal calls, allocated, level
        now, peak = tracemalloc.get_traced_memory()
        calls, allocated, level = calls + 1, allocated + peak - level, now
        tracemalloc.reset_peak()

    tracemalloc.start()
    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return np.array([calls, allocated])


def fill(x, n):
    rows = np.zeros_like(x, shape=(n, len(x)))
    for i in range(n):
        rows[i] = x * i
    return rows.sum()


def fill_from_the_last_row(x, n):
    rows = np.zeros_like(x, shape=(n, len(x)))
    rows[0] = x
    for i in range(1, n):
        rows[i] = np.sin(rows[i - 1])
        rows[i] += x
    return rows.sum()


def read_rows(x, n):
    return sum((row * row).sum() for row in x * np.ones((n, 1)))


def with_a_discarded_nan(f):
    return lambda x, n: f(np.where(x > 0, np.sqrt(x), x), n)


PASSES = {
    "backward": lambda f, x: f(tb.Tensor(x, requires_grad=True)).backward(),
    "grad": lambda f, x: tb.grad(f)(x),
    "jvp": lambda f, x: tb.jvp(f, (x,), (x,)),
}


@pytest.mark.parametrize("differentiate", PASSES)
@pytest.mark.parametrize("wrap", [lambda f: f, with_a_discarded_nan], ids=["plain", "nan"])
@pytest.mark.parametrize("loop", [fill, fill_from_the_last_row, read_rows])
@np.errstate(invalid="ignore")
def test_a_loop_over_rows_is_linear(loop, wrap, differentiate):
    x = np.linspace(-0.1, 1, 8000)
    few, many = (work(lambda n=n: PASSES[differentiate](lambda x: wrap(loop)(x, n), x)) for n in (6, 24))
    assert np.all(many < 5 * few)


@pytest.mark.parametrize("differentiate", PASSES)
def test_a_chain_of_written_views_is_linear(differentiate):
    def shrink(x, n):
        h = x * 1
        for _ in range(n):
            h = h[1:]
            h *= 1
        return h.sum()

    few, many = (
        work(lambda n=n: PASSES[differentiate](lambda x: shrink(x, n), np.ones(200))) for n in (20, 80)
    )
    assert many[0] < 4.4 * few[0]


def test_a_loop_of_ravel_and_reshape_keeps_no_arrays():
    def loop():
        h = tb.Tensor(np.zeros((100, 100)))
        for _ in range(200):
            h = h.ravel()
            h += 1
            h = h.reshape(100, 100)
        assert h.numpy().min() == 200

    assert peak_bytes(loop) < 6 * 80_000


@pytest.mark.parametrize(
    ("product", "shapes"),
    [
        (np.matmul, [(128, 128), (300, 128, 1)]),
        (np.matmul, [(300, 1, 128), (128, 128)]),
        (np.matmul, [(1, 128, 128), (300, 128, 1)]),
        (np.matmul, [(300, 1, 128), (1, 128, 128)]),
        (lambda a, b: np.einsum("ij,bjk->bik", a, b), [(128, 128), (300, 128, 1)]),
        (lambda a, b: np.linalg.solve(a + 200 * np.eye(128), b), [(128, 128), (50, 128, 1)]),
        (lambda *abc: np.linalg.multi_dot(abc), [(2000, 2), (2, 2000), (2000, 2)]),
        (lambda *abc: np.einsum("ij,jk,kl", *abc, optimize=True), [(2000, 2), (2, 2000), (2000, 2)]),
    ],
)
def test_a_product_makes_no_array_far_larger_than_its_operands(product, shapes):
    operands = [tb.Tensor(np.ones(shape), requires_grad=True) for shape in shapes]
    peak = peak_bytes(lambda: product(*operands).sum().backward())
    assert peak < 10 * sum(8 * x.size for x in operands)


@pytest.mark.parametrize(
    ("make", "example"),
    [
        (lambda: nn.MLP([200, 200, 200]), np.ones(200, "f")),
        (lambda: nn.MLP([200, 200, 200]), np.ones((2, 200), "f")),
        (lambda: nn.Embedding(1000, 100), np.array([3, 4])),
        (lambda: nn.Conv2d(100, 100, 3), np.ones((100, 3, 3), "f")),
    ],
)
def test_the_gradient_of_a_mapped_model_keeps_no_weights_for_each_example(make, example):
    model, x = make(), np.stack([example] * 100)
    weights = sum(4 * p.size for p in model.parameters())
    assert peak_bytes(lambda: tb.vmap(model)(x).sum().backward()) < 20 * weights


@pytest.mark.parametrize("spread", [lambda f: lambda x: f(x[:, None]), tb.vmap], ids=["broadcast", "vmap"])
def test_a_jacobian_is_made_in_chunks(spread):
    x, t, found = np.linspace(0, 1, 64), np.linspace(0, 1, 3000), []
    f = spread(lambda x: np.sin(x * t).sum(axis=-1))  # all 64 rows at once would need 100 MB for each array
    assert peak_bytes(lambda: found.append(tb.jacobian(f)(x))) < 64e6
    np.testing.assert_allclose(found[0], np.diag(np.cos(x[:, None] * t) @ t))
