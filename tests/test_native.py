"""Native loops keep NumPy's meaning, for this CPU and for a generic one."""

import gc
import multiprocessing
import os
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import value_and_gradients
from threadpoolctl import threadpool_limits

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F

pytest.importorskip("llvmlite")
from tinygrad_bp.compiler.native import arithmetic, linking

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOATS = [np.float32, np.float64]


@pytest.fixture(params=["native", "generic"])
def native(request):
    def compiled(f, *args):
        jitted = tb.jit(f, backend=request.param)
        result = jitted(*args)
        assert all(step.startswith("matmul") for step in tb.jit_report(jitted).in_numpy)  # BLAS's
        return result

    return compiled


def awkward(dtype):
    if dtype == np.bool_:
        return np.array([True, False])
    if np.dtype(dtype).kind != "f":
        return np.array(
            [0, 1, 2, 7, np.iinfo(dtype).max, np.iinfo(dtype).min, np.iinfo(dtype).min + 1], dtype
        )
    limits = np.finfo(dtype)
    sizes = np.array(
        [0, limits.smallest_subnormal, limits.tiny / 3, 0.5, 1, 2.5, 100, limits.max, np.inf], dtype
    )
    return np.concatenate([sizes, -sizes, [np.nan]], dtype=dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8, np.uint8, np.int64, np.uint64, np.bool_])
def test_every_ufunc_and_cast_on_awkward_numbers(native, dtype):
    kind = np.dtype(dtype).kind
    ufuncs = [*arithmetic.BY_KIND[kind], *(arithmetic.IN_C if kind == "f" else ())]
    targets = [np.bool_, *FLOATS] + [np.int8, np.uint16, np.int64] * (kind != "f")

    def f(a, b):
        results = {ufunc.__name__: ufunc(*(a, b)[: ufunc.nin]) for ufunc in ufuncs}
        return results | {target.__name__: a.astype(target) for target in targets}

    a, b = np.meshgrid(awkward(dtype), awkward(dtype))
    found = native(f, a, b)
    for name, expected in f(a, b).items():
        tolerance = 4 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
        if tolerance:
            least = (
                2 * np.finfo(expected.dtype).smallest_subnormal * (name not in ("add", "multiply", "sqrt"))
            )
            assert_allclose(found[name], expected, tolerance, least, err_msg=name, strict=True)
        else:
            assert_array_equal(found[name], expected, err_msg=name, strict=True)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 60, reason="no wider float to compare with")
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [np.exp, np.log, np.log1p, np.tanh])
def test_exponentials_are_within_three_ulp_everywhere(native, function, dtype):
    rng, size = np.random.default_rng(0), np.dtype(dtype).itemsize
    anywhere = rng.integers(0, 256, 50_000 * size, np.uint8).view(dtype)
    x = np.concatenate([anywhere, *(rng.uniform(-n, n, 30_000) for n in (0.5, 2, 20, 110, 750))], dtype=dtype)
    exact, found = function(x.astype(np.longdouble)), native(function, x)
    rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    assert_array_equal(found[~finite], rounded[~finite])
    assert (np.abs(found - exact)[finite] / np.spacing(np.abs(rounded[finite]))).max() < 3


@pytest.mark.parametrize("dtype", FLOATS)
def test_long_sums_keep_their_digits(native, dtype):
    x, n = np.full(3_000_000, 0.1, dtype), 3_000_000
    whole, by_row, with_infinity = native(
        lambda x: (x.sum(), x.reshape(3, -1).sum(1), (1 / (x - x)).sum()), x
    )
    assert_allclose([whole, *3 * by_row], float(x[0]) * n, rtol=4 * np.finfo(dtype).eps)
    assert with_infinity == np.inf
    if dtype is np.float32:
        assert_allclose(native(lambda x: x.reshape(-1, 3).sum(0), x), n / 30, rtol=1e-6)


def test_a_scatter_of_many_repeats_keeps_its_digits():
    gradient = tb.jit(tb.grad(lambda table, rows: table[rows].mean()))
    assert_allclose(gradient(np.ones((2, 3), np.float32), np.zeros(1_000_000, int))[0], 1 / 3, rtol=1e-6)


