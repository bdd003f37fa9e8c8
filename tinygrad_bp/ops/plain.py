"""Functions that have no derivative, and those that make a new tensor of constants."""

from typing import Any

import numpy as np

from ..core import Array, Tensor
from ..core.dispatch import DIFFERENTIABLE, PLAIN, Function
from .registry import Unsupported, implements

PLAIN.update((
    np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal, np.isclose, np.allclose,
    np.array_equal, np.array_equiv, np.isnan, np.isinf, np.isfinite, np.isposinf, np.isneginf, np.signbit,
    np.logical_and, np.logical_or, np.logical_xor, np.logical_not, np.all, np.any, np.count_nonzero,
    np.sign, np.floor, np.ceil, np.trunc, np.rint, np.round, np.around, np.floor_divide,
    np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.argwhere, np.nonzero,
    np.flatnonzero, np.searchsorted, np.digitize, np.isin, np.linalg.matrix_rank,
    np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj, np.shares_memory,
    np.may_share_memory, np.tril_indices_from, np.triu_indices_from, np.diag_indices_from,
    np.array2string, np.array_str,
))  # fmt: skip


@implements(np.full_like)
def full_like(
    a: Array,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: Unsupported = True,
    shape: Any = None,
) -> Tensor:
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    result = Tensor(np.zeros(shape, dtype, "C" if order in ("K", "A") else order))
    result[...] = fill_value
    return result


def _filled_with(number: int) -> Function:
    return lambda a, *args, **options: DIFFERENTIABLE[np.full_like](a, number, *args, **options)


# These return a tensor, so that results can be assigned into it, but take no gradient from `a`.
CONSTRUCTORS: dict[Function, int] = {np.zeros_like: 0, np.ones_like: 1, np.empty_like: 0}
DIFFERENTIABLE.update({function: _filled_with(number) for function, number in CONSTRUCTORS.items()})
PLAIN.update(CONSTRUCTORS)
