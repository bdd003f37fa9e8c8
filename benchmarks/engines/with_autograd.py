import autograd
import autograd.numpy as anp
from autograd.scipy.special import expit
from workloads import workload

from . import functional


def training_step(name):
    job = workload(name)
    if job.kind == "conv":  # it has no layers for images
        return None
    both = autograd.value_and_grad(lambda weights: functional.loss(anp, expit, job, weights, job.x, job.y))
    return functional.stepper(job, both)
