"""The file behind `--save` and `--resume`: `fit`'s state, and a JSON record of the run."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ..core import Array
from ..files import expanded
from ..serialization import load, save
from .recipes import Settings


@dataclass(frozen=True)
class Checkpoint:
    """A run after some of its epochs."""

    settings: Settings
    data: str  # "digits", "mnist" or an absolute path
    data_checksum: int
    state: dict[str, Array]

    def write(self, path: Path) -> None:
        """Replace `path`, atomically."""
        record = {"settings": asdict(self.settings), "data": self.data, "data_checksum": self.data_checksum}
        save({**self.state, "run": np.frombuffer(json.dumps(record).encode(), np.uint8)}, path)

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """What `write` stored. Any other file raises ValueError."""
        state = load(path)
        try:
            record = json.loads(state.pop("run").tobytes())
            return cls(Settings(**record["settings"]), record["data"], record["data_checksum"], state)
        except (KeyError, TypeError, ValueError):
            raise ValueError(f"{path} is not a checkpoint from `tinygrad-bp train --save`") from None


def check_destination(path: Path, resumed: Path | None) -> None:
    """Refuse, before any training, a `--save` that would fail or would replace anything but this run."""
    path = expanded(path)
    if path.is_dir() or not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise OSError(f"cannot save to {path}: it must be a file in a folder that exists and is writable")
    if path.exists() and path.stat().st_size and not (resumed and path.samefile(expanded(resumed))):
        raise FileExistsError(
            f"cannot save to {path}: it exists. To continue the run in it, add --resume with the same file; "
            "to start again, delete it or choose another name"
        )
