import sys

import mygrad as mg
from mygrad import nnet
from workloads import workload

from . import functional


def training_step(name):
    job = workload(name)
    sys.setrecursionlimit(20_000)  # its backward pass recurses

    def loss(weights):
        if job.kind != "conv":
            return functional.loss(mg, nnet.sigmoid, job, weights, job.x, job.y)
        x = job.x
        for weight, bias in (weights[0:2], weights[2:4]):
            x = nnet.max_pool(nnet.relu(nnet.conv_nd(x, weight, stride=1) + bias[:, None, None]), (2, 2), 2)
        return nnet.softmax_crossentropy(functional.mlp(mg, weights[4:], x.reshape(len(x), -1)), job.y)

    def value_and_grad(arrays):
        weights = [mg.astensor(array) for array in arrays]
        value = loss(weights)
        value.backward()
        return value.item(), [weight.grad for weight in weights]

    return functional.stepper(job, value_and_grad)
