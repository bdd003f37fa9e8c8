"""The backward pass, `tb.op` and the modes."""

import gc
import os
import subprocess
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb
from tinygrad_bp.core.access import node_of, own_value
from tinygrad_bp.nn import functional as F


def leaf(data, **options):
    return tb.Tensor(data, requires_grad=True, **options)


def test_gradients_add_up_at_a_shared_node():
    x = leaf(2.0)
    h = 3 * x
    (h * h + h).backward()
    assert (x.grad, h.grad) == (39, 13)
    assert type(x.grad) is type(h.grad) is np.ndarray


def test_leaves_accumulate_and_intermediates_keep_the_latest_pass():
    x = leaf(1.0)
    h = x * 3
    y = h * 2
    y.backward(retain_graph=True)
    y.backward()
    assert (x.grad, h.grad) == (12, 2)
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.backward()
    assert x.grad == 12


def test_a_large_intermediate_gets_its_gradient_if_held():
    h = leaf(np.ones(1000)) * 2
    (h * 3).sum().backward()
    assert_array_equal(h.grad, np.full(1000, 3))


def test_a_failed_pass_changes_nothing():
    broken = tb.op(np.negative, lambda g, out, x: None, name="broken")
    a, b = leaf([1.0]), leaf([1.0])
    with pytest.raises(ValueError, match="broken"):
        (broken(a) + b).backward()
    assert a.grad is None and b.grad is None


@pytest.mark.parametrize("size", [2, 200])
def test_gradients_share_memory_with_nothing(size):
    a, b, seed = leaf(np.ones(size)), leaf(np.ones(size)), np.ones(size)
    total = a + b
    total.backward(seed)
    seed[:] = 5
    a.grad[0] = 7
    assert a.grad[0] == 7
    assert_array_equal(b.grad, np.ones(size))
    assert_array_equal(total.grad, np.ones(size))


def test_a_gradient_that_was_read_is_not_changed_by_the_next_pass():
    x = leaf([1.0])
    (2 * x).backward()
    first = x.grad
    (2 * x).backward()
    assert (first[0], x.grad[0]) == (2, 4)


def test_grad_can_be_set_but_keeps_its_shape_and_dtype():
    x = leaf([1.0, 2.0], dtype=np.float32)
    x.grad = [1, 2]
    x.grad *= 2
    x.sum().backward()
    assert x.grad.dtype == np.float32
    assert_array_equal(x.grad, [3, 5])
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        x.grad = np.ones(3)


def test_repeated_index():
    x = leaf([1.0, 2.0, 3.0])
    x[[2, 0, 2, 2]].sum().backward()
    assert_array_equal(x.grad, [1, 0, 3])


A = np.array([[1.0, 2.0], [3.0, 4.0]])


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: np.array([2.0, 3.0]) * x, [2, 3]),
        (lambda x: A @ x, [4, 6]),
        (lambda x: np.dot(A, x), [4, 6]),
    ],
)
def test_an_array_on_the_left_is_recorded(f, expected):
    x = leaf([1.0, 1.0])
    f(x).sum().backward()
    assert_array_equal(x.grad, expected)


@pytest.mark.parametrize(
    ("f", "expected"),
    [(lambda x: (x * np.ones(3)).sum(), [1, 1, 1]), (lambda x: x.max() + x.mean(), [1 / 3, 1 / 3, 4 / 3])],
)
def test_float32_gets_a_float32_gradient(f, expected):
    x = leaf([1, 2, 3], dtype=np.float32)
    f(x).backward()
    assert x.grad.dtype == np.float32
    assert_allclose(x.grad, expected, rtol=1e-6)


def test_errors_name_the_op_the_shapes_and_the_fix():
    x = leaf(np.ones((2, 3)))
    with pytest.raises(ValueError, match=r"(?s)`matmul` on \(2, 3\) and \(2, 3\).*Fix: .*transpose"):
        x @ x
    with pytest.raises(ValueError, match=r"(?s)`add` on \(2, 3\) and \(2,\).*Fix: .*None"):
        x + np.ones(2)
    with pytest.raises(ValueError, match=r"\(2, 3\).*sum\(\)"):
        (x * 2).backward()
    with pytest.raises(ValueError, match=r"\(3,\).*\(2, 3\)"):
        (x * 2).backward(np.ones(3))
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        tb.Tensor(1.0).backward()


