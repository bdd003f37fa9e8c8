"""Least squares: `qr`, `pinv` and `lstsq`. As in linalg.py, an op only ties LAPACK's result to the matrix."""

from collections import namedtuple
from typing import Any

import numpy as np

from ..core import Array, declare
from ..core.access import value_of
from ..core.arrays import rarely, top_stand_in
from ..core.dispatch import Function
from ..primitives.bridges import opaque
from .elementwise import gate
from .linalg import completed
from .registry import cast, floating, implements

QRResult = namedtuple("QRResult", "Q R")


def _mirrored(a: Array) -> Array:
    """The symmetric matrix that has the lower triangle of `a`."""
    return np.tril(a) + np.tril(a, -1).mT


def _qr_share(g_q: Array, middle: Array, q: Array, r: Array) -> Array:
    gaps = np.eye(r.shape[-1], dtype=bool) & (r == 0)  # dependent columns, where there is no derivative
    share = np.linalg.solve(r + gaps, (g_q + q @ _mirrored(middle)).mT).mT
    return share * np.where(gaps.any(axis=(-2, -1), keepdims=True), np.nan, r.dtype.type(1))


_q: Function = declare(
    lambda a, q, r: q,
    lambda g, out, a, q, r: _qr_share(g, -g.mT @ out, out, _r(a, r, q)),
    None,
    None,
    name="q",
)
_r: Function = declare(
    lambda a, r, q: r,
    lambda g, out, a, r, q: _qr_share(0, out @ g.mT, _q(a, q, r), out),
    None,
    None,
    name="r",
)


@implements(np.linalg.qr)
def qr(a: Array, mode: str = "reduced") -> Array:
    if mode not in ("reduced", "complete", "r"):
        raise TypeError(f"np.linalg.qr on a tensor does not support the mode {mode!r}")
    basis, triangle = opaque(np.linalg.qr)(value_of(a), "reduced" if mode == "r" else mode)
    k = min(a.shape[-2:])
    first, found_q, found_r = a[..., :k], basis[..., :k], triangle[..., :k, :k]
    q, r = _q(first, found_q, found_r), _r(first, found_r, found_q)
    if a.shape[-1] > k:  # the first columns alone decide Q
        r = np.concatenate([r, q.mT @ a[..., k:]], -1)
    if triangle.shape[-2] > k:
        r = np.concatenate([r, triangle[..., k:, :]], -2)
    return r if mode == "r" else QRResult(completed(q, basis), r)


def _pinv_rule(g: Array, x: Array, a: Array, found: Array) -> Array:
    """As for an inverse, and a term each for the turning of a's column space and of its row space."""
    columns, rows = g.mT @ (x @ x.mT), x.mT @ (x @ g.mT)
    return -x.mT @ (g @ x.mT) + (columns - a @ (x @ columns)) + (rows - rows @ (x @ a))


_pinv = declare(lambda a, found: found, _pinv_rule, None, name="pinv")


def _pseudoinverse(a: Array, u: Array, s: Array, vh: Array, kept: Array) -> Array:
    """From a's decomposition, and which of its singular values count."""
    inverse = vh.mT @ (_reciprocals(s, kept)[..., None] * u.mT)
    if rarely(~kept & _above(s, max(a.shape[-2:]) * np.finfo(s.dtype).eps)):  # more than rounding was cut
        return inverse
    # The singular vectors have no derivative where values are equal, but the inverse does.
    found = value_of(inverse)
    return _pinv(a, found) if a.shape[-2] >= a.shape[-1] else _pinv(a.mT, found.mT).mT.copy()


def _reciprocals(s: Array, kept: Array) -> Array:
    return gate(1 / (s + ~kept), kept)


def _above(s: Array, fraction: Any) -> Array:
    return s > np.expand_dims(fraction, -1) * value_of(s).max(-1, keepdims=True, initial=0)


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Array:
    if rcond is not None and rtol is not ...:
        raise ValueError("np.linalg.pinv takes `rcond` or `rtol`, but not both")
    if hermitian:  # NumPy then reads only the lower triangle
        a = _mirrored(a)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else max(a.shape[-2:]) * np.finfo(s.dtype).eps if rtol is None else rtol
    return _pseudoinverse(a, u, s, vh, _above(s, rcond))


@implements(np.linalg.lstsq)
def lstsq(a: Array, b: Array, rcond: Any = None) -> tuple[Array, ...]:
    dtype, eps = np.result_type(floating(a), floating(b)), np.finfo(float).eps
    a, b = cast(a, np.float64), cast(b, np.float64)  # as NumPy does
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"np.linalg.lstsq takes a matrix, and vectors of as many rows, not {a.shape} and {b.shape}"
        )
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = _above(s, max(a.shape) * eps if rcond is None else rcond if 0 < rcond < 1 else eps / 2)
    x = _pseudoinverse(a, u, s, vh, kept) @ b
    # For the value, apply the factors in turn. Their product leaves a large residual if `a` is near singular.
    accurate = (value_of(vh).T * _reciprocals(value_of(s), kept)) @ (value_of(u).T @ value_of(b))
    x = x - value_of(x) + accurate
    residuals = np.atleast_1d(np.square(b - a @ x).sum(axis=0))
    # Under jit and vmap, a shape cannot depend on the rank.
    if len(a) <= a.shape[1] or (top_stand_in([kept]) is None and not kept.all()):
        residuals = residuals[:0]
    return cast(x, dtype), cast(residuals, dtype), kept.sum(dtype=np.int32), cast(s, dtype)
