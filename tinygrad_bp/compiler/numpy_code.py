"""The back end that needs nothing but NumPy: one line of Python for each few instructions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..primitives import kinds, routines
from ..primitives.kinds import Call, Shape
from .instructions import CONSTANT, INPUT, OPAQUE, Function, Instruction, TraceError, base_of
from .source import Writer, define

_LARGE = 4096  # entries, from which freeing an array early keeps the processor's cache warm


def compile_to_numpy(function: Function) -> Callable[..., Any]:
    writer = NumPyWriter(function)
    parameters = [*map(writer.name, function.inputs)]
    assignments = [*writer.assignments([*function.results, *function.checks], {*function.inputs})]
    last_reader = {operand: step for step, _, reads in assignments for operand in reads}
    kept, lines = {*function.inputs, *function.results}, []
    for step, code, reads in assignments:
        lines.append(f"{writer.name(step)} = {code}")
        dead = [x for x in dict.fromkeys(reads) if last_reader[x] is step and x not in kept]
        if large := [
            writer.name(x) for x in dead if x.primitive is not CONSTANT and np.prod(x.shape) >= _LARGE
        ]:
            lines.append(f"del {', '.join(large)}")

    results, seen = [], {*function.inputs}
    for result in function.results:
        is_own = result not in seen and _is_fresh(result)
        order = "K" if result in function.layouts else "C"
        results.append(f"np.{'asarray' if is_own else 'array'}({writer.code(result)}, order={order!r})")
        seen.add(result)
    lines.append(f"return [{', '.join(results)}]")
    return np.errstate(all="ignore")(define(function.name, parameters, lines, writer.namespace))


def _is_fresh(step: Instruction) -> bool:
    return not step.primitive.is_view and step.primitive not in (INPUT, CONSTANT, OPAQUE, kinds.random)


class NumPyWriter(Writer):
    def __init__(self, function: Function) -> None:
        super().__init__([function.name])
        self._inputs = {*function.inputs}
        self._last_use = last_uses(function)

    def may_fold(self, step: Instruction) -> bool:
        # A folded step runs later, when an array that it reads might have been overwritten.
        return step.primitive is not OPAQUE and not any(
            base_of(x).primitive in _WRITES for x in step.operands
        )

    def call_for(self, step: Instruction) -> Call:
        call = checked_call(self, step)
        if step.primitive in _WRITES and step.operands[0].primitive in _WRITES and self._may_overwrite(step):
            return Call(call.function, call.args, {"overwrite": True})
        if step.primitive is kinds.select and step.shape and _is_zero(step.operands[2]):
            return Call(routines.masked, (step.operands[1], step.operands[0]))
        return call

    def _may_overwrite(self, step: Instruction) -> bool:
        return (
            bool(step.shape) and step.operands[0] not in self._inputs and may_overwrite(step, self._last_use)
        )


def _is_zero(x: Instruction) -> bool:
    return x.primitive is CONSTANT and not x.shape and not any(x.options["value"].tobytes())


_WRITES = (kinds.place, kinds.scatter)


def last_uses(function: Function) -> dict[Instruction, float]:
    """For each array, the position of the last instruction that reads it or a view of it."""
    steps = function.steps()
    last: dict[Instruction, float] = {base_of(x): step.position for step in steps for x in step.operands}
    lent = [x for step in steps if step.primitive is OPAQUE for x in step.operands]  # it may return a view
    return last | {base_of(x): np.inf for x in (*function.results, *lent)}


def may_overwrite(step: Instruction, last_use: dict[Instruction, float]) -> bool:
    """Whether a `place` or `scatter` is the last to need its first operand."""
    target, *others = step.operands
    return last_use.get(target) == step.position and target not in map(base_of, others)


def checked_call(writer: Writer, step: Instruction) -> Call:
    """A step's call, which if opaque must be checked to give the type that it gave in the trace."""
    if step.primitive is not OPAQUE or step.dtype == object:
        return step.call
    name = getattr(step.call.function, "__name__", "op")
    return Call(_of_type, (writer.expression(step.call), step.shape, step.dtype, name))


def _of_type(result: Any, shape: Shape, dtype: np.dtype[Any], name: str) -> Any:
    if np.shape(result) != shape or np.asarray(result).dtype != dtype:
        raise TraceError(f"cannot trace `{name}`: the shape or dtype of its result depends on values")
    return result
