"""The graph, the backward pass and the formats. Assertions read the rendered SVG, as a user would."""

import re
import shutil
import sys
from base64 import b64decode
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F
from tinygrad_bp.testing import oracles
from tinygrad_bp.training import History
from tinygrad_bp.viz import GraphvizMissing
from tinygrad_bp.viz.style import ALARM, FILLS, aligned_numbers

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD_NAMES = [
    "w\\",
    "<lambda>",
    "a&lt;b",
    "fc:w",
    '"q"',
    "权重",
    "\\N",
    "a]]>b",
    "</svg><script>x</script>",
]


def leaf(value, name=None):
    return tb.Tensor(value, requires_grad=True, name=name)


def groups(picture, kind):
    svg = ElementTree.fromstring(picture._repr_mimebundle_()["image/svg+xml"])
    return [g for g in svg.iter(f"{SVG}g") if kind in g.get("class", "").split()]


def cards(picture):
    """The text on each card, by the card's name."""
    texts = [[text.text for text in g.iter(f"{SVG}text")] for g in groups(picture, "node")]
    return {words[0]: " ".join(" ".join(words).split()) for words in texts}


def numbers_after(label, card):
    return [float(word.replace("−", "-")) for word in card.split(f" {label} ")[1].split()]


def reference_loss():
    W1, b1 = leaf(oracles.W1, "W1"), leaf(oracles.B1, "b1")
    W2, b2 = leaf(oracles.W2, "W2"), leaf(oracles.B2, "b2")
    z1 = (W1 @ tb.Tensor(oracles.X, name="x") + b1).named("z1")
    z2 = (W2 @ tb.sigmoid(z1).named("a") + b2).named("z2")
    return (0.5 * np.sum((tb.Tensor(oracles.TARGET, name="t") - tb.sigmoid(z2).named("y")) ** 2)).named("E")


def recurrent_loss():
    """h3 = w³ h0 at w = 2 and h0 = 5, so each step adds w² h0 = 20 to w's gradient."""
    w, h = leaf(2.0, "w"), tb.Tensor(5.0, name="h0")
    for i in (1, 2, 3):
        h = (w * h).named(f"h{i}")
    return w, h


# draw


def test_cards_show_the_hand_derivation():
    E = reference_loss()
    assert "grad" not in "".join(cards(tb.draw(E)).values())
    E.backward()
    shown = cards(tb.draw(E))
    expected = oracles.per_layer(
        oracles.X, oracles.TARGET, [oracles.W1, oracles.W2], [oracles.B1, oracles.B2]
    )
    assert set(shown) == {"W1", "x", "b1", "z1", "a", "W2", "b2", "z2", "y", "t", "E"}
    assert shown["z1"].startswith("z1 = W1 @ x + b1 (4,) value −0.250 −0.850 0.700 −0.700 grad")
    assert shown["E"] == "E = 0.5 * sum((t - y) ** 2) scalar value 0.176 grad 1.00"
    assert numbers_after("grad", shown["W1"]) == pytest.approx(expected.weight_grads[0].ravel(), abs=5e-5)
    assert all(fill in tb.draw(E).dot.split("n0 [")[1] for fill in FILLS.values())
    assert tb.draw(E).dot.count("style=dashed") == 2  # from x and from t
    assert len(cards(tb.draw(E, fold=False))) == 11 + 5


def test_same_graph_same_dot_and_nothing_changes():
    assert tb.draw(reference_loss()).dot == tb.draw(reference_loss()).dot
    assert tb.draw_backward(reference_loss()).dot == tb.draw_backward(reference_loss()).dot
    w, h = recurrent_loss()
    before = tb.draw(h).dot
    tb.draw_backward(h)
    assert (w.grad, h.grad, tb.draw(h).dot) == (None, None, before)
    h.backward()
    assert w.grad == 60


def test_a_new_graph_hides_the_gradients_of_an_old_one():
    w, h = recurrent_loss()
    h.backward()
    assert cards(tb.draw(w * 3))["w"] == "w scalar value 2.00"


@pytest.mark.parametrize(
    "formula",
    [
        "a - (b - a)", "a - b - a", "(a + b) * a", "a / (b * a)", "(a ** b) ** a", "a ** b ** a", "(-a) ** 2",
        "-(a + b)", "a ** -2", "(a @ b).T", "(a + b)[0, 1:]", "a[::2, None, ...]", "a[[0, 0]]",
        "sum(a, axis=0, keepdims=True)",
    ],
)  # fmt: skip
def test_a_folded_expression_reads_as_it_was_written(formula):
    out = eval(formula, {"a": leaf(np.ones((2, 2)), "a"), "b": leaf(np.ones((2, 2)), "b"), "sum": np.sum})
    assert cards(tb.draw(out.named("out")))["out"].startswith(f"out = {formula} (")


