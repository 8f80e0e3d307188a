"""Fitting for later dates: candidate forecasts, weighted and calibrated by backtests.

A candidate adds a trend either to the ordinary model, or to each series' last level and the
*shape*: a KFCBoost model of the target once each series' slowly moving level is removed. Time is
rescaled so that the training dates run from -1 to 0.
"""

import contextlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from consensio._core.checks import progress
from consensio._core.folds import TooFewRowsError
from consensio._core.numerics import subsample, typical_error
from consensio._data.budget import Budget
from consensio._data.dataset import Dataset
from consensio._data.keys import Clock, fit_key_reader, likely_clocks, series_columns
from consensio._data.kinds import DROP, Reading
from consensio._fit.examples import with_examples
from consensio._fit.rows import Fitted, Judged, Rows
from consensio._fit.search import Structure
from consensio._learn.intervals import conformal_quantiles
from consensio._learn.kfc_boost import KFCBoostLearner
from consensio._learn.learner import Learner
from consensio._learn.trends import History, Trend
from consensio._model.blocks import Calendar
from consensio._model.cases import FUTURE, Forecast, ForecastErrors, Future, Tempering, hash_series
from consensio._model.encoder import Encoder
from consensio._model.quantiles import LEVELS

_SHAPE = KFCBoostLearner(learning_rate=0.12, max_iter=600, n_iter_no_change=30)
# A window is this share of the distinct dates. Each backtest's origin is one window earlier than
# the last, and it forecasts two windows. The latest `_CLAIMED_ORIGINS` give the reported loss.
_WINDOW, _ORIGINS, _CLAIMED_ORIGINS = 0.1, 4, 3
_MAX_BACKTEST_ROWS, _MIN_PAST_ROWS = 12_000, 4
# The ordinary model and the shape need this many years of data to tell a season from a trend.
_ORDINARY_SEASON, _SHAPE_SEASON = 1.25, 1.8
# A candidate's weight falls as this power of its loss, in each resample of the backtests.
_SHARPNESS, _RESAMPLES = 3.5, 64
# The prior odds of no trend, and how much less each earlier block of time counts.
_FLAT_ODDS, _FORGETTING = 2.0, 0.85
_BLOCKS_A_WINDOW = 2
_BACKTEST_SHARE = 0.7
# An interval widens by up to this share if the rows of a window share their errors, since a few
# windows estimate such errors poorly.
_SHARED_DOUBT = 0.25


@dataclass(frozen=True)
class _Timeline:
    """The training rows that have a time and positive weight, with the series of each."""

    rows: Rows
    #: Each row's time, rescaled so that the training dates run from -1 to 0.
    times: np.ndarray
    series: np.ndarray
    n_series: int
    clock: Clock

    def held_day(self, until: float) -> tuple[int, float] | None:
        """The time column and the day of the year at `until`, at which forecasts hold that feature.

        None if the column is no date, or if the history is long enough to tell season from trend.
        """
        first, last = self.clock.distinct[[0, -1]]
        end = last + until * (last - first)
        short = self.clock.is_date and end - first < _ORDINARY_SEASON * self.clock.year
        return (self.clock.column, self.clock.day_of_year(end)) if short else None

    def take(self, places: np.ndarray) -> "_Timeline":
        rows, times, series = self.rows.take(places), self.times[places], self.series[places]
        return replace(self, rows=rows, times=times, series=series)


@dataclass(frozen=True)
class _Plan:
    """The candidates, which are the same at every origin."""

    multiplies: bool
    #: The smoothing width of the level that is removed before the shape is fitted.
    past_width: float
    #: The candidate smoothing widths of the last level, from which the shape's forecasts start.
    level_widths: np.ndarray
    trends: list[Trend]
    #: How the shape reads the time column and its proxies: dropped, or as calendar features only.
    timeless: dict[int, Reading]
    #: The candidates' prior weights, of shape (1 + trends, 1 + level widths). The first row has no
    #: trend, and the first column uses the ordinary model in place of the shape.
    prior: np.ndarray


