"""What PyTorch cannot tell us about the layers: transforms, growth, accuracy and writing in place."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.compiler.trace import trace_purely
from tinygrad_bp.nn import functional as F

LABELS = np.array([1, -100, 3])


class Sequences(nn.Module):
    def __init__(self, dtype):
        self.conv = nn.Conv1d(3, 3, 3, padding=1, groups=3, dtype=dtype)
        self.rnn = nn.RNN(2, 2, dtype=dtype)
        self.lstm = nn.LSTM(2, 2, batch_first=True, bidirectional=True, dtype=dtype)
        self.attention = nn.MultiheadAttention(4, 2, dtype=dtype)
        self.gru = nn.GRU(4, 4, dtype=dtype)
        self.loss = nn.CrossEntropyLoss([1, 2, 3, 4.0], label_smoothing=0.1)

    def forward(self, x):
        x = self.lstm(self.rnn(F.gelu(self.conv(x)))[0])[0]
        x, weights = self.attention(x, x, x, key_padding_mask=np.eye(3, 2, -1, bool), is_causal=True)
        return self.loss(self.gru(x)[1][0], LABELS) + F.softplus(weights).mean()


class Images(nn.Sequential):
    def __init__(self, dtype):
        super().__init__(
            *(nn.Unflatten(2, (1, 2)), nn.ConvTranspose2d(3, 3, 2, 2, 0, 1, 3, dtype=dtype)),
            *(nn.BatchNorm2d(3, track_running_stats=False, dtype=dtype), nn.LeakyReLU(0.2, True)),
            *(nn.AdaptiveAvgPool2d(2), nn.GELU("tanh"), nn.Flatten(), nn.LogSoftmax(1)),
            lambda log_p: F.nll_loss(log_p, LABELS[:2]),
        )


models = pytest.mark.parametrize("build", [Sequences, Images])
X = np.random.default_rng(0).normal(size=(2, 2, 3, 2))  # two inputs


@models
def test_a_jitted_step_equals_the_plain_one(build, backend):
    def stepping(model):
        optimizer = tb.optim.SGD(model.parameters(), lr=0.1)

        def step(x):
            optimizer.zero_grad()
            model(x).backward()
            optimizer.step()

        return step

    plain = build(np.float64)
    jitted = copy.deepcopy(plain)
    for step in stepping(plain), tb.jit(stepping(jitted)):
        step(X[0]), step(X[1])
    for key, value in plain.state_dict().items():
        assert_allclose(jitted.state_dict()[key], value, rtol=1e-10, atol=1e-13, err_msg=key)


@models
def test_vmap_checkpoint_and_second_derivatives(build):
    model = build(np.float64).requires_grad_(False)
    slope, (x, v), h = tb.grad(model), X, 1e-5
    assert_allclose(tb.vmap(slope)(X), [slope(x), slope(v)], rtol=1e-10, atol=1e-13)
    assert_allclose(tb.grad(tb.checkpoint(model))(x), slope(x), rtol=1e-10, atol=1e-13)
    curvature = tb.grad(lambda x: (slope(x) * v).sum())(x)
    assert_allclose(curvature, (slope(x + h * v) - slope(x - h * v)) / (2 * h), rtol=1e-5, atol=1e-10)


@models
def test_float32_stays_float32(build):
    assert build(np.float32)(X[0].astype(np.float32)).dtype == np.float32


def test_a_jitted_step_notices_ignored_labels_and_counts_batches(backend):
    norm, x = nn.BatchNorm1d(4, momentum=None, dtype=np.float64), X.reshape(2, 3, 4)
    loss = tb.jit(lambda x, labels: F.cross_entropy(norm(x), labels))
    for batch, labels in zip(x, ([1, 0, 3], LABELS)):
        z = (batch - batch.mean(0)) / np.sqrt(batch.var(0) + 1e-5)
        expected = [-special.log_softmax(row)[label] for row, label in zip(z, labels) if label >= 0]
        assert loss(batch, np.array(labels)).item() == pytest.approx(np.mean(expected), 1e-12)
    assert_allclose(norm.running_mean.numpy(), x.mean((0, 1)))


def test_an_ignored_row_may_hold_anything():
    logits = tb.Tensor([[0, 0], [np.nan, -np.inf]], requires_grad=True)
    loss = F.cross_entropy(logits, np.array([1, 255], np.uint8), ignore_index=255)
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (np.log(2), [[0.5, -0.5], [0, 0]])


@pytest.mark.parametrize(("build", "nodes"), [(nn.RNN, 3), (nn.LSTM, 0), (nn.GRU, 15)])
def test_a_time_step_takes_few_nodes_and_makes_nothing_as_long_as_the_sequence(build, nodes):
    layer = build(3, 5)

    def measure(length):
        x = np.ones((length, 2, 3), np.float32)
        steps = trace_purely(tb.grad(lambda x: layer(x)[0].sum()), (x,), {})[0].tape.instructions
        long = [step for step in steps if length in step.shape and step.primitive.name != "place"]
        return len(layer(x)[0].node.order()), len(long)

    (few, long), (more, longer) = measure(7), measure(9)
    assert (more - few, longer) == (2 * nodes, long)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gelu_keeps_its_relative_accuracy_until_it_underflows(dtype, backend):
    limits = np.finfo(dtype)
    x = np.linspace(-np.sqrt(-2 * np.log(limits.tiny)) + 1, 10, 20_001).astype(dtype)
    wide = x.astype(np.float64)
    allowed = limits.eps * (
        8 + 2 * np.minimum(wide, 0) ** 2
    )  # rounding x itself moves the tail by x² roundings
    for gelu in F.gelu, tb.jit(F.gelu):
        assert np.all(np.abs(gelu(x) / (wide * special.ndtr(wide)) - 1) < allowed)
        extremes = np.array([-limits.max, 0, limits.max, np.inf, np.nan], dtype)
        assert_array_equal(gelu(extremes), np.maximum(extremes, 0), strict=True)


def test_softplus_at_zero_and_far_out():
    x = np.array([-1000, -40, 0, 1000.0])
    assert_allclose(F.softplus(x), np.logaddexp(0, x), rtol=1e-15)
    assert_allclose(tb.grad(lambda x: F.softplus(x).sum())(x), special.expit(x), rtol=1e-15)


def test_dim_and_axis_mean_the_same():
    for found in F.softmax(X, dim=1), F.softmax(X, axis=1), np.exp(F.log_softmax(X, axis=1)):
        assert_allclose(found, special.softmax(X, 1))


def test_dropout_in_attention_and_between_recurrent_layers_stops_in_evaluation():
    attention, gru, x = nn.MultiheadAttention(2, 1, 0.5), nn.GRU(2, 4, 2, dropout=0.5), X[0]
    for layer, args in (attention, (x, x, x)), (gru, (x,)):
        assert layer(*args)[0].tolist() != layer(*args)[0].tolist()
        assert layer.eval()(*args)[0].tolist() == layer(*args)[0].tolist()


@pytest.mark.parametrize(
    ("layer", "expected", "slopes"),
    [
        (nn.ReLU(True), [0, 4], [0, 2]),
        (nn.LeakyReLU(0.5, True), [-1, 4], [1, 2]),
        (nn.Dropout(1.0, True), [0, 0], [0, 0]),
    ],
)
def test_inplace_writes_to_the_input(layer, expected, slopes):
    leaf, array = tb.Tensor([-1.0, 2.0], requires_grad=True), np.array([-2.0, 4.0])
    h = leaf * 2
    earlier = (h * h).sum()
    assert layer(h) is h and layer(array) is array
    assert h.tolist() == array.tolist() == expected
    (h.sum() + earlier).backward()
    assert_array_equal(leaf.grad, np.add(slopes, [-8, 16]))
    with pytest.raises(RuntimeError, match="leaf"):
        layer(leaf)
    assert leaf.tolist() == [-1, 2]


def test_init_changes_a_parameter_but_no_recorded_graph():
    layer, x = nn.Linear(3, 2), tb.Tensor(np.ones(3), requires_grad=True)
    assert nn.init.constant_(layer.weight, 2) is layer.weight
    out = layer(x).sum()
    assert_array_equal(nn.init.eye_(layer.weight.data), np.eye(2, 3))
    out.backward()
    assert (x.grad.tolist(), layer.weight.tolist()) == ([4, 4, 4], np.eye(2, 3).tolist())
    assert layer.weight.requires_grad and layer.weight.dtype == np.float32


@pytest.mark.parametrize("part", [lambda w: w[:2], lambda w: w[:2].data, lambda w: w.data[:2], lambda w: w.T])
def test_init_refuses_a_view_that_would_not_reach_the_parameter(part):
    weight = nn.Parameter(np.ones((3, 3)))
    with pytest.raises(ValueError, match=r"write `t\.data\["):
        nn.init.zeros_(part(weight))
    assert weight.numpy().all()


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 2, 2)])
def test_orthogonal_weights_have_equal_singular_values(shape):
    weight = nn.init.orthogonal_(np.empty(shape), 2)
    assert_allclose(np.linalg.svd(weight.reshape(shape[0], -1))[1], 2)
