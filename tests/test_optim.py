"""Optimisers, against updates worked by hand. test_torch_parity.py follows them for ten steps."""

import copy
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_bp as tb
from tinygrad_bp.optim import SGD, Adam, AdamW, RMSprop, clip_grad_norm_, cosine_decay

every_optimizer = pytest.mark.parametrize(
    "make",
    [SGD, partial(SGD, momentum=0.9, nesterov=True), Adam, AdamW, RMSprop, partial(RMSprop, momentum=0.5)],
    ids=["SGD", "Nesterov", "Adam", "AdamW", "RMSprop", "RMSprop with momentum"],
)


def leaf(value, dtype=np.float64):
    return tb.Tensor(value, requires_grad=True, dtype=dtype)


def descend(optimizer, w, steps=1):
    """On ½ w², whose gradient is w."""
    for _ in range(steps):
        optimizer.zero_grad()
        (0.5 * w * w).sum().backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("make", "steps", "expected"),
    [
        (SGD, 2, 2 * 0.9 * 0.9),
        (partial(SGD, weight_decay=0.5), 1, 2 - 0.1 * (2 + 0.5 * 2)),
        (partial(SGD, momentum=0.5), 2, 1.8 - 0.1 * (0.5 * 2 + 1.8)),
        (partial(SGD, momentum=0.5, nesterov=True), 1, 2 - 0.1 * (2 + 0.5 * 2)),
        (partial(Adam, eps=0), 1, 1.9),
        (partial(Adam, betas=(0.5, 0.5), eps=0), 2, 1.9 - 0.1 * (5.8 / 3) / np.sqrt((4 + 2 * 1.9**2) / 3)),
        (partial(AdamW, eps=0, weight_decay=0.5), 1, 2 * (1 - 0.1 * 0.5) - 0.1),
        (partial(RMSprop, alpha=0.75, eps=0), 1, 2 - 0.1 * 2 / np.sqrt(0.25 * 4)),
    ],
)
def test_updates(make, steps, expected):
    w = leaf(2.0)
    descend(make([w], lr=0.1), w, steps)
    assert w.item() == pytest.approx(expected, rel=1e-14)


def test_a_parameter_listed_twice_takes_one_step():
    w = leaf([4.0])
    descend(SGD([w, w], lr=0.25), w)
    assert w.item() == 3


def test_groups_have_their_own_settings():
    a, b, c = leaf(4.0), leaf(4.0), leaf(4.0)
    optimizer = SGD([{"params": [a], "lr": 0.5}, {"params": b, "weight_decay": 1}], lr=0.25)
    optimizer.add_param_group({"params": [c], "name": "head"})
    a.grad = b.grad = c.grad = 2
    optimizer.step()
    assert (a.item(), b.item(), c.item()) == (3, 2.5, 3.5)
    with pytest.raises(ValueError, match="groups differ in `lr`"):
        optimizer.lr = 0.1
    optimizer.param_groups[0]["lr"] /= 2
    optimizer.lr *= 4
    assert [group["lr"] for group in optimizer.param_groups] == [1, 1, 1]


@pytest.mark.parametrize("wrap", [tb.jit, lambda f: f])
def test_gradients_can_be_zeroed_in_place_of_dropped(wrap):
    used, unused = leaf([4.0]), leaf([4.0])
    optimizer, used.grad = SGD([used, unused], lr=0.25, weight_decay=1), [7.0]
    wrap(lambda: (optimizer.zero_grad(set_to_none=False), optimizer.step()))()
    assert (used.grad, used.item(), unused.grad, unused.item()) == (0, 3, None, 4)


def test_the_learning_rate_can_be_set():
    w = leaf([4.0])
    optimizer = SGD([w], lr=0.25)
    optimizer.lr = 0.5
    descend(optimizer, w)
    assert w.item() == 2


@every_optimizer
@pytest.mark.parametrize("value", [2.0, [1.0, -2.0]])
def test_a_step_keeps_the_dtype_the_gradient_and_recorded_graphs(make, value):
    w = leaf(value, np.float32)
    optimizer = make([w], weight_decay=np.float64(0.1))
    optimizer.lr = np.float64(0.1)
    earlier = (w * w).sum()
    descend(optimizer, w)
    assert (w.dtype, w.shape, w.requires_grad) == (np.float32, np.shape(value), True)
    assert_array_equal(w.grad, value)
    optimizer.zero_grad()
    assert w.grad is None
    earlier.backward()
    assert_array_equal(w.grad, 2 * np.array(value))


@every_optimizer
def test_unused_and_frozen_parameters_stay(make):
    used, unused, frozen = leaf([1.0]), leaf([1.0]), leaf([1.0])
    optimizer = make([used, unused, frozen], lr=0.1, weight_decay=0.5)
    (used * frozen).sum().backward()
    frozen.requires_grad = False
    optimizer.step()
    assert used.item() < 1 == unused.item() == frozen.item()


@every_optimizer
def test_a_step_leaves_the_layout_that_a_loaded_file_has(make):
    w = leaf(np.ones((4, 3)).T)
    descend(make([w]), w)
    assert w.data.flags.c_contiguous


