"""From the same weights, in float64, we give PyTorch's outputs, gradients and training trajectories."""

import inspect
import os
from functools import partial
from importlib import import_module

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import tinygrad_bp as tb

require = import_module if os.environ.get("TINYGRAD_BP_REQUIRE_ALL") else pytest.importorskip
torch = require("torch")
safetensors_torch = import_module("safetensors.torch")
torch.set_num_threads(1)  # on a busy machine, its threads spin for seconds while waiting for each other

STEPS = 10
IMAGES = (3, 2, 9, 8)


def assert_same(ours, theirs, what=""):
    ours = ours.numpy() if isinstance(ours, tb.Tensor) else ours
    expected = theirs.detach().numpy()
    assert_allclose(ours, expected, rtol=1e-8, atol=1e-8, equal_nan=False, strict=True, err_msg=what)


def assert_same_state(ours, theirs):
    state = ours.state_dict()
    assert list(state) == list(theirs.state_dict())
    for key, value in theirs.state_dict().items():
        assert_same(state[key], value, key)


def leaves(array):
    """The same leaf on each side."""
    floating = array.dtype.kind == "f"
    return tb.Tensor(array, requires_grad=floating), torch.tensor(array, requires_grad=floating)


class Float64Layers:
    """`tb.nn`, with float64 as its default, so that one function can build a model on either side."""

    def __getattr__(self, name):
        layer = getattr(tb.nn, name)
        options = {"dtype": np.float64} if "dtype" in inspect.signature(layer).parameters else {}
        return lambda *args, **kwargs: layer(*args, **kwargs, **options)


def twins(build, rng):
    """`build(nn)` on each side, with the same random weights."""
    ours, theirs = build(Float64Layers()), build(torch.nn).double()
    for parameter in ours.parameters():
        parameter.data = rng.normal(0, 0.5, parameter.shape)
    theirs.load_state_dict(
        {key: torch.tensor(value) for key, value in ours.state_dict().items()}, strict=True
    )
    return ours, theirs


def outputs(result):
    if isinstance(result, tuple):
        return [out for part in result for out in outputs(part)]
    return [] if result is None else [result]


def plainly(layer, x, array):
    return layer(x)


def compare_pass(ours, theirs, x, rng, call=plainly):
    """`call` runs a layer on x. Its third argument makes an array for the layer's own side."""
    ours.zero_grad(), theirs.zero_grad()
    our_x, their_x = leaves(x)
    our_total = their_total = 0
    our_ys, their_ys = outputs(call(ours, our_x, np.array)), outputs(call(theirs, their_x, torch.tensor))
    for our_y, their_y in zip(our_ys, their_ys, strict=True):
        assert_same(our_y, their_y, "output")
        g = rng.normal(size=our_y.shape)
        our_total, their_total = (
            our_total + (our_y * g).sum(),
            their_total + (their_y * torch.tensor(g)).sum(),
        )
    our_total.backward(), their_total.backward()
    if our_x.requires_grad:
        assert_same(our_x.grad, their_x.grad, "input's gradient")
    for (name, p), (their_name, q) in zip(ours.named_parameters(), theirs.named_parameters(), strict=True):
        assert name == their_name
        assert_same(p.grad, q.grad, f"gradient of {name}")


def tied(nn):
    model = nn.Sequential(nn.Embedding(7, 4), nn.LayerNorm(4), nn.Linear(4, 7, bias=False))
    model[2].weight = model[0].weight
    return model


def convnet(nn):
    return nn.Sequential(
        *(nn.Conv2d(2, 3, 3, padding=1), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(3, 4, 2), nn.SiLU(), nn.AvgPool2d(2, 1), nn.Flatten()),
        nn.Sequential(nn.Linear(16, 5), nn.LayerNorm(5), nn.LeakyReLU(), nn.BatchNorm1d(5), nn.Linear(5, 3)),
    )


