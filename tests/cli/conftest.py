import subprocess
import sys

import pytest

from consensio.cli import main


@pytest.fixture(scope="session")
def process():
    """Runs the command as a process of its own."""

    def run(*arguments, **options):
        command = [sys.executable, "-m", "consensio", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """The same in this process, which saves the second that imports take."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["consensio", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(arguments, stop.value.code, *capsys.readouterr())

    return run
