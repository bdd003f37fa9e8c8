"""Replacing an instruction by a cheaper one of the same value, as it is put on the tape."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..primitives import kinds
from ..primitives.kinds import Primitive, Shape
from .instructions import CONSTANT, Instruction

if TYPE_CHECKING:
    from .tape import Tape

_ENTRY_BY_ENTRY = (kinds.map_, kinds.select, kinds.cast)
_FOLDED = (*_ENTRY_BY_ENTRY, kinds.reduce, kinds.reshape, kinds.transpose, kinds.slice_, kinds.concatenate)


def simplified(
    tape: Tape, primitive: Primitive, operands: tuple[Instruction, ...], options: dict[str, Any], shape: Shape
) -> Instruction | None:
    first = operands[0]
    if primitive in _FOLDED and all(x.primitive is CONSTANT for x in operands):
        with np.errstate(all="ignore"):
            return tape.constant(primitive(*(x.options["value"] for x in operands), **options))
    if primitive in _ENTRY_BY_ENTRY and any(x.primitive is kinds.broadcast for x in operands):
        small = (x.operands[0] if x.primitive is kinds.broadcast else x for x in operands)
        return tape.emit(kinds.broadcast, tape.emit(primitive, *small, **options), shape=shape)
    if primitive is kinds.map_ and len(operands) == 2 and first.dtype.kind == "f":
        return _arithmetic(tape, options["ufunc"], *operands)
    if primitive is kinds.matmul and first.shape[-1] == 1:  # an outer product
        return tape.emit(kinds.map_, *operands, ufunc=np.multiply)
    if primitive.is_view:
        return _view(tape, primitive, first, options, shape)
    return None


def _number(x: Instruction) -> float | None:
    return float(x.options["value"]) if x.primitive is CONSTANT and not x.shape else None


def _arithmetic(tape: Tape, ufunc: np.ufunc, a: Instruction, b: Instruction) -> Instruction | None:
    if _number(b) == 1 and ufunc in (np.multiply, np.divide, np.power):
        return a
    if _number(a) == 1 and ufunc is np.multiply:
        return b
    if ufunc is np.power and (exponent := _number(b)) is not None:
        if exponent in (2, 3, 4):
            lower = tape.emit(kinds.map_, a, tape.constant(a.dtype.type(exponent - 1)), ufunc=np.power)
            return tape.emit(kinds.map_, a, lower, ufunc=np.multiply)
        if exponent in (0.5, -1):  # as NumPy itself does
            return tape.emit(kinds.map_, a, ufunc=np.sqrt if exponent == 0.5 else np.reciprocal)
    return None


def _view(
    tape: Tape, primitive: Primitive, x: Instruction, options: dict[str, Any], shape: Shape
) -> Instruction | None:
    if primitive in (kinds.reshape, kinds.broadcast) and x.shape == shape:
        return x
    if x.primitive is kinds.broadcast and not x.operands[0].shape:  # one number everywhere
        return tape.emit(kinds.broadcast, x.operands[0], shape=shape)
    if primitive is x.primitive is kinds.reshape:
        return tape.emit(kinds.reshape, x.operands[0], shape=shape)
    if primitive is x.primitive is kinds.transpose:
        axes = tuple(x.options["axes"][i] for i in options["axes"])
        return tape.emit(kinds.transpose, x.operands[0], axes=axes)
    if primitive is kinds.transpose and [*options["axes"]] == sorted(options["axes"]):
        return x
    if primitive is kinds.slice_ and x.primitive in (kinds.place, kinds.scatter):
        if x.options == {"ranges": options["ranges"], "add": False}:
            return x.operands[1]
        # A view would keep this version of a buffer alive, and then the next write would have to copy it.
        view = tape.append(primitive, [x], options, shape, x.dtype)
        return tape.emit(kinds.cast, view, dtype=x.dtype)
    if primitive is kinds.slice_ and x.primitive is kinds.concatenate and len(x.operands) <= 64:
        axis, start = x.options["axis"], 0
        for part in x.operands:  # taking back out what was just put in
            ranges = [*map(range, part.shape)]
            ranges[axis] = range(start, start := start + part.shape[axis])
            if tuple(ranges) == options["ranges"]:
                return part
    return None
