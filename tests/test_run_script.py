"""run.py, with stand-ins for pip and for the command that it starts."""

import os
import runpy
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parent.parent / "run.py"

SLOW_TO_STOP = """
import time
try:
    print("ready", flush=True)
    time.sleep(60)
except KeyboardInterrupt:
    time.sleep(0.5)
    print("cleaned up")
    raise SystemExit(7)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_lets_the_child_finish_its_clean_up(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_TO_STOP)
    program = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
main = runpy.run_path({str(SCRIPT)!r})["main"]
main.__globals__.update(install=lambda extras: None, PYTHON=sys.executable)
main.__globals__["COMMANDS"]["demo"] = [], ["slow"]
sys.exit(main())
"""
    command = [sys.executable, "-c", program, "demo"]
    with subprocess.Popen(
        command, cwd=tmp_path, stdout=subprocess.PIPE, text=True, process_group=0
    ) as process:
        assert process.stdout.readline() == "ready\n"
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.stdout.read() == "cleaned up\n"
    assert process.returncode == 7


@pytest.mark.parametrize("command", ["demo", "test", "notebooks"])
def test_setting_up_goes_on_where_pygraphviz_has_no_wheel(command, tmp_path, monkeypatch, capsys):
    script, installed = runpy.run_path(str(SCRIPT)), []

    def pip(arguments, cwd):
        if any("pygraphviz" in word or "draw" in word for word in arguments[1:]):
            return 1
        installed.extend(arguments[1:])
        return 0

    monkeypatch.setitem(script["install"].__globals__, "VENV", tmp_path)
    monkeypatch.setattr(venv, "create", lambda *args, **options: None)
    monkeypatch.setattr(subprocess, "call", pip)
    script["install"](script["COMMANDS"][command][0])
    assert "without pygraphviz" in capsys.readouterr().err
    assert "--editable" in installed and any(word.startswith("llvmlite") for word in installed)
    assert any(word.startswith("hypothesis") for word in installed) == (command != "demo")