def test_a_model_names_its_parameters_also_after_an_update():
    model = tb.nn.MLP([3, 4, 2], "tanh")
    vector, batch = model(tb.Tensor(np.ones(3), name="x")), model(tb.Tensor(np.ones((5, 3)), name="X"))
    vector.sum().backward()
    tb.optim.SGD(model.parameters(), lr=0.1).step()
    assert cards(tb.draw(vector.named("y"), model))["t1"].startswith("t1 = tanh(0.weight @ x + 0.bias)")
    assert cards(tb.draw(batch, model))["t1"].startswith("t1 = X @ 0.weight.T + 0.bias")


@pytest.mark.parametrize("retain", [False, True])
def test_large_tensors_show_a_summary_until_they_are_released(retain):
    loss = (3 * leaf(np.arange(101.0), "w")).sum()
    summary = "w (101,) value mean 50 std 29.2 min 0 max 100"
    assert cards(tb.draw(loss))["w"] == summary
    loss.backward(retain_graph=retain)
    assert cards(tb.draw(loss))["w"] == (f"{summary} grad mean 3 std 0 min 3 max 3" if retain else "w (101,)")


def test_nan_and_infinity_stand_out():
    small = tb.draw(tb.Tensor([1, np.nan, -np.inf], name="s"))
    large = tb.draw(tb.Tensor([np.nan] * 2 + [np.inf] + [1e300] * 99, name="l"))
    assert cards(small)["s"] == "s (3,) value 1.00 NaN −∞"
    assert cards(large)["l"].endswith("mean 1e300 std 0 min 1e300 max 1e300 2 × NaN 1 × ∞")
    assert small.dot.count(ALARM) == large.dot.count(ALARM) == 2


def test_only_zero_reads_as_zero():
    assert aligned_numbers([1.0, -2e-9, -0.0]) == ["1.00", "−2e−9", "0.00"]
    assert aligned_numbers([1.5e-7, 0.0]) == ["1.50e−7", "0"]


@pytest.mark.parametrize(
    "data", [np.zeros((0, 3)), True, np.arange(24).reshape(2, 12), np.ones((2, 2, 2), "f2")]
)
def test_any_array_shows_each_of_its_entries(data):
    words = cards(tb.draw(tb.Tensor(data, name="d")))["d"].partition("value")[2].split()
    assert [float(word) for word in words] == np.ravel(data).tolist()


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_stay_text(name):
    out = tb.op(np.negative, lambda g, out, x: -g, name=name)(leaf(1.0, name)).named("out")
    for picture in tb.draw(out), tb.draw_backward(out).frames[0]:
        assert cards(picture)[name].startswith(f"{name} scalar")
        assert cards(picture)["out"].startswith(f"out = {name}({name})")


def test_control_characters_are_spelt_out():
    assert list(cards(tb.draw(leaf(1.0, "a\n\0")))) == ["a\\n\\x00"]


def test_same_operand_twice():
    x = leaf(3.0, "x")
    picture = tb.draw(x * x)
    assert (len(groups(picture, "node")), len(groups(picture, "edge"))) == (2, 2)


def test_huge_graphs_give_bounded_pictures():
    x = h = leaf(1.0, "x")
    for _ in range(30_000):
        h = h + 1
    shown = cards(tb.draw(h))
    assert len(shown) == 101 and "29,900 earlier steps left out" in shown
    assert "29,960 earlier steps left out" in tb.draw_backward(h).dot
    assert len(tb.draw(np.stack([x] * 5000)).dot) < 5000
    assert "4,901 inputs left out" in cards(tb.draw(np.stack([leaf(1.0) for _ in range(5000)])))


def test_several_outputs_share_one_picture():
    x = leaf(1.23456, "x")
    h = (2 * x).named("h")
    outputs = [np.sin(h).named("s"), h, (h * h).named("q"), x, tb.Tensor(1.0, name="k")]
    shown = cards(tb.draw(outputs, digits=5))
    assert set(shown) == {"s", "h", "q", "x", "k"} and shown["h"] == "h = 2 * x scalar value 2.4691"
    outputs[2].backward()
    assert numbers_after("grad", cards(tb.draw(outputs, digits=5))["x"]) == [9.8765]


