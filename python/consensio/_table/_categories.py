"""The levels of a category, and indicators of the common ones."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from consensio._table._blocks import Batch, Block
from consensio._table._columns import STRINGS, Column, as_text
from consensio._table._number_format import NumberFormat
from consensio._table._spelling import MISSING_WORDS, tidy, usual_spellings

#: The name of the level that missing values make. An empty string is itself missing.
_GAP = ""
_AMBIGUOUS = -1
_PLAIN_NUMBERS = NumberFormat()
# A batch is suspect if it has this many rows, and this share of them have new levels.
_SIZEABLE_BATCH, _NEARLY_ALL = 20, 0.8


def _as_number_text(text: str) -> str:
    """ "1" for "01", "1.0" and "true": what a reader of files would make of them."""
    if text.isdecimal():
        return text.lstrip("0") or "0"
    if text[:1].isalpha() and len(text) > 5:
        return text
    return text if math.isnan(number := _PLAIN_NUMBERS.parse(text)) else as_text(number)


def level_names(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The sorted names of the levels, and each row's position among them."""
    column = column.as_objects()
    texts = [_GAP if value is None else as_text(value) for value in column.values]
    names, positions = np.unique(np.array(texts, object), return_inverse=True)
    return names, column.per_row(positions)


def merge_spellings(masses: Mapping[str, float], apart: set[str]) -> dict[str, float]:
    """The mass of each level under its commonest spelling, heaviest first."""

    def heaviest_first(found: Mapping[str, float]) -> list[str]:
        # Ties go by the folded name, so that the order does not depend on the spelling.
        return sorted(sorted(sorted(found), key=str.casefold), key=found.__getitem__, reverse=True)

    merged: dict[str, float] = {}
    for name, usual in usual_spellings(heaviest_first(masses), apart).items():
        merged[usual] = merged.get(usual, 0) + masses[name]
    if len(merged) == len(masses):
        return merged
    return {name: merged[name] for name in heaviest_first(merged)}


@dataclass(frozen=True, eq=False)
class Levels:
    #: Each level's number, commonest first.
    numbers: dict[str, int]
    #: The same for levels, such as "01", that may arrive as numbers.
    aliases: dict[str, int]
    #: Whether the training values were strings.
    spelled: bool
    #: The share of new rows that should have new levels (the Good-Turing estimate).
    novelty: float

    @classmethod
    def fit(cls, column: Column, weights: np.ndarray | None, apart: set[str]) -> Self:
        """Names that differ only by case are one level, unless their word is among `apart`."""
        names, rows = level_names(column)
        masses = dict(zip(names.tolist(), np.bincount(rows, weights).tolist(), strict=True))
        levels = list(merge_spellings(masses, apart))
        novelty = float((np.bincount(rows) == 1).sum() / len(rows))
        return cls.named(levels, STRINGS in column.holds, novelty)

    @classmethod
    def named(cls, names: Iterable[str], spelled: bool, novelty: float) -> Self:
        """`names` are commonest first."""
        numbers = {name: number for number, name in enumerate(names)}
        aliases: dict[str, int] = {}
        for name, number in numbers.items():
            if (alias := _as_number_text(name)) != name:
                aliases[alias] = _AMBIGUOUS if alias in aliases or alias in numbers else number
        return cls(numbers, aliases, spelled, novelty)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def has_words(self) -> bool:
        """Whether the levels differ in more than their digits."""
        return len({re.sub(r"\d", "", name) for name in self.numbers}) > len(self) / 4

    def only(self, kept: np.ndarray, dropped_share: float) -> Self:
        """The levels with those numbers, numbered in that order. The others then count as new."""
        names = list(self.numbers)
        chosen = [names[number] for number in kept]
        # Without its name, a level such as "NA" would be taken for a missing value.
        chosen += [n for n in names if n.casefold() in MISSING_WORDS and n not in chosen]
        return self.named(chosen, self.spelled, max(self.novelty, dropped_share))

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
        return words[0] if len(words) == 1 and _GAP not in self.numbers else None

    def look_up(self, column: Column, warn: Callable[[str], None] | None) -> np.ndarray:
        """Each row's level number, or `len(self)` for a new level."""
        column = column.as_objects()
        found = np.array([self._number(value) for value in column.values])
        if warn is None:
            return column.per_row(np.where(found == _AMBIGUOUS, len(self), found))
        if found.min() == _AMBIGUOUS:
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
        """One value's level number. It is negative if that takes `look_up`."""
        if isinstance(value, str):
            return self._number(value if value.strip() else None)
        return self._number(value) if value is None or isinstance(value, int) else _AMBIGUOUS

    def _number(self, value: object) -> int:
        text = _GAP if value is None else as_text(value)
        if not isinstance(value, str) and text in self.aliases:
            return self.aliases[text]
        return self.numbers.get(text if self.spelled else _as_number_text(text), len(self))


@dataclass(frozen=True, eq=False)
class Indicators(Block):
    #: The level numbers that have an indicator.
    shown: np.ndarray
    n_levels: int
    #: What the indicators are for a new level.
    unseen: np.ndarray

    @classmethod
    def fit(cls, source: int, batch: Batch, n_levels: int, most: int, fewest_rows: int) -> Self:
        """Indicators for at most `most` levels, each with at least `fewest_rows`."""
        levels = batch.levels[source]
        mass = np.bincount(levels, batch.weights, n_levels)[:n_levels]
        shown = np.flatnonzero(np.bincount(levels)[:n_levels] >= fewest_rows)[:most]
        # A new level is like the rare ones or, if all are common, like the average row.
        unseen = mass[shown] / mass.sum() * (len(shown) == len(mass))
        # The second of two indicators says all that the first does.
        kept = slice(1 if len(shown) == len(mass) == 2 else None)
        return cls((source,), shown[kept], len(mass), unseen[kept])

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

    def renumbered(self, n_levels: int) -> Self:
        """For levels of which the shown ones come first."""
        return replace(self, shown=np.arange(len(self.shown)), n_levels=n_levels)
