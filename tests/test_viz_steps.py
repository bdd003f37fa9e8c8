"""The step page: its formulas and numbers against independent ones, and its layout in a browser."""

import math
import os
import re
import shutil
from html import unescape

import numpy as np
import pytest
from test_viz import AWKWARD_NAMES, cards, leaf, recurrent_loss, reference_loss

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F
from tinygrad_bp.testing.oracles import B1, B2, TARGET, W1, W2, X, per_layer


def workings(steps):
    """Each formula on the page, with a dict of rows for each entry that the reader can choose."""
    found = {}
    for section in re.findall("<section>(.*?)</section>", steps._render("html").decode()):
        section = re.sub("</?span>", "", section)
        lists = re.findall("<dl.*?</dl>", section)
        rows = [dict(re.findall("<dt>(.*?)</dt><dd>(.*?)</dd>", each)) for each in lists]
        found[unescape(re.search("<h2>(.*?)</h2>", section)[1])] = rows
    return found


def calculated(text):
    text = re.sub(r" from [\d,]+ smaller terms", "", unescape(text))
    return eval(text.replace("−", "-").replace("×", "*"), {"np": np})


def test_the_formulas_run_and_give_the_hand_derivation():
    expected = per_layer(X, TARGET, [W1, W2], [B1, B2])
    names = {"np": np, "dE": 1.0, "x": X, "t": TARGET, "W2": W2, "a": expected.a[0], "y": expected.a[1]}
    found = workings(tb.draw_backward(reference_loss(), digits=8))
    assert {"dz2 = dy * y * (1 - y)", "da = W2.T @ dz2"} < found.keys()
    for formula, entries in found.items():
        exec(formula, names)
        for rows, value in zip(entries, names[formula.split()[0]].ravel(), strict=True):
            sides = [*rows["share"].split(" = "), rows.get("numbers", str(value))]
            assert [calculated(side) for side in sides] == pytest.approx([value] * 3, rel=1e-6)
    np.testing.assert_allclose(names["dW1"], expected.weight_grads[0], rtol=1e-12)
    np.testing.assert_allclose(names["db2"], expected.bias_grads[1], rtol=1e-12)


def test_a_saved_frame_carries_the_working():
    dot = unescape(tb.draw_backward(reference_loss()).frames[1].dot)
    assert "dz2 = dy * y * (1 - y)" in dot and "∂y[0]/∂z2[0] = 0.246" in dot
    assert "(−0.435) × 0.246 = −0.107" in dot


def test_shares_add_where_paths_meet():
    found = workings(tb.draw_backward(recurrent_loss()[1]))
    assert "total" not in found["dw = dh3 * h2"][0]
    assert found["dw += dh1 * h0"][0]["total"] == "old 40 + share 20 = new 60"


def test_an_entry_of_a_large_product():
    rng = np.random.default_rng(0)
    x, t, w = rng.normal(size=(50, 30)), rng.normal(size=(50, 20)), rng.normal(size=(20, 30))
    expected = per_layer(x, t, [w], [np.zeros(20)], activation="identity").weight_grads[0]
    loss = F.half_sse_loss(F.linear(tb.Tensor(x, name="x"), leaf(w, "w")).named("z"), t)
    entries = workings(tb.draw_backward(loss, digits=8))["dw = dz.T @ x"]
    assert len(entries) >= 8
    for rows in entries:
        row, j, i, local = re.match(
            r"∂z\[(\d+), (\d+)\]/∂w\[\2, (\d+)\] = ([^,]+)", rows["local derivative"]
        ).groups()
        assert calculated(local) == pytest.approx(x[int(row), int(i)])
        sides = [calculated(side) for side in rows["share"].split(" = ")]
        assert sides == pytest.approx([expected[int(j), int(i)]] * 2, rel=1e-6)


def test_a_users_op_gets_its_own_rule():
    x = leaf([0.5, 2.0], "x")
    cube = tb.op(lambda x: x**3, lambda g, out, x: 3 * g * x**2, name="cube")
    assert workings(tb.draw_backward(cube(x).named("y"), grad=[1, 1]))["dx = 3 * dy * x ** 2"]

    def on_floats(g, out, x):
        return np.array([float(a) * math.cos(b) for a, b in zip(np.asarray(g), x)])

    sine = tb.op(lambda x: np.sin(x), on_floats, name="sine")
    entries = workings(tb.draw_backward(sine(x).named("y"), grad=[1, 3]))["dx = rule_of_sine(dy, y, x)"]
    assert entries[1]["share"] == "3 × (−0.416) = −1.25"


def test_a_mask_is_written_as_true_or_false():
    loss = F.leaky_relu(leaf([3.0, -1.0], "x"), 0.1).sum()
    *_, entries = workings(tb.draw_backward(loss)).values()
    assert [rows["numbers"] for rows in entries] == [f"1 * {x} + 1 * ~{x} * 0.1" for x in (True, False)]


def test_an_integer_beyond_64_bits_is_written_as_a_number():
    found = workings(tb.draw_backward((leaf(3.0, "x") * 10**20).named("y"), forward=True))
    assert found["y = x * 1e+20"] == [{"value": "y = 3 * 1e20 = 3e20"}]


def test_steps_inside_vmap_say_that_their_numbers_are_hidden():
    steps = tb.draw_backward(tb.vmap(tb.nn.MLP([3, 4, 2]))(np.ones((2, 3))).sum(), forward=True)
    assert "vmap hides" in steps.dot and "vmap hides" not in steps.frames[0].dot