class _Candidates(NamedTuple):
    """The candidate forecasts, fitted to the rows up to one origin."""

    shape: Fitted
    #: `growth` has shape (1 + trends, series, `HORIZONS`, outputs), and `levels` has shape (1 +
    #: trends, level widths, series, outputs).
    growth: np.ndarray
    levels: np.ndarray
    #: Whether each series has rows.
    seen: np.ndarray
    multiplies: bool

    def forecast(self, weights: np.ndarray) -> Forecast:
        """Average the candidates' levels and trends under these `weights`, on the link scale."""
        used, share = np.flatnonzero(weights.any(axis=1)), weights[:, 1:].sum()
        paths = np.zeros((2, len(self.seen) + 1, *self.growth.shape[2:]))
        for path, own in zip(paths, (weights[:, 0], weights[:, 1:].sum(axis=1)), strict=True):
            path[:-1] = np.tensordot(own[used] / (own.sum() or 1), self.growth[used], 1)
        paths[1, :-1] += np.tensordot(weights[used, 1:] / (share or 1), self.levels[used])[:, None]
        paths[0, -1] = np.median(paths[int(share > 0.5), :-1][self.seen], axis=0)
        paths[0, -1] -= paths[0, -1, 0]
        return Forecast(self.multiplies, paths, float(share))


class _Backtest(NamedTuple):
    origin: float
    candidates: _Candidates
    #: The rows after the origin. Their times are horizons, and rows of a series with no past are
    #: put in one extra series.
    later: _Timeline
    ordinary: np.ndarray
    shape: np.ndarray
    #: Each row's block of time, counted back from the end.
    blocks: np.ndarray

    def predict(self, weights: np.ndarray) -> np.ndarray:
        forecast, later = self.candidates.forecast(weights), self.later
        return forecast.predict(self.ordinary, self.shape, later.series, later.times)


def fit_future(
    learner: Learner, rows: Rows, structure: Structure, subjects: Encoder | None, budget: Budget
) -> tuple[Future, Judged] | None:
    """Fit and backtest the forecast for later dates. None if dates or rows are too few."""
    clock = structure.clock
    assert clock is not None
    if len(distinct := clock.distinct) < 3:
        return None
    end, span, dated = distinct[-1], np.ptp(distinct), np.flatnonzero(np.isfinite(clock.times))
    rows = rows.take(dated)
    times = (clock.times[dated] - end) / span
    columns = () if rows.dataset.objective.n_classes else _series_columns(rows, times, structure)
    reader, keys = fit_key_reader(rows.table, clock, columns)
    hashes, series = np.unique(hash_series(keys[:, len(clock.blocks) :]), return_inverse=True)
    timeline = _Timeline(rows, times, series, len(hashes), clock)
    plan = _plan(timeline, span, constrained=learner.monotonic_cst is not None)

    backtests = _backtests(learner, _sampled(timeline), plan, budget.share(_BACKTEST_SHARE))
    if not backtests:
        return None
    losses = _block_losses(backtests, plan)
    # Each backtest is scored under candidate weights that were chosen without its own rows.
    predictions = [one.predict(_weigh(losses, plan, np.unique(one.blocks))) for one in backtests]
    tempering = errors = None
    if rows.dataset.objective.n_classes:
        tempering = _fit_tempering(backtests, predictions, timeline)
        predictions = list(map(tempering.apply, predictions))
    else:
        errors = _fit_errors(backtests, predictions, rows.dataset)
        predictions = [one.clip(*errors.bounds) for one in predictions]

    candidates = _fit_candidates(timeline, plan, budget)
    forecast = candidates.forecast(_weigh(losses, plan, np.arange(0)))
    shape = candidates.shape
    model = with_examples(shape.combined.model(None), shape.dataset) if forecast.share else None
    held = timeline.held_day(0.0)
    bounds = (
        clock.scale,
        float(end),
        float(span),
        float(clock.margin),
        None if held is None else held[1],
    )
    future = Future(
        clock.column, reader, *bounds, hashes, subjects, model, forecast, tempering, errors
    )
    return future, _judged(backtests, predictions)


def _series_columns(rows: Rows, times: np.ndarray, structure: Structure) -> list[int]:
    assert structure.clock is not None
    subject = [] if structure.subject is None else [structure.subject]
    others = [one for one in structure.free if one not in structure.clock.columns]
    return list(series_columns(rows.table, others, times)) or subject


