"""Modules, layers and losses, without PyTorch. test_torch_parity.py compares their numbers with it."""

import copy
import math
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

both_floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.fixture(autouse=True)
def seed():
    tb.manual_seed(0)


def leaf(value, dtype=np.float64):
    return tb.Tensor(value, requires_grad=True, dtype=dtype)


def holding(**attributes):
    module = nn.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


def names(module):
    return [name for name, _ in module.named_parameters()]


def take_a_step(model):
    model(np.arange(6.0).reshape(3, 2)).sum().backward()
    tb.optim.SGD(model.parameters(), lr=0.1).step()


# Modules


def test_layers_in_lists_tuples_and_dicts_are_found():
    model = holding(
        layers=[nn.Linear(2, 2), nn.Linear(2, 2, bias=False)],
        heads={"a": (nn.ReLU(), [nn.Linear(2, 2, bias=False)])},
        scale=leaf(1.0),
        constant=tb.Tensor(1.0),
        activation=nn.Linear(1, 1)(np.ones(1)) * 2,
    )
    assert names(model) == [
        "layers.0.weight",
        "layers.0.bias",
        "layers.1.weight",
        "heads.a.1.0.weight",
        "scale",
    ]


@pytest.mark.parametrize("wrap", [tb.jit, tb.checkpoint, lambda layer: tb.jit(tb.checkpoint(layer))])
def test_a_transformed_layer_is_still_trained_switched_and_copied(wrap):
    model = nn.Sequential(wrap(nn.Sequential(nn.Linear(2, 2), nn.Dropout(1.0))))
    assert names(model) == ["0.0.weight", "0.0.bias"]
    assert not model(np.ones(2)).numpy().any() and model.eval()(np.ones(2)).numpy().all()
    twins, before = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))], model.state_dict()
    take_a_step(model)
    assert_allclose(model.state_dict()["0.0.bias"], before["0.0.bias"] - 0.3, rtol=1e-6)
    for twin in twins:
        assert_allclose(twin(np.zeros(2)).numpy(), before["0.0.bias"])


def test_a_computed_tensor_cannot_pass_for_a_parameter():
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match=r"\.weight\.data"):
        layer.weight = layer.weight - 0.1
    with pytest.raises(TypeError, match="scale the array first"):
        layer.gain = nn.Parameter(np.ones(2)) * 0.01


def test_layers_in_a_set_are_refused():
    with pytest.raises(TypeError, match="`layers` keeps layers in a set"):
        holding(layers={nn.Linear(2, 2)}).parameters()


def test_a_shared_parameter_is_listed_once_and_saved_under_both_names():
    layer = nn.Linear(2, 2, bias=False)
    model = nn.Sequential(layer, nn.ReLU(), layer)
    assert names(model) == ["0.weight"]
    assert list(model.state_dict()) == ["0.weight", "2.weight"]


def test_a_layer_may_refer_to_its_parent():
    model = holding(layer=nn.Linear(2, 2))
    model.layer.parent = model
    assert names(model.eval()) == ["layer.weight", "layer.bias"]
    assert "6 parameters" in repr(model)


def test_a_dataclass_can_be_a_module():
    @dataclass
    class Net(nn.Module):
        layer: nn.Module

    model = Net(nn.Linear(2, 2)).eval()
    assert names(model) == ["layer.weight", "layer.bias"]
    assert not model.layer.training


def test_a_frozen_layer_is_saved_but_not_trained():
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 2))
    before = model.state_dict()
    take_a_step(model)
    changed = [key for key, value in model.state_dict().items() if (value != before[key]).any()]
    assert changed == ["1.weight", "1.bias"]
    model.zero_grad()
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_plain_tensor_survives_freezing_and_thawing():
    model = holding(w=leaf([1.0])).requires_grad_(False)
    assert list(model.state_dict()) == ["w"]
    assert model.requires_grad_().w.requires_grad