def test_a_users_op():
    softplus = tb.op(lambda x: np.logaddexp(0, x), lambda g, out, x: g * tb.sigmoid(x), name="softplus")
    x = leaf([0.0, np.log(3)])
    softplus(x).sum().backward()
    assert_allclose(x.grad, [0.5, 0.75])
    assert type(softplus(np.zeros(2))) is np.ndarray


def test_the_engine_undoes_broadcasting_and_passes_options():
    scale = tb.op(
        lambda a, b, by: a * b * by, lambda g, out, a, b, by: g * b * by, lambda g, out, a, b, by: g * a * by
    )
    a, b, by = leaf(np.ones((3, 1))), leaf([1.0, 2.0]), np.array(2.0)
    total = scale(a, b, by=by).sum()
    by[...] = 100
    total.backward()
    assert_array_equal(a.grad, [[6], [6], [6]])
    assert_array_equal(b.grad, [6, 6])
    with pytest.raises(TypeError, match="option"):
        scale(a, b, by=leaf(2.0))


@pytest.mark.parametrize(
    "rule",
    [
        None,
        lambda g, out, a, b: None,
        lambda g, out, a, b: g.sum(),
        lambda g, out, a, b: g[:2],
        lambda g, out, a, b: np.outer(g, g),
        lambda g, out, a, b: g[None],
        lambda g, out, a, b: g * 1j,
    ],
)
def test_a_bad_rule_is_named(rule):
    faulty = tb.op(np.add, lambda g, out, a, b: g, rule, name="faulty")
    with pytest.raises(ValueError, match="`faulty` for argument 1"):
        faulty(leaf(np.ones(3)), leaf(np.ones(3))).sum().backward()


def test_an_op_needs_one_rule_for_each_input():
    with pytest.raises(TypeError, match="1 rules for 2 inputs"):
        tb.op(np.add, lambda g, out, a, b: g)(leaf(1.0), leaf(1.0))


def test_an_op_that_returns_the_callers_array_does_not_share_it():
    second = tb.op(lambda a, b: b, lambda g, out, a, b: g * 0, lambda g, out, a, b: g)
    array = np.ones(2)
    results = [second(tb.Tensor(np.zeros(2), requires_grad=required), array) for required in (False, True)]
    array[:] = 9
    assert [result.tolist() for result in results] == [[1, 1], [1, 1]]


def test_no_grad_nests_decorates_and_survives_errors():
    x = leaf(1.0)
    assert not tb.no_grad()(lambda: x * 2)().requires_grad
    with pytest.raises(KeyError), tb.no_grad():
        with tb.no_grad():
            pass
        assert not (x * 2).requires_grad
        raise KeyError
    assert (x * 2).requires_grad


def test_no_grad_is_per_thread():
    entered, done = threading.Event(), threading.Event()

    def sit():
        with tb.no_grad():
            entered.set()
            done.wait(10)

    thread = threading.Thread(target=sit)
    thread.start()
    entered.wait(10)
    recorded = (leaf(1.0) * 2).requires_grad
    done.set()
    thread.join()
    assert recorded


def test_a_long_chain_is_walked_and_freed_without_recursion():
    x = y = leaf(0.0)
    for _ in range(250_000):  # at 34 bytes of stack for each, that would overflow 8 MB
        y = y + 1.0
    y.backward()
    assert (y.item(), x.grad) == (250_000, 1)
    del y


def test_a_graph_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        h = np.exp(leaf(np.ones(100)))
        view = h[:2]
        view *= 2
        loss = view.sum()
        references = [weakref.ref(item) for item in (h, node_of(h), own_value(h), node_of(loss))]
        del h, view, loss
        assert [reference() for reference in references] == [None] * 4
    finally:
        gc.enable()


