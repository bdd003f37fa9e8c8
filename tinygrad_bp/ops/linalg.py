"""`np.linalg`, for single matrices and for stacks of them."""

from collections import namedtuple
from typing import Any

import numpy as np

from ..core import Array, op
from ..core.dispatch import DIFFERENTIABLE, Function
from .elementwise import gate, nonzero_or_one, root
from .reductions import restore_axes
from .registry import axes_of, floating, implements, operand

SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
SVDResult = namedtuple("SVDResult", "U S Vh")


def _eye_like(a: Array) -> Array:
    return np.eye(a.shape[-1], dtype=a.dtype)


# Solving


def _solve_rule(needs: list[bool], g: Array, x: Array, a: Array, b: Array) -> list[Array]:
    share = np.linalg.solve(a.mT, g)
    return [-share @ x.mT if needs[0] else None, share]


def _inverse_rule(g: Array, out: Array, a: Array) -> Array:
    return -out.mT @ g @ out.mT


_solve = op(np.linalg.solve, joint_rule=_solve_rule)
DIFFERENTIABLE[np.linalg.inv] = op(np.linalg.inv, _inverse_rule)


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


def _cofactors(a: Array) -> Array:
    """det(a) times the transposed inverse, a product that exists for a singular matrix too."""
    det = np.linalg.det(a)[..., None, None]
    if np.all(np.abs(det) > np.finfo(a.dtype).tiny) or not np.isfinite(a).all():
        return det * np.linalg.inv(a).mT
    u, s, vh = np.linalg.svd(a)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[..., None, :]).prod(axis=-1)
    return np.linalg.det(u @ vh)[..., None, None] * (u * others[..., None, :]) @ vh


def _accurate_inverse(a: Array) -> Array:
    if a.size and np.isfinite(a).all() and np.any(np.linalg.cond(a) * np.finfo(a.dtype).eps > 1e-3):
        raise np.linalg.LinAlgError("above 16×16, det's second derivative needs a well-conditioned matrix")
    return np.linalg.inv(a)


_accurate_inverse_op = op(_accurate_inverse, _inverse_rule, name="inv")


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


_cofactors_op: Function = op(_cofactors, _cofactors_rule, name="cofactors")
DIFFERENTIABLE[np.linalg.det] = op(np.linalg.det, lambda g, out, a: g[..., None, None] * _cofactors_op(a))

_slogdet = op(
    lambda a: np.stack(tuple(np.linalg.slogdet(a))),
    lambda g, out, a: g[1][..., None, None] * np.linalg.inv(a).mT,
    name="slogdet",
)


@implements(np.linalg.slogdet)
def slogdet(a: Array) -> SlogdetResult:
    sign, logarithm = _slogdet(a)
    return SlogdetResult(np.sign(sign), logarithm)


# Decompositions. NumPy reads one triangle of a symmetric matrix, so that triangle gets the whole gradient.


def _onto_lower_triangle(g: Array) -> Array:
    return np.tril(g) + np.tril(g.mT, -1)


def _cholesky_rule(g: Array, factor: Array, a: Array) -> Array:
    inverse = np.linalg.inv(factor)
    middle = np.tril(factor.mT @ g) * (1 - _eye_like(a) / 2)
    return _onto_lower_triangle(inverse.mT @ middle @ inverse)


_cholesky = op(np.linalg.cholesky, _cholesky_rule)


@implements(np.linalg.cholesky)
def cholesky(a: Array, *, upper: bool = False) -> Array:
    return _cholesky(a.mT).mT if upper else _cholesky(a)


def _over_gaps(numerator: Array, w: Array) -> Array:
    """numerator[i, j] / (w[j] − w[i]) off the diagonal. A tie gives NaN: its vectors have no derivative."""
    eye, gaps = _eye_like(w), w[..., None, :] - w[..., None]
    rounding = 8 * np.finfo(w.dtype).eps * np.abs(w).max(axis=-1)[..., None, None] if w.size else 0
    lost = (np.abs(gaps) < rounding) & (numerator != 0)  # the quotient would be noise
    return gate(numerator, eye == 0) / (gate(gaps, ~lost) + eye)


