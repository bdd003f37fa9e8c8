"""A card's backward step as formulas, such as `dz = dy * y * (1 - y)`, from its ops' rules run on symbols."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ..compiler.instructions import Instruction, needed
from ..compiler.source import Writer
from ..compiler.symbols import Symbol
from ..compiler.tape import Tape
from ..core import Array, Node, NodeView, Op, Tensor
from ..core.arrays import top_stand_in
from ..core.backward import propagate
from ..core.graph import Options
from ..core.interpreter import Interpreter
from ..core.memory import Forgotten
from ..core.modes import using
from ..core.user_ops import Shielded
from ..expressions import Term, applied
from ..primitives.kinds import Call, Member, Shape
from .cards import Card, Sheet
from .expressions import constant, entry_of, gradient_name, option
from .style import Index

LONGEST = 200  # characters

# Gives what a rule is to see in the place of a step's argument, or of its result if the position is None.
Substitute = Callable[[NodeView, int | None, Array], Array]


def sent_back(card: Card, g: Array, substitute: Substitute | None = None) -> dict[NodeView, Array]:
    """The shares that the card's rules make of `g`, which may be a symbol or a tensor as well as an array."""
    copies: dict[NodeView, Node] = {}
    for step in reversed(card.steps):
        parents = [copies.setdefault(p, Node(True)) if p and p.requires_grad else None for p in step.parents]
        args, value = [*step.args], step.value
        if substitute:
            args = [substitute(step, position, arg) for position, arg in enumerate(args)]
            value = substitute(step, None, value)
        copies[step] = Node(True, step.op, parents, args, dict(step.options), value)
    with np.errstate(all="ignore"):
        grads = propagate({copy: bool(copy.op) for copy in reversed(copies.values())}, g, keep=True)
    return {node: grads[copy] for node, copy in copies.items() if copy in grads and not copy.op}


class _WholeOps(Interpreter):
    """Keeps an op that a rule calls as one instruction, so that it is written by its name."""

    def __init__(self) -> None:
        super().__init__()
        self.ops: dict[object, Op] = {}  # by forward function

    def uses_stand_ins(self) -> bool:
        return True

    def apply(self, op: Op, operands: Sequence[Array], options: Options) -> Array:
        top = top_stand_in(operands)
        if top is None or any(isinstance(operand, Tensor) for operand in operands):
            return super().apply(op, operands, options)
        self.ops[op.forward] = op
        return top.call_opaquely(op.forward, operands, options)


class Rules:
    """The formula of each share that a card sends."""

    def __init__(self, sheet: Sheet, card: Card, g: Array) -> None:
        self._sheet, self._tape = sheet, Tape(readable=True)
        self._symbols: dict[object, Symbol] = {}
        self._names: dict[Instruction, Term] = {}
        self._shares: dict[NodeView, Array] = {}
        with using(interpreter=None):
            self._calls = _WholeOps()
        try:
            with using(interpreter=self._calls):
                seed = self._input(Term(gradient_name(card.name)), card.value if g is None else g)
                self._shares = sent_back(card, seed, self._symbol)
        except Exception:  # a rule may need real numbers, and then the panel goes without its formula
            pass
        self._sigmoids = {
            self._symbols[step.parents[0]].content: self._symbols[step].content
            for step in card.steps
            if step.op and step.op.name == "sigmoid" and step in self._symbols
        }

    def _input(self, name: Term, example: Array) -> Symbol:
        if isinstance(example, Forgotten):
            example = np.ones(example.shape, example.dtype)
        instruction = self._tape.input(example)
        self._names[instruction] = name
        return Symbol(self._tape, instruction, type(example))

    def _symbol(self, step: NodeView, position: int | None, value: Array) -> Array:
        if not hasattr(value, "dtype"):  # a Python number, which rules may branch on
            return value
        key = step if position is None else step.parents[position] or (step, position)
        if key not in self._symbols:
            name = self._sheet.term(step) if position is None else self._sheet.operand(step, position)
            self._symbols[key] = self._input(name, value)
        return self._symbols[key]

    def formula(self, receiver: NodeView) -> str | None:
        """None if the rule cannot be traced, or is too long to read."""
        return self._written(receiver, self._names, is_entry=False)

    def with_numbers(self, receiver: NodeView, index: Index, digits: int) -> str | None:
        """The formula for one entry, if it works entry by entry and is more than a copy."""
        share = self._shares.get(receiver)
        steps = needed([share.content], self._names) if type(share) is Symbol else []
        if not all(_is_elementwise(step.call, self._calls.ops) for step in steps):
            return None
        if all(_only_copies(step.call) for step in steps):
            return None
        inputs = {operand for step in steps for operand in step.operands} & self._names.keys()
        inputs |= {self._sigmoids[x] for x in inputs if x in self._sigmoids}
        numbers = {x: entry_of(self._tape.examples[x], index, digits) for x in inputs}
        return self._written(receiver, numbers, is_entry=True)

    def _written(self, receiver: NodeView, names: Mapping[Instruction, Term], is_entry: bool) -> str | None:
        share = self._shares.get(receiver)
        if type(share) is not Symbol:
            return None
        speller = _Speller(names, self._calls.ops, self._sigmoids)
        try:
            return speller.term(share.content).text if is_entry else speller.stretched(share.content).text
        except _TooLong:
            return None


