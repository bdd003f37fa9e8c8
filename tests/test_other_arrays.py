"""Tensors beside pandas and other libraries, and what the errors say where they cannot mix."""

import operator
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from op_table import CASES, as_one_output
from scipy import special, stats

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

FRAME = pd.DataFrame({"x": [1.0, 2, 3], "n": [4, 5, 6], "flag": [True, False, True]}, index=[2, 0, 1])
SERIES = pd.Series([1.0, -2, 4], index=[2, 0, 1])


def T(value):
    return tb.Tensor(value, requires_grad=True)


@pytest.mark.parametrize(
    "call",
    [
        *(f"{a} {sign} {b}" for sign in "+-*/%" for a, b in ("st", "ts", "dW", "Wd")),
        *("s ** (t * 2)", "t ** s", "t @ d", "W @ s", "t @ s"),
        *("np.dot(d, t)", "np.dot(t, s)", "np.matmul(t, d)", "np.subtract(s, t)", "np.maximum(d, W)"),
        *("np.where(s > 0, t, s)", "np.concatenate([s, t])", "np.stack([t, s])", "np.outer(s, t)"),
        *("t[s > 0]", "t * (s < t)", "np.average(t, weights=s)", "np.einsum('ij,j', d, t)"),
        *(
            "np.linalg.solve(W, s)",
            "np.convolve(t, s)",
            "np.cross(s, t)",
            "np.polyval(t, s)",
            "np.vdot(s, t)",
        ),
        *("np.hstack([W, d])", "np.append(t, s)", "np.interp(s, [0, 1, 2], t)", "np.vecdot(d, t)"),
        *("F.mse_loss(W, d)", "F.mse_loss(s, t)", "F.linear(d, W, s)", "F.cross_entropy(W, (s > 0) * 1)"),
        "F.binary_cross_entropy_with_logits(t, s > 0)",
    ],
)
def test_pandas_works_by_position(call):
    def run(d, s):
        t, W = T([0.5, 1.5, 2.5]), T(np.eye(3) + 1)
        out = eval(call, {"np": np, "F": F, "d": d, "s": s, "t": t, "W": W})
        np.sin(out).sum().backward()
        return np.concatenate([np.ravel(x) for x in (out.numpy(), t.grad, W.grad) if x is not None])

    with np.errstate(all="ignore"):
        expected = run(FRAME.to_numpy(float), SERIES.to_numpy())
        np.testing.assert_allclose(run(FRAME, SERIES), expected, rtol=1e-13)  # a frame has another layout


PANDAS_ANSWERS = re.compile(
    r"b\[0\]|np\.(reshape|multiply|less)\(b|np\.greater\(a, b"
)  # before any op sees it


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.words[1:] and not PANDAS_ANSWERS.search(c.source)], ids=str
)
def test_a_frame_or_series_stands_for_any_operand_but_the_first(case):
    def table(x):
        if x.ndim == 2:  # a column of objects stands for columns that differ in type
            return pd.DataFrame(x, index=range(len(x), 0, -1)).astype({0: object})
        return pd.Series(x, index=range(len(x), 0, -1)) if x.ndim == 1 else x

    first, *others = case.example()
    got = as_one_output(case.function)(T(first), *map(table, others))
    np.testing.assert_allclose(got.numpy(), as_one_output(case.reference)(first, *others), atol=1e-12)


@pytest.mark.parametrize("call", [operator.matmul, np.matmul, lambda table, t: table.dot(t)])
@pytest.mark.parametrize("table", [FRAME, SERIES], ids=["frame", "series"])
def test_pandas_own_product_is_refused_with_the_rewrite(call, table):
    with pytest.raises(TypeError, match=r"np\.dot\(df, t\)"):
        call(table, T([1.0, 2, 3]))


class Quantity:
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return "theirs"

    def __array_function__(self, function, types, args, options):
        return "theirs"


class Aloof:
    __array_ufunc__ = None

    def __radd__(self, other):
        return "theirs"


@pytest.mark.parametrize(
    "call",
    [
        *("t + q", "t @ q", "t < q", "t // q", "t + Aloof()", "np.add(t, q)", "np.add(q, t)"),
        *("np.exp(t, out=q)", "np.add.outer(t, q)", "np.concatenate([t, q])", "np.where(True, t, q)"),
    ],
)
def test_another_array_type_gets_its_turn(call):
    assert eval(call, {"np": np, "t": T([1.0]), "q": Quantity(), "Aloof": Aloof}) == "theirs"


def test_linear_takes_a_vector_of_weights():
    w = T([1.0, 2])
    out = F.linear(np.arange(12.0).reshape(2, 3, 2), w, 1.0)
    out.sum().backward()
    assert (out.tolist(), w.grad.tolist()) == ([[3, 9, 15], [21, 27, 33]], [30, 36])


def test_jvp_takes_has_aux():
    assert tb.jvp(lambda x: (x * x, {"twice": 2 * x}), (3.0,), (1.0,), has_aux=True) == (9, 6, {"twice": 6})


@pytest.mark.skipif(not hasattr(np, "row_stack"), reason="this NumPy has no row_stack")
def test_row_stack():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert tb.grad(lambda x: np.row_stack([x, 2 * x]).sum())(np.ones(2)).tolist() == [3, 3]


def test_sort_descending():
    x = T([1.0, np.nan, 3, 2])
    out = x.__array_function__(np.sort, (tb.Tensor,), (x,), {"descending": True})  # as newer NumPy calls it
    out[:2].backward([10, 20])
    np.testing.assert_equal((out.numpy(), x.grad), ([3, 2, 1, np.nan], [0, 0, 10, 20]))


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda t: np.max(t, initial=0), r"np\.max .* `initial`"),
        (lambda t: np.amin(t, 0, None, False, 0), r"np\.amin .* option"),
        (lambda t: nn.Linear(20, 3)(np.ones((5, 4, 7))), r"(?s)linear.*\(5, 4, 7\).*in_features"),
        (lambda t: nn.Conv2d(1, 1, 5)(np.ones((2, 1, 3, 3))), r"spans 5.*\(2, 1, 3, 3\)"),
        (lambda t: F.max_pool2d(np.ones((2, 1, 3, 3)), 5), r"\(2, 1, 3, 3\)"),
        (lambda t: Figure().subplots().imshow(t), r"\(2, 2\).*imshow.*t\.numpy\(\)"),
        (lambda t: stats.norm.logpdf(t), r"\(2, 2\).*logpdf.*tb\.op"),
        (lambda t: special.exprel(t), r"\(2, 2\).*exprel.*tb\.op"),
        (lambda t: pd.DataFrame(t), r"t\.numpy\(\)"),
        (lambda t: np.ones(2).dot(t), r"X @ w"),
        (lambda t: np.array([t, t]), r"np\.stack"),
    ],
)
def test_an_error_names_the_user_s_call_and_advice_that_fits(call, says):
    with pytest.raises((TypeError, ValueError), match=says):
        call(T(np.ones((2, 2))))