def test_extremes_propagate_nan(native):
    x = np.arange(3 * 37.0).reshape(3, 37)
    x[0, 3], x[1, 36] = np.nan, np.nan
    f = lambda x: (x.max(0), x.max(1), x.min(1), x.min(), x.argmax(1), (x > 5).all(1))  # noqa: E731
    np.testing.assert_equal(native(f, x), f(x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "sizes",
    [(1, 5, 1), (1, 33, 17), (19, 3, 1), (7, 2, 70), (26, 300, 9), (130, 70, 101), (258, 259, 300)]
    + [(5, 1280, 1), (20, 1100, 70), (300, 600, 5), (260, 260, 65)],
    ids=str,
)
def test_products_in_every_layout(native, sizes, dtype):
    rng, (m, k, n) = np.random.default_rng(0), sizes
    a, b = rng.integers(-9, 9, (m, k)).astype(dtype), rng.integers(-9, 9, (k, n)).astype(dtype)

    def f(a, b, at, bt):
        return a @ b, at.T @ b, a @ bt.T, at.T @ bt.T, a[::-1, ::-1] @ b[::-1, ::-1], np.stack([a, -a]) @ b

    with threadpool_limits(2):
        np.testing.assert_equal(native(f, a, b, a.T.copy(), b.T.copy()), f(a, b, a.T, b.T))


def test_any_strides_and_byte_orders(backend):
    f = lambda x, y: (x * y).sum(axis=0)  # noqa: E731
    jitted, x = tb.jit(f), np.arange(24.0).reshape(4, 6)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(4, 6)
    for other in (
        x,
        np.asfortranarray(x),
        x[::-1],
        np.broadcast_to(x[0], x.shape),
        unaligned,
        x.astype(">f8"),
    ):
        assert_array_equal(jitted(other, x), f(other, x))


@pytest.mark.parametrize("index", [4, -5, 2**62, -(2**63)])
def test_a_bad_index_raises(backend, index):
    gather = tb.jit(lambda x, i: x[i])
    scatter = tb.jit(tb.grad(lambda x, i: x[i].sum()))
    for f in (gather, scatter):
        f(np.ones((4, 2)), np.array([-4, 3]))
        with pytest.raises(IndexError, match="out of bounds"):
            f(np.ones((4, 2)), np.array([0, index]))


def test_every_thread_of_a_gather_checks_its_indices():
    gather, table = tb.jit(lambda x, i: x[i], backend="native"), np.arange(64.0).reshape(4, 16)
    rows = np.random.default_rng(0).integers(-4, 4, 5001)
    with threadpool_limits(2):
        assert_array_equal(gather(table, rows), table[rows])
        for position in 0, 2500, 5000:
            with pytest.raises(IndexError, match="out of bounds"):
                gather(table, np.where(np.arange(5001) == position, 4, rows))


def test_the_bits_do_not_depend_on_the_call_or_on_the_threads():
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 300, 300)).astype(np.float32)
    f = tb.jit(tb.grad(lambda w, x: tb.log_softmax(np.tanh(x @ w) + w.sum(axis=0)).mean()))
    first = f(w, x)
    for threads in (2, 1, 2, 2):
        with threadpool_limits(threads):
            assert_array_equal(f(w.copy(), x), first)


def assigned(a, b):
    a = a.copy()
    a[1:, ::2] = b[:-1, ::2]
    a[[0, 0]] += b[0]
    return a


def stacked(a, b):
    """Parts that have one entry, come twice or come from NumPy, and a write into the whole."""
    part = np.tanh(a)
    whole = np.concatenate([b[0, :1] / 2, part.ravel(), np.cumsum(b[0]) / len(b), part.T.ravel()])
    whole[1] = whole[-1]
    return (whole[: a.size] + whole[-a.size :]).reshape(a.shape) / 2


def turned_in(a, b):
    a = a / 2
    a[1:] = b.T[:-1]
    return a


def pooled(a, b):
    images = F.conv2d(a[None, None], b[None, None, :2, :2], padding=1)
    return F.max_pool2d(images, 2, 1)[0, 0] / 8