def in_place(nn):
    first = nn.Conv2d(2, 3, 3), nn.LeakyReLU(0.2, True), nn.BatchNorm2d(3), nn.ReLU(True)
    return nn.Sequential(*first, nn.Linear(6, 2), nn.Dropout(0, True), nn.SiLU(True))


def attending(masks=None, **options):
    """Self-attention, with masks that do not block a whole row."""
    return lambda layer, x, array: layer(
        x, x, x, **options, **{k: array(v) for k, v in (masks or {}).items()}
    )


PADDING = np.arange(5) >= np.array([[5], [2], [4]])
FUTURE = ~np.tri(5, dtype=bool)
OFFSETS = np.random.default_rng(0).normal(size=(6, 5, 5))

# name: (how to build it, the input's shape, and perhaps how to call it)
LAYERS = {
    "linear": (lambda nn: nn.Linear(4, 3), (5, 4)),
    "linear, one sample": (lambda nn: nn.Linear(4, 3), (4,)),
    "linear, sequences, no bias": (lambda nn: nn.Linear(4, 3, False), (2, 5, 4)),
    "conv": (lambda nn: nn.Conv2d(2, 3, 3), IMAGES),
    "conv, one image": (lambda nn: nn.Conv2d(2, 3, 3, padding="valid"), IMAGES[1:]),
    "conv, 1x1, no bias": (lambda nn: nn.Conv2d(2, 3, 1, bias=False), IMAGES),
    "conv, strided": (lambda nn: nn.Conv2d(2, 3, 3, 2, 1), IMAGES),
    "conv, all uneven": (lambda nn: nn.Conv2d(2, 3, (2, 3), (3, 2), (0, 2), (2, 3)), IMAGES),
    "conv, same": (lambda nn: nn.Conv2d(2, 3, (4, 3), padding="same", dilation=(1, 2)), IMAGES),
    "max pool": (lambda nn: nn.MaxPool2d(2), IMAGES),
    "max pool, one image": (lambda nn: nn.MaxPool2d(3), IMAGES[1:]),
    "max pool, overlapping": (lambda nn: nn.MaxPool2d((3, 2), (2, 1), 1), IMAGES),
    "average pool": (lambda nn: nn.AvgPool2d(2), IMAGES),
    "average pool, overlapping": (lambda nn: nn.AvgPool2d((3, 2), (2, 1), 1), IMAGES),
    "embedding": (lambda nn: nn.Embedding(7, 3), (4, 5)),
    "layer norm": (lambda nn: nn.LayerNorm(4), (2, 5, 4)),
    "layer norm, two axes": (lambda nn: nn.LayerNorm((5, 4), 1e-2, bias=False), (2, 5, 4)),
    "layer norm, fixed": (lambda nn: nn.LayerNorm(4, elementwise_affine=False), (5, 4)),
    "batch norm": (lambda nn: nn.BatchNorm1d(4), (5, 4)),
    "batch norm, sequences": (lambda nn: nn.BatchNorm1d(4, 1e-2, 0.3, False), (5, 4, 3)),
    "batch norm, images": (lambda nn: nn.BatchNorm2d(2), IMAGES),
    "dropout of none": (lambda nn: nn.Dropout(0), (5, 4)),
    "dropout of all": (lambda nn: nn.Dropout(1), (5, 4)),
    "flatten": (lambda nn: nn.Flatten(), IMAGES),
    "flatten, inner axes": (lambda nn: nn.Flatten(1, -2), IMAGES),
    "sigmoid": (lambda nn: nn.Sigmoid(), (5, 4)),
    "tanh": (lambda nn: nn.Tanh(), (5, 4)),
    "relu": (lambda nn: nn.ReLU(), (5, 4)),
    "leaky relu": (lambda nn: nn.LeakyReLU(), (5, 4)),
    "leaky relu, steep": (lambda nn: nn.LeakyReLU(2.5), (5, 4)),
    "silu": (lambda nn: nn.SiLU(), (5, 4)),
    "conv, groups": (lambda nn: nn.Conv2d(4, 6, (2, 3), 2, 1, 1, 2), (3, 4, 6, 5)),
    "conv, depthwise": (lambda nn: nn.Conv2d(2, 2, 3, 1, 1, 1, 2, False), IMAGES[1:]),
    "conv 1d": (lambda nn: nn.Conv1d(4, 6, 3, 2, (1,), 2, 2), (3, 4, 9)),
    "conv 1d, one sequence": (lambda nn: nn.Conv1d(2, 3, 4, padding="same"), (2, 9)),
    "transposed": (lambda nn: nn.ConvTranspose2d(2, 3, 4, 2, 1, bias=False), (3, 2, 4, 3)),
    "transposed, one pixel": (lambda nn: nn.ConvTranspose2d(2, 3, 4, 1, 0), (2, 1, 1)),
    "transposed, all uneven": (
        lambda nn: nn.ConvTranspose2d(4, 6, (2, 3), (3, 1), (0, 2), (2, 1), 2, True, (1, 2)),
        (2, 4, 3, 4),
    ),
    "adaptive pool, global": (lambda nn: nn.AdaptiveAvgPool2d(1), IMAGES),
    "adaptive pool, overlapping": (lambda nn: nn.AdaptiveAvgPool2d((4, 11)), IMAGES),
    "adaptive pool, one axis": (lambda nn: nn.AdaptiveAvgPool2d((None, 2)), IMAGES[1:]),
    "embedding, padded": (lambda nn: nn.Embedding(7, 3, -2), (4, 5)),
    "batch norm, cumulative": (lambda nn: nn.BatchNorm1d(4, momentum=None), (5, 4)),
    "batch norm, untracked": (lambda nn: nn.BatchNorm2d(2, 1e-5, 0.1, True, False), IMAGES),
    "identity": (lambda nn: nn.Identity(54, unused=True), (5, 4)),
    "unflatten": (lambda nn: nn.Unflatten(-2, (3, -1)), (2, 6, 4)),
    "gelu": (lambda nn: nn.GELU(), (5, 4)),
    "gelu, tanh": (lambda nn: nn.GELU("tanh"), (5, 4)),
    "softplus": (lambda nn: nn.Softplus(), (5, 4)),
    "softplus, cut short": (lambda nn: nn.Softplus(2, 1), (5, 4)),
    "softmax": (lambda nn: nn.Softmax(1), (2, 5, 4)),
    "log softmax": (lambda nn: nn.LogSoftmax(dim=0), (5, 4)),
    "in place": (in_place, IMAGES),
    "rnn": (lambda nn: nn.RNN(4, 3), (5, 2, 4)),
    "rnn, everything": (lambda nn: nn.RNN(4, 3, 2, "relu", False, True, 0, True), (2, 3, 4)),
    "lstm, one sequence": (lambda nn: nn.LSTM(4, 3, batch_first=True), (5, 4)),
    "lstm, everything": (
        lambda nn: nn.LSTM(4, 3, 2, True, True, 0, True),
        (4, 3, 4),
        lambda layer, x, array: layer(x[:2], (x[:, :2, :3], x[:, 1:, 1:])),
    ),
    "lstm, all dropped": (lambda nn: nn.LSTM(4, 3, 2, False, dropout=1.0), (3, 2, 4)),
    "gru, no bias": (lambda nn: nn.GRU(4, 3, bias=False), (3, 2, 4)),
    "gru, everything": (
        lambda nn: nn.GRU(4, 3, 2, bidirectional=True),
        (4, 2, 4),
        lambda layer, x, array: layer(x[:3], x[..., 1:]),
    ),
    "attention": (lambda nn: nn.MultiheadAttention(4, 2), (5, 3, 4), attending()),
    "attention, masked": (
        lambda nn: nn.MultiheadAttention(4, 2, batch_first=True),
        (3, 5, 4),
        attending({"key_padding_mask": PADDING, "attn_mask": FUTURE}, average_attn_weights=False),
    ),
    "attention, causal": (
        lambda nn: nn.MultiheadAttention(4, 1, 0, False),
        (5, 3, 4),
        attending({"attn_mask": FUTURE}, need_weights=False, is_causal=True),
    ),
    "attention, offsets": (
        lambda nn: nn.MultiheadAttention(4, 2),
        (5, 3, 4),
        attending({"attn_mask": OFFSETS}),
    ),
    "attention, one sequence": (
        lambda nn: nn.MultiheadAttention(4, 2, batch_first=True),
        (5, 4),
        attending({"attn_mask": OFFSETS[:2], "key_padding_mask": OFFSETS[3, 0]}),
    ),
    "attention, across": (
        lambda nn: nn.MultiheadAttention(4, 2, kdim=3, vdim=2),
        (5, 3, 4),
        lambda layer, x, array: layer(x[:2], x[..., :3], x[..., 2:]),
    ),
    "tied weights": (tied, (4, 5)),
    "convnet": (convnet, (6, 2, 9, 8)),
}


