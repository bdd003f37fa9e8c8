"""Every row of the op table against NumPy's values and against numerical derivatives."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from op_table import CASES, PLAIN_CASES, as_one_output, outputs

import tinygrad_bp as tb

EXAMPLES = settings().max_examples // 30  # drawn for each row, beside its ordinary example

# The same values, laid out in memory in different ways.
LAYOUTS = {
    "contiguous": lambda x: x,
    "fortran": lambda x: x.T.copy().T,
    "strided": lambda x: np.stack([x, x], axis=-1)[..., 0],
    "reversed": lambda x: np.flip(np.flip(x).copy()) if x.ndim else x,
}


@st.composite
def operands(draw, case):
    """Operands of any shape that the row allows: broadcast, 0-d and empty ones too."""
    rng = np.random.default_rng([draw(st.integers(0, 2**32)), *str(case).encode()])
    letters = sorted({axis for word, _ in case.words for axis in word if axis.isalpha()})
    sizes = {axis: draw(st.sampled_from([0] * axis.islower() + [1, 2, 3, 2, 3])) for axis in letters}
    stars = [()] * 3
    if "*" in case.operands:
        full = draw(st.lists(st.sampled_from([2, 3, 1, 0]), max_size=3))
        stars = [tuple(n if rng.random() < 0.7 else 1 for n in full[rng.integers(2) :]) for _ in stars]
    return case.arrays(rng, sizes, stars)


def assert_same(result, expected, tolerance=1e-11):
    for ours, theirs in zip(outputs(result), outputs(expected), strict=True):
        ours, theirs = ours.numpy() if isinstance(ours, tb.Tensor) else np.asarray(ours), np.asarray(theirs)
        if ours.dtype != theirs.dtype or not np.array_equal(ours, theirs):  # the quick test first
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


def total_of(function):
    return lambda *args: np.sum(as_one_output(function)(*args) ** 2)


def along_random_directions(function, arrays):
    """One number for each operand moves all its entries, and the output gets a random upstream gradient.

    A wrong entry still shows, at a fraction of the cost of moving each entry in turn.
    """
    rng = np.random.default_rng(0)
    directions = [rng.uniform(-1, 1, array.shape) for array in arrays]
    upstream = rng.normal(size=1000)

    def scalar(t):
        moved = [array + (t[i] - 1) * directions[i] for i, array in enumerate(arrays)]
        out = as_one_output(function)(*moved)
        return np.sin(out / 8) @ upstream[: out.size]  # the sine gives linear ops a second derivative

    return scalar


def gradients_of(function, args):
    """By `backward()`, under a fixed upstream gradient that differs from entry to entry."""
    out = as_one_output(function)(*args)
    out.backward(np.cos(np.arange(out.size)))
    grads = [arg.grad if arg.grad is not None else np.zeros(arg.shape, arg.dtype) for arg in tensors_in(args)]
    assert [(g.shape, g.dtype) for g in grads] == [(arg.shape, arg.dtype) for arg in tensors_in(args)]
    return grads


def tensors_in(args):
    return [arg for arg in args if isinstance(arg, tb.Tensor)]


def variables(arrays):
    return [tb.Tensor(array, requires_grad=True) for array in arrays]


def test_every_supported_function_has_a_row():
    differentiable = {name for case in CASES for name in case.names}
    plain = {name for case in PLAIN_CASES for name in case.names}
    assert set(tb.supported_functions()) - differentiable == set()
    assert set(tb.supported_functions(False)) - plain - differentiable == set()
    assert len(tb.supported_functions()) >= 150


@pytest.mark.parametrize("case", CASES, ids=str)
def test_row(case):
    def check(arrays, layout):
        def function(*args):
            return case.function(*map(LAYOUTS[layout], args))

        args = variables(arrays)
        assert_same(function(*args), case.reference(*(array.copy() for array in arrays)))
        grads = gradients_of(function, args)
        assert_same(args, arrays, tolerance=0)
        if any(array.size for array in arrays) and as_one_output(case.reference)(*arrays).size:
            scalar = along_random_directions(function, arrays)
            assert tb.testing.gradcheck(scalar, np.ones(len(arrays)), order=2).inconclusive == 0
        else:  # finite differences have nothing to say about empty arrays
            twice = tb.grad(lambda *args: np.sum(tb.grad(total_of(function), -1)(*args) ** 2))(*arrays)
            assert twice.shape == arrays[0].shape
            assert all(np.isfinite(grad).all() for grad in [*grads, twice])

    check(case.example(), "fortran")
    few = settings(max_examples=EXAMPLES, database=None, deadline=None, phases=[Phase.generate])
    seed(str(case))(few(given(operands(case), st.sampled_from(list(LAYOUTS)))(check)))()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_row_on_other_operands(case):
    """Other dtypes, plain operands beside a tensor, writes to the result, and discarded NaNs."""
    arrays = case.example()
    check_float32(case, arrays)
    check_integers(case, arrays)
    check_plain_operands(case, arrays)
    check_writes(case, arrays)
    check_discarded_nans(case, arrays)


def check_float32(case, arrays):
    exact = gradients_of(case.function, variables(arrays))
    for n in {1, len(arrays)}:  # one float32 operand, then all
        mixed = [array.astype(np.float32) if i < n else array for i, array in enumerate(arrays)]
        assert_same(case.function(*variables(mixed)), case.reference(*mixed), tolerance=1e-4)
        for got, wanted in zip(gradients_of(case.function, variables(mixed)), exact):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)


@np.errstate(all="ignore")
def check_integers(case, arrays):
    integers = [np.array(np.ceil(3 * array), np.int64) for array in arrays]
    try:
        expected = case.reference(*integers)
    except (TypeError, ValueError):  # NumPy refuses, as for a negative power or `/=`
        with pytest.raises((TypeError, ValueError)):
            case.function(*map(tb.Tensor, integers))
    else:
        assert_same(case.function(*map(tb.Tensor, integers)), expected)


def check_plain_operands(case, arrays):
    if len(arrays) < 2:
        return
    arrays = [array.astype(np.float32) for array in arrays]
    exact = gradients_of(case.function, variables(arrays))
    first_is_tensor = re.search(r"\ba[.\[]|_like", case.source)  # an ndarray's methods cannot record
    for i in range(1 if first_is_tensor else len(arrays)):
        for convert in [np.array] if "np.block" in case.source else [np.array, np.ndarray.tolist]:
            plain = [array if j == i else convert(array) for j, array in enumerate(arrays)]
            args = [*plain[:i], *variables([arrays[i]]), *plain[i + 1 :]]
            assert_same(case.function(*args), case.reference(*plain), tolerance=1e-4)
            if any(getattr(out, "requires_grad", False) for out in outputs(case.function(*args))):
                np.testing.assert_allclose(*gradients_of(case.function, args), exact[i], rtol=1e-3, atol=1e-4)
            else:
                assert not exact[i].any()
        if case.operands.startswith("*") and case.words[-1][0] == "*":  # Python's numbers promote weakly
            plain = [array if j == i else array.item(0) for j, array in enumerate(arrays)]
            args = [*plain[:i], *variables([arrays[i]]), *plain[i + 1 :]]
            assert_same(case.function(*args), case.reference(*plain), tolerance=1e-4)
            gradients_of(case.function, args)


def check_writes(case, arrays):
    """Where NumPy's result is a view, a write reaches the operand or makes it stale. Elsewhere neither."""
    if "broadcast" in case.source:  # NumPy refuses such a write, or is about to
        return
    arrays, args = [array.copy() for array in arrays], [tb.Tensor(array) for array in arrays]
    theirs, ours = outputs(case.reference(*arrays))[0], outputs(case.function(*args))[0]
    if not isinstance(theirs, np.ndarray) or not theirs.flags.writeable or not theirs.size:
        return
    theirs[...] = ours[...] = 9
    for array, arg in zip(arrays, args):
        if np.shares_memory(array, theirs) and arg is not ours:
            with pytest.raises(RuntimeError, match="stale"):
                arg.numpy()
        else:
            assert_same(arg, array)