# Each takes two square matrices, and keeps their entries moderate.
STEPS = {
    "add": lambda a, b: (a + b) / 2,
    "turn": lambda a, b: a.T * np.tanh(b),
    "product": lambda a, b: a @ b.T / len(a),
    "rows": lambda a, b: a - b.mean(axis=1, keepdims=True),
    "columns": lambda a, b: a / (1 + (b * b).sum(axis=0)),
    "total": lambda a, b: a * np.cos(b.mean()),
    "softmax": lambda a, b: tb.softmax(a, 0) + tb.sigmoid(b),
    "flip": lambda a, b: a[::-1, ::-1] - b[0],
    "gather": lambda a, b: a[np.arange(len(a)) // 2] * 0.5 + b[:, ::-1],
    "join": lambda a, b: np.concatenate([a[:, 1:], b[:, :1]], axis=1),
    "reshape": lambda a, b: (a.T.reshape(-1) + b.reshape(-1)).reshape(a.shape) / 2,
    "where": lambda a, b: np.where(np.tri(len(a), dtype=bool), np.log1p(a * a), b),
    "scan": lambda a, b: np.cumsum(a, axis=0) / len(a) + np.sqrt(1 + b * b),
    "norm": lambda a, b: F.layer_norm(a, len(a), b[0], b[1], eps=0.1),
    "assign": assigned,
    "stack": stacked,
    "turn in": turned_in,
    "spread": lambda a, b: a + np.broadcast_to(b[0], (1100, len(a))).mean(0) / 2,
    "pool": pooled,
}
programs = st.lists(
    st.tuples(st.sampled_from(sorted(STEPS)), st.integers(0, 9), st.integers(0, 9)), min_size=1, max_size=8
)


@settings(max_examples=settings().max_examples * 2 // 3)
@given(programs, st.sampled_from([2, 5, 16, 37, 192]), st.sampled_from(["native", "generic"]))
def test_native_numpy_and_eager_agree_on_random_programs(program, size, target):
    def f(*values):
        values = list(values)
        for name, i, j in program:
            values.append(STEPS[name](values[-1 - i % len(values)], values[-1 - j % len(values)]))
        return np.sin(values[-1]).sum() + values[len(values) // 2][0, -1]

    inputs = np.random.default_rng(size).normal(size=(2, size, size))
    expected = value_and_gradients(f, *inputs)
    with threadpool_limits(2):
        value, gradients = tb.jit(tb.value_and_grad(f, (0, 1)), backend=target)(*inputs)
        others = [value_and_gradients(tb.jit(f, backend=name), *inputs) for name in (target, "numpy")]
    for found in [(value, *gradients), *others]:
        for ours, theirs in zip(found, expected, strict=True):
            assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("size", [2, 3, 9])
def test_turning_sliding_windows_stays_inside_the_array(native, size):
    def f(x):
        return np.lib.stride_tricks.sliding_window_view(x, size, 1).transpose(1, 2, 0)

    x = np.arange(16 * 200, dtype=np.float32).reshape(16, 200)
    assert_array_equal(native(f, x), f(x))


@pytest.mark.parametrize("sizes", [(1000, 70, 2), (300, 1300, 5)], ids=str)
def test_a_product_of_sliding_windows_whose_rows_and_columns_are_both_contiguous(native, sizes):
    def f(x, w):
        return np.lib.stride_tricks.sliding_window_view(x, k) @ w.T

    rng, (m, k, n) = np.random.default_rng(0), sizes
    x, w = rng.integers(-9, 9, m + k - 1).astype(float), rng.integers(-9, 9, (n, k)).astype(float)
    assert_array_equal(native(f, x, w), f(x, w))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # about forking with threads
def test_a_child_process_compiles_although_its_parent_was_compiling(monkeypatch):
    parse, is_compiling = linking.llvm.parse_assembly, threading.Event()

    def slowly(text):
        is_compiling.set()
        time.sleep(0.1)
        return parse(text)

    def child():
        assert tb.jit(np.negative, backend="native")(np.ones(())) == -1 and gc.isenabled()

    monkeypatch.setattr(linking.llvm, "parse_assembly", slowly)
    thread = threading.Thread(target=tb.jit(np.exp, backend="native"), args=[np.ones(2)])
    thread.start()
    assert is_compiling.wait(30)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    thread.join()
    assert process.exitcode == 0
