"""One row for each way to call a supported function. `case.function(*case.example())` runs a row.

A row is a call on the operands a, b, c and their shapes, one word each. In a word, a small letter is
an axis of length 0 to 3, a capital one of length 1 to 3, and a digit is itself. "-" is 0-d, and "*" is
any shape that broadcasts with the other stars. A suffix such as ":positive" names the operand's domain.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F


def _signed(rng, shape):
    return rng.uniform(0.2, 2, shape) * rng.choice([-1, 1], shape)


def _spread_spectrum(rng, shape):
    """Singular values that lie apart, and away from 0."""
    u, s, vh = np.linalg.svd(rng.normal(size=shape), full_matrices=False)
    return u * (s / 10 + np.arange(s.shape[-1], 0, -1))[..., None, :] @ vh


def _definite(rng, shape):
    """Positive definite by either triangle, but not symmetric, so that reading the wrong one shows."""
    return rng.uniform(-0.4, 0.4, shape) + np.diag(2.0 * np.arange(1, shape[-1] + 1))


DOMAINS = {
    "": _signed,
    "positive": lambda rng, shape: rng.uniform(0.3, 2, shape),
    "unit": lambda rng, shape: rng.uniform(-0.9, 0.9, shape),
    "probability": lambda rng, shape: rng.uniform(0.05, 0.95, shape),
    "above1": lambda rng, shape: rng.uniform(1.2, 3, shape),
    "zeros": lambda rng, shape: _signed(rng, shape) * (rng.random(shape) < 0.6),
    "regular": _spread_spectrum,
    "definite": _definite,
}


def _compile(source, arity):
    *statements, result = source.split("; ")
    lines = [f"def row({', '.join('abc'[:arity])}):", *statements, f"return {result}"]
    windows = np.lib.stride_tricks.sliding_window_view
    namespace = {"np": np, "tb": tb, "F": F, "special": special, "windows": windows}
    exec("\n    ".join(lines), namespace)
    return namespace["row"]


@dataclass(frozen=True)
class Case:
    source: str
    operands: str
    numpy_source: str | None = None  # where `source` itself does not run on arrays, or runs our code

    def __str__(self):
        return f"{self.source} on {self.operands}"

    @cached_property
    def words(self):
        return [word.partition(":")[::2] for word in self.operands.split()]

    @cached_property
    def function(self):
        """The row as a function. It returns one array, or a list or tuple of them."""
        return _compile(self.source, len(self.words))

    @cached_property
    def reference(self):
        return _compile(self.numpy_source or self.source, len(self.words))

    @property
    def names(self):
        """The NumPy functions that the row calls."""
        source = self.source.replace("windows(", "np.lib.stride_tricks.sliding_window_view(")
        return set(re.findall(r"np\.[\w.]+(?=\()", source))

    def arrays(self, rng, sizes, stars):
        """float64 operands, given each letter's length and each operand's shape should it be a star."""
        shapes = [
            star if word == "*" else tuple(int(sizes.get(axis, axis)) for axis in word.strip("-"))
            for (word, _), star in zip(self.words, stars)
        ]
        return [np.array(DOMAINS[domain](rng, shape)) for (_, domain), shape in zip(self.words, shapes)]

    def example(self, seed=0):
        """A list of ordinary operands: none is empty, and stars broadcast."""
        sizes = dict(zip("ijklIJKL", (2, 3, 2, 3) * 2))
        return self.arrays(np.random.default_rng(seed), sizes, [(2, 3), (3,), (2, 1)])


def outputs(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def as_one_output(function):
    def flat(*args):
        parts = [np.ravel(out) for out in outputs(function(*args))]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    return flat


def rows(operands, *sources):
    return [Case(source, operands) for source in sources]


def each(names, arguments, operands):
    return [Case(f"np.{name}({arguments})", operands) for name in names.split()]


# fmt: off
ELEMENTWISE = [
    *each("negative positive conjugate real copy absolute fabs reciprocal square cbrt exp exp2 expm1 sin cos "
          "arctan sinh cosh tanh arcsinh deg2rad rad2deg radians degrees sinc nan_to_num", "a", "*"),
    *each("sqrt log log2 log10 log1p", "a", "*:positive"),
    *each("tan arcsin arccos arctanh", "a", "*:unit"),
    *each("arccosh", "a", "*:above1"),
    *each("sinc", "a / 10", "*:zeros"),
    *each("add subtract multiply divide copysign remainder fmod hypot arctan2 logaddexp logaddexp2 "
          "maximum minimum fmax fmin", "a, b", "* *"),
    *each("power float_power", "a, b", "*:positive *"),
    *rows("* *", "a + b", "a - b", "a * b", "a / b", "a % b", "np.where(np.greater(a, b), a, b)",
          "np.clip(a, b, None)", "np.clip(a, a_min=None, a_max=b)"),
    *rows("*:positive *", "a ** b"),
    *rows("*:zeros", "a ** 2", "a ** 3", "a ** 1", "a ** 0", "a[..., None] ** np.arange(4)"),
    *rows("*", "-a", "+a", "abs(a)", "2 ** a", "a ** -1", "1 - a", "3 / a", "5 % a", "a.clip(-1, 1)",
          "a.clip(max=0.5)", "np.where(a > 0, a, 0)", "np.where(a > 0, 1.5, a)", "a.copy()",
          "np.astype(a, np.float64)", "a.astype(float)", "a.real * a.conj()",
          "np.copy(a, order='F')",
          "np.nan_to_num(np.where(a > 0, a, np.inf), posinf=7)"),
    *rows("* * *", "np.clip(a, b, c)"),
    *rows("ij k", "np.subtract.outer(a, b)", "np.maximum.outer(b, a)"),
    *rows("IJ", "np.add.reduce(a)", "np.multiply.reduce(a, axis=1)", "np.maximum.reduce(a, -1)",
          "np.minimum.reduce(a, axis=None, keepdims=True)", "np.logaddexp.reduce(a)", "np.add.accumulate(a)",
          "np.multiply.accumulate(a, axis=1)"),
    *rows("i3 3", "np.where([True, False, True], a, b)", "np.where([[[2]], [[0]]], a, b)"),
    *(Case(f"a.{name}()", "*:positive", f"np.{name}(a)") for name in ("exp", "log", "tanh")),
]

ACTIVATIONS = [
    *(Case(source, "*", "special.expit(a)") for source in ("tb.sigmoid(a)", "a.sigmoid()")),
    *(Case(source, "*", "np.maximum(a, 0)") for source in ("tb.relu(a)", "a.relu()")),
    *(Case(f"tb.{name}(a, {axis})", "IJK", f"special.{name}(a, {axis})")
      for name in ("softmax", "log_softmax", "logsumexp") for axis in (None, 0, -2, (0, -1))),
    Case("tb.softmax(a)", "iJ", "special.softmax(a, -1)"),
    Case("tb.log_softmax(a)", "iJ", "special.log_softmax(a, -1)"),
    Case("tb.logsumexp(a)", "-", "a * 1.0"),
    Case("tb.logsumexp(a, axis=1, keepdims=True)", "IJ", "special.logsumexp(a, 1, keepdims=True)"),
]

REDUCTIONS = [
    *each("sum prod nansum cumsum cumprod", "a", "*"),
    *each("sum prod cumsum cumprod sort", "a, axis=-2", "ijk"),
    *each("sum prod nansum", "a, (0, -1), None, None, True", "ijk"),
    *each("sum prod mean max var", "a, axis=()", "IJ"),
    *each("sum prod mean var cumsum cumprod trace", "a, dtype=np.float64", "IJ"),
    *each("mean max min var std average median", "a", "-"),
    *each("mean nanmean max amax min amin ptp var std median", "a, -1", "iJ"),
    *each("mean max min ptp var std average median", "a, axis=(2, 0), keepdims=True", "I2K"),
    *each("prod max median", "a, keepdims=True", "IJ"),
    *each("prod cumprod", "a, 1", "i5:zeros"),
    *each("nansum nanmean", "np.where([True, False, True], a, np.nan), axis=1", "i3"),
    *rows("I3", "np.var(a, 1, None, None, 1)", "np.std(a, ddof=1)", "np.std(a, 1, correction=2)",
          "np.average(a, returned=True)", "np.sort(a)", "np.sort(a, None)", "np.sort(a, 0, kind='stable')",
          *(f"a.{name}(axis=1)" for name in ("sum", "mean", "prod", "var", "std", "max", "min")),
          "a.cumsum(1)", "a.cumprod()"),
    *rows("IJ IJ:positive", "np.average(a, weights=b)", "np.average(a, 0, b, True)"),
    *rows("IJ J:positive", "np.average(a, -1, b, keepdims=True)"),
    *rows("IJK KI:positive", "np.average(a, (2, 0), b)"),
    *rows("ij", "np.diff(a)", "np.diff(a, 2, 0)", "np.diff(a, n=0)", "np.trace(a)", "a.trace(-1)",
          "np.trapezoid(a)", "np.trapezoid(a, dx=0.5, axis=0)"),
    *rows("ij - i2", "np.diff(a, prepend=b, append=c)"),
    *rows("ijk", "np.trace(a, 1, -1, 0)", "np.linalg.trace(a, offset=1)"),
    *rows("ij j", "np.trapezoid(a, b)"),
    *rows("ij ij", "np.trapezoid(a, b, axis=0)"),
    *rows("I4", "np.cov(a)", "np.cov(a.T, rowvar=False, bias=True)", "np.cov(a, ddof=2)"),
    *rows("4 I4", "np.cov(a, b)", "np.corrcoef(a, b)"),
    *rows("I4", "np.corrcoef(a.T, rowvar=False)", "np.quantile(a, 0.3)", "np.percentile(a, [0, 45, 100], 1)",
          "np.quantile(a, [[0.4, 0.9]], (1, 0), method='hazen', keepdims=True)", "np.partition(a, 2)[:, 2]",
          "np.partition(a, [0, -1], None)[[0, -1]]", "np.gradient(a, 0.5, axis=1, edge_order=2)"),
    *rows("23", "np.gradient(a)"),
    *rows("4i 4:positive", "np.gradient(a, np.cumsum(b), axis=0, edge_order=2)"),
    *rows("4", "np.bincount([3, 0, 3, 1], a, minlength=5)"),
]

SHAPES = [
    *each("ravel transpose squeeze flip atleast_1d atleast_2d atleast_3d", "a", "*"),
    *each("atleast_2d broadcast_arrays", "a, b", "* *"),
    *each("flipud fliplr rot90 matrix_transpose linalg.matrix_transpose", "a", "ijk"),
    *rows("IJ2", "np.reshape(a, (2, -1))", "np.reshape(a, (-1, 2), order='F')", "np.reshape(a, -1, 'F')",
          "a.reshape(2, -1)", "a.reshape([-1, 1])", "a.reshape(-1, 2, order='F')", "a.T.copy().reshape(-1)"),
    *rows("ijk", "np.ravel(a, 'F')", "a.ravel()", "a.flatten()", "a.flatten('F')", "a.T", "a.mT",
          "np.transpose(a, (-1, 0, 1))", "a.transpose(1, 2, 0)", "a.transpose([2, 0, 1])", "a.transpose()",
          "np.swapaxes(a, 0, -1)", "a.swapaxes(1, 0)", "np.moveaxis(a, 0, -1)", "np.rollaxis(a, 2)",
          "np.moveaxis(a, source=[0, 1], destination=[-1, 0])", "np.rollaxis(a, 0, start=2)",
          "np.expand_dims(a, -1)", "np.expand_dims(a, axis=(0, 2))", "np.flip(a, (0, -1))",
          "np.rot90(a, -1, (2, 0))", "np.rot90(a, k=2)", "np.rot90(a, 4)"),
    *rows("1i1", "np.squeeze(a, axis=-1)", "a.squeeze((0, 2))"),
    *rows("i1", "np.broadcast_to(a, (2, len(a), 3))", "np.broadcast_to(a, shape=(len(a), 0))"),
    *rows("-", "np.broadcast_to(a, 3)", "a.reshape(1, 1)", "a.reshape(())"),
    *rows("i4", "np.split(a, 2, axis=1)", "np.split(a, [1, 3, 9], -1)", "np.split(a, [3, 1], 1)",
          "np.array_split(a, 3)", "np.array_split(a, 3, axis=-1)", "np.hsplit(a, 2)", "np.vsplit(a, [1])",
          "windows(a, 3, axis=-1)", "windows(a, (2, 2), (1, 1))"),
    *rows("4", "np.hsplit(a, [-1])", "windows(a, 2)"),
    *rows("ij2", "np.dsplit(a, 2)"),
    *rows("34", "windows(a, window_shape=(2, 3))"),
]

JOINS = [
    *rows("ij kj", "np.concatenate([a, b])", "np.concatenate((a, b, a), -2)", "np.concatenate([a, b], None)",
          "np.vstack([a, b])", "np.append(a, b)", "np.append(a, b, axis=0)", "np.block([[a], [b]])",
          "np.concatenate([a, b], dtype=np.float64)"),
    *rows("ij ij", "np.stack([a, b])", "np.stack((a, b, a), axis=-1)",
          "np.hstack([a, b])", "np.dstack([a, b])"),
    *rows("ij", "np.concatenate(a[None])", "np.stack(a[None], 1)"),
    *rows("i - j", "np.hstack([a, b, c])"),
    *rows("- -", "np.stack([a, b])", "np.vstack([a, b])", "np.block([[a, b], [b, 1.0]])"),
    *rows("I Ij", "np.column_stack([a, b])"),
    *rows("ij ik", "np.block([[a, b], [b, a]])"),
    *rows("i j", "np.meshgrid(a, b)", "np.meshgrid(a, b, indexing='ij', sparse=True)"),
    *rows("*", "np.tile(a, 2)", "np.tile(a, (2, 1, 2))", "np.repeat(a, 2)", "np.roll(a, 1)", "np.pad(a, 1)"),
    *rows("i3", "np.tile(a, reps=(0, 1))", "np.repeat(a, [2, 0, 1], axis=1)", "a.repeat(2, -2)",
          "np.repeat(a, [2], 1)", "np.roll(a, -1, 1)", "np.roll(a, (1, 2), axis=(0, -1))",
          "np.pad(a, ((0, 1), (2, 0)), constant_values=((1, 2), (3, 4)))",
          "np.pad(a, 0)"),
    *(Case(f"np.pad(a, {width}, {mode!r})", "IJ")
      for mode in ("edge", "reflect", "symmetric", "wrap") for width in (1, ((0, 1), (5, 2)))),
    *rows("* *", "np.linspace(a, b, 3)", "np.linspace(a, b, num=2, endpoint=False, axis=-1)"),
    *rows("- -", "np.linspace(a, b, 1)", "np.linspace(a, b, 0)"),
]

INDEXING = [
    *rows("*", "a[...]", "a[None]", "a[()]", "a[a > 0]", "a[True]"),
    *rows("3J", "a[1]", "a[-1, 0]", "a[::-2]", "a[5:]", "a[:, None, -1]", "a[[2, 0, 2, -1]]", "a[[]]",
          "a[[0, 0, 1], [0, 0, -1]]", "a[np.array([[0, 1], [1, 1]]), :1]", "a[[True, False, True]]",
          "a[np.array(1)]", "a[range(2)]", "a[(0, 0), ...]", "a[np.argsort(a[:, 0])]", "list(a)",
          "a[0] * a[1:] + a[[0, 0]]", "a[np.ix_([0, 2, 0], [0, 0])]", "a[np.array([2, 2], np.uint8)]",
          "np.take(a, [0, 2, 0])", "np.take(a, 1, axis=0)", "a.take([[0, -1]], 1)", "np.take(a, [], 0)",
          "np.take(a, [7, -5], 0, mode='wrap')", "np.take(a, [7, -5], 0, mode='clip')",
          "np.take(a, [True, False], 0)", "np.take_along_axis(a, np.argsort(a, 0), 0)",
          "np.take_along_axis(a, np.array([[0, 0, -1]]), axis=1)",
          "np.take_along_axis(a, np.array([1, 1]), None)",
          "np.delete(a, 1)", "np.delete(a, [0, -1], axis=0)", "np.delete(a, slice(1), 1)"),
    *rows("2j2", "a[[0, 1, 1], :, [1, 0, 0]]", "a[0, :, [1, 1]]", "a[..., np.array([True, False])]"),
    *each("diag diagflat tril triu diagonal linalg.diagonal", "a", "ij"),
    *each("diag diagflat tril triu", "a, k=-1", "i"),
    *each("diag tril triu", "a, 1", "ij"),
    *rows("ijk", "np.diagonal(a, -1, 2, 0)", "a.diagonal(offset=1)", "np.tril(a, -1)", "np.triu(a)"),
    *rows("3J J", *(f"h = a.copy(); {write}; h" for write in (
        "h[1] = b", "h[::2] = b", "h[[0, 2, 0]] = b", "h[0] = np.reshape(b, (1, 1, -1))", "h[1:] *= b",
        "h[[0, 0]] += b", "h[h > 0] = b[0]", "h[0, -1] = 5", "h[1:] = h[:-1]", "h[0, 0] -= b[0]", "h += b",
        "h -= b", "h *= h", "h /= b", "h %= b", "h **= 2", "h[0] = b; h[1] = h[0] * h[2]; h[0] = 0",
    ))),
    *rows("43 2", "h = a.copy(); np.fill_diagonal(h, b); h"),
    *rows("3 4", "h = a.copy(); h[[0, 1, 0, 0]] = b; h"),
    *rows("iJ JJ", "h = a.copy(); h @= b; h"),
    *rows("- -", "h = a.copy(); h[...] = b; h"),
    *rows("3j j", "h = np.zeros_like(a); h[1] = b; h", "h = np.ones_like(a, shape=(2, len(b))); h *= b; h",
          "h = np.empty_like(a, float); h[:] = b; h", "np.full_like(a[:], b)"),
    *rows("* *", "np.select([np.greater(a, 1), np.less(b, 0)], [a, b], 2)"),
    *rows("i 4", "np.interp(a, [-1.5, -0.1, 0.1, 1.5], b)"),
    *rows("* 3:unit 3", "np.interp(a, np.array([-1.5, 0, 1.5]) + np.multiply(b, 0.1), c, left=2, right=-3)"),
]

PRODUCTS = [
    *(Case(source, shapes) for source in ("a @ b", "np.dot(a, b)")
      for shapes in ("j j", "ij j", "j jk", "ij jk", "lij j", "j ljk", "lij jk", "ij ljk", "2ij 1jk")),
    *each("matmul linalg.matmul", "a, b", "21ij 2jk"),
    *each("dot inner kron", "a, b", "- ij"),
    *each("inner vecdot linalg.vecdot", "a, b", "ij j"),
    *each("outer kron", "a, b", "ij k"),
    *each("kron vdot inner", "a, b", "ij ij"),
    *each("cross linalg.cross", "a, b", "i3 3"),
    *each("cross linalg.cross linalg.vecdot", "a, b, axis=0", "3i 3i"),
    *each("linalg.outer", "a, b", "i j"),
    *rows("ij jk", "a.dot(b)", "np.tensordot(a, b, 1)", "np.tensordot(a, b, axes=0)",
          "np.tensordot(a, b, (1, 0))", "np.linalg.tensordot(a, b, axes=1)"),
    *rows("ijk jk", "np.tensordot(a, b)"),
    *rows("ijk kli", "np.tensordot(a, b, ([-1, 0], [0, 2]))"),
    *(Case("np.linalg.multi_dot([a, b, c])", shapes) for shapes in ("i ij jk", "ij jk k", "i ij j")),
    *rows("I *", "np.polyval(a, b)"),
    *(Case(f"np.{name}(a, b, {mode!r})", shapes) for name in ("convolve", "correlate")
      for mode in ("full", "same", "valid") for shapes in ("4 I", "I 4")),
    *each("convolve correlate", "a, b", "I J"),
    *(Case(f"np.einsum({subscripts!r}, a)", shape) for subscripts, shape in (
        ("ii", "ii"), ("ii->i", "ii"), ("aab->ab", "iij"), ("iji->j", "iji"), ("iii->i", "iii"),
        ("ji", "ij"), ("ij->", "ij"), ("i...->...", "ijk"), ("", "-"), ("Ba", "ij"))),
    *(Case(f"np.einsum({subscripts!r}, a, b)", shapes) for subscripts, shapes in (
        ("ij,jk", "ij jk"), ("ij, kl -> li", "ij kl"), ("...ij,...jk->...ik", "21ij 2jk"),
        ("ij,ij->i", "ij i1"), ("ij,ij->ij", "1j ij"), ("i...,i", "ijk i"), (",i", "- i"),
        ("ii,ij->j", "ii ij"), ("ii,i->i", "11 i"))),
    *rows("i ij j", "np.einsum('i,ij,j', a, b, c, optimize=True)"),
    *rows("ij jk", "np.einsum(a, [0, 1], b, [1, 30], [30, 0])", "np.einsum(a, [..., 1], b, [1, 2])",
          "np.einsum('ij,jk', a, b, dtype=np.float64)"),
]

LINALG = [
    *(case for shape in ("ii:regular", "jII:regular")
      for case in each("linalg.inv linalg.det linalg.slogdet", "a", shape)),
    *rows("II:zeros", "np.linalg.det(a)"),
    *(Case("np.linalg.solve(a, b)", shapes)
      for shapes in ("ii:regular i", "2II:regular I", "II:regular jIk", "21II:regular 2I1")),
    *rows("jII:regular", *(f"np.linalg.matrix_power(a, {n})" for n in (-2, 0, 1, 5))),
    *rows("jII:definite", "np.linalg.cholesky(a)", "np.linalg.cholesky(a, upper=True)",
          "np.linalg.eigvalsh(a)", "np.linalg.eigvalsh(a, UPLO='U')",
          # A vector's sign is arbitrary, so these use it twice.
          "w, v = np.linalg.eigh(a); w, v * v[..., :1, :]",
          "r = np.linalg.eigh(a, 'U'); r.eigenvectors * r.eigenvectors[..., :1, :]"),
    *rows("IJ:regular", "np.linalg.svdvals(a)", "np.linalg.svd(a, compute_uv=False)",
          *(f"np.linalg.norm(a, {p})" for p in (None, "'fro'", "'nuc'", 1, -1, 2, -2, "np.inf", "-np.inf"))),
    *(Case("u, s, vh = np.linalg.svd(a, False); u * u[..., :1, :], s, vh * vh[..., :1], u @ vh", shape)
      for shape in ("2I3:regular", "3I:regular")),
    *rows("II:regular", "r = np.linalg.svd(a); r.U @ r.Vh"),
    *rows("42:regular", "u, s, vh = np.linalg.svd(a); u[:, :2] @ vh, u[:, 2:] @ u[:, 2:].T",
          "q, r = np.linalg.qr(a, 'complete'); q[:, :2], q[:, 2:] @ q[:, 2:].T, r"),
    *rows("j23:regular", "vh = np.linalg.svd(a).Vh; vh * vh[..., :1]", "np.linalg.qr(a)"),
    *rows("3I:regular", "np.linalg.qr(a)"),
    *rows("IJ:regular", "np.linalg.qr(a, mode='r')"),
    *rows("kIJ:regular", "np.linalg.pinv(a)"),
    *(Case("x, residuals, rank, s = np.linalg.lstsq(a, b); x, residuals, s", shapes)
      for shapes in ("4I:regular 4", "IJ:regular IK")),
    *rows("iJ", *(f"np.linalg.norm(a, {p}, -1)" for p in (None, 0, 1, 2, 3, 0.5, -1, "np.inf", "-np.inf"))),
    *rows("*", "np.linalg.norm(a)", "np.linalg.norm(a, keepdims=True)", "np.linalg.vector_norm(a)"),
    *rows("IJK", "np.linalg.norm(a, 1, (2, 0), True)", "np.linalg.norm(a, axis=(0, 1))",
          "np.linalg.vector_norm(a, axis=(0, 2), ord=3, keepdims=True)", "np.linalg.matrix_norm(a)",
          "np.linalg.matrix_norm(a, ord=np.inf, keepdims=True)"),
]

# These have no derivative, and return plain results.
PLAIN_CASES = [
    *each("all any argmax argmin nanargmax nanargmin argsort argwhere nonzero flatnonzero count_nonzero "
          "where ceil floor trunc rint round around sign signbit isfinite isinf isnan isneginf isposinf "
          "logical_not iscomplexobj isrealobj shape ndim size array2string array_str linalg.matrix_rank "
          "tril_indices_from triu_indices_from diag_indices_from", "a", "II"),
    *each("less less_equal greater greater_equal equal not_equal isclose allclose array_equal array_equiv "
          "isin logical_and logical_or logical_xor floor_divide result_type shares_memory may_share_memory",
          "a, b", "* *"),
    *rows("* *", "a < b", "a <= b", "a > b", "a >= b", "a == b", "a != b", "a // b"),
    *rows("I3", "a.argmax(1)", "a.argmin(axis=0, keepdims=True)", "a.argsort()", "a.nonzero()", "a.all()",
          "a.any(0)", "a.round(1)", "np.argpartition(a, 1)", "np.digitize(a, [-1, 0, 1])", "len(a)",
          "np.searchsorted([-1, 0, 1], v=a)"),
]
# fmt: on

CASES = [*ELEMENTWISE, *ACTIVATIONS, *REDUCTIONS, *SHAPES, *JOINS, *INDEXING, *PRODUCTS, *LINALG]
