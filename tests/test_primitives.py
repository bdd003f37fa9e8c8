"""Everything that is built in comes down to the closed set of primitives, forward and backward."""

import numpy as np
import pytest
from layer_table import LAYERS, LOSSES, PAIRS
from op_table import CASES, as_one_output

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.compiler.instructions import CONSTANT, INPUT, OPAQUE, TraceError
from tinygrad_bp.compiler.tape import Tape
from tinygrad_bp.compiler.trace import Trace
from tinygrad_bp.nn import functional as F
from tinygrad_bp.primitives import kinds

LAPACK = {"cholesky", "det", "eigh", "inv", "qr", "slogdet", "solve", "svd", "_cofactors"}


def opaque_calls(f, *args, **how):
    first, second = (Trace(Tape(**how), f, args, {}) for _ in range(2))
    assert first.summary() == second.summary()  # or jit would refuse it
    steps = second.tape.instructions
    closed_set = [item for item in vars(kinds).values() if isinstance(item, kinds.Primitive)]
    assert {step.primitive for step in steps} <= {*closed_set, INPUT, CONSTANT, OPAQUE}
    names = {step.options["call"].function.__name__ for step in steps if step.primitive is OPAQUE}
    return names - {"getitem"} or names  # which takes one of a call's several results


@pytest.mark.parametrize("case", CASES + LAYERS + LOSSES + PAIRS, ids=str)
def test_only_lapack_is_opaque(case):
    def step(*args):
        np.sin(as_one_output(case.function)(*args)).sum().backward()

    args = [tb.Tensor(array, requires_grad=True) for array in case.example()]
    if case.source == "a[a > 0]":
        with pytest.raises(TraceError, match="size depends on values"):
            opaque_calls(step, *args)
    else:  # a careful trace has the rare branches too
        assert opaque_calls(step, *args, careful=True) <= (LAPACK if "linalg" in case.source else set())


def test_every_layer_and_loss_has_a_row():
    assert [name for name in F.__all__ if not any(f"F.{name}(" in c.source for c in LAYERS + LOSSES)] == []


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "make",
    [
        tb.optim.SGD,
        lambda params: tb.optim.SGD(params, 0.1, 0.9, weight_decay=0.1, nesterov=True),
        lambda params: tb.optim.Adam(params, weight_decay=0.1),
        tb.optim.AdamW,
        lambda params: tb.optim.RMSprop(params, momentum=0.9),
    ],
)
def test_a_training_step_has_nothing_opaque(make, dtype):
    model = nn.Sequential(
        *(nn.Conv2d(1, 2, 2, dtype=dtype), nn.BatchNorm2d(2, dtype=dtype), nn.MaxPool2d(2), nn.Flatten()),
        *(nn.Dropout(), nn.LayerNorm(2, dtype=dtype), nn.Linear(2, 3, dtype=dtype)),
    )
    optimizer = make(model.parameters())

    def step(x, labels):
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        tb.optim.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    assert opaque_calls(step, np.ones((2, 1, 3, 3), dtype), np.array([0, 2])) == set()


def test_a_user_s_op_is_opaque_only_if_it_needs_real_arrays():
    def rule(g, out, x):
        return 2 * g

    def traceable(x):
        return 2 * x

    def untraceable(x):
        return 2 * np.array(x)

    for forward, expected in (traceable, set()), (untraceable, {"untraceable"}):
        f = tb.op(forward, rule)
        assert opaque_calls(lambda x, f=f: f(x).sum().backward(), tb.Tensor([1.0], True)) == expected
