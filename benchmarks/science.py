"""The value and gradient of ten scientists' programs, beside HIPS autograd and JAX, in float64.

python benchmarks/science.py [program ...]
"""

import sys
from functools import partial

import numpy
from programs import PROGRAMS
from race import duration, print_table, race


def with_tinygrad_bp(name, jit=False):
    import tinygrad_bp as tb
    import tinygrad_bp.numpy as np
    import tinygrad_bp.scipy as scipy

    both = tb.value_and_grad(PROGRAMS[name](np, scipy).loss)
    return tb.jit(both) if jit else both


def with_autograd(name):
    import autograd.numpy as np
    import autograd.scipy.linalg

    def append(np, step, state, count):
        return np.stack([state := step(state) for _ in range(count)])

    changes = {"predator_prey": {"trajectory": append}}
    return autograd.value_and_grad(PROGRAMS[name](np, autograd.scipy, **changes.get(name, {})).loss)


def with_jax(name):
    import jax

    jax.config.update("jax_enable_x64", True)

    def scan(np, step, state, count):
        return jax.lax.scan(lambda state, _: (step(state),) * 2, state, length=count)[1]

    def fold(step, state, observations):
        return jax.lax.scan(lambda state, seen: (step(state, seen), None), state, observations)[0]

    changes = {"predator_prey": {"trajectory": scan}, "hidden_markov": {"fold": fold}}
    return jax.jit(jax.value_and_grad(PROGRAMS[name](jax.numpy, jax.scipy, **changes.get(name, {})).loss))


ENGINES = {
    "eager": with_tinygrad_bp,
    "autograd": with_autograd,
    "tb.jit": partial(with_tinygrad_bp, jit=True),
    "jax.jit": with_jax,
}


def step_of(engine, name):
    """One call as `scipy.optimize.minimize` makes it: from an ndarray to a number and an ndarray."""
    import scipy

    both, start = ENGINES[engine](name), PROGRAMS[name](numpy, scipy).start

    def step():
        value, gradient = both(start)
        return float(value) * numpy.asarray(gradient).dot(start)  # so that the race compares both

    return step


def main():
    rows = []
    for name in sys.argv[1:] or PROGRAMS:
        entrants = {engine: ("science", "step_of", (engine, name), [1, None]) for engine in ENGINES}
        results, row = race(entrants, rounds=3), [name]
        for pair in ("eager", "autograd"), ("tb.jit", "jax.jit"):
            ours, theirs = (results[engine].seconds for engine in pair)
            row += [duration(ours), duration(theirs), f"{theirs / ours:.2f}×"]
        rows.append(row)
    print_table(["Program", "Eager", "autograd", "Speed-up", "`tb.jit`", "`jax.jit`", "Speed-up"], rows)


if __name__ == "__main__":
    main()
