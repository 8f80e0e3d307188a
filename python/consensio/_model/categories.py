"""The levels of a category, the blocks that read them, and rows whose level is unknown."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from consensio._core.estimator import part
from consensio._model.blocks import Batch, Block
from consensio._parsing.column import Column, as_text
from consensio._parsing.lists import INTERVAL, RANGE, bin_middle
from consensio._parsing.numbers import NumberFormat
from consensio._parsing.spelling import MISSING_WORDS, tidy

#: The name of the level that missing values make. An empty string is itself missing.
MISSING_LEVEL = ""
AMBIGUOUS = -1
HASH_FACTOR = 0x9E3779B97F4A7C15
_PLAIN_NUMBERS = NumberFormat()
# A batch causes a warning if it has this many rows, and this share of them have new levels.
_SIZEABLE_BATCH, _NEARLY_ALL = 20, 0.8
MAX_SCENARIOS = 16


def as_number_text(text: str) -> str:
    """The text as a file reader would convert it: "01", "1.0" and "true" all give "1"."""
    if text.isdecimal():
        return text.lstrip("0") or "0"
    if text[:1].isalpha() and len(text) > 5:
        return text
    return text if math.isnan(number := _PLAIN_NUMBERS.parse(text)) else as_text(number)


def hash_name(name: str) -> str:
    """Return a 64-bit hash of the name. Words such as "NA" identify no one, so stay unhashed."""
    if not name or name.casefold() in MISSING_WORDS:
        return name
    total = 0
    for letter in reversed(name):
        total = (total + ord(letter) + 1) * HASH_FACTOR % 2**64
    return f"#{total:016x}"


def _find(numbers: Mapping[str, int], name: str, hashed: bool) -> int | None:
    """Look a name up under its own spelling, or else under the case-folded one."""
    key = hash_name if hashed else str
    found = numbers.get(key(name))
    return numbers.get(key(name.casefold())) if found is None else found


@part("levels")
class Levels:
    #: Each level's number, commonest first.
    numbers: dict[str, int]
    #: The number of each level, such as "01", under the name it would have if read as a number.
    aliases: dict[str, int]
    #: Whether the training values were strings.
    spelled: bool
    #: The share of new rows that should have new levels (the Good-Turing estimate).
    novelty: float
    #: Whether only the hashes of the names are kept, as they are for subjects.
    hashed: bool = False
    #: For hashed names, ONNX needs the characters that occur in them and their greatest length.
    alphabet: str = ""
    longest: int = 0

    def __len__(self) -> int:
        return len(self.numbers)

    def respell(self, value: object) -> object:
        """A string as its level is spelled, if it differs only by spaces, Unicode form or case."""
        if isinstance(value, str):
            if value in self.numbers or (value := tidy(value)) in self.numbers:
                return value
            key = value.casefold()
            if key and (key in self._by_case or key not in MISSING_WORDS):
                return self._by_case.get(key, value)
        elif value is not None:
            return value
        return self._missing_word

    @cached_property
    def _by_case(self) -> dict[str, str]:
        return {name.casefold(): name for name in reversed(self.numbers)}

    @cached_property
    def _missing_word(self) -> str | None:
        """The level that stood for missing values in `fit`, such as "None" from a JSON file."""
        words = [name for name in self.numbers if name.casefold() in MISSING_WORDS]
        return words[0] if len(words) == 1 and MISSING_LEVEL not in self.numbers else None

    def look_up(self, column: Column, warn: Callable[[str], None] | None) -> np.ndarray:
        """Each row's level number, or `len(self)` for a new level."""
        column = column.as_objects()
        found = np.array([self._number(value) for value in column.values])
        if warn is None:
            return column.per_row(np.where(found == AMBIGUOUS, len(self), found))
        if found.min() == AMBIGUOUS:
            raise ValueError(
                f"Column {column.name!r} now holds the number {column.values[found.argmin()]}, "
                "which several of its levels spell. Read the column as strings, as in fit."
            )
        if len(column) >= _SIZEABLE_BATCH and self.novelty < _NEARLY_ALL / 2:
            new = column.counts * (found == len(self))
            if new.sum() >= max(_NEARLY_ALL * column.counts.sum(), _NEARLY_ALL * _SIZEABLE_BATCH):
                warn(
                    f"In column {column.name!r}, {new.sum()} of {len(column)} rows have levels "
                    f"that fit never saw, such as {as_text(column.values[new.argmax()])[:30]!r}. "
                    "Check that they are spelled as they were then."
                )
        return column.per_row(found)

    def look_up_one(self, value: object) -> int:
        """One value's level number. A negative result means that the caller must use `look_up`."""
        if isinstance(value, str):
            return self._number(value if value.strip() else None)
        return self._number(value) if value is None or isinstance(value, int) else AMBIGUOUS

    def _number(self, value: object) -> int:
        text = MISSING_LEVEL if value is None else as_text(value)
        if not isinstance(value, str) and (alias := self._key(text)) in self.aliases:
            return self.aliases[alias]
        text = text if self.spelled else as_number_text(text)
        found = _find(self.numbers, text, True) if self.hashed else self.numbers.get(text)
        return len(self) if found is None else found

    def _key(self, name: str) -> str:
        return hash_name(name) if self.hashed else name