def test_left_to_right():
    texts = [g.find(f"{SVG}text") for g in groups(tb.draw(recurrent_loss()[1], direction="LR"), "node")]
    across = {text.text: float(text.get("x")) for text in texts}
    assert across["h0"] + 100 < across["h1"] < across["h2"] - 100


class Residual(tb.nn.Module):
    def __init__(self):
        self.norm, self.mix = tb.nn.LayerNorm(3), tb.nn.Linear(3, 3)

    def forward(self, x):
        x = x + np.tanh(self.norm(x))
        return x + self.mix(x)


def test_depth_folds_each_call_of_a_module():
    def formulas(out, model, depth):
        texts = cards(tb.draw(out, model, depth=depth)).values()
        return {text.split(" (3,)")[0] for text in texts if " = " in text}

    model, x = tb.nn.Sequential(Residual(), Residual()), tb.Tensor([1.0, 2, 4], name="x")
    assert formulas(model(x), model, 1) == {"t1 = model.0(x)", "output = model.1(t1)"}
    assert formulas(model[0](model[0](x)), model, 1) == {"t1 = model.0(x)", "output = model.0(t1)"}
    assert formulas(model[0](x), model, 2) == {
        "t1 = model.0.norm(x)", "t2 = tanh(t1)", "t3 = x + t2", "t4 = model.0.mix(t3)", "output = t3 + t4",
    }  # fmt: skip


def test_a_history_plots_its_curves(tmp_path):
    loss, accuracy = History([3.0, 2.0, 1.5], [0.5, 0.75]).plot(tmp_path / "curves.png")
    assert loss.lines[0].get_xydata().tolist() == [[1, 3], [2, 2], [3, 1.5]]
    assert accuracy.lines[0].get_xydata().tolist() == [[2, 0.5], [3, 0.75]]
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="first epoch"):
        History().plot()


def test_bad_arguments():
    for name, value in ("digits", 0), ("digits", 2.5), ("direction", "up"), ("depth", 1):
        with pytest.raises(ValueError, match=name):
            tb.draw(leaf(1.0), **{name: value})
    with pytest.raises(ValueError, match="empty"):
        tb.draw([])
    with pytest.raises(TypeError, match="Tensor.*ndarray"):
        tb.draw(np.ones(3))
    with pytest.raises(ValueError, match="max_cards"):
        tb.draw(leaf(1.0), max_cards=0)
    with pytest.raises(ValueError, match=r"shape \(2,\) needs `grad`"):
        tb.draw_backward(leaf([1, 2]) * 2)


# draw_backward


@pytest.mark.parametrize("after_backward", [False, True])
def test_frames_show_the_gradients_known_so_far(after_backward):
    _, h = recurrent_loss()
    if after_backward:
        h.backward()
    frames = tb.draw_backward(h).frames
    shown = [cards(frame) for frame in frames]
    assert [each["w"].split("2.00 ")[1] for each in shown] == ["so far 20.00", "so far 40.00", "grad 60.00"]
    assert [each["h1"].split("10.00 ")[1] for each in shown] == ["not yet", "grad 4.00", "grad 4.00"]
    assert [groups(frame, "active")[0].find(f"{SVG}text").text for frame in frames] == ["h3", "h2", "h1"]


def test_frames_share_one_layout():
    w, h = leaf(np.eye(2) / 900, "权重"), leaf(np.ones((2, 40)), "a long name")
    for i in range(3):
        h = np.tanh(w @ h).named(f"h{i}")
    for loss in reference_loss(), h.sum():
        outlines = {
            tuple(
                g.find(f"{SVG}polygon").get("points") for g in groups(frame, "graph") + groups(frame, "node")
            )
            for frame in tb.draw_backward(loss).frames
        }
        assert len(outlines) == 1


def test_frames_drop_discarded_nan():
    x = leaf([-9, 0, 4], "x")
    with np.errstate(invalid="ignore"):
        loss = np.where(x > 1, np.sqrt(x), 3 * x).sum()
    frames = [cards(frame)["x"] for frame in tb.draw_backward(loss).frames]
    assert numbers_after("grad", frames[-1]) == [3, 3, 0.25]
    assert "NaN" not in "".join(frames)


