"""Rows that shuffled folds do not represent: duplicates, new subjects and later dates."""

import math
from collections.abc import Hashable

import numpy as np
from scipy import special

from consensio._core.estimator import part
from consensio._core.results import figure
from consensio._model.encoder import Encoder
from consensio._model.model import Case, Model
from consensio._model.quantiles import Predicted, Quantiles, at_levels, quantiles_in_batches
from consensio._model.stacks import softmax
from consensio._model.table import PreparedTable

SHUFFLED, DUPLICATE, NEW_SUBJECT, FUTURE = "shuffled", "duplicate", "new_subject", "future"
#: The horizons at which a forecast's trends are tabulated, as multiples of the training period.
HORIZONS = np.array([0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.45, 0.7, 1, 2])
LARGEST_STEPS, LONGEST_HORIZON, SERIES_BITS = 2.0**52, 1e6, 21
LEAST_PROBABILITY = 1e-12
# The standard error of the growth that a forecast adds, as a share of that growth.
TREND_DOUBT = 0.75


@part("duplicates")
class Duplicates(Case):
    """Predicts a row that repeats training inputs from the targets of those training rows.

    If they have total weight c and weighted target sum S, the prediction is (S + m p) / (c + m).
    """

    name = DUPLICATE

    #: For each encoded column, the step to which it is rounded and its factor in the hash.
    steps: np.ndarray
    factors: np.ndarray
    #: The sorted hashes of the training rows, the weight c of each, and S / c as (hashes, outputs).
    hashes: np.ndarray
    counts: np.ndarray
    means: np.ndarray
    #: m, the weight of the model's own prediction p.
    prior_weight: float
    intervals: Quantiles | None

    def find(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray]:
        return _look_up(self.hashes, hash_rows(table.values, self.steps, self.factors))

    def predict(self, rest: Model, table: PreparedTable, keys: np.ndarray) -> np.ndarray:
        return shrunk(rest.predict(table), self.counts[keys], self.means[keys], self.prior_weight)

    def predict_quantiles(
        self, rest: Model, table: PreparedTable, keys: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        assert self.intervals is not None
        rows = Predicted(self.predict(rest, table, keys), None, table.values)
        return quantiles_in_batches(self.intervals, levels, rows)


def hash_rows(values: np.ndarray, steps: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """A hash that is equal for rows that match in single precision. It wraps around in 64 bits."""
    with np.errstate(over="ignore"):
        rounded = (values / steps).clip(-LARGEST_STEPS, LARGEST_STEPS).astype(np.float32)
    return (np.rint(rounded).astype(np.int64) * factors).sum(axis=1)


def shrunk(
    predictions: np.ndarray, counts: np.ndarray, means: np.ndarray, prior_weight: float
) -> np.ndarray:
    """The `means`, of shape (rows, outputs), shrunk toward the predictions."""
    shares = counts / (counts + prior_weight)
    if predictions.ndim == 1:
        return shares * means[:, 0] + (1 - shares) * predictions
    means = np.hstack([1 - means, means]) if means.shape[1] == 1 else means
    return shares[:, None] * means + (1 - shares[:, None]) * predictions


def _look_up(known: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Whether each key is among the sorted `known` ones, and its position there."""
    places = np.searchsorted(known, keys).clip(max=len(known) - 1)
    return known[places] == keys, places


@part("new_subjects")
class NewSubjects(Case):
    """A row whose subject is missing, or was not in `fit`, is answered by a `model` of its own."""

    name = NEW_SUBJECT

    #: The position of the subject's column.
    column: int
    #: This encoder gives one column: the subject's level number, or -1 for a new subject.
    subjects: Encoder
    model: Model
    #: The weight of the ordinary model's prediction in the blend.
    ordinary_share: float

    @property
    def encoders(self) -> list[Encoder]:
        return [self.subjects, *self.model.encoders]

    def find(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray]:
        numbers = self.subjects.transform(table.X, quiet=True)
        return numbers[:, 0] < 0, numbers

    def predict(self, rest: Model, table: PreparedTable, keys: np.ndarray) -> np.ndarray:
        own, share = self.model.predict(table.under(self.model.encoder)), self.ordinary_share
        return (1 - share) * own + share * rest.predict(table) if share else own

    def predict_quantiles(
        self, rest: Model, table: PreparedTable, keys: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        own, share = (
            self.model.predict_quantiles(table.under(self.model.encoder), levels),
            self.ordinary_share,
        )
        if not share:
            return own
        # The ordinary model shifts the centre of the interval, and does not change its width.
        middles = [one.predict(table.under(one.encoder)) for one in (self.model, rest)]
        intervals = self.model.intervals
        assert intervals is not None
        bounds = intervals.support.bounds * intervals.unit
        return (own + share * (middles[1] - middles[0])[:, None]).clip(*bounds)


@part("forecast_errors")
class ForecastErrors:
    """The distribution of the backtests' errors, scaled by the prediction and the horizon h."""

    n_rows: int
    #: The scale is (|prediction| / unit + `SMALL`)^power √(1 + diffusion h + (drift h)²).
    unit: float
    power: float
    diffusion: float
    drift: float
    #: The quantiles at `LEVELS` of the errors, in units of `unit` times the scale.
    errors: np.ndarray
    #: The least and greatest value that the target can take.
    bounds: np.ndarray

    SMALL = 0.05

    def scale(self, prediction: np.ndarray, horizon: np.ndarray) -> np.ndarray:
        size = (np.abs(prediction / self.unit) + self.SMALL) ** self.power
        return size * np.hypot(np.sqrt(1 + self.diffusion * horizon), self.drift * horizon)

    def at(self, levels: np.ndarray, prediction: np.ndarray, horizon: np.ndarray) -> np.ndarray:
        """The quantiles of the error, of shape (rows, levels)."""
        errors = at_levels(self.errors[None], levels)
        return self.unit * self.scale(prediction, horizon)[:, None] * errors


@part("forecast")
class Forecast:
    """A blend of the ordinary prediction and a detrended model's (`shape`), each with a trend.

    A *series* is one combination of the categories that, with the date, identify a row.
    """

    #: If True, a prediction is multiplied by exp(trend). Otherwise the trend is added to it.
    multiplies: bool
    #: The trends of the two predictions, as (2, series + 1, `HORIZONS`, outputs). The extra, last
    #: series stands for all those that `fit` did not see.
    paths: np.ndarray
    #: The weight of the detrended model in the blend. A new series gives it no weight.
    share: float

    def moves(self, series: np.ndarray, horizon: np.ndarray) -> np.ndarray:
        """The factors or additive terms of the two predictions, as (2, rows, outputs)."""
        place = np.interp(horizon, HORIZONS, np.arange(len(HORIZONS)))
        before = np.minimum(place.astype(np.intp), len(HORIZONS) - 2)
        low, high = self.paths[:, series, before], self.paths[:, series, before + 1]
        moves = low + (place - before)[:, None] * (high - low)
        return np.exp(moves) if self.multiplies else moves

    def shares(self, series: np.ndarray) -> np.ndarray:
        return np.where(series < self.paths.shape[1] - 1, self.share, 0.0)

    def predict(
        self, ordinary: np.ndarray, shape: np.ndarray, series: np.ndarray, horizon: np.ndarray
    ) -> np.ndarray:
        both, moves = np.stack([ordinary, shape]), self.moves(series, horizon)
        moves, shares = moves.reshape(both.shape), self.shares(series)
        both = both * moves if self.multiplies else both + moves
        if both.ndim == 3:
            both, shares = both / both.sum(axis=2, keepdims=True), shares[:, None]
        return (1 - shares) * both[0] + shares * both[1]


@part("tempering")
class Tempering:
    """Recalibrates each probability p in proportion to p^sharpness · frequency^(1 - sharpness)."""

    sharpness: float
    frequencies: np.ndarray

    def apply(self, probabilities: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(probabilities, LEAST_PROBABILITY) / self.frequencies)
        return softmax(self.sharpness * logs + np.log(self.frequencies))


@part("time_scale")
class TimeScale:
    """The time is the sum of some columns, such as a year and a month, times their `factors`."""

    factors: np.ndarray
    #: Whether the first column holds a year and a month in one number, such as 202403.
    packed: bool

    def times(self, values: np.ndarray) -> np.ndarray:
        if self.packed:
            return values[:, 0] // 100 + values[:, 0] % 100 / 12
        return np.einsum("nc,c->n", values[:, : len(self.factors)], self.factors)


@part("future")
class Future(Case):
    """Predicts rows dated after the training rows. `keys` holds each row's horizon and series."""

    name = FUTURE

    #: The position of the time's column.
    column: int
    #: This encoder gives the columns of the time `scale`, and then the series' level numbers.
    reader: Encoder
    scale: TimeScale
    #: The last training time, and the span up to it. A row is later if it is past `end + margin`.
    end: float
    span: float
    margin: float
    #: With about a year of dates, the ordinary model mistakes the day of the year for the trend,
    #: which would restart at New Year. Later rows then get this day, the last one of `fit`.
    held_day: float | None
    #: The sorted hashes of the training series.
    series: np.ndarray
    #: The encoder of `NewSubjects`, if the model has one. A new subject has no known series.
    subjects: Encoder | None
    #: The detrended model, or None if its weight is zero.
    shape: Model | None
    forecast: Forecast
    #: Classes have a `tempering` and a regression has `errors`. The other is None.
    tempering: Tempering | None
    errors: ForecastErrors | None

    @property
    def encoders(self) -> list[Encoder]:
        own = [self.reader] if self.subjects is None else [self.reader, self.subjects]
        return own if self.shape is None else own + self.shape.encoders

    def find(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray]:
        values = self.reader.transform(table.X, quiet=True)
        times = self.scale.times(values)
        if not (later := times > self.end + self.margin).any():
            return later, values
        known, places = _look_up(self.series, hash_series(values[:, len(self.scale.factors) :]))
        if self.subjects is not None:
            known &= self.subjects.transform(table.X, quiet=True)[:, 0] >= 0
        with np.errstate(over="ignore"):
            horizon = np.minimum((times - self.end) / self.span, LONGEST_HORIZON)
        return later, np.column_stack([horizon, np.where(known, places, len(self.series))])

    def predict(self, rest: Model, table: PreparedTable, keys: np.ndarray) -> np.ndarray:
        return self._mixed(*self._ordinary_and_shape(rest, table), keys)

    def _ordinary_and_shape(
        self, rest: Model, table: PreparedTable
    ) -> tuple[np.ndarray, np.ndarray]:
        ordinary, shape = rest.predict(self.as_at_end(table)), self.shape
        return ordinary, ordinary if shape is None else shape.predict(table.under(shape.encoder))

    def as_at_end(self, table: PreparedTable) -> PreparedTable:
        """The rows for the ordinary model, with any `held_day` as their day of the year."""
        return table if self.held_day is None else table.on_day_of_year(self.column, self.held_day)

    def _mixed(self, ordinary: np.ndarray, shape: np.ndarray, keys: np.ndarray) -> np.ndarray:
        mixed = self.forecast.predict(ordinary, shape, keys[:, 1].astype(np.intp), keys[:, 0])
        if self.tempering is not None:
            return self.tempering.apply(mixed)
        assert self.errors is not None
        return mixed.clip(*self.errors.bounds)

    def predict_quantiles(
        self, rest: Model, table: PreparedTable, keys: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        assert self.errors is not None
        prediction = self._mixed(*(both := self._ordinary_and_shape(rest, table)), keys)
        # A trend can end at any time, even if none did in the backtests, so it adds uncertainty.
        growth = np.abs(prediction - self._mixed(*both, keys * [0, 1]))
        unforeseen = TREND_DOUBT * growth[:, None] * special.ndtri(levels)
        errors = _add_in_quadrature(self.errors.at(levels, prediction, keys[:, 0]), unforeseen)
        if len(rows := np.flatnonzero(keys[:, 1] == len(self.series))):
            # A row of an unknown series also has the ordinary model's error, taken as independent.
            new, series = self.as_at_end(table.take(rows)), np.full(len(rows), len(self.series))
            own = rest.predict_quantiles(new, levels) - both[0][rows, None]
            own *= self.forecast.moves(series, keys[rows, 0])[0] if self.forecast.multiplies else 1
            errors[rows] = _add_in_quadrature(own, errors[rows])
        return (prediction[:, None] + errors).clip(*self.errors.bounds)


def hash_series(level_numbers: np.ndarray) -> np.ndarray:
    """One integer for each row of up to three level numbers."""
    return (level_numbers.astype(np.int64) + 1) @ (
        1 << SERIES_BITS * np.arange(level_numbers.shape[1])
    )


def _add_in_quadrature(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Add two signed errors in quadrature. The sum rises with both, so quantiles do not cross."""
    above = np.hypot(first.clip(0), second.clip(0))
    return above - np.hypot(first.clip(None, 0), second.clip(None, 0))


def key_columns(model: Model) -> tuple[Hashable | None, Hashable | None]:
    """The names of the time and of the subject."""
    future, subjects = model.case(Future), model.case(NewSubjects)
    return (
        None if future is None else future.reader.names[future.column],
        None if subjects is None else subjects.subjects.names[subjects.column],
    )


def describe_cases(model: Model) -> dict[str, str]:
    """Each kind of row, in plain words."""
    time, subject = key_columns(model)
    subjects = f"new subjects (any {subject!r} that fit never saw)"
    dates = f"later dates (any {time!r} after the training rows')"
    return {
        SHUFFLED: "rows drawn like the training rows",
        DUPLICATE: "rows whose inputs repeat a training row's",
        NEW_SUBJECT: "new groups" if subject is None else subjects,
        FUTURE: "later rows" if time is None else dates,
    }


def expectations(model: Model) -> list[str]:
    """For each kind of row, a sentence on the loss to expect."""
    rows = describe_cases(model)
    return [
        f"On {rows[one.case]}, expect a loss of {figure(one.loss)}"
        + f" ± {figure(one.standard_error)}" * math.isfinite(one.standard_error)
        + f". The best constant has {figure(one.baseline_loss)}."
        for one in model.validation
        if math.isfinite(one.loss)
    ]