@pytest.mark.parametrize("data", [np.ones((2, 2)), tb.Tensor(np.ones((2, 2))), [[1, 1], [1, 1]]])
def test_plain_data_cannot_replace_a_parameter(data):
    layer = nn.Linear(2, 2)
    with pytest.raises(TypeError, match=r"\.weight\.data = "):
        layer.weight = data
    layer.weight.data = data
    with tb.no_grad():
        layer.weight -= 0.5
    layer.bias = None
    assert_equal(layer.state_dict(), {"weight": np.full((2, 2), 0.5)})


def test_a_transform_can_put_its_argument_in_a_parameters_place():
    layer = nn.Linear(2, 1)

    def output(weight):
        layer.weight = weight
        return layer(np.array([2.0, 3.0])).sum()

    assert_array_equal(tb.grad(output)(np.ones((1, 2))), [[2, 3]])


def test_a_buffer_is_saved_but_not_trained_even_when_reassigned():
    model = nn.Module()
    model.register_buffer("total", np.ones(2))
    model.total = model.total * 3
    assert_equal(model.state_dict(), {"total": [3, 3]})
    assert model.parameters() == []


def test_a_state_dict_is_a_snapshot_in_both_directions():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    state = model.state_dict()
    kept = copy.deepcopy(state)
    take_a_step(model)
    assert_equal(state, kept)
    model.load_state_dict(state)
    state["0.weight"][:] = 9
    assert_equal(model.state_dict(), kept)


def test_a_load_that_does_not_fit_lists_every_key_and_changes_nothing():
    model = nn.MLP([2, 3, 1])
    before = model.state_dict()
    with pytest.raises(ValueError) as error:
        model.load_state_dict({"0.weight": np.ones((3, 2)), "0.bias": np.ones(1), "a": 1, "b": 2})
    assert [line.strip() for line in str(error.value).splitlines()[1:]] == [
        *("missing: 2.weight", "missing: 2.bias", "unexpected: a", "unexpected: b"),
        "misshapen: 0.bias is (1,), but must be (3,)",
    ]
    with pytest.raises(TypeError, match="tb.load"):
        model.load_state_dict("model.safetensors")
    assert_equal(model.state_dict(), before)


def test_an_optimizer_made_before_a_load_still_trains_the_model():
    layer = nn.Linear(1, 1, bias=False)
    optimizer = tb.optim.SGD(layer.parameters(), lr=1)
    layer.load_state_dict({"weight": np.array([[5.0]])})
    layer(np.array([2.0])).sum().backward()
    optimizer.step()
    assert (layer.weight.item(), layer.weight.dtype) == (3, np.float32)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_is_independent_and_keeps_what_was_shared(clone):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.MLP([2, 2], output="softmax"))
    model[2][0].weight = model[0].weight
    before, twin = model.state_dict(), clone(model)
    assert_equal(twin.state_dict(), before)
    take_a_step(twin)
    assert_equal(model.state_dict(), before)
    assert twin[2][0].weight is twin[0].weight
    assert twin[1].num_batches_tracked.item() == 1


def test_repr_shows_the_layers_and_counts():
    model = nn.MLP([784, 10, 2], output="softmax")
    model[2].requires_grad_(False)
    assert repr(model).splitlines() == [
        "MLP(",
        "  (0): Linear(in_features=784, out_features=10)  # 7,850 parameters",
        "  (1): ReLU()",
        "  (2): Linear(in_features=10, out_features=2)  # 22 parameters, 22 frozen",
        "  (3): softmax",
        ")  # 7,872 parameters, 22 frozen",
    ]


def test_a_sequential_is_a_sequence_of_layers_or_functions():
    model = nn.Sequential(np.square, nn.ReLU(), lambda x: x + 1)
    assert (len(model), model(-3.0), model[1:](-3.0)) == (3, 10, 1)


# Layers


