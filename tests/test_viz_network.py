"""The neuron view, against the hand derivations."""

import re
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F
from tinygrad_bp.testing.oracles import B1, B2, TARGET, W1, W2, X, per_layer, per_neuron

SVG = "{http://www.w3.org/2000/svg}"


def reference(activation="sigmoid", output="sigmoid"):
    model = tb.nn.MLP([3, 4, 2], activation, output, dtype=np.float64)
    model.load_state_dict({"0.weight": W1, "0.bias": B1, "2.weight": W2, "2.bias": B2})
    return model


def shown(picture, node, symbol):
    text = re.search(rf"\t{node} \[.*?>{symbol} = ([^<]+)<", picture.dot)[1]
    return float(text.replace("−", "-"))


def worked_out(picture):
    """The value of the caption's arithmetic, and the result that it states."""
    arithmetic, result = re.search(r"<td>= (.*?) = <font[^>]*><b>(.*?)</b>", picture.dot).groups()
    for written, python in ("−", "-"), ("×", "*"), ("²", "**2"), (")(", ")*("):
        arithmetic, result = arithmetic.replace(written, python), result.replace(written, python)
    return eval(arithmetic, {"step": lambda net: net > 0}), float(result)


def test_the_numbers_are_derivation_a():
    picture, expected = tb.draw_network(reference(), X, TARGET), per_neuron(X, TARGET, [W1, W2], [B1, B2])
    for j in range(4, 10):
        assert shown(picture, f"n{j}", "a") == pytest.approx(expected.a[j], rel=5e-3)
        assert shown(picture, f"n{j}", "δ") == pytest.approx(expected.delta[j], rel=5e-3)
    assert (shown(picture, "w4_3", "w₄₃"), shown(picture, "w9_6", "w₉₆")) == (0.4, -0.8)
    assert "E = ½ Σ (t − y)² = 0.1759" in picture.dot and "δ = −∂E/∂net" in picture.dot


def test_focus_writes_the_textbook_formula():
    dot = tb.draw_network(reference(), X, TARGET, focus=4).dot
    assert "δ₄ = a₄(1 − a₄)(w₈₄δ₈ + w₉₄δ₉)" in dot
    assert "0.438 × 0.562 × ((0.7)(0.107) + (−0.1)(−0.097))" in dot
    assert re.findall(r"\t(w\d_\d) ", dot) == ["w8_4", "w9_4"]


@pytest.mark.parametrize("activation", ["sigmoid", "tanh", "relu", "leaky_relu", "silu", "softmax", np.sin])
@pytest.mark.parametrize("has_output", [False, True])
def test_the_formula_suits_the_activation(activation, has_output):
    model = reference(activation, activation if has_output else None)
    for focus in range(4, 10):
        # A bias moves its neuron's net and nothing else, so differences in it give δ.
        bias, j = (model[0].bias, focus - 4) if focus < 8 else (model[2].bias, focus - 8)
        losses = []
        for step in 1e-6, -2e-6, 1e-6:
            bias.data[j] += step
            losses.append(0.5 * np.sum((TARGET - model(X).numpy()) ** 2))
        delta = (losses[1] - losses[0]) / 2e-6
        arithmetic, stated = worked_out(tb.draw_network(model, X, TARGET, focus))
        assert stated == pytest.approx(delta, rel=5e-3, abs=1e-9)
        assert arithmetic == pytest.approx(delta, rel=0.02, abs=1e-9)  # each factor has three digits


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
def test_the_formula_of_a_saturated_neuron_still_works_out(activation):
    arithmetic, stated = worked_out(tb.draw_network(reference(activation), 7 * X, TARGET, 6))
    assert arithmetic == pytest.approx(stated, rel=0.02)


def test_another_loss():
    picture = tb.draw_network(reference(output=None), X, 0, focus=8, loss=F.cross_entropy)
    expected = per_layer(X, TARGET, [W1, W2], [B1, B2], loss="cross_entropy")
    assert worked_out(picture) == pytest.approx([-expected.delta[1][0]] * 2, rel=5e-3)
    assert "E = −Σ t ln y" in picture.dot and "δ₈ = t₈ − y₈" in picture.dot
    dot = tb.draw_network(reference(output=None), X, TARGET, 9, loss=F.binary_cross_entropy_with_logits).dot
    assert "δ₉ = ½(t₉ − y₉)" in dot and "y = sigmoid(net)" in dot


