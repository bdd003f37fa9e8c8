"""`grad` and its kin, `checkpoint` and `detect_anomaly`. Expected values are derived by hand, or SciPy's."""

import threading
import tracemalloc
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import tinygrad_bp as tb

X = np.array([0.5, -1.0, 2.0])
A = np.array([[1.0, 2, 3], [-4, 5, 6]])
JACOBIAN = np.cos(A @ X)[:, None] * A


def layer(x):
    return np.sin(A @ x)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def assert_plain(found, expected):
    assert type(found) is np.ndarray
    assert found.flags.writeable
    assert_allclose(found, np.asarray(expected, float), atol=1e-13, strict=True)


class TestGrad:
    def test_value_and_gradient(self):
        value, gradient = tb.value_and_grad(rosenbrock)(X)
        assert_plain(value, optimize.rosen(X))
        assert_plain(gradient, optimize.rosen_der(X))

    def test_argnums_and_keywords(self):
        def f(a, b, c, scale=1):
            return scale * a * b**2

        assert tb.grad(f, 1)(2, 3, "unused", scale=10) == 120
        assert tb.grad(f, (1, 0, -1))(2, 3, 4) == (12, 9, 0)

    def test_has_aux(self):
        def f(x):
            return x @ x, {"twice": 2 * x, "note": "kept"}

        (value, aux), gradient = tb.value_and_grad(f, has_aux=True)(X)
        assert (value, aux["note"]) == (5.25, "kept")
        assert_plain(aux["twice"], 2 * X)
        assert_plain(gradient, 2 * X)
        assert_plain(tb.grad(f, has_aux=True)(X)[1]["twice"], 2 * X)

    def test_nested_containers(self):
        Pair = namedtuple("Pair", "u v")
        tree = {"pair": Pair(2.0, 3.0), "list": [4.0, (5.0, None)]}
        found = tb.grad(lambda t: t["pair"].u * t["pair"].v + t["list"][0] ** 2)(tree)
        assert found == {"pair": (3, 2), "list": [8, (0, None)]}
        assert type(found["pair"]) is Pair

    def test_dtypes(self):
        assert tb.grad(lambda x: x @ X)(X.astype(np.float32)).dtype == np.float32
        assert_plain(tb.grad(lambda x: x @ x)(np.array([1, 2])), [2, 4])

    def test_the_same_array_twice(self):
        for x in (3.0, tb.Tensor(3.0)):
            assert tb.grad(lambda a, b: a * b**2, (0, 1))(x, x) == (9, 18)

    def test_constant_functions(self):
        assert_plain(tb.grad(lambda x: 1.0)(X), np.zeros(3))
        assert_plain(tb.jacobian(lambda x: np.ones(2))(X), np.zeros((2, 3)))
        assert_plain(tb.hessian(np.sum)(X), np.zeros((3, 3)))
        assert_plain(tb.jvp(lambda x: np.ones(2), (X,), (X,))[1], np.zeros(2))

    def test_arguments_are_unchanged_and_results_are_the_caller_s_own(self):
        def f(x, y):
            x *= 2
            x[0] = 0
            return np.sum(x + y)

        x = X.copy()
        assert_plain(tb.grad(f)(x, x), [0, 2, 2])
        assert_array_equal(x, X)
        assert not np.shares_memory(*tb.grad(lambda a, b: np.sum(a + b), (0, 1))(x, x))

    def test_any_order(self):
        f = np.sin
        for order in range(1, 7):
            f = tb.grad(f)
            assert_plain(f(0.3), np.sin(0.3 + order * np.pi / 2))

    def test_results_that_depend_on_a_tensor_stay_in_its_graph(self):
        w = tb.Tensor(3.0, requires_grad=True)
        slope = tb.grad(lambda x: w**2 * x**2)(5.0)
        assert w.grad is None
        slope.backward()
        assert w.grad == 60
        assert_plain(tb.grad(lambda x: w + x**2)(5.0), 10)

    def test_under_no_grad(self):
        v, w = tb.Tensor(3.0, requires_grad=True), tb.Tensor(3.0, requires_grad=True)
        with tb.no_grad():
            assert_plain(tb.grad(lambda x: w * x**2)(v), 18)
            assert_plain(tb.grad(tb.grad(lambda x: w * x**2))(v), 6)
            assert_plain(tb.jvp(lambda x: w * x**2, (v,), (w,))[1], 54)

    @pytest.mark.parametrize(
        ("call", "message"),
        [
            (lambda: tb.grad(np.sin)(X), r"scalar.*\(3,\)"),
            (lambda: tb.grad(np.sum, 1)(X), "argnums=1"),
            (lambda: tb.grad(np.sum, has_aux=True)(X), "pair"),
            (lambda: tb.grad(lambda x: None)(X), "None"),
            (lambda: tb.grad(np.sum)(X * 1j), "complex"),
            (lambda: tb.grad(lambda x: x.sum().backward())(X), "tb.grad"),
            (lambda: tb.grad(lambda x: (np.ones((2, 2)) @ x).sum())([1.0, 2.0]), "pass an ndarray"),
            (lambda: tb.grad(np.sum)([1.0, 2.0]), "pass an ndarray"),
            (lambda: tb.jacobian(np.exp)((1.0, 2.0)), "pass an ndarray"),
            (lambda: tb.jvp(layer, X, X), "tuples"),
            (lambda: tb.jvp(layer, (X,), (X[:1],)), r"tangent.*\(1,\).*\(3,\)"),
            (lambda: tb.jvp(layer, (X,), (X, X)), "nested like"),
            (lambda: tb.vjp(layer, X)[1](1.0), r"cotangent.*\(2,\)"),
        ],
    )
    def test_errors_name_the_cause(self, call, message):
        with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
            call()


