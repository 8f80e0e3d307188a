"""The report on the input columns: typical values, importances, effects and high-loss segments."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from consensio._core.inputs import Table
from consensio._data.kinds import DATE
from consensio._explain.reasons import importances, partial_dependence
from consensio._explain.shapley import TooWideError
from consensio._model.blocks import Dates, Numbers
from consensio._model.drift import Observed, Profiles, observe
from consensio._model.encoder import Encoder
from consensio._model.examples import EncodedRows, RawRows
from consensio._model.model import Model
from consensio._report.charts import Chart, Line, as_date, line_chart, percent, short

_MAX_BARS, _MAX_EFFECTS, _MAX_SEGMENTS = 15, 6, 6
# Explaining a row takes time in proportion to its columns, so wide tables use fewer rows.
_EXPLAINED_ENTRIES, _MIN_EXPLAINED_ROWS = 2000, 12
_GRID, _AVERAGED_ROWS = np.linspace(0.03, 0.97, 13), 60
# So that the page reveals no training row, a value is shown only if `_MIN_SHOWN_ROWS` rows have it
# or lie on each side of it. A segment needs `_MIN_SEGMENT_ROWS` test rows.
_MIN_SHOWN_ROWS, _MIN_SEGMENT_ROWS = 3, 20
# A segment's mean loss must be this many standard errors above the overall mean.
_SIGNIFICANT = 3.0


class Bars(NamedTuple):
    title: str
    #: Each bar's name, its value in words, and its length from 0 to 1.
    rows: list[tuple[Hashable, str, float]]


def _level_names(encoder: Encoder, position: int) -> list[str] | None:
    """The names of a column's levels. None for numbers, and for subjects, which are hashed."""
    levels = encoder.levels.get(position)
    return (
        None if levels is None or levels.hashed else [one or "(missing)" for one in levels.numbers]
    )


def _speller(encoder: Encoder, position: int) -> Callable[[float], str]:
    return as_date if encoder.kinds[position] == DATE else short


def typical_values(profiles: Profiles, position: int) -> str:
    encoder, profile = profiles.encoder, profiles.columns.get(position)
    if profile is None or (found := profile.distribution) is None:
        return ""
    if found.ordered:
        tail = max(0.05, (_MIN_SHOWN_ROWS + 0.5) / found.n_values)
        return " to ".join(map(_speller(encoder, position), found.at(tail, 1 - tail))) * (
            tail < 0.3
        )
    count = f"{len(encoder.levels[position]):,} levels"
    names, first = _level_names(encoder, position), found.shares[:-1].argmax()
    if names is None or found.shares[first] * found.n_values < _MIN_SHOWN_ROWS:
        return count
    return f"{count}; {found.shares[first]:.0%} {names[int(found.values[first])]}"


