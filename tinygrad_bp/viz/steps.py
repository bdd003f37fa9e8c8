"""`draw_backward`: the backward pass, one frame for each step."""

import html
import re
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

from ..core import Array, NodeView, Tensor
from ..core.errors import Released
from ..nn import Module
from .cards import Card, Sheet
from .graph import Block, Grid, compose, grid_of
from .picture import Picture
from .style import MUTED, cell, coloured, literal, row, shortened

_RELEASED = "backward() released part of this graph: these are the gradients it kept"


class Steps(Picture):
    """The `frames` of a backward pass, each a `Picture`.

    Saved as .html, or shown in a notebook, it is a page with buttons. Otherwise it is its last frame.
    """

    _suffixes = (".html", *Picture._suffixes)

    def __init__(self, frames: list[Picture]) -> None:
        super().__init__(frames[-1]._graph)
        self.frames = frames

    def _render(self, format: str) -> bytes:
        if format != "html":
            return super()._render(format)
        figures = []
        for index, frame in enumerate(self.frames):
            svg = frame._render("svg").decode()
            svg = re.sub(r'<g id="\w+"', "<g", svg[svg.index("<svg") :])  # a page's ids must be unique
            figures.append(f"<figure{' hidden' if index else ''}>{svg}</figure>")
        page = files(__package__).joinpath("steps.html").read_text(encoding="utf-8")
        return page.replace("<!-- frames -->", "\n".join(figures)).encode()

    def _for_notebook(self) -> dict[str, str]:
        page = self._render("html").decode()
        height = min(int(re.findall(r'height="(\d+)pt"', page)[0]) + 70, 900)
        style = f"width: 100%; height: {height}px; border: 0"
        frame = f'<iframe title="Backward pass" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
        return {"text/html": frame}


def draw_backward(
    loss: Tensor, model: Module | None = None, *, grad: Any = None, fold: bool = True, max_cards: int = 40
) -> Steps:
    """Draw the backward pass from `loss` step by step, before or after `backward()`. It changes nothing.

    `grad` is as in `backward()`, and the other options are as in `draw`.
    """
    sheet = Sheet(loss, model, fold, max_cards)
    senders = [card for card in sheet.cards if card.steps] or sheet.cards
    note = ""
    try:
        states = [*_states(sheet, senders, lambda done: sheet.root.replay(done, grad))]
    except Released:
        states = [*_states(sheet, senders, lambda done: {})]
        note = row(cell(coloured(_RELEASED, MUTED)))
    titles = [_title(sheet, card, f"Step {i} of {len(senders)}") for i, card in enumerate(senders, 1)]
    # Every frame reserves the same room for each text, so Graphviz gives all of them one layout.
    width = max(sum(9 if c.isascii() and not c.isupper() else 16 for c in title) for title in titles)
    room = {card: [state[card][1] for state in states] for card in states[0]}
    frames = []
    for sender, title, state in zip(senders, titles, states):
        blocks = {card: Block(label, grid, room[card]) for card, (label, grid) in state.items()}
        heading = row(cell(f'<font point-size="16">{literal(title)}</font>', width=width, height=32)) + note
        frames.append(Picture(compose(sheet, blocks, sender, heading)))
    return Steps(frames)


def _title(sheet: Sheet, sender: Card, step: str) -> str:
    sources = dict.fromkeys(e.source for e in sheet.edges if e.target is sender and e.carries_gradient)
    names = [shortened(source.name, 20) if source else "what is left out" for source in sources]
    if len(names) > 4:
        names[3:] = ["others"]
    receivers = " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
    return f"{step}: {shortened(sender.name, 20)} " + (f"sends to {receivers}" if names else "is a leaf")


def _states(
    sheet: Sheet, senders: list[Card], replay: Callable[[list[NodeView]], dict[NodeView, Array]]
) -> Iterator[dict[Card, tuple[str, Grid]]]:
    """After each step, every card's label and gradient. If not replayed, the one that `backward()` kept."""
    cards = {card.node: card for card in sheet.cards if card.node in sheet.order}
    state: dict[Card, tuple[str, Grid]] = {card: ("not yet", [[""]]) for card in cards.values()}
    done: list[NodeView] = []
    received: Counter[NodeView | None] = Counter()
    for sender in senders:
        done += sender.steps
        parents = [parent for step in sender.steps for parent in step.parents]
        received.update(parents)
        grads = replay(done)
        for node in cards.keys() & {sender.node, *parents}:
            assert node is not None
            is_complete = received[node] == sheet.uses[node]
            grad = grads.get(node, node.grad if is_complete else None)
            state[cards[node]] = "grad" if is_complete else "so far", grid_of(grad) or [["not kept"]]
        yield dict(state)