@np.errstate(all="ignore")
def check_discarded_nans(case, arrays):
    """They set off the engine's careful pass, which must find the same gradients."""

    def beside_nans(*args):
        return case.function(*(np.where(True, arg, np.sqrt(-1 - arg * arg)) for arg in args))

    assert_same(gradients_of(beside_nans, variables(arrays)), gradients_of(case.function, variables(arrays)))


@pytest.mark.parametrize("case", PLAIN_CASES, ids=str)
def test_functions_without_a_derivative_just_work(case):
    arrays = case.example()
    result, expected = case.function(*variables(arrays)), case.reference(*arrays)
    assert type(result) is type(expected)
    np.testing.assert_equal(result, expected)


def test_the_manual_lists_the_supported_functions():
    def row(label, names, prefix):
        return f"| {label} | {' '.join(f'`{name.removeprefix(prefix)}`' for name in names)} |"

    names, plain = tb.supported_functions(), tb.supported_functions(False)
    linalg = [name for name in names if name.startswith("np.linalg.")]
    ufuncs = [name for name in names if isinstance(numpy_function(name), np.ufunc)]
    lines = [
        f"| Kind | The {len(names)} differentiable functions, and {len(plain)} others |\n|---|---|",
        row("Ufuncs in `np`", ufuncs, "np."),
        row("Functions in `np`", [name for name in names if name not in linalg + ufuncs], "np."),
        row("`np.linalg`", linalg, "np.linalg."),
        row("No derivative", plain, "np."),
    ]
    table, page = "\n".join(lines), Path(__file__).parent.parent / "docs" / "numpy.md"
    if table not in page.read_text(encoding="utf-8"):
        pytest.fail(f"the table in docs/numpy.md should read:\n\n{table}\n", pytrace=False)


