"""From nodes to cards: what folds into an expression, what each tensor is called, and what is left out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np

from ..core import Array, NodeView, Tensor, declare
from ..core.modes import using
from ..expressions import Term, applied
from ..nn.module import Module, stored_tensors
from ..transforms.wrapping import unwrapped
from .expressions import MAX_OPERANDS, constant, expression, variable
from .modules import ModuleCall, module_calls
from .style import shortened

MAX_FOLDED = 8  # ops in one expression
MAX_PARALLEL_EDGES = 4
MAX_TERM = 60  # characters, for a step inside a layer
_PREFIXES = {"data": "c", "parameter": "p", "intermediate": "t", "loss": "t"}

# One node over several outputs, so that the engine sorts their graphs as one. Nothing is sent back from it.
_joined = declare(lambda *outputs: np.float64(0), joint_rule=lambda *_: [], name="outputs")


@dataclass(eq=False)
class Card:
    """One tensor in the picture."""

    id: str
    kind: str
    node: NodeView | None  # None for a plain array
    value: Array
    name: str
    steps: list[NodeView] = field(default_factory=list)  # its own node, and those folded into it
    formula: str = ""


@dataclass(frozen=True)
class Edge:
    source: Card | None  # None for what was left out
    target: Card
    carries_gradient: bool


class Sheet:
    """The cards and edges of a graph. Past `limit` cards, it keeps those nearest to the root."""

    def __init__(
        self,
        outputs: Sequence[Tensor],
        model: Module | None,
        fold: bool,
        limit: int,
        depth: int | None = None,
    ) -> None:
        if not outputs:
            raise ValueError("there is nothing to draw: the list of tensors is empty")
        for output in outputs:
            if not isinstance(output, Tensor):
                raise TypeError(f"only a Tensor has a graph to draw, not {type(output).__name__}")
        model = unwrapped(model)
        if model is not None and not isinstance(model, Module):
            raise TypeError(f"`model` must be an nn.Module, not {type(model).__name__}")
        if limit < 1:
            raise ValueError(f"`max_cards` must be at least 1, not {limit}")
        if depth is not None and (model is None or not isinstance(depth, int) or depth < 1):
            raise ValueError(f"`depth` needs a `model`, and must be a whole number from 1, not {depth!r}")
        self.root_kind = "loss" if len(outputs) == 1 and outputs[0].size == 1 else "output"
        self.roots = dict.fromkeys(output.node for output in outputs)
        with using(recording=True, interpreter=None):
            order = _joined(*outputs).node.order()[1:] if len(outputs) > 1 else outputs[0].node.order()
        self.order = dict.fromkeys(order) | self.roots
        self.uses = Counter(parent for node in self.order for parent in node.parents if parent)
        self._dotted: dict[Tensor | None, str] = {}
        self._modules: dict[NodeView, ModuleCall] = {}
        if model is not None:
            for name, tensor in stored_tensors(model).items():
                self._dotted.setdefault(tensor, name)
            if depth:
                self._modules = module_calls([*self.order], self.roots, model, depth)
        self._calls = {node: node.layer for node in self.order if node.layer and fold}
        self._inside = {step for node in (*self._calls, *self._modules) for step in self._steps_of(node)[1:]}
        self._folded = self._foldable() if fold else set()
        self._cards: dict[Any, Card] = {}
        self.edges: list[Edge] = []
        self._choose(limit)
        self.cards = [*self._cards.values()]  # computed ones are in backward order
        shown = sum(len(card.steps) for card in self.cards)
        self.left_out = sum(1 for node in self.order if node.op) - shown
        self._name_the_unnamed()
        for card in self.cards:
            if card.steps:
                card.formula = self._expression(card.steps[0]).text

    def _steps_of(self, node: NodeView) -> list[NodeView]:
        """`node`, and the other steps of the layer or module that it ends, if any."""
        if node in self._modules:
            return self._modules[node].steps
        if node not in self._calls:
            return [node]
        return node.order(since=self._calls[node])

    def ends_layer(self, node: NodeView) -> bool:
        return node in self._calls or node in self._modules

    def receivers(self, card: Card) -> dict[NodeView, str]:
        """The nodes to which a card sends a share, with their names."""
        inside = set(card.steps)
        return {
            parent: self._cards[parent].name if parent in self._cards else self._name(parent) or "…"
            for step in reversed(card.steps)
            for position, parent in enumerate(step.parents)
            if parent and parent not in inside and _carries_gradient(step, position)
        }

    def _expression(self, node: NodeView) -> Term:
        if call := self._modules.get(node):
            terms = [self.operand(step, position) for step, position in call.inputs]
            more = ["…"] if len(terms) > MAX_OPERANDS else []
            return applied("", terms[:MAX_OPERANDS], f"model.{shortened(call.name, 40)}", more)
        return expression(self._calls.get(node, node), self.operand)

    def _foldable(self) -> set[NodeView]:
        """Unnamed steps with one use, if the user named any step. A layer's input keeps its card."""
        folded: set[NodeView] = set()
        if not any(node.op and node.name for node in self.order):
            return folded
        sizes: dict[NodeView, int] = {}
        for node in reversed(self.order):
            sizes[node] = 1
            if self.ends_layer(node) or node in self._inside or (node.op and node.op.name == "linear"):
                continue
            for parent in filter(None, node.parents):
                needs_card = not parent.op or parent.name or parent in self.roots or parent in self._modules
                if not needs_card and self.uses[parent] == 1 and sizes[node] + sizes[parent] <= MAX_FOLDED:
                    folded.add(parent)
                    sizes[node] += sizes[parent]
        return folded

    def _choose(self, limit: int) -> None:
        links = []
        for node in self.order:
            if len(self._cards) >= limit:
                break
            if node in self.roots or (node.op and node not in self._folded and node not in self._inside):
                card = self._cards.get(node) or self._add(node, node, node.value)
                for step, position in self._inputs(node, card) if node.op else ():
                    parent = step.parents[position]
                    key = parent or (step, position)
                    links.append((key, card, _carries_gradient(step, position)))
                    if not (parent and parent.op) and key not in self._cards and len(self._cards) < limit:
                        self._add(key, parent, step.args[position])
        self.inputs_left_out = len({key for key, _, _ in links} - self._cards.keys())
        edges = Counter(Edge(self._cards.get(key), card, carries) for key, card, carries in links)
        for edge, copies in edges.items():
            self.edges += [edge] * (min(copies, MAX_PARALLEL_EDGES) if edge.source else 1)

    def _inputs(self, step: NodeView, card: Card) -> Iterator[tuple[NodeView, int]]:
        """Add `step` and what folds into it to `card`, and yield where they read a tensor or an array."""
        card.steps += self._steps_of(step)
        call = self._calls.get(step, step)
        reads = [(call, position) for position in range(len(call.args))]
        for reader, position in self._modules[step].inputs if step in self._modules else reads:
            parent = reader.parents[position]
            if parent in self._folded:
                yield from self._inputs(parent, card)
            elif parent or not _is_number(reader.args[position]):
                yield reader, position

    def _add(self, key: Any, node: NodeView | None, value: Array) -> Card:
        if node and node.op:
            kind = "loss" if node in self.roots else "intermediate"
        else:
            kind = "parameter" if node and node.requires_grad else "data"
        self._cards[key] = Card(f"n{len(self._cards)}", kind, node, value, self._name(node))
        return self._cards[key]

    def _name(self, node: NodeView | None) -> str:
        return shortened(self._dotted.get(node.tensor) or node.name or "", 80) if node else ""

    def _name_the_unnamed(self) -> None:
        taken = {card.name for card in self.cards}
        root = self.cards[0]
        if len(self.roots) == 1 and root.steps and not root.name and self.root_kind not in taken:
            root.name = self.root_kind
        unused = {prefix: _numbered(prefix, taken) for prefix in _PREFIXES.values()}
        for card in reversed(self.cards):
            card.name = card.name or next(unused[_PREFIXES[card.kind]])

    def term(self, node: NodeView) -> Term:
        """What a node is called, or else how it was computed."""
        if node in self._cards:
            return variable(self._cards[node].name)
        if node in self._folded or node in self._inside:
            term = self._expression(node)
            return term if len(term.text) <= MAX_TERM or node in self._folded else Term("…")
        return variable(self._name(node) or "…")

    def operand(self, step: NodeView, position: int) -> Term:
        """The same for one of a step's inputs, which may be a plain array or number."""
        parent, arg = step.parents[position], step.args[position]
        if parent:
            return self.term(parent)
        if card := self._cards.get((step, position)):
            return variable(card.name)
        return constant(arg) if _is_number(arg) else Term("array")


def _numbered(prefix: str, taken: set[str]) -> Iterator[str]:
    return (f"{prefix}{n}" for n in count(1) if f"{prefix}{n}" not in taken)


def _is_number(arg: Array) -> bool:
    return not getattr(arg, "shape", ())


def _carries_gradient(step: NodeView, position: int) -> bool:
    parent, op = step.parents[position], step.op
    return bool(parent and parent.requires_grad and op and (op.joint_rule or op.rules[position]))
