"""`scipy.linalg`, with namesakes for Cholesky factors, triangular systems and the matrix exponential.

`overwrite_a` and `overwrite_b` only permit a write, and a tensor never needs one.
"""

from functools import lru_cache, partial

import numpy as np
from scipy import linalg

from ..core import Array, Value, declare
from ..core.access import value_of
from ..core.dispatch import Function
from ..ops.elementwise import gate, nonzero_or_one
from ..ops.products import summed_product
from ..ops.registry import operand
from ..primitives.bridges import opaque, refuse_any
from .forwarding import namesake

__getattr__, __dir__ = partial(getattr, linalg), linalg.__dir__


def _finite(x: Array, check: bool) -> Array:
    x = operand(x)
    if check:
        refuse_any(~np.isfinite(value_of(x)), ValueError, "array must not contain infs or NaNs")
    return x


@namesake(linalg.cholesky)
def cholesky(a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Array:
    """The upper Cholesky factor, or the `lower` one. It reads only that triangle of `a`."""
    a = _finite(a, check_finite)
    return np.linalg.cholesky(a if a.ndim > 1 else a.reshape(1, -1), upper=not lower)


@namesake(linalg.cho_factor)
def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """The Cholesky factor and `lower`, for `cho_solve`."""
    return cholesky(a, lower, check_finite=check_finite), lower


@lru_cache(8)
def _triangle(n: int, lower: bool, unit: bool) -> Value:
    """The entries that a triangular solver reads."""
    mask = np.tri(n, k=-unit, dtype=bool)
    return mask if lower else mask.T


@opaque
def _substitute(a: Value, b: Value, lower: bool, trans: bool, unit: bool) -> Array:
    if a.ndim > 2 or b.ndim > 2 or not b.size:  # LAPACK's routine takes no stacks
        a = np.where(_triangle(a.shape[-1], lower, unit), a, np.eye(a.shape[-1], dtype=a.dtype) * unit)
        return np.linalg.solve(a.mT if trans else a, b)
    if not a.flags.f_contiguous:  # which LAPACK would copy
        a, lower, trans = a.T, not lower, not trans
    x, zero_at = linalg.get_lapack_funcs("trtrs", (a, b))(a, b, lower=lower, trans=trans, unitdiag=unit)
    if zero_at:
        raise np.linalg.LinAlgError(f"singular matrix: entry {zero_at - 1} of its diagonal is 0")
    return x


def _substitute_rule(
    needs: list[bool], g: Array, x: Array, a: Array, b: Array, lower: bool, trans: bool, unit: bool
) -> list[Array]:
    share = substitute(a, g, lower=lower, trans=not trans, unit=unit)
    if not needs[0]:
        return [None, share]
    left, right = (-x, share) if trans else (-share, x)
    product = left[:, None] * right if x.ndim == 1 else summed_product(left, right.mT, a.shape)
    return [gate(product, _triangle(a.shape[-1], lower, unit)), share]


substitute: Function = declare(_substitute, joint_rule=_substitute_rule, name="solve_triangular")


def _solved(a: Array, b: Array, check: bool, lower: bool, unit: bool, *transposes: bool) -> Array:
    """b after one substitution for each of `transposes`."""
    a, b = _finite(a, check), _finite(b, check)
    if a.ndim < 2 or not b.ndim or not a.shape[-2] == a.shape[-1] == b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"expected a square matrix and as many rows in b, not {a.shape} and {b.shape}")
    needs_column = b.ndim == 1 and a.ndim > 2
    x = b[:, None] if needs_column else b
    for trans in transposes:
        x = substitute(a, x, lower=bool(lower), trans=trans, unit=bool(unit))
    return x[..., 0] if needs_column else x


@namesake(linalg.solve_triangular)
def solve_triangular(
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    """Solve a x = b, or with `trans` aᵀ x = b. It reads only the upper triangle of `a`, or the `lower`."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"`trans` must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return _solved(a, b, check_finite, lower, unit_diagonal, trans not in (0, "N"))


@namesake(linalg.cho_solve)
def cho_solve(
    c_and_lower: tuple[Array, bool], b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """Solve a x = b, given what `cho_factor(a)` returned."""
    factor, lower = c_and_lower
    return _solved(factor, b, check_finite, lower, False, not lower, bool(lower))


def _expm_rule(g: Array, out: Array, a: Array) -> Array:
    """The upper right block of exp([[aᵀ, g], [0, aᵀ]]). That is linear in g, whose size would cost digits."""
    n, size = a.shape[-1], nonzero_or_one(np.abs(value_of(g)).max((-2, -1), keepdims=True, initial=0))
    upper = np.concatenate([a.mT, g / size], -1)
    lower = np.concatenate([np.zeros(a.shape, a.dtype), a.mT], -1)
    return _expm(np.concatenate([upper, lower], -2))[..., :n, n:] * size


_expm: Function = declare(opaque(lambda a: linalg.expm(a)), _expm_rule, name="expm")


@namesake(linalg.expm)
def expm(A: Array) -> Array:
    """The exponential of a matrix, or of each in a stack."""
    A = operand(A)
    return _expm(A.reshape(1, 1) if A.ndim < 2 and A.size == 1 else A)