def numpy_function(name):
    return eval(name, {"np": np})


UFUNCS = [name for name in tb.supported_functions() if isinstance(numpy_function(name), np.ufunc)]

# These hand their options on, so only a call can compare them. It names every parameter that can be named.
BY_CALL = {
    "np.atleast_1d": "a, a[0]",
    "np.atleast_2d": "a, a[0]",
    "np.atleast_3d": "a, a[0]",
    "np.broadcast_arrays": "a, a[0]",
    "np.einsum": "'ijk,ijk->ki', a, a, dtype=float, optimize=True",
    "np.expand_dims": "a=a, axis=1",
    "np.gradient": "a, 2.0, [0, 1, 3], axis=(0, 2), edge_order=1",
    "np.meshgrid": "a[0, 0], a[:, 0, 0], sparse=True, indexing='ij'",
    "np.moveaxis": "a=a, source=0, destination=2",
    "np.rollaxis": "a=a, axis=2, start=1",
    "np.squeeze": "a=a[None], axis=2",
    "np.swapaxes": "a=a, axis1=0, axis2=2",
    "np.where": "a > 2, a, -a",
}
# NumPy 2.0 cannot show these signatures, so they come from its manual.
WRITTEN_IN_C = {
    "np.bincount": lambda x, /, weights=None, minlength=0: None,
    "np.concatenate": lambda arrays, /, axis=0, out=None, *, dtype=None, casting="same_kind": None,
    "np.dot": lambda a, b, out=None: None,
    "np.inner": lambda a, b, /: None,
    "np.vdot": lambda a, b, /: None,
}
# Parameters that only some versions of NumPy have.
VERSIONED = {"np.clip": {"min", "max"}, "np.reshape": {"shape", "newshape"}, "np.sort": {"descending"}}


@pytest.mark.parametrize("name", sorted({*tb.supported_functions()} - {*UFUNCS, *BY_CALL}))
def test_numpy_s_parameters_keep_their_names_places_and_defaults(name):
    """So an option either means what it does in NumPy, or is refused by Python or by us."""
    function = numpy_function(name)
    ours = inspect.signature(tb.core.dispatch.DIFFERENTIABLE[function]).parameters.values()
    theirs = inspect.signature(WRITTEN_IN_C.get(name, function)).parameters
    assert len(ours) >= sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in theirs.values())
    for position, mine in enumerate(ours):
        assert mine.kind not in (mine.VAR_POSITIONAL, mine.VAR_KEYWORD), "add a call to BY_CALL"
        if mine.name not in theirs and (mine.name in VERSIONED.get(name, ()) or "kwargs" in theirs):
            continue
        its = theirs[mine.name] if mine.kind is mine.KEYWORD_ONLY else [*theirs.values()][position]
        if its.kind is not its.POSITIONAL_ONLY:
            assert mine.name == its.name
            assert mine.kind is not mine.POSITIONAL_ONLY
        if its.default is not its.empty and its.default is not np._NoValue:
            assert mine.default == its.default or (name, mine.name, mine.default) == ("np.cross", "axis", -1)


@pytest.mark.parametrize("name", BY_CALL)
def test_options_that_are_handed_on_mean_what_numpy_s_do(name):
    a, call = np.arange(6.0).reshape(2, 1, 3), f"{name}({BY_CALL[name]})"
    assert_same(eval(call, {"np": np, "a": variables([a])[0]}), eval(call, {"np": np, "a": a}))


