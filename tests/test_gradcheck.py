import subprocess
import sys

import numpy as np
import pytest
from checker_cases import PLANTED, correct, textbook_network

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F
from tinygrad_bp.testing import Inconclusive, Report, WrongGradient, gradcheck, oracles


def message(*args, **options):
    with pytest.raises(WrongGradient) as caught:
        gradcheck(*args, **options)
    return str(caught.value)


def planted(name):
    return PLANTED[name].op("bad")


@pytest.mark.parametrize("name", correct(0))
def test_correct_code_passes_at_awkward_points(name):
    for seed in range(20):
        assert gradcheck(*correct(seed)[name], seed=seed).right >= 2


@pytest.mark.parametrize(
    ("f", "args"),
    [
        (np.abs, [0.0]),
        (np.cbrt, [0.0]),
        (np.log, [-1.0]),
        (np.exp, [800.0]),
        (np.sin, [np.nan]),
        (np.sin, [2.6881171418161356e43]),
        (np.floor, [30000.0]),
        (np.median, [np.ones(3)]),
        (lambda x: x % 1e-6, [1.0]),
        (lambda x: (-1.04) ** x, [-1000.0]),
        (lambda x: (x + 1e20) - 1e20, [1.0]),
        (lambda x: (1 - np.cos(x)) / x**2, [1e-4]),
        (lambda x: tb.relu(x) - tb.relu(-x), [0.0]),
        (lambda x: np.linalg.slogdet(x)[1], [np.zeros((1, 1))]),
    ],
)
def test_a_point_that_differences_cannot_judge_neither_fails_nor_passes(f, args):
    with pytest.raises(Inconclusive, match="Nothing was conclusive"):
        gradcheck(f, *args)


def test_a_kink_or_a_hole_in_one_entry_hides_no_other():
    assert gradcheck(np.abs, [-1.0, 0.0, 2.0]) == Report(right=2, inconclusive=1)
    assert gradcheck(np.log, [-1.0, 2.0]) == Report(right=1, inconclusive=1)
    assert "[0]: backward gave 1.0, numerical -1.0" in message(planted("negative inputs: abs"), [-1.0, 0.0])


def test_the_message():
    scale = tb.op(
        lambda a, b: a * b,
        lambda g, out, a, b: g * b,
        lambda g, out, a, b: (g * a).mean(axis=0),
        name="scale",
    )
    lines = message(scale, np.ones((3, 1)), np.zeros(1)).split("\n  ")
    assert lines.pop(1).startswith("b[0]: backward gave 1.0, numerical 3.0 ± ")
    assert lines == [
        "Wrong gradient in op `scale`, argument 1, order 1",
        "hint: too small by a factor of 3, the batch size; is there a mean where a sum belongs?",
        "right: a",
        "at: a=[[1.], [1.], [1.]], b=[0.]",
        "upstream gradient: all ones",
        "reproduce: gradcheck(scale, np.array([[1.], [1.], [1.]]), np.array([0.]))",
    ]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("flipped sign", "the sign is flipped"),
        ("missing factor", "off by a factor of 2\n"),
        ("all zero", "the gradient is all zero"),
        ("transposed", "transposed"),
        ("ignores g", "right only if the upstream gradient"),
    ],
)
def test_hints(name, hint):
    assert f"hint: {hint}" in message(planted(name), *PLANTED[name].example(0))


@pytest.mark.parametrize("point", [-2.0, [-2.0, 0.0], [-2.0, -2.0]])
def test_no_constant_factor_is_claimed_for_a_rule_that_is_right_elsewhere(point):
    huber = tb.op(
        lambda r: np.where(abs(r) < 1, r * r / 2, abs(r) - 0.5), lambda g, out, r: g * np.minimum(r, 1)
    )
    text = message(huber, point)
    assert "backward gave -2.0, numerical -1.0" in text and "factor" not in text


def test_a_fault_inside_a_checkpoint_is_not_blamed_on_a_cut_graph():
    text = message(tb.checkpoint(planted("missing factor")), [1.0, 2.0])
    assert "inside `checkpoint`" in text and "cut the graph" not in text


@pytest.mark.parametrize("size", [1e-4, 1e-2, 1, 1e3])
def test_a_slight_error_in_one_entry_does_not_hide_behind_the_others(size):
    slopes, slip = np.array([100, 1, size, 1e-8, 0, 5]), np.array([1, 1, 1.0001, 1, 1, 1])
    op = tb.op(lambda x: slopes * np.sin(x), lambda g, out, x: g * slopes * np.cos(x) * slip)
    assert "x[2]: " in message(op, np.full(6, 0.5))