def memory_of(run):
    tracemalloc.start()
    try:
        kept = run()  # noqa: F841 (alive while measuring)
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("wrap", [lambda f: f, tb.jit, tb.checkpoint], ids=["eager", "jit", "checkpoint"])
def test_keeping_the_losses_keeps_little_memory(wrap):
    model = tb.nn.MLP([784, 100, 100, 100, 10], "sigmoid", "sigmoid")
    optimizer = tb.optim.SGD(model.parameters(), lr=0.005)
    x, t = np.ones((100, 784), np.float32), np.zeros((100, 10), np.float32)
    loss_of = wrap(lambda x, t: F.half_sse_loss(model(x), t))
    steps = 200

    def train():
        losses = []
        for _ in range(steps):
            optimizer.zero_grad()
            losses.append(loss_of(x, t))
            losses[-1].backward()
            optimizer.step()
        return losses

    assert memory_of(train)[0] / steps < 50e6 / 2000


def test_a_small_slice_does_not_keep_its_large_base():
    x = leaf(np.ones(100_000))

    def run():
        losses = [(x * 2)[:3].sum() for _ in range(20)]
        for loss in losses:
            loss.backward()
        return losses

    assert memory_of(run)[0] < 2 * x.size * 8


def test_filling_a_buffer_row_by_row_takes_linear_memory():
    x = leaf(np.ones(100))

    def run():
        rows = np.zeros_like(x, shape=(300, 100))
        rows[0] = x
        for i in range(1, 300):
            rows[i] = rows[i - 1] * x
        rows[-1].sum().backward()

    assert memory_of(run)[1] < 30 * 300 * 100 * 8  # a version for each row would be ten times this
    assert_array_equal(x.grad, np.full(100, 300))


def test_importing_is_light_and_changes_no_setting():
    script = """
import gc, os, sys, warnings, numpy as np
def settings():
    return np.geterr(), gc.get_threshold(), sys.getrecursionlimit(), dict(os.environ), warnings.filters[:]
before = settings()
import tinygrad_bp
assert settings() == before
assert not {"graphviz", "hypothesis", "numpy.random", "pooch", "safetensors", "tqdm"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("shape", [(7,), (7, 3), (7, 2, 900)])
def test_many_repeated_rows_add_up(shape):
    rows = np.random.default_rng(0).integers(-7, 7, (50, 4)).astype(np.int8)
    x, expected = leaf(np.zeros(shape)), np.zeros(shape)
    upstream = np.random.default_rng(1).integers(9, size=rows.shape + shape[1:])
    np.take(x, rows, axis=0).backward(upstream)
    np.add.at(expected, rows, upstream)
    assert_array_equal(x.grad, expected)


def test_a_users_rule_may_overwrite_its_gradient():
    def rule(g, out, x):
        g *= 2
        return g

    double = tb.op(lambda x: 2 * x, rule)
    x = leaf([1.0, 2.0])
    ((double(x) + x) * x).sum().backward()
    assert_array_equal(x.grad, [6, 12])
    assert_array_equal(tb.hessian(lambda v: ((double(v) + v) * v).sum())(np.ones(2)), 6 * np.eye(2))


def test_a_users_op_cannot_change_the_graphs_values():
    x = leaf([1.0, 2.0])
    with pytest.raises(ValueError, match="may not write to its inputs"):
        tb.op(lambda v: np.negative(v, out=v), None)(x)
    with pytest.raises(ValueError, match="read-only"):
        tb.op(np.exp, lambda g, out, v: np.multiply(out, g, out=out))(x).sum().backward()
    assert x.tolist() == [1, 2]


def test_a_users_op_may_reuse_its_buffers():
    forward, backward = np.empty(1), np.empty(1)
    exp = tb.op(lambda x: np.exp(x, out=forward), lambda g, out, x: np.multiply(g, out, out=backward))
    a, b = leaf([0.0]), leaf([1.0])
    (exp(a) + exp(b)).backward()
    assert_allclose([a.grad, b.grad], [[1], [np.e]])


def test_threads_add_to_one_gradient_without_loss():
    x = leaf(np.ones(200_000))
    threads = [threading.Thread(target=lambda: [x.sum().backward() for _ in range(50)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_array_equal(x.grad, 200)


@pytest.mark.skipif(sys.platform != "linux", reason="it is glibc's setting")
def test_freed_memory_goes_back_to_the_system_if_the_user_asks_glibc_for_that():
    code = """
import numpy as np, os, tinygrad_bp
used = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
before = used()
[np.ones(2**21) for _ in range(4)]
assert used() - before < 2**24
"""
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}, check=True
    )
