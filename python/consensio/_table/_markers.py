"""What a column of numbers or dates holds besides them: markers such as "low" or "<10", and units.

A model keeps only the frequent ones by name. A rare one may be a slip that holds anything.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from consensio._table._blocks import Batch, Block
from consensio._table._columns import Column, as_text
from consensio._table._number_format import MIN_NAMED_ROWS, NumberFormat, is_bounded
from consensio._table._spelling import MISSING_WORDS, fold

_MAX_MARKERS = 12


def marker_key(text: str) -> str:
    return fold(text).replace(" ", "")


def find_unparsable(column: Column, parsed: np.ndarray) -> dict[str, int]:
    """The values that could not be parsed, each with its number of rows, commonest first.

    Words such as "n/a" are plain missing values, and are left out.
    """
    if not (failed := np.flatnonzero((parsed != parsed) & ~column.gaps)).size:
        return {}
    found: Counter[str] = Counter()
    for value, count in zip(column.values[failed], column.counts[failed].tolist(), strict=True):
        if (text := as_text(value)).strip().casefold() not in MISSING_WORDS:
            found[text] += count
    return dict(sorted(found.items(), key=lambda pair: (-pair[1], pair[0])))


def describe_unparsable(found: dict[str, int]) -> str:
    shown = ", ".join(repr(text[:30]) for text in list(found)[:3])
    return f"{sum(found.values())} unreadable value(s), such as {shown}, count as missing"


def frequent(found: dict[str, int], n_rows: int) -> list[str]:
    """The keys of those values that have enough rows to show an effect, commonest first."""
    rows: Counter[str] = Counter()
    for text, count in found.items():
        rows[marker_key(text)] += count
    common = [key for key, count in rows.items() if count >= max(MIN_NAMED_ROWS, n_rows / 2000)]
    return sorted(common, key=lambda key: (-rows[key], key))[:_MAX_MARKERS]


def find_bounds(column: Column) -> dict[str, int]:
    """The values such as "<10" and "90+" with their rows, unless many values are written so."""
    found = {
        value: count
        for value, count in zip(column.values.tolist(), column.counts.tolist(), strict=True)
        if isinstance(value, str) and is_bounded(value)
    }
    return found if len(found) <= max(np.count_nonzero(column.counts) / 2, _MAX_MARKERS) else {}


@dataclass(frozen=True, eq=False)
class Mentions(Block):
    """An indicator for each of some names that a value may mention."""

    names: list[str]

    @abstractmethod
    def _mentioned(self, value: object) -> Iterable[str]: ...

    @property
    def roles(self) -> list[str]:
        return ["mention"] * len(self.names)

    def encode(self, batch: Batch) -> np.ndarray:
        column = batch.columns[self.sources[0]]
        encoded = np.zeros((len(column.values), len(self.names)), bool)
        places = {name: place for place, name in enumerate(self.names)}
        for row, value in enumerate(() if column.codes is None else column.values.tolist()):
            for name in self._mentioned(value):
                if name in places:
                    encoded[row, places[name]] = True
        return column.per_row(encoded)

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float] | None:
        if not isinstance(value := row[self.sources[0]], str | float | int | None):
            return None
        mentioned = set(self._mentioned(value))
        return [float(name in mentioned) for name in self.names]


@dataclass(frozen=True, eq=False)
class Markers(Mentions):
    def _mentioned(self, value: object) -> Iterable[str]:
        return [marker_key(value)] if isinstance(value, str) else ()


@dataclass(frozen=True, eq=False)
class Units(Mentions):
    """For all but the commonest unit, which a plain number is taken to have."""

    format: NumberFormat

    def _mentioned(self, value: object) -> Iterable[str]:
        number = self.format.unit_number(value) if isinstance(value, str) else 0
        return [self.format.units[number]] if number > 0 else ()
