"""`explain` writes code that runs on NumPy alone and gives the engine's gradients."""

import inspect
import math
from functools import partial

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from layer_table import LAYERS, LOSSES
from numpy.testing import assert_allclose, assert_array_equal
from random_graphs import programs, run, value_and_gradients, vectors
from test_engine import leaf

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F
from tinygrad_bp.testing import oracles


def from_text(explanation):
    """The generated function, run from its text in an empty namespace."""
    assert "tinygrad" not in explanation.source
    namespace = {}
    exec(explanation.source, namespace)
    return list(namespace.values())[-1]


def error(W1, b1, W2, b2, x, t):
    z1 = (W1 @ x + b1).named("z1")
    a = tb.sigmoid(z1).named("a")
    z2 = (W2 @ a + b2).named("z2")
    y = tb.sigmoid(z2).named("y")
    return F.half_sse_loss(y, t).named("E")


def test_the_delta_formulas_line_by_line():
    weights = [oracles.W1, oracles.B1, oracles.W2, oracles.B2]
    explanation = tb.explain(error, *map(leaf, weights), oracles.X, oracles.TARGET)
    for line in [
        "z1 = W1 @ x + b1",
        "dy = y - t",
        "dz2 = dy * y * one_minus_sigmoid(z2)",
        "da = W2.T @ dz2",
        "dz1 = da * a * one_minus_sigmoid(z1)",
        "dW1 = np.outer(dz1, x)",
        "return E, (dW1, db1, dW2, db2)",
    ]:
        assert f"    {line}\n" in explanation.source
    assert "dx" not in explanation.source
    assert explanation.source in explanation._repr_markdown_()
    assert inspect.signature(explanation) == inspect.signature(error)

    value, (_, db1, _, db2) = from_text(explanation)(*weights, oracles.X, oracles.TARGET)
    assert_allclose(value, 0.1759095863, atol=1e-10)
    assert_allclose(-db2, [0.1069544054, -0.0969832699], atol=1e-10)
    assert_allclose(-db1, [0.0208146759, -0.0215994581, 0.0219445852, -0.0178651703], atol=1e-10)


@given(programs, vectors, vectors)
def test_random_graphs_at_other_values(program, x, y):
    f = partial(run, program)
    value, gradients = from_text(tb.explain(f, leaf(y + 1), leaf(x)))(x, y)
    for got, expected in zip([value, *gradients], value_and_gradients(f, x, y), strict=True):
        assert_allclose(got, expected, rtol=1e-12, atol=1e-13)


def test_nested_arguments_defaults_and_captured_parameters():
    layer = tb.nn.Linear(2, 1, dtype=float)

    def f(params, x=np.array([1.0, 2.0]), *, power=2):  # noqa: B008
        return layer(params["w"][0] * x).sum() ** power

    w = leaf([3.0, 4.0])
    explanation = tb.explain(f, {"w": [w]})
    f({"w": [w]}).backward()
    _, gradients = from_text(explanation)({"w": [w.numpy()]})
    for got, tensor in zip(gradients, [w, layer.weight, layer.bias], strict=True):
        assert_allclose(got, tensor.grad)
    assert "dlayer_weight" in explanation.source
    with pytest.raises(AssertionError):
        explanation({"w": [w]}, power=3)


def test_other_shapes_are_refused():
    with pytest.raises(AssertionError):
        tb.explain(lambda x: x.mean(), leaf(np.ones(3)))(np.ones(4))


@pytest.mark.parametrize(
    "name", ["a b", "x", "np", "lambda", "1st", "权重", "", "sum", "\nimport os", "ﬁ", "δ₄"]
)
def test_names_stay_names(name):
    def f(x):
        return (tb.sigmoid((x * 2).named(name)).named(name) * x).sum()

    explanation = tb.explain(f, leaf([0.0]))
    assert "import os" not in explanation.source
    assert from_text(explanation)(np.zeros(1)) == (0, ([0.5],))


def test_gradients_do_not_share_memory():
    explanation = tb.explain(lambda a, b, c: np.sin(a + b).sum(), *(leaf([0.0]) for _ in range(3)))
    _, (da, db, dc) = explanation(*np.zeros((3, 1)))
    da[0] = 7
    assert (db, dc) == (1, 0)


@np.errstate(all="ignore")
def test_discarded_nans():
    x = np.array([-9.0, 0.0, 4.0])
    explanation = tb.explain(lambda x: np.where(x > 1, np.sqrt(x), 3 * x).sum(), leaf(x))
    assert_array_equal(from_text(explanation)(x)[1][0], [3, 3, 0.25])


