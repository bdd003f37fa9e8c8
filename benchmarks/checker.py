"""Count what tb.testing and torch.autograd.gradcheck catch, and what they wrongly reject.

    python benchmarks/checker.py [planted] [correct] [ops] [search] [time] [--seeds 20]

Both checkers judge the same rules at the same points: PyTorch's reaches them through an autograd.Function.
"""

import argparse
import sys
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import torch

import tinygrad_bp as tb
from tinygrad_bp.testing import Inconclusive, WrongGradient, check_gradients, gradcheck
from tinygrad_bp.trees import leaves

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from checker_cases import PLANTED, correct, textbook_network
from op_table import CASES


class Bridge(torch.autograd.Function):
    """A function of this library's tensors, as a PyTorch op with the same derivatives of every order."""

    @staticmethod
    def forward(ctx, f, *inputs):
        ctx.f = f
        ctx.save_for_backward(*inputs)
        outputs = f(*(tb.Tensor(x.detach().numpy()) for x in inputs))
        return tuple(torch.from_numpy(np.array(out, order="C")) for out in outputs)

    @staticmethod
    def backward(ctx, *upstream):
        count = len(ctx.saved_tensors)

        def pullback(*arrays):
            return tb.vjp(ctx.f, *arrays[:count])[1](arrays[count:])

        return None, *Bridge.apply(pullback, *ctx.saved_tensors, *upstream)


def torch_gradcheck(f, *arrays, order=1, seed=0):
    torch.manual_seed(seed)
    bridged = partial(Bridge.apply, lambda *args: leaves(f(*args)))
    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    for check in (torch.autograd.gradcheck, torch.autograd.gradgradcheck)[:order]:
        if not check(bridged, inputs, raise_exception=False):
            raise WrongGradient


def brief_search(f, *arrays, **options):
    check_gradients(f, *arrays, max_examples=20, **options)


def outcome(checker, f, arrays, **options):
    try:
        checker(f, *arrays, **options)
    except WrongGradient:
        return "wrong"
    except Inconclusive:
        return "inconclusive"
    return "passed"


def table(title, rows, checkers, seeds):
    """`rows` maps a name to a function from a seed to (f, arrays, order)."""
    print(f"\n{title}: runs that reported a wrong gradient, of {len(seeds)} for each row")
    totals = {checker: Counter() for checker in checkers}
    for name, row in rows.items():
        counts = {checker: Counter() for checker in checkers}
        for seed in seeds:
            f, arrays, order = row(seed)
            for checker in checkers:
                counts[checker][outcome(checker, f, arrays, order=order, seed=seed)] += 1
        for checker in checkers:
            totals[checker] += counts[checker]
        if len(rows) < 50 or any(count["passed"] < len(seeds) for count in counts.values()):
            print(f"  {name:36}", *(f"{c.__name__} {counts[c]['wrong']:2} " for c in checkers), flush=True)
    for checker, total in totals.items():
        print(f"  {len(rows)} rows, {checker.__name__}: {dict(total)}")


def timings():
    model, x, target = textbook_network()
    for name, run in {
        "gradcheck, 784-100-100-100-10": lambda: gradcheck(
            model, x, target, loss=tb.nn.functional.half_sse_loss
        ),
        "check_gradients, tanh": lambda: check_gradients(np.tanh, np.ones(3)),
        "check_gradients, tanh, order 2": lambda: check_gradients(np.tanh, np.ones(3), order=2),
    }.items():
        times = []
        for _ in range(5):
            start = time.process_time()
            run()
            times.append(time.process_time() - start)
        print(f"{name}: {np.median(times):.2f} s of CPU time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["planted", "correct", "ops", "search", "time"])
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    seeds, everyone = range(options.seeds), [check_gradients, gradcheck, torch_gradcheck]
    warnings.simplefilter("ignore")  # PyTorch warns about float32, and NumPy about steps outside a domain

    planted = {name: lambda s, n=name, p=p: (p.op(n), p.example(s), p.order) for name, p in PLANTED.items()}
    awkward = {name: lambda s, n=name: (correct(s)[n][0], correct(s)[n][1:], 1) for name in correct(0)}
    ops = {str(case): lambda s, c=case: (c.function, c.example(s), 1) for case in CASES}
    parts = {
        "planted": lambda: table("Planted wrong rules", planted, everyone, seeds),
        "correct": lambda: table("Correct code at awkward points", awkward, everyone[1:], seeds),
        "ops": lambda: table("Built-in ops", ops, everyone[1:], seeds),
        "search": lambda: table("Built-in ops, varied", ops, [brief_search], seeds[:1]),
        "time": timings,
    }
    for part in options.parts:
        parts[part]()


if __name__ == "__main__":
    main()
