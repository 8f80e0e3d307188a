"""Fine detail in how the target follows one number, such as a wave of many cycles.

Among other columns, trees and learned metrics miss such detail, since no single coarse split or
step lowers the loss. A smoother of that column alone finds it, and its value becomes a feature.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline
from scipy.ndimage import gaussian_filter1d

from consensio._data.blocks import FittedBlock
from consensio._data.target import Target
from consensio._model.blocks import Curve, Numbers
from consensio._model.scaling import interpolate

_SCREENED_ROWS, _MIN_ROWS, _MAX_COLUMNS = 4000, 300, 100
# The broad shape, which every model finds by itself, is linear between this many knots.
_BROAD_KNOTS, _SWEEPS = 13, 3
_ROWS_PER_KNOT, _MAX_KNOTS = 4, 1024
# The smoother's candidate bandwidths in knots, and the prior weight in rows that shrinks it to 0.
_WIDTHS, _PRIOR_ROWS = (0.6, 1.2, 2.5, 5.0), 0.5
# The detail must explain this share of the variance that the numbers' broad shapes leave.
_MATERIAL = 0.2
# No curve is fitted if the broad shapes leave less residual variance (of standardised y) than this.
_NEGLIGIBLE = 0.02


def fit_curves(fitted: list[FittedBlock], target: Target) -> Iterator[FittedBlock]:
    """Fit a curve for each number among the `fitted` blocks that has such detail."""
    numbers = {block: encoded for block, encoded in fitted if isinstance(block, Numbers)}
    n_rows, weights = len(target.y), target.weights
    if n_rows < max(_MIN_ROWS, 3 * _BROAD_KNOTS * len(numbers)) or len(numbers) > _MAX_COLUMNS:
        return
    # Fit each missing-value flag before its number, or the imputed value would look like a spike.
    columns = [column for encoded in numbers.values() for column in encoded.T[::-1]]
    rows = np.random.default_rng(0).choice(n_rows, min(n_rows, _SCREENED_ROWS), replace=False)
    left = _less_broad_shapes([one[rows] for one in columns], target.outputs[rows], weights[rows])
    likely = [
        b for b, one in numbers.items() if _may_have_detail(one[rows, 0], left, weights[rows])
    ]
    if likely:
        left = _less_broad_shapes(columns, target.outputs, weights)
        yield from filter(None, (_fit_curve(b, numbers[b][:, 0], left, target) for b in likely))


def _fit_curve(
    numbers: Numbers, values: np.ndarray, detail: np.ndarray, target: Target
) -> FittedBlock | None:
    """Smooth `detail` along `values`. Return None unless that helps to predict out of fold."""
    knots = _knots(values, min(len(values) // _ROWS_PER_KNOT, _MAX_KNOTS))
    hats = _hats(values, knots)

    def smoothed(rows: np.ndarray | slice, width: float) -> np.ndarray:
        weights = target.weights[rows, None]
        both = hats[rows].T @ np.hstack([weights, weights * detail[rows]])
        both = gaussian_filter1d(both, width, axis=0, mode="constant")
        return both[:, 1:] / (both[:, :1] + _PRIOR_ROWS)

    def cross_fitted(width: float) -> np.ndarray:
        found = np.zeros_like(detail)
        for train, test in target.folds:
            found[test] = hats[test] @ smoothed(train, width)
        return found

    width = max(_WIDTHS, key=lambda one: target.gains(cross_fitted(one), detail).sum())
    gains = target.gains(held_out := cross_fitted(width), detail)
    if gains.mean() < _MATERIAL * _mean_square(detail, target.weights):
        return None
    block = Curve(numbers.sources, numbers, knots, smoothed(slice(None), width))
    return (block, held_out) if target.is_significant(gains) else None


def _may_have_detail(values: np.ndarray, detail: np.ndarray, weights: np.ndarray) -> bool:
    """Whether rows that are neighbours in this column have similar residuals."""
    order = np.argsort(values, kind="stable")
    # Rows with one value often share other columns too, so only jumps to a new value count.
    rises = values[order[1:]] > values[order[:-1]]
    after, before = order[1:][rises], order[:-1][rises]
    if len(after) < 3 * _BROAD_KNOTS:
        return False
    # Half the mean squared jump is the variance that no curve can explain.
    noise = (
        _mean_square(detail[after] - detail[before], np.minimum(weights[after], weights[before]))
        / 2
    )
    total = _mean_square(detail, weights)
    return total > _NEGLIGIBLE and noise < (1 - _MATERIAL) * total


def _mean_square(errors: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(np.sum(errors**2, axis=1), weights=weights))


def _knots(values: np.ndarray, count: int) -> np.ndarray:
    quantiles = np.sort(values)[np.linspace(0, len(values) - 1, count).astype(np.intp)]
    return np.unique(quantiles)


def _hats(values: np.ndarray, knots: np.ndarray) -> sparse.csr_array:
    """The (rows, knots) matrix that interpolates linearly between values at the knots."""
    places = interpolate(values, knots, np.arange(len(knots)))[:, 0].clip(0, len(knots) - 1)
    return BSpline.design_matrix(places, np.arange(-1.0, len(knots) + 1), 1)


def _less_broad_shapes(
    columns: list[np.ndarray], outputs: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The residuals of an additive model, by backfitting."""
    outputs = outputs - np.average(outputs, axis=0, weights=weights)
    for values in columns * _SWEEPS:
        if len(knots := _knots(values, _BROAD_KNOTS)) > 1:
            hats = _hats(values, knots)
            weighted = hats.T * weights
            outputs -= hats @ np.linalg.lstsq((weighted @ hats).toarray(), weighted @ outputs)[0]
    return outputs