def draw_input(name, rng):
    shape = LAYERS[name][1]
    is_lookup = name.startswith(("embedding", "tied weights"))
    return rng.integers(7, size=shape) if is_lookup else rng.normal(size=shape)


def test_every_layer_is_compared():
    compared = {type(m).__name__ for build, *_ in LAYERS.values() for m in build(tb.nn).modules()}
    compared |= {*LOSS_CLASSES.values()}
    others = {"MLP", "Module", "ModuleDict", "ModuleList", "Parameter", "functional", "init", "utils"}
    assert set(tb.nn.__all__) - compared == others


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_over_ten_steps_and_then_in_evaluation(name):
    rng = np.random.default_rng(0)
    ours, theirs = twins(LAYERS[name][0], rng)
    trainable = [(tb.optim, ours), (torch.optim, theirs)] if ours.parameters() else []
    optimizers = [optim.SGD(model.parameters(), lr=0.01) for optim, model in trainable]
    for _ in range(STEPS):
        compare_pass(ours, theirs, draw_input(name, rng), rng, *LAYERS[name][2:])
        for optimizer in optimizers:
            optimizer.step()
        assert_same_state(ours, theirs)
    compare_pass(ours.eval(), theirs.eval(), draw_input(name, rng), rng, *LAYERS[name][2:])
    assert_same_state(ours, theirs)


