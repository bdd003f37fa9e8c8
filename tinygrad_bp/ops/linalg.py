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


_solve = op(np.linalg.solve, joint_rule=_solve_rule)
DIFFERENTIABLE[np.linalg.inv] = op(np.linalg.inv, lambda g, out, a: -out.mT @ g @ out.mT)


@implements(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    b = operand(b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


@implements(np.linalg.matrix_power)
def matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"np.linalg.matrix_power needs square matrices, not {a.shape}")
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


def _cofactors_rule(g: Array, c: Array, a: Array) -> Array:
    n = a.shape[-1]
    if n > 16 or n == 0:  # minors would need n⁴ numbers; this form needs an inverse
        inverse = np.linalg.inv(a).mT
        return (g * c).sum(axis=(-2, -1), keepdims=True) * inverse - c @ g.mT @ inverse
    # Each cofactor is the determinant of a minor, whose gradient is the minor's cofactors.
    drop = np.stack([np.delete(_eye_like(a), i, axis=0) for i in range(n)])
    rows, columns = drop[:, None], drop[None]
    signs = (-1) ** np.add.outer(range(n), range(n))
    inner = _cofactors_op(rows @ a[..., None, None, :, :] @ columns.mT) * (g * signs)[..., None, None]
    return (rows.mT @ inner @ columns).sum(axis=(-4, -3))


_cofactors_op: Function = op(_cofactors, _cofactors_rule, name="cofactors")
DIFFERENTIABLE[np.linalg.det] = op(np.linalg.det, lambda g, out, a: g[..., None, None] * _cofactors_op(a))

# An op has one output, so a decomposition packs its parts into one array.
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


def _ratio(a: Array, b: Array) -> Array:
    """a / b, but 0 for 0 / 0: equal eigenvalues do no harm unless their vectors are used."""
    return a / (b + ((a == 0) & (b == 0)))


def _eigh(a: Array) -> Array:
    values, vectors = np.linalg.eigh(a)
    return np.concatenate([values[..., None, :], vectors], axis=-2)


def _eigh_rule(g: Array, out: Array, a: Array) -> Array:
    w, v, eye = out[..., :1, :], out[..., 1:, :], _eye_like(a)
    middle = _ratio((v.mT @ g[..., 1:, :]) * (1 - eye), w - w.mT) + g[..., :1, :] * eye
    return _onto_lower_triangle(v @ middle @ v.mT)


_eigh_op = op(_eigh, _eigh_rule, name="eigh")


@implements(np.linalg.eigh)
def eigh(a: Array, UPLO: str = "L") -> EighResult:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"`UPLO` must be 'L' or 'U', not {UPLO!r}")
    packed = _eigh_op(a if UPLO.upper() == "L" else a.mT)
    return EighResult(packed[..., 0, :].copy(), packed[..., 1:, :].copy())


DIFFERENTIABLE[np.linalg.eigvalsh] = lambda a, UPLO="L": eigh(a, UPLO).eigenvalues


def _svd(a: Array) -> Array:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([u, s[..., None, :], vh.mT], axis=-2)


def _svd_parts(packed: Array, a: Array) -> list[Array]:
    return np.split(packed, [a.shape[-2], a.shape[-2] + 1], axis=-2)


def _svd_rule(g: Array, out: Array, a: Array) -> Array:
    (u, s, v), (gu, gs, gv) = _svd_parts(out, a), _svd_parts(g, a)
    j, k = u.mT @ gu, v.mT @ gv
    middle = _ratio((j - j.mT) * s + s.mT * (k - k.mT), (s - s.mT) * (s + s.mT)) + gs * _eye_like(s)
    if a.shape[-2] < a.shape[-1]:
        return u @ (middle @ v.mT + _ratio(gv - v @ k, s).mT)
    return (u @ middle + (_ratio(gu - u @ j, s) if a.shape[-2] > a.shape[-1] else 0)) @ v.mT


_svd_op = op(_svd, _svd_rule, name="svd")


@implements(np.linalg.svd)
def svd(a: Array, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv and full_matrices and a.shape[-1] != a.shape[-2]:
        raise TypeError("np.linalg.svd on a tensor that is not square needs `full_matrices=False`")
    u, s, v = _svd_parts(_svd_op(a), a)
    return SVDResult(u.copy(), s[..., 0, :].copy(), v.mT.copy()) if compute_uv else s[..., 0, :]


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
