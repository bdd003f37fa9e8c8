"""What counts as a module's state, and that none of it is lost on the way to a file and back."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_bp as tb
from tinygrad_bp import nn
from tinygrad_bp.nn import functional as F

HOLDERS = {
    "method": (lambda layer: layer.forward, "0.weight"),
    "checkpointed method": (lambda layer: tb.checkpoint(layer.forward), "0.weight"),
    "jitted method": (lambda layer: tb.jit(layer.forward), "0.weight"),
    "partial": (partial, "0.func.weight"),
    "keyword": (lambda layer: partial(F.linear, weight=layer.weight), "0.keywords.weight"),
    "closure": (lambda layer: lambda x: layer(x), "0.layer.weight"),
    "default": (lambda layer: lambda x, f=layer: f(x), "0.defaults.0.weight"),
    "checkpointed closure": (lambda layer: tb.checkpoint(lambda x: layer(x)), "0.layer.weight"),
    "jitted closure": (lambda layer: tb.jit(lambda x: layer(x)), "0.layer.weight"),
}


def holding(**attributes):
    module = nn.Module()
    for name, value in attributes.items():
        setattr(module, name, value)
    return module


# Functions that hold layers


@pytest.mark.parametrize(("hold", "key"), HOLDERS.values(), ids=HOLDERS)
def test_a_layer_that_only_a_function_holds_is_saved_and_listed_last(hold, key):
    model, twin = (nn.Sequential(hold(nn.Linear(2, 2, False)), nn.Linear(2, 1, False)) for _ in range(2))
    x = np.ones(2)
    expected = model(x).numpy()
    assert [name for name, _ in model.named_parameters()] == ["1.weight", key]
    twin.load_state_dict(model.state_dict())
    assert_array_equal(twin(x).numpy(), expected)


def test_a_layer_that_only_a_function_holds_is_switched():
    model = nn.Sequential(tb.checkpoint(nn.Dropout(1.0).forward))
    assert model.eval()(tb.Tensor([3.0])).tolist() == [3]


def test_a_function_gives_no_second_name_to_a_layer():
    layer = nn.Linear(2, 2, bias=False)
    assert list(holding(fast=tb.jit(layer.forward), layer=layer).state_dict()) == ["layer.weight"]


def test_a_function_that_refers_to_its_model_adds_nothing_to_a_part_or_a_copy():
    model = holding(body=nn.Linear(2, 2, bias=False), scale=2)
    model.head = nn.Sequential(nn.Linear(2, 2, bias=False), lambda x: x * model.scale, model.forward)
    assert list(model.head.state_dict()) == ["0.weight"]
    assert list(copy.deepcopy(model).state_dict()) == ["body.weight", "head.0.weight"]
    model.head.eval()
    assert model.training


def test_a_recursive_closure_is_searched_once():
    layer = nn.Linear(2, 2, bias=False)

    def repeat(x, times):
        return repeat(layer(x), times - 1) if times else x

    assert list(holding(f=repeat).state_dict()) == ["f.layer.weight"]


# Frozen tensors, buffers and ties


@pytest.mark.parametrize("clone", [lambda model: model, copy.deepcopy])
def test_a_plain_tensor_that_was_frozen_is_saved_and_can_be_thawed(clone):
    w, v = (tb.Tensor([value], requires_grad=True) for value in (1.0, 2.0))
    model = holding(w=w, more=[v], constant=tb.Tensor(3.0))
    w.requires_grad = v.requires_grad = False
    model = clone(model)
    assert_equal(model.state_dict(), {"w": [1], "more.0": [2]})
    model.load_state_dict({"w": [5], "more.0": [6]})
    assert [p.item() for p in model.requires_grad_().parameters() if p.requires_grad] == [5, 6]


def test_a_plain_tensor_cannot_be_replaced_by_its_update():
    model = holding(w=tb.Tensor([1.0], requires_grad=True))
    with tb.no_grad(), pytest.raises(TypeError, match=r"\.w\.data = "):
        model.w = model.w - 0.1


def test_only_keys_that_the_first_release_left_out_are_optional():
    layer, w = nn.Linear(1, 1, bias=False), tb.Tensor([1.0], requires_grad=True)
    model = holding(block=layer.forward, w=w, frozen=nn.Parameter([2.0], requires_grad=False))
    w.requires_grad = False
    before = model.state_dict()
    model.load_state_dict({"frozen": [7]})
    assert_equal(model.state_dict(), before | {"frozen": [7]})
    with pytest.raises(ValueError, match="missing: frozen$"):
        model.load_state_dict({})


@pytest.mark.parametrize(("first", "later"), [(0, 0.7), (False, 3), (np.uint8(0), -1), (np.float16(0), 1e6)])
def test_a_buffer_that_outgrew_its_dtype_comes_back_whole(first, later, tmp_path):
    model, twin = nn.Module(), nn.Module()
    model.register_buffer("ema", first), twin.register_buffer("ema", first)
    model.ema = later
    tb.save(model.state_dict(), tmp_path / "state")
    twin.load_state_dict(tb.load(tmp_path / "state"))
    assert twin.ema.item() == later


def test_buffers_keep_their_dtype_where_it_holds_the_values():
    layer = nn.BatchNorm1d(2)
    layer.load_state_dict({key: value + np.float64(1) for key, value in layer.state_dict().items()})
    assert (layer.running_mean.dtype, layer.num_batches_tracked.dtype) == (np.float32, np.int64)


def test_a_value_that_a_parameter_cannot_hold_is_refused():
    with pytest.raises(ValueError, match="mistyped: weight has float64 values that float16 cannot hold"):
        nn.Linear(1, 1, bias=False, dtype=np.float16).load_state_dict({"weight": [[1e6]]})


def test_a_tied_parameter_takes_one_value_and_refuses_two():
    layer = nn.Linear(1, 1, bias=False)
    model = nn.Sequential(layer, layer)
    model.load_state_dict({"0.weight": [[3]], "1.weight": [[3]]})
    with pytest.raises(ValueError, match="tied: 0.weight and 1.weight"):
        model.load_state_dict({"0.weight": [[1]], "1.weight": [[2]]})
    assert layer.weight.item() == 3


# Transforms


def test_loading_a_transforms_argument_raises_and_the_rewrite_works():
    layer, x = nn.Linear(2, 1), np.array([2.0, 3.0])
    params = layer.state_dict()

    def loaded(params):
        layer.load_state_dict(params)
        return layer(x).sum()

    with pytest.raises(TypeError, match=r"no gradient would reach 'weight'.*F\.linear"):
        tb.grad(loaded)(params)
    grads = tb.grad(lambda params: F.linear(x, params["weight"], params["bias"]).sum())(params)
    assert_equal(grads, {"weight": [[2, 3]], "bias": [1]})


def test_constants_can_be_loaded_inside_a_transform():
    def output(x):
        layer = nn.Linear(2, 1, bias=False)
        layer.load_state_dict({"weight": [[2, 3]]})
        return layer(x).sum()

    with tb.no_grad():
        assert_allclose(tb.grad(output)(np.ones(2)), [2, 3])


# Modes


class Backbone(nn.Module):
    def __init__(self):
        self.norm, self.dropout = nn.BatchNorm1d(2), nn.Dropout()

    def train(self, mode=True):
        super().train(mode)
        self.norm.eval()
        return self


@pytest.mark.parametrize("wrap", [lambda layer: layer, tb.jit, nn.Sequential, lambda layer: layer.forward])
def test_a_childs_override_of_train_runs(wrap):
    backbone = Backbone()
    model = nn.Sequential(wrap(backbone))
    model.eval().train()
    assert (backbone.norm.training, backbone.dropout.training) == (False, True)


def test_an_override_runs_in_a_child_that_refers_to_its_parent():
    model = nn.Sequential(Backbone())
    model[0].parent = model
    assert not model.train()[0].norm.training


def test_pickles_that_look_for_the_kinds_of_tensor_in_nn_module_still_load():
    model = nn.BatchNorm1d(2)
    model.scale = tb.Tensor([2.0], requires_grad=True)
    older = pickle.dumps(model, protocol=0).replace(b"nn.parameters", b"nn.module")
    assert all(b"nn.module\n" + kind in older for kind in (b"Parameter", b"Buffer", b"Trainable"))
    assert_equal(pickle.loads(older).state_dict(), model.state_dict())
