"""Midranks and standardised inputs, on which the penalties of the built-in models are set."""

import numpy as np

from consensio._consensio_native import ranks as native
from consensio._core.estimator import part
from consensio._core.numerics import as_native
from consensio._core.threads import thread_count

# Features are bounded by these, with winsorising and without. A row of negligible weight can lie
# any number of standard deviations away, and scores must stay finite in single precision.
LARGEST_FEATURE = {True: 1e3, False: 1e15}


def to_ranks(X: np.ndarray, table: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Each value's midrank: linear between the table's knots, and constant beyond them."""
    knots, ranks = table
    return native.transform(as_native(X), as_native(knots), as_native(ranks), thread_count())


def interpolate(values: np.ndarray, knots: np.ndarray, heights: np.ndarray) -> np.ndarray:
    """Interpolate like `numpy.interp`, without overflow, and return the result as one column."""
    return to_ranks(values[:, None], (knots[None], heights[None]))


@part("scaling")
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
    #: A feature is (midrank - center) * gain, or (value / units - center) * gain.
    units: np.ndarray
    center: np.ndarray
    gain: np.ndarray

    def midranks(self, values: np.ndarray) -> np.ndarray:
        return to_ranks(values, (self.knots, self.ranks))

    def standardize(self, values: np.ndarray, ranks: np.ndarray | None = None) -> np.ndarray:
        """The features, of shape (rows, 2 * columns). `ranks` may save computing the midranks."""
        features = self.ranks_and_values(values, self.midranks(values) if ranks is None else ranks)
        features -= self.center
        features *= self.gain
        largest = LARGEST_FEATURE[self.clip]
        return features.clip(-largest, largest, out=features)

    def ranks_and_values(self, values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            scaled = values.clip(*self.bounds) / self.units
        if not self.clip:
            scaled = scaled.clip(-LARGEST_FEATURE[False], LARGEST_FEATURE[False])
        return np.concatenate([ranks, scaled], axis=1)