def test_the_first_faulty_op_is_named():
    first, second = PLANTED["missing factor"].op("first"), PLANTED["flipped sign"].op("second")
    text = message(lambda x: np.sum(second(first(x + 1))), [1.0, 2.0])
    assert text.startswith("Wrong gradient in op `first`, argument 0, order 1\n")
    assert "at: x=[1., 2.]\n  the op's inputs: x=[2., 3.]" in text


def test_a_cut_graph_and_a_rule_that_raises_are_failures():
    assert "cut the graph" in message(lambda x: x * x.detach(), 2.0)
    misshapen = tb.op(np.sum, lambda g, out, x: np.ones(5), name="total")
    assert "op `total`, order 1" in message(misshapen, np.ones(3))
    arrays_only = tb.op(np.exp, lambda g, out, x: g * np.asarray(out), name="e")
    assert "op `e`, order 2" in message(arrays_only, 1.0, order=2)


def test_higher_orders():
    assert gradcheck(lambda a, b: np.sin(a) * b, [1.0, 2.0], 0.5, order=3).inconclusive == 0
    op = planted("second order: half constant")
    gradcheck(op, 1.0)
    assert "order 2\n  x: backward gave 3.0, numerical 6.0" in message(op, 1.0, order=2)


def test_nested_arguments_constants_and_several_outputs():
    def f(params, index, axis, mode, constant):
        assert (mode, axis, type(index)) == ("sum", 0, list) and not constant.requires_grad
        picked = params["w"][0][index] * params["b"] * constant
        return picked.sum(axis), {"same": picked}, picked > 0

    params = {"w": [tb.Tensor([1.0, 2.0], requires_grad=True)], "b": np.float32(3)}
    assert gradcheck(f, params, [1, 1, 0], 0, "sum", tb.Tensor(2.0)) == Report(3, 0)
    assert params["w"][0].grad is None
    assert gradcheck(lambda rows: rows[0] * rows[1], [[1, 2.0], [3.0]]) == Report(3, 0)


def test_the_reproduction_fails_in_the_same_way():
    def f(params, index, mode, constant):
        return planted("flipped sign")(params["w"][0][index]) * constant

    text = message(f, {"w": (np.array([0.1, 1 / 3, np.inf]),)}, np.array([1]), "a'b", tb.Tensor(2.0), seed=4)
    with pytest.raises(WrongGradient) as again:
        eval(text.partition("reproduce: ")[2], {"gradcheck": gradcheck, "f": f, "np": np, "tb": tb})
    assert str(again.value) == text


@pytest.mark.parametrize(
    ("args", "options", "cause"),
    [
        ((np.sin, [1, 2]), {}, "nothing to differentiate"),
        ((np.sin, tb.Tensor(1.0)), {}, "nothing to differentiate"),
        ((np.sin, np.zeros(0)), {}, "nothing to differentiate"),
        ((np.argmax, [1.0, 2.0]), {}, "nothing to differentiate"),
        ((lambda x: None, 1.0), {}, "nothing to differentiate"),
        ((np.sin, 1.0), {"order": 0}, "`order`"),
        ((lambda x: x * np.random.default_rng().random(), 1.0), {}, "two results"),
        ((np.sin, [1.0, 2.0]), {"gradient": np.cos}, "one number"),
        ((np.sin, 1.0), {"gradient": np.cos, "order": 2}, "must be 1"),
        ((np.sin, 1.0), {"gradient": lambda x: None}, "must return"),
    ],
)
def test_bad_input(args, options, cause):
    with pytest.raises(ValueError, match=cause):
        gradcheck(*args, **options)


def test_a_function_that_ignores_its_arguments_does_not_pass():
    layer = tb.nn.Linear(2, 2)
    with pytest.raises(Inconclusive, match="nothing to differentiate"):
        gradcheck(lambda weight: layer(np.ones(2)), layer.weight)


def test_assignment_into_a_large_array():
    def f(x, op):
        h = x * 1
        h[0] = 0
        return op(tb.checkpoint(np.sin)(h))

    assert gradcheck(f, np.ones(100), np.cos).inconclusive == 0
    assert "op `bad`" in message(f, np.ones(100), planted("flipped sign"))


def test_one_wrong_entry_of_a_large_array_is_found():
    x = np.random.default_rng(0).uniform(1, 2, (100, 100))
    slip = np.ones(x.shape)
    slip[37, 61] = 1.1
    assert "x[37, 61]: " in message(tb.op(np.square, lambda g, out, x: 2 * g * x * slip), x)


def test_the_textbook_network_is_checked_in_few_calls():
    calls = []

    def loss(y, target):
        calls.append(y.dtype)
        return F.half_sse_loss(y, target)

    assert gradcheck(*textbook_network(), loss=loss).right > 80
    assert len(calls) < 1000 and set(calls) == {np.dtype(np.float64)}


