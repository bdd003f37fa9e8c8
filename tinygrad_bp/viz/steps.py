"""`draw_backward`: the backward pass, one frame for each step."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from ..core import Array, Tensor
from ..core.discards import gradients
from ..core.graph import Forgotten, Node
from ..core.modes import using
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
    seed = loss._seed(grad)
    senders = [card for card in sheet.cards if card.steps] or sheet.cards
    note = ""
    try:
        states = [*_states(sheet, senders, seed)]
    except _Released:
        states = [*_states(sheet, senders, None)]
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


def _states(sheet: Sheet, senders: list[Card], seed: Array) -> Iterator[dict[Card, tuple[str, Grid]]]:
    """After each step, every card's label and gradient. Without a seed, those that `backward()` kept."""
    cards = {card.node: card for card in sheet.cards if card.node in sheet.order}
    state: dict[Card, tuple[str, Grid]] = {card: ("not yet", [[""]]) for card in cards.values()}
    done: list[Node] = []
    received: Counter[Node | None] = Counter()
    for sender in senders:
        done += sender.steps
        parents = [parent for step in sender.steps for parent in step.parents]
        received.update(parents)
        grads = {} if seed is None else _replay(sheet, done, seed)
        for node in cards.keys() & {sender.node, *parents}:
            assert node is not None
            is_complete = received[node] == sheet.uses[node]
            grad = grads.get(node, node.grad if is_complete else None)
            state[cards[node]] = "grad" if is_complete else "so far", grid_of(grad) or [["not kept"]]
        yield dict(state)


class _Released(Exception):
    """The rules cannot run again, as `backward()` dropped something that they need."""


def _replay(sheet: Sheet, steps: list[Node], seed: Array) -> dict[Node, Array]:
    """The engine's pass through `steps` alone. It runs on copies, as a released node refuses another pass."""
    released = [step for step in steps if step.released]
    if any(isinstance(array, Forgotten) for step in released for array in (step.value, *step.args)):
        raise _Released
    root = next(iter(sheet.order))
    reached = {root, *(parent for step in steps for parent in step.parents if parent in sheet.order)}
    copies: dict[Any, Node] = {}
    for node in sorted(reached, key=lambda node: node.serial):
        parents = [copies.get(parent) for parent in node.parents]
        copies[node] = Node(True, node.op, parents, node.args, node.options, node.value)
    try:
        with using(watcher=None):  # under detect_anomaly too, a NaN is drawn and not raised
            grads = gradients({copies[node]: node in steps for node in reversed(copies)}, seed, keep=True)
    except (TypeError, IndexError, AttributeError):
        if released:  # an option is gone, such as a large index or checkpoint's function
            raise _Released from None
        raise
    return {node: grads[copy] for node, copy in copies.items()}
