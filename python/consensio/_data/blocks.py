"""Fitting the blocks of an encoder that do not use the target."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from consensio._data.formats import with_zone_of
from consensio._model.blocks import (
    Batch,
    Block,
    Calendar,
    Dates,
    Filled,
    Format,
    Numbers,
    Vectors,
    refuse_infinity,
)
from consensio._model.categories import (
    AMBIGUOUS,
    MISSING_LEVEL,
    Indicators,
    Levels,
    Order,
    UnknownLevels,
    as_number_text,
    hash_name,
)
from consensio._model.words import TagIndicators
from consensio._parsing.column import STRINGS, Column, as_text
from consensio._parsing.dates import DateFormat
from consensio._parsing.lists import INTERVAL, OPEN_END, RANGE, bin_middle, tags_in
from consensio._parsing.spelling import MISSING_WORDS, tidy

_MAX_TAGS = 100


#: A block and its encoding of the training rows, which is cross-fitted if it uses the target.
FittedBlock = tuple[Block, np.ndarray]


def fit_numbers(source: int, batch: Batch, form: Format, expected: list[str] | None) -> FittedBlock:
    column = batch.columns[source]
    parsed = form.read(column)
    if batch.warn is not None:
        refuse_infinity(column, parsed)
    block = Numbers((source,), np.empty(0), False, expected, form)
    return _with_fills(block, column, parsed, batch.weights)


def fit_dates(
    source: int, batch: Batch, form: DateFormat, expected: list[str] | None, parts: Calendar
) -> FittedBlock:
    """Fit a block of dates, with those of the calendar's `parts` that vary in the training rows."""
    column = batch.columns[source]
    form, parsed = with_zone_of(form, column)
    # A backtest's training rows may have no date at all, so 1970-01-01 then stands in.
    present = np.zeros(1, "datetime64[s]") if np.isnat(parsed).all() else parsed[~np.isnat(parsed)]
    origin = int(present.max().astype("datetime64[s]").astype(np.int64))
    block = Dates((source,), np.empty(0), False, expected, form, origin, np.ones(4, bool))
    varies = np.ptp(block.expand(present), axis=0) > 0
    block = replace(block, parts=np.append(True, varies[1:]) & parts)
    if not block.parts.any():
        return replace(block, fills=np.empty(0)), np.empty((len(column), 0))
    return _with_fills(block, column, parsed, batch.weights)


def _with_fills(
    block: Filled, column: Column, parsed: np.ndarray, weights: np.ndarray | None
) -> FittedBlock:
    values = column.per_row(block.expand(parsed))
    present = np.isfinite(values[:, 0])
    if not present.all():
        values, weights = values[present], None if weights is None else weights[present]
    fills = np.array([_typical(part, weights) for part in values.T])
    block = replace(block, fills=fills, flags_missing=not present.all())
    return block, block.fill(column, parsed)


def _typical(values: np.ndarray, weights: np.ndarray | None) -> float:
    """The median, or the mean of a binary column so that a missing value lies between the two."""
    if not len(values):
        return 0.0
    low, high = values.min(), values.max()
    if ((values == low) | (values == high)).all():
        share = np.average(values == high, weights=weights) if low < high else 0.0
        return float(low * (1 - share) + high * share)
    return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))


def fit_vectors(source: int, batch: Batch, width: int) -> tuple[Vectors, np.ndarray]:
    values = Vectors((source,), np.zeros(width), False).read(batch)
    present, weights = np.isfinite(values), batch.weights
    fills = [
        _typical(part[known], None if weights is None else weights[known])
        for part, known in zip(values.T, present.T, strict=True)
    ]
    block = Vectors((source,), np.array(fills), not present.any(axis=1).all())
    return block, block.fill(values)


