"""Finding the time and subject columns, from the user's parameters or by short trial fits."""

import contextlib
from collections.abc import Collection, Hashable
from dataclasses import dataclass

import numpy as np

from consensio._core.folds import TooFewRowsError
from consensio._core.numerics import center_and_spread, subsample
from consensio._data.budget import Budget
from consensio._data.encoding import RawTable
from consensio._data.keys import Clock, level_codes, likely_clocks, likely_subjects
from consensio._data.kinds import position_of
from consensio._data.target import standard_scores
from consensio._fit.rows import Rows
from consensio._learn.kfc_boost import KFCBoostLearner
from consensio._learn.learner import Learner, is_auto, read_signs
from consensio._model.encoder import warn_of_column
from consensio._objective.losses import SquaredError
from consensio._parsing.containers import labels_of

_PROBE = KFCBoostLearner(learning_rate=0.3, max_iter=80, n_iter_no_change=8, max_clusters=32)
_PROBE_ROWS, _MIN_ROWS, _PERIOD_ROWS = 2000, 12, 8
_MAX_CLOCKS, _MAX_SUBJECTS = 2, 3
# A column matters if it changes the squared error by this share, and by so many standard errors.
_MATERIAL, _SIGNIFICANT = 0.06, 3.0
# A few later rows cannot reach significance, so this ratio of squared errors is enough by itself.
_EVIDENT_RATIO = 1.6
_SEARCH_SHARE = 0.15
# Under a time limit shorter than this, a second model would take too much time from the first.
_MIN_SECONDS = 1.0


@dataclass(frozen=True)
class Structure:
    clock: Clock | None = None
    subject: int | None = None
    #: Whether the subject's column helps to predict new subjects too, as through its spelling.
    subject_is_feature: bool = False
    #: The columns that may be the time, the subject or a series key: those with no monotonic sign.
    free: Collection[int] = ()

    @property
    def columns(self) -> tuple[int | None, int | None]:
        return None if self.clock is None else self.clock.column, self.subject

    @property
    def ordinary_share(self) -> float:
        """The share of a time limit that the ordinary model gets."""
        return 1 / (1 + 0.8 * (self.subject is not None) + 0.6 * (self.clock is not None))


def find_structure(learner: Learner, rows: Rows, budget: Budget) -> Structure:
    searches = learner.is_automatic and len(rows) >= _MIN_ROWS and budget.remaining > _MIN_SECONDS
    time, subject = (
        None if is_auto(one) and not searches else one for one in (learner.time, learner.subject)
    )
    if time is None and subject is None:
        return Structure()
    if rows.raw is None:
        raise ValueError("time and subject name columns, but X is no table. Leave them out.")
    raw, budget = rows.raw, budget.share(_SEARCH_SHARE)
    signs = read_signs(learner.monotonic_cst, len(raw.names), labels_of(raw.X) or [])
    free = [position for position in raw.columns if not signs[position]]
    named_time, named_subject = (
        _position(raw, free, *one) for one in (("time", time), ("subject", subject))
    )
    if named_time is not None and named_time == named_subject:
        raise ValueError(f"time and subject both name {time!r}. Give two different columns.")
    others = [position for position in free if position not in (named_time, named_subject)]
    probed = _for_probing(rows.aside())

    clock = None if named_time is None else _named_clock(probed.table, named_time, others)
    clocks = likely_clocks(probed.table, others)[:_MAX_CLOCKS] if is_auto(time) else []
    clock = clock or next((one for one in clocks if _time_matters(probed, one)), None)
    if clock is not None and len(clock.strays):
        warn_of_column(
            f"In column {raw.names[clock.column]!r}, {len(clock.strays)} row(s) such as row "
            f"{probed.dataset.numbers[clock.strays[0]]} lie long after all the others. They are "
            "taken for slips or placeholders, and later dates are counted from the rest. Mend or "
            "drop them."
        )
    chosen = named_subject
    if is_auto(subject) and rows.validation.given_groups is None:
        others = [one for one in others if one not in [c for each in clocks for c in each.columns]]
        likely = likely_subjects(probed.table, others, clock or next(iter(clocks), None))
        gains = {one: _subject_gain(probed, one, budget) for one in likely[:_MAX_SUBJECTS]}
        best = max(gains, key=gains.__getitem__, default=None)
        chosen = best if best is not None and gains[best] > _MATERIAL else None
    is_feature = chosen is not None and _describes_new_subjects(probed, chosen)
    return Structure(clock, chosen, is_feature, free)


def _position(raw: RawTable, free: list[int], parameter: str, label: Hashable) -> int | None:
    if label is None or is_auto(label):
        return None
    position = position_of(raw.names, label, parameter)
    if position not in raw.columns:
        raise ValueError(
            f"{parameter} names {label!r}, which is dropped, by columns= or as groups. Keep it, "
            "since predict reads it. To hold its rows out together and no more, give only groups "
            "in fit."
        )
    if position not in free:
        raise ValueError(
            f"{parameter} names {label!r}, but a column under monotonic_cst cannot decide which "
            "model answers a row. Leave out one of the two."
        )
    return position


def _named_clock(raw: RawTable, position: int, others: list[int]) -> Clock:
    if (clock := Clock.of(raw, position, others)) is None:
        raise ValueError(
            f"time names {raw.names[position]!r}, which holds neither dates nor numbers. Convert "
            "it, or give its date format in columns=."
        )
    return clock


