"""Reads a file's header and batches of its rows. Text is left for the model to parse."""

import bz2
import codecs
import contextlib
import difflib
import gzip
import io
import itertools
import lzma
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import duckdb
import fastexcel
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import parquet

from consensio._parsing.spelling import fold, tidy

MAX_COLUMNS, MAX_LINE = 10_000, 2_000_000
_HEADER_ROWS, _BATCH_ROWS, _BATCH_CELLS, _BATCH_CHARACTERS = 100, 2**16, 2**21, 2**24
#: Each suffix of a compressed file maps to the function that opens it.
COMPRESSED: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda file, mode: (pa.input_stream if "r" in mode else pa.output_stream)(file, "zstd"),
}
WORKBOOKS, JSON_LINES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (".jsonl", ".ndjson", ".json")
PARQUET = (".parquet", ".pq")
# This matches one record: a line of text, with any line breaks that are inside quotes.
_RECORD = re.compile(r'(?:"[^"]*+"(?=[,;\t|\n"])|[^\n])*+\n?')
_TOO_FEW = "has fewer cells than the header, or an open quote. Complete it, or remove it."
_TOO_MANY = "has more cells than the header. Quote those that hold a separator."
_DIALECT = """header = false, quote = '"', escape = '"', comment = ''"""
# No cell equals the null string, so a cell is null only if its row is too short.
_READ_CSV = f"""FROM read_csv($path, {_DIALECT}, delim = $separator, columns = $columns,
    auto_detect = false, nullstr = chr(1), null_padding = true, parallel = false,
    hive_partitioning = false, max_line_size = {MAX_LINE})"""
# No string matches these formats, so dates stay text for the model to read.
_READ_JSON = """FROM read_json($path, sample_size = -1, records = true, hive_partitioning = false,
    dateformat = '%Y never', timestampformat = '%Y never', map_inference_threshold = -1,
    field_appearance_threshold = 0)"""


class Reading(NamedTuple):
    """The options of every command that reads a table."""

    sheet: str | None
    encoding: str
    separator: str | None
    decimal: str | None
    date_format: str | None
    threads: int | None


@dataclass(frozen=True)
class Source:
    """An open table. Its columns go by position, since names may be blank or repeated."""

    names: list[str]
    batches: Iterable[list[pa.Array]]

    def find(self, name: str) -> int | None:
        """A column's position by its exact name, or else ignoring case and then punctuation."""
        for key in (tidy, fold, _letters):
            if places := [i for i, own in enumerate(self.names) if own and key(own) == key(name)]:
                if len(places) > 1:
                    raise ValueError(f"{len(places)} columns are named {name!r}. Rename them.")
                return places[0]
        return None

    def place(self, name: str) -> int:
        if (place := self.find(name)) is not None:
            return place
        names = {fold(own): own for own in self.names if own}
        near = difflib.get_close_matches(fold(name), names, 1)
        hint = f"Did you mean {names[near[0]]!r}?" if near else f"It has {self.names[:20]}."
        if len(self.names) == 1 or any(re.search("[;|]", own) for own in self.names):
            hint += " If its cells were not told apart, give --separator."
        raise ValueError(f"The file has no column {name!r}. {hint}")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", fold(name)) or fold(name)


def suffixes(path: str) -> tuple[str, str]:
    """The suffixes of the format and of the compression, in lower case. Either may be empty."""
    name = Path(path.lower())
    return (Path(name.stem).suffix, name.suffix) if name.suffix in COMPRESSED else (name.suffix, "")


def connect(folder: Path, threads: int | None) -> duckdb.DuckDBPyConnection:
    """A DuckDB that loads no extension, and opens nothing outside the folder."""
    settings = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    connection = duckdb.connect(config=settings | ({"threads": threads} if threads else {}))
    connection.execute("SET temp_directory = ?", [str(folder)])
    connection.execute("SET allowed_directories = ?", [[str(folder)]])
    connection.execute("SET enable_external_access = false; SET enable_progress_bar = false")
    return connection


def _query(connection: duckdb.DuckDBPyConnection, query: str, values: dict[str, Any]) -> Any:
    """Run the query with `values` as SQL variables. With parameters, DuckDB would not stream it."""
    for name, value in values.items():
        connection.execute(f'SET VARIABLE "{name}" = ?', [value])
    return connection.sql(re.sub(r"\$([a-z]+)", r"getvariable('\1')", query))


