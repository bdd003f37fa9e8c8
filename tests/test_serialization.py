"""save and load: round trips, atomic writes, and other programs' files."""

import os
import pickle
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from numpy.testing import assert_array_equal

from tinygrad_bp.core import Tensor
from tinygrad_bp.serialization import load, save

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")
GRID = np.arange(12.0).reshape(3, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_holds(path, expected):
    loaded = load(path)
    assert list(loaded) == sorted(expected)
    for key, array in loaded.items():
        assert type(array) is np.ndarray and array.flags.writeable and array.flags.aligned
        assert_array_equal(array, expected[key], strict=True)


def test_every_dtype_and_layout_comes_back_equal(path):
    dtypes = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    state = {dtype: GRID.astype(dtype) for dtype in dtypes} | {
        "transposed": GRID.T,
        "strided": GRID[::-1, ::2],
        "broadcast": np.broadcast_to(GRID[0], (5, 4)),
        "0-d": np.array(2.5),
        "empty": np.zeros((0, 3)),
        "not finite": np.array([np.nan, np.inf, -np.inf]),
        '权重 "q"\\': GRID,
        "numpy scalar": np.float32(0.1),
        "float": 0.1,
        "int": 7,
        "large int": 2**64 - 1,
        "bool": True,
        "list": [[1, 2], [3, 4]],
    }
    save(state, str(path))
    assert_holds(path, {key: np.asarray(value) for key, value in state.items()})


def test_tensors_and_big_endian_arrays(path):
    weight = Tensor(GRID, requires_grad=True)
    save({"leaf": weight, "result": weight.T * 2, "big": GRID.astype(">f8")}, path)
    assert_holds(path, {"leaf": GRID, "result": GRID.T * 2, "big": GRID})


def test_an_empty_state(path):
    save({}, path)
    assert load(path) == {}


def test_loaded_arrays_are_independent_of_the_file_and_each_other(path):
    save({"a": GRID, "b": GRID}, path)
    loaded = load(path)
    loaded["a"][:] = -1
    assert_holds(path, {"a": GRID, "b": GRID})
    path.write_bytes(b"")
    assert_array_equal(loaded["b"], GRID)


def test_a_version_1_file_opens_whole():
    """Never regenerate this file: it stands for those that users have already saved."""
    expected = {
        "0.weight": np.array([[0.5, -1, 2], [3, 0.25, -8]], dtype=np.float32),
        "0.bias": np.array([0.1, -0.2]),
        "step": np.array(42, dtype=np.int64),
        "mask": np.array([True, False]),
        "random": np.array([1, 2**64 - 1], dtype=np.uint64),
    }
    assert_holds(Path(__file__).parent / "data" / "version-1.safetensors", expected)


def test_files_carry_their_version_and_newer_ones_are_refused(path):
    save({"w": GRID}, path)
    with safetensors.safe_open(path, framework="np") as file:
        assert file.metadata() == {"tinygrad_bp_format": "1"}
    safetensors.numpy.save_file({"w": GRID}, path, metadata={"tinygrad_bp_format": "2"})
    with pytest.raises(ValueError, match="format version 2.*upgrade"):
        load(path)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ([GRID], "takes a mapping first"),
        ({0: GRID}, "key 0"),
        ({"__metadata__": GRID}, "key '__metadata__'"),
        ({"model": {"w": GRID}}, "'model'.*flat"),
        ({"name": "text"}, "'name'.*str"),
        ({"grad": None}, "'grad'.*NoneType"),
        ({"seed": 2**100}, "'seed'.*64 bits"),
        ({"z": 1j}, "'z'.*complex"),
        ({"masked": np.ma.masked_less(GRID, 3)}, "'masked'.*lose its mask"),
        ({"rows": list(np.ma.masked_less(GRID, 3))}, "'rows'.*lose its mask"),
        ({"ragged": [[1], [2, 3]]}, "'ragged'"),
    ],
)
def test_what_cannot_be_stored_is_named_and_changes_nothing(path, state, message):
    save({"w": GRID}, path)
    with pytest.raises((TypeError, ValueError), match=message):
        save(state, path)
    assert_holds(path, {"w": GRID})


def save_past_a_size_limit(path, on_reaching_it):
    """The system stops the write after 4 KB of 800: with an error (SIG_IGN), or by a kill (SIG_DFL)."""
    program = f"""
import resource, signal, sys
import numpy as np
from tinygrad_bp.serialization import save
signal.signal(signal.SIGXFSZ, signal.{on_reaching_it})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
save({{"w": np.ones(100_000)}}, sys.argv[1])
"""
    return subprocess.run([sys.executable, "-B", "-c", program, path], capture_output=True, text=True)


