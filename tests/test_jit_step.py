"""A jitted training step means what the plain step means, on each back end."""

import copy
import gc
import itertools
import threading
import weakref
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_engine import leaf, memory_of

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.compiler.instructions import Instruction
from tinygrad_bp.nn import functional as F

pytestmark = pytest.mark.usefixtures("backend")

OPTIMIZERS = {
    "sgd": partial(tb.optim.SGD, lr=0.1),
    "nesterov": partial(tb.optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.01),
    "adam": partial(tb.optim.Adam, lr=0.01, eps=1e-4, weight_decay=0.01),
    "adamw": partial(tb.optim.AdamW, lr=0.01, eps=1e-4),
    "rmsprop": partial(tb.optim.RMSprop, momentum=0.5, eps=1e-4),
}


class Run:
    """A model with running statistics and dropout, its optimiser, and its step."""

    def __init__(self, wrap, make=OPTIMIZERS["adam"], dtype=np.float64):
        tb.manual_seed(0)
        self.model = model = nn.Sequential(
            nn.Linear(5, 9, dtype=dtype), nn.BatchNorm1d(9, dtype=dtype), nn.Tanh(), nn.Dropout(0.3),
            nn.Linear(9, 3, dtype=dtype),
        )  # fmt: skip
        self.opt = opt = make(model.parameters())
        self.data, self.dtype, self.losses = np.random.default_rng(0), dtype, []

        def step(x, y):
            opt.zero_grad()
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            tb.optim.clip_grad_norm_(model.parameters(), 0.5)
            opt.step()
            return loss

        self.step = wrap(step)

    def batch(self):
        return self.data.normal(size=(7, 5)).astype(self.dtype), self.data.integers(3, size=7)

    def train(self, steps=3):
        self.losses += [self.step(*self.batch()) for _ in range(steps)]
        return self

    def state(self):
        grads = {name: p.grad for name, p in self.model.named_parameters() if p.grad is not None}
        parts = {"model": self.model.state_dict(), "opt": self.opt.state_dict(), "grad": grads}
        state = {f"{part}.{key}": value for part, own in parts.items() for key, value in own.items()}
        return state | {"rng": tb.get_rng_state(), "losses": np.array([loss.item() for loss in self.losses])}


def assert_same_state(found, expected, tolerance=1e-10):
    assert found.keys() == expected.keys()
    assert_array_equal(found["rng"], expected["rng"])
    for key in found:
        assert_allclose(found[key], expected[key], tolerance, tolerance, err_msg=key, strict=True)


def plain(f):
    return f


@pytest.mark.parametrize("make", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_weights_gradients_statistics_and_draws_follow_the_plain_step(make):
    assert_same_state(Run(tb.jit, make).train().state(), Run(plain, make).train().state())


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-2)])
def test_narrow_dtypes_stay(dtype, tolerance):
    found, expected = (Run(wrap, OPTIMIZERS["sgd"], dtype).train().state() for wrap in (tb.jit, plain))
    assert_same_state(found, expected, tolerance)


def test_changes_between_calls():
    def story(run):
        early = run.train(1).model.state_dict(), run.opt.state_dict()
        for lr in (0.02, np.float32(0.5)):
            run.opt.lr = lr
            run.train(1)
        run.model.load_state_dict(early[0])
        run.opt.load_state_dict(early[1])
        run.train(1)
        if run.step.__dict__:
            assert tb.jit_report(run.step).traces == 1
        run.model[0].requires_grad_(False)
        run.train(1).model.eval()
        run.train(1).model.train().requires_grad_(True)
        return run.train(1).state()

    assert_same_state(story(Run(tb.jit)), story(Run(plain)))


def test_earlier_results_snapshots_and_graphs_never_change():
    run = Run(tb.jit).train(2)
    weight = run.model[0].weight
    kept = [run.losses[0], weight.detach(), weight.data, weight.grad, run.model[1].running_mean.data]
    copies, recorded = [np.array(item) for item in kept], (weight * weight).sum()
    run.train(3)
    for item, then in zip(kept, copies):
        assert_array_equal(np.asarray(item), then)
    weight.grad = None
    recorded.backward()
    assert_array_equal(weight.grad, 2 * copies[1])


