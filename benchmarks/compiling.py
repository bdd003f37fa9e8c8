"""How long the first call of a jitted function takes, which traces and compiles it."""

import time

import numpy as np
from engines.with_tinygrad_bp import training_step
from race import duration, print_table

import tinygrad_bp as tb


def runge_kutta(steps):
    """The gradient of a fit of Lotka and Volterra's equations."""

    def slope(y, p):
        return np.stack([p[0] * y[0] - p[1] * y[0] * y[1], p[2] * y[0] * y[1] - p[3] * y[1]])

    def loss(p, y, h=0.01):
        total = 0
        for _ in range(steps):
            k1 = slope(y, p)
            k2 = slope(y + h / 2 * k1, p)
            k3 = slope(y + h / 2 * k2, p)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3, p))
            total = total + (y**2).sum()
        return total

    gradient = tb.jit(tb.value_and_grad(loss))
    return lambda: gradient(np.ones(4), np.array([1.0, 2.0]))


def main():
    jobs = {name: training_step(name, "native") for name in ("textbook", "rnn", "conv")}
    jobs |= {f"RK4, {steps:,} steps": runge_kutta(steps) for steps in (100, 1000)}
    rows = []
    for name, job in jobs.items():
        start = time.perf_counter()
        job()
        rows.append([name, duration(time.perf_counter() - start)])
    print_table(["Function", "First call"], rows)


if __name__ == "__main__":
    main()
