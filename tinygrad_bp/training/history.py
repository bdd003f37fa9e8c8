"""What `fit` returns."""

from dataclasses import dataclass, field
from os import PathLike
from typing import TYPE_CHECKING

from ..core import Array
from ..files import expanded

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass
class History:
    """The lists have one entry for each epoch so far, if the figure is measured."""

    loss: list[float] = field(default_factory=list)  # the mean over the epoch's steps, weighted by rows
    accuracy: list[float] = field(default_factory=list)  # of a classifier, on the validation set
    validation_loss: list[float] = field(default_factory=list)
    state: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)  # for `resume`

    def curves(self) -> dict[str, list[float]]:
        """The lists by name."""
        return {"loss": self.loss, "validation_loss": self.validation_loss, "accuracy": self.accuracy}

    def summary(self) -> str:
        """The latest epoch's figures, as text."""
        parts = [f"loss {value:.4g}" for value in self.loss[-1:]]
        parts += [f"validation loss {value:.4g}" for value in self.validation_loss[-1:]]
        parts += [f"accuracy {value:.4f}" for value in self.accuracy[-1:]]
        return ", ".join(parts)

    def plot(self, path: str | PathLike[str] | None = None) -> "list[Axes]":
        """Plot the losses and any accuracy by epoch, save that if given a `path`, and return the axes."""
        if not self.loss:
            raise ValueError("there is nothing to plot before the first epoch")
        try:
            import matplotlib.pyplot as plt
        except ImportError:
            raise ImportError("plotting a history needs Matplotlib: pip install matplotlib") from None
        panels = {"loss": {"training": self.loss, "validation": self.validation_loss}}
        if self.accuracy:
            panels["validation accuracy"] = {"validation": self.accuracy}
        size = 4.5 * len(panels), 3
        figure, grid = plt.subplots(1, len(panels), figsize=size, layout="constrained", squeeze=False)
        for axes, (title, curves) in zip(grid[0], panels.items()):
            for label, values in curves.items():
                # A resumed run may have gained its validation set late.
                if epochs := range(len(self.loss) - len(values) + 1, len(self.loss) + 1):
                    axes.plot(epochs, values, marker=".", label=label)
            if len(axes.lines) > 1:
                axes.legend()
            axes.set(title=title, xlabel="epoch")
            axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        if path is not None:
            figure.savefig(expanded(path))
            plt.close(figure)
        return list(grid[0])