class _TooLong(Exception):
    pass


class _Speller(Writer):
    """Writes one expression for a reader: in the user's names, and without what only serves the machine."""

    def __init__(
        self,
        names: Mapping[Instruction, Term],
        ops: Mapping[object, Op],
        sigmoids: Mapping[Instruction, Instruction],
    ) -> None:
        super().__init__()
        self._terms, self._ops, self._sigmoids = dict(names), ops, sigmoids
        self._shapes: dict[Instruction, Shape] = {}  # of terms that leave broadcasting to their context

    def term(self, item: Any) -> Term:
        if isinstance(item, float | np.floating):
            return constant(item)
        if type(item) is not Instruction:
            return super().term(item)
        if item not in self._terms:
            call = item.call
            if _is_elementwise(call, self._ops):
                self._terms[item] = self.term(call.args[0]) if _only_copies(call) else self.expression(call)
                shapes = [self._shapes.get(x, x.shape) for x in item.operands]
                self._shapes[item] = np.broadcast_shapes(*shapes)
            else:
                args = tuple(self.stretched(x) if type(x) is Instruction else x for x in call.args)
                self._terms[item] = self.expression(Call(call.function, args, call.options))
            if len(self._terms[item].text) > LONGEST:
                raise _TooLong
        return self._terms[item]

    def stretched(self, item: Instruction) -> Term:
        """The term in its full shape. Elsewhere `broadcast_to` is left out, as NumPy broadcasts anyway."""
        term = self.term(item)
        if self._shapes.get(item, item.shape) == item.shape:
            return term
        return applied("np.broadcast_to", [term, self.term(item.shape)])

    def refer_to(self, item: Any) -> str:
        if not callable(item):
            return option(item)
        if item in self._ops:
            return self._ops[item].name
        name = getattr(item, "__name__", "f")
        return f"rule_of_{name}" if isinstance(item, Shielded) else name

    def expression(self, call: Call) -> Term:
        op = self._ops.get(call.function)
        # Rules call these helpers to keep digits. On paper they are simpler.
        match op.name if op else None, [*map(self.term, call.args)]:
            case "one_minus_sigmoid", [x]:
                known = self._sigmoids.get(call.args[0])
                sigmoid = self.term(known) if known else applied("sigmoid", [x])
                return applied("subtract", [Term("1"), sigmoid])
            case (("gate" | "times_exp"), [g, factor]):
                return applied("multiply", [g, factor])
            case "softmax_minus_one_hot", [logits, labels]:
                return applied("subtract", [applied("softmax", [logits]), applied("one_hot", [labels])])
            case "through_softmax", [g, p]:
                options = [f"axis={self.code(call.options['axis'])}", "keepdims=True"]
                mean = applied("np.sum", [applied("multiply", [g, p])], options=options)
                return applied("multiply", [p, applied("subtract", [g, mean])])
        return super().expression(call)


def _only_copies(call: Call) -> bool:
    is_cast = isinstance(call.function, Member) and call.function.__name__ == "astype"
    return is_cast or call.function is np.broadcast_to


def _is_elementwise(call: Call, ops: Mapping[object, Op]) -> bool:
    if op := ops.get(call.function):
        return op.elementwise or op.name == "gate"
    is_map = isinstance(call.function, np.ufunc) and call.function.signature is None
    return is_map or call.function is np.where or _only_copies(call)
