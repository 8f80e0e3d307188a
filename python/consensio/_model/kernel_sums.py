"""Kernel sums over a reference set of points, and the coordinates of those points."""

from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np

from consensio._consensio_native import cobra as native
from consensio._core.numerics import as_native
from consensio._core.threads import thread_count
from consensio._model.scaling import to_ranks

#: A distance's name, its first and past-the-last column, its order, and the columns per expert.
Term = tuple[str, int, int, float, int]
#: A kernel's name, and its power or threshold.
Kernel = tuple[str, float]

GAUSSIAN: Kernel = ("gaussian", 1.0)


def terms_over(blocks: list[np.ndarray], distance: str) -> list[Term]:
    """Return a distance term for each block, with its column range in the stacked blocks."""
    stops = np.cumsum([block.shape[1] for block in blocks]).tolist()
    return [
        (distance, start, stop, 0.0, 1) for start, stop in zip([0, *stops], stops, strict=False)
    ]


@dataclass(frozen=True)
class Pairs:
    """Pairs of a query and a reference row, weighted by kernel(Σ bandwidth * distance).

    The sum is over the terms, and each candidate has its own bandwidths.
    """

    queries: np.ndarray
    reference: np.ndarray
    #: What each reference row adds to the sums, its sample weight included.
    payload: np.ndarray
    terms: list[Term]
    kernel: Kernel
    #: (candidates, terms). A Gaussian candidate is cheap if it is 2 or 4 times the previous one,
    #: since its weights then come from squaring.
    bandwidths: np.ndarray
    #: The groups of the queries and of the reference rows. A pair within a group has zero weight.
    groups: tuple[np.ndarray, np.ndarray] | None = None

    def at(self, bandwidths: np.ndarray) -> Self:
        return replace(self, bandwidths=as_native(bandwidths))

    def of_queries(self, rows: np.ndarray) -> Self:
        groups = self.groups and (self.groups[0][rows], self.groups[1])
        return replace(self, queries=self.queries[rows], groups=groups)

    def shifted_sums(self, *, slopes: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the sums times exp(shifts), which avoids underflow, and the shifts.

        The sums are (queries, candidates, layers, payload). The first layer is the sum itself. With
        `slopes`, the others are its derivatives in the logarithm of each term's bandwidth.
        """
        sums, shifts = native.sums(self, self.payload, slopes, thread_count())
        return sums.reshape(*shifts.shape, -1, self.payload.shape[1]), shifts

    def sums(self) -> np.ndarray:
        """(queries, candidates, payload), which fade to zero far from the reference rows."""
        sums, shifts = self.shifted_sums()
        sums *= np.exp(-shifts)[:, :, None, None]
        return sums[:, :, 0]

    def nearest_distances(self, term: int) -> np.ndarray:
        """Each query's least distance under one term; huge if every row is left out."""
        alone = replace(self, kernel=GAUSSIAN).at(np.eye(len(self.terms))[[term]])
        return alone.shifted_sums()[1][:, 0]


class Axes(TypedDict):
    """Coordinates: (values[:, columns] - center) / unit * factors, clipped to the bounds."""

    columns: np.ndarray
    center: np.ndarray
    unit: np.ndarray
    factors: np.ndarray
    bounds: np.ndarray


class RankAxes(Axes):
    """Axes over the midranks of some `inputs`, with their rank table."""

    inputs: np.ndarray
    knots: np.ndarray
    ranks: np.ndarray


def place(axes: Axes, values: np.ndarray) -> np.ndarray:
    points = as_native(np.take(values, axes["columns"], axis=1))
    with np.errstate(over="ignore"):
        points -= axes["center"]
        points /= axes["unit"]
        points *= axes["factors"]
    return np.clip(points, *axes["bounds"], out=points)


def place_ranks(axes: RankAxes, inputs: np.ndarray) -> np.ndarray:
    return place(axes, to_ranks(inputs[:, axes["inputs"]], (axes["knots"], axes["ranks"])))
