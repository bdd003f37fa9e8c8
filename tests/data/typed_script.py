"""A user's script, which must pass `mypy --strict` against the installed package."""

import numpy as np

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F


class Net(nn.Module):
    def __init__(self) -> None:
        self.body = nn.MLP([64, 32, 10], activation="tanh")

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        logits: tb.Tensor = self.body(x)
        return logits


(x_train, y_train), _ = tb.datasets.digits()
model = Net()
optimizer = tb.optim.Adam(model.parameters(), lr=1e-3)
loss_of = tb.jit(lambda x, y: F.cross_entropy(model(x), y))
for x, y in tb.datasets.batches(x_train, y_train, batch_size=64):
    optimizer.zero_grad()
    loss_of(x, y).backward()
    optimizer.step()
tb.save(model.state_dict(), "model.safetensors")
model.load_state_dict(tb.load("model.safetensors"))

w = tb.Tensor(np.ones((4, 3)), requires_grad=True, name="w")
error = ((1 - (w @ np.ones(3)).sigmoid()) ** 2).sum().named("error")
error.backward()
with tb.no_grad():
    w -= 0.1 * w.grad
w.data -= 0.1 * w.grad
bias = nn.Parameter(np.zeros(3))
with tb.no_grad():
    bias -= 0.1
tb.draw(error).save("graph.dot")
tb.testing.gradcheck(lambda v: v.exp().mean(), np.ones(3))
print(tb.grad(np.tanh)(1.0), error.item(), w.numpy().shape)
