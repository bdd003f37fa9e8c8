"""`np.linalg`, for single matrices and for stacks of them."""

from collections import namedtuple
from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.access import value_of
from ..core.dispatch import DIFFERENTIABLE, Function
from ..core.sums import accurate_sum
from ..primitives.bridges import opaque, refuse_any
from .elementwise import at_kink, gate, nonzero_or_one
from .products import summed_product
from .reductions import length, restore_axes
from .registry import axes_of, floating, implements, in_float32, operand

SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
SVDResult = namedtuple("SVDResult", "U S Vh")


def _eye_like(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=a.dtype)


# Solving


def _solve_rule(needs: list[bool], g: Array, x: Array, a: Array, b: Array) -> list[Array]:
    share = np.linalg.solve(a.mT, g)
    return [summed_product(-share, x.mT, a.shape) if needs[0] else None, share]


def _inverse_rule(g: Array, out: Array, a: Array) -> Array:
    return -out.mT @ g @ out.mT


_solve = declare(np.linalg.solve, joint_rule=_solve_rule)
_inv = declare(np.linalg.inv, _inverse_rule)
DIFFERENTIABLE[np.linalg.inv] = lambda a: _inv(a)


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    b = operand(b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"np.linalg.matrix_power needs square matrices, not {a.shape}")
    if not isinstance(n, int | np.integer):
        raise TypeError(f"np.linalg.matrix_power needs an integer exponent, not {n!r}")
    if n < 0:
        return matrix_power(np.linalg.inv(a), -n)
    if n < 2:
        return a if n else gate(a, False) + _eye_like(a)
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


# Determinants


@opaque
def _cofactors(a: Array) -> Array:
    """det(a) times the transposed inverse, a product that exists for a singular matrix too."""
    det = np.linalg.det(a)[..., None, None]
    if np.all(np.abs(det) > np.finfo(a.dtype).tiny) or not np.isfinite(a).all():
        return det * np.linalg.inv(a).mT
    u, s, vh = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]).prod(axis=-1)
    return np.linalg.det(u @ vh)[..., None, None] * (u * others[..., None, :]) @ vh


@opaque
def _accurate_inverse(a: Array) -> Array:
    if a.size and np.isfinite(a).all() and np.any(np.linalg.cond(a) * np.finfo(a.dtype).eps > 1e-3):
        raise np.linalg.LinAlgError("above 16×16, det's second derivative needs a well-conditioned matrix")
    return np.linalg.inv(a)


_accurate_inverse_op = declare(_accurate_inverse, _inverse_rule, name="inv")


def _cofactors_rule(g: Array, c: Array, a: Array) -> Array:
    n = a.shape[-1]
    if n > 16 or n == 0:  # minors would need n⁴ numbers; this form needs an inverse
        inverse = _accurate_inverse_op(a).mT
        return (g * c).sum(axis=(-2, -1), keepdims=True) * inverse - c @ g.mT @ inverse
    # Each cofactor is the determinant of a minor, whose gradient is the minor's cofactors.
    drop = np.stack([np.delete(_eye_like(a), i, axis=0) for i in range(n)])
    rows, columns = drop[:, None], drop[None]
    signs = (-1) ** np.add.outer(range(n), range(n))
    inner = _cofactors_op(rows @ a[..., None, None, :, :] @ columns.mT) * (g * signs)[..., None, None]
    return (rows.mT @ inner @ columns).sum(axis=(-4, -3))


_cofactors_op: Function = declare(_cofactors, _cofactors_rule, name="cofactors")
_det = declare(np.linalg.det, lambda g, out, a: g[..., None, None] * _cofactors_op(a))
DIFFERENTIABLE[np.linalg.det] = lambda a: _det(a)

# LAPACK finds several results at once. Each gets an op of its own, which is handed what LAPACK found and
# only ties it to the matrix. That way, equal eigenvalues do no harm unless the vectors are used.

_log_abs_det = declare(
    lambda a, found: found,
    lambda g, out, a, found: g[..., None, None] * np.linalg.inv(a).mT,
    None,
    name="slogdet",
)


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> SlogdetResult:
    sign, logarithm = np.linalg.slogdet(value_of(a))
    return SlogdetResult(sign, _log_abs_det(a, logarithm))


