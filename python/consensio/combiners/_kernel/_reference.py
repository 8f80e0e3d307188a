"""Training rows as a reference set: each for itself, or summed over the cells of a k-means."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches

from consensio.cluster import BregmanKMeans

#: Plain state: arrays with one entry for each reference point, or for each member.
Table = dict[str, np.ndarray]

# Cells need only be small, not optimal.
_LLOYD_STEPS = 1
# The rows that a cell remembers, to name neighbours and give quantiles.
MEMBERS_PER_CELL = 16
_BATCH = 32_768


def subsample(rows: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(random.choice(rows, most, replace=False))


def merge_equal(
    points: np.ndarray, weights: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct points, their relative weights, and each row's position among them."""
    # Equal rows have equal projections, which are much quicker to sort.
    keys = np.einsum("nd,d->n", points, random.uniform(1, 2, points.shape[1]))
    _, first, positions = np.unique(keys, return_index=True, return_inverse=True)
    return points[first], np.bincount(positions, weights / weights.max()), positions


def spread_seeds(
    points: np.ndarray, mass: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """A few of the distinct points at random, then the rest by squared distance from those.

    Like k-means++ this gives the tails cells of their own, but in one pass and not in `count`.
    """
    # The least of exponential clocks is a weighted draw without replacement.
    with np.errstate(over="ignore", divide="ignore"):
        first = np.argsort(random.exponential(size=len(points)) / mass)[: -(-count // 8)]
        coarse = fit_cells(BregmanKMeans, points[first], points[first], None)
        gaps = coarse.cluster_centers_[coarse.predict(points)]
        gaps -= points
        clocks = random.exponential(size=len(points)) / (mass * np.einsum("nd,nd->n", gaps, gaps))
    clocks[first] = 0.0
    return points[np.argsort(clocks)[:count]]


def fit_cells(kmeans: type[BregmanKMeans], seeds: np.ndarray, points: Any, mass: Any) -> Any:
    """`kmeans` is the class for one machine, or that for a cluster."""
    model = kmeans(len(seeds), init=seeds, max_iter=_LLOYD_STEPS, tol=0.0, algorithm="lloyd")
    with warnings.catch_warnings():
        # Points that differ only by rounding leave some cells empty, which does no harm.
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(points, sample_weight=mass)


@dataclass(frozen=True)
class TrainingRows:
    points: np.ndarray
    weights: np.ndarray
    #: What the given rows add to the sums, before their weights.
    payload: Callable[[np.ndarray], np.ndarray]
    #: Each row's cell, if they are compressed.
    cells: np.ndarray | None = None
    #: Whether a cell stands at its first row, because a mean of labels means nothing.
    discrete: bool = False

    @property
    def live(self) -> np.ndarray:
        return np.flatnonzero(self.weights)

    def compressed(self, max_reference: int | None, random: np.random.Generator) -> Self:
        live = self.live
        if max_reference is None or len(live) <= max_reference:
            return self
        points, mass, distinct = merge_equal(self.points[live], self.weights[live], random)
        if len(points) > max_reference:
            seeds = spread_seeds(points, mass, max_reference, random)
            distinct = fit_cells(BregmanKMeans, seeds, points, mass).labels_[distinct]
        cells = np.zeros(len(self.points), dtype=np.intp)
        cells[live] = distinct
        return replace(self, cells=cells)

    def reference(self, rows: np.ndarray) -> Table:
        """The reference set of these rows.

        It has `points`, with the summed `payload`, weights (`mass`) and squared weights
        (`squares`) of each, and `places`: the point that stands for each of `rows`.
        """
        weights = self.weights[rows]
        if self.cells is None:
            places = np.arange(len(rows))
            points, payload = self.points[rows], self.payload(rows) * weights[:, None]
        else:
            _, first, places = np.unique(self.cells[rows], return_index=True, return_inverse=True)
            points = self.points[rows[first]]
            payload = _sum_by_place(lambda part: self.payload(rows[part]), places, weights)
            if not self.discrete:
                shares = weights / np.bincount(places, weights)[places]
                points = points + _sum_by_place(
                    lambda part: self.points[rows[part]] - points[places[part]], places, shares
                )
        return {
            "points": points,
            "payload": np.ascontiguousarray(payload),
            "mass": np.bincount(places, weights),
            "squares": np.bincount(places, weights**2),
            "places": places,
        }


def _sum_by_place(
    values: Callable[[slice], np.ndarray], places: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """In batches, because a wide payload for a million rows would not fit in memory."""
    shape = places.max() + 1, len(places)
    membership = sparse.csc_array((weights, places, np.arange(len(places) + 1)), shape)
    parts = gen_batches(len(places), _BATCH)
    return np.asarray(sum(membership[:, part] @ values(part) for part in parts))


def thin_members(members: Table, random: np.random.Generator) -> Table:
    """At most `MEMBERS_PER_CELL` members for each place, spread evenly over its targets.

    Members have `rows`, `places`, `targets`, their own `weights`, and `mass`: the weight that they
    stand for. A crowded place's mass is shared among those that stay.
    """
    places, mass = members["places"], members["mass"].copy()
    crowded = np.flatnonzero(np.bincount(places)[places] > MEMBERS_PER_CELL)
    if len(crowded):
        order = crowded[np.lexsort((members["targets"][crowded], places[crowded]))]
        _, starts, counts = np.unique(places[order], return_index=True, return_counts=True)
        totals = np.add.reduceat(mass[order], starts)
        # The running share passes one whole number at each place.
        running = np.cumsum(mass[order] / np.repeat(totals, counts))
        steps = np.arange(MEMBERS_PER_CELL) + random.random((len(starts), 1))
        picks = np.searchsorted(running, np.arange(len(starts))[:, None] + steps / MEMBERS_PER_CELL)
        picks = picks.clip(starts[:, None], (starts + counts - 1)[:, None])
        mass[order] = 0.0
        np.add.at(mass, order[picks], totals[:, None] / MEMBERS_PER_CELL)
    return {name: column[mass > 0] for name, column in (members | {"mass": mass}).items()}
