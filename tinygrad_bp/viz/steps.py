"""`draw_backward`: the backward pass, one frame for each step."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import graphviz

from ..core import NodeView, Tensor
from ..core.errors import Released
from ..core.modes import using
from ..nn import Module
from .cards import Card, Sheet
from .graph import Block, Grid, Look, compose, grid_of, with_caption
from .panel import Panel, captions
from .picture import Picture, image_tag
from .style import shortened
from .working import BackwardStep, Gradients, forward_working

MAX_RECEIVERS = 6
_RELEASED = (
    "backward() released arrays that these steps need, so their numbers are missing. "
    "Call draw_backward before backward(), or use backward(retain_graph=True)."
)
_HIDDEN = "vmap hides the numbers of the steps inside it. To see them, draw one example without vmap."
_IN_CELL = "width: 100%; height: clamp(420px, 75vh, 680px); border: 1px solid #ddd; box-sizing: border-box"

State = dict[Card, tuple[str, Grid]]  # each card's gradient, under its label


class Steps(Picture):
    """The `frames` of a backward pass, each a `Picture`.

    Saved as .html, or shown in a notebook, it is a page with buttons. Otherwise it is its last frame.
    """

    _suffixes = (".html", *Picture._suffixes)

    def __init__(self, frames: list[Picture], maps: list[graphviz.Digraph], panels: list[Panel]) -> None:
        super().__init__(frames[-1]._graph)
        self.frames, self._maps, self._panels = frames, maps, panels

    def _render(self, format: str) -> bytes:
        if format != "html":
            return super()._render(format)
        figures = []
        for index, (graph, panel) in enumerate(zip(self._maps, self._panels)):
            svg = Picture(graph)._render("svg").decode()
            svg = re.sub(r'<g id="\w+"', "<g", svg[svg.index("<svg") :])  # a page's ids must be unique
            parts = f'<figcaption>{panel.html()}</figcaption><div class="map">{svg}</div>'
            figures.append(f"<figure{' hidden' if index else ''}>{parts}</figure>")
        page = files(__package__).joinpath("steps.html").read_text(encoding="utf-8")
        return page.replace("<!-- frames -->", "\n".join(figures)).encode()

    def _for_notebook(self) -> dict[str, str]:
        page = html.escape(self._render("html").decode())
        frame = f'<iframe title="Backward pass" style="{_IN_CELL}" srcdoc="{page}"></iframe>'
        # In a notebook that it has not run, Jupyter removes the iframe, and so uncovers the still picture.
        still = f'<div class="tinygrad-bp-still">{image_tag(self._render("svg"))}</div>'
        cover = "<style>iframe + .tinygrad-bp-still { display: none }</style>"
        return {"text/html": f"<div>{frame}{still}{cover}</div>"}


@dataclass
class _Moment:
    card: Card
    state: State
    panel: Panel
    pending: list[Card] | None = None  # in the forward pass, the cards that have no value yet


def draw_backward(
    loss: Tensor,
    model: Module | None = None,
    *,
    grad: Any = None,
    forward: bool = False,
    fold: bool = True,
    max_cards: int = 40,
    digits: int = 3,
    direction: str = "TB",
) -> Steps:
    """Work out the backward pass from `loss` step by step, before or after `backward()`. It changes nothing.

    forward: step through the forward pass first.

    `grad` is as in `backward()`, and the other options are as in `draw`.
    """
    look, sheet = Look(digits, direction), Sheet([loss], model, fold, max_cards)
    senders = [card for card in sheet.cards if card.steps] or sheet.cards
    done = [[step for card in senders[: i + 1] for step in card.steps] for i in range(len(senders))]
    try:
        gradients: list[Gradients] = [loss.node.replay(steps, grad) for steps in done]
    except Released:
        gradients = [{}] * len(senders)
    with using(interpreter=None):
        moments = [*_forward(sheet, digits)] if forward else []
        moments += _backward(sheet, senders, gradients, digits)

    # Every frame reserves the same room for each text, so Graphviz gives all of them one layout.
    room = {card: [moment.state[card][1] for moment in moments] for card in moments[0].state}
    panels, frames, maps = [moment.panel for moment in moments], [], []
    for moment, caption in zip(moments, captions(panels)):
        blocks = {card: Block(label, grid, room[card]) for card, (label, grid) in moment.state.items()}
        maps.append(compose(sheet, blocks, look, moment.card, moment.pending))
        frames.append(Picture(with_caption(maps[-1], sheet, caption)))
    return Steps(frames, maps, panels)


def _nothing_yet(sheet: Sheet) -> State:
    return {card: ("not yet", [[""]]) for card in sheet.cards if card.node in sheet.order}


def _forward(sheet: Sheet, digits: int) -> Iterator[_Moment]:
    cards = [card for card in reversed(sheet.cards) if card.steps]
    for i, card in enumerate(cards, 1):
        working = forward_working(sheet, card, digits)
        title = f"Forward {i} of {len(cards)}: compute {shortened(card.name, 20)}"
        warning = _RELEASED if not working.entries and card.steps[0].released else ""
        yield _Moment(card, _nothing_yet(sheet), Panel(title, "", [working], warning), cards[i:])


def _backward(
    sheet: Sheet, senders: list[Card], gradients: list[Gradients], digits: int
) -> Iterator[_Moment]:
    """Where `gradients` are empty, the cards show those that `backward()` kept."""
    state = _nothing_yet(sheet)
    cards = {card.node: card for card in state}
    received: Counter[NodeView | None] = Counter()
    for i, (sender, before, after) in enumerate(zip(senders, [{}, *gradients], gradients), 1):
        names = sheet.receivers(sender)
        workings, warning = [], "" if after else _RELEASED
        if names:
            sending = BackwardStep(sheet, sender, before, after, digits)
            workings = [sending.working(n, names[n], not received[n]) for n in [*names][:MAX_RECEIVERS]]
            warning = _HIDDEN if sending.is_hidden else warning
        parents = [parent for step in sender.steps for parent in step.parents]
        received.update(parents)
        for node in cards.keys() & {sender.node, *parents}:
            assert node is not None
            is_complete = received[node] == sheet.uses[node]
            grad = after.get(node, node.grad if is_complete else None)
            state[cards[node]] = "grad" if is_complete else "so far", grid_of(grad, digits) or [["not kept"]]
        title = f"Backward {i} of {len(senders)}: {_sends_to(sender, [*names.values()])}"
        summary = f"{sender.name} = {sender.formula}" if sender.steps else ""
        if i == 1 and sender.steps and sender.value.shape == ():
            summary += f". A name such as dv stands for ∂{sender.name}/∂v"
        if len(names) > MAX_RECEIVERS:
            summary += f". Of its {len(names):,} shares, these are the first"
        yield _Moment(sender, dict(state), Panel(title, summary, workings, warning))


def _sends_to(sender: Card, names: list[str]) -> str:
    subject, names = shortened(sender.name, 20), [shortened(name, 20) for name in names]
    if not names:
        return f"{subject} is a leaf"
    *first, last = names if len(names) <= 4 else [*names[:3], "others"]
    return f"{subject} sends to {', '.join(first)} and {last}" if first else f"{subject} sends to {last}"