# Decompositions. NumPy reads one triangle of a symmetric matrix, so that triangle gets the whole gradient.


def _onto_lower_triangle(g: Array) -> Array:
    return np.tril(g) + np.tril(g.mT, -1)


def _cholesky_rule(g: Array, factor: Array, a: Array) -> Array:
    inverse = np.linalg.inv(factor)
    middle = np.tril(factor.mT @ g) * (1 - _eye_like(a) / 2)
    return _onto_lower_triangle(inverse.mT @ middle @ inverse)


_cholesky = declare(np.linalg.cholesky, _cholesky_rule)


@implements(np.linalg.cholesky)
def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    return _cholesky(a.mT).mT if upper else _cholesky(a)


def _over_gaps(numerator: Array, w: Array, unused: Array) -> Array:
    """numerator[i, j] / (w[j] − w[i]) off the diagonal. A tie gives NaN: its vectors have no derivative."""
    gaps = w[..., None, :] - w[..., None]
    skipped = (_eye_like(w) == 1) | (unused[..., None, :] & unused[..., None])
    # LAPACK works in float64, where it splits equal values by more the larger the matrix is.
    precision = max(8 * np.finfo(w.dtype).eps, 8 * w.shape[-1] * np.finfo(float).eps)
    rounding = precision * np.abs(value_of(w)).max(axis=-1, initial=0)[..., None, None]
    lost = (np.abs(gaps) < rounding) & (numerator != 0)  # the quotient would be noise
    return gate(numerator, ~skipped) / np.where(skipped, 1, np.where(lost, np.nan, gaps))


def _vectors_op(name: str, rule: Function) -> Function:
    """An op that gives its second input. Its rule is told which of the vectors were discarded."""
    return declare(
        lambda a, vectors, *others: vectors,
        joint_rule=lambda needs, g, out, *args: [rule(np.zeros(g.shape[-1], bool), g, out, *args)],
        careful_rule=lambda used, g, out, *args: [rule(~used.any(axis=-2), g, out, *args)],
        name=name,
    )


def _eigenvalues_rule(g: Array, out: Array, a: Array, w: Array, v: Array) -> Array:
    v = _eigenvectors(a, v, w)
    return _onto_lower_triangle(v * g[..., None, :] @ v.mT)


def _eigenvectors_rule(unused: Array, g: Array, out: Array, a: Array, v: Array, w: Array) -> Array:
    return _onto_lower_triangle(out @ _over_gaps(out.mT @ g, _eigenvalues(a, w, v), unused) @ out.mT)


_eigenvalues: Function = declare(lambda a, w, v: w, _eigenvalues_rule, None, None, name="eigenvalues")
_eigenvectors = _vectors_op("eigenvectors", _eigenvectors_rule)


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: Any = "L") -> EighResult:
    w, v = np.linalg.eigh(value_of(a), UPLO)
    a = a if UPLO.upper() == "L" else a.mT
    return EighResult(_eigenvalues(a, w, v), _eigenvectors(a, v, w))


DIFFERENTIABLE[np.linalg.eigvalsh] = lambda a, UPLO="L": eigh(a, UPLO).eigenvalues


def _singular_values_rule(g: Array, out: Array, a: Array, s: Array, u: Array, v: Array) -> Array:
    return _left_vectors(a, u, s, v) * g[..., None, :] @ _left_vectors(a.mT, v, s, u).mT


def _left_vectors_rule(unused: Array, g: Array, out: Array, a: Array, u: Array, s: Array, v: Array) -> Array:
    values, j = _singular_values(a, s, u, v), out.mT @ g
    row, skipped = values[..., None, :], (_eye_like(s) == 1) | (unused[..., None, :] & unused[..., None])
    share = out @ (_over_gaps((j - j.mT) * row, values, unused) / (row + row.mT + skipped))
    if a.shape[-2] > a.shape[-1]:  # the vectors can also turn out of their span
        share = share + (g - out @ j) / (row + unused[..., None, :])
    return share @ _left_vectors(a.mT, v, s, u).mT