def test_a_step_that_raises_changes_nothing():
    run = Run(tb.jit).train(1)
    (x, y), before = run.batch(), run.state()
    with pytest.raises(IndexError, match="label 3 is outside"):
        run.step(x, y + 3 - y.max())
    with pytest.raises(FloatingPointError, match="norm is nan"):
        run.step(x * np.nan, y)
    assert_same_state(run.state() | {"rng": 0}, before | {"rng": 0}, tolerance=0)


def test_two_optimizers_a_frozen_phase_and_gradients_that_accumulate():
    def story(wrap):
        tb.manual_seed(0)
        maker, judge = nn.MLP([2, 4, 2], "tanh", dtype=float), nn.MLP([2, 4, 1], "tanh", dtype=float)
        first, second = tb.optim.SGD(judge.parameters(), 0.1), tb.optim.Adam(maker.parameters(), 0.1)

        @wrap
        def step(z):
            first.zero_grad()
            judge(maker(z).detach()).mean().backward()
            (-judge(z)).mean().backward()
            first.step()
            judge.requires_grad_(False)
            loss = -judge(maker(z)).mean()
            loss.backward()  # the maker's gradients are never zeroed
            judge.requires_grad_(True)
            second.step()
            return loss.item()

        losses = [step(np.full((3, 2), n + 1.0)) for n in range(3)]
        assert {*map(type, losses)} == {float}
        return losses, *(a for p in maker.parameters() + judge.parameters() for a in (p.numpy(), p.grad))

    for found, expected in zip(story(tb.jit), story(plain), strict=True):
        assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def in_place(w):
    with tb.no_grad():
        w -= 0.25 * w.grad


def through_data(w):
    w.data -= 0.25 * w.grad


def through_an_alias(w):
    data, grad = w.data, w.grad
    grad *= 0.25
    data -= w.grad


def by_items(w):
    for i in range(2):
        w.data[i] -= 0.25 * w.grad[i]


@pytest.mark.parametrize("update", [in_place, through_data, through_an_alias, by_items])
@pytest.mark.parametrize("is_passed", [True, False])
def test_updates_by_hand(update, is_passed):
    w = leaf([4.0, -8.0], dtype=np.float32)

    def step(v):
        v.grad = None
        (v * v).sum().backward()
        update(v)

    jitted = tb.jit(step) if is_passed else tb.jit(lambda _: step(w))
    jitted(w), jitted(w)
    assert (w.tolist(), w.dtype, w.requires_grad) == ([1, -2], np.float32, True)


def test_a_tensor_that_is_both_passed_and_captured():
    a, b = leaf(1.0), leaf(10.0)

    @tb.jit
    def f(t):
        a.data += 1
        return t.item()

    assert [f(b), f(a), f(b), f(a)] == [10, 3, 10, 5]


def test_the_returned_loss_is_spent_as_the_plain_one_is():
    loss = Run(tb.jit).train(1).losses[0]
    assert (loss.requires_grad, loss.grad, float(loss)) == (True, 1, loss.item())
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_backward_into_an_earlier_graph_is_refused():
    h = leaf(1.0) * 2
    with pytest.raises(TypeError, match="from before the call"):
        tb.jit(lambda: (h * h).backward())()


def test_a_discarded_nan_on_a_later_step_keeps_its_dropout_draws():
    def story(wrap):
        tb.manual_seed(0)
        w = leaf(np.ones(20))
        opt = tb.optim.SGD([w], 0.1)

        @wrap
        def step(x):
            opt.zero_grad()
            F.dropout(np.where(x > 0, np.sqrt(w * x), w)).sum().backward()
            opt.step()

        with np.errstate(invalid="ignore"):
            for sign in (1, -1, 1):
                step(np.full(20, sign * 4.0))
        return w.numpy()

    assert_allclose(story(tb.jit), story(plain), equal_nan=False)


