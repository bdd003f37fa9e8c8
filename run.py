"""Set up a virtual environment in `.venv`, then run the demo, the tests or the notebooks.

python run.py demo | train | test | notebooks [options of that command]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# The extra that each command needs, and the module that it runs.
COMMANDS = {
    "demo": ("draw", ["tinygrad_bp", "demo"]),
    "train": ("draw", ["tinygrad_bp", "train"]),
    "test": ("dev", ["pytest", "--numprocesses=auto", "--maxprocesses=4"]),
    "notebooks": ("notebooks", ["jupyterlab", f"--notebook-dir={ROOT / 'notebooks'}"]),
}


def install(extra: str) -> None:
    """Install the package with an extra, unless that was done here for this very pyproject.toml."""
    stamp = VENV / f"installed-{extra}"
    wanted = str(ROOT).encode() + (ROOT / "pyproject.toml").read_bytes()
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Setting up {VENV} ...", file=sys.stderr)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]"], cwd=ROOT):
        sys.exit("The installation failed; pip's message above says why.")
    stamp.write_bytes(wanted)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit("tinygrad_bp needs Python 3.11 or newer.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    extra, module = COMMANDS[sys.argv[1]]
    install(extra)
    return subprocess.call([PYTHON, "-m", *module, *sys.argv[2:]], cwd=ROOT if extra == "dev" else None)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
