"""Standardised inputs and targets, on which the penalties of the built-in models are set."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from consensio._table._ranks import to_ranks

_TAIL = 0.005
# The largest feature, with clipping and without. A row of negligible weight can lie any number of
# standard deviations away, and scores must stay finite in single precision.
_LARGEST_FEATURE = {True: 1e3, False: 1e15}


def center_and_spread(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weighted means and standard deviations along the rows, safe at any magnitude."""
    units, shares = _power_of_two_near(values), weights / weights.sum()
    offsets = values / units
    # Measured from a row, a constant column centres to exactly zero.
    anchor = offsets[shares.argmax()].copy()
    offsets -= anchor
    mean = np.einsum("n,n...->...", shares, offsets)
    offsets -= mean
    variance = np.einsum("n,n...,n...->...", shares, offsets, offsets)
    return (anchor + mean) * units, np.sqrt(variance) * units


def _power_of_two_near(values: np.ndarray) -> np.ndarray:
    """A unit for each column: dividing by it is exact, and keeps squares finite."""
    return np.ldexp(1.0, np.frexp(np.maximum(values.max(axis=0), -values.min(axis=0)))[1] - 1)


@dataclass(frozen=True, eq=False)
class Scaling:
    """From columns to *features*: their standardised midranks, then their standardised values."""

    #: The table that `to_ranks` interpolates in.
    knots: np.ndarray
    ranks: np.ndarray
    #: Which columns have two values at most.
    binary: np.ndarray
    #: Whether values are winsorised to `bounds`, which are (2, columns).
    clip: bool
    bounds: np.ndarray
    #: What the values are divided by, before `center` is subtracted and `gain` multiplies.
    units: np.ndarray
    center: np.ndarray
    gain: np.ndarray

    @classmethod
    def fit(
        cls,
        values: np.ndarray,
        weights: np.ndarray,
        table: tuple[np.ndarray, np.ndarray],
        *,
        clip: bool,
    ) -> Self:
        """`table` is the `rank_table` of the values."""
        knots, ranks = table
        least, most = knots[:, 0], knots[:, -1]
        binary = ((knots == least[:, None]) | (knots == most[:, None])).all(axis=1)
        low = np.where(ranks >= _TAIL, knots, most[:, None]).min(axis=1)
        high = np.where(ranks <= 1 - _TAIL, knots, least[:, None]).max(axis=1)
        # A column that varies only in its tails keeps them.
        bounds = np.where(low < high, [low, high], [least, most])
        bounds = bounds if clip else np.array([[-np.inf], [np.inf]])
        units = _power_of_two_near(values.clip(*bounds))
        unscaled = cls(knots, ranks, binary, bool(clip), bounds, units, np.zeros(1), np.ones(1))
        raw = unscaled._ranks_and_values(values)
        center, spread = center_and_spread(raw, weights)
        # A rare indicator would be huge at unit variance, and so escape the penalty.
        spread = np.where(np.tile(binary, 2), np.ptp(raw, axis=0) / 2, spread)
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
        return replace(unscaled, center=center, gain=gain)

    def midranks(self, values: np.ndarray) -> np.ndarray:
        return to_ranks(values, (self.knots, self.ranks))

    def standardize(self, values: np.ndarray) -> np.ndarray:
        """The features, of shape (rows, 2 * columns)."""
        features = self._ranks_and_values(values)
        features -= self.center
        features *= self.gain
        largest = _LARGEST_FEATURE[self.clip]
        return features.clip(-largest, largest, out=features)

    def _ranks_and_values(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            scaled = values.clip(*self.bounds) / self.units
        if not self.clip:
            scaled = scaled.clip(-_LARGEST_FEATURE[False], _LARGEST_FEATURE[False])
        return np.concatenate([self.midranks(values), scaled], axis=1)


@dataclass(frozen=True, eq=False)
class TargetScale:
    """A regression target's standard *scores*: (y / unit - center) / spread."""

    unit: float
    center: float
    spread: float
    #: The least and greatest prediction.
    bounds: np.ndarray

    @classmethod
    def fit(cls, y: np.ndarray, weights: np.ndarray, bounds: ArrayLike, *, clip: bool) -> Self:
        """`bounds` are the least and greatest target. With `clip`, predictions keep to them."""
        unit = _power_of_two_near(np.asarray(bounds))
        center, spread = center_and_spread(y / unit, weights)
        bounds = np.array(bounds if clip else [-np.inf, np.inf], dtype=float)
        return cls(float(unit), float(center), float(spread) or 1.0, bounds)

    def to_scores(self, y: np.ndarray) -> np.ndarray:
        return (y / self.unit - self.center) / self.spread

    def to_values(self, scores: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            values = (scores * self.spread + self.center) * self.unit
        values = values.clip(*self.bounds)
        if np.isinf(values).any():
            raise ValueError("A prediction overflows. Rescale y, or keep clip=True.")
        return values