class TestProducts:
    def test_vjp_can_be_pulled_many_times(self):
        out, pullback = tb.vjp(layer, X)
        assert_plain(out, layer(X))
        out[:] = 0
        for u in ([1.0, 0], [2.0, -3]):
            assert_plain(*pullback(np.array(u)), u @ JACOBIAN)

    def test_vjp_of_containers(self):
        _, pullback, aux = tb.vjp(lambda a, b: ({"p": a * b, "q": a}, a + b), 2.0, 3.0, has_aux=True)
        assert (pullback({"q": 10, "p": 1}), aux) == ((13, 2), 5)

    def test_a_cotangent_that_depends_on_the_output(self):
        def f(x):
            y, pullback = tb.vjp(lambda x: x**2, x)
            return pullback(y)[0]  # 2x · x²

        assert tb.value_and_grad(f)(3.0) == (54, 54)

    def test_a_pullback_is_differentiable(self):
        _, pullback = tb.vjp(layer, X)
        assert_plain(tb.jacobian(lambda u: pullback(u)[0])(np.ones(2)), JACOBIAN.T)
        for _ in range(2):
            u = tb.Tensor(np.ones(2), requires_grad=True)
            pullback(u)[0].sum().backward()
            assert_allclose(u.grad, JACOBIAN.sum(axis=1))

    def test_jvp(self):
        out, slope = tb.jvp(layer, (X,), (X[::-1],))
        assert_plain(out, layer(X))
        assert_plain(slope, JACOBIAN @ X[::-1])
        assert tb.jvp(lambda a, b: {"p": a * b, "q": [a, a]}, (2, 3), (1, 10))[1] == {"p": 23, "q": [1, 1]}

    def test_jvp_nests_both_ways(self):
        product = optimize.rosen_hess_prod(X, A[0])
        assert_plain(tb.jvp(tb.grad(rosenbrock), (X,), (A[0],))[1], product)
        assert_plain(tb.grad(lambda x: tb.jvp(rosenbrock, (x,), (A[0],))[1])(X), product)
        assert_plain(tb.jacobian(lambda v: tb.jvp(layer, (X,), (v,))[1])(X), JACOBIAN)
        assert_plain(
            tb.jvp(lambda x: tb.jvp(np.sin, (x,), (x,))[1], (2.0,), (1.0,))[1], np.cos(2) - 2 * np.sin(2)
        )

    def test_jacobian(self):
        assert_plain(tb.jacobian(layer)(X), JACOBIAN)
        assert_plain(tb.jacobian(np.transpose)(A), np.einsum("il,jk", np.eye(3), np.eye(2)))
        assert_plain(tb.jacobian(lambda x: x[:0])(X), np.zeros((0, 3)))
        assert tb.jacobian(lambda a, b: [a * b, b], (0, 1))(2, 3) == [(3, 2), (0, 1)]

    def test_one_infinite_derivative_spoils_no_other(self):
        assert_plain(tb.jacobian(np.sqrt)(np.array([0, 4.0])), [[np.inf, 0], [0, 0.25]])

    def test_hessian(self):
        assert_plain(tb.hessian(rosenbrock)(X), optimize.rosen_hess(X))
        assert tb.hessian(lambda a, b: (a * b**3, a), (0, 1), has_aux=True)(2, 3) == (((0, 27), (27, 36)), 2)


