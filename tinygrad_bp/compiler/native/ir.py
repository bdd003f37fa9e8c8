"""Writing LLVM's language. A `Vector` is a register of several lanes, and its operators write instructions.

Shapes and strides are constants, so we spell out the vectors ourselves. That needs none of LLVM's
optimisation passes, which makes compiling quick, and fixes the order of every sum.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import llvmlite.binding as llvm
import numpy as np

INDEX = np.dtype(np.int64)
BOOL = np.dtype(bool)
BYTE = np.dtype(np.uint8)

# Where things lie in Python's objects, in bytes. NumPy's C API fixes an array's fields.
ITEMS = tuple.__basicsize__
TYPE, DATA, FLAGS = object.__basicsize__ - 8, object.__basicsize__, object.__basicsize__ + 48


@dataclass(frozen=True)
class Target:
    cpu: str
    features: str
    vector_bytes: int
    registers: int


@cache
def target_for(generic: bool) -> Target:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if generic:
        return Target("", "", 16, 16)
    features = llvm.get_host_cpu_features()
    vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx2") else 16
    return Target(
        llvm.get_host_cpu_name(), features.flatten(), vector_bytes, 32 if vector_bytes == 64 else 16
    )


@cache
def type_name(dtype: np.dtype[Any], lanes: int = 1, in_memory: bool = False) -> str:
    if dtype.kind == "f":
        name = "float" if dtype.itemsize == 4 else "double"
    else:
        name = "i1" if dtype.kind == "b" and not in_memory else f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def _operator(*names: str) -> Callable[[Vector, Any], Vector]:
    """`names` are LLVM's instruction for floats, for signed integers and for the rest."""

    def operate(self: Vector, other: Any) -> Vector:
        name = names[min("fi".find(self.dtype.kind) % 3, len(names) - 1)]
        result = BOOL if "cmp" in name else self.dtype
        return self.kernel.emit(f"{name} {self}, {self.like(other).name}", result, self.lanes)

    return operate


