"""Finding, reading and checking MNIST files, in the layouts in which people have them."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

RawSplit = tuple[NDArray[Any], NDArray[Any]]  # images and labels, as stored

IDX_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
NPZ_KEYS = ("x_train", "y_train", "x_test", "y_test")


def read_mnist(path: Path) -> tuple[RawSplit, RawSplit]:
    """The training and test sets at `path`: a folder of IDX files, or an .npz file or its folder."""
    if not path.exists():
        raise FileNotFoundError(f"cannot read MNIST: {path} does not exist")
    files = _find_files(path) if path.is_dir() else [path]
    if len(files) == 1:
        arrays, sources = _read_npz(files[0]), [f"{key} in {files[0]}" for key in NPZ_KEYS]
    else:
        arrays, sources = [_read_idx(file) for file in files], [str(file) for file in files]
    train, test = (arrays[0], arrays[1]), (arrays[2], arrays[3])
    _check(train, *sources[:2])
    _check(test, *sources[2:])
    return train, test


def _find_files(root: Path) -> list[Path]:
    """The four IDX files under `root`, or else its one mnist.npz."""
    # A set comes whole from one folder, so that two data sets are never mixed.
    folders = [root, root / "raw", root / "MNIST" / "raw"]
    folder = max(folders, key=lambda each: len(_idx_files_in(each)))
    found = _idx_files_in(folder)
    missing = [name for name in IDX_NAMES if name not in found]
    if not missing:
        return list(found.values())
    if (root / "mnist.npz").is_file():
        return [root / "mnist.npz"]
    raise FileNotFoundError(
        f"cannot read MNIST: {folder} lacks {', '.join(missing)} (gzipped or not), and there is no mnist.npz"
    )


def _idx_files_in(folder: Path) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for name in IDX_NAMES:
        for suffix in ("", ".gz"):  # where there are both, the unpacked file is the faster
            for spelling in (name, name.replace("-idx", ".idx")):
                if (file := folder / (spelling + suffix)).is_file():
                    found.setdefault(name, file)
    return found


def _read_idx(file: Path) -> NDArray[np.uint8]:
    """An IDX file is the bytes 0, 0, 8, the rank, each axis's length as a big-endian uint32, then data."""
    content = file.read_bytes()
    if content.startswith(b"\x1f\x8b"):  # not by its name: browsers unpack a download yet keep the .gz
        try:
            content = gzip.decompress(content)
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{file} is truncated or damaged: {error}") from None
    if not b"\0\0\x08".startswith(content[:3]):
        raise ValueError(f"{file} is not an IDX file of bytes: it starts with {content[:16]!r}")
    try:
        (rank,) = struct.unpack_from("B", content, 3)
        shape = struct.unpack_from(f">{rank}I", content, 4)
    except struct.error:
        raise ValueError(f"{file} is truncated: it ends inside its header") from None
    data = np.frombuffer(content, dtype=np.uint8)[4 + 4 * rank :]
    if len(data) != math.prod(shape):
        raise ValueError(
            f"{file} is truncated or damaged: its header promises shape {shape}, "
            f"which is {math.prod(shape):,} bytes, but it holds {len(data):,}"
        )
    return data.reshape(shape)


def _read_npz(file: Path) -> list[NDArray[Any]]:
    with file.open("rb") as stream:
        if not b"PK".startswith(stream.read(2)):  # as every zip file starts
            raise ValueError(
                f"cannot read {file}: the data must be MNIST's images, in an .npz file as Keras has them or "
                "in IDX files; for those, give the folder that holds all four. For other data, use tb.fit"
            )
        try:
            archive = np.lib.npyio.NpzFile(stream, allow_pickle=False)
            return [archive[key] for key in NPZ_KEYS]
        except KeyError:
            raise ValueError(f"{file} must hold {', '.join(NPZ_KEYS)}, but holds {archive.files}") from None
        except Exception as error:  # damage surfaces as anything from TokenError to MemoryError
            raise ValueError(f"{file} is truncated or damaged: {error}") from None


def _check(split: RawSplit, image_source: str, label_source: str) -> None:
    images, labels = split
    if images.shape[1:] not in [(28, 28), (28, 28, 1), (784,)] or len(images) == 0:
        raise ValueError(f"{image_source} must hold 28x28 images, but has shape {images.shape}")
    if labels.ndim != 1:
        raise ValueError(f"{label_source} must hold one label for each image, but has shape {labels.shape}")
    if len(images) != len(labels):
        raise ValueError(
            f"{image_source} has {len(images):,} images, but {label_source} has {len(labels):,} labels"
        )
    for array, source, largest in [(images, image_source, 255), (labels, label_source, 9)]:
        # Floats may have been scaled already, and scaling them again would go unnoticed.
        if array.dtype.kind not in "iu":
            raise ValueError(f"{source} must hold integers from 0 to {largest}, but holds {array.dtype}")
        if array.min() < 0 or array.max() > largest:
            raise ValueError(f"{source} must lie in 0..{largest}, but spans {array.min()}..{array.max()}")
