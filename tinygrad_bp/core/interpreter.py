"""The engine's one extension point: an object that runs ops in place of `record`.

class Logger(Interpreter):
    def apply(self, op, operands, options):
        print(op.name)
        return super().apply(op, operands, options)

with using(interpreter=Logger()): ...
"""

from collections.abc import Sequence
from typing import TypeVar

from .arrays import Array
from .backward import Shares, apply_rules
from .graph import Node, Op, Options, Order
from .modes import current_modes
from .record import record
from .tensor import Tensor


class Interpreter:
    """Hands everything on to the interpreter that was at work when it was made, and finally to the engine."""

    def __init__(self) -> None:
        self.outer = current_modes().interpreter

    def apply(self, op: Op, operands: Sequence[Array], options: Options) -> Array:
        """Run an op."""
        if self.outer is not None:
            return self.outer.apply(op, operands, options)
        return record(op, operands, options, current_modes().recording)

    def apply_rules(self, node: Node, g: Array, wanted: Order, out: Array, args: Sequence[Array]) -> Shares:
        """Run a node's rules."""
        return (self.outer.apply_rules if self.outer else apply_rules)(node, g, wanted, out, args)

    def uses_stand_ins(self) -> bool:
        return self.outer is not None and self.outer.uses_stand_ins()

    def buffer(self, array: Array) -> Array:
        """A new array, in the form in which what is computed here can be assigned into it."""
        return self.outer.buffer(array) if self.outer else array

    def resolve(self, tensor: Tensor) -> Tensor:
        """The tensor that is read and written in the place of this one."""
        return self.outer.resolve(tensor) if self.outer else tensor

    def before_writing(self, tensor: Tensor, value: Array) -> None:
        """A chance to refuse that a tensor takes a new value."""
        if self.outer:
            self.outer.before_writing(tensor, value)


Kind = TypeVar("Kind", bound=Interpreter)


def at_work(kind: type[Kind]) -> Kind | None:
    """The innermost interpreter of this kind, if there is one."""
    interpreter = current_modes().interpreter
    while interpreter is not None and not isinstance(interpreter, kind):
        interpreter = interpreter.outer
    return interpreter
