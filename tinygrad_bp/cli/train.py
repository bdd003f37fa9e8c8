"""`tinygrad-bp train`."""

import re
import shlex
import shutil
import sys
import zlib
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_info

from .. import datasets
from ..files import expanded
from ..training import Examples, History
from .checkpoints import Checkpoint, check_destination
from .recipes import RECIPES, Settings, fit_recipe

BUILT_IN = {"digits": datasets.digits, "mnist": datasets.mnist}
FREE = ("epochs", "threads")  # to change on resuming


def train(
    data: str | None = None, save: Path | None = None, resume: Path | None = None, **overrides: Any
) -> None:
    """Train by a recipe or from a checkpoint, and print each epoch's figures and the test accuracy."""
    earlier = Checkpoint.read(resume) if resume else None
    if earlier:
        _check_continues(earlier, overrides)
    base = earlier.settings if earlier else RECIPES[overrides.get("recipe", "modern")]
    settings = _settings(base, overrides)
    if save:
        check_destination(save, resume)
    if data is None:
        data = earlier.data if earlier else "digits"
    if data in BUILT_IN:
        source = data
        train_set, test_set = BUILT_IN[data]()
    else:
        source = str(expanded(data).absolute())
        train_set, test_set = datasets.mnist(source)
    checksum = _checksum(train_set, test_set)
    if earlier and checksum != earlier.data_checksum:
        raise ValueError(f"{resume} was trained on other data than {data} holds; it read {earlier.data}")

    print(f"training on {data} ({len(train_set[0]):,} images): {_as_options(asdict(settings))}")
    if earlier:
        _announce_resuming(earlier, settings)
    if "threads" in overrides and not any(pool["user_api"] == "blas" for pool in threadpool_info()):
        print(
            "--threads has no effect: this NumPy's matrix library, such as Apple's Accelerate, picks its own"
        )
    latest = resume

    def store(history: History) -> None:
        nonlocal latest
        if save:
            Checkpoint(settings, source, checksum, history.state).write(save)
            latest = save

    def after_epoch(history: History) -> None:
        store(history)
        print(f"epoch {len(history.loss)}/{settings.epochs}: {history.summary()}")

    state = earlier.state if earlier else None
    progress = sys.stderr.isatty()
    try:
        history = fit_recipe(
            settings, train_set, validation=test_set, on_epoch=after_epoch, resume=state, progress=progress
        )
    except KeyboardInterrupt:
        if latest is None:
            raise
        options = _as_options({"resume": latest, "save": save, "epochs": settings.epochs})
        program = "tinygrad-bp"
        if not shutil.which(program):  # run.py starts the command from an environment that is not on PATH
            program = f"{_quoted(sys.executable)} -m tinygrad_bp"
        raise KeyboardInterrupt(f"continue with: {program} train {options}") from None
    if latest != save:  # no epoch was left to run
        store(history)
    print(f"test accuracy: {history.accuracy[-1]:.4f}")


def _settings(base: Settings, overrides: dict[str, Any]) -> Settings:
    settings = replace(base, **overrides)
    if settings.decay_epochs is None or settings.decay_epochs >= settings.epochs:
        return settings
    if "decay_epochs" in overrides:
        raise ValueError(
            f"--decay-epochs {settings.decay_epochs} would leave a learning rate of 0 "
            f"before the {settings.epochs} epochs are done; lower --epochs or raise --decay-epochs"
        )
    return replace(settings, decay_epochs=settings.epochs)


def _check_continues(earlier: Checkpoint, overrides: dict[str, Any]) -> None:
    """Options may repeat the checkpoint's settings, and only `--epochs` and `--threads` may differ."""
    saved = asdict(earlier.settings)
    conflicts = {key: value for key, value in overrides.items() if key not in FREE and value != saved[key]}
    if conflicts:
        raise ValueError(
            f"cannot resume with {_as_options(conflicts)}: only --epochs and --threads can change, "
            f"and the checkpoint was trained with {_as_options(saved)}"
        )
    if overrides.get("epochs", saved["epochs"]) < _epochs_done(earlier):
        raise ValueError(f"--epochs counts from the start, and {_epochs_done(earlier)} are already done")


def _announce_resuming(earlier: Checkpoint, settings: Settings) -> None:
    print(f"resuming after epoch {_epochs_done(earlier)}")
    if settings.decay_epochs != earlier.settings.decay_epochs:
        print(
            f"the learning rate's decay now spans {settings.epochs} epochs and not "
            f"{earlier.settings.decay_epochs}, so the result differs from an unbroken run's"
        )
    if settings.threads != earlier.settings.threads:
        print("another number of threads may round differently from an unbroken run")


def _epochs_done(checkpoint: Checkpoint) -> int:
    return len(checkpoint.state.get("history.loss", []))


def _checksum(*splits: Examples) -> int:
    checksum = 0
    for split in splits:
        for array in split:
            checksum = zlib.crc32(array.ravel(), checksum)
    return checksum


def _as_options(values: dict[str, Any]) -> str:
    words = []
    for name, value in values.items():
        if value is not None:
            words += [f"--{name.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    if sys.platform == "win32":  # cmd.exe knows only double quotes, which no file's name holds there
        return word if re.fullmatch(r"[\w.:/\\-]+", word) else f'"{word}"'
    return shlex.quote(word)