@pytest.mark.parametrize("activation", [np.tanh, planted("missing factor")])
def test_a_module_is_left_as_it_was(activation):
    tb.manual_seed(0)
    model = tb.nn.Sequential(tb.nn.Linear(2, 3), tb.nn.BatchNorm1d(3), activation, tb.nn.Dropout(0.3))
    x, labels = np.random.default_rng(0).normal(size=(4, 2)), np.array([0, 2, 1, 1])
    model[0].bias.requires_grad = False
    pending = model(x).sum()
    state, rng_state = model.state_dict(), tb.get_rng_state()
    if activation is np.tanh:
        assert gradcheck(model, x, labels, loss=F.cross_entropy, order=2).right > 24
        assert gradcheck(lambda _: F.cross_entropy(model(x), labels), model) == Report(12, 0)
    else:
        assert "op `bad`" in message(model, x, labels, loss=F.cross_entropy)
    for name, value in model.state_dict().items():
        np.testing.assert_array_equal(value, state[name], strict=True)
    np.testing.assert_array_equal(tb.get_rng_state(), rng_state)
    assert all(parameter.grad is None for parameter in model.parameters())
    pending.backward()
    assert model[0].weight.grad.dtype == np.float32


def hand_written(trap):
    """A loss and its backpropagation in plain NumPy, for a 3-3-3 network."""

    def forward(W, b, x):
        hidden = np.tanh(W[0] @ x + b[0])
        return [x, hidden, W[1] @ hidden + b[1]]

    def softmax(z):
        return np.exp(z) / np.exp(z).sum()

    def loss(W, b, x, t):
        y = forward(W, b, x)[-1]
        if trap == "no minus":
            return np.sum(t * np.log(softmax(y)))
        return np.sum((y - t) ** 2) / (1 if trap == "no half" else 2)

    def backprop(W, b, x, t):
        a = forward(W, b, x)
        delta = (softmax(a[2]) if trap == "no minus" else a[2]) - t
        dW, db = [np.zeros((3, 3))] * 2, [np.zeros(3)] * 2
        for n in [1] if trap == "stops early" else [1, 0]:
            dW[n] = np.tile((delta * a[n])[:, None], 3) if trap == "a_i" else np.outer(delta, a[n])
            db[n], delta = delta, (W[n].T @ delta) * (1 - a[n] ** 2)
        return dW, db

    rng = np.random.default_rng(0)
    return (
        backprop,
        loss,
        list(rng.normal(size=(2, 3, 3))),
        list(rng.normal(size=(2, 3))),
        oracles.X,
        np.eye(3)[0],
    )


@pytest.mark.parametrize(
    ("trap", "where", "hint"),
    [
        ("stops early", "W[0], b[0]", "the gradient is all zero"),
        ("no half", "W[0], W[1], b[0], b[1]", "off by a factor of 2"),
        ("no minus", "W[0], W[1], b[0], b[1]", "the sign is flipped"),
        ("a_i", "W[0], W[1]", "each row repeats one number"),
    ],
)
def test_traps_in_hand_written_backpropagation(trap, where, hint):
    backprop, *args = hand_written(trap)
    text = message(*args, gradient=backprop)
    assert text.startswith(f"Wrong gradient for {where}, order 1")
    assert text.count(f"hint: {hint}") == len(where.split())


def test_ways_to_return_hand_written_gradients():
    backprop, *args = hand_written(None)
    assert gradcheck(*args, gradient=backprop) == Report(24, 0)
    assert gradcheck(*args, gradient=lambda *a: backprop(*a)[0]) == Report(18, 0)
    assert gradcheck(*args, gradient=lambda *a: (None, backprop(*a)[1])) == Report(6, 0)
    assert (
        gradcheck(lambda p: p["a"] * p["b"], {"a": 2.0, "b": 3.0}, gradient=lambda p: {"b": 2, "a": 3}).right
        == 2
    )
    assert "(3, 2), not (2, 3)\n  hint: transposed" in message(np.sum, np.ones((2, 3)), gradient=np.transpose)


@pytest.mark.parametrize(
    "returned", [[2.0 * np.ones(2), None], ([2.0 * np.ones(2), None], None), [[2.0 * np.ones(2), None], 1.0]]
)
def test_a_none_inside_a_list_fails(returned):
    with pytest.raises(WrongGradient, match=r"W\[1\]: backward gave no gradient") as caught:
        gradcheck(lambda W, c: 2 * np.sum(W) + c, [np.ones(2), np.ones(2)], 1.0, gradient=lambda *_: returned)
    assert caught.value.arguments["W[0]"].verdict == "right"


