"""A gradient is never cut or misplaced in silence: it is the plain function's, or the call raises."""

import asyncio
import contextvars
import copy
import operator
import pickle
import threading
from array import array
from collections import deque

import numpy as np
import pytest
from matplotlib.figure import Figure

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F


def T(value):
    return tb.Tensor(value, requires_grad=True)


def is_recording():
    return (T(1.0) * 2).requires_grad


# Transforms


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda tree: {"w": copy.copy(tree["w"])}])
def test_a_copy_inside_a_transform_passes_the_gradient_on(duplicate):
    def f(params):
        return (duplicate(params)["w"] ** 2).sum()

    w = np.array([1.0, 2])
    assert tb.grad(f)({"w": w})["w"].tolist() == [2, 4]
    assert tb.grad(lambda w: tb.vmap(f)({"w": w}).sum())(w).tolist() == [2, 4]


@pytest.mark.parametrize("cut", [lambda x: pickle.loads(pickle.dumps(x)), tb.Tensor, nn.Parameter, np.array])
def test_other_copies_inside_a_transform_raise(cut):
    with pytest.raises(TypeError, match="requires a gradient"):
        tb.grad(lambda x: cut(x).sum())(np.ones(2))


@pytest.mark.parametrize("wrap", [lambda model: model, tb.checkpoint, tb.jit, tb.vmap])
@pytest.mark.parametrize(
    "transform", [tb.grad, tb.jacobian, tb.hessian, lambda f: lambda p: tb.jvp(f, (p,), (p,))]
)
def test_a_bypassed_argument_raises(wrap, transform):
    model = nn.Linear(2, 1)

    def f(params):
        return wrap(model)(np.ones((3, 2), "f")).sum() + sum((p**2).sum() for p in params)

    with pytest.raises(ValueError, match="another way"):
        transform(f)(model.parameters())


def test_a_view_that_is_read_after_its_base_was_written_raises():
    def f(x):
        u = x * 1
        v = u[1:-1]
        for _ in range(2):
            u[1:-1] = v * 0.5
        return u.sum()

    with pytest.raises(RuntimeError, match="stale"):
        tb.grad(f)(np.ones(4))


def test_a_view_of_other_entries_stays_usable():
    def f(x):
        u = x * 1
        v = u[:2]
        u[2:] = v * v
        return u.sum() + v.sum()

    assert tb.grad(f)(np.array([1.0, 2, 3, 4])).tolist() == [4, 6, 0, 0]


# Released intermediates


@pytest.fixture
def released():
    w = T([1.0, 2])
    h = w * 2
    h.sum().backward()
    return w, h


@pytest.mark.parametrize(
    "use",
    [
        lambda h: np.eye(2) @ h,
        lambda h: np.eye(2).dot(h),
        lambda h: np.eye(2).dot(h) * 2 + 1,
        lambda h: np.fft.fft(h).real,
        lambda h: np.unwrap(h),
    ],
)
def test_a_released_intermediate_does_not_count_as_a_constant(released, use):
    w, h = released
    with pytest.raises(RuntimeError, match="retain_graph"):
        (use(h) * w).sum().backward()


def test_a_finished_step_can_be_logged_and_plotted(released):
    w, h = released
    loss = (w * w).sum()
    loss.backward()
    assert (float(loss), f"{loss:.1f}", np.mean([loss, loss]), np.array(h).tolist()) == (5, "5.0", 5, [2, 4])
    assert Figure().subplots().scatter(h, h).get_offsets().tolist() == [[2, 2], [4, 4]]
    assert (np.eye(2).dot(h.detach()) * w).requires_grad


# What the caller changes later


@pytest.mark.parametrize(
    "kind", [deque, list, np.array, lambda items: array("i", items), bytearray, tb.Tensor]
)
@pytest.mark.parametrize("use", [operator.getitem, lambda x, i: x[..., i], np.take])
def test_an_index_counts_as_it_was_recorded(kind, use):
    x, index = T([1.0, 2, 3]), kind([0, 0])
    y = use(x, index).sum()
    index[0] = index[1] = 2
    y.backward()
    assert x.grad.tolist() == [2, 0, 0]


def test_a_nested_index_counts_as_it_was_recorded():
    x, inner = T([1.0, 2, 3]), [0, 0]
    y = x[deque([inner])].sum()
    inner[0] = 2
    y.backward()
    assert x.grad.tolist() == [2, 0, 0]


