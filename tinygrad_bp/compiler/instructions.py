"""The compiler's language: a flat list of typed instructions, each one primitive."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np

from ..primitives.kinds import Call, Primitive, Shape


class TraceError(TypeError):
    """The function does something that a fixed list of instructions cannot repeat."""


class Unexpected(Exception):
    """Something has happened that the trace took to be rare, and left out."""


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    primitive: Primitive
    operands: tuple[Instruction, ...]
    options: dict[str, Any]
    shape: Shape
    dtype: np.dtype[Any]
    position: int

    @property
    def call(self) -> Call:
        """The NumPy call that it stands for, with instructions in the places of arrays."""
        return self.primitive.call(*self.operands, **self.options)

    def __repr__(self) -> str:
        operands = ", ".join(f"%{operand.position}" for operand in self.operands)
        return f"%{self.position}: {self.dtype}{list(self.shape)} = {self.primitive}({operands})"


def _given(*operands: Any, **options: Any) -> NoReturn:
    raise TraceError("a traced value was kept after its call; return it instead of storing it")


INPUT = Primitive("input", _given, _given)
CONSTANT = Primitive("constant", lambda value: Call(np.asarray, (value,)), _given)
OPAQUE = Primitive("opaque", lambda *operands, call: call, _given)


def needed(results: Iterable[Instruction], given: Collection[Instruction]) -> list[Instruction]:
    """The instructions that lead from `given` to `results`, in their order. The others are dead code."""
    found = [*dict.fromkeys(result for result in results if result not in given)]
    seen = set(found)
    for step in found:
        for operand in step.operands:
            if operand not in seen and operand not in given:
                seen.add(operand)
                found.append(operand)
    return sorted(found, key=attrgetter("position"))


def base_of(instruction: Instruction) -> Instruction:
    """What an instruction is a view of."""
    while instruction.primitive.is_view:
        instruction = instruction.operands[0]
    return instruction


@dataclass
class Function:
    """What a back end compiles. Each result comes back as an array that shares memory with nothing."""

    name: str
    inputs: list[Instruction]
    results: list[Instruction]
    checks: list[Instruction]
    # Values that pass between two functions of ours may lie in memory in any order of their axes.
    # The back end of the first notes that order here, for the second.
    layouts: dict[Instruction, tuple[int, ...] | None]

    def steps(self) -> list[Instruction]:
        return needed([*self.results, *self.checks], set(self.inputs))
