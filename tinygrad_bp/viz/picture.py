"""`Picture`: DOT text that can be rendered, saved and shown in a notebook."""

import shutil
from base64 import b64encode
from os import PathLike
from pathlib import Path

import graphviz

from ..files import expanded


class GraphvizMissing(RuntimeError):
    """There is neither a `dot` program nor pygraphviz. The message names both fixes."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]  # IPython shows this in place of a traceback


class Document:
    """Something that can be saved in several formats."""

    _suffixes: tuple[str, ...]

    def save(self, path: str | PathLike[str]) -> Path:
        """Write the format that the suffix names, and return the path."""
        path = expanded(path)
        if path.suffix.lower() not in self._suffixes:
            raise ValueError(f"cannot save {path.name!r}: the name must end in {', '.join(self._suffixes)}")
        path.write_bytes(self._render(path.suffix.lower()[1:]))
        return path

    def _render(self, format: str) -> bytes:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: .save(path) writes {', '.join(self._suffixes)}>"


class Picture(Document):
    """A drawing. It displays in Jupyter as the last line of a cell, and saves as .svg, .png, .pdf or .dot."""

    _suffixes: tuple[str, ...] = (".svg", ".png", ".pdf", ".dot")

    def __init__(self, graph: graphviz.Digraph) -> None:
        self._graph = graph

    @property
    def dot(self) -> str:
        """The DOT text, which needs no Graphviz."""
        return str(self._graph.source)

    def _render(self, format: str) -> bytes:
        return self.dot.encode() if format == "dot" else self._graph_as(format)

    def _graph_as(self, format: str, dpi: int = 144) -> bytes:  # sharp on a projector
        graph = self._graph.copy()
        if format == "png":
            graph.graph_attr["dpi"] = str(dpi)
        if shutil.which("dot"):
            return bytes(graph.pipe(format=format))
        try:
            import pygraphviz
        except ImportError:
            raise GraphvizMissing(
                'Rendering a picture needs Graphviz. Either run `pip install "pygraphviz>=2"` (the `draw` '
                "extra), or install Graphviz so that `dot` is on PATH, as with `apt install graphviz` or "
                "`brew install graphviz`. Saving as .dot works without either."
            ) from None
        return bytes(pygraphviz.AGraph(string=graph.source).draw(format=format, prog="dot"))

    def _for_notebook(self) -> dict[str, str]:
        svg = self._render("svg")  # JupyterLab shrinks it to the cell's width only inside HTML
        return {"text/html": image_tag(svg), "image/svg+xml": svg.decode()}

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        try:
            # The PNG is for viewers that show neither HTML nor SVG.
            return self._for_notebook() | {"image/png": b64encode(self._graph_as("png", dpi=72)).decode()}
        except GraphvizMissing as error:
            return {"text/plain": str(error)}


def image_tag(svg: bytes) -> str:
    source = f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
    return f'<img alt="A drawing by tinygrad_bp" style="max-width: 100%" src="{source}">'
