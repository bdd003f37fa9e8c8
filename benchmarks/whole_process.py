"""A whole process, from its first import through one MNIST epoch to the accuracy, and the import alone."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from race import duration, print_table, with_threads

import tinygrad_bp as tb

SCRIPT = """
import sys, numpy as np
from engines.with_{} import mnist_accuracy
x, y, x_test, y_test = np.load(sys.argv[1]).values()
print(mnist_accuracy(x / np.float32(255), y, x_test / np.float32(255), y_test))
"""


def median_runs(jobs, rounds, *args):
    """For each job of (code, threads): the median wall time of a fresh process, and what it printed."""
    times, printed = {label: [] for label in jobs}, {}
    for _ in range(rounds):
        for label, (code, threads) in jobs.items():
            start = time.perf_counter()
            command = [sys.executable, "-c", code, *args]
            printed[label] = subprocess.check_output(
                command, cwd=Path(__file__).parent, env=with_threads(threads)
            )
            times[label].append(time.perf_counter() - start)
    return {label: (statistics.median(times[label]), printed[label]) for label in jobs}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mnist", nargs="?", help="a folder of MNIST files; without one, they are downloaded")
    (x, y), (x_test, y_test) = tb.datasets.mnist(parser.parse_args().mnist)
    jobs = {
        "tinygrad_bp": (SCRIPT.format("tinygrad_bp"), None),
        "PyTorch, 1 thread": (SCRIPT.format("torch"), 1),
        "PyTorch, all threads": (SCRIPT.format("torch"), None),
        "JAX": (SCRIPT.format("jax"), None),
    }
    with tempfile.TemporaryDirectory() as folder:  # every engine reads the same file in the same way
        pixels, test_pixels = (np.rint(images * 255).astype(np.uint8) for images in (x, x_test))
        np.savez(f"{folder}/mnist.npz", pixels, y, test_pixels, y_test)
        results = median_runs(jobs, 5, f"{folder}/mnist.npz")
    ours = results["tinygrad_bp"][0]
    rows = [
        [label, duration(t), f"{t / ours:.2f}", f"{float(out):.3f}"] for label, (t, out) in results.items()
    ]
    print_table(["Whole process", "Time", "× ours", "Accuracy"], rows)
    imports = median_runs({name: (f"import {name}", None) for name in ("numpy", "tinygrad_bp")}, 31)
    print_table(["Import", "Time"], [[name, duration(t)] for name, (t, _) in imports.items()])


if __name__ == "__main__":
    main()