def test_resuming_is_exact():
    def run(epochs, **options):
        tb.manual_seed(0)
        model = nn.Sequential(nn.Dropout(0.1), nn.MLP([64, 32, 10]))
        opt, data = tb.optim.Adam(model.parameters()), [x[:200] for x in tb.datasets.digits()[0]]
        how = {"schedule": tb.optim.cosine_decay(0.01, 30), "progress": False, "jit": True} | options
        return tb.fit(model, F.cross_entropy, opt, data, epochs=epochs, **how)

    whole = run(2)
    np.testing.assert_equal(run(2, resume=run(1).state).state, whole.state)
    assert_allclose(whole.loss, run(2, jit=False).loss, rtol=1e-5)


def test_two_threads_call_one_function():
    w = np.random.default_rng(0).normal(size=(300, 300))
    f = lambda x: np.tanh(np.linalg.inv(x[:2, :2]).sum() * x @ w).sum(axis=0)  # noqa: E731
    jitted, wrong = tb.jit(f), []

    def work(seed):
        x = np.random.default_rng(seed).normal(size=(100, 300))
        wrong.extend(seed for _ in range(30) if not np.allclose(jitted(x), f(x)))

    threads = [threading.Thread(target=work, args=[seed]) for seed in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


def test_code_and_buffers_are_freed_with_the_function():
    def run():
        for size in range(3):
            step = tb.jit(lambda x: np.cumsum(np.exp(x)).sum())
            step(np.ones(500_000 + size))
        gc.collect()
        return weakref.ref(step)

    run()
    assert memory_of(lambda: (run(), gc.collect()))[0] < 1e6


# Growth


def test_filling_a_buffer_takes_linear_memory_and_instructions():
    def last_row(x):
        rows = np.zeros_like(x, shape=(100, len(x)))
        rows[0] = x
        for i in range(1, 100):
            rows[i] = rows[i - 1] * x
        return rows[-1].sum()

    x, jitted = leaf(np.ones(1000)), tb.jit(last_row)
    assert memory_of(lambda: jitted(x).backward())[1] < 12 * 100 * 1000 * 8  # one for each row would be 100
    assert_array_equal(x.grad, 100)


def test_a_list_of_states_has_one_backward_pass():
    calls = []
    counted = tb.op(np.sin, lambda g, out, x: calls.append(1) or g * np.cos(x))

    def states(h):
        return [h := counted(h) for _ in range(50)]

    x, y = leaf([0.5]), leaf([0.5])
    sum(tb.jit(states)(x)).backward()
    assert len(calls) == 50
    sum(states(y)).backward()
    assert_allclose(x.grad, y.grad)


def test_outputs_that_share_nothing_have_a_backward_pass_each():
    a, b = leaf(1.0), leaf(2.0)
    first, second = tb.jit(lambda a, b: (a * a, b * b))(a * 1, b * 1)
    first.backward()
    assert (a.grad, b.grad) == (2, None)
    second.backward()
    assert (a.grad, b.grad) == (2, 4)


@pytest.mark.parametrize("use", [lambda X: len(X), lambda X: X[-1]])
def test_a_captured_array_is_not_copied_on_each_call(use):
    X = np.ones(1_000_000)
    f = tb.jit(lambda x: x * use(X))
    f(np.ones(2))
    assert memory_of(lambda: f(np.ones(2)))[1] < 10_000
    X[-1] = 7
    assert f(np.ones(2))[0] == use(X)


def test_an_array_that_is_only_measured_is_not_watched():
    X = np.ones((4, 2))
    f = tb.jit(lambda x: x / len(X) / X.shape[1])
    for X[0] in range(3):
        assert f(np.float64(8)) == 1
    assert tb.jit_report(f).traces == 1
    X = np.ones((8, 2))
    assert f(np.float64(8)) == 0.5


@pytest.mark.parametrize(
    "f",
    [
        lambda k: 1.0 if k in {1, 2} else 2.0,
        lambda k: 1.0 if np.isscalar(k) else 2.0,
        lambda k: 1.0 if isinstance(k, np.ndarray) else 2.0,
        lambda k: {1: 1.0}.get(k, 2.0),
        lambda k: to_float_or(k, 2.0),
    ],
)
def test_a_numpy_scalar_takes_its_own_branch_or_raises(f):
    jitted = tb.jit(f)
    for k in (np.int64(1), np.array(1), np.int64(1)):
        try:
            found = jitted(k)
        except TypeError as error:
            assert "cannot trace" in str(error)
        else:
            assert found == f(k)


def to_float_or(x, default):
    try:
        return float(x)
    except TypeError:
        return default


def test_the_report(backend):
    f = tb.jit(lambda a: np.exp(np.linalg.inv(a)).sum())
    f(np.eye(2))
    report = tb.jit_report(f)
    assert (report.backend, report.traces) == (backend, 1)
    assert report.in_numpy == (["everything"] if backend == "numpy" else ["inv → float64[2, 2]"])
    model = copy.deepcopy(tb.jit(nn.Linear(2, 2), backend="numpy"))
    assert tb.jit_report(model).backend == "numpy"
    with pytest.raises(ValueError, match="native, generic, numpy"):
        tb.jit(np.exp, backend="gpu")


def test_slices_of_data_gradients_and_arrays_are_updated_in_place():
    def outcome(wrap):
        w, b = leaf(np.arange(6.0).reshape(2, 3)), leaf([1.0, 2.0])

        def step(x):
            (w * w * b[:, None]).sum().backward()
            w.grad[1:] *= 0.5
            w.data[0] -= w.grad[1]
            b.grad[:] = 0
            b.data[...] = 3
            x = x.copy()
            x[:] = x[::-1]
            x[1:][1] += 10
            return x

        step = wrap(step)
        return [step(np.arange(3.0)) for _ in range(2)], w.numpy(), w.grad, b.numpy(), b.grad

    np.testing.assert_equal(outcome(tb.jit), outcome(lambda f: f))


def test_a_view_that_an_opaque_call_returns_is_not_overwritten():
    def f(x):
        x = x.copy()
        x[0] = 5
        before = np.real_if_close(x.copy())
        x[1] = 7
        return before + x

    assert_array_equal(tb.jit(f)(np.ones(3)), [10, 8, 2])


@pytest.mark.parametrize("first", [[0.0, 0.0], [1.0, 2.0]])
def test_a_rare_case_in_a_backward_pass_that_calls_lapack(first):
    def f(a, b):
        return np.linalg.norm(np.linalg.solve(a, b)), np.linalg.solve(a, np.linalg.norm(b) * b).sum()

    def gradients(f):
        for b, output in itertools.product([first, [0.0, 0.0]], [0, 1]):
            f(a := leaf(2 * np.eye(2)), leaf(b))[output].backward()
            yield a.grad

    assert_allclose([*gradients(tb.jit(f))], [*gradients(f)])


def test_a_leaf_that_the_function_makes_or_thaws_gets_its_gradient():
    @tb.jit
    def f(x, thawed, for_a_while):
        new = tb.Tensor(x, requires_grad=True)
        thawed.requires_grad = for_a_while.requires_grad = True
        loss = (new * thawed * for_a_while).sum()
        for_a_while.requires_grad = False
        return new, loss

    for x in (2.0, 7.0):
        thawed, for_a_while = tb.Tensor([3.0]), tb.Tensor([5.0])
        new, loss = f(np.array([x]), thawed, for_a_while)
        loss.backward()
        assert_array_equal([new.grad, thawed.grad, for_a_while.grad], [[15], [5 * x], [3 * x]])
        assert thawed.requires_grad and not for_a_while.requires_grad


def test_adding_to_a_scalar_tensor_makes_a_new_one():
    first = total = tb.jit(lambda x: x.sum())(tb.Tensor([1.0, 2.0]))
    total += 1
    assert (first.item(), total.item()) == (3, 4)

    @tb.jit
    def count(t):
        t += 1

    buffer = tb.Tensor(3.0)
    count(first)
    count(buffer)
    assert (first.item(), buffer.item()) == (3, 4)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.abs(np.fft.rfft(x)[1:] * 2),
        lambda x: np.real(np.exp(1j * x)),
        lambda x: np.isin(x, []),
        lambda x: np.digitize(x, []),
        lambda x: np.argpartition(x, [1, 2]),
        lambda x: x.astype(np.float32, casting="same_kind"),
    ],
)
def test_what_no_primitive_can_do_is_left_to_numpy(f):
    jitted = tb.jit(f)
    for x in (np.array([3.0, 1, 2, 0]), np.arange(4.0)):
        assert_array_equal(jitted(x), f(x), strict=True)


