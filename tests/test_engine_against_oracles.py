"""The engine against the hand derivations, and proof that the comparison notices the classic mistakes."""

import inspect
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F
from tinygrad_bp.testing import oracles

ACTIVATIONS = {
    "sigmoid": tb.nn.Sigmoid(),
    "tanh": tb.nn.Tanh(),
    "relu": tb.nn.ReLU(),
    "identity": lambda z: z,
}

# How the engine spells a loss: (the oracle's name for it, its value from the last z and activation f).
LOSSES = {
    "half_sse": ("half_sse", lambda z, f, t, reduction: F.half_sse_loss(f(z), t)),
    "mse": ("mse", lambda z, f, t, reduction: F.mse_loss(f(z), t, reduction=reduction)),
    "class labels": (
        "cross_entropy",
        lambda z, f, t, reduction: F.cross_entropy(z, t.argmax(axis=-1), reduction=reduction),
    ),
    "class probabilities": (
        "cross_entropy",
        lambda z, f, t, reduction: F.cross_entropy(z, t, reduction=reduction),
    ),
    "binary logits": (
        "binary_cross_entropy",
        lambda z, f, t, reduction: F.binary_cross_entropy_with_logits(z, t, reduction=reduction),
    ),
    "binary probabilities": (
        "binary_cross_entropy",
        lambda z, f, t, reduction: F.binary_cross_entropy(tb.sigmoid(z), t, reduction=reduction),
    ),
}
seeded = settings(max_examples=50, deadline=None, derandomize=True, database=None)


@dataclass
class Case:
    x: np.ndarray
    target: np.ndarray
    weights: list
    biases: list
    activation: str = "sigmoid"
    output: str = "sigmoid"
    loss: str = "half_sse"
    reduction: str = "sum"
    lr: float = oracles.LEARNING_RATE


REFERENCE = oracles.X, oracles.TARGET, [oracles.W1, oracles.W2], [oracles.B1, oracles.B2]


def random_case(seed, sizes, batch, scale=1.0, loss="half_sse", **options):
    rng = np.random.default_rng(seed)
    target = rng.dirichlet(np.ones(sizes[-1]), size=batch)
    if loss == "class labels":
        target = np.eye(sizes[-1])[target.argmax(axis=-1)]
    weights = [rng.normal(0, scale, size=(outputs, inputs)) for inputs, outputs in zip(sizes, sizes[1:])]
    biases = [rng.normal(0, scale, size=outputs) for outputs in sizes[1:]]
    return Case(rng.normal(size=(*batch, sizes[0])), target, weights, biases, loss=loss, **options)


def cases(**choices):
    return st.builds(
        random_case,
        seed=st.integers(0, 2**32),
        sizes=st.lists(st.integers(1, 7), min_size=2, max_size=6),
        scale=st.sampled_from([1.0, 0.3, 3.0, 0.0]),  # 3 saturates units; 0 puts every ReLU on its kink
        lr=st.floats(0.001, 1),
        **choices,
    )


def run_engine(case):
    """One training step through the public API, reported in derivation B's terms."""
    layers = [tb.nn.Linear(*matrix.T.shape, dtype=np.float64) for matrix in case.weights]
    for layer, matrix, vector in zip(layers, case.weights, case.biases):
        layer.load_state_dict({"weight": matrix, "bias": vector})
    optimizer = tb.optim.SGD([p for layer in layers for p in layer.parameters()], lr=case.lr)

    z = [layers[0](case.x)]
    for layer in layers[1:]:
        z.append(layer(ACTIVATIONS[case.activation](z[-1])))
    loss = LOSSES[case.loss][1](z[-1], ACTIVATIONS[case.output], case.target, case.reduction)
    loss.backward()
    found = {
        "loss": [loss.item()],
        "delta": [z_n.grad for z_n in z],
        "weight_grads": [layer.weight.grad.copy() for layer in layers],
        "bias_grads": [layer.bias.grad.copy() for layer in layers],
    }
    optimizer.step()
    found["new_weights"] = [layer.weight.numpy() for layer in layers]
    found["new_biases"] = [layer.bias.numpy() for layer in layers]
    return found


