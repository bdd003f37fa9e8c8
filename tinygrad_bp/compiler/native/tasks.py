"""The kinds of work that a plan consists of."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ..instructions import Instruction
from .views import Buffer, Pattern, View


class Access(NamedTuple):
    """The entries that a loop reads or writes, in the order in which it does."""

    buffer: Buffer
    offset: int
    pattern: Pattern


@dataclass(eq=False)
class Task:
    reads: Sequence[Any]  # views or accesses, and in a step also NumPy scalars
    write: Any
    is_part = False  # it fills its own part of a new buffer, which another task will complete

    def buffers(self) -> list[Buffer]:
        return [x.buffer for x in (*self.reads, self.write) if type(x) in (View, Access)]


@dataclass(eq=False)
class Step(Task):
    """For each of `size` entries, `write = operation(*reads)`. Only steps can share a loop."""

    write: Access | None
    operation: np.ufunc | str  # or "copy", which also casts, "select" or "check"
    size: int
    combine: np.ufunc | None = (
        None  # then `write = combine(write, operation(*reads))`, which is how to reduce
    )
    is_first: bool = False  # nothing has been combined into `write` yet
    cuts: frozenset[int] = field(init=False)  # how many entries each loop that it needs spans

    def __post_init__(self) -> None:
        cuts = {self.size}
        for access in (*self.reads, self.write):
            if type(access) is Access:
                span = 1
                for n, _ in reversed(access.pattern):
                    cuts.add(span := span * n)
        self.cuts = frozenset(cuts)


@dataclass(eq=False)
class Product(Task):
    """A matrix product. Either b's rows are contiguous, or both a's rows and b's columns."""

    write: View


@dataclass(eq=False)
class Transposition(Task):
    """A copy between two layouts."""

    write: View


@dataclass(eq=False)
class Move(Task):
    """A gather, whose reads are (table, *indices), or a scatter, whose reads are (values, *indices)."""

    write: View
    is_gather: bool
    add: bool = False


@dataclass(eq=False)
class InNumPy(Task):
    """An instruction that NumPy runs, with a view for each of its operands. Without one, it is a copy."""

    write: View | None
    instruction: Instruction | None
    operands: dict[Instruction, View] = field(default_factory=dict)
