"""The tape: instructions in the order in which they were made, each only once."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..core import Array, Value
from ..core.arrays import read_only
from ..core.modes import using
from ..primitives import kinds
from ..primitives.kinds import Call, Primitive, Shape
from ..trees import fingerprint, leaves, tree_map
from .instructions import CONSTANT, INPUT, OPAQUE, Instruction, needed
from .simplify import simplified


class Tape:
    def __init__(self, careful: bool = False, readable: bool = False) -> None:
        self.careful = careful  # take nothing to be rare
        self.readable = readable  # note NumPy's calls as they are, for `explain`
        self.instructions: list[Instruction] = []
        self.checks: list[Instruction] = []
        self.rare: list[Instruction] = []  # if readable: the conditions that the code takes to be false
        self.draws: list[Instruction] = []
        self.failures: list[Exception] = []  # errors that depend on values, which the function may catch
        self.examples: dict[Instruction, Array] = {}  # the inputs' values, and what an opaque call has needed
        self.known: dict[Hashable, Instruction] = {}
        self.end_of_forward: int | None = None
        self._checked = 0

    def append(
        self, primitive: Primitive, operands: Sequence[Instruction], options: Any, shape: Shape, dtype: Any
    ) -> Instruction:
        new = Instruction(primitive, tuple(operands), options, shape, dtype, len(self.instructions))
        self.instructions.append(new)
        return new

    def input(self, example: Array) -> Instruction:
        new = self.append(INPUT, (), {}, np.shape(example), example.dtype)
        self.examples[new] = read_only(example)
        return new

    def draw(self, shape: Shape) -> Instruction:
        options = {"shape": shape, "draw": _example_draw}
        self.draws.append(self.append(kinds.random, (), options, shape, np.dtype(np.float32)))
        return self.draws[-1]

    def constant(self, value: Value) -> Instruction:
        content = value.tobytes()
        if value.size > 1 and content == content[: value.itemsize] * value.size:
            return self.emit(kinds.broadcast, self.constant(value.flat[0]), shape=value.shape)
        key = value.shape, value.dtype, content
        if key not in self.known:
            owned = np.frombuffer(content, value.dtype).reshape(value.shape)[()]
            self.known[key] = self.append(CONSTANT, (), {"value": owned}, value.shape, value.dtype)
        return self.known[key]

    def emit(self, primitive: Primitive, *operands: Instruction, **options: Any) -> Instruction:
        key = primitive, operands, *options.values()
        found = self.known.get(key)
        if found is None:
            shape, dtype = primitive.type_of(*operands, **options)
            found = simplified(self, primitive, operands, options, shape)
            if found is None:
                found = self.append(primitive, operands, options, shape, dtype)
                if primitive is kinds.check:
                    self.checks.append(found)
            self.known[key] = found
        return found

    def opaque(self, call: Call) -> Instruction:
        """Only running the call can tell the type of its result, so it runs now, on the examples."""
        key = call.function, fingerprint((call.args, call.options))
        if key not in self.known:
            operands = [leaf for leaf in leaves((call.args, call.options)) if type(leaf) is Instruction]
            self.evaluate(operands)
            result = self._run(call)
            is_array = isinstance(result, np.ndarray | np.generic | int | float)
            like = np.asarray(result if is_array else None)  # anything else counts as one object
            self.known[key] = self.append(OPAQUE, operands, {"call": call}, like.shape, like.dtype)
            self.examples[self.known[key]] = read_only(result)
        return self.known[key]

    def evaluate(self, wanted: Sequence[Instruction]) -> None:
        # A backward pass is traced on made-up gradients, so its checks must wait for the real ones.
        checks = self.checks[self._checked :] if self.end_of_forward is None else []
        self._checked = len(self.checks)
        with np.errstate(all="ignore"):
            for step in needed([*wanted, *checks], self.examples):
                self.examples[step] = read_only(self._run(step.call))

    def _run(self, call: Call) -> Any:
        args, options = tree_map(lambda x: self.examples[x] if type(x) is Instruction else x, call[1:])
        try:
            with using(interpreter=None, in_transform=False):
                return call.function(*args, **options)
        except (ValueError, ArithmeticError, IndexError) as error:
            self.failures.append(error)
            raise

    @contextmanager
    def for_a_while(self, examples: Iterable[tuple[Instruction, Array]]) -> Iterator[None]:
        """Afterwards, forget these examples and all that was put on the tape."""
        before = self.instructions.copy(), self.checks.copy(), self.known.copy(), self.examples.copy()
        self.examples.update(examples)
        try:
            yield
        finally:
            self.instructions, self.checks, self.known, self.examples = before

    def summary(self) -> list[Hashable]:
        """Everything on the tape, for comparing two traces."""
        return [
            (
                step.primitive,
                [operand.position for operand in step.operands],
                fingerprint(step.options, identity) if step.primitive in (CONSTANT, OPAQUE) else step.options,
            )
            for step in self.instructions
        ]


def identity(item: Any) -> Hashable:
    """The same for an object of one trace and its counterpart in another."""
    if type(item) is Instruction:
        return item.position
    item = getattr(item, "__wrapped__", item)
    return getattr(item, "__code__", item if isinstance(item, Hashable) else id(item))


def _example_draw(shape: Shape) -> Value:
    return np.random.default_rng(0).random(shape, np.float32)
