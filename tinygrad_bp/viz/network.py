"""`draw_network`: the textbook picture of a small network. Every position is computed here."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import graphviz
import numpy as np

from ..core import Array
from ..nn.functional import half_sse_loss
from .formulas import Formulas, subscript
from .neurons import Layer
from .picture import Picture
from .style import (
    ALARM,
    FAINT,
    FILLS,
    GRADIENT,
    INK,
    MUTED,
    VALUE,
    cell,
    coloured,
    literal,
    new_graph,
    number,
    row,
    table,
)

MAX_NEURONS, MAX_LAYERS, MAX_TERMS = 6, 6, 6
_DIAMETER, _PITCH, _LABEL_ROOM = 112, 140, 118  # in points
_DIMMED = "#a0a0a0"


@dataclass
class _Column:
    layer: Layer
    kind: str
    slots: list[int | None]  # indices into the layer from the top down; None stands for those left out
    x: float

    def y(self, index: int | None) -> float:
        return ((len(self.slots) - 1) / 2 - self.slots.index(index)) * _PITCH

    def shown(self) -> list[int]:
        return [index for index in self.slots if index is not None]


def draw_network(
    model: Callable[..., Any],
    x: Any,
    target: Any,
    focus: int | None = None,
    *,
    loss: Callable[..., Any] = half_sse_loss,
) -> Picture:
    """Draw a fully connected network on one sample, with each neuron's a and δ = −∂E/∂net.

    Neurons are numbered from 1, inputs first. It runs in evaluation mode and changes nothing.

    focus: a neuron's number. The rest is dimmed, and the caption works out that neuron's δ.
    loss: E as a function of the output and the target. By default it is ½ Σ (t − y)².
    """
    formulas = Formulas(model, x, target, loss, digits=3, max_terms=MAX_TERMS)
    layers, known = formulas.layers, formulas.loss
    neurons = range(layers[1].numbers.start, layers[-1].numbers.stop)
    if focus is not None and focus not in neurons:
        raise ValueError(
            f"`focus` must be a neuron that has a δ, {neurons[0]} to {neurons[-1]}, not {focus!r}"
        )
    definition = formulas.definition()
    if known.kind == "other":
        definition = literal(getattr(loss, "__name__", "loss")) + "(y, t)"
    terms = [f"E = {definition} = {number(known.value, '.4g')}"]
    if known.is_cross_entropy:
        terms.append(f"y = {known.kind}(net)")
    terms += ["δ = −∂E/∂net", "update: wⱼᵢ ← wⱼᵢ + η δⱼ aᵢ"]
    caption = [terms, [coloured("solid: w ≥ 0,  dashed: w &lt; 0,  width: |w|", MUTED)]]
    bright, depth = set(range(1, neurons.stop)), len(layers) - 1
    if focus is not None:
        depth = next(i for i, layer in enumerate(layers) if focus in layer.numbers)
        line = formulas.delta(depth, layers[depth].numbers.index(focus))
        result = coloured(f"<b>{line.result}</b>", GRADIENT)
        sides = " ".join(f"= {side}" for side in (line.numbers, result) if side)
        caption = [[f"{line.name} = {line.symbols}"], [sides], terms]
        bright = {focus, *layers[depth + 1].numbers} if depth + 1 < len(layers) else {focus}

    columns = _columns(layers, depth, focus)
    if hidden := neurons.stop - 1 - sum(len(column.shown()) for column in columns):
        sizes = formulas.sizes if len(layers) < 12 else "deep"
        caption += [[coloured(f"{hidden:,} neurons of this {sizes} network are left out", MUTED)]]
    lines = (row(cell((" " * 8).join(parts))) for parts in caption)
    graph = new_graph(layout="neato", inputscale="72", outputorder="edgesfirst", fontsize="18")
    graph.graph_attr["label"] = f"<{table(row(cell(height=10)), *lines, padding=4)}>"
    graph.node_attr.update(style="filled", fillcolor="white", fontsize="14")
    for column in columns:
        _add_neurons(graph, column, bright, focus)
    largest = max(np.abs(np.nan_to_num(layer.weight, posinf=0, neginf=0)).max() for layer in layers[1:])
    for left, right in pairwise(columns):
        _add_weights(graph, left, right, largest or 1, focus)
    if columns[-1].layer is layers[-1] and known.t.size == layers[-1].a.size:
        _add_targets(graph, columns[-1], known.t)
    return Picture(graph)


def _columns(layers: list[Layer], depth: int, focus: int | None) -> list[_Column]:
    """The layers around the one at `depth`, each cut down to a few neurons if it is wide."""
    start = max(0, min(depth + 2, len(layers)) - MAX_LAYERS)
    columns: list[_Column] = []
    for layer in layers[start : start + MAX_LAYERS]:
        size = len(layer.numbers)
        slots: list[int | None] = [*range(size)]
        if size > MAX_NEURONS:
            middle = focus - layer.numbers[0] if focus and focus in layer.numbers[1:-1] else 1
            slots = [0, middle, None, size - 1]
        kind, x = "intermediate", 0.0
        if layer is layers[0]:
            kind = "data"
        elif layer is layers[-1]:
            kind = "loss"
        if columns:
            label_room = _LABEL_ROOM + 3 * len(subscript(layer.numbers[-1], layer.numbers[-1]))
            x = columns[-1].x + label_room * (1 + max(2, min(len(slots), len(columns[-1].slots))))
        columns.append(_Column(layer, kind, slots, x))
    return columns


def _place(graph: graphviz.Digraph, id: str, markup: str, x: float, y: float, **style: str) -> None:
    graph.node(id, f"<{markup}>", pos=f"{x:.1f},{y:.1f}!", **style)


def _add_neurons(graph: graphviz.Digraph, column: _Column, bright: set[int], focus: int | None) -> None:
    layer = column.layer
    for j in column.shown():
        n = layer.numbers[j]
        facts = [("x" if layer.delta is None else "a", layer.a, VALUE), ("δ", layer.delta, GRADIENT)]
        lines = [(f'<font point-size="18"><b>{n}</b></font>', INK)]
        style = {"fillcolor": FILLS[column.kind] + "90", "color": MUTED} if n in bright else {"color": FAINT}
        for symbol, values, colour in [*facts, ("b", layer.bias, "#3c3c3c")]:
            if values is not None:
                lines.append((f"{symbol} = {number(values[j])}", colour))
                if not np.isfinite(values[j]):
                    style |= {"color": ALARM, "penwidth": "5"}
        if n == focus:
            style |= {"color": GRADIENT, "penwidth": "3"}
        rows = [row(cell(coloured(text, colour if n in bright else _DIMMED))) for text, colour in lines]
        size = {"shape": "circle", "fixedsize": "shape", "width": f"{_DIAMETER / 72:.2f}"}
        _place(graph, f"n{n}", table(*rows, padding=1), column.x, column.y(j), **size, **style)
    if None in column.slots:
        note = coloured(f"•<br/>•<br/>{len(layer.numbers) - len(column.shown()):,} more<br/>•<br/>•", MUTED)
        _place(graph, f"more{layer.numbers[0]}", note, column.x, column.y(None), shape="plain", style="")


def _add_weights(
    graph: graphviz.Digraph, left: _Column, right: _Column, largest: float, focus: int | None
) -> None:
    # This far along, the edges of two full layers are evenly spaced, so no two labels meet.
    m, n = len(left.slots), len(right.slots)
    along = 0.5
    if min(m, n) > 1:
        along = m / (m + 1) if m <= n else 1 / (n + 1)
    for i, j in product(left.shown(), right.shown()):
        source, sink, weight = left.layer.numbers[i], right.layer.numbers[j], right.layer.weight[j, i]
        width = 0.6 + 2.4 * abs(weight) / largest if np.isfinite(weight) else 3
        style = {"penwidth": f"{width:.2f}", "style": "dashed" if weight < 0 else "solid", "color": MUTED}
        if focus is not None:
            style |= {"color": GRADIENT, "dir": "back"} if source == focus else {"color": FAINT}
        graph.edge(f"n{source}", f"n{sink}", **style)
        if focus in (None, source):
            colour = INK if np.isfinite(weight) else ALARM
            text = coloured(f"w{subscript(sink, source)} = {number(weight)}", colour)
            x, y = left.x + along * (right.x - left.x), left.y(i) + along * (right.y(j) - left.y(i))
            _place(graph, f"w{sink}_{source}", text, x, y, shape="plaintext", margin="0.04,0", height="0")


def _add_targets(graph: graphviz.Digraph, column: _Column, target: Array) -> None:
    for j in column.shown():
        n, x, y = column.layer.numbers[j], column.x + _LABEL_ROOM, column.y(j)
        _place(graph, f"t{n}", f"t = {number(target[j])}", x, y, shape="box", fillcolor=FILLS["data"])
        graph.edge(f"n{n}", f"t{n}", style="dotted", dir="none")