@pytest.mark.parametrize("forward", [operator.iadd, np.ndarray.__imul__, np.copyto, np.negative])
def test_a_user_s_op_cannot_overwrite_its_inputs(forward):
    a, b = T([1.0, 2]), T([3.0, 4])
    with pytest.raises(ValueError, match="may not write"):
        tb.op(forward, lambda g, *_: g, lambda g, *_: g)(a, b)
    assert (a.tolist(), b.tolist()) == ([1, 2], [3, 4])


# checkpoint


def test_checkpoint_leaves_the_generator_to_other_threads():
    def masks(wrap):
        tb.manual_seed(0)
        drawn, x = [], T(np.ones(50))

        def draw():
            drawn.append(F.dropout(np.ones(50)))

        def meanwhile(g, out, x):
            thread = threading.Thread(target=draw)
            thread.start()
            thread.join()
            return g

        wrap(lambda x: tb.op(np.positive, meanwhile)(F.dropout(x)))(x).sum().backward()
        draw()
        return [x.grad, *drawn]

    np.testing.assert_array_equal(masks(tb.checkpoint), masks(lambda f: f))


def add_in_place(self, x):
    self.total += x.detach().sum()


def assign_data(self, x):
    self.total.data += x.numpy().sum()


def assign_item(self, x):
    self.total[...] = self.total + x.detach().sum()


@pytest.mark.parametrize("is_read", [False, True])
@pytest.mark.parametrize("update", [add_in_place, assign_data, assign_item])
def test_checkpoint_updates_a_buffer_once(update, is_read):
    class Counter(nn.Module):
        def __init__(self):
            self.register_buffer("total", 1.0)

        def forward(self, x):
            update(self, x)
            return x * x * (self.total if is_read else 4)

    model, x = Counter(), T([1.0, 2])
    tb.checkpoint(model)(x).sum().backward()
    assert (model.total.item(), x.grad.tolist()) == (4, [8, 16])


def test_checkpoint_refuses_a_buffer_that_is_replaced_by_its_own_update():
    class Counter(nn.Module):
        def forward(self, x):
            self.total = self.total + 1
            return x * self.total

    model = Counter()
    model.register_buffer("total", 1.0)
    with pytest.raises(RuntimeError, match="update a buffer in place"):
        tb.checkpoint(model)(T(1.0)).backward()
    assert model.total.item() == 2


@pytest.mark.parametrize("wrap", [tb.checkpoint, lambda f: tb.checkpoint(tb.checkpoint(f))])
def test_checkpoint_indexes_a_captured_tensor(wrap):
    w, x = nn.Parameter([1.0, 2, 3]), T([4.0, 5])
    wrap(lambda x: x * w[:2] * w[2])(x).sum().backward()
    assert (w.grad.tolist(), x.grad.tolist()) == ([12, 15, 14], [3, 6])


def test_a_jacobian_replays_a_checkpoint_s_dropout():
    jacobian, out = tb.jacobian(lambda x: [tb.checkpoint(F.dropout)(x)] * 2, has_aux=True)(np.ones(20))
    np.testing.assert_array_equal(jacobian, np.diag(out))


@pytest.mark.parametrize(
    "factors", [[2.0, 3.0], [np.ones(2), np.full(2, 3.0)], [T(2.0), T(3.0)], [np.sin, np.tan]]
)
def test_checkpoint_notices_a_loop_variable_that_has_changed(factors):
    h = T([0.0, 0.0])  # so that the values alone cannot tell
    for factor in factors:
        h = tb.checkpoint(lambda h: factor(h) if callable(factor) else h * factor)(h)  # noqa: B023
    with pytest.raises(RuntimeError, match="as an argument"):
        h.sum().backward()


# no_grad


@pytest.mark.parametrize("decorator", [tb.no_grad, tb.no_grad()])
def test_no_grad_decorates_functions_generators_and_coroutines(decorator):
    @decorator
    def generate():
        try:
            sent = yield is_recording()
            yield sent, is_recording()
        except KeyError:
            yield is_recording()

    @decorator
    async def wait():
        await asyncio.sleep(0)
        return is_recording()

    steps = generate()
    assert (next(steps), is_recording()) == (False, True)
    assert (steps.send(7), steps.throw(KeyError()), list(steps)) == ((7, False), False, [])
    assert (decorator(is_recording)(), asyncio.run(wait()), is_recording()) == (False, False, True)


def test_one_no_grad_can_be_entered_twice():
    switch = tb.no_grad()
    for _ in range(2):
        with switch:
            with switch:
                assert not is_recording()
            assert not is_recording()
        assert is_recording()


def test_a_thread_that_inherits_the_context_still_records():
    seen = []
    with tb.no_grad():
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=[lambda: seen.append(is_recording())])
        thread.start()
        thread.join()
    assert seen == [True]