@contextlib.contextmanager
def opened(path: str, wanted: Sequence[str], reading: Reading) -> Iterator[Source]:
    """The table whose header is the first row that holds the `wanted` names."""
    kind, compression = suffixes(path)
    if reading.sheet is not None and kind not in WORKBOOKS:
        raise ValueError(f"--sheet is for workbooks, and {path!r} is none. Leave it out.")
    try:
        codecs.lookup(reading.encoding)
    except LookupError:
        raise ValueError(f"--encoding {reading.encoding!r} is unknown. Try cp1252.") from None
    if kind == ".zip":
        raise ValueError(f"{path!r} is an archive. Unpack it, or compress the table with gzip.")
    with contextlib.ExitStack() as stack:
        file = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        file = COMPRESSED[compression](file, "rb") if compression else file
        with _faults_of(path):
            if kind in WORKBOOKS:
                source = _read_workbook(file, wanted, reading.sheet)
            elif kind in PARQUET:
                source = _read_parquet(file)
            else:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="consensio")))
                connection = stack.enter_context(connect(folder, reading.threads))
                text = io.TextIOWrapper(file, reading.encoding)
                if kind in JSON_LINES:
                    source = _read_json(text, folder / "table", connection)
                else:
                    source = _read_csv(text, folder / "table", connection, wanted, reading)
        _check_width(len(source.names))
        batches = _read_ahead(iter(source.batches), stack.enter_context(ThreadPoolExecutor(1)))
        yield Source(list(map(tidy, source.names)), _checked(batches, path))


def _read_ahead(batches: Iterator[list[pa.Array]], reader: Executor) -> Iterator[list[pa.Array]]:
    """The next batch is read while this one is predicted."""
    coming = reader.submit(next, batches, None)
    while (batch := coming.result()) is not None:
        coming = reader.submit(next, batches, None)
        yield batch


def _checked(batches: Iterable[list[pa.Array]], path: str) -> Iterator[list[pa.Array]]:
    empty = True
    with _faults_of(path):
        for batch in batches:
            if batch and len(batch[0]):
                empty = False
                yield batch
    if empty:
        raise ValueError(f"{path!r} has no rows below its header. Give a file that has some.")