def _for_probing(rows: Rows) -> Rows:
    """The rows for trial fits, which use log loss, or squared error on a clipped standard score."""
    dataset = rows.dataset
    if dataset.classes is not None:
        return rows
    y = standard_scores(*center_and_spread(dataset.y, dataset.unit_weights), dataset.y)[:, 0]
    return rows.with_target(y, SquaredError())


def _residuals(rows: Rows, predictions: np.ndarray) -> np.ndarray:
    """The residuals, of shape (rows, outputs), times the square root of each row's weight."""
    targets = rows.dataset.objective.targets(rows.dataset.y)
    predictions = predictions.reshape(len(rows), -1)[:, -targets.shape[1] :]
    return (targets - predictions) * np.sqrt(rows.dataset.unit_weights)[:, None]


def _time_matters(rows: Rows, clock: Clock) -> bool:
    """Whether a model of the earlier rows does worse on the latest than on shuffled ones."""
    cut, random = clock.distinct[3 * (len(clock.distinct) - 1) // 4], np.random.default_rng(0)
    sides = np.flatnonzero(clock.times <= cut), np.flatnonzero(clock.times > cut)
    if len(sides[0]) < _MIN_ROWS / 2:
        return False
    chosen = [subsample(len(one), _PROBE_ROWS, random) for one in sides]
    past, later = (rows.take(one[some]) for one, some in zip(sides, chosen, strict=True))
    try:
        fitted = past.fit(_PROBE, Budget())
    except TooFewRowsError:
        return False
    shuffled = (_residuals(past, fitted.combined.out_of_fold) ** 2).sum(axis=1)
    residuals = _residuals(later, later.predicted_by(fitted))
    losses = (residuals**2).sum(axis=1)
    excess, least = losses.mean() - shuffled.mean(), 1e-4 + _MATERIAL * shuffled.mean()
    noise = np.sqrt(losses.var() / len(losses) + shuffled.var() / len(shuffled))
    worse = excess > least + min(2 * noise, (_EVIDENT_RATIO - 1) * shuffled.mean())
    # Shuffled folds hide errors that are correlated in time, so test for those too.
    times = np.sort(own := clock.times[sides[1]][chosen[1]])
    periods = np.searchsorted(times, own) // _PERIOD_ROWS
    return bool(
        worse or (losses.mean() > 1e-4 and _shared_share(residuals, periods) > _MATERIAL / 2)
    )


def _by_subject(rows: Rows, position: int) -> tuple[Rows, np.ndarray]:
    """Sample a few distinct rows from each of many subjects, and return the subjects' codes too."""
    codes, random = level_codes(rows.table.columns[position]), np.random.default_rng(0)
    order = random.permutation(len(rows))
    if rows.validation.originals is not None:
        order = order[np.sort(np.unique(rows.validation.originals[order], return_index=True)[1])]
    ranks = random.permutation(codes.max() + 1)[codes[order]]
    order, ranks = order[np.argsort(ranks, kind="stable")], np.sort(ranks)
    within = np.arange(len(order)) - np.searchsorted(ranks, ranks)
    kept = np.sort(order[within < max(_PROBE_ROWS / (codes.max() + 1), 12)][:_PROBE_ROWS])
    codes = np.unique(codes[kept], return_inverse=True)[1]
    return rows.take(kept).grouped_by(codes), codes


def _subject_gain(rows: Rows, position: int, budget: Budget) -> float:
    """The share of the squared error on a new subject that its other rows would remove.

    That is what a model gains under shuffled folds by recognising subjects, however it does so.
    """
    if budget.passed:
        return 0.0
    rows, codes = _by_subject(rows, position)
    try:
        residuals = _residuals(rows, rows.fit(_PROBE, Budget()).combined.out_of_fold)
    except TooFewRowsError:
        return 0.0
    return _shared_share(residuals - residuals.mean(axis=0), codes)


def _shared_share(residuals: np.ndarray, codes: np.ndarray) -> float:
    """The R² of predicting each residual from the others with its code; 0 if not significant."""

    def of_others(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(codes, one)[codes] - one for one in values.T])

    others, n_others = of_others(residuals), np.bincount(codes)[codes, None] - 1
    noise = np.sqrt(2 * np.sum(residuals**2 * of_others(residuals**2)))
    if np.sum(residuals * others) <= _SIGNIFICANT * noise:
        return 0.0
    left = min(np.sum((residuals - others / (n_others + k)) ** 2) for k in (0.3, 2, 10))
    return float(1 - left / np.sum(residuals**2))


def _describes_new_subjects(rows: Rows, position: int) -> bool:
    """Whether the column clearly lowers the error on subjects that are held out."""
    rows, codes = _by_subject(rows, position)
    with contextlib.suppress(TooFewRowsError):
        kept, dropped = (
            (_residuals(one, one.fit(_PROBE, Budget()).combined.out_of_fold) ** 2).sum(axis=1)
            for one in (rows, rows.without([position]))
        )
        gains = np.bincount(codes, dropped - kept)
        return bool(gains.sum() > max(1.5 * np.sqrt(len(gains)) * gains.std(), 0.02 * kept.sum()))
    return False