@pytest.mark.parametrize("name", ["max pool", "max pool, overlapping", "relu", "leaky relu"])
def test_ties_and_kinks(name):
    rng = np.random.default_rng(0)
    compare_pass(*twins(LAYERS[name][0], rng), rng.integers(-1, 2, IMAGES).astype(float), rng)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True},
        {"attn_mask": np.tri(4, 5, -1, bool)},
        {"attn_mask": OFFSETS[:2, :4], "scale": 2},
    ],
    ids=["plain", "causal", "a query that sees nothing", "offsets"],
)
def test_scaled_dot_product_attention(options):
    def call(side, x, array):
        F = (tb if isinstance(side, tb.nn.Module) else torch).nn.functional
        given = {key: array(value) if key == "attn_mask" else value for key, value in options.items()}
        return F.scaled_dot_product_attention(x[..., :4, :3], x[..., 3:6], x[..., 6:], **given)

    rng = np.random.default_rng(0)
    compare_pass(tb.nn.Module(), torch.nn.Module(), rng.normal(size=(3, 2, 5, 8)), rng, call)


def test_one_hot():
    labels = np.array([[0, 3], [1, 1]])
    for classes in -1, 6:
        assert_same(
            tb.nn.functional.one_hot(labels, classes),
            torch.nn.functional.one_hot(torch.tensor(labels), classes),
        )


