"""The built-in digits, MNIST in each layout, its download (from loopback only), and mini-batches."""

import gzip
import hashlib
import http.server
import socket
import struct
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tinygrad_bp as tb
from tinygrad_bp.datasets import batches, digits, download, mnist

rng = np.random.default_rng(0)
ARRAYS = {
    "x_train": rng.integers(256, size=(6, 28, 28), dtype=np.uint8),
    "y_train": np.array([5, 0, 4, 1, 9, 2], dtype=np.uint8),
    "x_test": rng.integers(256, size=(3, 28, 28), dtype=np.uint8),
    "y_test": np.array([7, 2, 1], dtype=np.uint8),
}
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
NAMES = [IMAGES, LABELS, "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"]


def idx(array, shape=None):
    return (
        bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *shape or array.shape) + array.tobytes()
    )


FILES = {name: idx(array) for name, array in zip(NAMES, ARRAYS.values())}


def write_idx_files(folder, separator="-", suffix="", pack=bytes):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in FILES.items():
        (folder / (name.replace("-idx", f"{separator}idx") + suffix)).write_bytes(pack(content))


def assert_is_the_sample(data):
    for (x, y), part in zip(data, ["train", "test"], strict=True):
        expected = (ARRAYS[f"x_{part}"].reshape(-1, 784) / 255).astype(np.float32)
        assert_array_equal(x, expected, strict=True)
        assert_array_equal(y, ARRAYS[f"y_{part}"].astype(np.int64), strict=True)
        assert x.flags.writeable and y.flags.writeable