def _plan(timeline: _Timeline, span: float, *, constrained: bool) -> _Plan:
    clock, dataset, raw = timeline.clock, timeline.rows.dataset, timeline.rows.table
    step = float(np.median(np.diff(np.unique(timeline.times))))
    seasonal = bool(span >= _SHAPE_SEASON * clock.year)
    year = clock.year / span if seasonal else 0.0
    timeless = {
        other.column: Reading(DROP)
        for other in likely_clocks(raw, raw.columns)
        if _rises_with(other.times, timeline.times)
    }
    calendar = replace(
        raw.readings[clock.column], calendar=Calendar(days=False, day_of_year=seasonal)
    )
    timeless |= {} if seasonal else dict.fromkeys(clock.columns, Reading(DROP))
    timeless[clock.column] = calendar if clock.is_date else Reading(DROP)
    multiplies = dataset.classes is not None or bool(dataset.y.min() >= 0 < dataset.y.max())
    trends = [
        Trend(width, own, compounds)
        for width in np.maximum([0.06, 0.15, 0.5], np.array([1, 2, 4]) * max(1.5 * step, year))
        for own in (False, True)[: 1 + (timeline.n_series > 1)]
        for compounds in (True, False)[: 1 + multiplies]
    ]
    widths = np.geomspace(max(0.005, step / 2), max(0.2, 2 * step), 4)
    by_trend = np.r_[_FLAT_ODDS, np.full(len(trends), 1 / len(trends))]
    # The shape cannot enforce a monotonic constraint, so under one its prior weight is zero.
    by_level = np.r_[1, np.full(len(widths), (not constrained) / len(widths))]
    past_width = max(0.06, 1.5 * step, 0.45 * year)
    return _Plan(multiplies, past_width, widths, trends, timeless, np.outer(by_trend, by_level))


def _rises_with(values: np.ndarray, times: np.ndarray) -> bool:
    known = np.isfinite(values)
    return bool(np.ptp(values[known]) and np.corrcoef(values[known], times[known])[0, 1] > 0.9)


def _sampled(timeline: _Timeline) -> _Timeline:
    """Subsample for the backtests, by whole series if possible: a level needs all of its rows."""
    share, random = _MAX_BACKTEST_ROWS / len(timeline.times), np.random.default_rng(0)
    if share >= 1:
        return timeline
    of_series = max(share, 20 / timeline.n_series)
    kept = np.flatnonzero((random.random(timeline.n_series) < of_series)[timeline.series])
    some = timeline.take(kept[subsample(len(kept), _MAX_BACKTEST_ROWS, random)])
    used, series = np.unique(some.series, return_inverse=True)
    return replace(some, series=series, n_series=len(used))


def _fit_candidates(past: _Timeline, plan: _Plan, budget: Budget) -> _Candidates:
    """Remove each series' slow level, fit the shape to the rest, then fit trends and levels."""
    rows, dataset = past.rows.reading(plan.timeless), past.rows.dataset
    objective, weights = dataset.objective, dataset.unit_weights

    def history(targets: np.ndarray, expected: np.ndarray) -> History:
        by_row = past.times, past.series, past.n_series, targets, expected, weights
        return History.of(*by_row, multiplies=plan.multiplies)

    if objective.n_classes:
        shape = rows.fit(_SHAPE, budget)
        found = history(np.eye(objective.n_classes)[dataset.y], _expected(rows, shape))
    else:
        y = dataset.y[:, None]
        plain = history(y, np.full_like(y, plan.multiplies))
        levels = plain.past_levels(plan.past_width)[past.series, plain.bins, 0]
        rest = dataset.y / np.exp(levels) if plan.multiplies else dataset.y - levels
        shape = rows.with_target(rest, objective).fit(_SHAPE, budget)
        expected = _expected(rows, shape)
        # Levels are means, so recentre the shape's predictions, which may estimate a quantile.
        found = history(y, (expected + np.average(rest - expected, weights=weights))[:, None])
    slopes = [found.slopes(trend) for trend in plan.trends]
    growth = [found.growth(*pair) for pair in zip(slopes, plan.trends, strict=True)]
    slopes, growth = [0 * slopes[0], *slopes], [0 * growth[0], *growth]
    last = [[found.last_levels(width, one) for width in plan.level_widths] for one in slopes]
    return _Candidates(shape, np.array(growth), np.array(last), found.seen, plan.multiplies)


