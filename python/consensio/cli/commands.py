"""The commands and their options."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from consensio._consensio_native import __version__
from consensio.cli.terminal import SHIFTED

_Command = TypeVar("_Command", bound=Callable[..., Any])
_LOSSES = ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie"]
_FRACTION = click.FloatRange(0, 1, min_open=True, max_open=True)


def _example(arguments: str) -> str:
    return f"\b\nExample:\n  consensio {arguments}"


def _reads_a_table(function: _Command) -> _Command:
    options = [
        click.option("--sheet", metavar="NAME", help="By default, the first with the header."),
        click.option("--encoding", default="utf-8", show_default=True, metavar="NAME"),
        click.option("--separator", metavar="CHAR", help="Between cells, if it is not found."),
        click.option("--decimal", type=click.Choice(".,"), help="The decimal mark in text."),
        click.option("--date-format", metavar="FORMAT", help="Of dates in text, as %d/%m/%Y."),
        click.option("--threads", type=click.IntRange(1), help="By default, one for each core."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def _reading(options: dict[str, Any]) -> Any:
    """Remove the options of `_reads_a_table` from `options`, and return them as a `Reading`."""
    from threadpoolctl import threadpool_limits

    from consensio.cli.reading import Reading

    reading = Reading(**{name: options.pop(name) for name in Reading._fields})
    click.get_current_context().with_resource(threadpool_limits(reading.threads))
    return reading


@click.group(
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="""\b
Examples:
  consensio fit sales.xlsx --target price --output model.safetensors
  consensio predict model.safetensors new.csv --keep listing --output priced.csv
  consensio check model.safetensors new.csv
  consensio report model.safetensors test.csv --output model.html
  consensio export model.safetensors --output model.onnx""",
)
@click.version_option(__version__)
def command() -> None:
    """Predict one column of a table from the others.

    A table is a CSV, TSV, JSON lines or Parquet file, or a workbook. Text may be compressed, and -
    stands for CSV on a pipe.
    """


@command.command(epilog=_example("fit sales.xlsx --target price --output model.safetensors"))
@click.argument("file")
@click.option("--target", required=True, metavar="NAME", help="The column to predict.")
@click.option("--output", "-o", required=True, metavar="MODEL", help="The file to write.")
@click.option("--task", type=click.Choice(["regression", "classification"]))
@click.option("--time", metavar="NAME", help="The date that orders the rows, or none.")
@click.option("--subject", metavar="NAME", help="Whose rows they are, or none.")
@click.option("--groups", metavar="NAME", help="Rows that validation must keep together.")
@click.option("--weights", metavar="NAME", help="How much each row counts.")
@click.option("--drop", multiple=True, metavar="NAME", help="Leave a column out. Repeatable.")
@click.option(
    "--column",
    "kinds",
    multiple=True,
    metavar="NAME=KIND",
    help="Read a column as number, category, text, tags or date. Repeatable.",
)
@click.option("--loss", type=click.Choice(_LOSSES), help="For values.")
@click.option("--quantile", type=_FRACTION, help="The level of the quantile loss.")
@click.option("--decision", metavar="SCORE", help="For two classes: f1, balanced_accuracy, ...")
@click.option(
    "--cost",
    "costs",
    type=(str, str, float),
    multiple=True,
    metavar="TRUE PREDICTED COST",
    help="The cost of one mistake. Others cost 1. Repeatable.",
)
@click.option("--effort", type=click.IntRange(1), default=1, help="How many fits to average.")
@click.option("--time-limit", type=float, metavar="SECONDS", help="Results then vary by run.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@_reads_a_table
def fit(file: str, output: str, **options: Any) -> None:
    """Fit the default model to FILE, and save it."""
    from consensio.cli.fitting import Request, fit_file

    reading = _reading(options)
    fit_file(file, output, reading, Request(**options))


@command.command(
    epilog=_example("predict model.safetensors new.csv --keep listing --output priced.csv")
)
@click.argument("model")
@click.argument("file")
@click.option("--output", "-o", default="-", metavar="FILE", help="By default, standard output.")
@click.option("--keep", multiple=True, metavar="NAME", help="Copy a column. Repeatable.")
@click.option(
    "--interval",
    type=_FRACTION,
    metavar="COVERAGE",
    help="Add bounds, or for classes a set, that hold this often, such as 0.9.",
)
@click.option(
    "--reasons", type=click.IntRange(0), default=0, help="Add this many of the top reasons."
)
@_reads_a_table
def predict(model: str, file: str, output: str, **options: Any) -> None:
    """Write a prediction for each row of FILE, in order."""
    from consensio.cli.predicting import predict_file

    reading = _reading(options)
    predict_file(model, file, output, reading, **options)


@command.command(epilog=_example("check model.safetensors new.csv"))
@click.argument("model")
@click.argument("file")
@_reads_a_table
def check(model: str, file: str, **options: Any) -> int:
    """Compare the columns of FILE with those of fit.

    The exit status is 3 if any has shifted.
    """
    from consensio.cli.predicting import check_file

    return SHIFTED if check_file(model, file, _reading(options)) else 0


@command.command(epilog=_example("report model.safetensors test.csv --output model.html"))
@click.argument("model")
@click.argument("file", required=False)
@click.option("--output", "-o", required=True, metavar="PAGE", help="The HTML file to write.")
@_reads_a_table
def report(model: str, file: str | None, output: str, **options: Any) -> None:
    """Describe a model on one page.

    FILE has rows that the model has not seen. With their targets, the page has its real scores.
    """
    from consensio.cli.predicting import report_file

    report_file(model, file, output, _reading(options))


@command.command(epilog=_example("export model.safetensors --output model.onnx"))
@click.argument("model")
@click.option("--output", "-o", required=True, metavar="FILE", help="The ONNX file to write.")
@click.option(
    "--quantile", "quantiles", type=_FRACTION, multiple=True, help="Give it too. Repeatable."
)
def export(model: str, output: str, quantiles: tuple[float, ...]) -> None:
    """Convert a model to ONNX, for other runtimes."""
    from consensio.cli.predicting import export_model

    export_model(model, output, quantiles)