def fit_tags(source: int, batch: Batch, separator: str) -> TagIndicators:
    column = batch.columns[source].as_objects()
    rows: Counter[str] = Counter()
    for value, count in zip(column.values, column.counts.tolist(), strict=True):
        rows.update(dict.fromkeys(tags_in(value, separator), count))
    fewest = np.clip(len(column) // 50, 2, 5)
    common = sorted((tag for tag in rows if rows[tag] >= fewest), key=lambda t: (-rows[t], t))
    return TagIndicators((source,), common[:_MAX_TAGS], separator)


def fit_order(source: int, batch: Batch, levels: Sequence[object]) -> Order:
    names = [tidy(as_text(level)) for level in levels]
    spellings = Counter(map(str.casefold, names))
    keys = [name if spellings[name.casefold()] > 1 else name.casefold() for name in names]
    ranks = {key: rank for rank, key in enumerate(keys)}
    values, weights = Order((source,), ranks, math.nan, None).encode(batch)[:, 0], batch.weights
    known = ~np.isnan(values)
    fill = _typical(values[known], None if weights is None else weights[known])
    middles = np.array([bin_middle(name, INTERVAL, RANGE, OPEN_END) for name in names])
    closed = any(not math.isnan(bin_middle(name, INTERVAL, RANGE)) for name in names[:3])
    return Order(
        (source,), ranks, fill, middles if closed and (np.diff(middles) >= 0).all() else None
    )


def fit_levels(column: Column, weights: np.ndarray | None, apart: set[str]) -> Levels:
    """Names that differ only by case are one level, unless their word is among `apart`."""
    names, rows = level_names(column)
    masses = dict(zip(names.tolist(), np.bincount(rows, weights).tolist(), strict=True))
    levels = list(merge_spellings(masses, apart))
    novelty = float((np.bincount(rows) == 1).sum() / len(rows))
    return levels_named(levels, STRINGS in column.holds, novelty)


def levels_named(names: Iterable[str], spelled: bool, novelty: float) -> Levels:
    """The `Levels` with these names, which must come commonest first."""
    numbers = {name: number for number, name in enumerate(names)}
    aliases: dict[str, int] = {}
    for name, number in numbers.items():
        if (alias := as_number_text(name)) != name:
            aliases[alias] = AMBIGUOUS if alias in aliases or alias in numbers else number
    return Levels(numbers, aliases, spelled, novelty)


def only_levels(levels: Levels, kept: np.ndarray, dropped_share: float) -> Levels:
    """The levels with those numbers, numbered in that order. The others then count as new."""
    names = list(levels.numbers)
    chosen = [names[number] for number in kept]
    # Levels such as "NA" are always kept, or they would later be read as missing values.
    chosen += [n for n in names if n.casefold() in MISSING_WORDS and n not in chosen]
    return levels_named(chosen, levels.spelled, max(levels.novelty, dropped_share))


def with_hashed_names(levels: Levels) -> Levels:
    """The levels with hashed names. New levels are then expected, and cause no warning."""
    spellings = Counter(map(str.casefold, levels.numbers))
    # Names are case-folded before hashing, so that any letter case matches. A name is left as it is
    # if folding would merge two levels, or change its length ("ß" to "ss"), which ONNX cannot do.
    numbers = {}
    for name, number in levels.numbers.items():
        key = name.casefold()
        folds = spellings[key] == 1 and key not in MISSING_WORDS and len(key) == len(name)
        numbers[hash_name(key if folds else name)] = number
    aliases = {hash_name(name): number for name, number in levels.aliases.items()}
    letters = "".join(levels.numbers)
    alphabet = "".join(sorted({*letters, *letters.casefold()}))
    return Levels(
        numbers, aliases, levels.spelled, 1.0, True, alphabet, max(map(len, levels.numbers))
    )


def level_names(column: Column) -> tuple[np.ndarray, np.ndarray]:
    """The sorted names of the levels, and each row's position among them."""
    column = column.as_objects()
    texts = [MISSING_LEVEL if value is None else as_text(value) for value in column.values]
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


def usual_spellings(names: Iterable[str], apart: set[str]) -> dict[str, str]:
    """Map each of the `names`, given commonest first, to its commonest variant in letter case.

    A name maps to itself if its case-folded form is in `apart`.
    """
    firsts: dict[str, str] = {}
    return {
        name: name if (key := name.casefold()) in apart else firsts.setdefault(key, name)
        for name in names
    }


def fit_indicators(
    source: int, batch: Batch, n_levels: int, most: int, fewest_rows: int
) -> Indicators:
    """Indicators for at most `most` levels, each with at least `fewest_rows`."""
    levels = batch.levels[source]
    mass = np.bincount(levels, batch.weights, n_levels)[:n_levels]
    shown = np.flatnonzero(np.bincount(levels)[:n_levels] >= fewest_rows)[:most]
    # A new level is encoded as zeros, like the levels that have no indicator. If every level has
    # one, it is encoded as the levels' frequencies.
    unseen = mass[shown] / mass.sum() * (len(shown) == len(mass))
    # With two levels, the first indicator is redundant.
    kept = slice(1 if len(shown) == len(mass) == 2 else None)
    return Indicators((source,), shown[kept], len(mass), unseen[kept])


def fit_unknown_levels(fitted: list[FittedBlock]) -> UnknownLevels | None:
    starts, found = np.cumsum([0, *(len(block.roles) for block, _ in fitted)]), []
    for place, (block, encoded) in enumerate(fitted):
        if (alternatives := block.alternatives(encoded)) is not None:
            values, shares = alternatives
            known = _with_ranks(values[1:], *fitted[place : place + 2])
            found.append((starts[place], values[0, 0], known, np.cumsum(shares)[:-1]))
    if not found:
        return None
    firsts, means, options, cuts = zip(*found, strict=True)
    return UnknownLevels(np.array(firsts), np.array(means), list(options), list(cuts))


def _with_ranks(
    known: np.ndarray, own: FittedBlock, following: FittedBlock | None = None
) -> np.ndarray:
    """Append each known level's rank to its indicators, if the column is ordered.

    The rank is left out if a level that `fit` never saw can have its own, as a new bin does.
    """
    if following is None or not isinstance(order := following[0], Order):
        return known
    if (
        order.sources != own[0].sources
        or order.middles is not None
        or len(order.ranks) > len(known)
    ):
        return known
    rows = [(own[1] == indicators).all(axis=1).argmax() for indicators in known]
    return np.hstack([known, following[1][rows]])