def test_the_forward_pass_comes_first_if_asked():
    steps = tb.draw_backward(reference_loss(), forward=True)
    assert len(steps.frames) == 10
    assert ["0.438" in cards(frame)["a"] for frame in steps.frames[:3]] == [False, True, True]
    value = workings(steps)["z1 = W1 @ x + b1"][1]["value"]
    assert value == "z1[1] = (−0.5) * 1 + 0.1 * 0.5 + 0.2 * (−1) + (−0.2) = −0.85"


# In a browser


@pytest.fixture(scope="module")
def page():
    if not os.environ.get("TINYGRAD_BP_REQUIRE_ALL"):
        pytest.importorskip("playwright")
        if not shutil.which("chromium"):
            pytest.skip("no chromium on PATH")
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "TINYGRAD_BP_REQUIRE_ALL is set, but there is no chromium on PATH"
    with sync_playwright() as playwright:
        options = {"executable_path": shutil.which("chromium"), "args": ["--disable-background-networking"]}
        yield playwright.chromium.launch(**options).new_page(offline=True)


def test_buttons_and_keys_alone_and_in_a_notebook(page, tmp_path):
    steps = tb.draw_backward(reference_loss().named(AWKWARD_NAMES[-1]))
    alone, notebook = steps.save(tmp_path / "steps.html"), tmp_path / "notebook.html"
    output = steps._repr_mimebundle_()["text/html"]
    notebook.write_text(f'<meta charset="utf-8"><body style="padding: 300px 0 2000px">{output}', "utf-8")
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))
    for path in alone, notebook:
        page.goto(path.as_uri())
        frame = page.frames[-1]
        active = frame.locator("figure:visible .active text").first
        assert active.text_content() == AWKWARD_NAMES[-1]
        frame.click("#next")
        assert active.text_content() == "y"
        keys = ["ArrowRight", "PageDown", "End", "ArrowRight", "PageUp", "Home", "End", "ArrowLeft"]
        for key, name in zip(keys, ["z2", "a", "z1", "z1", "a", AWKWARD_NAMES[-1], "z1", "a"]):
            page.keyboard.press(key)
            assert (active.text_content(), page.evaluate("scrollY")) == (name, 0)
        frame.click("#previous")
        assert (active.text_content(), frame.text_content("output")) == ("z2", "Step 3 of 5")
        frame.locator("select:visible").first.select_option("dW2[1, 2]")
        assert "0.097 × 0.668 = 0.0648" in frame.locator("dl:visible").first.text_content()
        card = frame.locator("figure:visible .active")
        width = card.bounding_box()["width"]
        card.click()
        assert card.bounding_box()["width"] > width
        assert frame.locator("figure:visible").count() == frame.locator("script").count() == 1
    assert not page.locator("img").is_visible()
    page.evaluate("document.querySelector('iframe').remove()")  # as Jupyter does until it has run the cell
    assert page.locator("img").is_visible()
    assert (errors, requests) == ([], [alone.as_uri(), notebook.as_uri()])


def batch_through_four_layers():
    model, rng = tb.nn.MLP([6, 8, 8, 8, 3], "relu"), np.random.default_rng(0)
    return F.cross_entropy(model(rng.normal(size=(8, 6))), np.arange(8) % 3), model


def unnamed_rnn():
    rng = np.random.default_rng(0)
    w, u, h = leaf(rng.normal(size=(3, 3))), leaf(rng.normal(size=(3, 2))), np.zeros(3)
    for x in rng.normal(size=(3, 2)):
        h = np.tanh(w @ h + u @ x)
    return np.sum(h**2), None


FAULTS = """() => {
  const faults = [], whole = new DOMRect(0, 0, innerWidth, innerHeight);
  const within = (element, outer) => {
    const box = element.getBoundingClientRect();
    return box.width > 0 && box.left >= outer.left - 1 && box.right <= outer.right + 1
      && box.top >= outer.top - 1 && box.bottom <= outer.bottom + 1;
  };
  for (const figure of document.querySelectorAll("figure")) {
    const [panel, map] = figure.children, title = panel.firstChild.textContent;
    const check = (holds, what) => holds || faults.push(`${title}: ${what}`);
    for (const part of [panel, map, ...document.querySelectorAll("button")])
      check(within(part, whole), "off screen");
    check(within(panel.querySelector("dl"), panel.getBoundingClientRect()), "first working cut off");
    check(innerWidth < 700 || panel.scrollHeight <= panel.clientHeight, "too tall");
    check(panel.scrollWidth <= panel.clientWidth, "too wide");
    for (const text of panel.querySelectorAll("h1, h2, p, dt, dd, select"))
      check(parseFloat(getComputedStyle(text).fontSize) >= 14, "small text");
    const cards = map.querySelectorAll(".active, .linked");
    check(cards.length > 1, "no receiver");
    for (const card of cards) check(within(card, map.getBoundingClientRect()), "card out of view");
    document.querySelector("#next").click();
  }
  return faults;
}"""


@pytest.mark.parametrize("network", [batch_through_four_layers, unnamed_rnn])
def test_every_step_is_in_view_on_any_screen(page, tmp_path, network):
    path = tb.draw_backward(*network()).save(tmp_path / "steps.html")
    for width, height in (1280, 720), (1366, 650), (390, 664):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(path.as_uri())
        assert page.evaluate(FAULTS) == []


def test_a_released_graph_says_so_in_view_and_keeps_its_formulas(page, tmp_path):
    loss = np.tanh(leaf(np.ones(100), "w")).sum()
    loss.backward()
    page.goto(tb.draw_backward(loss).save(tmp_path / "steps.html").as_uri())
    page.keyboard.press("End")
    warning = page.locator(".warning:visible")
    assert "retain_graph=True" in warning.text_content() and warning.bounding_box()["y"] < 200
    assert page.locator("h2:visible").text_content() == "dw = dt1 * (1 - t1 * t1)"