@pytest.mark.parametrize(
    "options",
    [{"method": "BFGS"}, {"method": "L-BFGS-B"}, {"method": "trust-exact", "hess": tb.hessian(rosenbrock)}],
)
def test_scipy_minimizes(options):
    result = optimize.minimize(tb.value_and_grad(rosenbrock), X, jac=True, **options)
    assert_allclose(result.x, 1, atol=1e-3)


def test_a_network_learns_through_its_input_derivative():
    """u' = cos t and u(0) = 0. The loss never sees the solution, sin t."""
    tb.manual_seed(0)
    network = tb.nn.Sequential(tb.nn.Linear(1, 16), tb.nn.Tanh(), tb.nn.Linear(16, 1))
    optimizer = tb.optim.Adam(network.parameters(), lr=0.02)
    t = np.linspace(0, 3, 30, dtype=np.float32)[:, None]
    for _ in range(500):
        slope = tb.grad(lambda t: network(t).sum())(t)
        loss = np.mean((slope - np.cos(t)) ** 2) + np.sum(network(t[:1]) ** 2)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert_allclose(network(t).numpy(), np.sin(t), atol=0.03)


class TestCheckpoint:
    def test_arguments_captured_tensors_and_several_outputs(self):
        def gradients(wrapper):
            w, x = tb.Tensor(A, requires_grad=True), tb.Tensor(X, requires_grad=True)
            doubled = 2 * w
            f = wrapper(lambda x, scale: {"a": np.sin(w @ x) * scale, "b": doubled * x, "x": x, "n": 3})
            out = f(x * x, scale=2)
            (out["a"].sum() * out["b"].sum() + out["x"].sum() * out["n"]).backward()
            return np.vstack([w.grad, x.grad])

        assert_allclose(gradients(tb.checkpoint), gradients(lambda f: f))

    def test_it_nests_with_itself_and_with_the_transforms(self):
        f = tb.checkpoint(lambda x: tb.checkpoint(rosenbrock)(x) * 1)
        assert_plain(tb.hessian(f)(X), optimize.rosen_hess(X))
        assert_plain(tb.jvp(f, (X,), (X,))[1], optimize.rosen_der(X) @ X)
        assert_plain(tb.jacobian(tb.checkpoint(tb.grad(rosenbrock)))(X), optimize.rosen_hess(X))

    def test_it_cuts_peak_memory(self):
        def block(x):
            for _ in range(20):
                x = np.sin(x)
            return x

        def measured(block):
            h = x = tb.Tensor(np.ones(10_000), requires_grad=True)
            tracemalloc.start()
            for _ in range(20):
                h = block(h)
            h.sum().backward()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            return peak, x.grad

        (plain, expected), (saving, found) = measured(block), measured(tb.checkpoint(block))
        assert saving < plain / 7
        assert_array_equal(found, expected)

    def test_it_replays_dropout_and_leaves_the_generator_alone(self):
        x = tb.Tensor(np.ones(100), requires_grad=True)
        out = tb.checkpoint(tb.nn.Dropout(0.5))(x)
        tb.nn.Dropout(0.5)(x)
        state = tb.get_rng_state()
        out.sum().backward()
        assert_array_equal(x.grad, out.numpy())
        assert_array_equal(tb.get_rng_state(), state)

    def test_later_writes_to_its_arguments_change_nothing(self):
        x, c = tb.Tensor(X, requires_grad=True), np.ones(3)
        out = tb.checkpoint(lambda x, c: np.sum(c * x**2))(x, c)
        c[:] = 9
        x.data -= 1
        out.backward()
        assert_array_equal(x.grad, 2 * X)

    def test_it_raises_if_the_second_run_differs(self):
        rng, w = np.random.default_rng(0), tb.Tensor(X, requires_grad=True)
        with pytest.raises(RuntimeError, match="another result"):
            tb.checkpoint(lambda: w * rng.random())().sum().backward()
        assert w.grad is None

    def test_an_update_before_the_backward_pass_changes_no_gradient(self):
        w = tb.Tensor(X, requires_grad=True)
        out = tb.checkpoint(lambda: w * w)()
        w.data -= 1
        out.sum().backward()
        assert_array_equal(w.grad, 2 * X)

    def test_a_write_to_a_view_that_it_returned_is_not_lost(self):
        h = tb.Tensor(X, requires_grad=True) * 1
        tb.checkpoint(lambda h: h[:2])(h)[0] = 5
        with pytest.raises(RuntimeError, match="stale"):
            h.sum()


