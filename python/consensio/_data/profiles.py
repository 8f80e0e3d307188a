"""Summing up each training column, so that later batches can be compared with it."""

import math
import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from consensio._core.inputs import Table, take_rows
from consensio._core.numerics import subsample
from consensio._data.dataset import Dataset
from consensio._data.encoding import encoder_if_table
from consensio._data.keys import follows_calendar
from consensio._data.kinds import DATE
from consensio._data.validation import Validation
from consensio._model.blocks import Batch
from consensio._model.drift import Distribution, Profile, Profiles, Screen, observe
from consensio._model.encoder import Encoder, read_or_blank
from consensio._parsing.column import Column

_MAX_ROWS = 3000
# The quantiles that are kept of a number, and the most levels that are kept of a category.
_LEVELS, _MAX_LEVELS = np.r_[0.01, np.linspace(0.025, 0.975, 39), 0.99], 15
# A number that this share of the rows have is set aside as the mode, if this many others remain.
_MODE_SHARE, _MIN_OTHERS = 0.3, 20
# A calendar column with this many levels has every season, weekday, month or hour, so a new level
# counts as drift.
_WHOLE_CYCLES = (4, 7, 12, 24)


def fit_profiles(
    dataset: Dataset, validation: Validation, encoder: Encoder | None, unread: Collection[int]
) -> Profiles | None:
    """None if X is no table. With no `encoder`, one is fitted to all but the `unread` columns."""
    rows = np.flatnonzero(dataset.unit_weights)
    X = take_rows(dataset.X, rows[subsample(len(rows), _MAX_ROWS, np.random.default_rng(0))])
    if (encoder := encoder or encoder_if_table(X, unread)) is None:
        return None
    subject = dataset.keys[1]
    used = sorted({*encoder.needed, *(key for key in dataset.keys if key is not None)})
    with warnings.catch_warnings(action="ignore"):
        natives = encoder.select(X, used)
    columns = {one: _fit_profile(encoder, one, natives[one], one in dataset.keys) for one in used}
    if subject is not None:
        # Which subjects a batch holds is no sign of drift, so their distribution is not kept.
        columns[subject] = replace(columns[subject], distribution=None, mode=math.nan, others=None)
    screen = None if encoder.lenient else _fit_screen(encoder, columns, dataset)
    groups = validation.given_groups
    group_size = 1.0 if groups is None else len(groups) / len(np.unique(groups))
    return Profiles(encoder, columns, subject, group_size, screen)


def _fit_profile(encoder: Encoder, position: int, native: Table, is_key: bool) -> Profile:
    seen, levels = observe(encoder, position, native), encoder.levels.get(position)
    values, name = seen.values[~np.isnan(seen.values)], encoder.names[position]
    moves = (
        is_key
        or encoder.kinds[position] == DATE
        or (follows_calendar(read_or_blank(name, native, lenient=True)) and _are_periods(values))
    )
    novelty = 0.0 if levels is None else levels.novelty
    if levels is not None and moves and (is_key or len(levels) not in _WHOLE_CYCLES):
        novelty = 1.0
    unseen = max(seen.unseen.mean(), novelty)
    distribution, mode, others = None, math.nan, None
    if len(values):
        distribution = _fit_distribution(values, ordered=levels is None)
        distinct, counts = np.unique(values, return_counts=True)
        common = _MODE_SHARE * len(values) <= counts.max() <= len(values) - _MIN_OTHERS
        if common and levels is None:
            mode = float(distinct[counts.argmax()])
            others = _fit_distribution(values[values != mode], ordered=True)
    return Profile(
        len(seen.values),
        float(seen.missing.mean()),
        float(unseen),
        moves,
        distribution,
        mode,
        others,
    )


def _are_periods(values: np.ndarray) -> bool:
    """Whether the values could be years or number the parts of one, unlike a monthly salary."""
    possible = (values >= 0) & (values <= 366) | (values >= 1800) & (values <= 2200)
    return bool((possible & (values % 1 == 0)).all())


def _fit_distribution(values: np.ndarray, *, ordered: bool) -> Distribution:
    distinct, counts = np.unique(values, return_counts=True)
    if not ordered:
        distinct = np.sort(distinct[np.argsort(-counts, kind="stable")[:_MAX_LEVELS]])
    elif len(distinct) > len(_LEVELS):
        distinct = np.unique(np.sort(values)[(_LEVELS * len(values)).astype(np.intp)])
    outline = Distribution(len(values), ordered, distinct, np.empty(0))
    return replace(outline, shares=outline.shares_in(values))


def _fit_screen(encoder: Encoder, columns: dict[int, Profile], dataset: Dataset) -> Screen:
    nothing = {one: Column(name, np.full(1, np.nan)) for one, name in encoder.needed.items()}
    blank = encoder.encode(Batch(nothing, None), 1)[0]
    as_blank = (
        dataset.table.values[dataset.table.sample[:: len(dataset.table.sample) // _MAX_ROWS + 1]]
        == blank
    ).mean(axis=0)
    watched: dict[int, int] = {}
    # Screen one encoded column per input: its number, or else the one that least often equals the
    # encoding of a missing value.
    for feature in np.lexsort(
        (as_blank, encoder.roles != "number", np.ptp(encoder.sources, axis=1))
    ):
        if (source := int(encoder.sources[feature, 0])) in encoder.needed:
            watched.setdefault(source, feature)
    features, profiles = (
        np.array(list(watched.values()), np.intp),
        [columns[one] for one in watched],
    )
    ranges = np.array([one.usual_range for one in profiles]).reshape(-1, 2).T
    rare = [
        (p.others.n_values if p.others else (1 - p.missing) * p.n_rows) / p.n_rows for p in profiles
    ]
    limits = [0.2 * np.array(rare), np.minimum(0.4 + 0.65 * as_blank[features], 0.995)]
    commonest = np.array([[one.mode for one in profiles], blank[features]])
    return Screen(np.array(list(watched), np.intp), features, ranges, commonest, np.array(limits))