@posix_only
def test_a_failed_write_leaves_the_old_file_and_no_other(path):
    save({"w": GRID}, path)
    assert f"cannot save: File too large: '{path}'" in save_past_a_size_limit(path, "SIG_IGN").stderr
    assert_holds(path, {"w": GRID})
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_a_kill_part_way_leaves_the_old_file_and_the_next_save_clears_up(path):
    save({"w": GRID}, path)
    assert save_past_a_size_limit(path, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert [file.stat().st_size for file in path.parent.iterdir() if file != path] == [4096]
    assert_holds(path, {"w": GRID})
    other = path.with_name("other")
    save({"w": GRID}, other)
    assert len(list(path.parent.iterdir())) == 3
    save({"w": -GRID}, path)
    assert_holds(path, {"w": -GRID})
    assert set(path.parent.iterdir()) == {path, other}


def interleave(monkeypatch, module, name, action):
    """Run `action` just before the next call of a function."""
    function = getattr(module, name)

    def once(*args):
        monkeypatch.setattr(module, name, function)
        action()
        return function(*args)

    monkeypatch.setattr(module, name, once)


def test_a_save_leaves_the_file_of_a_live_one_alone(path, monkeypatch):
    def save_meanwhile():
        (live,) = path.parent.iterdir()
        save({"w": -GRID}, path)
        assert live.exists()

    interleave(monkeypatch, os, "fsync", save_meanwhile)
    save({"w": GRID}, path)
    assert_holds(path, {"w": GRID})
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_a_save_survives_another_that_comes_before_its_lock(path, monkeypatch):
    interleave(monkeypatch, pytest.importorskip("fcntl"), "flock", lambda: save({"w": -GRID}, path))
    save({"w": GRID}, path)
    assert_holds(path, {"w": GRID})
    assert list(path.parent.iterdir()) == [path]


@posix_only
def test_a_new_file_gets_normal_permissions_and_an_old_one_keeps_its_own(path):
    ordinary = path.with_name("ordinary")
    ordinary.write_bytes(b"")
    save({"w": GRID}, path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o600)
    save({"w": GRID}, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@posix_only
def test_saving_follows_a_symlink(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    save({"w": GRID}, link)
    assert link.is_symlink()
    assert_holds(path, {"w": GRID})


def test_bad_paths_are_named(path):
    with pytest.raises(FileNotFoundError, match="model.safetensors"):
        load(path)
    with pytest.raises(FileNotFoundError, match="cannot save.*model.safetensors"):
        save({"w": GRID}, path.parent / "nowhere" / path.name)
    with pytest.raises(FileNotFoundError, match="~nobody-here"):
        load("~nobody-here/x")
    with pytest.raises(OSError, match="not a writable file"):
        save({"w": GRID}, path.parent)


def test_a_file_cut_at_any_byte_is_refused(path):
    save({"w": GRID}, path)
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="model.safetensors.* is truncated"):
            load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"epoch,loss\n1,0.5\n", "not a safetensors file"), (pickle.dumps({"w": GRID}), "pickle")],
    ids=["text", "pickle"],
)
def test_foreign_files(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load(path)


class TestWithPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.fixture
    def torch_files(self, torch):
        return pytest.importorskip("safetensors.torch")

    def test_weights_go_both_ways(self, torch, torch_files, path):
        model = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2))
        torch_files.save_file(model.state_dict(), path)
        assert_holds(path, {key: value.numpy() for key, value in model.state_dict().items()})
        changed = {key: array + 1 for key, array in load(path).items()}
        save(changed, path)
        model.load_state_dict(torch_files.load_file(path), strict=True)
        for key, value in model.state_dict().items():
            assert_array_equal(value.numpy(), changed[key])

    def test_bfloat16_becomes_float32(self, torch, torch_files, path):
        weight = torch.tensor([[0.1, -3e38], [1e-40, float("inf")]], dtype=torch.bfloat16)
        torch_files.save_file({"w": weight}, path)
        assert_holds(path, {"w": weight.float().numpy()})

    def test_float8_is_refused_by_name(self, torch, torch_files, path):
        torch_files.save_file({"w": torch.ones(2).to(torch.float8_e4m3fn)}, path)
        with pytest.raises(ValueError, match="'w' has the unsupported dtype F8_E4M3"):
            load(path)

    @pytest.mark.parametrize("zipped", [True, False])
    def test_a_torch_save_file_gets_the_conversion(self, torch, path, zipped):
        torch.save({"w": torch.ones(2)}, path, _use_new_zipfile_serialization=zipped)
        with pytest.raises(ValueError, match=r"torch\.save.*safetensors\.torch\.save_file"):
            load(path)