def test_an_unknown_loss_keeps_its_name_and_repeats_no_number():
    def cubes(y, t):
        return np.sum((y - t) ** 3)

    dot = tb.draw_network(reference(output=None), X, TARGET, 8, loss=cubes).dot
    assert "E = cubes(y, t)" in dot and "δ₈ = −∂E/∂a₈" in dot and "<td>= <font" in dot


def test_hand_written_layers_and_a_batch_of_one():
    expected = tb.draw_network(reference(), X, TARGET).dot
    assert (
        tb.draw_network(lambda x: tb.sigmoid(B2 + tb.sigmoid(W1 @ x + B1) @ W2.T), X, TARGET).dot == expected
    )
    with tb.no_grad():
        assert tb.draw_network(reference().requires_grad_(False), X[None], TARGET[None]).dot == expected


def test_it_changes_nothing():
    model = tb.nn.Sequential(tb.nn.Linear(3, 4), tb.nn.BatchNorm1d(4), tb.nn.Dropout(), tb.nn.Linear(4, 2))
    state, rng_state = model.state_dict(), tb.get_rng_state()
    tb.draw_network(model, X[None], TARGET[None], focus=5)
    np.testing.assert_equal((model.state_dict(), tb.get_rng_state()), (state, rng_state))
    assert model.training and all(parameter.grad is None for parameter in model.parameters())


@pytest.mark.parametrize("sizes", [[3, 4, 2], [6, 6, 1, 1, 5], [784, 100, 100, 100, 10], [2] * 12])
def test_no_label_touches_another_or_a_neuron(sizes):
    tb.manual_seed(0)
    picture = tb.draw_network(tb.nn.MLP(sizes, "sigmoid"), np.ones(sizes[0]), np.ones(sizes[-1]))
    boxes = []
    for g in ElementTree.fromstring(picture._repr_mimebundle_()["image/svg+xml"]).iter(f"{SVG}g"):
        if g.get("class") == "node" and (circle := g.find(f"{SVG}ellipse")) is not None:
            x, y, r = (float(circle.get(key)) for key in ("cx", "cy", "rx"))
            boxes.append(np.array([[x - r, y - r], [x + r, y + r]]))
        elif g.get("class") == "node" and (outline := g.find(f"{SVG}polygon")) is not None:
            points = np.array([point.split(",") for point in outline.get("points").split()], float)
            boxes.append(np.array([points.min(0), points.max(0)]))
    assert 20 < len(boxes) < 80
    assert not any((a[0] < b[1]).all() and (b[0] < a[1]).all() for a, b in combinations(boxes, 2))


def test_a_large_network_says_what_it_left_out_and_shows_the_focus():
    dot = tb.draw_network(tb.nn.MLP([784, 100, 10]), np.ones(784), np.ones(10), focus=800).dot
    assert "885 neurons of this 784-100-10 network are left out" in dot and "\tn800 [" in dot
    assert "\tn3 [" in tb.draw_network(tb.nn.MLP([2] * 20), [1, 1], [1, 1], focus=3).dot


@pytest.mark.parametrize(
    "model, x, target, focus, message",
    [
        (reference(), X, TARGET, 2, "4 to 9, not 2"),
        (reference(), [X, X], [TARGET, TARGET], None, r"one sample.*\(2, 3\)"),
        (reference(), X, [1, 0, 0], None, r"\(2,\).*\(3,\)"),
        (tb.nn.Tanh(), X, X, None, "no Linear layer"),
        (lambda x: x + np.eye(3) @ x, X, X, None, "skips a layer"),
    ],
)
def test_bad_arguments(model, x, target, focus, message):
    with pytest.raises(ValueError, match=message):
        tb.draw_network(model, x, target, focus)