def run_per_layer(case, per_layer=oracles.per_layer):
    loss = LOSSES[case.loss][0]
    return per_layer(
        case.x,
        case.target,
        case.weights,
        case.biases,
        activation=case.activation,
        output=None if loss.endswith("cross_entropy") else case.output,
        loss=loss,
        reduction=case.reduction,
        lr=case.lr,
    )


def assert_agree(found, expected):
    for name, values in found.items():
        for ours, theirs in zip(values, expected[name], strict=True):
            assert_allclose(ours, theirs, rtol=1e-10, atol=1e-10, equal_nan=False, strict=True, err_msg=name)


def compare_with_per_layer(case, per_layer=oracles.per_layer):
    oracle = run_per_layer(case, per_layer)
    assert_agree(run_engine(case), vars(oracle) | {"loss": [oracle.loss]})


def compare_with_per_neuron(case):
    oracle = oracles.per_neuron(case.x, case.target, case.weights, case.biases, lr=case.lr)
    found = run_engine(case)
    found["delta"] = [-np.concatenate(found["delta"])]  # derivation A's sign
    del found["weight_grads"], found["bias_grads"]  # A goes from δ straight to the update
    delta = np.array(list(oracle.delta.values()))
    assert_agree(found, vars(oracle) | {"loss": [oracle.loss], "delta": [delta]})


def test_the_reference_network():
    compare_with_per_neuron(Case(*REFERENCE))
    compare_with_per_layer(Case(*REFERENCE))


@seeded
@given(cases(batch=st.just(())))
def test_the_engine_equals_derivation_a(case):
    compare_with_per_neuron(case)


@pytest.mark.parametrize("loss", LOSSES)
@seeded
@given(data=st.data())
def test_the_engine_equals_derivation_b(loss, data):
    case = data.draw(
        cases(
            batch=st.tuples(st.integers(1, 9)) | st.just(()),
            activation=st.sampled_from(list(ACTIVATIONS)),
            output=st.sampled_from(list(ACTIVATIONS)),
            loss=st.just(loss),
            reduction=st.sampled_from(["sum"] if loss == "half_sse" else ["sum", "mean"]),
        )
    )
    assume(loss != "class probabilities" or run_per_layer(case).z[-1].shape[-1] > 1)  # one class is refused
    if loss == "binary probabilities":
        # A float64 p holds 1 − p only to 1e-16 × e^z, so beyond this only logits can give 1e-10.
        assume(np.abs(run_per_layer(case).z[-1]).max() < 10)
    compare_with_per_layer(case)


# trap: (the oracle's right code, the wrong code, a loss that it affects, the first figure to go wrong)
TRAPS = {
    "backward stops a layer early": ("reversed(range(last))", "reversed(range(1, last))", "mse", "delta"),
    "gradient is half its size": ("2 * (y - t) * f_prime(z)", "(y - t) * f_prime(z)", "mse", "delta"),
    "cross-entropy lacks its minus": ("-np.sum(t * log_p),", "np.sum(t * log_p),", "class labels", "loss"),
    "a_i in place of a_j": (
        'np.einsum("si,sj->ij", deltas, inputs)',
        'np.einsum("si,si,j->ij", deltas, inputs, np.ones(inputs.shape[1]))',
        "half_sse",
        "weight_grads",
    ),
    "A's delta with B's update": ("last_delta / count", "-last_delta / count", "half_sse", "delta"),
}


@pytest.mark.parametrize(("right", "wrong", "loss", "figure"), TRAPS.values(), ids=TRAPS)
def test_a_planted_trap_fails_the_comparison(right, wrong, loss, figure):
    source = inspect.getsource(oracles)
    assert source.count(right) == 1
    mutant = {"__name__": __name__}
    exec(source.replace(right, wrong), mutant)

    case = random_case(0, sizes=[3, 3, 3, 3], batch=(4,), loss=loss)  # square, so no shape gives it away
    compare_with_per_layer(case)
    with pytest.raises(AssertionError, match=f"\n{figure}\nMismatched elements"):
        compare_with_per_layer(case, mutant["per_layer"])
