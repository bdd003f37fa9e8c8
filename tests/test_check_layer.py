import math
import pickle

import numpy as np
import pytest
import submissions
from submissions import SUBMISSIONS, affine, affine_back, altered, relu

from tinygrad_bp.testing import Inconclusive, WrongGradient, check_layer

X, W, B = submissions.dense(np.random.default_rng(0))


def failure(*args, max_examples=0, **options):
    with pytest.raises(WrongGradient) as caught:
        check_layer(*args, max_examples=max_examples, **options)
    return caught.value


def verdicts(found):
    return {name: result.verdict for name, result in found.arguments.items()}


def submitted(name):
    forward, backward, examples, *_ = SUBMISSIONS[name]
    return forward, backward, *examples(np.random.default_rng(0))


@pytest.mark.parametrize("name", SUBMISSIONS)
def test_submissions(name):
    *_, wrong, refused = SUBMISSIONS[name]
    if refused:
        with pytest.raises(ValueError, match=refused):
            check_layer(*submitted(name))
    elif wrong:
        found = verdicts(error := failure(*submitted(name)))
        assert [name for name in found if found[name] not in ("right", "skipped")] == wrong.split()
        assert str(error).startswith(f"Wrong gradient for {', '.join(wrong.split())},")
        assert len(str(error).splitlines()) <= 20
    else:
        report = check_layer(*submitted(name), max_examples=3)  # and the tiny and huge points
        assert all(r.error < 1e-5 for r in report.arguments.values() if r.verdict != "skipped")


@pytest.mark.parametrize(
    ("name", "argument", "error", "hint"),
    [
        ("affine: db = dout", "b", math.inf, "sum over the axes"),
        ("affine: db left out", "b", math.inf, "return its gradient"),
        ("affine: db by mean", "b", 0.75, "too small by a factor of 4, the batch size"),
        ("softmax loss: not averaged", "x", 0.75, "too large by a factor of 4, the batch size"),
        ("softmax loss: sign", "x", 2, "the sign is flipped"),
        ("pooling: mean by one side", "x", 0.5, "try a larger batch"),
    ],
)
def test_a_grader_gets_fields_that_survive_pickling(name, argument, error, hint):
    result = pickle.loads(pickle.dumps(failure(*submitted(name)))).arguments[argument]
    assert (result.verdict, result.error) == ("wrong", pytest.approx(error)) and hint in result.hint


def test_credit_needs_more_than_the_point_where_another_argument_failed():
    def backward(dout, cache):
        dx, dw, _ = affine_back(dout, cache)
        return dx, np.clip(dw, -100, 100), None

    assert verdicts(failure(affine, backward, X, W, B)) == {"x": "right", "w": "right", "b": "wrong"}
    error = failure(affine, backward, X, W, B, max_examples=1)
    assert verdicts(error) == {"x": "right", "w": "wrong", "b": "wrong"}
    assert error.arguments["w"].finding.startswith("w[")


def test_underflow_neither_blames_a_right_argument_nor_excuses_a_wrong_one():
    def scaled(x, y, a):
        loss, cache = submissions.softmax_loss(x, y)
        return loss + a, cache

    x, y = np.array([[0, 1, 800.0]]), np.array([2])
    error = failure(scaled, lambda d, cache: (submissions.softmax_back_staged(d, cache), 2 * d), x, y, 1.0)
    assert verdicts(error) == {"x": "inconclusive", "a": "wrong"}

    def masked(x):
        p = np.exp(x + [0, 0, -1e9])
        return (p / p.sum(axis=1, keepdims=True),) * 2

    assert check_layer(masked, lambda d, p: p * (d - (d * p).sum(1, keepdims=True)), X, max_examples=0).right
    assert verdicts(failure(masked, lambda d, p: d * p * (1 - p), X)) == {"x": "wrong"}