def _expected(rows: Rows, shape: Fitted) -> np.ndarray:
    """The shape's predictions, which are out-of-fold unless a time limit subsampled its rows."""
    whole = len(shape.dataset) == len(rows)
    return shape.combined.out_of_fold if whole else rows.predicted_by(shape)


def _backtests(
    learner: Learner, timeline: _Timeline, plan: _Plan, budget: Budget
) -> list[_Backtest]:
    """Backtest at each origin, the latest first."""
    distinct, ranks = np.unique(timeline.times, return_inverse=True)
    window, backtests = max(round(_WINDOW * len(distinct)), 1), list[_Backtest]()
    origins = [len(distinct) - 1 - window * back for back in range(1, _ORIGINS + 1)]
    stand_in = _SHAPE if learner.resembles_kfc_boost else learner
    for number, origin in enumerate(
        progress(origins, verbose=bool(learner.verbose), label="Backtesting")
    ):
        past = np.flatnonzero(ranks <= origin)
        if origin < 1 or len(past) < _MIN_PAST_ROWS or (budget.passed and backtests):
            break
        later = np.flatnonzero((origin < ranks) & (ranks <= origin + 2 * window))
        blocks = (len(distinct) - 1 - ranks[later]) * _BLOCKS_A_WINDOW // window
        shifted = replace(timeline, times=timeline.times - distinct[origin])
        before, after = shifted.take(past), shifted.take(later)
        own = budget.share(1 / (len(origins) - number))
        with contextlib.suppress(TooFewRowsError):
            ordinary = after.rows.predicted_by(
                before.rows.fit(stand_in, own.share(0.5)), timeline.held_day(distinct[origin])
            )
            candidates = _fit_candidates(before, plan, own)
            series = np.where(candidates.seen[after.series], after.series, after.n_series)
            shape = after.rows.predicted_by(candidates.shape)
            after = replace(after, series=series)
            backtests.append(
                _Backtest(distinct[origin], candidates, after, ordinary, shape, blocks)
            )
    return backtests


def _block_losses(backtests: list[_Backtest], plan: _Plan) -> np.ndarray:
    """Each candidate's summed loss in each block of time, of shape (candidates, blocks)."""
    losses = np.zeros((plan.prior.size, 1 + max(one.blocks.max() for one in backtests)))
    latest = backtests[0].later.rows.dataset
    objective, unit = latest.objective, latest.objective.unit_of(latest.y)
    if latest.classes is None:
        objective = objective.scaled_to((latest.y - backtests[0].ordinary) / unit)
    for backtest in backtests:
        dataset = backtest.later.rows.dataset
        y = dataset.y if unit == 1 else dataset.y / unit
        weights = dataset.unit_weights
        for own, chosen in zip(losses, np.eye(len(losses)), strict=True):
            predictions = backtest.predict(chosen.reshape(plan.prior.shape)) / unit
            with np.errstate(over="ignore"):
                by_row = np.minimum(weights * objective.row_losses(y, predictions), 1e100)
            own += np.bincount(backtest.blocks, by_row, len(own))
    return losses


def _weigh(losses: np.ndarray, plan: _Plan, left_out: np.ndarray) -> np.ndarray:
    """The candidates' weights, averaged over Bayesian bootstraps of the blocks (Yao et al. 2018).

    Unconstrained stacking would overfit so few windows.
    """
    draws = np.random.default_rng(0).exponential(size=(losses.shape[1], _RESAMPLES))
    draws *= _FORGETTING ** np.arange(len(draws))[:, None]
    draws[left_out] = 0
    with np.errstate(divide="ignore"):
        logs = np.log(plan.prior.reshape(-1, 1)) - _SHARPNESS * np.log(losses @ draws + 1e-300)
    weights = special.softmax(logs, axis=0).mean(axis=1).reshape(plan.prior.shape)
    weights[:, 1:] *= weights[:, 1:].sum() > 0.02
    return weights / weights.sum()


