"""The levels and trends of time series. Time is rescaled so that training runs from -1 to 0."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from consensio._model.cases import HORIZONS

_MAX_BINS, _MAX_ENTRIES = 256, 1_000_000
# A trend is damped on this time scale (1 is the training period), so forecasts stay bounded.
_DAMPING = 1.0
# The greatest slope of a logarithm, and the least level as a share of its series' mean.
_MAX_SLOPE, _LEAST_LEVEL = 8.0, 0.02
_NEWTON_STEPS = 6
# The ridge penalties, as shares of the window: on the slope that all series share, and on each
# series' difference from it.
_POOLED_RIDGE, _OWN_RIDGE = 0.1, 0.3


class Trend(NamedTuple):
    """A way to extrapolate."""

    #: The width of the window in which the slope is measured.
    width: float
    #: Whether each series has its own slope.
    own: bool
    #: Whether growth compounds. Otherwise each period adds as much as the last did.
    compounds: bool


@dataclass(frozen=True)
class History:
    """The observed and the model's expected sums of the target, by series and time bin.

    A series' level is log(observed / expected) if `multiplies` is true, and otherwise
    (observed - expected) / weight.
    """

    multiplies: bool
    #: The mean time of each bin.
    times: np.ndarray
    #: These sums have shape (series, bins, outputs), though the weights have only one output.
    observed: np.ndarray
    expected: np.ndarray
    weights: np.ndarray
    #: Each row's bin.
    bins: np.ndarray

    @classmethod
    def of(
        cls,
        times: np.ndarray,
        series: np.ndarray,
        n_series: int,
        targets: np.ndarray,
        expected: np.ndarray,
        weights: np.ndarray,
        *,
        multiplies: bool,
    ) -> Self:
        """Sum the rows by series and bin. `targets` and `expected` are (rows, outputs)."""
        distinct, bins = np.unique(times, return_inverse=True)
        n_bins = int(np.clip(_MAX_ENTRIES // (n_series * targets.shape[1]), 8, _MAX_BINS))
        n_bins = min(n_bins, len(distinct))
        bins = bins * n_bins // len(distinct)

        def sums(values: np.ndarray) -> np.ndarray:
            places, size = series * n_bins + bins, n_series * n_bins
            totals = [np.bincount(places, weights * one, size) for one in values.T]
            return np.stack(totals, axis=1).reshape(n_series, n_bins, -1)

        middles, ones = np.bincount(bins, times) / np.bincount(bins), np.ones((len(times), 1))
        return cls(multiplies, middles, sums(targets), sums(expected), sums(ones), bins)

    @property
    def seen(self) -> np.ndarray:
        """Whether each series has rows."""
        return self.weights.sum(axis=(1, 2)) > 0

    def _level(self, observed: np.ndarray, expected: np.ndarray, weights: np.ndarray) -> np.ndarray:
        if not self.multiplies:
            return _ratio(observed - expected, weights)
        usual = _ratio(*(one.sum(axis=1, keepdims=True) for one in (self.observed, self.expected)))
        return np.log(np.maximum(_ratio(observed, expected), _LEAST_LEVEL * usual + 1e-30))

    def _along(self, slopes: np.ndarray) -> np.ndarray:
        """The expected sums under linear trends with these `slopes`, of shape (series, outputs)."""
        line = slopes[:, None] * self.times[:, None]
        if self.multiplies:
            return self.expected * np.exp(line)
        return self.expected + self.weights * line

    def past_levels(self, width: float) -> np.ndarray:
        """Levels as (series, bins, outputs), by a Gaussian smoother about the long-run trend."""
        slopes = self.slopes(Trend(np.inf, own=True, compounds=True))
        kernel = np.exp(-0.5 * ((self.times[:, None] - self.times) / width) ** 2) + 1e-12
        sums = (kernel @ one for one in (self.observed, self._along(slopes), self.weights))
        return self._level(*sums) + slopes[:, None] * self.times[:, None]

    def last_levels(self, width: float, slopes: np.ndarray) -> np.ndarray:
        """Levels at time 0 as (series, outputs), by exponential smoothing about these `slopes`."""
        kernel = np.exp(self.times / width)[None] + 1e-100
        sums = (kernel @ one for one in (self.observed, self._along(slopes), self.weights))
        return self._level(*sums)[:, 0]

    def slopes(self, trend: Trend) -> np.ndarray:
        """Slopes as (series, outputs), by least squares or Poisson regression on recent bins."""
        kernel = np.exp(self.times / trend.width)[:, None] + 1e-100
        slopes = np.zeros((len(self.observed), self.observed.shape[2]))
        for own in (False, True)[: 1 + trend.own]:
            ridge = ((_OWN_RIDGE if own else _POOLED_RIDGE) * min(trend.width, 0.5)) ** 2
            prior = slopes
            for _ in range(_NEWTON_STEPS if self.multiplies else 1):
                score, information, mass = self._score(kernel, slopes)
                if not own:
                    score, information, mass = (a.sum(axis=0) for a in (score, information, mass))
                score = score - ridge * mass * (slopes - prior)
                slopes = slopes + _ratio(score, information + ridge * mass)
                slopes = slopes.clip(-_MAX_SLOPE, _MAX_SLOPE) if self.multiplies else slopes
        return slopes

    def _score(self, kernel: np.ndarray, slopes: np.ndarray) -> tuple[np.ndarray, ...]:
        """The slopes' score and information with each level profiled out, and their weight."""
        observed, expected = kernel * self.observed, kernel * self._along(slopes)
        masses = expected if self.multiplies else kernel * self.weights
        shares = _ratio(masses, masses.sum(axis=1, keepdims=True))
        offsets = self.times[:, None] - (self.times @ shares)[:, None]
        mass = (observed if self.multiplies else masses).sum(axis=1)
        information = mass * (shares * offsets**2).sum(axis=1)
        return ((observed - expected) * offsets).sum(axis=1), information, mass

    def growth(self, slopes: np.ndarray, trend: Trend) -> np.ndarray:
        """What `slopes` add to the level by each horizon, as (series, `HORIZONS`, outputs)."""
        line = slopes[:, None] * -_DAMPING * np.expm1(-HORIZONS / _DAMPING)[:, None]
        if self.multiplies and not trend.compounds:
            return np.log1p(np.maximum(line, _LEAST_LEVEL - 1))
        return line


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """`top / bottom`, or zero where `bottom` is not positive."""
    return np.where(bottom > 0, top, 0) / np.where(bottom > 0, bottom, 1)
