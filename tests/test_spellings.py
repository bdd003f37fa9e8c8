"""PyTorch's tensor spellings raise with the line to write, and that line does what PyTorch's does."""

import re
from pathlib import Path

import numpy as np
import pytest

import tinygrad_bp as tb
from tinygrad_bp.core.spellings import ADVICE, SPELLINGS
from tinygrad_bp.nn import functional as F

T, U = np.random.default_rng(0).uniform(0.1, 2, (2, 4, 4))
CONSTANTS = {"mask": U > 1, "index": np.array([[0], [3], [3], [1]])}
REFUSALS = (AttributeError, TypeError, ValueError)


def test_the_manual_has_the_same_table():
    page = (Path(__file__).parent.parent / "docs" / "migrating.md").read_text(encoding="utf-8")
    rows = page.split("| On a PyTorch tensor | Write |\n|---|---|\n")[1].split("\n\n")[0].splitlines()
    cells = [[re.findall("`(.*?)`", cell) for cell in row.split(" | ")] for row in rows]
    assert [pair for row in cells for pair in zip(*row, strict=True)] == [*SPELLINGS.items()]


@pytest.mark.parametrize("transform", ["eager", "grad", "jit", "vmap"])
def test_each_spelling_raises_with_its_line(transform):
    uses, errors = [eval(f"lambda t, u: {theirs}", {**CONSTANTS}) for theirs in SPELLINGS], []

    def f(t):
        for use in uses:
            try:
                use(t, t)
            except REFUSALS as error:
                errors.append(str(error))
        return t.sum()

    wrapped = f if transform == "eager" else getattr(tb, transform)(f)
    wrapped(tb.Tensor(T[None] if transform == "vmap" else T, requires_grad=True))
    unadvised = [
        theirs
        for (theirs, ours), error in zip(SPELLINGS.items(), errors[: len(uses)], strict=True)
        if f"`{ours}`" not in error
    ]
    assert unadvised == ["t.size(0)"]


@pytest.mark.parametrize("theirs", SPELLINGS)
def test_the_line_gives_pytorch_s_values_and_gradients(theirs):
    torch = pytest.importorskip("torch")

    def run(line, make, convert, **names):
        leaves = [make(x[None] if "bmm" in theirs else x, requires_grad=True) for x in (T, U)]
        names |= {"t": leaves[0] * 1, "u": leaves[1] * 1, "device": "cpu"}
        names |= {name: convert(x) for name, x in CONSTANTS.items()}
        is_statement = re.search(r"_\(|retain_grad", theirs)
        exec(f"{line}; out = t" if is_statement else f"out = {line}", names)
        outs = [*names["out"]] if isinstance(names["out"], tuple | list) else [names["out"]]
        for out in outs:
            if getattr(out, "requires_grad", False):
                (out * out).sum().backward(retain_graph=True)
        values = [out.detach().numpy() if hasattr(out, "detach") else out for out in outs]
        return values + [np.zeros(x.shape) if x.grad is None else x.grad for x in leaves]

    on_cpu = theirs.replace("cuda", "cpu").replace("t.device", "t.device.type")
    expected = run(on_cpu, torch.tensor, torch.tensor, dtype=torch.float32)
    got = run(SPELLINGS[theirs], tb.Tensor, np.array, dtype=np.float32, np=np, tb=tb, F=F)
    for ours, wanted in zip(map(np.asarray, got), map(np.asarray, expected), strict=True):
        assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
        assert np.array_equal(ours, wanted) or np.allclose(ours, wanted, rtol=1e-12, atol=1e-14)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("t.mean(1, keepdim=True)", "t.mean(1, keepdims=True)"),
        ("t.argmax(dim=-1)", "t.argmax(axis=-1)"),
        ("t.squeeze(dim=0)", "t.squeeze(axis=0)"),
        ("t.flatten(start_dim=1)", "F.flatten(t, 1)"),
        ("t.var(unbiased=True)", "t.var(axis=1, ddof=1)"),
        ("t[None].transpose(1, 2)", "t.swapaxes(-2, -1)"),
    ],
)
def test_other_calls_get_a_line_too(theirs, ours):
    with pytest.raises(REFUSALS, match=re.escape(f"`{ours}`")):
        eval(theirs, {"t": tb.Tensor(T)})


def test_numpy_s_other_ways_to_keep_a_matrix_as_it_is_still_do():
    t = tb.Tensor(T)
    for same in (t.transpose(0, 1), t.transpose((-2, -1)), np.transpose(t, (-2, -1))):
        assert same.tolist() == T.tolist()


def test_the_names_are_not_attributes():
    t, shared = tb.nn.Parameter(T), {"sum", "max", "min", "var", "std", "size", "flatten", "transpose"}
    assert {name for name in ADVICE if hasattr(t, name) or hasattr(tb.Tensor, name)} == shared
    assert ADVICE.keys() & dir(t) == shared
    assert not hasattr(tb.Tensor, "__getattr__")  # which would slow down every other attribute
    t.device = "mine"
    assert t.device == "mine"


def test_a_loop_s_habits_work():
    out = tb.Tensor(T, requires_grad=True) * 1
    assert out.sum().item() == T.sum()
    assert out.detach().numpy().tolist() == T.tolist()
    assert (out.argmax(1) == T.argmax(1)).sum().item() == 4