def test_a_users_op_is_written_out():
    def shifted(x):
        return x + math.pi

    shift = tb.op(shifted, lambda g, out, x: g, name="shift")
    assert from_text(tb.explain(lambda x: shift(x) ** 2, leaf(0.0)))(np.float64(0)) == (
        math.pi**2,
        (2 * math.pi,),
    )


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (tb.op(scipy.special.erf, lambda g, out, x: g, name="erf"), "`erf`"),
        (F.dropout, "`dropout`"),
        (tb.op(np.sin, lambda g, out, x: g * math.cos(x), name="sine"), "`sine`"),
        (lambda x: x * np.ones(2), "scalar"),
        (lambda x: x.detach(), "requires_grad"),
    ],
)
def test_refusals_name_the_cause(f, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        tb.explain(f, leaf(1.0))


def test_numpys_own_functions_are_explained():
    a, b = tb.Tensor(2.0, requires_grad=True), tb.Tensor(3.0, requires_grad=True)
    assert tb.explain(np.square, a)(5.0) == (25, (10,))
    assert tb.explain(np.multiply, a, b)(4.0, 5.0) == (20, (5, 4))
    assert_array_equal(tb.explain(np.mean, leaf([1.0, 2.0]), axis=0)(np.ones(2), axis=0)[1], [[0.5, 0.5]])


def test_an_argument_that_the_code_took_for_granted_is_checked():
    def f(activation, xs, mask=None):
        return activation(sum(xs))

    x, cube = leaf(0.0), lambda v: v**3
    explanation = tb.explain(f, np.sin, [x])
    assert explanation(np.sin, [0.0]) == (0, (1,))
    for call in (explanation, from_text(explanation)):
        for args in [(np.cos, [0.0]), (np.sin, [0.0], True)]:
            with pytest.raises(AssertionError):
                call(*args)
    with pytest.raises(AssertionError, match="another `xs`"):
        explanation(np.sin, [0.0, 1.0])
    with pytest.raises(AssertionError, match="another `activation`"):
        tb.explain(f, cube, [x])(lambda v: v, [0.0])


def test_convolution_pooling_and_normalisation_are_written_out():
    def f(x, w, labels):
        h = F.max_pool2d(F.conv2d(x, w, w[:, 0, 0, 0], stride=2, padding=1), 2).reshape(2, -1)
        return F.cross_entropy(F.layer_norm(h, 12), labels)

    rng, labels = np.random.default_rng(0), np.array([0, 11])
    x, w = rng.normal(size=(2, 2, 7, 7)), rng.normal(size=(3, 2, 3, 3))
    by_hand = from_text(tb.explain(f, leaf(x + 1), leaf(w), labels))
    value, gradients = by_hand(x, w, labels)
    for got, expected in zip([value, *gradients], value_and_gradients(partial(f, labels=labels), x, w)):
        assert_allclose(got, expected, atol=1e-12)
    with pytest.raises(IndexError, match="label -1"):
        by_hand(x, w, labels - 1)


@np.errstate(all="ignore")
def test_a_rare_case_that_the_example_lacked_is_refused_or_written_out():
    def f(z):
        return F.binary_cross_entropy(tb.sigmoid(z), np.zeros(2))

    saturated = np.array([17.0, 900.0])
    with pytest.raises(AssertionError, match="rare case"):
        from_text(tb.explain(f, leaf([1.0, 2.0])))(saturated)
    assert_allclose(from_text(tb.explain(f, leaf(saturated)))(saturated)[1], [[0.5, 0.5]], rtol=1e-7)


@pytest.mark.parametrize("f", [tb.jit(np.sin), tb.checkpoint(np.sin)])
def test_a_transformed_numpy_function_is_explained(f):
    assert tb.explain(f, leaf(1.0))(0.0) == (0, (1,))


@pytest.mark.parametrize("case", LAYERS + LOSSES, ids=str)
def test_every_layer_and_loss_is_written_out(case):
    def f(*operands):
        return np.sin(case.function(*operands)).sum()

    arrays = case.example()
    expected = tb.grad(f, tuple(range(len(arrays))))(*arrays)
    _, gradients = from_text(tb.explain(f, *map(leaf, arrays)))(*arrays)
    for got, gradient in zip(gradients, expected, strict=True):
        assert_allclose(got, gradient, rtol=1e-10, atol=1e-12)