@dataclass(frozen=True, eq=False)
class Vector:
    kernel: Kernel
    name: str
    dtype: np.dtype[Any]
    lanes: int

    def __str__(self) -> str:
        return f"{type_name(self.dtype, self.lanes)} {self.name}"

    def like(self, other: Any) -> Vector:
        return other if isinstance(other, Vector) else self.kernel.literal(other, self.dtype, self.lanes)

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("ashr")
    __lt__ = _operator("fcmp olt", "icmp slt", "icmp ult")
    __le__ = _operator("fcmp ole", "icmp sle", "icmp ule")
    __gt__ = _operator("fcmp ogt", "icmp sgt", "icmp ugt")
    __ge__ = _operator("fcmp oge", "icmp sge", "icmp uge")
    equals, differs = _operator("fcmp oeq", "icmp eq"), _operator("fcmp une", "icmp ne")

    def __neg__(self) -> Vector:
        return (
            self.kernel.emit(f"fneg {self}", self.dtype, self.lanes)
            if self.dtype.kind == "f"
            else self.like(0) - self
        )

    def __invert__(self) -> Vector:
        return self ^ -1

    def select(self, a: Any, b: Any) -> Vector:
        some = a if isinstance(a, Vector) else b
        return self.kernel.emit(f"select {self}, {some.like(a)}, {some.like(b)}", some.dtype, self.lanes)

    def convert(self, instruction: str, dtype: np.dtype[Any]) -> Vector:
        return self.kernel.emit(f"{instruction} {self} to {type_name(dtype, self.lanes)}", dtype, self.lanes)

    def intrinsic(self, name: str, *others: Any) -> Vector:
        suffix = (f"v{self.lanes}" if self.lanes > 1 else "") + f"f{8 * self.dtype.itemsize}"
        operands = ", ".join(str(self.like(x)) for x in (self, *others))
        text = f"call {type_name(self.dtype, self.lanes)} @llvm.{name}.{suffix}({operands})"
        return self.kernel.emit(text, self.dtype, self.lanes)

    def times_plus(self, factor: Any, term: Any) -> Vector:
        return self.intrinsic("fmuladd", factor, term)

    def lane(self, i: int) -> Vector:
        return self if self.lanes == 1 else self.kernel.emit(f"extractelement {self}, i32 {i}", self.dtype, 1)

    def shuffled(self, other: Vector, picks: Sequence[int]) -> Vector:
        """Lanes of `self` and `other`, counted through both."""
        if len(picks) == 1:
            return self.lane(picks[0])
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {i}' for i in picks)}>"
        return self.kernel.emit(f"shufflevector {self}, {other}, {mask}", self.dtype, len(picks))

    def spread(self, lanes: int) -> Vector:
        """One number in every lane."""
        if lanes == 1:
            return self
        first = self.kernel.emit(
            f"insertelement {type_name(self.dtype, lanes)} poison, {self}, i32 0", self.dtype, lanes
        )
        return first.shuffled(first, [0] * lanes)

    def folded(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """All lanes combined into one, by halves."""
        if self.lanes == 1:
            return self
        half = self.lanes // 2
        result = combine(self.shuffled(self, range(half)), self.shuffled(self, range(half, 2 * half))).folded(
            combine
        )
        return combine(result, self.lane(2 * half)) if self.lanes % 2 else result


@dataclass(frozen=True)
class Pointer:
    kernel: Kernel
    name: str
    dtype: np.dtype[Any]

    def moved(self, by: Vector | int, stride: int = 1) -> Pointer:
        if not stride or (isinstance(by, int) and not by):
            return self
        steps = by * stride if stride != 1 else by
        entry, number = type_name(self.dtype, in_memory=True), getattr(steps, "name", steps)
        text = f"getelementptr {entry}, ptr {self.name}, i64 {number}"
        return Pointer(self.kernel, self.kernel.emit(text, INDEX, 1).name, self.dtype)

    def load(self, lanes: int = 1, stride: int = 1) -> Vector:
        if lanes > 1 and stride == 0:
            return self.load().spread(lanes)
        if lanes > 1 and stride != 1:
            return self.kernel.gathered([self.moved(i * stride).load() for i in range(lanes)])
        dtype = BYTE if self.dtype == BOOL else self.dtype
        value = self.kernel.emit(f"load {type_name(dtype, lanes)}, ptr {self.name}, align 1", dtype, lanes)
        return value.differs(0) if self.dtype == BOOL else value

    def store(self, value: Vector, stride: int = 1) -> None:
        if value.lanes > 1 and stride != 1:
            for i in range(value.lanes):
                self.moved(i * stride).store(value.lane(i))
        else:
            value = value.convert("zext", BYTE) if value.dtype == BOOL else value
            self.kernel.lines.append(f"store {value}, ptr {self.name}, align 1")


State = list[Vector]


class Kernel:
    """One function. It returns 0, or 1 if a check has failed."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lines: list[str] = ["start:"]
        self.declarations: set[str] = set()
        self._numbers, self._block = count(), "start"

    def emit(self, text: str, dtype: np.dtype[Any], lanes: int) -> Vector:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {text}")
        return Vector(self, name, dtype, lanes)

    def literal(self, number: Any, dtype: np.dtype[Any], lanes: int = 1) -> Vector:
        if dtype.kind == "f":  # LLVM spells a float by the bits of the equal double
            text = f"0x{struct.pack('>d', float(dtype.type(number))).hex()}"
        else:
            text = ("true" if number else "false") if dtype == BOOL else str(int(number))
        return Vector(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)

    def gathered(self, numbers: Sequence[Vector]) -> Vector:
        if len(numbers) == 1:
            return numbers[0]
        vector = Vector(self, "poison", numbers[0].dtype, len(numbers))
        for i, number in enumerate(numbers):
            vector = self.emit(f"insertelement {vector}, {number}, i32 {i}", vector.dtype, vector.lanes)
        return vector

    def argument(self, position: int, dtype: np.dtype[Any]) -> Pointer:
        """An operand's start. `places` has two numbers for it: which of `arrays`, and how many bytes in."""
        offset = Pointer(self, "%places", INDEX).moved(2 * position + 1).load()
        return Pointer(self, self.field(self.array(position), DATA).moved(offset).name, dtype)

    def array(self, position: Vector | int) -> Pointer:
        which = Pointer(self, "%places", INDEX).moved(position, 2).load()
        return self.field(Pointer(self, "%arrays", BYTE).moved(which, 8), ITEMS)

    def field(self, owner: Pointer, offset: int) -> Pointer:
        """The pointer that a Python object has at this offset."""
        return Pointer(self, self.emit(f"load ptr, ptr {owner.moved(offset).name}", INDEX, 1).name, BYTE)

    def repeat(
        self, times: int, body: Callable[[Vector | int, State], State | None], state: State | None = None
    ) -> State:
        """`for i in range(times): state = body(i, state)`."""
        state = state or []
        if times <= 1:
            return body(0, state) or [] if times else state
        before, loop, after = self._block, f"loop{next(self._numbers)}", f"after{next(self._numbers)}"
        self._start(loop, f"br label %{loop}")
        first, start = [self.literal(0, INDEX), *state], len(self.lines)
        i, *current = [self.emit("", x.dtype, x.lanes) for x in first]
        state, following = body(i, current) or [], i + 1
        for n, (initial, later) in enumerate(zip(first, [following, *state])):
            kind = type_name(initial.dtype, initial.lanes)
            self.lines[start + n] += f"phi {kind} [{initial.name}, %{before}], [{later.name}, %{self._block}]"
        self._start(after, f"br {following.differs(times)}, label %{loop}, label %{after}")
        return state

    def in_blocks(self, length: int, block: int, body: Callable[[Vector | int, int], None]) -> None:
        """`body(start, size)` for each full block, and once more for what is left."""
        self.repeat(length // block, lambda i, _: body(i * block, block))
        if length % block:
            body(length - length % block, length % block)

    def nest(
        self,
        shape: Sequence[int],
        pointers: list[Pointer],
        strides: Sequence[Sequence[int]],
        body: Callable[[list[Pointer]], None],
    ) -> None:
        """`body(pointers)` at each position of `shape`, with each pointer moved by its own strides."""
        if not shape:
            return body(pointers)

        def inside(i: Vector | int, _: State) -> None:
            moved = [pointer.moved(i, own[0]) for pointer, own in zip(pointers, strides)]
            self.nest(shape[1:], moved, [own[1:] for own in strides], body)

        self.repeat(shape[0], inside)

    def fail_if(self, condition: Vector) -> None:
        passed = f"passed{next(self._numbers)}"
        self._start(passed, f"br {condition}, label %failed, label %{passed}")

    def _start(self, block: str, jump: str) -> None:
        self.lines += [jump, f"{block}:"]
        self._block = block

    def text(self, name: str) -> str:
        body = "\n".join(self.lines)
        head = f"define i32 @{name}(ptr %arrays, ptr %places, ptr %board) #0"
        return f"{head} {{\n{body}\nret i32 0\nfailed:\nret i32 1\n}}\n"