def test_rounding_in_the_backward_pass_is_no_fault():
    def attention(q, k, v):
        scores = q @ k.T
        p = np.exp(scores - scores.max(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
        return p @ v, (q, k, v, p)

    def backward(dout, cache):
        q, k, v, p = cache
        dp = dout @ v.T
        dscores = p * (dp - (dp * p).sum(axis=1, keepdims=True))
        return dscores @ k, dscores.T @ q, p.T @ dout

    # Among the huge points that every search tries, equal keys make dq a sum that cancels.
    assert check_layer(attention, backward, X[:2], X, X[:, :2], max_examples=1).right > 26


def test_a_fault_that_the_examples_hide_is_found_and_shrunk():
    text = str(failure(relu, lambda dout, x: dout, np.ones(1), max_examples=100))
    assert "the examples pass" in text and "smallest case: x=[-1.]\n" in text


@pytest.mark.parametrize("kept", [slice(3), slice(1, 3)])
def test_a_skipped_argument_may_keep_its_place_or_not(kept):
    backward = altered(affine_back, 0, lambda *_: None)
    report = check_layer(affine, lambda *args: backward(*args)[kept], X, W, B, skip="x", max_examples=0)
    assert report.skipped == ["x"] and verdicts(report) == {"w": "right", "b": "right", "x": "skipped"}


def test_options_and_nested_arguments():
    def forward(x, stride, params, *, slope, mode):
        assert (stride, slope, mode, params["eps"]) == (2, 0.1, "train", 1e-5)
        return slope * x * params["w"], (x, params["w"])

    def check(backward):
        params = {"w": X + 1, "eps": 1e-5}
        return check_layer(forward, backward, X, 2, params, slope=0.1, mode="train", max_examples=1)

    assert check(lambda d, c: (0.1 * d * c[1], {"w": 0.1 * d * c[0]})).right > 24
    assert check(lambda d, c: (0.1 * d * c[1], None, {"w": 0.1 * d * c[0]}, None)).right > 24
    with pytest.raises(WrongGradient, match=r"params\['w'\]: backward gave no gradient"):
        check(lambda d, c: (0.1 * d * c[1], {}))


def test_running_statistics_among_options_are_neither_checked_nor_changed():
    def forward(x, options):
        options["mean"] += x.mean(axis=0)
        return 2 * x, None

    options = {"mode": "train", "mean": np.zeros(3)}
    report = check_layer(forward, lambda dout, _: 2 * dout, X, options, max_examples=0)
    assert report.skipped == ["options['mean']"] and not options["mean"].any()


def test_the_gradient_of_one_list_may_be_bare():
    for backward in (lambda d, _: [d, -d], lambda d, _: ([d, -d],)):
        assert check_layer(lambda xs: (xs[0] - xs[1], None), backward, [B, B], max_examples=0).right == 4


def test_a_layer_that_does_nothing_or_is_never_smooth_does_not_pass():
    with pytest.raises(Inconclusive, match="unfinished") as caught:
        check_layer(lambda x: (0 * x, None), lambda dout, _: 0 * dout, X, max_examples=1)
    assert verdicts(caught.value) == {"x": "inconclusive"}
    with pytest.raises(Inconclusive, match="conclusive for b"):
        check_layer(lambda a, b: (a + abs(b), None), lambda d, _: (d, d), 1.0, 0.0, max_examples=0)


@pytest.mark.parametrize(
    ("args", "options", "cause"),
    [
        ((np.tanh, np.multiply, X), {}, "must return `out, cache`"),
        ((lambda x: (None, x), np.multiply, X), {}, "unfinished"),
        ((relu, lambda dout, x: dout * np.random.default_rng().random(), X), {}, "backward gave two results"),
        ((affine, affine_back, X, W, np.array([1, 2])), {}, "returned 3 gradients"),
        ((affine, affine_back, X, W), {"b": B}, "returned 3 gradients"),
        ((affine, affine_back, X, W, B), {"skip": "db"}, "cannot skip 'db'"),
        ((relu, np.multiply, X), {"skip": "x"}, "nothing to differentiate"),
        ((relu, np.multiply, X), {"max_examples": -1}, "max_examples"),
        ((relu, X), {}, "two functions"),
    ],
)
def test_bad_input(args, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        check_layer(*args, **options)


def test_the_upstream_gradient_is_shown_if_ones_would_hide_the_fault():
    error = failure(relu, lambda dout, x: np.ones(1), np.ones(1))
    numerical = float(error.arguments["x"].finding.split()[5])
    assert f"upstream gradient: [{numerical:.6g}]" in str(error)
    assert "only if the upstream gradient is all ones" in error.arguments["x"].hint


def test_long_arrays_are_summarised():
    text = str(failure(relu, lambda dout, x: -dout, np.linspace(1, 2, 600).reshape(20, 30)))
    assert "x=<shape (20, 30), from 1 to 2>" in text and len(text) < 300


SCRIPT = """
import numpy
import submissions as layers
from tinygrad_bp.testing import WrongGradient, check_layer

def leaky(x, m, slope):
    return numpy.where(x > 0, x, slope * x), x

def run():
    try:
        {}
    except WrongGradient as error:
        return str(error)
"""


@pytest.mark.parametrize(
    "call",
    [
        "check_layer(layers.relu, lambda dout, x: dout, numpy.ones(2), max_examples=5)",
        "check_layer(leaky, numpy.multiply, [2.0], [numpy.nan], slope=0.1, skip='m', seed=3, max_examples=0)",
    ],
)
def test_the_reproduction_runs_when_pasted(call, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT.format(call))
    scope = {}
    exec(compile(script.read_text(), str(script), "exec"), scope)
    text = scope["run"]()
    with pytest.raises(WrongGradient) as again:
        exec(text.partition("reproduce: ")[2], scope)
    assert str(again.value).splitlines()[:2] == text.splitlines()[:2]


@pytest.mark.parametrize(
    ("forward", "backward"),
    [(relu, lambda dout, x: -dout), (relu, lambda dout, x: x.oops), (lambda x: x.oops, np.multiply)],
)
def test_pytest_shows_only_the_users_lines(forward, backward):
    with pytest.raises((WrongGradient, AttributeError)) as caught:
        check_layer(forward, backward, 1.0, max_examples=0)
    shown = [line for line in str(caught.getrepr(style="short")).splitlines() if ": in " in line]
    assert shown and all("test_check_layer.py" in line for line in shown)
