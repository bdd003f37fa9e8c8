"""Count what tb.testing and torch.autograd.gradcheck catch, and what they wrongly reject.

    python benchmarks/checker.py [layers] [planted] [correct] [ops] [search] [time] [--seeds 20]

Both checkers judge the same rules at the same points: PyTorch's reaches them through an autograd.Function.
Layers and planted rules get a quarter of the seeds, as shrinking is slow. `search` runs only if it is named.
"""

import argparse
import math
import sys
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import tinygrad_bp as tb
from tinygrad_bp.testing import Inconclusive, WrongGradient, check_gradients, check_layer, gradcheck
from tinygrad_bp.trees import leaves

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from checker_cases import KINDS, PLANTED, correct, textbook_network
from op_table import CASES
from submissions import LAYERS, SUBMISSIONS

OPS = {str(case): case for case in CASES}

threadpool_limits(1)  # each core runs a process of its own
warnings.simplefilter("ignore")  # PyTorch warns about float32, and NumPy about steps outside a domain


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


def planted(name, seed):
    return PLANTED[name].op(name), PLANTED[name].example(seed), PLANTED[name].order


def awkward(name, seed):
    f, *arrays = correct(seed)[name]
    return f, arrays, 1


def built_in(name, seed):
    return OPS[name].function, OPS[name].example(seed), 1


def outcomes(make, checker, seeds, name):
    """How often `checker` reaches each verdict on `make(name, seed)`, which is (f, arrays, order)."""
    counts = Counter()
    for seed in range(seeds):
        f, arrays, order = make(name, seed)
        try:
            checker(f, *arrays, order=order, seed=seed)
            counts["passed"] += 1
        except (WrongGradient, Inconclusive) as failure:
            counts[type(failure)] += 1
    return counts


def table(title, make, rows, checkers, seeds):
    """`rows` maps each row's label to the names of its cases."""
    print(f"\n{title}: runs that reported a wrong gradient (seeds for each case: {seeds})")
    names = [name for group in rows.values() for name in group]
    with ProcessPoolExecutor() as pool:
        jobs = [pool.map(partial(outcomes, make, checker, seeds), names) for checker in checkers]
        columns = [dict(zip(names, job)) for job in jobs]

    def show(label, cases, verdict):
        counts = [sum(column[name][verdict] for name in cases) for column in columns]
        print(f"{label:44}{len(cases):6}{len(cases) * seeds:7}", *(f"{count:16}" for count in counts))

    print(f"{'':44}{'cases':>6}{'runs':>7}", *(f"{checker.__name__:>16}" for checker in checkers))
    for label, group in rows.items():
        show(label, group, WrongGradient)
    show("All", names, WrongGradient)
    show("Inconclusive", names, Inconclusive)


def graded(name, seed):
    """Whether a submission passes, and whether just its wrong arguments are blamed or it is duly refused."""
    forward, backward, examples, wrong, refused = SUBMISSIONS[name]
    try:
        check_layer(forward, backward, *examples(np.random.default_rng(seed)), seed=seed)
    except WrongGradient as failure:
        verdicts = {name: result.verdict for name, result in failure.arguments.items()}
        blamed = {name for name in verdicts if verdicts[name] == "wrong"}
        return False, blamed == set(wrong.split()) and "inconclusive" not in verdicts.values()
    except (Inconclusive, ValueError) as error:
        return False, bool(refused) and refused in str(error)
    return True, not (wrong or refused)


def layers(seeds):
    print(f"\nSubmissions to check_layer (seeds for each: {seeds})")
    columns = ["right runs", "passed", "wrong runs", "rejected", "blamed exactly"]
    rows = {layer: Counter() for layer in LAYERS}
    runs = [(name, seed) for name in SUBMISSIONS for seed in range(seeds)]
    with ProcessPoolExecutor() as pool:
        for (name, seed), (passed, is_exact) in zip(runs, pool.map(graded, *zip(*runs))):
            if SUBMISSIONS[name].wrong or SUBMISSIONS[name].refused:
                counts = {"wrong runs": 1, "rejected": not passed, "blamed exactly": is_exact}
            else:
                counts = {"right runs": 1, "passed": passed}
            rows[name.partition(":")[0]].update({key: int(count) for key, count in counts.items()})
            if not is_exact:
                print(f"misjudged: {name}, seed {seed}", flush=True)
    print(f"{'':16}", *(f"{column:>14}" for column in columns))
    for label, counts in {**rows, "All": sum(rows.values(), Counter())}.items():
        print(f"{label:16}", *(f"{counts[column]:14}" for column in columns))


def layer_check(name, *shapes):
    forward, backward, *_ = SUBMISSIONS[name]
    rng = np.random.default_rng(0)
    with suppress(WrongGradient):
        check_layer(forward, backward, *(rng.standard_normal(shape) for shape in shapes))


def timings():
    model, x, target = textbook_network()
    print(f"\nNumPy {np.__version__}, PyTorch {torch.__version__}; medians of five runs")
    for name, run in {
        "gradcheck, 784-100-100-100-10": lambda: gradcheck(
            model, x, target, loss=tb.nn.functional.half_sse_loss
        ),
        "check_gradients, tanh": lambda: check_gradients(np.tanh, np.ones(3)),
        "check_gradients, tanh, order 2": lambda: check_gradients(np.tanh, np.ones(3), order=2),
        **{
            f"check_layer, {name}, x {n} by {d}, w {d} by {m}": partial(
                layer_check, name, (n, d), (d, m), (m,)
            )
            for name in ("affine: products", "affine: db by mean")
            for n, d, m in [(4, 5, 3), (40, 50, 30)]
        },
    }.items():
        times = []
        for _ in range(5):
            start = time.process_time()
            run()
            times.append(time.process_time() - start)
        print(f"{name}: {np.median(times):.2f} s of CPU time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["layers", "planted", "correct", "ops", "time"])
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    seeds, at_a_point = options.seeds, [gradcheck, torch_gradcheck]
    points = {name: [name] for name in correct(0)}
    parts = {
        "layers": lambda: layers(math.ceil(seeds / 4)),
        "planted": lambda: table(
            "Planted wrong rules", planted, KINDS, [check_gradients, *at_a_point], math.ceil(seeds / 4)
        ),
        "correct": lambda: table("Correct code at awkward points", awkward, points, at_a_point, seeds),
        "ops": lambda: table("Built-in ops", built_in, {"At ordinary points": OPS}, at_a_point, seeds),
        "search": lambda: table("Built-in ops", built_in, {"At varied points": OPS}, [brief_search], 1),
        "time": timings,
    }
    for part in options.parts:
        parts[part]()


if __name__ == "__main__":
    main()
