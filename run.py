"""Set up a virtual environment in `.venv`, then run the demo, the tests or the notebooks.

python run.py demo | train | test | notebooks [options of that command]
"""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")

# The extras that each command needs, and the module that it runs. All of them draw, if they can.
COMMANDS = {
    "demo": ([], ["tinygrad_bp", "demo"]),
    "train": ([], ["tinygrad_bp", "train"]),
    "test": (["testing", "dev"], ["pytest", "--numprocesses=auto", "--maxprocesses=4"]),
    "notebooks": (["testing", "notebooks"], ["jupyterlab", f"--notebook-dir={ROOT / 'notebooks'}"]),
}


def pip_install(*arguments: str) -> bool:
    return subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", *arguments], cwd=ROOT) == 0


def install(extras: list[str]) -> None:
    """Install the package with some extras, unless that was done here for this very pyproject.toml."""
    import tomllib  # only after the check of Python's version

    project = (ROOT / "pyproject.toml").read_bytes()
    stamp, wanted = VENV / "-".join(["installed", *extras]), str(ROOT).encode() + project
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Setting up {VENV} ...", file=sys.stderr)
    venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    # `draw` and `fast` have no wheels for some systems, such as musl, so they are installed apart.
    optional = tomllib.loads(project.decode())["project"]["optional-dependencies"]
    needed = [name for extra in extras for name in optional[extra] if not name.startswith("tinygrad_bp[")]
    if not pip_install("--editable", ".", *needed):
        sys.exit("The installation failed; pip's message above says why.")
    if not pip_install("--only-binary=:all:", *optional["draw"]):
        print("Going on without pygraphviz. To render pictures, put Graphviz's dot on PATH.", file=sys.stderr)
    if not pip_install("--only-binary=:all:", *optional["fast"]):
        print("Going on without llvmlite, so tb.jit will generate NumPy code.", file=sys.stderr)
    stamp.write_bytes(wanted)


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can check)
        sys.exit("tinygrad_bp needs Python 3.11 or newer.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    extras, module = COMMANDS[sys.argv[1]]
    install(extras)
    # Ctrl-C reaches the child too, which decides when to stop. Not SIG_IGN, which it would inherit.
    signal.signal(signal.SIGINT, lambda number, frame: None)
    status = subprocess.call([PYTHON, "-m", *module, *sys.argv[2:]], cwd=ROOT if "dev" in extras else None)
    return status if status >= 0 else 128 - status  # as a shell reports a signal


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