@part("level_number")
class LevelNumber(Block):
    """Encodes a level as its number. A new level or a missing value gives -1."""

    n_levels: int
    missing: int

    @property
    def roles(self) -> list[str]:
        return ["level"]

    def encode(self, batch: Batch) -> np.ndarray:
        levels = batch.levels[self.sources[0]][:, None]
        return np.where((levels == self.n_levels) | (levels == self.missing), -1, levels)

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float]:
        level = levels[self.sources[0]]
        return [-1 if level in (self.n_levels, self.missing) else level]


@part("indicators")
class Indicators(Block):
    #: The level numbers that have an indicator.
    shown: np.ndarray
    n_levels: int
    #: The values of the indicators for a new level.
    unseen: np.ndarray

    @property
    def roles(self) -> list[str]:
        return ["indicator"] * len(self.shown)

    def encode(self, batch: Batch) -> np.ndarray:
        levels = batch.levels[self.sources[0]][:, None]
        indicators, new = levels == self.shown, levels == self.n_levels
        return np.where(new, self.unseen, indicators) if new.any() else indicators

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float]:
        level = levels[self.sources[0]]
        return (self.unseen if level == self.n_levels else self.shown == level).tolist()

    def alternatives(self, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self.n_levels < 2 or not self.unseen.any():
            return None
        known = np.arange(self.n_levels)[:, None] == self.shown
        shares = np.append(self.unseen, 1 - self.unseen) if self.n_levels == 2 else self.unseen
        return np.vstack([self.unseen, known]), shares


@part("order")
class Order(Block):
    #: Each level's rank, under its case-folded name unless another level shares that name.
    ranks: dict[str, int]
    #: The rank of a missing value or an unknown level.
    fill: float
    #: If the levels are bins, these are their midpoints. A new bin's rank is interpolated in them.
    middles: np.ndarray | None
    #: Whether the keys of `ranks` are hashes, as in `Levels`.
    hashed: bool = False

    @property
    def roles(self) -> list[str]:
        return ["order"]

    def rank(self, value: object) -> float:
        name = "" if value is None else tidy(as_text(value))
        for spelling in name, as_number_text(name):
            if (rank := _find(self.ranks, spelling, self.hashed)) is not None:
                return rank
        if self.middles is None or math.isnan(middle := bin_middle(name, INTERVAL, RANGE)):
            return self.fill
        return float(np.interp(middle, self.middles, np.arange(len(self.middles))))

    def encode(self, batch: Batch) -> np.ndarray:
        column = batch.columns[self.sources[0]].as_objects()
        return column.per_row(np.array([self.rank(value) for value in column.values], float))[
            :, None
        ]

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float] | None:
        value = row[self.sources[0]]
        return [self.rank(value)] if isinstance(value, str | int | None) else None


