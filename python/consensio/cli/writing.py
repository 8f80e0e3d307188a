"""Writing output that appears whole or not at all, and that holds no spreadsheet formula."""

import contextlib
import itertools
import os
import shutil
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from consensio._core.files import regular_file_status, replacing
from consensio.cli.reading import (
    COMPRESSED,
    JSON_LINES,
    PARQUET,
    WORKBOOKS,
    connect,
    is_text,
    suffixes,
)

_FORMULA = r"^[\s\p{Z}]*[-=+@]"
_NUMBER = r"^ *[-+](\d+([.,]\d+)*\.?|[.,]\d+)([eE][-+]?\d+)?%? *$"


def check_output(path: str, inputs: Sequence[str]) -> None:
    """Check, before the long work, that the file can be written and is not one of the inputs."""
    if path == "-":
        return
    if suffixes(path)[0] in WORKBOOKS:
        raise ValueError("Workbooks are not written. Name a .csv file, which spreadsheets open.")
    if not os.access(folder := Path(path).resolve().parent, os.W_OK):
        raise ValueError(f"Cannot write in {str(folder)!r}. Create it, or give another --output.")
    with contextlib.suppress(FileNotFoundError):
        status = regular_file_status(path)
        if any(os.path.samestat(status, os.stat(0 if one == "-" else one)) for one in inputs):
            raise ValueError(f"{path!r} is an input, and would be lost. Give another --output.")


@contextlib.contextmanager
def writing(path: str) -> Iterator[Path]:
    """Yield a temporary file to write to. Even standard output gets it only when complete."""
    if path != "-":
        with replacing(path) as draft:
            yield draft
        return
    with tempfile.TemporaryDirectory(prefix="consensio") as folder:
        yield (draft := Path(folder, "output"))
        with open(draft, "rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)


def write_table(batches: Iterable[list[tuple[str, Any]]], path: str, threads: int | None) -> None:
    """Batches of named columns, in the format that the path's suffixes name."""
    kind, compression = suffixes(path)
    tables = map(_as_table, batches)
    with writing(path) as draft, contextlib.ExitStack() as stack:
        file: Any = stack.enter_context(open(draft, "wb"))
        file = stack.enter_context(COMPRESSED[compression](file, "wb")) if compression else file
        if kind in PARQUET:
            first = next(tables)
            with parquet.ParquetWriter(file, first.schema) as writer:
                for table in itertools.chain([first], tables):
                    writer.write_table(table)
        elif kind in JSON_LINES:
            _write_text(tables, file, "FORMAT json", "FORMAT json", threads)
        else:
            options = "FORMAT csv, DELIMITER '{}', HEADER ".format("\t" if kind == ".tsv" else ",")
            _write_text(_as_inert(tables), file, f"{options} true", f"{options} false", threads)


def _as_table(columns: list[tuple[str, Any]]) -> pa.Table:
    names = [name for name, _ in columns]
    if repeated := [name for name, count in Counter(map(str.lower, names)).items() if count > 1]:
        raise ValueError(f"The output would have two columns {repeated[0]!r}. Rename the kept one.")
    return pa.table([values for _, values in columns], names)


def _write_text(
    tables: Iterable[pa.Table], file: IO[bytes], first: str, later: str, threads: int | None
) -> None:
    """Append each table to `file`, with DuckDB's COPY options `first` and then `later`."""
    with (
        tempfile.TemporaryDirectory(prefix="consensio") as folder,
        connect(Path(folder), threads) as connection,
    ):
        part = Path(folder, "part")
        for number, table in enumerate(tables):
            connection.register("batch", table)
            connection.execute(f"COPY batch TO ? ({later if number else first})", [str(part)])
            file.write(part.read_bytes())
            part.unlink()


def _as_inert(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The tables with an apostrophe before any text that a spreadsheet would run as a formula."""
    n_marked = 0
    for number, table in enumerate(tables):
        names, in_names = _marked(pa.array(table.column_names))
        columns, counts = zip(*map(_marked, table.columns), strict=True)
        n_marked += sum(counts) + in_names * (number == 0)
        yield pa.table(list(columns), names.to_pylist())
    if n_marked:
        warnings.warn(
            f"{n_marked} cell(s) got a leading apostrophe, so that a spreadsheet does not run them "
            "as formulas. Parquet and JSON lines keep them exactly.",
            stacklevel=1,
        )


def _marked(column: pa.Array) -> tuple[pa.Array, int]:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary()):
        column = column.cast(pa.string())
    if (
        not is_text(column)
        or not pc.any(risky := pc.match_substring_regex(column, _FORMULA)).as_py()
    ):
        return column, 0
    risky = pc.and_not(risky, pc.match_substring_regex(column, _NUMBER))
    marked = pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
    return marked, pc.sum(risky).as_py()