@contextlib.contextmanager
def _faults_of(path: str) -> Iterator[None]:
    """Turn the libraries' errors into one line that says how to fix the problem."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{path!r} is not {getattr(error, 'encoding', 'utf-8')} text. Save it as UTF-8, or "
            "give its --encoding: cp1252 from Excel in Western Europe and America, or utf-16."
        ) from error
    except (duckdb.Error, fastexcel.FastExcelError, pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise ValueError(f"Cannot read {path!r}. {_cause(str(error))}") from error
    except (EOFError, lzma.LZMAError) as error:
        raise ValueError(f"Cannot unpack {path!r} ({error}). Copy it again.") from error


def _cause(message: str) -> str:
    if line := re.search(r"CSV Error on Line: (\d+)", message):
        where = f"Row {int(line[1]) - 1} below the header"
        if "Expected Number of Columns" in message:
            return f"{where} {_TOO_MANY}"
        if "Maximum line size" in message:
            return f"{where} is longer than the limit of {MAX_LINE:,} bytes. Shorten it."
        return f"{where} has a quote that does not close its cell. Double a quote within quotes."
    if re.search("Out of Memory|allocation failed|alloc of size", message):
        return "Memory ran out. Drop columns, or give the command more."
    if "Error when sniffing" in message:
        return "Its header does not split into cells. Close its quotes, or give --separator."
    cause = re.sub(r' in file ".*?"', "", message.partition("\n")[0]).rstrip(". ")
    return f"{cause}. Check that it is whole, and of the kind that its name says."


def _check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"The file has over {MAX_COLUMNS:,} columns, the limit. Drop some.")


def _batch_rows(n_columns: int) -> int:
    return min(_BATCH_ROWS, _BATCH_CELLS // max(n_columns, 1) + 1)


def _split(line: str) -> list[str]:
    """Split a line roughly into cells, at every character that could be a separator."""
    return re.split(r"[,;\t|]", line.replace('"', ""))


def _find_header(table: Sequence[Sequence[str]], wanted: Sequence[str]) -> tuple[int, int]:
    """The first row with the most `wanted` names, and their count. A title row loses a tie."""
    rows = [[cell for cell in map(_letters, row) if cell] for row in table]
    names = [(_letters(name), " ".join(map(_letters, _split(name)))) for name in wanted]
    filled = [place for place, row in enumerate(rows) if row]
    usual = sorted(len(rows[place]) for place in filled)[len(filled) // 2] if filled else 0

    def rank(place: int) -> tuple[int, bool]:
        row, joined = set(rows[place]), f" {' '.join(rows[place])} "
        held = sum(
            name in row or (" " in parts and f" {parts} " in joined) for name, parts in names
        )
        return held, 2 * len(rows[place]) > usual

    best = max(filled, key=rank, default=0)
    # A title may list the columns too. The true header is then below it, and holds no number.
    for place in filled[filled.index(best) + 1 :] if filled and rank(best)[0] else ():
        if rank(place) < rank(best) or any(map(str.isdecimal, rows[place])):
            break
        best = place
    return best, rank(best)[0] if filled else 0


def _start_of(text: IO[str]) -> str:
    if not (start := text.read(MAX_LINE + 1).removeprefix("\ufeff")).strip():
        raise ValueError("The file is empty. Give one with a header and some rows.")
    # UTF-16 with no byte-order mark is valid UTF-8, in which every other character is NUL.
    if "\0" in start[:4]:
        raise UnicodeError
    return start


def _stage(start: str, rest: IO[str], path: Path) -> None:
    """Write the text for DuckDB to read: in UTF-8, and under a name that is not a glob pattern."""
    with open(path, "w", encoding="utf-8", newline="") as staged:
        staged.write(start)
        shutil.copyfileobj(rest, staged, 2**20)


def _read_csv(
    text: IO[str],
    staged: Path,
    connection: duckdb.DuckDBPyConnection,
    wanted: Sequence[str],
    reading: Reading,
) -> Source:
    start = _start_of(text)
    lines = [line[0] for line, _ in zip(_RECORD.finditer(start), range(_HEADER_ROWS), strict=False)]
    if len(lines[0]) >= MAX_LINE:
        raise ValueError(f"A line is longer than the limit of {MAX_LINE:,} bytes. Shorten it.")
    header = _find_header(list(map(_split, lines)), wanted)[0]
    _check_width(max(map(re.sub('"[^"]*"', "", lines[header]).count, ",;\t|")))
    # DuckDB finds the separator from the header alone, so that a faulty row cannot mislead it.
    staged.write_text(lines[header].rstrip("\n") + "\n", "utf-8", newline="")
    given = {"separator": reading.separator.replace("tab", "\t")} if reading.separator else {}
    sniff = f"sniff_csv($path, {_DIALECT}{', delim = $separator' * len(given)})"
    [(separator, n_cells)] = connection.execute(
        f"SELECT Delimiter, len(Columns) FROM {sniff}", {"path": str(staged)} | given
    ).fetchall()
    start = start[sum(map(len, lines[:header])) :]
    if n_cells == 1:
        # In a single column, a blank line is a missing value, which DuckDB would skip.
        start = re.sub(r"(?m)^\n", '""\n', start + text.read())
    _stage(start, text, staged)
    # Some programs end each row with a separator, so one spare column is read.
    columns = {f"c{place}": "VARCHAR" for place in range(n_cells + 1)}
    options = {"path": str(staged), "separator": separator, "columns": columns}
    # DuckDB caches what it has read up to its memory limit, so the limit is set low.
    connection.execute("SET memory_limit = ?", [f"{200 + n_cells // 5} MB"])
    size = min(_batch_rows(n_cells), _BATCH_CHARACTERS * start.count("\n") // len(start) + 2)
    reader = _query(connection, _READ_CSV, options).to_arrow_reader(size)
    first = reader.read_next_batch()
    names = [column[0].as_py() or "" for column in first.columns[:-1]]
    last = max((place for place, name in enumerate(names) if name.strip()), default=0)
    # The rows are copied, since `if_else` corrupts a slice of strings in earlier versions of Arrow.
    below = first.take(np.arange(1, len(first)))
    batches = _text_rows(itertools.chain([below], reader), last)
    return Source(names, batches if n_cells == 1 else _without_empty_rows(batches))


def _text_rows(batches: Iterable[pa.RecordBatch], last: int) -> Iterator[list[pa.Array]]:
    """Make empty cells null. Refuse a row that ends before column `last`, or has an extra cell."""
    n_before = 0
    for batch in batches:
        *columns, spare = (pc.if_else(pc.equal(one, ""), None, one) for one in batch.columns)
        short = np.asarray(batch.column(last).is_null()) & ~_are_empty(columns)
        if (faulty := short | ~are_blank(spare)).any():
            row = int(faulty.argmax())
            fault = _TOO_FEW if short[row] else _TOO_MANY
            start = batch.column(0)[row].as_py()
            raise ValueError(f"Row {n_before + row + 1} below the header ({start!r:.40}) {fault}")
        n_before += len(batch)
        yield columns


def is_text(column: pa.Array) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def are_blank(column: pa.Array) -> np.ndarray:
    blank = pc.equal(pc.utf8_trim_whitespace(column), "") if is_text(column) else column.is_null()
    return np.asarray(blank.fill_null(True))


def _are_empty(columns: list[pa.Array]) -> np.ndarray:
    empty = np.ones(len(columns[0]), bool)
    for column in columns:
        if empty.any():
            empty &= are_blank(column)
    return empty


def _without_empty_rows(batches: Iterable[list[pa.Array]]) -> Iterator[list[pa.Array]]:
    n_empty = 0
    for columns in batches:
        empty = _are_empty(columns)
        n_empty += empty.sum()
        yield [column.filter(~empty) for column in columns] if empty.any() else columns
    if n_empty:
        warnings.warn(f"{n_empty} empty row(s) were left out.", stacklevel=1)


def _read_json(text: IO[str], staged: Path, connection: duckdb.DuckDBPyConnection) -> Source:
    _stage(_start_of(text), text, staged)
    rows = _query(connection, _READ_JSON, {"path": str(staged)})
    _check_width(len(rows.columns))
    # These types are read as text: DuckDB's JSON, which holds mixed types, and those Arrow lacks.
    as_text = {"JSON": " ->> '$'"} | dict.fromkeys(["TIME", "UUID", "HUGEINT"], "::VARCHAR")
    parts = [f"#{place}{as_text.get(str(kind), '')}" for place, kind in enumerate(rows.types, 1)]
    reader = rows.project(", ".join(parts)).to_arrow_reader(_batch_rows(len(parts)))
    return Source(rows.columns, (batch.columns for batch in reader))


def _read_parquet(file: IO[bytes]) -> Source:
    table = parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
    names = [re.sub(r"^__index_level_\d+__$", "", name) for name in table.schema_arrow.names]
    return Source(names, (one.columns for one in table.iter_batches(_batch_rows(len(names)))))


def _read_workbook(file: IO[bytes], wanted: Sequence[str], asked: str | None) -> Source:
    book = fastexcel.read_excel(file.read())
    sheets = [one for one in book.sheet_names if asked is None or fold(one) == fold(asked)]
    if not sheets:
        raise ValueError(f"The workbook has no sheet {asked!r}. It has {book.sheet_names}.")
    found = {}
    for sheet in sheets:
        top = book.load_sheet(
            sheet, header_row=None, skip_rows=0, n_rows=_HEADER_ROWS, dtypes="string"
        ).to_arrow()
        rows = [[cell or "" for cell in row.values()] for row in top.to_pylist()]
        header, n_held = _find_header(rows, wanted)
        if rows:
            found[sheet] = n_held, header, rows[header]
    if not found:
        raise ValueError("The sheet is empty. Name another with --sheet.")
    n_held, header, names = found[sheet := max(found, key=lambda one: found[one][0])]
    if sum(one[0] == n_held for one in found.values()) > 1:
        warnings.warn(f"The sheet {sheet!r} was read. For another, give --sheet.", stacklevel=1)
    table = book.load_sheet(sheet, header_row=header, schema_sample_rows=None).to_arrow()
    columns, size = list(map(_as_shown, table.columns)), _batch_rows(len(names))
    if mixed := [place for place, one in enumerate(columns) if pc.any(_are_digits(one)).as_py()]:
        exact = book.load_sheet(sheet, header_row=header, dtypes="float").to_arrow()
        for place in mixed:
            columns[place] = _with_all_digits(columns[place], exact.column(place))
    batches = ([one[row : row + size] for one in columns] for row in range(0, len(table), size))
    return Source(names, _without_empty_rows(batches))


def _are_digits(column: pa.Array) -> pa.Array:
    return pc.match_substring_regex(column if is_text(column) else [""], r"^-?\d+(\.\d+)?$")


def _with_all_digits(text: pa.Array, numbers: pa.Array) -> pa.Array:
    """Restore the digits that fastexcel drops: it keeps nine decimals in a column with words."""
    rounded = pc.not_equal(pc.if_else(_are_digits(text), text, None).cast(pa.float64()), numbers)
    return pc.if_else(rounded.fill_null(False), numbers.cast(pa.string()), text)


def _as_shown(column: pa.Array) -> pa.Array:
    """The column as shown. A workbook stores integers as floats, and dates as timestamps."""
    if pa.types.is_floating(column.type):
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(pa.int64())
    if pa.types.is_timestamp(column.type) and column.null_count < len(column):
        if pc.max(pc.year(column)).as_py() < 1900:
            return column.cast(pa.time32("s"), safe=False).cast(pa.string())
        if pc.all(pc.equal(pc.floor_temporal(column, unit="day"), column)).as_py():
            return column.cast(pa.date32())
    return column
