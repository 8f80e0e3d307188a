"""The command line. Nothing heavy is imported until a command runs, so that help is quick."""

import importlib.util
import sys

_EXTRA = ("click", "duckdb", "fastexcel", "pyarrow")


def main() -> None:
    if absent := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        sys.exit(
            f"error: The command line needs the extra consensio[cli], for {', '.join(absent)}. "
            'Run `pip install ".[cli]"` in a checkout of consensio.'
        )
    from consensio.cli.commands import command
    from consensio.cli.terminal import run

    sys.exit(run(command))
