import numpy as np
import pytest
from checker_cases import KINDS, PLANTED
from hypothesis import given, settings

import tinygrad_bp as tb
from tinygrad_bp.nn import functional as F
from tinygrad_bp.testing import Inconclusive, WrongGradient, check_gradients, oracles, strategies

quick = settings(max_examples=20, derandomize=True, database=None, deadline=None)


def message(*args, **options):
    with pytest.raises(WrongGradient) as caught:
        check_gradients(*args, **options)
    return str(caught.value)


# These fail at the example itself, so a search only shrinks them. One of each sort goes through that.
AT_ONCE = {*KINDS["Wrong everywhere"], *KINDS["Ignores or distorts g"], *KINDS["Second order only"]}
AT_ONCE -= {"flipped sign", "wrong operand", "ignores g", "second order: half constant"}


@pytest.mark.parametrize("name", PLANTED)
def test_every_planted_rule_is_caught(name):
    case, options = PLANTED[name], {"max_examples": 0} if name in AT_ONCE else {}
    heading = message(case.op(name), *case.example(0), order=case.order, **options).splitlines()[0]
    argument = "" if name == "second order: constant g" else f", argument {case.argument}"
    assert heading == f"Wrong gradient in op `{name}`{argument}, order {case.order}"


@pytest.mark.parametrize(
    "name", ["overflow in the rule", "tiny inputs: an epsilon", "broadcasting: mean for sum"]
)
def test_extremes_need_no_luck(name):
    assert name in message(PLANTED[name].op(name), *PLANTED[name].example(0), max_examples=1)


def test_a_failure_shrinks():
    assert "smallest case: x=-1.\n" in message(PLANTED["negative inputs: abs"].op("abs"), np.ones((4, 5)))


@pytest.mark.parametrize(
    ("f", "examples"),
    [
        (lambda x: np.log(x).sum(), [np.ones(3)]),
        (np.maximum, [np.ones(2), np.zeros(2)]),
        (np.linalg.cholesky, [np.eye(2)]),
        (np.matmul, [np.ones((2, 40)), np.ones(40)]),
    ],
)
def test_correct_functions_pass(f, examples):
    assert check_gradients(f, *examples, max_examples=60).right > 20


@pytest.mark.parametrize("domain", [(0, np.inf), [(0.5, 2)], lambda x: x > 0])
def test_a_domain_keeps_the_search_inside_it(domain):
    op = PLANTED["negative inputs: abs"].op("abs")
    assert check_gradients(op, 1.0, domain=domain, max_examples=25).right > 5


@pytest.mark.parametrize("domain", [(2, 1), [0, 2], [None, None], "positive", (2, 3)])
def test_a_bad_domain_is_refused(domain):
    with pytest.raises(ValueError, match="domain"):
        check_gradients(np.sin, 1.0, domain=domain)


def test_a_seed_repeats_the_points_and_shapes_can_be_kept():
    def visited(**options):
        seen = []
        check_gradients(lambda x: seen.append(x.numpy()) or 2 * x, [1.0, 2.0], max_examples=10, **options)
        return seen

    assert repr(visited(seed=1)) == repr(visited(seed=1)) != repr(visited(seed=2))
    assert {x.shape for x in visited(vary_shapes=False)} == {(2,)}


def test_nowhere_defined_does_not_pass_and_a_bad_example_raises():
    with pytest.raises(Inconclusive):
        check_gradients(lambda x: np.log(-1 - x * x), 1.0, max_examples=5)
    with pytest.raises(ValueError, match="matmul"):
        check_gradients(np.matmul, np.ones(2), np.ones(3))


def test_hand_written_gradients_and_modules():
    assert "the sign is flipped" in message(lambda x: np.abs(x).sum(), [1.0], gradient=np.ones_like)
    model = tb.nn.Sequential(tb.nn.Linear(1, 1), PLANTED["saturation: ReLU6"].op("relu6"))
    assert "op `relu6`" in message(model, np.ones((1, 1)), np.zeros((1, 1)), loss=F.mse_loss)


@quick
@given(
    strategies.tensors((2, 3), dtype=np.float32), strategies.broadcastable(3), strategies.matmul_operands()
)
def test_drawn_operands_fit(single, three, pair):
    assert (single.shape, single.dtype, single.requires_grad) == ((2, 3), np.float32, True)
    total = sum(three)
    total.sum().backward()
    assert [t.grad.sum() for t in three] == [total.size] * 3
    np.testing.assert_allclose(np.matmul(*pair).numpy(), pair[0].numpy() @ pair[1].numpy())


@quick
@given(strategies.networks())
def test_drawn_networks_agree_with_the_oracle(network):
    model, x, target, activation = network
    F.half_sse_loss(model(x), target).backward()
    weights, biases = ([p.numpy() for p in model.parameters()[i::2]] for i in (0, 1))
    expected = oracles.per_layer(x, target, weights, biases, activation=activation)
    for weight, grad in zip(model.parameters()[::2], expected.weight_grads):
        np.testing.assert_allclose(weight.grad, grad, atol=1e-10)