@part("statistics")
class Statistics(Block):
    #: The sorted level numbers. A pair's key is its first number times 2³² plus its second.
    keys: np.ndarray
    #: Each key has a row: its target statistics, if they are useful, and then log(1 + its count).
    table: np.ndarray

    @property
    def roles(self) -> list[str]:
        return ["statistic"] * (self.table.shape[1] - 1) + ["count"]

    def encode(self, batch: Batch) -> np.ndarray:
        keys = level_keys(self.sources, batch)
        places = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return self.table[places] * (self.keys[places] == keys)[:, None]

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float]:
        first, *second = (levels[source] for source in self.sources)
        key = first << 32 | second[0] if second else first
        place = min(int(self.keys.searchsorted(key)), len(self.keys) - 1)
        found = self.table[place]
        return (found if self.keys[place] == key else 0 * found).tolist()


def level_keys(sources: tuple[int, ...], batch: Batch) -> np.ndarray:
    first, *second = (batch.levels[source].astype(np.int64) for source in sources)
    return first << 32 | second[0] if second else first


class Scenarios(NamedTuple):
    """Imputed versions of some rows. One draw in [0, 1] fills all of a row's unknown levels."""

    rows: np.ndarray
    draws: np.ndarray
    #: The weights of one row's versions sum to 1.
    weights: np.ndarray


@part("unknown_levels")
class UnknownLevels:
    """Averages a prediction over the known levels, where a column of few levels has an unseen one.

    An unseen level is encoded as the mean of the known ones, but a model that splits or clusters
    would put that mean on one side. So the row is predicted under each known level, and the
    predictions are weighted by the levels' frequencies.
    """

    #: For each such input column: the position of its first encoded column, and the value that an
    #: unknown level has in that encoded column.
    starts: np.ndarray
    means: np.ndarray
    #: For each: the encodings of its known levels, and their cumulative frequencies but the last.
    options: list[np.ndarray]
    cuts: list[np.ndarray]

    def find(self, values: np.ndarray) -> np.ndarray:
        """Whether each level is unknown, as (rows, columns that can have unknown levels)."""
        return values[:, self.starts] == self.means

    def scenarios(self, values: np.ndarray) -> Scenarios | None:
        """List the imputations of the rows with unknown levels, or return None if no row has any.

        The cumulative level frequencies cut [0, 1] into intervals. Each interval is one imputation,
        weighted by its width.
        """
        if not (unknown := self.find(values)).any():
            return None
        rows = np.flatnonzero(unknown.any(axis=1))
        patterns, of_row = np.unique(unknown[rows], axis=0, return_inverse=True)
        parts = []
        for number, pattern in enumerate(patterns):
            edges = np.unique(
                np.concatenate([[0, 1], *(self.cuts[i] for i in np.flatnonzero(pattern))])
            )
            if len(edges) > MAX_SCENARIOS + 1:
                edges = edges[np.linspace(0, len(edges) - 1, MAX_SCENARIOS + 1).astype(int)]
            own, widths = rows[of_row == number], np.diff(edges)
            draws = edges[:-1] + widths / 2
            parts.append(
                (own.repeat(len(draws)), np.tile(draws, len(own)), np.tile(widths, len(own)))
            )
        return Scenarios(*map(np.concatenate, zip(*parts, strict=True)))

    def drawn(self, values: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """`values`, changed in place to hold the known levels that their rows' `draws` pick."""
        unknown = self.find(values)
        for index in np.flatnonzero(unknown.any(axis=0)):
            rows, start, options = unknown[:, index], self.starts[index], self.options[index]
            picked = options[np.searchsorted(self.cuts[index], draws[rows])]
            values[rows, start : start + options.shape[1]] = picked
        return values
