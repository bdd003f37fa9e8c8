"""The jobs of models.py, eager and jitted, at a usual batch and ten times that, beside PyTorch and JAX."""

import argparse
import os
import statistics

from models import JOBS
from race import duration, print_table, race


def entrants(name, batch):
    ours = "engines.models_with_nn", "step_for"
    return {
        "Eager": (*ours, [name, batch, "tinygrad_bp"], [None]),
        "jit": (*ours, [name, batch, "tinygrad_bp", True], [None]),
        "PyTorch": (*ours, [name, batch, "torch"], sorted({1, 2, os.cpu_count()})),
        "jax.jit": ("engines.models_with_jax", "step_for", [name, batch], [None]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS], help=", ".join(JOBS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scales", type=int, nargs="+", default=[1, 10], help="multiples of the usual batch")
    options = parser.parse_args()

    rows, eager, jitted = [], {}, {}
    for name in options.jobs:
        for batch in (JOBS[name].batch * scale for scale in options.scales):
            results = race(entrants(name, batch), options.rounds)
            time = {label: result.seconds for label, result in results.items()}
            eager[name, batch] = time["PyTorch"] / time["Eager"]
            jitted[name, batch] = min(time["PyTorch"], time["jax.jit"]) / time["jit"]
            ratios = [f"{ratio[name, batch]:.2f}" for ratio in (eager, jitted)]
            rows.append([JOBS[name].title, str(batch), *map(duration, time.values()), *ratios])
    print_table(["Job", "Batch", *time, "Eager × PyTorch", "jit × the faster peer"], rows)
    means = [statistics.geometric_mean(ratio.values()) for ratio in (eager, jitted)]
    print("Geometric means: eager {:.2f}, jit {:.2f}".format(*means))


if __name__ == "__main__":
    main()
