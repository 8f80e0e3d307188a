"""Columns of lists: embeddings, which are numbers, and tags."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio._table._blocks import Batch, Block
from consensio._table._columns import LISTS, Column, Vector, as_text, as_vector
from consensio._table._markers import Mentions
from consensio._table._numbers import refuse_infinity, typical
from consensio._table._spelling import MISSING_WORDS, fold

_SEPARATORS = ";|,"
_MAX_TAGS = 100
# A list that went through a CSV file, as Python, NumPy, JSON or PostgreSQL prints it.
_PRINTED = re.compile(r"\s*(?:\[(.*)\]|\{(.*)\})\s*", re.DOTALL)
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")


def _numbers_in(value: object) -> Vector | None:
    if not isinstance(value, str):
        return as_vector(value) if isinstance(value, Vector | tuple) else None
    with contextlib.suppress(ValueError):
        if printed := _PRINTED.fullmatch(value):
            return as_vector(
                np.array((printed[1] or printed[2] or "").replace(",", " ").split(), float)
            )
    return None


def vector_width(column: Column) -> int | None:
    """The length of the column's lists, if all are of numbers and, unless empty, equally long."""
    widths = set()
    for value in column.values[~column.gaps]:
        if (vector := _numbers_in(value)) is None:
            return None
        widths.add(len(vector) // 8)
    if len(widths := widths - {0}) > 1:
        numbers = np.frombuffer(b"".join(filter(None, map(_numbers_in, column.values))))
        if (numbers % 1 > 0).any():
            raise ValueError(
                f"Column {column.name!r} holds lists of {min(widths)} to {max(widths)} numbers. "
                "Pad them to one length, summarise them, or drop the column."
            )
    return widths.pop() if len(widths) == 1 else None


@dataclass(frozen=True, eq=False)
class Vectors(Block):
    """Each position of a list is a number. A missing list is flagged if `fit` saw any."""

    fills: np.ndarray
    flags_gaps: bool

    @classmethod
    def fit(cls, source: int, batch: Batch, width: int) -> tuple[Self, np.ndarray]:
        values = cls((source,), np.zeros(width), False)._read(batch)
        present, weights = np.isfinite(values), batch.weights
        fills = [
            typical(part[known], None if weights is None else weights[known])
            for part, known in zip(values.T, present.T, strict=True)
        ]
        block = cls((source,), np.array(fills), not present.any(axis=1).all())
        return block, block._fill(values)

    @property
    def roles(self) -> list[str]:
        return ["number"] * len(self.fills) + ["gap"] * self.flags_gaps

    def encode(self, batch: Batch) -> np.ndarray:
        return self._fill(self._read(batch))

    def _read(self, batch: Batch) -> np.ndarray:
        column, width = batch.columns[self.sources[0]].as_objects(), len(self.fills)
        values = np.full((len(column.values), width), np.nan)
        for place, value in enumerate(column.values):
            vector = _numbers_in(value)
            if vector and len(vector) == 8 * width:
                values[place] = np.frombuffer(vector)
            elif value is not None and vector != b"" and batch.warn is not None:
                raise ValueError(
                    f"Column {column.name!r} is read as lists of {width} numbers, and holds "
                    f"{as_text(value)[:30]!r}. Give such a list, or None for a missing one."
                )
        if batch.warn is not None:
            refuse_infinity(column, np.fmax.reduce(np.abs(values), axis=1))
        return column.per_row(values)

    def _fill(self, values: np.ndarray) -> np.ndarray:
        present = np.isfinite(values)
        values = values if present.all() else np.where(present, values, self.fills)
        return np.column_stack([values, ~present.any(axis=1)]) if self.flags_gaps else values


def _tags_in(value: object, separator: str) -> list[str]:
    """Case-folded, in the order in which they come."""
    members: Iterable[object] = () if value is None else [value]
    if isinstance(value, Vector):
        members = np.frombuffer(value).tolist()
    elif isinstance(value, tuple | frozenset):
        members = value
    elif isinstance(value, str):
        members = value.split(separator)
        if printed := _PRINTED.fullmatch(value):
            inside = printed[1] or printed[2] or ""
            members = ["".join(pair) for pair in _QUOTED.findall(inside)] or inside.split(",")
    tags = (fold(as_text(member)) for member in members if member is not None)
    return [tag for tag in tags if tag and tag not in MISSING_WORDS]


def likeliest_separator(column: Column) -> str:
    texts = [
        value for value in column.values[:: len(column.values) // 500 + 1] if isinstance(value, str)
    ]
    return max(_SEPARATORS, key=lambda mark: sum(mark in text for text in texts))


def are_tags(column: Column, separator: str) -> bool:
    """Whether the values list short words, which recur in any position.

    In "Paris, France" and "Smith, Jo" each word keeps its position.
    """
    if LISTS in column.holds:
        return True
    values = column.values[~column.gaps]
    if not column.mostly(lambda text: separator in text or _PRINTED.fullmatch(text)):
        return False
    probes = values[:: len(values) // 2000 + 1]
    lists = [_tags_in(value, separator) for value in probes]
    tags = Counter(tag for one in lists for tag in one)
    if not tags or sum(n * len(tag.split()) for tag, n in tags.items()) > 4 * tags.total():
        return False
    if all(
        isinstance(value, str) and _QUOTED.search(value)
        for value in probes
        if len(as_text(value)) > 2
    ):
        return all(_PRINTED.fullmatch(as_text(value)) for value in probes)
    # The parts of "home|away" have roles, whichever words fill them.
    if len(set(map(len, lists))) == 1 and len(set(map(frozenset, lists))) < len(
        set(map(tuple, lists))
    ):
        return False
    movable = {one[0] for one in lists if one} & {tag for one in lists for tag in one[1:]}
    return sum(tags[tag] for tag in movable) > 0.4 * tags.total()


@dataclass(frozen=True, eq=False)
class Tags(Mentions):
    """An indicator for each common tag."""

    #: What stands between the tags of a string.
    separator: str

    @classmethod
    def fit(cls, source: int, batch: Batch, separator: str) -> Self:
        column = batch.columns[source].as_objects()
        rows: Counter[str] = Counter()
        for value, count in zip(column.values, column.counts.tolist(), strict=True):
            rows.update(dict.fromkeys(_tags_in(value, separator), count))
        fewest = np.clip(len(column) // 50, 2, 5)
        common = sorted((tag for tag in rows if rows[tag] >= fewest), key=lambda t: (-rows[t], t))
        return cls((source,), common[:_MAX_TAGS], separator)

    def _mentioned(self, value: object) -> Iterable[str]:
        return _tags_in(value, self.separator)

    def encode(self, batch: Batch) -> np.ndarray:
        # A file reader turns a batch of single numeric tags into numbers.
        column = batch.columns[self.sources[0]].as_objects()
        return super().encode(Batch({self.sources[0]: column}, None))