def test_frames_of_a_released_graph_show_what_was_kept():
    w = leaf(2.0, "w")
    for loss in F.mse_loss(w * np.ones(100), np.zeros(100)), tb.checkpoint(np.square)(w):
        loss.backward()
        last = tb.draw_backward(loss).frames[-1]
        assert cards(last)["w"].endswith("grad 4.00")
        assert "released" in last.dot


# Formats


@pytest.mark.parametrize(
    "suffix, start", [("svg", b"<?xml"), ("PNG", b"\x89PNG"), ("pdf", b"%PDF"), ("dot", b"digraph")]
)
def test_save(tmp_path, suffix, start):
    _, h = recurrent_loss()
    for picture in tb.draw(h), tb.draw_backward(h), tb.draw_network(tb.nn.Linear(1, 1), [1], [0]):
        assert picture.save(str(tmp_path / f"图.{suffix}")).read_bytes().startswith(start)
    with pytest.raises(ValueError, match=re.escape(".svg, .png, .pdf, .dot")):
        tb.draw(h).save(tmp_path / "graph.html")


def test_dot_comes_first_where_it_exists(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda program: program)
    monkeypatch.setattr("graphviz.Digraph.pipe", lambda graph, format: f"{format} from dot".encode())
    monkeypatch.setitem(sys.modules, "pygraphviz", SimpleNamespace())
    shown = tb.draw(leaf(1.0))._repr_mimebundle_()
    assert (shown["image/svg+xml"], b64decode(shown["image/png"])) == ("svg from dot", b"png from dot")


def test_without_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    old = tmp_path / "old.svg"
    old.write_text("kept")
    for picture in tb.draw(reference_loss()), tb.draw_backward(reference_loss()):
        assert picture.save(tmp_path / "graph.dot").read_text(encoding="utf-8") == picture.dot
        with pytest.raises(GraphvizMissing, match="pip install .pygraphviz.*apt install graphviz") as raised:
            picture.save(old)
        assert picture._repr_mimebundle_() == {"text/plain": str(raised.value)}
        assert raised.value._render_traceback_() == [str(raised.value)]
    assert old.read_text() == "kept"


def test_a_layer_is_one_card_unless_unfolded():
    nn = tb.nn
    model = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.Linear(3, 1))
    loss = model(tb.Tensor(np.arange(64.0).reshape(1, 1, 8, 8), name="images")).sum()
    for _ in range(2):
        dot = tb.draw(loss, model).dot
        assert "conv2d(images, 0.weight, 0.bias)" in dot and "t3 @ 3.weight.T + 3.bias" in dot
        assert "1.running_mean" in dot and "convolution" not in dot
        assert "convolution" in tb.draw(loss, model, fold=False).dot
        assert len(tb.draw_backward(loss, model).frames) == 5
        if model[0].weight.grad is None:  # the second round draws the released graph
            loss.backward()


@pytest.mark.parametrize(
    ("name", "written"),
    [
        *((name, f"({name})") for name in ["a+b", "a − b", "-a", "a/b", "a×b", "f(a)+f(b)"]),
        *((name, name) for name in ["h[t-1]", "f(g(a)+b)", "(a+b)", "0.weight", "δ₄"]),
    ],
)
def test_a_name_that_is_a_formula_gets_brackets(name, written):
    total = (leaf(1.0, "a") + leaf(2.0, "b")).named(name)
    assert cards(tb.draw((total * leaf(3.0, "c")).named("L")))["L"].startswith(f"L = {written} * c ")
    assert cards(tb.draw(np.sin(total).named("L")))["L"].startswith(f"L = sin({name}) ")


@pytest.mark.parametrize("wrap", [tb.jit, tb.checkpoint])
def test_a_wrapped_model_is_drawn_as_the_model(wrap):
    model, x = tb.nn.MLP([2, 3, 1], "tanh"), np.array([0.5, -1.0])
    loss = model(x).sum()
    assert tb.draw(loss, wrap(model)).dot == tb.draw(loss, model).dot
    assert tb.draw_backward(loss, wrap(model)).dot == tb.draw_backward(loss, model).dot
    assert tb.draw_network(wrap(model), x, [1]).dot == tb.draw_network(model, x, [1]).dot
    assert "0.weight" in cards(tb.draw(wrap(model)(x).sum(), wrap(model)))


def test_drawing_the_neurons_leaves_a_layer_in_a_closure_in_training_mode():
    layer = tb.nn.Linear(2, 1)
    tb.draw_network(tb.nn.Sequential(lambda x: layer(x)), [0.5, -1.0], [1])
    assert layer.training