@pytest.fixture(autouse=True)
def closed_port(monkeypatch, tmp_path):
    """Every test starts with an empty cache and a mirror that refuses connections."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        monkeypatch.setattr(download, "MNIST_URL", f"http://127.0.0.1:{port.getsockname()[1]}/")
        monkeypatch.setenv("TINYGRAD_BP_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield port


@pytest.fixture
def mirror(closed_port, monkeypatch):
    files = {f"{name}.gz": gzip.compress(content) for name, content in FILES.items()}
    checksums = {name: f"md5:{hashlib.md5(content).hexdigest()}" for name, content in files.items()}
    mirror = SimpleNamespace(files=files, requests=[], cut_at=None)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.lstrip("/")
            mirror.requests.append(name)
            if name not in files:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(files[name])))
            self.end_headers()
            self.wfile.write(files[name][: mirror.cut_at])

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setattr(download, "MNIST_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(download, "MNIST_CHECKSUMS", checksums)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield mirror
        server.shutdown()


def test_digits_are_the_uci_set_split_without_overlap():
    (x_train, y_train), (x_test, y_test) = digits()
    assert (x_train.shape, x_test.shape) == ((1442, 64), (355, 64))
    assert (x_train.dtype, x_test.dtype, y_train.dtype, y_test.dtype) == ("f4", "f4", "i8", "i8")
    assert (x_train.min(), x_train.max()) == (0, 1)
    published_counts = np.array([178, 182, 177, 183, 181, 182, 181, 179, 174, 180])
    assert_array_equal(np.bincount(y_test), published_counts // 5)
    assert_array_equal(np.bincount(y_train) + np.bincount(y_test), published_counts)
    assert_array_equal(x_train[0, :8] * 16, [0, 0, 5, 13, 9, 1, 0, 0])
    assert not {row.tobytes() for row in x_train} & {row.tobytes() for row in x_test}


def test_digits_keep_their_labels():
    (x_train, y_train), (x_test, y_test) = digits()
    nearest = np.argmin((x_train**2).sum(axis=1) - 2 * x_test @ x_train.T, axis=1)
    assert np.mean(y_train[nearest] == y_test) > 0.97


def test_digits_keep_their_credit():
    notice = Path(download.__file__).with_name("NOTICE").read_text()
    assert "Alpaydin" in notice and "CC BY 4.0" in notice


@pytest.mark.parametrize("subfolder", ["", "raw", "MNIST/raw"])
@pytest.mark.parametrize("separator", ["-", "."])
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_layouts(tmp_path, subfolder, separator, suffix, pack):
    write_idx_files(tmp_path / subfolder, separator, suffix, pack)
    assert_is_the_sample(mnist(str(tmp_path)))


def test_a_folder_named_like_a_file_is_passed_over(tmp_path):
    write_idx_files(tmp_path, separator=".")
    (tmp_path / IMAGES).mkdir()
    assert_is_the_sample(mnist(tmp_path))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_keras_file_or_its_folder(tmp_path, save):
    save(tmp_path / "mnist.npz", **ARRAYS)
    assert_is_the_sample(mnist(tmp_path / "mnist.npz"))
    assert_is_the_sample(mnist(tmp_path))


def test_missing_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        mnist(tmp_path / "nowhere")
    with pytest.raises(FileNotFoundError, match=f"lacks {', '.join(NAMES)}"):
        mnist(tmp_path)
    write_idx_files(tmp_path / "raw")
    (tmp_path / "raw" / LABELS).unlink()
    with pytest.raises(FileNotFoundError, match=rf"raw lacks {LABELS} \("):
        mnist(tmp_path)


def test_one_idx_file_is_not_enough(tmp_path):
    write_idx_files(tmp_path)
    with pytest.raises(ValueError, match="give the folder"):
        mnist(tmp_path / IMAGES)


DAMAGE = {
    "empty": (IMAGES, b"", "ends inside its header"),
    "cut header": (IMAGES, FILES[IMAGES][:10], "ends inside its header"),
    "cut data": (IMAGES, FILES[IMAGES][:-1], "4,704 bytes, but it holds 4,703"),
    "extra data": (IMAGES, FILES[IMAGES] + b"\0", "4,704 bytes, but it holds 4,705"),
    "cut gzip": (IMAGES, gzip.compress(FILES[IMAGES])[:-100], "truncated"),
    "wrong gzip checksum": (IMAGES, gzip.compress(FILES[IMAGES])[:-8] + bytes(8), "damaged"),
    "huge promise": (IMAGES, idx(ARRAYS["x_train"], shape=[2**32 - 1] * 3), "header promises"),
    "web page": (IMAGES, b"<!DOCTYPE html>", "not an IDX file"),
    "labels as images": (IMAGES, FILES[LABELS], "28x28 images"),
    "no images": (IMAGES, idx(ARRAYS["x_train"][:0]), r"shape \(0, 28, 28\)"),
    "images as labels": (LABELS, FILES[IMAGES], "one label for each image"),
    "counts differ": (LABELS, idx(ARRAYS["y_train"][:5]), "6 images, but .* 5 labels"),
    "label too big": (LABELS, idx(ARRAYS["y_train"] + 1), "spans 1..10"),
}


@pytest.mark.parametrize(("name", "content", "message"), DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_idx_file_is_named(tmp_path, name, content, message):
    write_idx_files(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message) as caught:
        mnist(tmp_path)
    assert name in str(caught.value)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": ARRAYS["x_train"]}, "must hold x_train, y_train, x_test, y_test"),
        (ARRAYS | {"x_test": ARRAYS["x_test"] / 255}, "x_test .* holds float64"),
        (ARRAYS | {"y_test": ARRAYS["y_train"]}, "3 images, but .* 6 labels"),
        (ARRAYS | {"y_test": ARRAYS["y_test"].astype(object)}, "allow_pickle"),
    ],
)
def test_an_npz_file_with_other_contents(tmp_path, arrays, message):
    np.savez(tmp_path / "mnist.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        mnist(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:-200],
        lambda content: content.replace(b"(6, 28, 28)", b"(6, 28, 28("),
        lambda content: content.replace(b"(6, 28, 28), }" + b" " * 12, b"(6000000000000, 28, 28), }"),
        lambda content: content[: (at := content.index(b"PK\x01\x02") + 6)] + b"\xff" + content[at + 1 :],
    ],
    ids=["cut", "garbled header", "huge promise", "garbled directory"],
)
def test_a_damaged_npz_file(tmp_path, damage):
    file = tmp_path / "mnist.npz"
    np.savez(file, **ARRAYS)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(ValueError, match="mnist.npz is truncated"):
        mnist(file)


def test_downloads_once(mirror):
    assert_is_the_sample(mnist())
    assert_is_the_sample(mnist())
    assert mirror.requests == list(mirror.files)


def test_a_damaged_cache_is_repaired(mirror, tmp_path):
    mnist()
    (tmp_path / "cache" / "mnist" / f"{LABELS}.gz").write_bytes(b"damaged")
    assert_is_the_sample(mnist())
    assert mirror.requests[4:] == [f"{LABELS}.gz"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda mirror: mirror.files.update({f"{IMAGES}.gz": b"<html>"}), "wrong checksum"),
        (lambda mirror: mirror.files.clear(), "404"),
        (lambda mirror: setattr(mirror, "cut_at", 100), "IncompleteRead"),
    ],
)
def test_a_failed_download_leaves_nothing_in_the_cache(mirror, tmp_path, fault, message):
    fault(mirror)
    with pytest.raises(OSError, match=f"cannot download .*{message}"):
        mnist()
    assert not list((tmp_path / "cache" / "mnist").iterdir())


def test_no_network():
    with pytest.raises(OSError, match="cannot download .*refused.*give the path"):
        mnist()


def test_no_network_while_handling_another_error(tmp_path):
    with pytest.raises(OSError, match="cannot download .*refused"):
        try:
            mnist(tmp_path / "nowhere")
        except FileNotFoundError:
            mnist()


def test_a_silent_server_times_out(closed_port, monkeypatch):
    closed_port.listen()
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(OSError, match="cannot download .*timed out"):
        mnist()


def test_batches_in_order_keep_the_short_one():
    found = batches(np.arange(5), list("abcde"), batch_size=2, shuffle=False)
    assert len(found) == 3
    assert [(x.tolist(), "".join(y)) for x, y in found] == [([0, 1], "ab"), ([2, 3], "cd"), ([4], "e")]


def test_each_loop_is_a_whole_epoch_in_a_fresh_repeatable_order():
    def two_epochs(seed):
        tb.manual_seed(seed)
        loader = batches(np.arange(50), -np.arange(50), batch_size=8)
        return [np.hstack([np.stack(batch) for batch in loader]) for _ in range(2)]

    first, second = two_epochs(0)
    for x, y in (first, second):
        assert_array_equal(np.sort(x), np.arange(50))
        assert_array_equal(y, -x)
    assert not np.array_equal(first, second)
    assert_array_equal(two_epochs(0), [first, second])
    assert not np.array_equal(two_epochs(1)[0], first)


@pytest.mark.parametrize("shuffle", [False, True])
def test_writing_to_a_batch_leaves_the_data_alone(shuffle):
    data = np.ones(4)
    for (x,) in batches(data, batch_size=3, shuffle=shuffle):
        x *= 2
    assert_array_equal(data, np.ones(4))


def test_batches_of_a_tensor_stay_in_the_graph():
    data = tb.Tensor([1.0, 2.0, 3.0], requires_grad=True)
    for (x,) in batches(data, batch_size=2):
        (x * x).sum().backward()
    assert_array_equal(data.grad, [2, 4, 6])


@pytest.mark.parametrize(
    ("arrays", "batch_size", "message"),
    [
        (([1, 2, 3], [1, 2]), 1, r"equal length; got shapes \[\(3,\), \(2,\)\]"),
        (([1, 2, 3], 2), 1, "equal length"),
        ((), 1, "one or more arrays"),
        (([1],), 0, "positive integer; got 0"),
        (([1],), 2.5, "positive integer; got 2.5"),
    ],
)
def test_batches_refuse_at_once(arrays, batch_size, message):
    with pytest.raises(ValueError, match=message):
        batches(*arrays, batch_size=batch_size)


@pytest.mark.parametrize(("rows", "expected"), [(5, [[0, 1], [2, 3]]), (4, [[0, 1], [2, 3]]), (1, [])])
def test_drop_last_leaves_out_only_a_short_batch(rows, expected):
    loader = batches(np.arange(rows), batch_size=2, shuffle=False, drop_last=True)
    assert ([x.tolist() for (x,) in loader], len(loader)) == (expected, len(expected))


def test_batches_of_pandas_go_by_position_and_booleans_become_numbers():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"size": np.float32([0.5, 1.5, 2.5]), "is_red": [True, False, True]}, [2, 0, 1])
    x, y = next(iter(batches(frame, pd.Series([7, 8, 9], [1, 2, 0]), batch_size=2, shuffle=False)))
    np.testing.assert_array_equal(x, np.float32([[0.5, 1], [1.5, 0]]), strict=True)
    assert y.tolist() == [7, 8]


def test_batches_do_not_drop_a_mask():
    with pytest.raises(TypeError, match="lose its mask"):
        batches(np.ma.masked_less([1, 2], 2), batch_size=1)
