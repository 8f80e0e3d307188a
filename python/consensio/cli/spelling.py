"""How one file writes its numbers and dates, which need not be how the training file did."""

import contextlib
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from consensio._data.formats import infer_date_format
from consensio._model.blocks import Format
from consensio._parsing.column import Column
from consensio._parsing.containers import read_arrow
from consensio._parsing.dates import DateFormat
from consensio._parsing.numbers import VALID_DIGITS, NumberFormat, split_number
from consensio._parsing.spelling import find_unparsable
from consensio.cli.reading import Reading, is_text

_SHOWN_VALUES = 1000
# "1.234" may mean 1.234 or 1234, which differ by a factor of 1,000. A reading within a factor of
# √1000 of the training values is therefore the likelier one.
_NEAR = math.log(1000) / 2


def as_column(name: str, values: pa.Array) -> Column:
    return read_arrow(name, pa.chunked_array(values if hasattr(values, "chunks") else [values]))


def _marked(text: pa.Array) -> list[str]:
    """Some of the distinct values that have a point or a comma before a digit."""
    if not is_text(text):
        return []
    marked = text.filter(pc.match_substring_regex(text, r"[.,]\d"))
    return marked.take(np.arange(0, len(marked), len(marked) // _SHOWN_VALUES + 1)).to_pylist()


def mark_shown_by(columns: Iterable[pa.Array]) -> str | None:
    """The decimal mark that the values reveal, or None. "2,5" reveals it, but "2,500" does not."""
    votes: Counter[str] = Counter()
    for written in filter(None, (split_number(one) for text in columns for one in _marked(text))):
        votes.update(mark for mark in ".," if VALID_DIGITS[mark].fullmatch(written.digits))
    return None if votes["."] == votes[","] else max(votes, key=votes.__getitem__)


def ambiguous_number(name: str, text: pa.Array) -> ValueError:
    return ValueError(
        f"In column {name!r}, {_marked(text)[0]!r} is one number with a decimal point and another "
        "with a decimal comma. Give --decimal . or --decimal ,"
    )


def date_format_of(column: Column, pattern: str | None) -> DateFormat:
    """The column's date format: `pattern` if it parses most rows. An ambiguous one is refused."""
    if pattern and not _n_unread(asked := infer_date_format(column, pattern)[0], column) > (
        column.counts.sum() / 2
    ):
        return asked
    form, rival = infer_date_format(column)
    if rival is not None:
        texts = (one for one in column.values if isinstance(one, str))
        example = next(one for one in texts if form.parse(one, {}) != rival.parse(one, {}))
        raise ValueError(
            f"In column {column.name!r}, the day and month of {example!r} could be swapped. Give "
            f"--date-format {form.describe(example)!r} or {rival.describe(example)!r}."
        )
    return form


def _n_unread(form: Format, column: Column) -> int:
    return sum(find_unparsable(column, form.read(column)).values())


def _rewritten(text: pa.Array, rewrite: Callable[[str], str]) -> pa.Array:
    coded = text.dictionary_encode()
    return pa.array(map(rewrite, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


@dataclass
class Respeller:
    """Rewrites batches in the model's formats. A detected format is reused for later batches."""

    reading: Reading
    #: These hold, by column name, the formats that `fit` found and some training values.
    formats: dict[str, Format]
    seen: dict[str, np.ndarray]
    #: The names of the columns that the model also reads as categories, which must stay text.
    spelled: set[str]
    _settled: dict[str, Any] = field(default_factory=dict)
    _are_fractions: dict[str, bool] = field(default_factory=dict)

    def __call__(self, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
        texts = {name: one for name, one in columns.items() if is_text(one)}
        numbers = {n: one for n, one in texts.items() if type(self.formats.get(n)) is NumberFormat}
        respelled = dict(columns)
        for name, text in texts.items():
            if isinstance(form := self.formats.get(name), DateFormat):
                respelled[name] = self._dates(name, text, form)
            elif isinstance(form, NumberFormat):
                mark = self._mark(name, text, form, numbers.values())
                respelled[name] = self._numbers(name, text, form, mark)
        for name, values in respelled.items():
            if getattr(self.formats.get(name), "units", None) == ["%"] and not is_text(values):
                respelled[name] = self._in_percent(name, values)
        return respelled

    def _in_percent(self, name: str, values: pa.Array) -> pa.Array:
        """Scale fractions to percentages if the model saw 12%, which a workbook holds as 0.12."""
        if not pa.types.is_floating(values.type) or values.null_count == len(values):
            return values
        some = np.array(values.drop_null()[:_SHOWN_VALUES])
        whole, fraction = (self._remoteness(name, list(some * unit)) for unit in (1, 100))
        if not self._are_fractions.setdefault(name, fraction < whole):
            return values
        return pc.round(pc.multiply(values, 100), 12)

    def _mark(self, name: str, text: pa.Array, form: NumberFormat, every: Iterable[Any]) -> str:
        if mark := self.reading.decimal or self._settled.get(name):
            return mark
        if not any(map(split_number, marked := _marked(text))):
            return form.decimal_mark
        if (mark := mark_shown_by([text]) or mark_shown_by(every)) is None:
            if self._remoteness(name, list(map(form.parse, marked))) > _NEAR:
                raise ambiguous_number(name, text)
            mark = form.decimal_mark
        return self._settled.setdefault(name, mark)

    def _remoteness(self, name: str, numbers: list[float]) -> float:
        """The log distance of the median magnitude from the middle 80% of training magnitudes."""
        sizes = [abs(one) for one in numbers if one and one == one]
        if name not in self.seen or not sizes or not self.seen[name].any():
            return 0.0
        known, size = np.abs(self.seen[name]), float(np.median(sizes))
        low, high = np.quantile(known[known > 0], [0.1, 0.9])
        return abs(math.log(size / np.clip(size, low, high)))

    def _numbers(self, name: str, text: pa.Array, form: NumberFormat, mark: str) -> pa.Array:
        # Arrow reads plain numbers as the model does, and many times as fast.
        if name not in self.spelled and (
            mark == "." or not pc.any(pc.match_substring(text, ".")).as_py()
        ):
            with contextlib.suppress(pa.ArrowInvalid):
                plain = text if mark == "." else pc.replace_substring(text, ",", ".")
                if not pc.any(pc.is_inf(numbers := plain.cast(pa.float64()))).as_py():
                    return numbers
        if mark != form.decimal_mark:
            swap = str.maketrans(".,", ",.")
            text = _rewritten(text, lambda one: one.translate(swap) if split_number(one) else one)
        if form.units == [""] and pc.any(pc.ends_with(text, "%")).as_py():
            return self._percentages(name, text, form)
        return text

    def _percentages(self, name: str, text: pa.Array, form: NumberFormat) -> pa.Array:
        """Read 12% as 0.12 if the model saw fractions: a spreadsheet exports values as shown."""
        shown = text.filter(pc.ends_with(text, "%"))[:_SHOWN_VALUES].to_pylist()
        numbers = np.array(list(map(form.parse, shown)))
        whole, fraction = (self._remoteness(name, list(numbers / unit)) for unit in (1, 100))
        if not self._are_fractions.setdefault(name, fraction <= whole):
            return text
        return _rewritten(text, lambda one: re.sub(r"(?<=\d)\s*%$", "e-2", one))

    def _dates(self, name: str, text: pa.Array, form: DateFormat) -> pa.Array:
        column, pattern = as_column(name, text), self.reading.date_format
        own = self._settled.get(name, form)
        if (pattern and name not in self._settled) or _n_unread(own, column):
            found = date_format_of(column, pattern)
            if found.pattern or (
                name not in self._settled and _n_unread(found, column) < _n_unread(own, column)
            ):
                year = found.first_year if form.first_year is None else form.first_year
                own = self._settled[name] = replace(found, first_year=year)
            if (n_unread := _n_unread(own, column)) > column.counts.sum() / 2:
                example = next(iter(find_unparsable(column, own.read(column))))
                raise ValueError(
                    f"Column {name!r} held dates in fit, and {n_unread} of its values, such as "
                    f"{example[:30]!r}, are none. Write them as dates, or give --date-format."
                )
        if own is form:
            return text
        return _rewritten(
            text, lambda one: date.isoformat() if (date := own.parse(one, {})) else one
        )
