"""Conditional quantiles of the target. The manual's page on intervals gives the method."""

from typing import NamedTuple

import numpy as np
from scipy import special

from consensio._core.estimator import part
from consensio._core.memory import batches
from consensio._core.numerics import as_native
from consensio._model.scaling import to_ranks

_LOWER = np.array([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4])
LEVELS = np.concatenate([_LOWER, [0.5], 1 - _LOWER[::-1]])
LARGEST_LOG, _BATCH_ROWS = 30.0, 20_000
# Leave-one-out predictions fall a little as the row's own target rises. To hide that leak, the fit
# of the intervals adds noise to them, with a standard deviation of this share of a typical error.
BLUR = 0.4


class Predicted(NamedTuple):
    """The predictions and inputs of some rows, from which their quantiles are estimated."""

    prediction: np.ndarray
    #: (rows, experts), or None for a single model. Their spread shows an ensemble's uncertainty.
    experts: np.ndarray | None
    #: The encoded columns, of which there may be none.
    inputs: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Predicted":
        experts = None if self.experts is None else self.experts[rows]
        return Predicted(self.prediction[rows], experts, self.inputs[rows])


def _ramps(ranks: np.ndarray, count: int = 4) -> np.ndarray:
    """A piecewise linear basis for each column. A coefficient is the rise over one piece."""
    return (count * ranks[:, :, None] - np.arange(count)).clip(0, 1).reshape(len(ranks), -1)


@part("prediction_terms")
class PredictionTerms:
    """The terms of the error scale that come from the predictions."""

    #: The median absolute error.
    typical: float
    #: Evenly spaced quantiles of the blurred predictions.
    knots: np.ndarray
    #: (2, 2): the lower and then the upper limits to which `logs` clips its two columns.
    bounds: np.ndarray

    def ranks(self, prediction: np.ndarray) -> np.ndarray:
        return np.interp(prediction, self.knots, np.linspace(0, 1, len(self.knots)))

    def logs(self, prediction: np.ndarray, experts: np.ndarray | None) -> np.ndarray:
        """The logarithms of the prediction's size, and of the experts' mean distance from it."""
        distance = np.zeros(len(prediction))
        if experts is not None:
            distance = np.abs(as_native(experts) - prediction[:, None]).mean(axis=1)
        sizes = np.column_stack([np.abs(prediction), distance]) + BLUR * self.typical
        return np.log(sizes).clip(*self.bounds)

    def terms(self, prediction: np.ndarray, experts: np.ndarray | None) -> np.ndarray:
        logs = self.logs(prediction, experts) - self.bounds[0]
        return np.hstack([_ramps(self.ranks(prediction)[:, None], 6), logs])


