"""Whole training steps, beside PyTorch, JAX, HIPS autograd, MyGrad and the bare matrix products."""

import argparse
import os
import statistics

from race import duration, print_table, race
from workloads import WORKLOADS, workload

DEFAULT, EVERY_COUNT = [None], sorted({1, 2, os.cpu_count()})
PEERS = ["PyTorch", "nn.RNN", "jax.jit"]


def entrants(name):
    found = {
        "eager": ("engines.with_tinygrad_bp", "training_step", [name], DEFAULT),
        "jit": ("engines.with_tinygrad_bp", "training_step", [name, "native"], DEFAULT),
        "jit, NumPy": ("engines.with_tinygrad_bp", "training_step", [name, "numpy"], DEFAULT),
        "PyTorch": ("engines.with_torch", "training_step", [name], EVERY_COUNT),
        "jax.jit": ("engines.with_jax", "training_step", [name], DEFAULT),
        "autograd": ("engines.with_autograd", "training_step", [name], DEFAULT),
        "MyGrad": ("engines.with_mygrad", "training_step", [name], DEFAULT),
        "limit": ("engines.bare_products", "training_step", [name], EVERY_COUNT),
    }
    if name == "rnn":
        found["nn.RNN"] = ("engines.with_torch", "training_step", [name, True], EVERY_COUNT)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=[*WORKLOADS], help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", nargs="+", help="the engines to run, such as: eager jit PyTorch")
    options = parser.parse_args()

    results = {}
    for name in options.workloads:
        chosen = {label: how for label, how in entrants(name).items() if label in (options.only or [label])}
        results[workload(name).title] = race(chosen, options.rounds)
    labels = [*dict.fromkeys(label for result in results.values() for label in result)]

    def table(title, columns, cell):
        rows = [[name, *(cell(result, column) for column in columns)] for name, result in results.items()]
        print_table([title, *(c if isinstance(c, str) else " × ".join(c) for c in columns)], rows)

    def ratio(result, pair):
        ours, peer = pair
        peers = PEERS if peer == "the fastest peer" else [peer]
        return min(result[label].seconds for label in peers if label in result) / result[ours].seconds

    table("One step", labels, lambda r, label: duration(r[label].seconds) if label in r else "")
    pairs = [("eager", "PyTorch"), ("jit, NumPy", "the fastest peer"), ("jit", "the fastest peer")]
    pairs = [pair for pair in pairs if {pair[0], "PyTorch"} <= set(labels)]
    table("Speed", pairs, lambda result, pair: f"{ratio(result, pair):.2f}")
    for pair in pairs:
        mean = statistics.geometric_mean(ratio(result, pair) for result in results.values())
        print(f"Geometric mean, {' × '.join(pair)}: {mean:.2f}\n")
    engines = [label for label in labels if label not in ("limit", "nn.RNN")]
    table("Peak memory, MB", engines, lambda r, label: f"{r[label].megabytes:.0f}" if label in r else "")


if __name__ == "__main__":
    main()
