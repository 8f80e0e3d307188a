"""The reference set: the points between which distances are taken, and their compression."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from consensio._consensio_native import cobra as native
from consensio._core.memory import batches
from consensio._core.numerics import as_native, center_and_spread
from consensio._core.threads import thread_count
from consensio._data.scaling import rank_table, relevance
from consensio._model.kernel_sums import GAUSSIAN, Axes, Pairs, RankAxes, place, terms_over
from consensio._model.scaling import to_ranks
from consensio.cluster.fitting import fit_kmeans
from consensio.cluster.points import Points

# New points are clipped at this many times the data's range outside it. Any farther out, rounding
# would hide which training row is the nearest.
_HORIZON = 1e9
_LARGEST_UNSCALED = 1e100
#: Named arrays with one entry for each reference point, or for each member.
Arrays = dict[str, np.ndarray]

# A cluster keeps this many of its rows (its members), to name neighbours and give quantiles.
_MEMBERS_PER_CELL = 16
# Rows are summed in batches of this size, since wide summands for all would not fit in memory.
BATCH = 32_768

# One k-means step is enough: compression needs compact clusters, not optimal ones.
_LLOYD_STEPS = 1
# If the points span less than this, squared distances may underflow, so k-means is skipped.
_NO_EXTENT = 1e-140


def fit_axes(
    values: np.ndarray,
    center: ArrayLike,
    unit: ArrayLike,
    factors: ArrayLike,
    reach: float = _HORIZON,
) -> Axes:
    """(values - center) / unit * factors, without the columns whose factor is zero.

    New values are clipped once they lie `reach` times the data's extent outside it.
    """
    center, unit, factors = (np.broadcast_to(v, values.shape[1]) for v in (center, unit, factors))
    columns = np.flatnonzero(factors)
    unit = np.where(unit > 0, unit, 1.0)
    axes: Axes = {
        "columns": columns,
        "center": center[columns],
        "unit": unit[columns],
        "factors": factors[columns],
        "bounds": np.array([[-_LARGEST_UNSCALED], [_LARGEST_UNSCALED]]),
    }
    ends = place(axes, np.stack([values.min(axis=0), values.max(axis=0)]))
    margin = reach * ((ends[1] - ends[0]).max() or _LARGEST_UNSCALED / _HORIZON)
    return axes | {"bounds": ends + np.array([[-margin], [margin]])}


def unscaled_axes(values: np.ndarray) -> Axes:
    size = max(values.max(), -values.min())
    if size > _LARGEST_UNSCALED or 0 < size < 1 / _LARGEST_UNSCALED:
        raise ValueError(
            f"With scale=None, values of size {size:g} have distances that float64 cannot hold. "
            "Keep the default scale, or change their unit."
        )
    return fit_axes(values, 0.0, 1.0, 1.0)


def standard_axes(
    values: np.ndarray, weights: np.ndarray, importance: np.ndarray | float = 1.0
) -> Axes:
    """Each column standardised and multiplied by `importance`; the mean squared distance is 1."""
    center, spread = center_and_spread(values, weights)
    factors = (spread > 0) * importance
    if not factors.any():
        return fit_axes(values, center, 1.0, np.arange(values.shape[1]) == 0)
    return fit_axes(values, center, spread, factors / np.sqrt(2 * np.sum(factors**2)))


def common_axes(
    values: np.ndarray, weights: np.ndarray, center: ArrayLike, shares: np.ndarray
) -> Axes:
    """Scale columns by one common unit and by √`shares`, to a mean squared distance of 1."""
    used = np.flatnonzero(shares)
    spreads = center_and_spread(values[:, used], weights)[1]
    unit = np.hypot.reduce(spreads * np.sqrt(2 * shares[used]), initial=0.0)
    return fit_axes(values, center, unit, np.sqrt(shares))


def directions(points: np.ndarray) -> np.ndarray:
    """Points whose squared distances are the cosine distances of those given."""
    largest = np.abs(points).max(axis=1, keepdims=True)
    # A zero vector gets an axis of its own, at distance 1 from every other.
    scaled = np.hstack([points / np.where(largest > 0, largest, 1.0), largest == 0])
    return scaled / np.sqrt(2 * np.einsum("nd,nd->n", scaled, scaled))[:, None]


def fit_rank_axes(
    inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray, most_columns: int
) -> RankAxes:
    """Ranks of the inputs that say most about `targets`, each times its relevance^¼."""
    knots, ranks = table = rank_table(inputs, weights)
    ranked = to_ranks(inputs, table)
    shares = relevance(ranked, targets, weights)
    kept = np.sort(np.argsort(-shares, kind="stable")[:most_columns])
    axes = standard_axes(ranked[:, kept], weights, shares[kept] ** 0.25)
    return RankAxes(**axes, inputs=kept, knots=knots[kept], ranks=ranks[kept])


@dataclass(frozen=True)
class TrainingRows:
    """The training rows of positive weight, as points in the kernel's space."""

    points: np.ndarray
    weights: np.ndarray
    #: A function from row numbers to the values that the kernel sums over them, unweighted.
    payload: Callable[[np.ndarray], np.ndarray]
    #: Whether the coordinates are class labels, which must not be averaged.
    discrete: bool = False
    #: The clusters' centres and each row's cluster, or None until the rows are compressed.
    centers: Any = None
    cells: Any = None

    def compressed(self, max_reference: int | None, random: np.random.Generator) -> Self:
        if max_reference is None or len(self.points) <= max_reference:
            return self
        centers, cells = find_cells(self.points, self.weights, max_reference, self.discrete, random)
        return replace(self, centers=centers, cells=cells)

    def assigned(self, centers: np.ndarray) -> Self:
        cells = nearest_centers(self.points, centers, self.discrete)
        return replace(self, centers=centers, cells=cells)

    def tally(self, rows: np.ndarray) -> np.ndarray:
        """Each cluster's weighted sums of 1, the weight, the offset from its centre and `payload`.

        The results for disjoint sets of rows can be added.
        """
        totals: Any = 0.0
        for batch in batches(len(rows), BATCH):
            part = rows[batch]
            cells, weights = self.cells[part], self.weights[part]
            offsets = self.points[part] - self.centers[cells]
            values = np.column_stack([np.ones(len(part)), weights, offsets, self.payload(part)])
            shape = len(self.centers), len(part)
            totals += sparse.csc_array((weights, cells, np.arange(len(part) + 1)), shape) @ values
        return totals

    def reference(self, rows: np.ndarray) -> Arrays:
        """The reference set of these rows: `points`, and three arrays with an entry for each.

        `payload` is a point's weighted summands, `mass` its weight, and `sizes` its effective
        number of rows.
        """
        if self.cells is not None:
            return self.reference_from(self.tally(rows))
        weights = self.weights[rows]
        payload = as_native(self.payload(rows) * weights[:, None])
        return {
            "points": self.points[rows],
            "payload": payload,
            "mass": weights,
            "sizes": np.ones(len(rows)),
        }

    def reference_from(self, tally: np.ndarray) -> Arrays:
        """As `reference`, from the clusters' sums. `cells` lists the non-empty clusters.

        Each cluster's point is the mean of its rows.
        """
        cells = np.flatnonzero(tally[:, 0])
        mass, squares, offsets, payload = np.hsplit(tally[cells], [1, 2, 2 + self.points.shape[1]])
        return {
            "points": self.centers[cells] + (0.0 if self.discrete else offsets / mass),
            "payload": as_native(payload),
            "mass": as_native(mass[:, 0]),
            # `sizes` is Kish's effective sample size, or 1 if the squared weights underflow.
            "sizes": np.divide(mass**2, squares, out=np.ones_like(mass), where=squares > 0)[:, 0],
            "cells": cells,
        }