class TestDetectAnomaly:
    @pytest.mark.parametrize(
        ("f", "x", "message"),
        [
            (
                lambda x: np.log(x),
                -3.0,
                r"(?s)`log` made NaN in the forward.*test_transforms.py.*np.log\(x\)",
            ),
            (lambda x: np.exp(x), 800.0, r"(?s)`exp` made an infinity in the forward.*np.exp\(x\)"),
            (
                lambda x: np.sqrt(x) + 1,
                0.0,
                r"(?s)`sqrt` made an infinity in the gradient.*np.sqrt\(x\) \+ 1",
            ),
            (lambda x: np.var(x, ddof=1), [1.0], r"(?s)`divide` made NaN.*np.var\(x, ddof=1\)"),
            (lambda x: np.log(x).sum(), [np.nan, -3], "`log` made NaN"),
            (tb.checkpoint(lambda x: np.sqrt(x)), 0.0, r"(?s)`sqrt` made an infinity.*np.sqrt\(x\)"),
            (tb.grad(lambda x: x**1.5), 0.0, r"(?s)`power` made an infinity in the gradient.*x\*\*1.5"),
        ],
    )
    def test_it_names_the_op_and_the_line(self, f, x, message):
        with pytest.raises(FloatingPointError, match=message), tb.detect_anomaly():
            f(tb.Tensor(x, requires_grad=True)).backward()
        with pytest.raises(FloatingPointError, match=message), tb.detect_anomaly():
            tb.grad(f)(np.array(x))

    def test_infinities_that_the_user_put_there_pass(self):
        with tb.detect_anomaly():
            found = tb.grad(lambda x: tb.softmax(x + np.array([0, -np.inf, 0]))[0])(np.zeros(3))
        assert_plain(found, [0.25, 0, -0.25])

    def test_it_ends_with_its_block_and_spares_other_threads(self):
        results = []

        def make_nan():
            with np.errstate(all="ignore"):
                results.append(np.log(tb.Tensor(-3.0)).item())

        with tb.detect_anomaly():
            thread = threading.Thread(target=make_nan)
            thread.start()
            thread.join()
        make_nan()
        assert np.isnan(results).tolist() == [True, True]


def test_a_function_that_bypasses_its_argument_is_refused():
    model = tb.nn.Linear(3, 1)
    with pytest.raises(ValueError, match="by another way"):
        tb.grad(lambda parameters: model(X).sum())(model.parameters())


def test_a_tall_jacobian_takes_one_pass_for_each_input():
    t, calls = np.linspace(0, 1, 500), []
    counted = tb.op(np.positive, lambda g, out, x: calls.append(1) or g)
    by_rate, by_scale = tb.jacobian(lambda k, a: counted(a * np.exp(k * t)), (0, 1))(0.5, np.array([2.0]))
    assert_allclose(by_rate, 2 * t * np.exp(0.5 * t))
    assert_allclose(by_scale, np.exp(0.5 * t)[:, None])
    assert len(calls) == 1
    assert_allclose(tb.hessian(lambda k: np.exp(k * t))(0.5), t * t * np.exp(0.5 * t))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_tall_jacobian_survives_discards_and_rules_for_arrays_only():
    t = np.arange(-20.0, 20) + 0.5
    expected = np.where(t > 0, np.sqrt(np.abs(t)) / 2, 0)
    assert_allclose(tb.jacobian(lambda k: np.where(t > 0, np.sqrt(k * t), 0))(1.0), expected)
    double = tb.op(lambda x: 2 * x, lambda g, out, x: 2 * np.asarray(g))
    assert_allclose(tb.jacobian(lambda k: double(k * t))(1.0), 2 * t)