def test_masked_and_complex_arrays_stay_out_of_tensors():
    with pytest.raises(TypeError, match="mask"):
        tb.jit(lambda x: np.where(x > 0, x, np.ma.array([1.0], mask=[True])))(np.ones(1))
    with pytest.raises(TypeError, match="complex"):
        tb.jit(lambda x, w: w * np.fft.fft(x))(np.ones(2), leaf([1.0, 2.0]))


def test_an_order_that_depends_on_the_layout_is_refused():
    with pytest.raises(TypeError, match="layout"):
        tb.jit(lambda x: x.ravel("K"))(np.arange(6.0).reshape(2, 3).T)


def test_numbers_keep_the_arithmetic_of_their_type():
    def f(x):
        chosen = alias = np.where(x > 0, x, 0)
        chosen += 1
        return (x > 0).item() + (x > 1).item(), alias

    assert tb.jit(f)(np.float64(2)) == f(np.float64(2)) == (2, 3)


def test_reloaded_code_and_new_overrides_are_noticed():
    class Base:
        factor = 2

    class Derived(Base):
        def scale(self, x):
            return self.factor * x

    f, x = tb.jit(Derived().scale), np.ones(())
    assert f(x) == 2
    Derived.factor = 3
    assert f(x) == 3
    Derived.scale.__code__ = (lambda self, x: self.factor + x).__code__
    assert f(x) == 4