# An op has one output, so the decomposition is packed into a constant, from which one op picks the values
# and another the vectors. That way equal values do no harm unless the vectors are used.


def _eigh(a: Array) -> Array:
    values, vectors = np.linalg.eigh(a)
    return np.concatenate([values[..., None, :], vectors], axis=-2)


def _eigenvalues_rule(g: Array, w: Array, a: Array, packed: Array) -> Array:
    v = _eigenvectors(a, packed)
    return _onto_lower_triangle(v * g[..., None, :] @ v.mT)


def _eigenvectors_rule(g: Array, v: Array, a: Array, packed: Array) -> Array:
    return _onto_lower_triangle(v @ _over_gaps(v.mT @ g, _eigenvalues(a, packed)) @ v.mT)


_eigh_op = op(_eigh, None, name="eigh")
_eigenvalues: Function = op(lambda a, packed: packed[..., 0, :], _eigenvalues_rule, None, name="eigenvalues")
_eigenvectors: Function = op(
    lambda a, packed: packed[..., 1:, :], _eigenvectors_rule, None, name="eigenvectors"
)


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"`UPLO` must be 'L' or 'U', not {UPLO!r}")
    a = a if UPLO.upper() == "L" else a.mT
    packed = _eigh_op(a.detach())
    return EighResult(_eigenvalues(a, packed), _eigenvectors(a, packed))


DIFFERENTIABLE[np.linalg.eigvalsh] = lambda a, UPLO="L": eigh(a, UPLO).eigenvalues


def _svd(a: Array) -> Array:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([s[..., None, :], u, vh.mT], axis=-2)


def _u_and_v(vectors: Array, a: Array) -> tuple[Array, Array]:
    return vectors[..., : a.shape[-2], :], vectors[..., a.shape[-2] :, :]


def _singular_values_rule(g: Array, s: Array, a: Array, packed: Array) -> Array:
    u, v = _u_and_v(_singular_vectors(a, packed), a)
    return u * g[..., None, :] @ v.mT


def _singular_vectors_rule(g: Array, out: Array, a: Array, packed: Array) -> Array:
    (u, v), (gu, gv), values = _u_and_v(out, a), _u_and_v(g, a), _singular_values(a, packed)
    j, k, s = u.mT @ gu, v.mT @ gv, values[..., None, :]
    middle = _over_gaps((j - j.mT) * s + s.mT * (k - k.mT), values) / (s + s.mT + _eye_like(s))
    if a.shape[-2] < a.shape[-1]:
        return u @ (middle @ v.mT + ((gv - v @ k) / s).mT)
    return (u @ middle + ((gu - u @ j) / s if a.shape[-2] > a.shape[-1] else 0)) @ v.mT


_svd_op = op(_svd, None, name="svd")
_singular_values: Function = op(
    lambda a, packed: packed[..., 0, :], _singular_values_rule, None, name="singular_values"
)
_singular_vectors: Function = op(
    lambda a, packed: packed[..., 1:, :], _singular_vectors_rule, None, name="singular_vectors"
)


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    packed = _svd_op(a.detach())
    if not compute_uv:
        return _singular_values(a, packed)
    if full_matrices and a.shape[-1] != a.shape[-2]:
        raise TypeError("np.linalg.svd on a tensor that is not square needs `full_matrices=False`")
    u, v = _u_and_v(_singular_vectors(a, packed), a)
    return SVDResult(u.copy(), _singular_values(a, packed), v.mT.copy())


DIFFERENTIABLE[np.linalg.svdvals] = lambda x: svd(x, compute_uv=False)

# Norms


@implements(np.linalg.vector_norm)
def vector_norm(x: Array, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x, over = floating(x), {"axis": axis, "keepdims": keepdims}
    if ord in (None, 2):
        return root(np.square(x).sum(**over))
    if ord in (np.inf, -np.inf):
        return np.abs(x).max(**over) if ord > 0 else np.abs(x).min(**over)
    if ord == 0:
        return (gate(x, False) + (x != 0)).sum(**over)
    if isinstance(ord, str):
        raise ValueError(f"{ord!r} is not a norm of vectors")
    total = (np.abs(x) ** float(ord)).sum(**over)
    return gate(nonzero_or_one(total) ** (1 / float(ord)), total != 0)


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
