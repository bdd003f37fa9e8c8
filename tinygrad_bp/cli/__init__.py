"""The `tinygrad-bp` command: its options, and errors in one line."""

import argparse
import io
import math
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .. import __version__
from ..nn.mlp import INITS
from .demo import demo
from .recipes import RECIPES
from .train import train


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # a path may hold any letter
    options = vars(_parser().parse_args(argv))
    command = options.pop("command")
    if "hidden" in options:  # given as 256 128 or as 256,128
        options["hidden"] = [size for sizes in options["hidden"] for size in sizes]
    try:
        command(**options)
    except KeyboardInterrupt as interrupt:
        print("\ninterrupted", *interrupt.args, sep="; ", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader has left, as `head` does; keep Python from flushing again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError, FloatingPointError, MemoryError) as error:
        print(f"tinygrad-bp: error: {error}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tinygrad-bp", description="A small autograd framework on NumPy.")
    parser.add_argument("--version", action="version", version=__version__)
    parser.set_defaults(command=parser.print_help)
    commands = parser.add_subparsers(title="commands")

    about = "Check the engine against the hand-derived deltas, draw it, and learn the built-in digits."
    commands.add_parser("demo", help=about, description=about).set_defaults(command=demo)

    about = "Train a network on handwritten digits."
    # An option that is left out stays out, so that `--resume` can tell it from one that is given.
    trainer = commands.add_parser("train", help=about, description=about, argument_default=argparse.SUPPRESS)
    trainer.set_defaults(command=train)
    add, count = trainer.add_argument, _integer(least=1)
    add("--data", metavar="digits|mnist|PATH", help="digits (default) is built in; mnist downloads once")
    add("--recipe", choices=RECIPES, help="modern (default): ReLU and Adam; textbook: sigmoids and SGD")
    add("--save", type=Path, metavar="FILE", help="write a checkpoint after each epoch, for tb.load_model")
    add("--resume", type=Path, metavar="FILE", help="continue from a checkpoint, with its settings")
    add("--threads", type=count, metavar="N", help="to compute with (default: 1, best on a busy machine)")

    add = trainer.add_argument_group("overrides of the recipe (defaults: modern; textbook)").add_argument
    add("--epochs", type=count, metavar="N", help="in all, counting resumed ones (10; 100)")
    add("--hidden", type=_sizes, nargs="+", metavar="N", help="hidden layers' sizes (256 128; 100 100 100)")
    add("--lr", type=_rate, help="learning rate (0.002; 0.005)")
    add("--decay-epochs", type=count, metavar="N", help="of cosine decay (10, or --epochs if more; none)")
    add("--batch-size", type=count, metavar="N", help="(128; 100)")
    add("--init", choices=INITS, help="initial weights (he; glorot4)")
    add("--seed", type=_integer(least=0), metavar="N", help="(0)")
    return parser


def _integer(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"must be a whole number of at least {least}, not {text!r}")
        return int(text)

    return integer


def _sizes(text: str) -> list[int]:
    return [_integer(least=1)(size) for size in text.rstrip(",").split(",")]


def _rate(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"must be a number above 0, not {text!r}")