def _judged(backtests: list[_Backtest], predictions: list[np.ndarray]) -> Judged:
    """The latest windows' rows, each forecast from the origin just before its own window."""
    parts = []
    for backtest, predicted in zip(backtests[:_CLAIMED_ORIGINS], predictions, strict=False):
        dataset, windows = backtest.later.rows.dataset, backtest.blocks // _BLOCKS_A_WINDOW
        weights = np.ones(len(dataset)) if dataset.weights is None else dataset.weights
        own = dataset.numbers, predicted, dataset.y, weights, backtest.blocks
        parts.append([array[windows == windows.max()] for array in own])
    arrays = [np.concatenate(one) for one in zip(*parts, strict=True)]
    return Judged(FUTURE, *(array[np.argsort(arrays[0])] for array in arrays))


def _joined(backtests: list[_Backtest]) -> tuple[np.ndarray, ...]:
    """Every later row's target, weight, horizon and backtest."""
    parts = [
        (dataset.y, dataset.unit_weights, one.later.times, np.full(len(dataset), number))
        for number, one in enumerate(backtests)
        for dataset in [one.later.rows.dataset]
    ]
    return tuple(map(np.concatenate, zip(*parts, strict=True)))


def _fit_tempering(
    backtests: list[_Backtest], predictions: list[np.ndarray], timeline: _Timeline
) -> Tempering:
    """How far probabilities must move toward the recent frequencies, as the backtests show."""
    n_classes = timeline.rows.dataset.objective.n_classes

    def frequencies(until: float) -> np.ndarray:
        recent = np.exp((timeline.times - until).clip(None, 0) / 0.2) * (timeline.times <= until)
        dataset = timeline.rows.dataset
        counts = 0.5 + np.bincount(dataset.y, dataset.unit_weights * recent, n_classes)
        return counts / counts.sum()

    def loss(sharpness: float) -> float:
        # The penalty, worth about twenty rows, shrinks toward no tempering when rows are few.
        total = 2 * (sharpness - 1) ** 2
        for backtest, predicted, known in zip(backtests, predictions, known_then, strict=True):
            later = backtest.later.rows.dataset
            tempered = Tempering(sharpness, known).apply(predicted)
            total += later.unit_weights @ later.objective.row_losses(later.y, tempered)
        return total

    known_then = [frequencies(backtest.origin) for backtest in backtests]
    return Tempering(float(min(np.linspace(0.1, 1.1, 21), key=loss)), frequencies(0.0))


def _fit_errors(
    backtests: list[_Backtest], predictions: list[np.ndarray], dataset: Dataset
) -> ForecastErrors:
    y, weights, horizon, origins = _joined(backtests)
    predicted = np.concatenate(predictions)
    unit = typical_error(predicted, weights)
    errors, multiplies = (y - predicted) / unit, backtests[0].candidates.multiplies
    ends = dataset.y.min() >= 0, dataset.y.max() <= 0
    bounds, shares = np.where(ends, 0.0, [-np.inf, np.inf]), weights / weights.sum()

    def deviance(model: ForecastErrors) -> float:
        """The Laplace deviance of the errors, with the overall scale profiled out."""
        scale = model.scale(predicted, horizon)
        return np.log(shares @ np.abs(errors / scale) + 1e-300) + shares @ np.log(scale)

    scales = [
        ForecastErrors(len(y), unit, power, diffusion, drift, np.empty(0), bounds)
        for power in ((0.0, 0.25, 0.5, 0.75, 1.0) if multiplies else (0.0,))
        for diffusion, drift in ((2, 0), (6, 0), (15, 5), (40, 15), (100, 50))
    ]
    # Errors usually grow with the prediction. A small sample cannot show that, so the penalty
    # favours a power of 1.
    model = min(scales, key=lambda one: deviance(one) + 4 * (1 - one.power) ** 2 / len(y))
    scores = errors / model.scale(predicted, horizon)
    # The next window's bias may have either sign, so each backtest's bias is also mirrored.
    best = dataset.objective.baseline if dataset.objective.has_corner else _mean
    biases = np.array(
        [best(scores[origins == one], weights[origins == one])[0] for one in range(len(backtests))]
    )
    mirrored = np.concatenate([scores, scores - 2 * biases[origins]])
    shared = np.mean(biases**2) / (shares @ scores**2 or 1)
    quantiles = conformal_quantiles(mirrored, np.tile(weights, 2), len(y), LEVELS)
    return replace(model, errors=quantiles * (1 + _SHARED_DOUBT * min(shared, 1)))


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.array([np.average(values, weights=weights)])
