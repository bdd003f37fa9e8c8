from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F
from workloads import CHAIN_ROUNDS, workload


def mlp(sizes, activation):
    return nn.Sequential(*(layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), activation())))


def _loss_and_parameters(job):
    weights = [torch.from_numpy(weight) for weight in job.weights]
    if job.kind in ("mlp", "conv"):
        textbook = job.activation == "sigmoid"
        if job.kind == "mlp":
            model = mlp(job.sizes, nn.Sigmoid) if textbook else mlp(job.sizes, nn.ReLU)[:-1]
        else:
            model = nn.Sequential(
                nn.Conv2d(1, 8, 5), nn.ReLU(), nn.MaxPool2d(2),
                nn.Conv2d(8, 16, 5), nn.ReLU(), nn.MaxPool2d(2),
                nn.Flatten(), nn.Linear(256, 10),
            )  # fmt: skip
        model.load_state_dict(dict(zip(model.state_dict(), weights)), assign=True)
        criterion = (lambda y, t: 0.5 * F.mse_loss(y, t, reduction="sum")) if textbook else F.cross_entropy
        return lambda x, y: criterion(model(x), y), model.parameters()

    parameters = [nn.Parameter(weight) for weight in weights]

    def rnn(x, y):
        input_weight, hidden_weight, bias = parameters
        h = torch.zeros_like(y)
        for x_t in x:
            h = torch.tanh(F.linear(x_t, input_weight, bias) + F.linear(h, hidden_weight))
        return F.mse_loss(h, y)

    def chain(x, y):
        (value,) = parameters
        for _ in range(CHAIN_ROUNDS):
            value = torch.sin(value) * 1.001 + 0.001
        return value

    return rnn if job.kind == "rnn" else chain, parameters


def _fused_rnn(job):
    rnn = nn.RNN(64, 64)
    input_weight, hidden_weight, bias = map(torch.from_numpy, job.weights)
    rnn.load_state_dict(dict(zip(rnn.state_dict(), [input_weight, hidden_weight, bias, bias * 0])))
    rnn.bias_hh_l0.requires_grad = False
    return lambda x, y: F.mse_loss(rnn(x)[1][0], y), rnn.parameters()


def training_step(name, fused_rnn=False):
    job = workload(name)
    loss_of, parameters = _fused_rnn(job) if fused_rnn else _loss_and_parameters(job)
    kind = torch.optim.Adam if job.optimizer == "adam" else torch.optim.SGD
    optimizer = kind(parameters, lr=job.lr, fused=True)
    x, y = (None if array is None else torch.as_tensor(array) for array in (job.x, job.y))

    def step():
        optimizer.zero_grad()
        loss = loss_of(x, y)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def mnist_accuracy(*arrays):
    x, y, x_test, y_test = map(torch.from_numpy, arrays)
    model = mlp([784, 256, 128, 10], nn.ReLU)[:-1]
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
    for batch in torch.randperm(len(x)).split(128):
        optimizer.zero_grad()
        F.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    with torch.no_grad():
        return (model(x_test).argmax(1) == y_test).float().mean().item()
