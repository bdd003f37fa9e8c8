"""Only the matrix products of a training step, into arrays that already exist: the limit for NumPy."""

import numpy as np
from workloads import workload


def training_step(name):
    job = workload(name)
    if job.kind != "mlp":
        return None
    products = []
    for i, weight in enumerate(job.weights[::2]):
        x, g = (np.ones((len(np.atleast_2d(job.x)), size), weight.dtype) for size in weight.shape[::-1])
        products += [(x, weight.T), (g.T, x)] + [(g, weight)] * (i > 0)
    products = [(a, b, a @ b) for a, b in products]

    def step():
        for a, b, out in products:
            np.matmul(a, b, out=out)
        return 0

    return step
