"""Every op, layer and loss in float32 and float16 against float64, on inputs that strain a narrow type.

A result must be as right as its conditioning allows, or visibly not finite. The conditioning is measured:
it is how far the float64 result moves when the inputs and the upstream gradient move by one rounding.
"""

import re

import numpy as np
import pytest
from layer_table import LAYERS, LOSSES
from op_table import CASES, as_one_output

import tinygrad_bp as tb

ROUNDINGS = 32  # that a result may be away
LONG = 5000  # float16 cannot count so far
QUADRATIC = re.compile(r"diag|tri[lu]|cov|corrc|polyval|svd|list|outer|kron|inner|axes=0|stack\(a|ate\(a")
LAPACK = re.compile(
    r"linalg\.(inv|det|slogdet|solve|chol|eig|svd|matrix_power|qr|pinv|lstsq)|norm\(a, (-?2|'nuc')\)"
)


def scaled(case, factor):
    """Operands that must stay between their bounds go towards those instead."""
    near = 1 / max(factor, 1 / factor)
    return [
        np.where(x < 0.5, x * near, 1 - x * near) if domain in ("unit", "probability") else x * factor
        for x, (_, domain) in zip(case.example(), case.words)
    ]


def constant(case):
    return [
        x if domain in ("regular", "definite") else np.full_like(x, 2019.7 if not domain else x.flat[0])
        for x, (_, domain) in zip(case.example(), case.words)
    ]


def long(case):
    """One axis is long, and the entries have one sign, so that sums grow."""
    letters = sorted(set(re.findall("[i-lI-L]", re.sub(r":\w+", "", case.operands))))
    short = [letter for letter in letters if any(word.count(letter) > 1 for word, _ in case.words)]
    is_quadratic = QUADRATIC.search(case.source)
    for letter in [] if is_quadratic else sorted({*letters} - {*short}) or ["*"] * ("*" in case.operands):
        sizes = dict.fromkeys(letters, 2) | {letter: LONG}
        arrays = case.arrays(np.random.default_rng(0), sizes, [(LONG, 2), (2,), (LONG, 1)])
        if max(x.size for x in arrays) <= 4 * LONG:
            yield f"long {letter}", [np.abs(x) for x in arrays]


def strained(case, dtype):
    limits = np.finfo(dtype)
    yield "saturated", scaled(case, 30)
    yield "huge", scaled(case, 2 * float(limits.max) ** 0.5)
    yield "tiny", scaled(case, float(limits.tiny) ** 0.5 / 64)
    yield "constant", constant(case)
    yield from long(case)


def results(case, arrays, upstream):
    args = [tb.Tensor(array, requires_grad=True) for array in arrays]
    out = as_one_output(case.function)(*args)
    out.backward(upstream(out.size))
    return [out.numpy(), *(np.zeros(x.shape) if x.grad is None else x.grad for x in args)]


def faults(case, kind, arrays, dtype):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)

    def upstream(n):
        return (1 + np.arange(n) % 7) / 8  # exact in every dtype

    def nudged(x, domain=""):
        x = x * (1 + float(limits.eps) * rng.uniform(-1, 1, x.shape))
        return np.minimum(x, 1) if domain == "probability" else x

    narrow = [np.array(array, dtype) for array in arrays]
    wide = [array.astype(float) for array in narrow]
    got, exact = results(case, narrow, upstream), results(case, wide, upstream)

    def is_wrong(i, spread):
        size = np.abs(exact[i][np.isfinite(exact[i])]).max(initial=0)
        if "tanh" in case.source and i:  # its slope is 1 − out², whose error is a rounding of 1
            size = max(size, 1)
        allowed = ROUNDINGS * (spread + precision * size) + float(limits.tiny)
        return np.any(np.isfinite(got[i]) & (np.abs(got[i] - exact[i]) > allowed))

    precision = float(limits.eps)
    if kind == "tiny" and case in CASES and case.numpy_source is None:  # products underflow in NumPy's too
        theirs = as_one_output(case.reference)(*narrow)
        precision += np.nanmax(np.abs(theirs / exact[0] - 1), initial=0) * (dtype is np.float32)
    suspects = [i for i in range(len(got)) if is_wrong(i, 0)]
    domains = [domain for _, domain in case.words]
    nearby = [
        results(case, [*map(nudged, wide, domains)], lambda n: nudged(upstream(n)))
        for _ in range(4 if suspects else 0)
    ]
    spreads = {i: max(np.nanmax(np.abs(near[i] - exact[i]), initial=0) for near in nearby) for i in suspects}
    return [(i, got[i].ravel()[:4], exact[i].ravel()[:4]) for i in suspects if is_wrong(i, spreads[i])]


@pytest.mark.parametrize("case", CASES + LAYERS + LOSSES, ids=str)
@np.errstate(all="ignore")
def test_row_is_right_or_not_finite(case):
    found = {
        (dtype.__name__, kind): wrong
        for dtype in ([np.float32] if LAPACK.search(case.source) else [np.float32, np.float16])
        for kind, arrays in strained(case, dtype)
        if (wrong := faults(case, kind, arrays, dtype))
    }
    assert not found, " ".join(str(found).split())
