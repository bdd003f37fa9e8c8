"""The file behind `--save` and `--resume`: `fit`'s state, and a JSON record of the run."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from ..core import Array
from ..files import expanded
from ..nn import MLP
from ..random import get_rng_state, repeating
from ..serialization import load, save
from ..training.resuming import part_of
from .recipes import CLASSES, RECIPES, Settings, model_for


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


def load_model(path: str | os.PathLike[str]) -> MLP:
    """The network that `tinygrad-bp train --save` stored, with its activations and its weights."""
    checkpoint = Checkpoint.read(Path(path))
    weights = part_of(checkpoint.state, "model")
    settings, shapes = checkpoint.settings, [array.shape for array in weights.values() if array.ndim == 2]
    # The sizes are checked before the network is built, as a damaged record could ask for any amount.
    if settings.recipe not in RECIPES or sorted(n for n, _ in shapes) != sorted([*settings.hidden, CLASSES]):
        raise ValueError(f"the weights in {path} do not fit the recipe that it records")
    with repeating(get_rng_state()):  # its first weights are not to use up the caller's random numbers
        model = model_for(settings, pixels=weights["0.weight"].shape[1])
    model.load_state_dict(weights)
    return model.eval()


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
