"""`worksheet`: one step of backpropagation through a small network, worked as in a textbook."""

import math
from collections.abc import Callable
from itertools import combinations, pairwise
from numbers import Real
from typing import Any

import numpy as np

from ..core import Array
from ..nn.functional import half_sse_loss
from .arithmetic import Line
from .formulas import Formulas
from .neurons import Layer
from .picture import Document
from .style import check_digits, significant
from .typesetting import BLANK, Section, as_html, as_markdown, as_page, as_tex

MAX_NEURONS, MAX_WEIGHTS = 10, 150  # in a layer, and in all


class Worksheet(Document):
    """A worked example or an exercise. It displays in Jupyter, and saves as .md, .html or .tex."""

    _suffixes = (".md", ".html", ".tex")

    def __init__(self, title: str, sections: list[Section]) -> None:
        self._title, self._sections = title, sections

    def _render(self, format: str) -> bytes:
        write = {"md": as_markdown, "html": as_page, "tex": as_tex}[format]
        return write(self._title, self._sections).encode()

    def _repr_html_(self) -> str:
        return as_html(self._title, self._sections)

    def __str__(self) -> str:
        return as_markdown(self._title, self._sections)


def worksheet(
    model: Callable[..., Any],
    x: Any,
    target: Any,
    *,
    lr: float | None = None,
    loss: Callable[..., Any] = half_sse_loss,
    answers: bool = True,
    digits: int = 4,
) -> Worksheet:
    """Work out each net, a and δ of a small network on one sample, as formula, numbers and result.

    lr: also update each weight, with this learning rate.
    answers: if false, leave blanks for the numbers and the results.
    digits: the significant digits of each result.

    The other arguments are as in `draw_network`. It changes nothing.
    """
    check_digits(digits)
    if lr is not None and not (isinstance(lr, Real) and math.isfinite(lr)):
        raise ValueError(f"`lr` must be a finite number or None, not {lr!r}")
    formulas = Formulas(model, x, target, loss, digits, max_terms=None)
    layers = formulas.layers
    _check_network(layers, formulas.sizes, updates=lr is not None)
    for below, layer in pairwise(layers):
        _drop_noise(layer, below.a, digits)
    depths = range(1, len(layers))

    def neurons(depth: int) -> range:
        return range(layers[depth].a.size)

    def section(title: str, note: str, lines: list[Line]) -> Section:
        if not answers:
            lines = [line._replace(numbers="", result=BLANK) for line in lines]
        return Section(title, note, [" = ".join(side for side in line if side) for line in lines])

    forward = []
    for d in depths:
        forward += [formulas.net(d, j) for j in neurons(d)] + [formulas.activation(d, j) for j in neurons(d)]
    backward = [formulas.delta(d, j) for d in reversed(depths) for j in neurons(d)]
    rounding = "Where rounding would show, a line takes more digits of its operands." if answers else ""
    sections = [
        _givens(formulas, lr),
        section("Forward pass", rounding, forward),
        section("Error", "", [formulas.error()]),
        section("Backward pass", "From the outputs back, with the old weights.", backward),
    ]
    if lr is not None:
        updates = []
        for d in reversed(depths):
            for j in neurons(d):
                updates += [formulas.update(d, j, i, lr) for i in neurons(d - 1)]
                if layers[d].bias is not None:
                    updates.append(formulas.update(d, j, None, lr))
        sections.append(section("Update", "A prime marks the new value.", updates))
    return Worksheet(f"Backpropagation in a {formulas.sizes} network", sections)


def _check_network(layers: list[Layer], sizes: str, updates: bool) -> None:
    weights = [layer.weight for layer in layers[1:]]
    count = sum(weight.size for weight in weights)
    if count > MAX_WEIGHTS or max(layer.a.size for layer in layers) > MAX_NEURONS:
        raise ValueError(
            f"a {sizes} network, with {count:,} weights, is too large to work by hand: a worksheet "
            f"takes up to {MAX_NEURONS} neurons in a layer and {MAX_WEIGHTS} weights; "
            "draw_network(..., focus=n) works out one neuron of a larger one"
        )
    if updates and any(np.shares_memory(a, b) for a, b in combinations(weights, 2)):
        raise ValueError("two layers share their weights, whose update is not the textbook's; leave out `lr`")


def _drop_noise(layer: Layer, inputs: Array, digits: int) -> None:
    """On paper 0.1 + 0.2 − 0.3 is 0, whatever is left of it in binary."""
    limit = min(1e-7, 0.1 ** (digits + 2)) * (np.abs(layer.weight) @ np.abs(inputs))
    is_noise = np.abs(layer.net) < limit
    if layer.kind == "relu":  # above its kink, the δ that the engine found depends on that noise
        is_noise &= layer.net < 0
    layer.net = np.where(is_noise, 0, layer.net)
    layer.a = np.where(is_noise & (np.abs(layer.a) < limit), 0, layer.a)


def _givens(formulas: Formulas, lr: float | None) -> Section:
    layers, loss, last = formulas.layers, formulas.loss, len(formulas.layers) - 1

    def listed(pairs: list[tuple[str, float]]) -> str:
        return ", ".join(f"{name} = {significant(value, formulas.digits)}" for name, value in pairs)

    def of_layer(pattern: str, depth: int, values: Array) -> str:
        return listed([(pattern.format(formulas.symbol("", depth, j)), v) for j, v in enumerate(values)])

    rows = [of_layer("x{}", 0, layers[0].a)]
    if loss.t.size == layers[last].a.size:
        rows.append(of_layer("t{}", last, loss.t))
    for depth, layer in enumerate(layers[1:], 1):
        for j, weights in enumerate(layer.weight):
            pairs = [(formulas.weight_symbol(depth, j, i), weight) for i, weight in enumerate(weights)]
            bias = [] if layer.bias is None else [(formulas.symbol("b", depth, j), layer.bias[j])]
            rows.append(listed(pairs + bias))
        if layer.kind == "other":  # there is no formula to work these out from
            rows.append(of_layer("f(net{})", depth, layer.a))
            rows.append(of_layer("f′(net{})", depth, [layer.slopes(j)[j] for j in range(layer.a.size)]))
    if loss.kind == "other":
        rows += [listed([("loss(y, t)", loss.value)]), of_layer("−∂E/∂a{}", last, layers[last].error)]
    rate = "" if lr is None else f", η = {significant(lr, formulas.digits)}"
    rows.append(f"E = {formulas.definition()}, δ = −∂E/∂net{rate}")
    note = "Neurons are numbered from 1, inputs first. A weight's first index is where it leads to."
    note += " The last layer's outputs are y, and their targets t."
    if any(layer.kind == "relu" for layer in layers[1:]):
        note += " The function step is 1 above 0, and otherwise 0."
    return Section("Givens", note, rows)
