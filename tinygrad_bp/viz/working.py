"""One step worked out as text: its formulas, and for single entries their numbers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ..core import Array, NodeView
from ..core.memory import Forgotten
from ..expressions import Term, applied
from .cards import Card, Sheet
from .derivatives import LocalDerivatives
from .expressions import entry_of, expression, gradient_name, own_index, variable
from .rules import Rules, sent_back
from .style import Index, factor, significant

MAX_ENTRIES, SAMPLE = 128, 16  # a larger array offers only a sample of its entries
MAX_TERMS = 4

Rows = list[tuple[str, str]]  # a label and a text
Gradients = Mapping[NodeView, Array]


@dataclass
class Working:
    formula: str
    entries: dict[str, Rows]  # by the entry's name; the first is shown until the reader chooses another


def _at(name: str, index: Index) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def _offered(array: Array) -> list[Index]:
    """The entries to choose from. The first is not 0 if possible, since a 0 shows little."""
    flat = np.ravel(array)
    if flat.size <= MAX_ENTRIES:
        positions = [*range(flat.size)]
    else:
        largest = np.argpartition(np.abs(flat), -SAMPLE // 2)[-SAMPLE // 2 :]
        positions = sorted({*range(SAMPLE // 2), *largest.tolist()})
    first = [position for position in positions if flat[position]][:1]
    return [np.unravel_index(position, np.shape(array)) for position in dict.fromkeys(first + positions)]


def forward_working(sheet: Sheet, card: Card, digits: int) -> Working:
    """How the card got its value."""

    def written(step: NodeView, index: Index) -> Term:
        def operand(_: NodeView, position: int, index: Index = index) -> Term:
            parent, arg = step.parents[position], step.args[position]
            if parent is None or parent not in card.steps:
                return entry_of(arg, index, digits)
            return written(parent, own_index(arg, index))

        assert step.op
        if step.op.elementwise and not sheet.ends_layer(step):
            return expression(step, operand)
        if step.op.name == "sum" and not index and 0 < step.args[0].size <= MAX_TERMS:
            terms = [operand(step, 0, each) for each in np.ndindex(step.args[0].shape)]
        elif step.op.name in ("matmul", "linear") and all(np.ndim(x) in (1, 2) for x in step.args):
            terms = _products(step, index, digits)
            if len(step.args) > 2:  # the bias
                terms.append(operand(step, 2))
        else:
            terms = []
        if not terms:
            return entry_of(step.value, index, digits)
        return reduce(lambda total, term: applied("add", [total, term]), terms)

    entries = {}
    if not any(isinstance(x, Forgotten) for step in card.steps for x in (step.value, *step.args)):
        for index in _offered(card.value):
            name, result = _at(card.name, index), significant(card.value[index], digits)
            sides = dict.fromkeys([written(card.steps[0], index).text, result])
            entries[name] = [("value", " = ".join([name, *sides]))]
    return Working(f"{card.name} = {card.formula}", entries)


def _products(step: NodeView, index: Index, digits: int) -> list[Term]:
    """The terms of one entry of a matrix product."""
    left, right = step.args[:2]
    if step.op and step.op.name == "linear":
        right = right.T
    row = left[index[0]] if left.ndim == 2 else left
    column = right[:, index[-1]] if right.ndim == 2 else right
    terms = [
        applied("multiply", [entry_of(row, (k,), digits), entry_of(column, (k,), digits)])
        for k in range(min(len(row), MAX_TERMS))
    ]
    if len(row) > MAX_TERMS:
        terms.append(Term(f"… {len(row) - MAX_TERMS:,} more"))
    return terms


class BackwardStep:
    """What a card sends to its receivers. Without gradients, it has only the formulas."""

    def __init__(self, sheet: Sheet, card: Card, before: Gradients, after: Gradients, digits: int) -> None:
        assert card.node
        self._card, self._before, self._after, self._digits = card, before, after, digits
        self._g: Array = after.get(card.node)
        self._rules, self._derivatives = Rules(sheet, card, self._g), LocalDerivatives(card)
        nodes = [card.node, *sheet.receivers(card)]
        self.is_hidden = any(isinstance(after.get(node), Forgotten) for node in nodes)  # inside vmap
        self._shares = {} if self._g is None or self.is_hidden else sent_back(card, self._g)

    def working(self, receiver: NodeView, name: str, is_first: bool) -> Working:
        """The share for one receiver. Unless it `is_first`, it adds to those that came before."""
        formula = self._rules.formula(receiver)
        formula = formula or f"{gradient_name(self._card.name)}, sent back through {self._card.formula}"
        entries = {
            _at(gradient_name(name), index): self._rows(receiver, name, index)
            for index in (_offered(self._shares[receiver]) if receiver in self._shares else ())
        }
        return Working(f"{gradient_name(name)} {'=' if is_first else '+='} {formula}", entries)

    def _rows(self, receiver: NodeView, name: str, index: Index) -> Rows:
        digits, share, total = self._digits, self._shares[receiver][index], self._after[receiver][index]
        rows, arithmetic = [], ""
        if numbers := self._rules.with_numbers(receiver, index, digits):
            rows.append(("numbers", numbers))
        if found := self._derivatives.of(receiver, index):
            factors, arithmetic = self._chain_rule(_at(variable(name).text, index), *found)
            rows += factors
        if np.isnan(share) and not np.isnan(total):
            share, arithmetic = 0, "discarded later, so "
        rows.append(("share", arithmetic + significant(share, digits)))
        if receiver in self._before:
            old, new = significant(self._before[receiver][index], digits), significant(total, digits)
            rows.append(("total", f"old {old} + share {factor(share, digits)} = new {new}"))
        return rows

    @np.errstate(all="ignore")
    def _chain_rule(self, entry: str, positions: Array, local: Array) -> tuple[Rows, str]:
        """The factors of a share, and their sum of products up to its equals sign."""
        digits, sender = self._digits, self._card.name
        if not len(positions):
            return [("local derivative", f"0 for every entry of {sender}")], ""
        upstream = np.ravel(self._g)[positions]
        products, shown = upstream * local, np.arange(len(positions))
        if len(shown) > MAX_TERMS:
            shown = np.sort(np.argsort(-np.abs(products), kind="stable")[: MAX_TERMS - 1])
        gradients, derivatives, terms = [], [], []
        for k in shown:
            index = np.unravel_index(positions[k], self._card.value.shape)
            gradients.append(f"{_at(gradient_name(sender), index)} = {significant(upstream[k], digits)}")
            derivatives.append(f"∂{_at(sender, index)}/∂{entry} = {significant(local[k], digits)}")
            terms.append(f"{factor(upstream[k], digits)} × {factor(local[k], digits)}")
        if more := len(positions) - len(shown):
            terms.append(f"{factor(np.delete(products, shown).sum(), digits)} from {more:,} smaller terms")
        rows = [("upstream", ",  ".join(gradients)), ("local derivative", ",  ".join(derivatives))]
        return rows, " + ".join(terms) + " = "
