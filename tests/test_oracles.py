"""The oracles against numbers computed with PyTorch, against finite differences, and against each other."""

import ast
import inspect
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinygrad_bp.testing import oracles
from tinygrad_bp.testing.oracles import B1, B2, LEARNING_RATE, TARGET, W1, W2, X, per_layer, per_neuron

REFERENCE = {"x": X, "target": TARGET, "weights": [W1, W2], "biases": [B1, B2]}
A_4_TO_9 = [0.4378234991, 0.2994328575, 0.6681877722, 0.3318122278, 0.5648601294, 0.4030787337]
DELTA_4_TO_9 = [0.0208146759, -0.0215994581, 0.0219445852, -0.0178651703, 0.1069544054, -0.0969832699]


def assert_ten_decimals(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=5e-11)


def random_layers(rng, sizes):
    weights = [rng.normal(size=(outputs, inputs)) for inputs, outputs in zip(sizes, sizes[1:])]
    return weights, [rng.normal(size=outputs) for outputs in sizes[1:]]


def test_per_neuron_gives_the_reference_numbers():
    found = per_neuron(**REFERENCE)
    assert list(found.delta) == [4, 5, 6, 7, 8, 9]
    assert_ten_decimals([found.a[j] for j in found.delta], A_4_TO_9)
    assert_ten_decimals(list(found.delta.values()), DELTA_4_TO_9)


def test_per_layer_gives_the_reference_numbers_with_the_opposite_sign():
    found = per_layer(**REFERENCE)
    assert_ten_decimals(np.concatenate(found.a), A_4_TO_9)
    assert_ten_decimals(-np.concatenate(found.delta), DELTA_4_TO_9)


@pytest.mark.parametrize("derivation", [per_neuron, per_layer])
def test_one_step_gives_the_reference_numbers(derivation):
    before = derivation(**REFERENCE, lr=LEARNING_RATE)
    after = derivation(X, TARGET, before.new_weights, before.new_biases)
    assert_ten_decimals([before.loss, after.loss], [0.1759095863, 0.1548321587])
    assert_ten_decimals([matrix[0, 0] for matrix in before.new_weights], [0.2104073380, 0.7234135760])


@pytest.mark.parametrize("sizes", [(1, 1), (2, 3), (3, 1, 4), (2, 5, 3, 4, 2)])
def test_the_derivations_agree_at_any_depth(sizes):
    rng = np.random.default_rng(0)
    network = rng.normal(size=sizes[0]), rng.random(sizes[-1]), *random_layers(rng, sizes)
    a, b = per_neuron(*network, lr=0.3), per_layer(*network, lr=0.3)
    assert_allclose(list(a.net.values()), np.concatenate(b.z), rtol=1e-12)
    assert_allclose(list(a.delta.values()), -np.concatenate(b.delta), rtol=1e-12)
    for from_a, from_b in zip(a.new_weights + a.new_biases, b.new_weights + b.new_biases, strict=True):
        assert_allclose(from_a, from_b, rtol=1e-12)


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("loss", oracles.LOSSES)
@pytest.mark.parametrize("activation", oracles.ACTIVATIONS)
def test_gradients_are_the_slopes_of_the_loss(activation, loss, reduction):
    rng = np.random.default_rng(1)
    x, target = rng.normal(size=(5, 2)), rng.dirichlet(np.ones(3), size=5)
    weights, biases = random_layers(rng, (2, 4, 2, 3))

    def run():
        return per_layer(x, target, weights, biases, activation=activation, loss=loss, reduction=reduction)

    found = run()
    for parameter, grad in zip(weights + biases, found.weight_grads + found.bias_grads, strict=True):
        for index, value in np.ndenumerate(parameter.copy()):
            parameter[index] = value + 1e-6
            above = run().loss
            parameter[index] = value - 1e-6
            below = run().loss
            parameter[index] = value
            assert grad[index] == pytest.approx((above - below) / 2e-6, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(
    ("loss", "total", "count"),
    [
        ("half_sse", 1.5, 2),
        ("mse", 3.0, 12),
        ("cross_entropy", 2 * np.log(6), 2),
        ("binary_cross_entropy", 12 * np.log(2), 12),
    ],
)
def test_loss_values_when_every_z_is_zero(loss, total, count):
    network = np.ones((2, 1)), np.eye(6)[:2], [np.zeros((6, 1))], [np.zeros(6)]
    assert per_layer(*network, loss=loss).loss == pytest.approx(total)
    assert per_layer(*network, loss=loss, reduction="mean").loss == pytest.approx(total / count)


@pytest.mark.parametrize(
    ("loss", "value", "delta"),
    [("half_sse", 1, [0, 0]), ("cross_entropy", 2000, [1, -1]), ("binary_cross_entropy", 2000, [1, -1])],
)
def test_saturated_outputs_stay_finite(loss, value, delta):
    found = per_layer([1000, -1000], [0, 1], [np.eye(2)], [np.zeros(2)], loss=loss)
    assert (found.loss, found.delta[0].tolist()) == (value, delta)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": [1.0]}, r"shape \(2,\); got \(1,\)"),
        ({"weights": [W1.T, W2]}, r"weights\[0\].*got \(3, 4\)"),
        ({"biases": [B1]}, "2 matrices and 1 biases"),
        ({"x": 1.0}, "one sample or a batch"),
        ({"activation": "gelu"}, "activation must be one of"),
        ({"loss": "hinge"}, "loss must be one of"),
        ({"reduction": "none"}, "reduction must be one of"),
        ({"loss": "cross_entropy", "output": "tanh"}, "its own output"),
        ({"loss": "cross_entropy", "target": [1, 1]}, "sum to 1"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(ValueError, match=message):
        per_layer(**REFERENCE | change)


def test_per_neuron_refuses_a_batch():
    with pytest.raises(ValueError, match="one sample"):
        per_neuron([X], [TARGET], [W1, W2], [B1, B2])


def test_the_reference_network_is_read_only():
    assert not any(array.flags.writeable for array in (X, TARGET, W1, B1, W2, B2))


def test_the_oracles_import_numpy_alone():
    nodes = list(ast.walk(ast.parse(inspect.getsource(oracles))))
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module or "." for node in nodes if isinstance(node, ast.ImportFrom)}
    assert {module.split(".")[0] for module in modules} - sys.stdlib_module_names == {"numpy"}
