import numpy as np
from workloads import CHAIN_ROUNDS, workload

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F


def _loss_and_parameters(job):
    if job.kind in ("mlp", "conv"):
        textbook = job.activation == "sigmoid"
        if job.kind == "mlp":
            model = nn.MLP(job.sizes, job.activation, "sigmoid" if textbook else None, dtype=job.x.dtype)
        else:
            model = nn.Sequential(
                nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2),
                nn.Conv2d(8, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
                nn.Flatten(), nn.Linear(256, 10),
            )  # fmt: skip
        model.load_state_dict(dict(zip(model.state_dict(), job.weights)))
        criterion = F.half_sse_loss if textbook else F.cross_entropy
        return lambda x, y: criterion(model(x), y), model.parameters()

    parameters = [nn.Parameter(weight) for weight in job.weights]

    def rnn(x, y):
        input_weight, hidden_weight, bias = parameters
        h = np.zeros_like(y)
        for x_t in x:
            h = np.tanh(F.linear(x_t, input_weight, bias) + F.linear(h, hidden_weight))
        return F.mse_loss(h, y)

    def chain(x, y):
        (value,) = parameters
        for _ in range(CHAIN_ROUNDS):
            value = np.sin(value) * 1.001 + 0.001
        return value

    return rnn if job.kind == "rnn" else chain, parameters


def training_step(name, backend=None):
    job = workload(name)
    loss_of, parameters = _loss_and_parameters(job)
    optimizer = (tb.optim.Adam if job.optimizer == "adam" else tb.optim.SGD)(parameters, lr=job.lr)

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss

    step = tb.jit(step, backend=backend) if backend else step
    return lambda: step(job.x, job.y).item()


def mnist_accuracy(x, y, x_test, y_test):
    model = nn.MLP([784, 256, 128, 10])
    optimizer = tb.optim.Adam(model.parameters(), lr=2e-3)
    for x_batch, y_batch in tb.datasets.batches(x, y, batch_size=128):
        optimizer.zero_grad()
        F.cross_entropy(model(x_batch), y_batch).backward()
        optimizer.step()
    with tb.no_grad():
        return np.mean(model(x_test).argmax(axis=1) == y_test)
