"""Saving and loading named arrays as safetensors files, which hold data and never code."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .core import Tensor
from .files import expanded, write_atomically

FORMAT_VERSION = 1
VERSION_KEY = "tinygrad_bp_format"

# safetensors' name for each dtype that it shares with NumPy. Its files are little-endian.
DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}


def save(state: Mapping[str, ArrayLike | Tensor], path: str | os.PathLike[str]) -> None:
    """Write a flat mapping of names to arrays, tensors or numbers, such as `model.state_dict()`.

    The file is in safetensors format, so PyTorch reads it with `safetensors.torch.load_file`.
    Saving is atomic: after a full disk or a kill, an earlier file at `path` is still whole.
    The next save to `path` deletes the temporary file that a kill leaves.
    """
    import safetensors.numpy  # slow to import

    if not isinstance(state, Mapping):
        raise TypeError(
            f"save(state, path) takes a mapping first, such as model.state_dict(); got {type(state).__name__}"
        )
    arrays = {key: _storable(key, value) for key, value in state.items()}
    content = safetensors.numpy.save(arrays, metadata={VERSION_KEY: str(FORMAT_VERSION)})
    try:
        write_atomically(content, Path(os.path.realpath(expanded(path))))
    except OSError as error:  # name the user's file, not the temporary one
        raise OSError(error.errno, f"cannot save: {error.strerror}", os.fspath(path)) from None


def load(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Read a file from `save`, or any safetensors file, as writable ndarrays sorted by name.

    Numbers come back as 0-d arrays. bfloat16, which NumPy lacks, becomes float32, exactly.
    A truncated or foreign file, or one in a newer release's format, raises ValueError.
    """
    import safetensors  # slow to import

    path = expanded(path)
    with path.open("rb") as file:
        try:
            with safetensors.safe_open(path, framework="np") as header:
                _check_version(header.metadata() or {}, path)
            entries = dict(safetensors.deserialize(file.read()))  # type: ignore[no-untyped-call]
        except safetensors.SafetensorError as error:
            file.seek(0)
            raise ValueError(f"cannot load {path}: {_diagnosis(file.read(16), error)}") from None
    return {key: _decoded(key, entries[key], path) for key in sorted(entries)}


def has_mask(data: object) -> bool:
    """Whether `data` is a masked array or a list of them, whose masks `np.asarray` would drop."""
    parts = data if isinstance(data, list | tuple) else [data]
    return any(isinstance(part, np.ma.MaskedArray) for part in parts)


def _storable(key: str, value: ArrayLike | Tensor) -> NDArray[Any]:
    if not isinstance(key, str) or key == "__metadata__":
        raise TypeError(f"cannot save the key {key!r}: keys must be strings, other than '__metadata__'")
    if isinstance(value, Mapping):
        raise TypeError(f"cannot save {key!r}: the state must be flat, with keys such as '{key}.weight'")
    if has_mask(value):
        raise TypeError(
            f"cannot save {key!r}: a masked array would lose its mask; "
            "save `array.data` and `np.ma.getmaskarray(array)` under two keys"
        )
    try:
        array = np.asarray(value.numpy() if isinstance(value, Tensor) else value)
    except ValueError as error:
        raise ValueError(f"cannot save {key!r}: {error}") from None
    dtype = array.dtype.newbyteorder("<")
    if dtype not in DTYPES.values():
        raise TypeError(
            f"cannot save {key!r}: it is a {type(value).__name__} of dtype {array.dtype}, "
            "and only booleans, integers and floats of up to 64 bits can be stored"
        )
    # safetensors copies raw memory and ignores strides, so a transposed array would be scrambled.
    return np.asarray(array, dtype=dtype, order="C")


def _check_version(metadata: Mapping[str, str], path: Path) -> None:
    version = metadata.get(VERSION_KEY, "1")  # other programs' files have none
    if not version.isdecimal() or int(version) > FORMAT_VERSION:
        raise ValueError(
            f"cannot load {path}: it has format version {version}, and this release reads up to "
            f"version {FORMAT_VERSION}; upgrade tinygrad_bp"
        )


def _diagnosis(first_bytes: bytes, error: Exception) -> str:
    if first_bytes[8:10] == b'{"':  # safetensors: eight bytes of length, then JSON
        return f"the file is truncated or damaged ({error})"
    if first_bytes.startswith((b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
        return (
            "it is a zip or pickle file, as torch.save writes, and unpickling can run code. Convert it "
            "with PyTorch: safetensors.torch.save_file(torch.load(path, weights_only=True), new_path). "
            "If it is an .npz file, use np.load"
        )
    return f"it is truncated or not a safetensors file ({error})"


def _decoded(key: str, entry: Mapping[str, Any], path: Path) -> NDArray[Any]:
    if entry["dtype"] == "BF16":  # the upper half of a float32
        flat = (np.frombuffer(entry["data"], dtype="<u2").astype(np.uint32) << 16).view(np.float32)
    elif entry["dtype"] in DTYPES:
        flat = np.frombuffer(entry["data"], dtype=DTYPES[entry["dtype"]])
    else:
        raise ValueError(
            f"cannot load {path}: {key!r} has the unsupported dtype {entry['dtype']}; save it as float32"
        )
    return flat.reshape(entry["shape"])