@part("error_scale")
class ErrorScale:
    """A ridge gamma regression of √|error|, with the log link. The scale is its mean, squared.

    It reads a `summary` of the prediction, and piecewise linear functions of some inputs' `ranks`.
    """

    #: The positions of those inputs.
    columns: np.ndarray
    #: (candidates, 1 + terms): a model for each pair of penalties.
    coefficients: np.ndarray

    def logs(self, summary: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Half the log of each candidate's scale. `ranks` holds only the inputs in `columns`."""
        logs = np.einsum("ct,nt->cn", self.coefficients, error_design(summary, ranks))
        return logs.clip(-LARGEST_LOG, LARGEST_LOG)


def error_design(summary: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return np.hstack([np.ones((len(summary), 1)), summary, _ramps(ranks)])


@part("shapes")
class Shapes:
    """Tables of quantiles at `LEVELS`, which give four estimates of each row's quantiles."""

    #: The quantiles of the scaled errors: overall, and as (knots, levels) by the prediction's rank.
    errors: np.ndarray
    local_errors: np.ndarray
    #: The same two tables for the targets themselves, which preserve their ties and bounds.
    targets: np.ndarray
    local_targets: np.ndarray

    def estimates(self, prediction: np.ndarray, scale: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """(4, rows, levels)."""
        found = np.empty((4, len(ranks), len(LEVELS)))
        found[0] = prediction[:, None] + scale[:, None] * self.errors
        found[1] = prediction[:, None] + scale[:, None] * _at_ranks(self.local_errors, ranks)
        found[2] = self.targets
        found[3] = _at_ranks(self.local_targets, ranks)
        return found


def _at_ranks(table: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """(rows, `LEVELS`), from a table of quantiles at evenly spaced ranks."""
    positions = ranks * (len(table) - 1)
    below = np.minimum(positions.astype(np.intp), len(table) - 2)
    return table[below] + (positions - below)[:, None] * np.diff(table, axis=0)[below]


@part("support")
class Support:
    """The values that a target can take: its sign, its ends and its ties."""

    bounds: np.ndarray
    #: The point masses: values that many rows share, in rising order.
    atoms: np.ndarray
    #: (2, atoms): the interval in which each atom is the nearest training target.
    reach: np.ndarray

    def snap(self, quantiles: np.ndarray) -> np.ndarray:
        """Move quantiles onto nearby atoms, since a bound just short of one loses all its mass."""
        quantiles = quantiles.clip(*self.bounds)
        if not len(self.atoms):
            return quantiles
        nearest = (np.searchsorted(self.reach[0], quantiles, side="right") - 1).clip(0)
        near = (self.reach[0, nearest] <= quantiles) & (quantiles <= self.reach[1, nearest])
        return np.where(near, self.atoms[nearest], quantiles)


@part("quantiles")
class Quantiles:
    #: The number of out-of-fold predictions that it learned from.
    n_rows: int
    #: A power of two that divides predictions and targets, so that any magnitude is safe.
    unit: float
    prediction_terms: PredictionTerms
    scale: ErrorScale
    #: The `rank_table` of the inputs that `scale` reads.
    input_knots: np.ndarray
    input_ranks: np.ndarray
    shapes: Shapes
    #: (4, levels): the weights with which the four `Shapes.estimates` are averaged.
    mixture: np.ndarray
    #: For each level, the multiple of the scale that calibration adds.
    shifts: np.ndarray
    support: Support

    def at(self, levels: np.ndarray, rows: Predicted) -> np.ndarray:
        """The quantiles, of shape (rows, levels)."""
        prediction, experts = in_unit(rows, self.unit)
        ranks = rows.inputs[:, self.scale.columns]
        if ranks.size:
            ranks = to_ranks(ranks, (self.input_knots, self.input_ranks))
        terms = self.prediction_terms
        scale = terms.typical * np.exp(
            2 * self.scale.logs(terms.terms(prediction, experts), ranks)[0]
        )
        estimates = self.shapes.estimates(prediction, scale, terms.ranks(prediction))
        grid = mix_estimates(estimates, self.mixture, self.support) + scale[:, None] * self.shifts
        # Sorting a quantile function never raises its error (Chernozhukov et al. 2010).
        with np.errstate(over="ignore"):
            return self.support.snap(at_levels(np.sort(grid, axis=1), levels)) * self.unit


def quantiles_in_batches(intervals: Quantiles, levels: np.ndarray, rows: Predicted) -> np.ndarray:
    parts = batches(len(rows.prediction), _BATCH_ROWS)
    return np.concatenate([intervals.at(levels, rows.take(some)) for some in parts])


def in_unit(rows: Predicted, unit: float) -> tuple[np.ndarray, np.ndarray | None]:
    def scaled(values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return (values / unit).clip(-1e300, 1e300)

    return scaled(rows.prediction), None if rows.experts is None else scaled(rows.experts)


def mix_estimates(estimates: np.ndarray, mixture: np.ndarray, support: Support) -> np.ndarray:
    return (estimates.clip(*support.bounds) * mixture[:, None]).sum(axis=0)


def at_levels(grid: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """From (rows, `LEVELS`) to (rows, `levels`), linearly in the logit: tails are exponential."""
    known, wanted = special.logit(LEVELS), special.logit(levels)
    below = (np.searchsorted(known, wanted, side="right") - 1).clip(0, len(known) - 2)
    fractions = (wanted - known[below]) / np.diff(known)[below]
    low, high = grid[:, below], grid[:, below + 1]
    found = low + fractions * (high - low)
    # Clip at the next grid quantile, so that rounding error cannot make quantiles cross.
    return np.where(fractions < 1, np.minimum(found, high), np.maximum(found, high))
