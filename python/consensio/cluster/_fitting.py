"""A whole k-means fit, on rows in memory or on a Dask cluster."""

from typing import Literal, Protocol

import numpy as np
from sklearn.utils import check_random_state

from consensio._core import Seed, check_room, draw_seed
from consensio.cluster._divergence import Divergence
from consensio.cluster._points import Points, Solution, Survey
from consensio.cluster._seeding import means_of, merged_seeds, plus_plus_seeds, random_seeds

#: A way to draw the first centres, or the centres themselves.
Start = Literal["k-means++", "merged", "random"] | np.ndarray
# Old and new centres, their scores and their sums are alive together in an iteration.
_COPIES_OF_CENTERS = 14


class Rows(Protocol):
    """What a fit asks of `Points`, and of its twin on Dask."""

    divergence: str | Divergence
    shape: tuple[int, int]
    dtype: np.dtype
    weighted: bool

    def survey(self) -> Survey: ...
    def count_weighted(self) -> int: ...
    def origin(self, survey: Survey) -> np.ndarray: ...
    def seeding_rows(self, n_clusters: int, random: np.random.RandomState) -> Points: ...
    def sums(self, origin: np.ndarray, centers: np.ndarray) -> np.ndarray: ...
    def scatter(self, center: np.ndarray) -> float: ...
    def lloyd(
        self, origin: np.ndarray, start: np.ndarray, stop: tuple[int, float], prune: bool | None
    ) -> Solution: ...


def fit_kmeans(
    points: Rows,
    n_clusters: int,
    start: Start,
    random_state: Seed = None,
    *,
    n_starts: int = 1,
    max_iter: int,
    tol: float = 0.0,
    prune: bool | None = None,
) -> Solution:
    """The best of `n_starts` runs of Lloyd's iteration. Some clusters may end with no rows."""
    random, survey = check_random_state(random_state), points.survey()
    check_fittable(points, survey, "n_clusters", n_clusters)
    origin = points.origin(survey)
    stop = max_iter, tol and tol * spread(points, survey, origin) / points.shape[1]

    def first_centers() -> np.ndarray:
        if isinstance(start, np.ndarray):
            return start
        rows = points.seeding_rows(n_clusters, random)
        if start == "random":
            return random_seeds(rows, survey, n_clusters, draw_seed(random))
        seeds = merged_seeds if start == "merged" else plus_plus_seeds
        return seeds(rows, survey, origin, n_clusters, draw_seed(random))

    solutions = (points.lloyd(origin, first_centers(), stop, prune) for _ in range(n_starts))
    return min(solutions, key=lambda solution: solution.inertia)


def check_fittable(points: Rows, survey: Survey, name: str, n_clusters: int) -> None:
    """`name` is the parameter that gave the number of clusters."""
    if points.count_weighted() < n_clusters:
        raise ValueError(
            f"n_samples={points.count_weighted()} should be >= {name}={n_clusters}, not "
            "counting rows of weight zero. Ask for fewer clusters."
        )
    check_room(
        _COPIES_OF_CENTERS * n_clusters * points.shape[1],
        f"{n_clusters} dense centres of {points.shape[1]} columns",
        "Ask for fewer clusters, or drop columns.",
    )
    widest = (survey.high / 2 - survey.low / 2).max()
    if points.divergence == "euclidean" and 0 < widest < 1e3 * np.sqrt(np.finfo(points.dtype).tiny):
        raise ValueError(
            f"The values differ by at most {2 * widest:g}, whose square vanishes in "
            f"{points.dtype}. Rescale the columns, for example with DomainScaler."
        )


def spread(points: Rows, survey: Survey, origin: np.ndarray) -> float:
    """The weighted mean divergence from the weighted mean."""
    mean, weight = survey.mean[None], float(points.shape[0])
    if points.weighted:
        sums = points.sums(origin, mean)
        mean, weight = means_of(sums, survey, origin, mean), sums[0, -1]
    return points.scatter(mean[0]) / weight
