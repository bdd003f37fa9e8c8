"""Time steps side by side: each in a process of its own, in alternating rounds, once their results agree."""

import ctypes
import importlib
import multiprocessing
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROUND_SECONDS = 0.25


@dataclass
class Result:
    seconds: float  # for one step, in the best round
    megabytes: float  # the process's peak resident memory


def _serve(connection, module, function, args):
    for setting, size in (-3, 2**25), (-1, 2**29):  # every engine gets the allocator that tinygrad_bp sets up
        ctypes.CDLL(None).mallopt(setting, size)
    step = getattr(importlib.import_module(module), function)(*args)
    connection.send([float(step()) for _ in range(3)] if step else None)
    while connection.recv():
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < ROUND_SECONDS:
            step()
            steps += 1
        seconds = (time.perf_counter() - start) / steps
        # Linux only. getrusage would count the parent's peak too.
        kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        connection.send((seconds, int(kilobytes) / 1024))


def with_threads(threads):
    """The environment that limits BLAS and OpenMP, or leaves them at their defaults for `None`."""
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    rest = {name: value for name, value in os.environ.items() if name not in names}
    return rest | (dict.fromkeys(names, str(threads)) if threads else {})


def _start(module, function, args, threads):
    ours, theirs = multiprocessing.Pipe()
    environment = with_threads(threads)
    os.environ.clear()
    os.environ.update(environment)
    context = multiprocessing.get_context("spawn")
    process = context.Process(target=_serve, args=(theirs, module, function, args), daemon=True)
    process.start()
    theirs.close()
    return process, ours, ours.recv()


def race(entrants, rounds):
    """`entrants` maps a label to (module, function, arguments, thread counts to try).

    The function returns a step, or `None` if it cannot do the job. A step returns a number.
    """
    workers = {
        (label, threads): _start(module, function, args, threads)
        for label, (module, function, args, thread_counts) in entrants.items()
        for threads in thread_counts
    }
    running = {key: connection for key, (_, connection, losses) in workers.items() if losses}
    compared = {key: workers[key][2] for key in running if key[0] != "limit"}
    reference = next(iter(compared.values()))
    for key, losses in compared.items():
        np.testing.assert_allclose(losses, reference, rtol=1e-3, equal_nan=False, err_msg=f"{key} disagrees")

    samples = {key: [] for key in running}
    for _ in range(rounds):
        for key, connection in running.items():
            time.sleep(0.15)  # the previous entrant's threads spin for a while before they sleep
            connection.send(True)
            samples[key].append(connection.recv())
    for process, connection, _ in workers.values():
        connection.send(False)
        process.join()

    best = {}
    for (label, _), measured in samples.items():
        result = Result(min(seconds for seconds, _ in measured), measured[-1][1])
        if label not in best or result.seconds < best[label].seconds:
            best[label] = result
    return best


def duration(seconds):
    scale, unit = (1e6, "µs") if seconds < 0.9995e-3 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print()