def assert_alike_in_distribution(ours, theirs, what=""):
    assert ours.shape == theirs.shape
    assert stats.ks_2samp(ours.ravel(), theirs.detach().numpy().ravel(), method="asymp").pvalue > 1e-4, what


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Conv1d(40, 600, 3, groups=4),
        lambda nn: nn.Conv2d(8, 600, 3, groups=2),
        lambda nn: nn.ConvTranspose2d(6, 600, 3, groups=2),
        lambda nn: nn.Embedding(4, 600, 1),
        lambda nn: nn.RNN(30, 200),
        lambda nn: nn.LSTM(30, 50, 2),
        lambda nn: nn.GRU(30, 60, bidirectional=True),
        lambda nn: nn.MultiheadAttention(80, 2),
        lambda nn: nn.MultiheadAttention(80, 2, kdim=40, vdim=160),
    ],
)
def test_initial_weights(build):
    torch.manual_seed(0)
    ours = build(tb.nn).state_dict()
    for key, theirs in build(torch.nn).state_dict().items():
        assert_alike_in_distribution(ours[key], theirs, key)


@pytest.mark.filterwarnings("ignore:mean is more than 2 std")
@pytest.mark.parametrize(
    ("name", "args"),
    [
        *[(name, ()) for name in tb.nn.init.__all__ if name not in ("calculate_gain", "constant_", "eye_")],
        ("constant_", (0.5,)),
        ("uniform_", (-3, 2)),
        ("normal_", (1, 0.02)),
        ("trunc_normal_", (1, 2, 0, 6)),
        ("trunc_normal_", (0, 1, -4, -3)),
        ("xavier_uniform_", (2,)),
        ("xavier_normal_", (2,)),
        ("kaiming_uniform_", (2, "fan_out")),
        ("kaiming_normal_", (0, "fan_out", "tanh")),
        ("orthogonal_", (3,)),
    ],
    ids=str,
)
def test_an_init_function(name, args):
    torch.manual_seed(0)
    ours, theirs = tb.nn.Conv2d(30, 80, 3).weight, torch.empty(80, 30, 3, 3)
    getattr(tb.nn.init, name)(ours, *args), getattr(torch.nn.init, name)(theirs, *args)
    assert_alike_in_distribution(ours.numpy(), theirs)


def test_gains():
    names = "linear", "conv1d", "conv_transpose2d", "sigmoid", "tanh", "relu", "leaky_relu", "selu"
    for args in *zip(names), ("leaky_relu", 0.2):
        assert tb.nn.init.calculate_gain(*args) == pytest.approx(torch.nn.init.calculate_gain(*args), 1e-15)


def test_dropout_scales_what_it_keeps_alike():
    ours, theirs = tb.nn.Dropout(0.3)(np.ones(1000)), torch.nn.Dropout(0.3)(torch.ones(1000).double())
    assert_same(np.unique(ours), theirs.unique())


def test_second_derivatives_of_a_convnet():
    rng = np.random.default_rng(0)
    ours, theirs = twins(convnet, rng)
    x, v, labels = rng.normal(size=(4, 2, 9, 8)), rng.normal(size=(4, 2, 9, 8)), np.array([0, 2, 1, 1])
    slope = tb.grad(lambda x: tb.nn.functional.cross_entropy(ours(x), labels))
    _, expected = torch.autograd.functional.vhp(
        lambda x: torch.nn.functional.cross_entropy(theirs(x), torch.tensor(labels)),
        torch.tensor(x),
        torch.tensor(v),
    )
    assert_same(tb.grad(lambda x: (slope(x) * v).sum())(x), expected)


def normal(*shape):
    return lambda rng: rng.normal(0, 3, shape)


def uniform(*shape):
    return lambda rng: rng.uniform(0.2, 0.8, shape)


def labels(*shape):
    return lambda rng: rng.integers(4, size=shape)


def padded(*shape):
    return lambda rng: np.where(np.arange(shape[-1]) == 1, -100, labels(*shape)(rng))


WEIGHTS = np.array([0.5, 3, 0.1, 1])
LOSS_CLASSES = {
    "mse_loss": "MSELoss",
    "l1_loss": "L1Loss",
    "nll_loss": "NLLLoss",
    "cross_entropy": "CrossEntropyLoss",
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
}

