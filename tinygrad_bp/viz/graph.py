"""`draw`: the computation graph, one card for each tensor."""

import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import graphviz
import numpy as np

from ..core import Array, Tensor
from ..core.memory import SMALL, Forgotten
from ..nn import Module
from .cards import Card, Sheet
from .picture import Picture
from .style import (
    ALARM,
    FILLS,
    GRADIENT,
    MUTED,
    VALUE,
    aligned_numbers,
    cell,
    check_digits,
    coloured,
    literal,
    new_graph,
    row,
    significant,
    table,
)

MAX_COLUMNS = 10
_LINE_HEIGHT, _DIGIT_WIDTH = 21, 9  # in points, and generous, so that contents never change a cell's size
_NOT_FINITE = ("NaN", "∞")
_COLOURS = {"value": VALUE, "grad": GRADIENT, "so far": GRADIENT, "not yet": MUTED}

Grid = list[list[str]]


@dataclass(frozen=True)
class Look:
    digits: int
    direction: str

    def __post_init__(self) -> None:
        check_digits(self.digits)
        if self.direction not in ("TB", "LR"):
            raise ValueError(f'`direction` must be "TB" (downwards) or "LR" (across), not {self.direction!r}')


def draw(
    t: Tensor | Sequence[Tensor],
    model: Module | None = None,
    *,
    fold: bool = True,
    max_cards: int = 100,
    digits: int = 3,
    direction: str = "TB",
    depth: int | None = None,
) -> Picture:
    """Draw the graph that computed `t`, or a list of tensors, with the gradients of the latest `backward()`.

    model: gives its parameters their dotted names.
    fold: if any computed tensor has a name, write unnamed steps into expressions, with no card.
    max_cards: a larger graph shows the cards nearest to `t`, and says what it left out.
    digits: how many significant digits a card's largest number has, at least.
    direction: "TB" runs from top to bottom, and "LR" from left to right.
    depth: each module this many levels inside `model` becomes one card.
    """
    look = Look(digits, direction)
    sheet = Sheet(t if isinstance(t, Sequence) else [t], model, fold, max_cards, depth)
    blocks = {}
    if any(root.grad is not None or root.released for root in sheet.roots):  # or they are another graph's
        for card in sheet.cards:
            if card.node and (grid := grid_of(card.node.grad, digits)):
                blocks[card] = Block("grad", grid, [grid])
    return Picture(compose(sheet, blocks, look))


@np.errstate(all="ignore")
def grid_of(array: Array, digits: int) -> Grid:
    """A small array's entries, or a large one's summary."""
    if array is None or isinstance(array, Forgotten) or array.size == 0:
        return []
    if array.size <= SMALL:
        texts = aligned_numbers(array.ravel().tolist(), digits)
        length = array.shape[-1] if array.ndim else 1
        columns = length if length <= MAX_COLUMNS else 8
        rows = [texts[start : start + length] for start in range(0, len(texts), length)]
        return [entries[start : start + columns] for entries in rows for start in range(0, length, columns)]
    finite = array[np.isfinite(array)].astype(np.float64)
    grid = []
    if finite.size:
        scale = np.abs(finite).max() or 1  # so that squares neither overflow nor vanish
        mean, std = scale * (finite / scale).mean(), scale * (finite / scale).std()
        grid += [[f"mean {significant(mean, digits)}", f"std {significant(std, digits)}"]]
        grid += [[f"min {significant(finite.min(), digits)}", f"max {significant(finite.max(), digits)}"]]
    counts = np.isnan(array).sum(), np.isinf(array).sum()
    alarms = [f"{n:,} × {what}" for n, what in zip(counts, _NOT_FINITE) if n]
    return grid + [alarms] if alarms else grid


