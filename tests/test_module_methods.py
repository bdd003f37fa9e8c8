"""Containers, hooks, conversions and partial loading. The names and orders are those that PyTorch gives."""

import copy
from collections import UserDict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import tinygrad_bp as tb
from tinygrad_bp import nn

X = np.random.default_rng(0).normal(size=(5, 2)).astype(np.float32)


def nested(nn):
    model = nn.Module()
    model.blocks = nn.ModuleList([nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))])
    model.blocks.append(nn.ReLU()).insert(0, nn.Linear(2, 2))
    model.blocks += [model.blocks[0]]
    model.heads = nn.ModuleDict({"z": nn.Linear(2, 1), "a": nn.Tanh()})
    model.heads["m"] = nn.Linear(2, 3)
    model.add_module("last", nn.Linear(1, 1))
    return model


def survey(model):
    visited = []
    assert model.apply(lambda module: visited.append(type(module).__name__)) is model
    listings = model.named_modules(), model.named_children(), model.named_parameters()
    heads = [*model.heads], [*model.heads.keys()], len(model.heads), "a" in model.heads, "b" in model.heads
    sizes = len(model.blocks), len(model.blocks[1:]), len([*model.children()]), model.heads.m.out_features
    return [[name for name, _ in pairs] for pairs in listings], visited, [*model.state_dict()], heads, sizes


def test_names_and_orders_are_pytorchs():
    torch = pytest.importorskip("torch")
    assert survey(nested(nn)) == survey(nested(torch.nn))


@pytest.mark.parametrize(
    "make",
    [lambda: nn.ModuleList([nn.ReLU]), lambda: nn.Sequential().append([]), lambda: nn.ModuleDict({"a": 1})],
)
def test_containers_hold_only_layers(make):
    with pytest.raises(TypeError, match="takes layers one by one"):
        make()


def test_a_key_cannot_hide_a_method():
    with pytest.raises(KeyError, match="'train'"):
        nn.ModuleDict({"train": nn.ReLU()})


def test_a_model_changes_its_dtype_in_place():
    model = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh())
    optimizer, before = tb.optim.Adam(model.parameters()), model.state_dict()
    loss = tb.jit(lambda x: model(x).sum(), backend="numpy")
    loss(X).backward()
    assert model.double().to("cpu").cpu() is model
    assert {
        key: value.dtype.name for key, value in model.state_dict().items() if value.dtype != np.float64
    } == {"1.num_batches_tracked": "int64"}
    assert model[0].weight.grad.dtype == loss(X).dtype == np.float64
    assert_array_equal(model[0].weight.numpy(), before["0.weight"])
    optimizer.step()
    assert not np.array_equal(model[0].weight.numpy(), before["0.weight"])
    assert model.float()(X).dtype == np.float32 and model.to(dtype="float16")[0].bias.dtype == np.float16
    for place in "cuda", np.int64:
        with pytest.raises(ValueError, match='can go to "cpu"'):
            model.to(place)


def test_hooks_read_activations_and_their_gradients_until_removed():
    model, seen = nn.Sequential(nn.Linear(2, 3), nn.Tanh()), []
    with model[0].register_forward_hook(lambda *call: seen.append(call)):
        model(X).sum().backward()
        assert len(model.parameters()) == 2
    model(X)
    ((module, (x,), z),) = seen
    assert module is model[0] and x is X
    assert_allclose(z.grad, 1 - np.tanh(z.numpy()) ** 2, rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, tb.jit, tb.vmap])
def test_hooks_may_change_inputs_and_outputs(wrap):
    layer = nn.Tanh()
    call = wrap(layer)
    assert_allclose(call(X), np.tanh(X), rtol=1e-6)
    layer.register_forward_pre_hook(lambda module, args: 2 * args[0])
    handle = layer.register_forward_hook(lambda module, args, output: output * args[0])
    assert_allclose(call(X), np.tanh(2 * X) * 2 * X, rtol=1e-6)
    twin = copy.deepcopy(layer)
    handle.remove(), handle.remove()
    assert_allclose(call(X), np.tanh(2 * X), rtol=1e-6)
    assert_allclose(twin(X), np.tanh(2 * X) * 2 * X, rtol=1e-6)


def test_jit_refuses_a_hook_that_it_would_not_run_again():
    layer, seen = nn.Linear(2, 3), {}
    layer.register_forward_hook(lambda module, args, output: seen.update(z=output.detach()))
    with pytest.raises(Exception, match="stores a traced value in `seen.z`"):
        tb.jit(layer)(X)


def test_jit_follows_a_mapping_that_is_no_dict():
    settings = UserDict(scale=2.0)
    scaled = tb.jit(lambda x: x * settings["scale"], backend="numpy")
    scaled(X)
    settings["scale"] = 3.0
    assert_array_equal(scaled(X), 3 * X)


def test_loading_a_part():
    source, model = nn.MLP([2, 3, 4, 5]), nn.MLP([2, 3, 1])
    before, state = model.state_dict(), source.state_dict()
    with pytest.raises(ValueError, match="misshapen: 2.weight"):
        model.load_state_dict(state, strict=False)
    with pytest.raises(ValueError, match="unexpected: model.0.weight"):
        model.load_state_dict({f"model.{key}": value for key, value in state.items()}, strict=False)
    assert_equal(model.state_dict(), before)
    del state["2.weight"], state["2.bias"]
    result = model.load_state_dict(state, strict=False)
    assert (result.missing_keys, result.unexpected_keys) == (["2.weight", "2.bias"], ["4.weight", "4.bias"])
    assert_equal(model.state_dict(), before | {key: state[key] for key in ("0.weight", "0.bias")})


def test_data_takes_its_first_values_in_pytorchs_ways():
    w = nn.Parameter(np.ones(10_000, np.float32))
    earlier = (w * w).sum()
    assert w.data.fill_(3) is not None and set(w.tolist()) == {3}
    w.data.uniform_(-2, 4)
    assert_allclose([w.data.min(), w.data.max()], [-2, 4], atol=0.01)
    w.data.normal_(mean=5, std=2)
    assert_allclose([w.data.mean(), w.data.std()], [5, 2], atol=0.1)
    w.data.zero_()
    assert not w.data.any() and w.dtype == np.float32
    earlier.backward()
    assert set(w.grad) == {2}
    with pytest.raises(ValueError, match=r"write `t.data\[i, j\] = x`"):
        w.data[:2].zero_()
    with pytest.raises(AttributeError, match="write `t \\*= u`"):
        w.data.mul_(2)


@pytest.mark.parametrize("series", [nn.Sequential, nn.ModuleList])
def test_a_series_refuses_a_named_layer_that_it_would_never_run(series):
    with pytest.raises(TypeError, match="write `append"):
        series().add_module("first", nn.Linear(2, 2))


def test_a_sequential_refuses_a_layer_that_it_would_not_run():
    with pytest.raises(TypeError, match="would not run its attribute `head`"):
        nn.Sequential().head = nn.ReLU()


def test_an_optimiser_made_before_double_loads_all_digits():
    model = nn.Linear(2, 1)
    fresh, trained = tb.optim.Adam(model.parameters()), tb.optim.Adam(model.double().parameters())
    model(X / np.float64(3)).sum().backward()
    trained.step()
    fresh.load_state_dict(trained.state_dict())
    assert_array_equal(fresh.state_dict()["0.sum"], model.weight.grad, strict=True)