# name: (the function, its input, its target, and perhaps options)
LOSSES = {
    "mse": ("mse_loss", normal(5, 4), normal(5, 4)),
    "labels": ("cross_entropy", normal(5, 4), labels(5)),
    "one label": ("cross_entropy", normal(4), labels()),
    "labels of pixels": ("cross_entropy", normal(5, 4, 3, 2), labels(5, 3, 2)),
    "probabilities": ("cross_entropy", normal(5, 4), uniform(5, 4)),
    "probabilities of pixels": ("cross_entropy", normal(5, 4, 3), uniform(5, 4, 3)),
    "binary": ("binary_cross_entropy", uniform(5, 4), uniform(5, 4)),
    "binary logits": ("binary_cross_entropy_with_logits", normal(5, 4), uniform(5, 4)),
    "l1": ("l1_loss", normal(5, 4), normal(5, 4)),
    "nll": ("nll_loss", normal(5, 4), padded(5)),
    "nll, weighted": ("nll_loss", normal(5, 4, 3), labels(5, 3), {"weight": WEIGHTS, "ignore_index": 2}),
    "labels, weighted": ("cross_entropy", normal(5, 4), labels(5), {"weight": WEIGHTS}),
    "labels, smoothed": (
        "cross_entropy",
        normal(5, 4),
        labels(5),
        {"label_smoothing": 0.2, "ignore_index": 2},
    ),
    "labels, everything": (
        "cross_entropy",
        normal(5, 4, 3),
        padded(5, 3),
        {"weight": WEIGHTS, "label_smoothing": 0.2},
    ),
    "probabilities, everything": (
        "cross_entropy",
        normal(5, 4, 3),
        uniform(5, 4, 3),
        {"weight": WEIGHTS, "label_smoothing": 0.2},
    ),
    "binary, weighted": ("binary_cross_entropy", uniform(5, 4), uniform(5, 4), {"weight": WEIGHTS / 10}),
    "binary logits, weighted": (
        "binary_cross_entropy_with_logits",
        normal(5, 4),
        uniform(5, 4),
        {"weight": WEIGHTS, "pos_weight": np.arange(4.0)},
    ),
}


def compare_loss(our_loss, their_loss, input, target):
    """Descend on the input for ten steps."""
    rng = np.random.default_rng(0)
    (x, their_x), target = leaves(input(rng)), np.asarray(target(rng))
    optimizers = tb.optim.SGD([x], lr=0.01), torch.optim.SGD([their_x], lr=0.01)
    for _ in range(STEPS):
        t, their_t = leaves(target)
        ours, theirs = our_loss(x, t), their_loss(their_x, their_t)
        assert_same(ours, theirs, "loss")
        g = np.asarray(rng.uniform(0.5, 1, ours.shape))
        ours.backward(g), theirs.backward(torch.tensor(g))
        assert_same(x.grad, their_x.grad, "input's gradient")
        if t.requires_grad:
            assert_same(t.grad, their_t.grad, "target's gradient")
        for optimizer in optimizers:
            optimizer.step(), optimizer.zero_grad()
    assert_same(x, their_x)


@pytest.mark.parametrize("options", [{}, {"reduction": "sum"}, {"reduction": "none"}], ids=str)
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss(name, options):
    function, input, target, *more = LOSSES[name]
    options = dict(*more, **options)
    their_options = {key: torch.tensor(v) if "weight" in key else v for key, v in options.items()}
    ours = getattr(tb.nn, LOSS_CLASSES[function])(**options)
    theirs = getattr(torch.nn, LOSS_CLASSES[function])(**their_options)
    assert_same_state(ours, theirs)
    if "reduction" not in options:  # so that the function's own defaults count
        ours = partial(getattr(tb.nn.functional, function), **options)
    compare_loss(ours, theirs, input, target)


def test_half_the_sum_of_squares():
    def theirs(x, t):
        return torch.nn.functional.mse_loss(x, t, reduction="sum") / 2

    compare_loss(tb.nn.functional.half_sse_loss, theirs, normal(5, 4), normal(5, 4))