@dataclass
class Block:
    """The value or the gradient on a card, in room that suits every frame of an animation."""

    label: str
    grid: Grid
    room: Sequence[Grid]

    def markup(self) -> str:
        columns = max(len(texts) for grid in self.room for texts in grid)
        width = 8 + _DIGIT_WIDTH * max(len(text) for grid in self.room for texts in grid for text in texts)
        rows = []
        for texts in self.grid + [[]] * (max(map(len, self.room)) - len(self.grid)):
            padded = texts + [""] * (columns - len(texts))
            rows.append(row(*(self._entry(text, width) for text in padded)))
        label = cell(coloured(self.label, _COLOURS[self.label]), align="left", width=58)
        return row(label, cell(table(*rows, padding=1)))

    def _entry(self, text: str, width: int) -> str:
        layout = {"align": "right", "width": width, "height": _LINE_HEIGHT}
        if text.endswith(_NOT_FINITE):
            return cell(coloured(text, "white"), bgcolor=ALARM, **layout)
        return cell(coloured(text, _COLOURS[self.label]) if text else "", **layout)


def compose(
    sheet: Sheet,
    gradients: Mapping[Card, Block],
    look: Look,
    active: Card | None = None,
    pending: Collection[Card] | None = None,
) -> graphviz.Digraph:
    """The sheet as a Graphviz graph, in which `active` sends its gradient back.

    With `pending`, the cards that have no value yet, `active` is being computed instead.
    """
    graph = new_graph(ranksep="0.45", nodesep="0.3", labelloc="t", nslimit="10")  # nslimit caps the time
    graph.graph_attr.update(label=f"<{_legend(sheet)}>", rankdir=look.direction)
    graph.node_attr.update(shape="box", margin="0.02", height="0", color=MUTED)
    graph.edge_attr.update(color=MUTED, arrowsize="0.8")
    is_forward = pending is not None
    highlight = {"color": VALUE if is_forward else GRADIENT, "penwidth": "3"}
    lit = {edge for edge in sheet.edges if edge.target is active and (is_forward or edge.carries_gradient)}
    linked = {edge.source: {"class": "linked"} for edge in lit}  # the page keeps these in view
    if sheet.left_out or sheet.inputs_left_out:
        what = f"{sheet.left_out:,} earlier steps" if sheet.left_out else f"{sheet.inputs_left_out:,} inputs"
        note = f"{what} left out\\nraise max_cards to see more"
        graph.node("left_out", note, style="dashed,rounded", margin="0.15", **linked.get(None, {}))
    for card in sheet.cards:
        style = {**highlight, "class": "active"} if card is active else linked.get(card, {})
        markup = _card(card, gradients.get(card), look.digits, is_pending=card in (pending or ()))
        graph.node(card.id, f"<{markup}>", **style)
    for edge in sheet.edges:
        style = {} if edge.carries_gradient else {"style": "dashed"}
        if edge in lit:
            style |= {**highlight, "dir": "forward" if is_forward else "back"}
        if edge.source and edge.source.steps:
            style["weight"] = "8"  # keeps the chain of steps straight
        graph.edge(edge.source.id if edge.source else "left_out", edge.target.id, **style)
    return graph


def with_caption(graph: graphviz.Digraph, sheet: Sheet, rows: str) -> graphviz.Digraph:
    graph = graph.copy()
    graph.graph_attr.update(label=f"<{table(row(cell(_legend(sheet))), rows)}>", labelloc="b")
    return graph


def _card(card: Card, gradient: Block | None, digits: int, is_pending: bool) -> str:
    lines = textwrap.wrap(f"= {card.formula}", 52, break_long_words=False, break_on_hyphens=False)
    formula = " " + "<br/>".join(map(literal, lines)) if card.formula else ""
    title = f"<b>{literal(card.name)}</b>{formula}  {coloured(str(card.value.shape or 'scalar'), '#3c3c3c')}"
    rows = [row(cell(title, colspan=2, bgcolor=FILLS[card.kind], cellpadding=5))]
    if grid := grid_of(card.value, digits):
        rows.append(Block("value", [] if is_pending else grid, [grid]).markup())
    if gradient:
        rows += ["<hr/>", gradient.markup()]
    return table(*rows, padding=3)


def _legend(sheet: Sheet) -> str:
    kinds = {card.kind for card in sheet.cards}
    names = {"loss": sheet.root_kind}
    keys = [cell(names.get(kind, kind), bgcolor=fill) for kind, fill in FILLS.items() if kind in kinds]
    if not all(edge.carries_gradient for edge in sheet.edges):
        keys.append(cell(coloured("dashed: no gradient", MUTED)))
    return table(row(*keys), padding=4, spacing=6)