@pytest.mark.parametrize("name", UFUNCS)
def test_a_ufunc_takes_numpy_s_inputs_and_refuses_each_option_by_name(name):
    ufunc = numpy_function(name)
    arrays = [np.full((2, 2), 1.5 if name == "np.arccosh" else 0.5)] * ufunc.nin
    expected = ufunc(*arrays)
    assert_same(ufunc(*variables(arrays)), expected)
    options = {"out": expected, "casting": "unsafe", "order": "F", "dtype": np.float32, "subok": False}
    for option, value in (options | ({} if ufunc.signature else {"where": arrays[0] > 0})).items():
        with pytest.raises(TypeError, match=f"{ufunc.__name__}` with {option}="):
            ufunc(*variables(arrays), **{option: value})


@pytest.mark.parametrize(
    ("call", "option"),
    [
        ("np.sum(a, out=np.zeros(()))", "out"),
        ("np.sum(a, None, None, np.zeros(()))", "out"),
        ("np.sum(a, where=a > 0)", "where"),
        ("a.max(initial=0)", "initial"),
        ("np.mean(a, where=a > 0)", "where"),
        ("np.std(a, mean=0)", "mean"),
        ("np.exp(a, out=np.zeros((3, 3)))", "out"),
        ("np.add(a, a, dtype=np.float32)", "dtype"),
        ("np.add(a, a, where=a > 0)", "where"),
        ("np.matmul(a, a, axes=[(1, 0)] * 3)", "axes"),
        ("np.clip(a, 0, 1, casting='unsafe')", "casting"),
        ("np.concatenate([a, a], dtype=int)", "same_kind"),
        ("np.einsum('ij', a, out=np.zeros((3, 3)))", "out"),
        ("np.ravel(a, 'K')", "order"),
        ("np.pad(a, 1, 'mean')", "mean"),
        ("np.pad(a, 1, 'reflect', reflect_type='odd')", "reflect_type"),
        ("np.pad(a, 1, 'edge', constant_values=1)", "constant_values"),
        ("np.nan_to_num(a, copy=False)", "copy"),
        ("np.sort(a, order='x')", "order"),
        ("np.cross(a, a, axisa=0)", "axisa"),
        ("np.cov(a, aweights=[1, 2, 3])", "aweights"),
        ("np.interp(a, [0, 1], [0, 1], period=1)", "period"),
        ("np.linspace(a, 1, retstep=True)", "retstep"),
        ("np.linalg.qr(a, 'raw')", "raw"),
        ("np.linalg.pinv(a, 0.1, rtol=0.1)", "not both"),
        ("np.linalg.lstsq(a, a[0, :2])", "as many rows"),
        ("np.quantile(a, 0.5, weights=a)", "weights"),
        ("np.quantile(a, 1.5)", "between 0 and 1"),
        ("np.quantile(a, a[0, 0], method='lower')", "method"),
        ("np.corrcoef(a, dtype=float)", "dtype"),
        ("np.gradient(a, edge_order=3)", "edge_order"),
        ("np.gradient(a, 1, 1, 1)", "each of the 2 axes"),
        ("np.gradient(a[0], [0, 1])", "coordinate for each"),
        ("np.bincount([0, -1, 1], a[0])", "negative"),
        ("np.bincount([0, 1], a[0])", "one length"),
        ("np.bincount([0.5, 1, 1], a[0])", "integers"),
        ("np.linalg.svd(a, hermitian=True)", "hermitian"),
        ("np.lib.stride_tricks.sliding_window_view(a, 2, 0, writeable=True)", "writeable"),
        ("np.linalg.matrix_power(a, 0.5)", "integer exponent"),
        ("np.linalg.multi_dot([a, a[0], a])", "only the ends"),
        ("np.pad(a, -1)", "pad_width"),
        ("np.zeros_like(a, device='cpu')", "device"),
        ("np.broadcast_to(a, (3, 3), subok=True)", "subok"),
        ("np.meshgrid(a[0], copy=False)", "copy"),
        ("np.trapezoid(a, dx=np.ones(2))", "dx"),
        ("np.fft.fft(a)", "fft"),
        ("np.linalg.eig(a)", "np.linalg.eig"),
        ("np.fill_diagonal(a * 1, 0, wrap=True)", "wrap"),
        ("np.put(a, 0, 0)", "np.put"),
    ],
)
def test_what_is_not_supported_raises_by_name(call, option):
    with pytest.raises((TypeError, ValueError), match=option):
        eval(call, {"np": np, "a": tb.Tensor(np.eye(3), requires_grad=True)})