_singular_values: Function = declare(
    lambda a, s, u, v: s, _singular_values_rule, None, None, None, name="singular_values"
)
_left_vectors = _vectors_op("singular_vectors", _left_vectors_rule)  # the right ones are those of a.mT


def _completion_rule(g: Array, out: Array, vectors: Array, others: Array) -> Array:
    turn, size = value_of(out).mT @ value_of(g), np.abs(value_of(g)).max((-2, -1), keepdims=True, initial=0)
    refuse_any(
        np.abs(turn - turn.mT) > np.finfo(g.dtype).eps ** 0.5 * size,
        np.linalg.LinAlgError,
        "the extra vectors of a full svd or a complete qr are any basis of what is left, so only their span "
        "has a derivative; pass full_matrices=False or mode='reduced'",
    )
    return -out @ (g.mT @ vectors)


_completion = declare(lambda vectors, others: others, _completion_rule, None, name="completion")


def completed(vectors: Array, basis: Array) -> Array:
    """Orthonormal columns, and then the further ones of a `basis` that LAPACK found."""
    others = basis[..., vectors.shape[-1] :]
    return np.concatenate([vectors, _completion(vectors, others)], -1) if others.shape[-1] else vectors


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    all_u, s, all_vh = np.linalg.svd(value_of(a), full_matrices=full_matrices and compute_uv)
    u, v = (x if x.shape[-1] == s.shape[-1] else x[..., : s.shape[-1]] for x in (all_u, all_vh.mT))
    values = _singular_values(a, s, u, v)
    if not compute_uv:
        return values
    left, right = _left_vectors(a, u, s, v), _left_vectors(a.mT, v, s, u)
    return SVDResult(completed(left, all_u), values, completed(right, all_vh.mT).mT.copy())


DIFFERENTIABLE[np.linalg.svdvals] = lambda x: svd(x, compute_uv=False)

# Norms


def _p_norm_rule(g: Array, out: Array, x: Array, axis: Any, keepdims: bool, p: float) -> Array:
    # The slope is the same for any multiple of x, so take one whose powers stay in range.
    x = x / nonzero_or_one(np.abs(value_of(x)).max(axis, keepdims=True, initial=0))
    size, sign = _p_norm(x, axis=axis, keepdims=True, p=p), np.where(x < 0, -1, x.dtype.type(1))
    slope = gate(sign * (sign * x / nonzero_or_one(size)) ** (p - 1), (size != 0) & ((x != 0) | (p > 1)))
    return at_kink(restore_axes(g, x, axis, keepdims), slope, x, size == 0)


_p_norm: Function = declare(
    lambda x, axis, keepdims, p: accurate_sum(np.abs(x) ** p, axis, keepdims=keepdims) ** (1 / p),
    _p_norm_rule,
    name="norm",
)


@implements(np.linalg.vector_norm)
@in_float32
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x, over = floating(x), {"axis": axis, "keepdims": keepdims}
    if ord in (None, 2):
        return length(x, axis, keepdims)
    if ord in (np.inf, -np.inf):
        return np.abs(x).max(**over) if ord > 0 else np.abs(x).min(**over)
    if ord == 0:
        return (gate(x, False) + (x != 0)).sum(**over)
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is not a norm of vectors")
    return _p_norm(x, **over, p=float(ord))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Array, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
    if ord in (2, -2, "nuc"):
        sizes = np.abs(svd(floating(x), compute_uv=False))  # abs gives the kink at 0 its zero gradient
    elif ord in (1, -1, np.inf, -np.inf):
        sizes = np.abs(floating(x)).sum(axis=-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError(f"{ord!r} is not a norm of matrices")
    result = sizes.sum(axis=-1) if ord == "nuc" else sizes.max(axis=-1) if ord > 0 else sizes.min(axis=-1)
    return result[..., None, None] if keepdims else result


@implements(np.linalg.norm)
def norm(x: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    axes = axes_of(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"np.linalg.norm works over one or two axes, not {len(axes)}")
    result = matrix_norm(np.moveaxis(x, axes, (-2, -1)), ord=ord)
    return restore_axes(result, x, axes) if keepdims else result