@pytest.mark.parametrize(
    ("options", "deviation"),
    [
        ({"activation": "sigmoid"}, 4 * math.sqrt(2 / 500)),
        ({"activation": tb.sigmoid}, 4 * math.sqrt(2 / 500)),
        ({"activation": nn.Tanh()}, math.sqrt(2 / 500)),
        ({}, math.sqrt(2 / 400)),
        ({"activation": tb.relu}, math.sqrt(2 / 400)),
        ({"activation": F.silu}, math.sqrt(2 / 400)),
        ({"activation": "sigmoid", "init": "normal"}, 1),
    ],
)
def test_an_mlps_initial_weights_suit_its_activation(options, deviation):
    state = nn.MLP([400, 100, 10], **options).state_dict()
    assert state["0.weight"].std() == pytest.approx(deviation, rel=0.02)
    assert not state["0.bias"].any()


def test_a_seed_repeats_weights_and_dropout():
    def run(seed):
        tb.manual_seed(seed)
        return nn.Sequential(nn.Linear(2, 50), nn.Dropout())(np.ones(2)).tolist()

    assert run(1) == run(1) != run(2)


def test_float32_stays_float32_through_every_layer():
    model = nn.Sequential(
        *(nn.Embedding(5, 6), nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.MaxPool2d(2, padding=1)),
        *(nn.AvgPool2d(2), nn.Flatten(), nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 3), nn.BatchNorm1d(3)),
        *(nn.LeakyReLU(), nn.SiLU(), nn.Tanh(), nn.ReLU(), nn.Sigmoid()),
    )
    out, labels = model(np.arange(24).reshape(4, 1, 6) % 5), np.array([0, 1, 2, 0])
    losses = [F.mse_loss, F.half_sse_loss, F.cross_entropy, F.binary_cross_entropy]
    total = F.cross_entropy(out, labels) + sum(loss(out, np.eye(3, dtype=int)[labels]) for loss in losses)
    total.backward()
    assert {total.dtype, *(p.grad.dtype for p in model.parameters())} == {np.dtype(np.float32)}


def test_convolution_equals_its_definition():
    rng = np.random.default_rng(0)
    x, weight, bias = rng.normal(size=(2, 3, 7, 6)), rng.normal(size=(4, 3, 2, 3)), rng.normal(size=4)
    padded, expected = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), np.empty((2, 4, 4, 4))
    for n, f, i, j in np.ndindex(expected.shape):
        expected[n, f, i, j] = (padded[n, :, 2 * i : 2 * i + 2, j : j + 5 : 2] * weight[f]).sum() + bias[f]
    assert_allclose(F.conv2d(x, weight, bias, stride=(2, 1), padding=1, dilation=(1, 2)), expected)


def test_max_pooling_picks_the_first_of_equal_values():
    x = leaf([[[1, 5, 2, 2], [5, 0, 2, 2]]])
    out = F.max_pool2d(x, 2)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([[[5, 2]]], [[[0, 1, 1, 0], [0, 0, 0, 0]]])


def test_an_embedding_adds_up_repeated_rows():
    table = nn.Embedding(3, 1)
    table([2, 0, 2, 2]).sum().backward()
    assert table.weight.grad.tolist() == [[1], [0], [3]]


def test_batch_norm_trains_on_the_batch_and_evaluates_on_running_statistics():
    layer, x = nn.BatchNorm1d(1, eps=0, momentum=0.5), np.array([[1.0], [5.0]])
    assert layer(x).tolist() == [[-1], [1]]
    assert (layer.running_mean.item(), layer.running_var.item()) == (1.5, 4.5)  # halfway to 3 and to 8
    assert_allclose(layer.eval()(x).numpy(), (x - 1.5) / math.sqrt(4.5), rtol=1e-6)
    assert layer.num_batches_tracked.item() == 1


def test_layer_norm_broadcasts_its_weight_and_bias():
    x, weight = np.array([[1, 3], [4, 0]], np.float32), tb.Tensor(np.float32([[2], [3]]), requires_grad=True)
    out = F.layer_norm(x, 2, weight, 1.0, eps=0)
    assert_array_equal(out.numpy(), np.array([[-1, 3], [4, -2]], np.float32), strict=True)
    out[:, 0].sum().backward()
    assert weight.grad.tolist() == [[-1], [1]]