def choose_members(
    training: TrainingRows, reference: Arrays, targets: np.ndarray, random: np.random.Generator
) -> Arrays:
    """The training `rows` that represent each point of the reference set.

    For each row, the result has its reference point (`places`), its target, its own weight, and its
    share of that point's `mass`.
    """
    rows = places = np.arange(len(targets))
    mass = training.weights.copy()
    if training.cells is not None:
        rows = np.flatnonzero(np.isin(training.cells, reference["cells"]))
        places, mass = np.searchsorted(reference["cells"], training.cells[rows]), mass[rows]
        shares = _thin(places, mass / np.bincount(places, mass)[places], targets[rows], random)
        rows, places, mass = (a[shares > 0] for a in (rows, places, shares))
        mass = mass * reference["mass"][places]
    own = {"targets": targets[rows], "weights": training.weights[rows]}
    return {"rows": rows, "places": places, "mass": mass, **own}


def _thin(
    places: np.ndarray, shares: np.ndarray, targets: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Thin each large cluster to a few rows, by systematic sampling along its sorted targets."""
    crowded = np.flatnonzero(np.bincount(places)[places] > _MEMBERS_PER_CELL)
    order = crowded[np.lexsort((targets[crowded], places[crowded]))]
    _, starts, counts = np.unique(places[order], return_index=True, return_counts=True)
    steps = (np.arange(_MEMBERS_PER_CELL) + random.random((len(starts), 1))) / _MEMBERS_PER_CELL
    # Each cluster's shares sum to 1, so the i-th cluster spans i to i + 1 of the cumulative sum.
    picks = np.searchsorted(np.cumsum(shares[order]), np.arange(len(starts))[:, None] + steps)
    picks = picks.clip(starts[:, None], (starts + counts - 1)[:, None])
    shares[order] = 0.0
    np.add.at(shares, order[picks], 1 / _MEMBERS_PER_CELL)
    return shares


def find_cells(
    points: np.ndarray, weights: np.ndarray, most: int, discrete: bool, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` centres, and each point's cluster. `discrete` points hold labels."""
    distinct, positions = _merge_equal(points)
    if len(distinct) <= most:
        return distinct, positions
    mass = np.bincount(positions, weights / weights.max())
    if discrete or np.ptp(distinct, axis=0).max() < _NO_EXTENT:
        centers = distinct[_draw(mass, random)[:most]]
        return centers, nearest_centers(distinct, centers, discrete)[positions]
    seeds = _spread_seeds(distinct, mass, most, random)
    weighted = Points(distinct, "euclidean", mass.clip(np.finfo(float).eps))
    cells = fit_kmeans(weighted, most, seeds, 0, max_iter=_LLOYD_STEPS, prune=False)
    return cells.centers, cells.labels[positions].astype(np.intp)


def nearest_centers(points: np.ndarray, centers: np.ndarray, discrete: bool) -> np.ndarray:
    if not discrete:
        return Points(points, "euclidean").predict(np.median(centers, axis=0), centers)
    distinct, positions = _merge_equal(points)
    ones, terms = np.ones(len(centers)), terms_over([centers], "hamming")
    pairs = Pairs(distinct, centers, ones[:, None], terms, GAUSSIAN, np.ones((1, 1)))
    return native.heaviest(pairs, [1.0], ones, ones, 1, thread_count())[0][positions, 0]


def _merge_equal(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct points in order of appearance, and each point's position among them."""
    # Bytes sort many times faster than rows of numbers. Adding zero turns -0.0 into 0.0.
    keys = (points + 0.0).view(f"V{points[0].nbytes}").ravel()
    _, first, positions = np.unique(keys, return_index=True, return_inverse=True)
    first, order = np.unique(first, return_inverse=True)
    return points[first], order[positions]


def _draw(masses: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Order the items as weighted draws without replacement, by sorting Exp(1) / mass."""
    with np.errstate(over="ignore", divide="ignore"):
        return np.argsort(random.exponential(size=len(masses)) / masses)


def _spread_seeds(
    points: np.ndarray, mass: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """A few of the points at random, then the rest by squared distance from those.

    Like k-means++ this gives the tails clusters of their own, but in one pass and not in `count`.
    """
    first = points[_draw(mass, random)[: -(-count // 8)]]
    gaps = first[nearest_centers(points, first, discrete=False)]
    gaps -= points
    rest = _draw(mass * np.einsum("nd,nd->n", gaps, gaps), random)[: count - len(first)]
    return np.vstack([first, points[rest]])
