"""NumPy's ufuncs and casts on vectors, with NumPy's meaning for NaN, infinities and subnormal numbers."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import exponentials
from .ir import BOOL, Vector, type_name

NATIVE_TYPES = frozenset(map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"]))
_FEW = 1024  # entries; on more, NumPy's vectorised functions beat one call to the C library for each

Operation = Callable[..., Vector]


def _is_nan(x: Vector) -> Vector:
    return x.differs(x)


def _size(x: Vector) -> Vector:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _sign(x: Vector) -> Vector:
    return (x > 0).select(x.like(1), (x < 0).select(x.like(-1), x.equals(0).select(x.like(0), x)))


_FOR_ALL: dict[np.ufunc, Operation] = {
    np.less: operator.lt, np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge,
    np.equal: Vector.equals, np.not_equal: Vector.differs,
    np.maximum: lambda a, b: ((a >= b) | _is_nan(a)).select(a, b),
    np.minimum: lambda a, b: ((a <= b) | _is_nan(a)).select(a, b),
    np.fmax: lambda a, b: ((a >= b) | _is_nan(b)).select(a, b),
    np.fmin: lambda a, b: ((a <= b) | _is_nan(b)).select(a, b),
    np.logical_and: lambda a, b: a.differs(0) & b.differs(0),
    np.logical_or: lambda a, b: a.differs(0) | b.differs(0),
    np.logical_xor: lambda a, b: a.differs(0) ^ b.differs(0),
    np.logical_not: lambda x: x.equals(0),
}  # fmt: skip
_FOR_BITS: dict[np.ufunc, Operation] = {
    np.bitwise_and: operator.and_, np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor,
    np.invert: operator.invert,
}  # fmt: skip
_FOR_NUMBERS: dict[np.ufunc, Operation] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.negative: operator.neg,
    np.positive: lambda x: x, np.conjugate: lambda x: x, np.square: lambda x: x * x, np.absolute: _size,
    np.sign: _sign,
}  # fmt: skip
_FOR_FLOATS: dict[np.ufunc, Operation] = {
    np.divide: operator.truediv, np.reciprocal: lambda x: x.like(1) / x, np.fabs: _size,
    np.sqrt: lambda x: x.intrinsic("sqrt"), np.copysign: lambda a, b: a.intrinsic("copysign", b),
    np.floor: lambda x: x.intrinsic("floor"), np.ceil: lambda x: x.intrinsic("ceil"),
    np.trunc: lambda x: x.intrinsic("trunc"), np.rint: lambda x: x.intrinsic("rint"),
    np.isnan: _is_nan, np.isinf: lambda x: _size(x).equals(np.inf), np.isfinite: lambda x: _size(x) < np.inf,
    np.exp: exponentials.exp, np.log: exponentials.log, np.log1p: exponentials.log1p,
    np.tanh: exponentials.tanh,
}  # fmt: skip
IN_C: dict[np.ufunc, str] = {
    np.sin: "sin", np.cos: "cos", np.tan: "tan", np.arcsin: "asin", np.arccos: "acos", np.arctan: "atan",
    np.arctan2: "atan2", np.sinh: "sinh", np.cosh: "cosh", np.power: "pow", np.expm1: "expm1",
    np.exp2: "exp2", np.log2: "log2", np.log10: "log10", np.cbrt: "cbrt", np.fmod: "fmod",
}  # fmt: skip
BY_KIND: dict[str, dict[np.ufunc, Operation]] = {
    "b": _FOR_ALL | _FOR_BITS | {np.add: operator.or_, np.multiply: operator.and_},
    "i": _FOR_ALL | _FOR_BITS | _FOR_NUMBERS,
    "u": _FOR_ALL | _FOR_BITS | _FOR_NUMBERS,
    "f": _FOR_ALL | _FOR_NUMBERS | _FOR_FLOATS,
}


def is_native(
    operation: np.ufunc | str, inputs: Sequence[np.dtype[Any]], result: np.dtype[Any], size: int
) -> bool:
    first = inputs[0]
    if isinstance(operation, str):  # what becomes of NaN as an integer is up to the machine, so NumPy does it
        return not (operation == "copy" and first.kind == "f" and result.kind in "iu")
    in_c = operation in IN_C and first.kind == "f" and size <= _FEW
    return all(dtype == first for dtype in inputs) and (operation in BY_KIND[first.kind] or in_c)


def computed(operation: np.ufunc | str, operands: Sequence[Vector], dtype: np.dtype[Any]) -> Vector:
    first = operands[0]
    if isinstance(operation, str):
        return first.select(*operands[1:]) if operation == "select" else cast(first, dtype)
    if operation in BY_KIND[first.dtype.kind]:
        return BY_KIND[first.dtype.kind][operation](*operands)
    kernel, kind = first.kernel, type_name(dtype)
    name = IN_C[operation] + ("f" if dtype.itemsize == 4 else "")
    kernel.declarations.add(
        f"declare {kind} @{name}({', '.join([kind] * len(operands))}) nounwind memory(none)"
    )
    calls = [
        f"call {kind} @{name}({', '.join(str(x.lane(i)) for x in operands)})" for i in range(first.lanes)
    ]
    return kernel.gathered([kernel.emit(call, dtype, 1) for call in calls])


def cast(x: Vector, dtype: np.dtype[Any]) -> Vector:
    source, is_signed = x.dtype, x.dtype.kind == "i"
    if source == dtype:
        return x
    if dtype == BOOL:
        return x.differs(0)
    if source.kind == "f":
        return x.convert("fpext" if dtype.itemsize == 8 else "fptrunc", dtype)
    if dtype.kind == "f":
        return x.convert("sitofp" if is_signed else "uitofp", dtype)
    if source == BOOL or dtype.itemsize > source.itemsize:
        return x.convert("sext" if is_signed else "zext", dtype)
    return x.convert("trunc" if dtype.itemsize < source.itemsize else "bitcast", dtype)


def identity_of(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """What a reduction starts from."""
    if ufunc.identity is not None:
        return ufunc.identity
    least, most = {"f": (-np.inf, np.inf), "b": (0, 1)}.get(dtype.kind) or (
        np.iinfo(dtype).min,
        np.iinfo(dtype).max,
    )
    return least if ufunc is np.maximum else most
