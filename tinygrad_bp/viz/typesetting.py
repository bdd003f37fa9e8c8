"""Lines of mathematics, written in Unicode, as Markdown, HTML and TeX. None of them holds a user's text."""

import re
import unicodedata
from typing import NamedTuple

BLANK = "…………"

_SUBSCRIPT = re.compile("[₀-₉]+(?:,[₀-₉]+)*")
_IN_TEX = {
    BLANK: r"\rule[-0.3ex]{7em}{0.4pt}", ", ": r",\allowbreak\quad ", " ": r"\,", "−": "-",
    "×": r"\times ", "²": "^2", "½": r"\frac{1}{2}", "′": "'", "δ": r"\delta ", "η": r"\eta ",
    "∂": r"\partial ", "Σ": r"\sum ", "∞": r"\infty ",
}  # fmt: skip


class Section(NamedTuple):
    title: str
    note: str
    rows: list[str]


def as_markdown(title: str, sections: list[Section]) -> str:
    blocks = [f"# {title}"]
    for section in sections:
        blocks += [f"## {section.title}", section.note, "\n".join(f"- {row}" for row in section.rows)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def as_html(title: str, sections: list[Section]) -> str:
    parts = [f"<h3>{title}</h3>"]
    for section in sections:
        parts.append(f"<h4>{section.title}</h4>")
        if section.note:
            parts.append(f"<p>{section.note}</p>")
        for row in section.rows:
            text = _SUBSCRIPT.sub(lambda found: f"<sub>{_plain(found[0])}</sub>", row)
            parts.append(f'<p style="margin: 0.4em 0 0.4em 3em; text-indent: -2em">{text}</p>')
    return "\n".join(["<div>", *parts, "</div>"])


def as_page(title: str, sections: list[Section]) -> str:
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<body style="max-width: 60em; margin: auto; padding: 1em; font: 17px/1.5 Georgia, serif">
{as_html(title, sections)}
</body>
</html>
"""


def as_tex(title: str, sections: list[Section]) -> str:
    lines = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\setlength{\parindent}{0pt}",
        r"\setlength{\parskip}{1ex}",
        r"\newcommand{\step}[1]{\hangindent=2em $#1$\par}",  # inline, so that TeX breaks a long line
        r"\begin{document}",
        r"\raggedright",
        rf"\section*{{{title}}}",
    ]
    for section in sections:
        lines += [rf"\subsection*{{{section.title}}}", section.note, ""]
        lines += [rf"\step{{{_tex(row)}}}" for row in section.rows]
    return "\n".join([*lines, r"\end{document}", ""])


def _plain(subscript: str) -> str:
    return unicodedata.normalize("NFKC", subscript)


def _tex(row: str) -> str:
    row = re.sub(r"net|exp|ln|tanh|max|step|loss|NaN", r"\\mathrm{\g<0>}", row)
    row = re.sub(r"(?<=\d)e(−?\d+)", r"{\\cdot}10^{\1}", row)
    row = re.sub(" ([=+−×/]) ", r"\1", row).replace("(0, ", "(0,").replace("(y, ", "(y,")  # TeX spaces these
    row = _SUBSCRIPT.sub(lambda found: f"_{{{_plain(found[0])}}}", row)
    return re.sub("|".join(_IN_TEX), lambda found: _IN_TEX[found[0]], row)