def test_only_a_tuple_skips_and_the_report_says_what():
    assert "p['b']: backward gave no" in message(
        lambda p: p["a"] + p["b"], {"a": 1.0, "b": 1.0}, gradient=lambda p: {"a": 1.0, "b": None}
    )
    assert "b: backward gave no" in message(lambda a, b: a + b, 1.0, 1.0, gradient=lambda a, b: [1.0, None])
    report = gradcheck(lambda a, b, c: a + b + c, 1.0, 1.0, 1.0, gradient=lambda *_: (None, 1.0))
    assert repr(report) == "Report(right=1, inconclusive=0, skipped=['a', 'c'])"


def softmax_loss(x):
    p = np.exp(x - x.max())
    return -np.log(p[0] / p.sum())


def softmax_gradient(x):
    p = np.exp(x - x.max())
    return p / p.sum() - [1, 0]


@pytest.mark.parametrize("gradient", [softmax_gradient, None])
def test_overflow_and_underflow_are_no_evidence(gradient):
    with pytest.raises(Inconclusive):
        gradcheck(softmax_loss, [0.0, 1000.0], gradient=gradient)
    verdicts = {verdict(softmax_loss, np.array([0.0, x]), gradient=gradient) for x in range(700, 750, 2)}
    assert verdicts == {"right", "inconclusive"}


def verdict(*args, **options):
    try:
        found = gradcheck(*args, **options)
    except (WrongGradient, Inconclusive) as failure:
        found = failure
    return next(iter(found.arguments.values())).verdict


def test_a_probability_that_is_rounded_near_1_is_no_evidence():
    def f(w):
        return -np.log(1 - 1 / (1 + np.exp(-w[0] - 0.3 * w[1]))) + np.sin(w[1])

    def gradient(w):
        return np.array([1, 0.3]) / (1 + np.exp(-w[0] - 0.3 * w[1])) + [0, np.cos(w[1])]

    points = [np.array([x, 1]) for x in np.arange(20, 37, 0.5)]
    assert {verdict(f, w, gradient=gradient) for w in points} == {"right", "inconclusive"}
    assert verdict(f, np.array([35.0, 1.0]), gradient=lambda w: 2 * gradient(w)) == "wrong"


@pytest.mark.parametrize("x", [0.0, 1.0, 3.0, 100.0])
def test_a_large_offset_does_not_drown_the_slope(x):
    assert gradcheck(lambda x: 1e9 + np.sin(x), x, gradient=np.cos) == Report(1, 0)
    assert verdict(lambda x: 1e9 + np.sin(x), x, gradient=lambda x: 1.001 * np.cos(x)) != "right"


def test_the_batch_of_a_loss_is_its_last_argument():
    rng = np.random.default_rng(0)
    w, x, t = rng.normal(size=3), rng.normal(size=(5, 3)), rng.normal(size=5)
    text = message(
        lambda w, x, t: np.mean((x @ w - t) ** 2), w, x, t, gradient=lambda w, x, t: 2 * (x @ w - t) @ x
    )
    assert "too large by a factor of 5, the batch size" in text


def test_without_hypothesis():
    script = """
import sys; sys.modules["hypothesis"] = None
import tinygrad_bp as tb
print(tb.testing.gradcheck(tb.sigmoid, tb.testing.oracles.X).right)
for name in "check_gradients", "check_layer", "strategies":
    try: getattr(tb.testing, name)
    except ImportError as error: print(error)
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.startswith("3\n") and output.count('pip install "tinygrad_bp[testing]"') == 3


WRAPPERS = {
    "checkpoint": tb.checkpoint,
    "jit": tb.jit,
    "method": lambda model: tb.checkpoint(model.forward),
    "inside": lambda model: tb.nn.Sequential(tb.checkpoint(model)),
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_a_wrapped_model_has_its_parameters_checked(wrap):
    model, x = tb.nn.MLP([2, 3, 1], "tanh"), np.array([[0.5, -1.0]])
    before = model.state_dict()
    assert gradcheck(wrap(model), x) == Report(2 + 13, 0)  # the inputs and the parameters
    assert gradcheck(wrap(model), x, order=2) == gradcheck(model, x, order=2)
    np.testing.assert_equal(model.state_dict(), before)


@pytest.mark.parametrize("wrap", [tb.checkpoint, tb.jit])
def test_a_wrapped_model_takes_a_loss_and_can_be_an_argument(wrap):
    model, x = wrap(tb.nn.MLP([2, 3, 1], "tanh")), np.array([[0.5, -1.0]])
    assert gradcheck(model, x, np.ones((1, 1)), loss=F.mse_loss) == Report(13, 0)
    assert gradcheck(lambda m: m(x), model) == Report(13, 0)
    faulty = tb.nn.Sequential(tb.nn.Linear(2, 2), planted("missing factor"))
    assert "Wrong gradient" in message(wrap(faulty), np.array([[1, 2]]))
