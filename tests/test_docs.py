"""The manual's examples run, its links lead somewhere, and every public name is documented."""

import inspect
import re
import sys
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

import pytest

import tinygrad_bp as tb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch):
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)
    script = tmp_path / "page.py"
    source = "\n".join(block for block in blocks if find_spec("torch") or "import torch" not in block)
    script.write_text(source, encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", ModuleType("page"))
    exec(compile(source, str(script), "exec"), vars(sys.modules["page"]))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+\.\w+)[^)]*\)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_public_names_have_docstrings():
    modules = [tb, tb.nn, tb.nn.functional, tb.optim, tb.datasets, tb.testing]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    members = [
        member
        for kind in public
        if isinstance(kind, type)
        for name, member in inspect.getmembers(
            kind, lambda member: callable(member) or type(member) is property
        )
        if not name.startswith("_") and name != "forward"
    ]
    assert [item for item in public + members if not item.__doc__] == []