def column_importances(model: Model) -> np.ndarray | None:
    """Each column's importance, or None for a model that cannot explain itself."""
    if model.examples is None:
        return None
    n_rows = max(_EXPLAINED_ENTRIES // model.examples.sample.n_columns, _MIN_EXPLAINED_ROWS)
    try:
        return importances(model, n_rows)
    except TooWideError:
        return None


def importance_bars(names: list[Hashable], shares: np.ndarray) -> Bars:
    shown = [one for one in np.argsort(-shares, kind="stable")[:_MAX_BARS] if shares[one] > 0]
    rows = [(names[one], shares[one]) for one in shown]
    if hidden := np.count_nonzero(shares) - len(shown):
        rows.append((f"{hidden} more", 1 - shares[shown].sum()))
    longest = max(share for _, share in rows)
    return Bars("", [(name, f"{share:.1%}", share / longest) for name, share in rows])


def effects(model: Model, shares: np.ndarray, output: int) -> Iterator[Chart | Bars]:
    """The partial dependence on each of the leading columns. `output` picks a class."""
    assert model.examples is not None and model.profiles is not None
    sample, encoder = model.examples.sample, model.profiles.encoder
    spell = short if model.classes is None else percent
    for position in np.argsort(-shares, kind="stable")[:_MAX_EFFECTS].tolist():
        values, name = (
            _sample_values(sample, encoder, position),
            str(encoder.column_names[position]),
        )
        names = _level_names(encoder, position)
        if not shares[position] or len(donors := _donors(values, names is not None)) < 2:
            continue
        means = partial_dependence(model, position, donors, _AVERAGED_ROWS)
        means = means if means.ndim == 1 else means[:, output]
        if names is None:
            yield line_chart(
                name, "", [Line(values[donors], means)], _speller(encoder, position), spell
            )
            continue
        labels = [names[int(number)] for number in values[donors]]
        order = np.argsort(encoder.level_ranks(position, labels) or -means, kind="stable")
        lengths = np.abs(means) / (np.abs(means).max() or 1)
        yield Bars(
            name, [(labels[one], spell(float(f"{means[one]:.4g}")), lengths[one]) for one in order]
        )


def _sample_values(sample: EncodedRows | RawRows, encoder: Encoder, position: int) -> np.ndarray:
    """One column's values in the example rows, in the form of `Observed.values`."""
    if position in encoder.levels and encoder.levels[position].hashed:
        return np.full(len(sample), np.nan)
    if isinstance(sample, RawRows):
        return observe(encoder, position, sample.columns[position]).values
    if position in encoder.levels:
        numbers = sample.levels[:, position]
        return np.where(numbers < len(encoder.levels[position]), numbers, np.nan)
    values = encoder.blank_missing(sample.values.copy(), sample.values)[
        :, encoder.sources[:, 0] == position
    ]
    block = next((one for one in encoder.blocks if one.sources == (position,)), None)
    if isinstance(block, Dates) and block.parts[0]:
        return block.origin + 86_400 * values[:, 0]
    return values[:, 0] if isinstance(block, Numbers) else np.full(len(sample), np.nan)


def _donors(values: np.ndarray, are_levels: bool) -> np.ndarray:
    """The indices of the rows whose values form the column's partial dependence grid."""
    rows = np.flatnonzero(~np.isnan(values))
    _, firsts, counts = np.unique(values[rows], return_index=True, return_counts=True)
    if are_levels or len(firsts) <= len(_GRID):
        common = np.argsort(-counts, kind="stable")[: len(_GRID)]
        return rows[firsts[np.sort(common[counts[common] >= _MIN_SHOWN_ROWS])]]
    places = np.searchsorted(np.cumsum(counts), _GRID * len(rows))
    return rows[firsts[np.unique(places)]]


def worst_segments(
    profiles: Profiles, X: Table, losses: np.ndarray, weights: np.ndarray
) -> list[tuple[Hashable, str, np.ndarray]]:
    """The worst segment of each column that has one: the column's name, a label and a row mask."""
    encoder, found = profiles.encoder, list[Any]()
    losses = losses / (losses.max() or 1)
    excess = weights * (losses - np.average(losses, weights=weights))
    for position, native in encoder.select(X, profiles.columns).items():
        segments = [
            (excess[rows].sum() / np.sqrt(rows.sum()) / (excess.std() or 1), label, rows)
            for label, rows in _segments(encoder, position, observe(encoder, position, native))
            if max(_MIN_SEGMENT_ROWS, 0.01 * len(rows)) <= rows.sum() < 0.9 * len(rows)
        ]
        if segments and (worst := max(segments, key=lambda one: one[0]))[0] > _SIGNIFICANT:
            found.append((worst[0], encoder.column_names[position], *worst[1:]))
    return [one[1:] for one in sorted(found, key=lambda one: -one[0])[:_MAX_SEGMENTS]]


def _segments(encoder: Encoder, position: int, seen: Observed) -> Iterator[tuple[str, np.ndarray]]:
    yield "missing", seen.missing
    yield "new or unreadable", seen.unseen
    distinct, counts = np.unique(present := seen.values[~np.isnan(seen.values)], return_counts=True)
    spell = _speller(encoder, position)
    if (names := _level_names(encoder, position)) is not None:
        for number in distinct[np.argsort(-counts)[:100]]:
            yield names[int(number)], seen.values == number
    elif position not in encoder.levels and len(distinct) <= 6:
        yield from ((spell(value), seen.values == value) for value in distinct)
    elif position not in encoder.levels:
        edges = np.unique(np.quantile(present, [0.2, 0.4, 0.6, 0.8], method="lower"))
        yield f"up to {spell(edges[0])}", seen.values <= edges[0]
        for low, high in itertools.pairwise(edges):
            yield (
                f"over {spell(low)}, up to {spell(high)}",
                (low < seen.values) & (seen.values <= high),
            )
        yield f"over {spell(edges[-1])}", seen.values > edges[-1]
