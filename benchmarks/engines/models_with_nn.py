"""One step of each job in models.py, by tinygrad_bp or by PyTorch."""

from importlib import import_module

import numpy as np
from models import JOBS, LR


def step_for(name, batch, engine, jit=False):
    job, library = JOBS[name], import_module(engine)
    is_torch, F = engine == "torch", library.nn.functional
    convert = library.from_numpy if is_torch else np.asarray
    model = job.build(library.nn)
    model = model.double() if job.dtype == np.float64 else model
    weights = {key: convert(value) for key, value in job.weights(model).items()}
    model.load_state_dict(weights, strict=False)
    x, y = map(convert, job.data(batch))
    options = {"lr": LR, "fused": True} if is_torch else {"lr": LR}
    if job.task == "sgd":
        optimizer = library.optim.SGD(model.parameters(), momentum=0.9, **options)
    else:
        optimizer = library.optim.Adam(model.parameters(), **options)

    def train(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    @library.no_grad()
    def predict(x, y):
        return model(x)

    def loss_of_one(weights, x, y):
        hidden = F.relu(F.linear(x, weights["0.weight"], weights["0.bias"]))
        return F.cross_entropy(F.linear(hidden, weights["2.weight"], weights["2.bias"]), y)

    compiled = library.jit if jit else lambda f: f
    if job.task == "per example":
        transforms = library.func if is_torch else library
        gradients = compiled(transforms.vmap(transforms.grad(loss_of_one), (None, 0, 0)))
        return lambda: gradients(weights, x, y)["2.weight"][0, 0, :].sum().item()
    step = compiled(predict if job.task == "inference" else train)
    return (lambda: step(x, y)[0, 0].item()) if job.task == "inference" else lambda: step(x, y).item()
