"""What a user sees of a command: its notes if it succeeds, and one line if it fails."""

import ast
import contextlib
import os
import re
import shlex
import signal
import sys
import warnings

import click

FAILED, MISUSED, SHIFTED, INTERRUPTED = 1, 2, 3, 130
_LONGEST_LINE, _MAX_NOTES = 1000, 30


def run(command: click.Command) -> int:
    """Run the command and return its exit status. Warnings are shown only if it succeeds."""
    # SIGTERM is handled like Ctrl-C, so that temporary files are removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            with command.make_context("consensio", sys.argv[1:] or ["--help"]) as context:
                status = command.invoke(context)
        sys.stdout.flush()
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.UsageError as error:
        path = "consensio" if error.ctx is None else error.ctx.command_path
        return _fail(f"{error.format_message()} See `{path} --help`.", MISUSED)
    except KeyboardInterrupt:
        return _fail("Interrupted. Nothing was written.", INTERRUPTED)
    except BrokenPipeError:
        # The pipe's reader has stopped, as `head` does. Python's flush on exit must not fail too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        where = f"{str(error.filename)!r}: " if error.filename else ""
        return _fail(f"{where}{error.strerror or error}", FAILED)
    except Exception as error:
        if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
            return _fail("Interrupted. Nothing was written.", INTERRUPTED)
        return _fail(str(error) or type(error).__name__, FAILED)
    # Each batch of a long file repeats a warning with its own counts, so only the first is kept.
    notes = {re.split(r", \d", text := str(one.message))[0]: text for one in reversed(caught)}
    for note in list(reversed(notes.values()))[:_MAX_NOTES]:
        say(f"note: {_in_options(note)}")
    if len(notes) > _MAX_NOTES:
        say(f"note: There are {len(notes) - _MAX_NOTES} more notes.")
    return status or 0


def say(text: str) -> None:
    from consensio._core.results import printable

    line = printable(" ".join(text.split("\n")))
    click.echo(line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]}…", err=True)


def _fail(message: str, status: int) -> int:
    say(f"error: {_in_options(message)}")
    return status


def _in_options(message: str) -> str:
    """Reword a message to name command-line options in place of Python's arguments."""

    def as_options(found: re.Match[str]) -> str:
        with contextlib.suppress(SyntaxError, ValueError):
            kinds = ast.literal_eval(found[1]).items()
            pairs = (f"{name}={'KIND' if kind is ... else kind}" for name, kind in kinds)
            return " ".join(f"--column {shlex.quote(pair)}" for pair in pairs)
        return found[0]

    message = re.sub(r"columns=(\{.*?(?:\.\.\.|')\})", as_options, message)
    message = message.replace("; check(X) shows", "; `consensio check` shows")
    message = message.replace("Use a regressor", "Give --task regression")
    return re.sub(r"\b(time|subject)=None", r"--\1 none", message)