def test_binary_cross_entropy_of_certainties():
    (p, their_p), t = leaves(np.array([0.0, 0, 1, 1])), np.array([0.0, 1, 0, 1])
    ours = tb.nn.functional.binary_cross_entropy(p, t)
    theirs = torch.nn.functional.binary_cross_entropy(their_p, torch.tensor(t))
    ours.backward(), theirs.backward()
    assert_same(ours, theirs)
    assert_same(p.grad, their_p.grad)


OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    ("Adam", {}),
    ("Adam", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.1}),
    ("Adam", {"betas": (0.0, 0.0)}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 1e-3, "weight_decay": 0.3}),
    ("RMSprop", {}),
    ("RMSprop", {"lr": 0.02, "alpha": 0.8, "eps": 1e-3, "weight_decay": 0.1, "momentum": 0.7}),
]


@pytest.mark.parametrize("extras", [False, True], ids=["plain", "scheduled, clipped and partly frozen"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_an_optimizer_over_ten_steps(name, options, extras):
    rng = np.random.default_rng(0)
    ours, theirs = twins(lambda nn: nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)), rng)
    our_optimizer = getattr(tb.optim, name)(ours.parameters(), **options)
    their_optimizer = getattr(torch.optim, name)(theirs.parameters(), **options)
    schedule = tb.optim.cosine_decay(our_optimizer.lr, STEPS, 1e-4)
    their_schedule = torch.optim.lr_scheduler.CosineAnnealingLR(their_optimizer, STEPS, 1e-4)
    for step in range(STEPS):
        x, y = rng.normal(size=(6, 4)), rng.integers(3, size=6)
        if extras:
            our_optimizer.lr = schedule(step)
            ours[0].requires_grad_(step % 3 > 0), theirs[0].requires_grad_(step % 3 > 0)
        our_optimizer.zero_grad(), their_optimizer.zero_grad()
        tb.nn.functional.cross_entropy(ours(x), y).backward()
        torch.nn.functional.cross_entropy(theirs(torch.tensor(x)), torch.tensor(y)).backward()
        if extras:
            limit, norm_type = 0.5, [2, 1, np.inf][step % 3]
            norm = tb.optim.clip_grad_norm_(ours.parameters(), limit, norm_type)
            assert_same(norm, torch.nn.utils.clip_grad_norm_(theirs.parameters(), limit, norm_type))
        our_optimizer.step(), their_optimizer.step()
        if extras:
            their_schedule.step()
        assert_same_state(ours, theirs)


@pytest.mark.parametrize("name", LAYERS)
def test_a_file_from_either_side_loads_strictly_on_the_other(name, tmp_path):
    build, path = LAYERS[name][0], tmp_path / "weights.safetensors"
    ours, theirs = build(tb.nn), build(torch.nn)
    tb.save(ours.state_dict(), path)
    theirs.load_state_dict(safetensors_torch.load_file(path), strict=True)
    assert_same_state(ours, theirs)

    theirs = build(torch.nn)
    safetensors_torch.save_file({key: value.clone() for key, value in theirs.state_dict().items()}, path)
    ours.load_state_dict(tb.load(path))
    assert_same_state(ours, theirs)


@pytest.mark.filterwarnings("error")
def test_an_mlp_is_a_sequential_and_takes_its_state_dict_directly():
    nn = torch.nn
    theirs = nn.Sequential(nn.Linear(3, 4), nn.Sigmoid(), nn.Linear(4, 2), nn.Sigmoid()).double()
    ours = tb.nn.MLP([3, 4, 2], "sigmoid", "sigmoid", dtype=np.float64)
    ours.load_state_dict(theirs.state_dict())
    rng = np.random.default_rng(0)
    compare_pass(ours, theirs, rng.normal(size=(5, 3)), rng)

    before = ours.state_dict()["0.weight"]
    theirs[0].weight.data.zero_()
    assert_array_equal(ours[0].weight.numpy(), before)
