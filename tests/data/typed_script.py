"""A user's script, which must pass `mypy --strict` against the installed package."""

from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import tinygrad_bp as tb
import tinygrad_bp.numpy as namesakes
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F


class Net(nn.Module):
    def __init__(self) -> None:
        self.body = nn.MLP([64, 32, 10], activation="tanh")

    def forward(self, x: tb.Tensor) -> tb.Tensor:
        return self.body(x)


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


def types(t: tb.Tensor, images: tb.Tensor, kernel: tb.Tensor, labels: NDArray[np.int64]) -> None:
    assert_type(model(t), tb.Tensor)
    assert_type(nn.MLP([3, 3])(t), tb.Tensor)
    assert_type(nn.Sequential(nn.Tanh())(t), tb.Tensor)
    assert_type(nn.Linear(3, 3)(t), tb.Tensor)
    assert_type(nn.Linear(3, 3)(np.ones(3)), tb.Tensor)
    assert_type(nn.Conv2d(1, 1, 2)(images), tb.Tensor)
    assert_type(nn.Embedding(3, 3)(labels), tb.Tensor)
    assert_type(nn.LayerNorm(3)(t), tb.Tensor)
    assert_type(nn.BatchNorm1d(3)(t), tb.Tensor)
    assert_type(nn.BatchNorm2d(1)(images), tb.Tensor)
    assert_type(nn.MaxPool2d(2)(images), tb.Tensor)
    assert_type(nn.AvgPool2d(2)(images), tb.Tensor)
    assert_type(nn.Dropout()(t), tb.Tensor)
    assert_type(nn.Flatten()(t), tb.Tensor)
    assert_type(nn.Sigmoid()(t), tb.Tensor)
    assert_type(nn.Tanh()(t), tb.Tensor)
    assert_type(nn.ReLU()(t), tb.Tensor)
    assert_type(nn.LeakyReLU()(t), tb.Tensor)
    assert_type(nn.SiLU()(t), tb.Tensor)
    assert_type(tb.jit(model)(t), tb.Tensor)
    assert_type(tb.checkpoint(model)(t), tb.Tensor)
    assert_type(F.avg_pool2d(images, 2), tb.Tensor)
    assert_type(F.batch_norm(t, None, None, training=True), tb.Tensor)
    assert_type(F.binary_cross_entropy(t, t), tb.Tensor)
    assert_type(F.binary_cross_entropy_with_logits(t, t), tb.Tensor)
    assert_type(F.conv2d(images, kernel), tb.Tensor)
    assert_type(F.cross_entropy(t, labels), tb.Tensor)
    assert_type(F.dropout(t), tb.Tensor)
    assert_type(F.embedding(labels, t), tb.Tensor)
    assert_type(F.flatten(t), tb.Tensor)
    assert_type(F.half_sse_loss(t, t), tb.Tensor)
    assert_type(F.layer_norm(t, 3), tb.Tensor)
    assert_type(F.leaky_relu(t), tb.Tensor)
    assert_type(F.linear(t, t), tb.Tensor)
    assert_type(F.log_softmax(t), tb.Tensor)
    assert_type(F.max_pool2d(images, 2), tb.Tensor)
    assert_type(F.mse_loss(t, t), tb.Tensor)
    assert_type(F.relu(t), tb.Tensor)
    assert_type(F.sigmoid(t), tb.Tensor)
    assert_type(F.silu(t), tb.Tensor)
    assert_type(F.softmax(t), tb.Tensor)
    assert_type(F.tanh(t), tb.Tensor)
    assert_type(F.dropout(input=t), tb.Tensor)
    assert_type(F.mse_loss(input=t, target=t), tb.Tensor)
    assert_type(t.real.conj(), tb.Tensor)
    assert_type(namesakes.pi, float)
    t.unsqueeze(0)  # type: ignore[attr-defined]