@pytest.mark.parametrize("labels", [[0, 1], [0, -100]])
def test_a_tensor_of_labels_makes_cross_entropy_a_tensor(labels):
    out = F.cross_entropy(np.ones((2, 2)), tb.Tensor(labels))
    assert isinstance(out, tb.Tensor) and out.item() == pytest.approx(math.log(2))


def test_dropout_keeps_the_mean_and_stops_in_evaluation():
    model, x = nn.Sequential(nn.Dropout(0.2)), leaf(np.ones(10_000))
    out = model(x)
    out.sum().backward()
    assert set(out.tolist()) == {0, 1.25}
    assert out.mean().item() == pytest.approx(1, abs=0.02)
    assert_array_equal(x.grad, out.numpy())
    assert model(x).tolist() != out.tolist()
    assert model.eval()(x).tolist() == x.tolist()


def test_leaky_relu_at_infinity():
    assert F.leaky_relu([-np.inf, -2, 3, np.inf], 0.5).tolist() == [-np.inf, -1, 3, np.inf]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(3, 2)(np.ones((5, 4))), r"(?s)\(5, 4\).*in_features"),
        (lambda: nn.Linear(0, 2), "at least 1"),
        (lambda: nn.Conv2d(3, 2, 3)(np.ones((1, 8, 8, 3))), "channels"),
        (lambda: nn.Conv2d(1, 2, 5)(np.ones((1, 1, 4, 4))), "spans 5 does not fit into 4"),
        (lambda: nn.Conv2d(1, 2, 3, stride=0)(np.ones((1, 1, 4, 4))), "`stride`"),
        (lambda: nn.Conv2d(1, 2, 3, 2, "same")(np.ones((1, 1, 4, 4))), "stride of 1"),
        (lambda: nn.MaxPool2d(2)(np.ones((4, 4))), "batch, channels, height, width"),
        (lambda: nn.Embedding(3, 2)([0, -1]), "index -1 is outside 0 to 2"),
        (lambda: nn.Embedding(3, 2)([0.5]), "must be an integer"),
        (lambda: nn.LayerNorm(3)(np.ones((3, 1))), r"ends in \(3,\)"),
        (lambda: nn.BatchNorm1d(3)(np.ones((4, 1))), "channels"),
        (lambda: nn.BatchNorm1d(3)(np.ones((1, 3))), "more than one value"),
        (lambda: nn.BatchNorm2d(3)(np.ones((4, 3))), "takes 4 axes"),
        (lambda: nn.Dropout(1.5)(np.ones(2)), "between 0 and 1"),
        (lambda: nn.Flatten(2, 1)(np.ones((2, 2, 2))), "comes after"),
        (lambda: nn.Conv2d(4, 6, 3, groups=4), "`groups`"),
        (lambda: nn.Conv2d(4, 6, 3, 1, 1, 1, True), "`groups`"),
        (lambda: nn.Conv2d(4, 6, 3, padding_mode="reflect"), "padding_mode"),
        (lambda: nn.Conv1d(3, 2, 3)(np.ones((1, 8, 3))), r"3 channels, but the input is \(1, 8, 3\)"),
        (lambda: nn.Conv1d(3, 2, 3)(np.ones((1, 3, 8, 8))), "batch, channels, length"),
        (lambda: nn.Conv1d(3, 2, (3, 3)), "`kernel_size`"),
        (lambda: F.conv1d(np.ones((2, 4)), np.ones((2, 1, 3)), np.ones(1), groups=2), "bias"),
        (lambda: nn.ConvTranspose2d(1, 1, 3, 2, 0, 2)(np.ones((1, 4, 4))), "`output_padding`"),
        (lambda: nn.ConvTranspose2d(1, 1, 2, 1, 1)(np.ones((1, 1, 1))), "leaves nothing"),
        (lambda: nn.AdaptiveAvgPool2d(0)(np.ones((1, 4, 4))), "`output_size`"),
        (lambda: nn.Embedding(3, 2, 3), "`padding_idx`"),
        (lambda: nn.Embedding(3, 2, max_norm=1), "max_norm"),
        (lambda: F.batch_norm(np.ones((2, 2)), None, None), "running statistics"),
        (lambda: F.batch_norm(np.ones((2, 2)), np.ones(2), None, training=True), "both running"),
        (
            lambda: F.batch_norm(np.ones((2, 2)), np.ones(2), tb.Tensor([1.0]), training=True),
            r"\(1,\) channels",
        ),
        (lambda: F.batch_norm(np.ones((2, 2)), None, None, None, np.ones(3), True), r"\(3,\) channels"),
        (lambda: F.batch_norm(np.ones((2, 2)), *tb.Tensor(np.eye(2, dtype=int)), training=True), "floats"),
        (lambda: nn.GELU("erf")(np.ones(2)), "`approximate`"),
        (lambda: nn.Softmax()(np.ones((2, 2, 2))), "needs `dim`"),
        (lambda: F.softmax(np.ones((2, 2)), dim=0, axis=1), "only one"),
        (lambda: F.relu([1.0], inplace=True), "inplace=True needs"),
        (lambda: F.leaky_relu(np.arange(2), inplace=True), "not int64"),
        (lambda: nn.LSTM(3, 2, proj_size=1), "proj_size"),
        (lambda: nn.LSTM(3, 2)(np.ones((5, 1, 4))), r"\(length, batch, 3\)"),
        (lambda: nn.LSTM(3, 2)(np.ones((0, 1, 3))), "at least 1"),
        (lambda: nn.LSTM(3, 2)(np.ones((5, 4, 3)), np.ones((1, 4, 2))), "h and c"),
        (lambda: nn.GRU(3, 2)(np.ones((5, 4, 3)), np.ones((1, 1, 2))), r"h of shape \(1, 4, 2\)"),
        (lambda: nn.RNN(3, 2, 1, "sigmoid"), "`nonlinearity`"),
        (lambda: nn.MultiheadAttention(6, 4), "multiple of 4 heads"),
        (lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True), "add_bias_kv"),
        (lambda: nn.MultiheadAttention(2, 1)(np.ones((3, 4, 2)), *np.ones((2, 3, 1, 2))), "one batch"),
        (lambda: nn.MultiheadAttention(2, 1)(*np.ones((3, 3, 4, 2)), np.ones((3, 4))), "`key_padding_mask`"),
        (lambda: F.scaled_dot_product_attention(*np.ones((3, 2, 2)), np.eye(2, dtype=int)), "booleans"),
        (lambda: F.scaled_dot_product_attention(*np.ones((3, 2, 2)), np.ones((5, 2, 2))), "does not fit"),
        (lambda: F.one_hot([0, 3], 3), "label 3 is outside"),
        (lambda: F.nll_loss(np.ones((2, 3)), [0, 1], [1, 1]), "each of 3 classes"),
        (lambda: F.cross_entropy(np.ones((2, 3)), [0, 1], label_smoothing=2), "`label_smoothing`"),
        (lambda: F.cross_entropy(np.ones((2, 2)), np.eye(2), ignore_index=0), "needs labels"),
        (lambda: nn.BCEWithLogitsLoss(pos_weight=[1, 2])(*np.ones((2, 2, 1))), "`pos_weight`"),
        (lambda: nn.init.xavier_normal_(np.ones(3)), "two axes"),
        (lambda: nn.init.normal_(np.arange(3)), "int64"),
        (lambda: nn.init.kaiming_normal_(np.ones((2, 2)), mode="fan"), "`mode`"),
        (lambda: nn.init.trunc_normal_(np.ones(2), a=50, b=60), "no values"),
        (lambda: nn.Sequential([nn.ReLU()]), "one by one"),
        (lambda: nn.Sequential(nn.ReLU), "one by one"),
        (lambda: nn.MLP([3]), "input size and an output size"),
        (lambda: nn.MLP([3, 2], "gelu"), "one of sigmoid"),
        (lambda: nn.MLP([3, 2], init="xavier"), "one of glorot"),
        (lambda: F.mse_loss([1.0], [1.0], reduction="average"), "`reduction`"),
        (lambda: F.cross_entropy(np.ones((2, 3)), [0.0, 1.0]), "must be an integer"),
        (lambda: F.cross_entropy(np.ones((2, 3)), [[0], [1]]), r"\(2, 3\).*\(2, 1\)"),
        (lambda: F.cross_entropy(np.ones(3), [0, 1, 1]), "one-hot"),
        (lambda: F.cross_entropy(np.ones((2, 1)), [[1], [1]]), "one-hot"),
        (lambda: F.binary_cross_entropy([2.0], [1.0]), "with_logits"),
        (lambda: F.binary_cross_entropy_with_logits([2.0], [-1.0]), "target must lie between 0 and 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        call()


# Losses


@pytest.mark.parametrize(
    "loss",
    [F.mse_loss, F.l1_loss, F.half_sse_loss, F.binary_cross_entropy, F.binary_cross_entropy_with_logits],
)
def test_a_loss_does_not_broadcast(loss):
    with pytest.raises(ValueError, match=r"\(4, 1\).*\(4,\)"):
        loss(leaf(np.ones((4, 1))), np.ones(4))


@pytest.mark.parametrize("label", [-1, 10])
def test_a_bad_label_is_named(label):
    with pytest.raises(IndexError, match=f"label {label} is outside 0 to 9"):
        F.cross_entropy(leaf(np.zeros((2, 10))), [3, label])


def losses_and_gradient(loss, input, target, dtype):
    x = leaf(input, dtype)
    losses = loss(x, np.asarray(target), reduction="none")
    losses.sum().backward()
    return losses.numpy(), x.grad


@both_floats
@pytest.mark.parametrize("target", [[0, 1], np.eye(2)], ids=["labels", "probabilities"])
def test_cross_entropy_is_stable_at_1000(dtype, target):
    found = losses_and_gradient(F.cross_entropy, [[1000, -1000]] * 2, target, dtype)
    assert_equal(found, ([0, 2000], [[0, 0], [1, -1]]))


@both_floats
def test_binary_cross_entropy_with_logits_is_stable_at_1000(dtype):
    z, t = [1000, 1000, -1000, -1000], [1, 0, 1, 0]
    found = losses_and_gradient(F.binary_cross_entropy_with_logits, z, t, dtype)
    assert_equal(found, ([0, 1000, 1000, 0], [0, 1, -1, 0]))


@both_floats
def test_binary_cross_entropy_of_a_saturated_sigmoid_is_finite(dtype):
    z, t = leaf([1000, 1000, -1000, -1000], dtype), leaf([1, 0, 1, 0], dtype)
    losses = F.binary_cross_entropy(tb.sigmoid(z), t, reduction="none")
    losses.sum().backward()
    assert_equal((losses.numpy(), z.grad, t.grad), ([0, 100, 100, 0], [0, 1, -1, 0], [-100, -100, 100, 100]))


@both_floats
@pytest.mark.parametrize("margin", [20, 50, 80])
def test_losses_keep_their_relative_accuracy_in_the_tails(dtype, margin):
    loss, miss = math.log1p(math.exp(-margin)), 1 / (1 + math.exp(margin))
    for function, input, target, gradient in [
        (F.cross_entropy, [[margin, 0]], [0], [[-miss, miss]]),
        (F.cross_entropy, [[margin, 0]], [[1.0, 0.0]], [[-miss, miss]]),
        (F.binary_cross_entropy_with_logits, [margin, -margin], [1, 0], [-miss, miss]),
        (F.binary_cross_entropy, [miss], [0], [1 / (1 - miss)]),
    ]:
        losses, grad = losses_and_gradient(function, input, target, dtype)
        assert_allclose(losses, loss, rtol=8 * np.finfo(dtype).eps)
        assert_allclose(grad, gradient, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize("target", [[0], [[1.0, 0.0, 0.0]]], ids=["labels", "probabilities"])
def test_a_class_can_be_masked_with_minus_infinity(target):
    losses, grad = losses_and_gradient(F.cross_entropy, [[0, -np.inf, 0]], target, np.float64)
    assert_allclose(losses, math.log(2))
    assert_allclose(grad, [[-0.5, 0, 0.5]])
