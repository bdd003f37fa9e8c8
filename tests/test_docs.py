"""The manual's examples print what it shows, its links lead somewhere, and public names are documented."""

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


# Code, and perhaps what it prints: a text block that follows with only prose between, and no heading.
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:((?:(?!#|```)[^\n]*\n)*)```text\n(.*?)^```)?", re.S | re.M)


def without_rounding_errors(text):
    return re.sub(r"± \S+", "±", text).rstrip()


def check_examples(text, folder, capsys):
    """Run a page's examples in turn. After the word "ends:", a page shows only the output's last part."""
    for number, (code, prose, shown) in enumerate(EXAMPLE.findall(text)):
        if "import torch" in code and not find_spec("torch"):
            continue
        script = (
            folder / str(number) / "example.py"
        )  # a real file, as `explain` and errors quote their source
        script.parent.mkdir()
        script.write_text(code, encoding="utf-8")
        exec(compile(code, str(script), "exec"), vars(sys.modules["page"]))
        printed = without_rounding_errors(capsys.readouterr().out.replace(str(script), script.name))
        if shown := without_rounding_errors(shown):
            assert (printed[-len(shown) :] if prose.rstrip().endswith("ends:") else printed) == shown


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", ModuleType("page"))
    return lambda text: check_examples(text, tmp_path, capsys)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_print_what_the_page_shows(page, check):
    check(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("code", "prose"), [("print(12)", ""), ("pass", ""), ("print(2, 3)", "It ends:\n\n")]
)
def test_wrong_output_on_a_page_is_noticed(code, prose, check):
    with pytest.raises(AssertionError):
        check(f"```python\n{code}\n```\n\n{prose}```text\n2\n```\n")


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