def test_outputs_may_reach_the_leaves_in_different_orders():
    f = tb.jit(lambda a, b: (a * 2 + b * 3, b * 5 + a * 7))
    for output, expected in enumerate([[2, 3], [7, 5]]):
        a, b = leaf(1.0), leaf(1.0)
        f(a, b)[output].backward()
        assert [a.grad, b.grad] == expected


def test_a_trace_does_not_keep_the_gradients_that_it_met():
    w = leaf([1.0, 2.0])
    w.grad = np.ones(2)
    old, f = weakref.ref(w.grad), tb.jit(lambda: (w * w).sum())
    f().backward()
    gc.collect()
    assert old() is None


def test_ever_new_choices_of_outputs_take_bounded_memory():
    f, w = tb.jit(lambda w: [w[i] * i for i in range(5)], backend="numpy"), leaf(np.ones(5))

    def instructions_after_all_choices():
        for choice in range(1, 32):
            sum(output for i, output in enumerate(f(w)) if choice >> i & 1).backward()
        gc.collect()
        return sum(type(item) is Instruction for item in gc.get_objects())

    assert instructions_after_all_choices() >= instructions_after_all_choices()


@pytest.mark.parametrize("transform", [tb.jit, tb.vmap])
def test_a_diagonal_is_never_read_stale(transform):
    def f(x):
        x = x * 1
        diagonal = np.diagonal(x)
        x += 1
        return diagonal * 1

    with pytest.raises((TypeError, RuntimeError), match="has a view|view is stale"):
        transform(f)(np.ones((2, 2, 2)))


@pytest.mark.parametrize("seed", [lambda: tb.manual_seed(0), lambda: tb.set_rng_state(tb.get_rng_state())])
def test_seeding_inside_is_refused_as_later_calls_would_skip_it(seed):
    def f(x):
        seed()
        return F.dropout(x, 0.5)

    with pytest.raises(RuntimeError, match="outside `jit`"):
        tb.jit(f)(leaf(np.ones(4)))
