"""The order of a category's levels, as a number."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio._table._blocks import Batch, Block
from consensio._table._columns import STRINGS, Column, as_text
from consensio._table._numbers import typical
from consensio._table._spelling import tidy

_BOUND = r"(-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|inf))"
# Bins as `pandas.cut` and R's `cut` print them, or as people type them.
_INTERVAL = re.compile(rf"[(\[]{_BOUND}, ?{_BOUND}[)\]]")
_RANGE = re.compile(r"\W?(\d+(?:\.\d+)?)[^\d\s-]? ?(?:-|\u2013|to) ?\W?(\d+(?:\.\d+)?)\D*")
_OPEN_END = re.compile(r"\D*(\d+(?:\.\d+)?)\D*")
_OPEN_WORDS = ("and", "or", "plus", "above", "over", "under", "inf")


def _middle(name: str, *patterns: re.Pattern[str]) -> float:
    """That of a bin, or NaN if the name is none."""
    for pattern in patterns:
        if match := pattern.fullmatch(re.sub(r"(?<=\d),(?=\d{3}\b(?![.)\]]))", "", name)):
            low, high = (np.clip(float(match[end]), -1e300, 1e300) for end in (1, pattern.groups))
            return (low + high) / 2 if low <= high else math.nan
    return math.nan


def _unit(name: str) -> str:
    """The word after a bin's last number, if it does not just say that the bin is open."""
    match = re.search(r"\d[ +]*([^\W\d]+)\D*$", name.casefold())
    return "" if not match or match[1] in _OPEN_WORDS else match[1].removesuffix("s")


def level_order(column: Column) -> Sequence[object] | None:
    """The levels, lowest first, if the frame declares an order or they are bins such as "20-29"."""
    if column.order is not None or STRINGS not in column.holds:
        return column.order
    if not column.mostly(lambda text: not math.isnan(_middle(tidy(text), _INTERVAL, _RANGE))):
        return None
    names = sorted({tidy(as_text(value)) for value in column.values[~column.gaps]})
    bins = [name for name in names if not math.isnan(_middle(name, _INTERVAL, _RANGE))]
    # The first and the last may be open, as "<18" and "65+" are, and one may say "unknown".
    if len(bins) < 2 or len(names) - len(bins) > max(3, len(names) / 10):
        return None
    middles = {name: _middle(name, _INTERVAL, _RANGE, _OPEN_END) for name in names}
    # The numbers of "6-12 months" and "1-2 years" do not give their order.
    units = {_unit(name) for name in bins}
    units |= {_unit(name) for name in names if not math.isnan(middles[name])} - {""}
    if len(units) > 1:
        return None
    return sorted(
        (name for name in names if not math.isnan(middles[name])), key=middles.__getitem__
    )


@dataclass(frozen=True, eq=False)
class Order(Block):
    #: Each level's place, under its case-folded name unless another level shares that.
    ranks: dict[str, int]
    #: The rank of a missing value or an unknown level.
    fill: float
    #: If the levels are bins, their middles, between which a new bin finds its place.
    middles: np.ndarray | None

    @classmethod
    def fit(cls, source: int, batch: Batch, levels: Sequence[object]) -> Self:
        names = [tidy(as_text(level)) for level in levels]
        spellings = Counter(map(str.casefold, names))
        keys = [name if spellings[name.casefold()] > 1 else name.casefold() for name in names]
        ranks = {key: rank for rank, key in enumerate(keys)}
        values, weights = cls((source,), ranks, math.nan, None).encode(batch)[:, 0], batch.weights
        known = ~np.isnan(values)
        fill = typical(values[known], None if weights is None else weights[known])
        middles = np.array([_middle(name, _INTERVAL, _RANGE, _OPEN_END) for name in names])
        closed = any(not math.isnan(_middle(name, _INTERVAL, _RANGE)) for name in names[:3])
        return cls(
            (source,), ranks, fill, middles if closed and (np.diff(middles) >= 0).all() else None
        )

    @property
    def roles(self) -> list[str]:
        return ["order"]

    def _rank(self, value: object) -> float:
        name = "" if value is None else tidy(as_text(value))
        if (rank := self.ranks.get(name, self.ranks.get(name.casefold()))) is not None:
            return rank
        if self.middles is None or math.isnan(middle := _middle(name, _INTERVAL, _RANGE)):
            return self.fill
        return float(np.interp(middle, self.middles, np.arange(len(self.middles))))

    def encode(self, batch: Batch) -> np.ndarray:
        column = batch.columns[self.sources[0]].as_objects()
        return column.per_row(np.array([self._rank(value) for value in column.values], float))[
            :, None
        ]

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float] | None:
        value = row[self.sources[0]]
        return [self._rank(value)] if isinstance(value, str | int | None) else None
