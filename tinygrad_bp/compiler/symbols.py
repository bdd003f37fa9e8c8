"""Symbols: stand-ins for arrays, which put the primitives that are applied to them on a tape."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..core import Array, Value
from ..core.arrays import as_array
from ..primitives import kinds
from ..primitives.kinds import Call, Member, Primitive
from ..primitives.stand_in import Lowering
from ..trees import branches, leaves, tree_map
from .instructions import Instruction, TraceError, Unexpected
from .tape import Tape


class Symbol(Lowering):
    level = 0

    def __init__(self, tape: Tape, instruction: Instruction, kind: type | None = None) -> None:
        super().__init__(instruction, instruction.shape, instruction.dtype)
        self.tape, self.kind = tape, kind or self.kind

    def bind(self, primitive: Primitive, operands: Sequence[Array], options: dict[str, Any]) -> Array:
        tape = self.tape
        if tape.readable:
            result = self.call_opaquely(*primitive.call(*operands, **options))
            if primitive is kinds.check and options["error"] is not Unexpected:
                tape.checks.append(result.content)
            return result
        result = Symbol(tape, tape.emit(primitive, *[instruction_of(tape, x) for x in operands], **options))
        return result.viewing(operands[0]) if primitive.is_view else result

    def numpy_call(self, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]) -> Any:
        if not self.tape.readable and not any(map(_is_complex, args)):
            return super().numpy_call(function, args, options)
        index = args[1] if function is operator.getitem else None
        if any(type(part) is Symbol and part.dtype == bool for part in leaves(index)):
            self.refuse_selection()
        if self.tape.readable and self.tape.end_of_forward and function is np.multiply and not options:
            args = _with_plain_factor(*args)
            if type(args[1]) is float and args[1] == 1 and args[0].dtype.kind == "f":
                return args[0].duplicate(args[0].kind)
        return self.call_opaquely(function, args, options)

    def call_opaquely(
        self, function: Callable[..., Any], args: Sequence[Any], options: dict[str, Any]
    ) -> Any:
        tape = self.tape
        words = {x.upper() for x in (*args, *options.values()) if type(x) is str}
        if words & {"A", "K"} and function in (np.ravel, np.reshape) and not tape.readable:
            self.refuse("an order that depends on the layout in memory", "use 'C' or 'F'")

        def operand(leaf: Any) -> Any:
            if type(leaf) is not Symbol:
                if not isinstance(leaf, np.ndarray):
                    return leaf
                return as_array(leaf, copy=True) if leaf.dtype.kind in "biuf" else np.array(leaf)
            instruction = instruction_of(tape, leaf)
            if leaf.kind in (int, float, bool) and not tape.readable:
                return tape.opaque(Call(Member("item"), (instruction,)))
            return instruction

        result = self._symbols(tape.opaque(Call(function, *tree_map(operand, (tuple(args), options)))))
        if type(result) is Symbol and args and type(args[0]) is Symbol:
            is_view = np.may_share_memory(tape.examples[result.content], tape.examples[args[0].content])
            return result.viewing(args[0]) if is_view else result
        return self._refuse_write() if result is None else result

    def _symbols(self, instruction: Instruction) -> Any:
        """A symbol for each array in what an opaque call returned."""
        tape, example = self.tape, self.tape.examples[instruction]
        if (items := branches(example)) is not None:
            parts = [
                self._symbols(tape.opaque(Call(operator.getitem, (instruction, key)))) for key, _ in items
            ]
            return getattr(example, "_make", type(example))(parts)
        if example is None:
            return None
        if instruction.dtype.kind not in "biufc":
            self.refuse(
                f"a result of type {getattr(example, 'dtype', type(example).__name__)}", "keep to numbers"
            )
        if type(example) in (int, float, bool) and not tape.readable:
            instruction = tape.opaque(Call(np.asarray, (instruction,)))
        return Symbol(tape, instruction, type(example))

    def attempt(self, first: Callable[[], Any], function: Callable[..., Any], args: Any, options: Any) -> Any:
        earlier = len(self.tape.failures)
        try:
            return first()
        except Exception:
            del self.tape.failures[earlier:]  # it is we who catch these, not the traced function
            return self.call_opaquely(function, args, options)

    def holding(self, array: Value) -> Symbol:
        if self.tape.readable:
            return self.call_opaquely(np.array, (array,), {})  # type: ignore[no-any-return]
        return Symbol(self.tape, self.tape.constant(array), np.ndarray)

    def rarely(self) -> bool:
        """No, with a check that sends the call to a careful trace if that turns out wrong."""
        if self.tape.readable:  # code for a reader has the rare lines only if the example needs them
            self.tape.evaluate([self.content])
            holds, call = bool(np.any(self.tape.examples[self.content])), self.content.call
            is_nan = call.function is np.not_equal and call.args[0] is call.args[1]  # which would show anyway
            if not holds and not is_nan:
                self.tape.rare.append(self.any().content)
            return holds
        if not self.tape.careful:
            kinds.check(self, self, error=Unexpected, message="")
        return self.tape.careful

    def refuse(self, what: str, fix: str) -> NoReturn:
        self.tape.failures.append(TraceError(f"cannot trace {what}: {fix}"))
        raise self.tape.failures[-1]

    def __repr__(self) -> str:
        return f"<traced {self.dtype} array of shape {self.shape}>"


def instruction_of(tape: Tape, x: Array) -> Instruction:
    if type(x) is not Symbol:
        return tape.constant(np.asarray(x))
    if x.tape is not tape:
        raise TraceError("a traced value was kept after its call; return it instead of storing it")
    return x.content  # type: ignore[no-any-return]


def _is_complex(x: Any) -> bool:
    """No primitive is meant for these, but data may pass through them, as in `abs(np.fft.rfft(x))`."""
    return type(x) is complex or (isinstance(x, Symbol | np.ndarray | np.generic) and x.dtype.kind == "c")


def _with_plain_factor(a: Array, b: Array) -> tuple[Array, Array]:
    """Write a constant factor whose entries are all equal, such as a sum's gradient, as one number."""
    symbol, factor = (a, b) if type(a) is Symbol else (b, a)
    if issubclass(type(factor), np.ndarray | np.floating) and factor.dtype == symbol.dtype and factor.size:
        fits = factor.dtype.kind == "f" and np.broadcast_shapes(factor.shape, symbol.shape) == symbol.shape
        if fits and np.all(factor == factor.flat[0]):
            number = float(factor.flat[0])
            return (symbol, number) if number == 1 or symbol is a else (number, symbol)
    return a, b