@every_optimizer
def test_a_saved_state_continues_bit_for_bit(make, tmp_path):
    w = leaf([1.0, -2.0, 3.0], np.float32)
    optimizer = make([w], lr=0.1, weight_decay=0.01)
    descend(optimizer, w, 3)
    twin, state = leaf(w.numpy(), np.float32), optimizer.state_dict()
    descend(optimizer, w, 3)
    tb.save(state, tmp_path / "state")  # after further steps, which must not reach the snapshot

    resumed = make([twin])
    resumed.load_state_dict(tb.load(tmp_path / "state"))
    descend(resumed, twin, 3)
    assert_array_equal(twin.numpy(), w.numpy())


def test_a_deep_copy_trains_its_own_parameters():
    w = leaf([4.0])
    optimizer, twin = copy.deepcopy((SGD([w], lr=0.25), w))
    descend(optimizer, twin)
    assert (w.item(), twin.item()) == (4, 3)


def test_a_state_that_does_not_fit_changes_nothing():
    optimizer = Adam([leaf([1.0, 2.0])], lr=0.1)
    with pytest.raises(ValueError, match=r"misshapen: 0.sum is \(3,\)"):
        optimizer.load_state_dict(Adam([leaf([1.0, 2.0, 3.0])], lr=0.5).state_dict())
    with pytest.raises(ValueError, match=r"(?s)missing: beta1.*unexpected: momentum"):
        optimizer.load_state_dict(SGD([leaf([1.0, 2.0])], lr=0.5).state_dict())
    assert optimizer.lr == 0.1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda w: SGD(w), "list of tensors"),
        (lambda w: SGD(tb.nn.Linear(1, 1)), "model.parameters"),
        (lambda w: SGD([]), "no parameters"),
        (lambda w: SGD([w, w * 2]), "parameter 1 is not a leaf"),
        (lambda w: SGD([np.ones(2)]), "parameter 0 is not a leaf"),
        (lambda w: SGD([w], lr=-1), "`lr`"),
        (lambda w: SGD([w], lr=np.nan), "`lr`"),
        (lambda w: SGD([w], nesterov=True), "momentum"),
        (lambda w: Adam([w], betas=(0.9, 1)), "`betas`"),
        (lambda w: RMSprop([w], alpha=2), "`alpha`"),
        (lambda w: SGD([{"params": [w]}, {"params": w}]), "parameter 1 is in an earlier group"),
        (lambda w: SGD([{"params": [w]}, w]), "must be a dict"),
        (lambda w: SGD([{"params": [w], "lr": -1}]), "`lr`"),
        (lambda w: SGD([w]).param_groups[0].update(params=[]), "add_param_group"),
        (lambda w: tb.optim.lr_scheduler.StepLR(SGD([w]), 0), "`step_size`"),
        (lambda w: tb.optim.lr_scheduler.LambdaLR(SGD([w]), [abs, abs]), "2 functions for 1 groups"),
        (lambda w: cosine_decay(0.1, 0), "at least 1 step"),
        (lambda w: clip_grad_norm_([w], -1), "`max_norm`"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(leaf([1.0]))


def test_cosine_decay():
    assert_allclose([*map(cosine_decay(2, 6), [0, 2, 3, 6, 9])], [2, 1.5, 1, 0, 0], atol=1e-15)
    assert_allclose([*map(cosine_decay(2, 6, final_lr=1), [0, 3, 9])], [2, 1.5, 1])


def test_clipping_scales_all_gradients_together_and_each_once():
    a, b, unused = leaf([0.0]), leaf(0.0), leaf([0.0])
    (3 * a + 4 * b).sum().backward()
    assert clip_grad_norm_([a, b], 10) == 5
    assert (a.grad, b.grad) == (3, 4)
    assert clip_grad_norm_([a, b, a, unused], 1) == 5
    assert_allclose([a.grad[0], b.grad], [0.6, 0.8], rtol=1e-6)


def test_clipping_one_gradient_leaves_an_equal_one_alone():
    a, b = leaf([0.0]), leaf([0.0])
    (a + b).sum().backward()
    clip_grad_norm_(a, 0)
    assert (a.grad, b.grad) == (0, 1)


def test_clipping_huge_and_infinite_gradients():
    w = leaf([0.0, 0.0], np.float32)
    w.grad = [3e30, 4e30]
    clip_grad_norm_(w, 1)
    assert_allclose(w.grad, np.float32([0.6, 0.8]), rtol=1e-6, strict=True)
    w.grad = [np.inf, 0]
    with pytest.raises(FloatingPointError, match="norm is inf"):
        clip_grad_norm_(w, 1)


def test_adam_keeps_small_gradients_of_float16_parameters():
    w = leaf([1.0, 1.0], np.float16)
    w.grad = [1e-4, 0]
    Adam([w], lr=0.25).step()
    assert (w.tolist(), w.dtype) == ([0.75, 1], np.float16)


def test_what_an_optimizer_lacks_is_named():
    w = leaf([1.0])
    with pytest.raises(TypeError, match="no setting `amsgrad`"):
        Adam([{"params": [w], "amsgrad": True}])
    optimizer, w.grad = SGD([w]), [1.0]
    optimizer.momentum = 0.9
    with pytest.raises(ValueError, match="without momentum"):
        optimizer.step()


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [(Adam, "beta1", 0.5), (AdamW, "beta2", 0.5), (partial(SGD, momentum=0.9), "nesterov", True)],
)
def test_a_setting_of_the_state_dict_is_an_attribute(make, name, value):
    optimizer = make([leaf(1.0)])
    expected = optimizer.state_dict() | {name: value}
    setattr(optimizer, name, value)
    assert getattr(optimizer, name) == value
    np.testing.assert_equal(optimizer.state_dict(), expected)
