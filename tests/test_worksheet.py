"""Worksheets, against the hand derivations and a calculator."""

import math
import os
import re
import shutil
import subprocess
from functools import partial

import numpy as np
import pytest
from test_viz_network import reference, worked_out

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F
from tinygrad_bp.testing.oracles import B1, B2, TARGET, W1, W2, X, per_layer, per_neuron

KEYS = {"exp": math.exp, "ln": math.log, "tanh": math.tanh, "step": lambda net: net > 0}


def calculator(text):
    for written, python in ("−", "-"), ("×", "*"), ("²", "**2"), (")(", ")*("), ("½", "0.5"):
        text = text.replace(written, python)
    return eval(text, dict(KEYS))


def lines(sheet):
    """The sides of each worked line, by the name on its left."""
    rows = re.findall("^- (.*)", str(sheet).partition("## Forward")[2], re.M)
    return {name: sides for name, *sides in (row.split(" = ") for row in rows)}


def results(sheet, pattern):
    return [calculator(sides[-1]) for name, sides in sorted(lines(sheet).items()) if re.match(pattern, name)]


def last_digit(value, digits):
    return 10.0 ** (math.floor(math.log10(abs(value))) + 1 - digits) if value else 0


def test_the_worked_example_is_derivation_a():
    sheet = tb.worksheet(reference(), X, TARGET, lr=0.5, digits=10)
    expected = per_neuron(X, TARGET, [W1, W2], [B1, B2], lr=0.5)
    for pattern, values in {
        "net": [*expected.net.values()],
        "a": [*expected.a.values()][3:],
        "E": [expected.loss],
        "δ": [*expected.delta.values()],
        "w": np.concatenate(expected.new_weights, axis=None),
        "b": np.concatenate(expected.new_biases),
    }.items():
        assert results(sheet, pattern) == pytest.approx(values, rel=1e-9)
    assert lines(sheet)["δ₄"][0] == "a₄(1 − a₄)(w₈₄δ₈ + w₉₄δ₉)"


def by_hand(y, t):
    return -np.sum(t * np.log(y))


@pytest.mark.parametrize(
    "output, loss, oracle, reduction, formula",
    [
        (None, F.cross_entropy, "cross_entropy", "sum", "t₈ − y₈"),
        ("softmax", by_hand, "cross_entropy", "sum", "t₈ − y₈"),
        ("sigmoid", F.binary_cross_entropy, "binary_cross_entropy", "mean", "½(t₈ − y₈)"),
        (None, partial(F.binary_cross_entropy_with_logits, reduction="sum"),
         "binary_cross_entropy", "sum", "t₈ − y₈"),
        ("tanh", partial(F.mse_loss, reduction="sum"), "mse", "sum", "(1 − a₈²)2(t₈ − a₈)"),
    ],
)  # fmt: skip
def test_other_losses_are_derivation_b(output, loss, oracle, reduction, formula):
    sheet = tb.worksheet(reference("tanh", output), X, TARGET, loss=loss, digits=10)
    expected = per_layer(X, TARGET, [W1, W2], [B1, B2], activation="tanh", loss=oracle, reduction=reduction)
    assert results(sheet, "δ") == pytest.approx(-np.concatenate(expected.delta), rel=1e-9)
    assert results(sheet, "E") == pytest.approx([expected.loss], rel=1e-9)
    assert lines(sheet)["δ₈"][0] == formula


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu", "silu", "softmax"])
@pytest.mark.parametrize(
    "output, loss",
    [
        (None, F.cross_entropy),
        ("sigmoid", F.binary_cross_entropy),
        ("softmax", F.mse_loss),
        ("tanh", F.half_sse_loss),
    ],
)
def test_each_line_checks_on_a_calculator(activation, output, loss):
    for digits, scale in (3, 1), (4, 5), (8, 1):
        model = tb.nn.MLP([2, 4, 3], activation, output)
        sheet = tb.worksheet(model, [scale, -0.7], [0.0, 1.0, 0.0], lr=0.3, loss=loss, digits=digits)
        for *_, numbers, result in (sides for sides in lines(sheet).values() if len(sides) == 3):
            value = calculator(result)
            assert abs(calculator(numbers) - value) <= 1.5 * last_digit(value, digits), numbers


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sum_that_is_zero_on_paper_is_zero(dtype):
    weights = np.array([[0.1, 0.2, -0.3]], dtype)
    found = lines(tb.worksheet(lambda x: np.tanh(weights @ x), [1, 1, 1], [1]))
    assert found["net₄"][1:] == ["(0.1)(1) + (0.2)(1) + (−0.3)(1)", "0"]
    assert found["a₄"][1:] == ["tanh(0)", "0"]


def test_focus_checks_on_a_calculator_too():
    for _ in range(5):
        model = tb.nn.MLP([3, 4, 2], "sigmoid", "sigmoid")
        for focus in range(4, 10):
            arithmetic, stated = worked_out(tb.draw_network(model, X, TARGET, focus))
            assert abs(arithmetic - stated) <= 1.5 * last_digit(stated, 3)


@pytest.mark.parametrize("flags", [(True, False), (np.True_, np.False_)])
def test_the_exercise_gives_nothing_away(flags):
    solved, exercise = (tb.worksheet(reference(), X, TARGET, lr=0.5, answers=a) for a in flags)
    assert str(exercise).partition("## Forward")[0] == str(solved).partition("## Forward")[0]
    assert lines(exercise) == {name: [sides[0], "…………"] for name, sides in lines(solved).items()}


def test_html_needs_no_network(tmp_path):
    sheet = tb.worksheet(reference(), X, TARGET)
    page = sheet.save(tmp_path / "sheet.html").read_text(encoding="utf-8")
    assert sheet._repr_html_() in page and "δ<sub>4</sub>" in page and not re.search("src=|href=|url", page)
    assert sheet.save(tmp_path / "sheet.md").read_text(encoding="utf-8") == str(sheet)


def test_tex_compiles(tmp_path):
    if not shutil.which("pdflatex") and not os.environ.get("TINYGRAD_BP_REQUIRE_ALL"):
        pytest.skip("no pdflatex on PATH")
    mixed = tb.nn.Sequential(tb.nn.MLP([3, 8, 3], "silu", "relu"), tb.nn.MLP([3, 3, 2], "tanh", "softmax"))
    for sheet in (
        tb.worksheet(mixed, 1e-6 * X, TARGET, lr=0.5, loss=lambda y, t: np.sum((y - t) ** 4)),
        tb.worksheet(reference(), X, TARGET, loss=F.binary_cross_entropy, answers=False),
    ):
        assert sheet.save(tmp_path / "sheet.tex").read_bytes().isascii()
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "sheet.tex"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert run.returncode == 0 and "Overfull" not in run.stdout, run.stdout


def test_bad_arguments():
    with pytest.raises(ValueError, match="784-100-10 network, with 79,400 weights, is too large"):
        tb.worksheet(tb.nn.MLP([784, 100, 10]), np.ones(784), np.ones(10))
    for name, value in ("digits", 0), ("lr", "fast"), ("lr", math.nan):
        with pytest.raises(ValueError, match=name):
            tb.worksheet(reference(), X, TARGET, **{name: value})
    layer = tb.nn.Linear(3, 3)
    with pytest.raises(ValueError, match="share their weights"):
        tb.worksheet(tb.nn.Sequential(layer, layer), X, X, lr=0.1)
