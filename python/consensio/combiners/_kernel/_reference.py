"""Training rows as a reference set: each for itself, or summed over the cells of a k-means."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.utils import gen_batches

#: Plain state: arrays with one entry for each reference point, or for each member.
Table = dict[str, np.ndarray]

# Cells need only be small, not optimal, so a sample and a few steps place them.
SAMPLE_PER_CELL = 8
LLOYD_STEPS = 3
# The rows that a cell remembers, to name neighbours and give quantiles.
MEMBERS_PER_CELL = 16
_BATCH = 32_768


def subsample(rows: np.ndarray, most: int, random: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= most else np.sort(random.choice(rows, most, replace=False))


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
        # Equal rows have equal projections, which are much quicker to sort.
        direction = random.uniform(1, 2, self.points.shape[1])
        keys = np.einsum("nd,d->n", self.points, direction)[live]
        _, first, distinct = np.unique(keys, return_index=True, return_inverse=True)
        cells = np.zeros(len(self.points), dtype=np.intp)
        cells[live] = distinct
        if len(first) > max_reference:
            most = SAMPLE_PER_CELL * max(max_reference, 1024)
            drawn = subsample(np.arange(len(first)), most, random)
            mass = np.bincount(distinct, self.weights[live] / self.weights.max())
            seed = int(random.integers(2**31 - 1))
            kmeans = KMeans(max_reference, n_init=1, max_iter=LLOYD_STEPS, random_state=seed)
            kmeans.fit(self.points[live[first[drawn]]], sample_weight=mass[drawn])
            cells = kmeans.predict(self.points)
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
    return sum(membership[:, part] @ values(part) for part in gen_batches(len(places), _BATCH))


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
