"""Cutting points into small cells, by k-means."""

import numpy as np

from consensio._consensio_native import cobra as native
from consensio._core import thread_count
from consensio._smoothing._pairs import GAUSSIAN, Pairs, terms_over
from consensio.cluster import Points, fit_kmeans

# Cells need only be small, not optimal.
_LLOYD_STEPS = 1
# Points this close have squared distances that vanish.
_NO_EXTENT = 1e-140


def find_cells(
    points: np.ndarray, weights: np.ndarray, most: int, discrete: bool, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """At most `most` centres, and each point's cell. `discrete` points hold labels."""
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
    """The order of weighted draws without replacement, which is that of exponential clocks."""
    with np.errstate(over="ignore", divide="ignore"):
        return np.argsort(random.exponential(size=len(masses)) / masses)


def _spread_seeds(
    points: np.ndarray, mass: np.ndarray, count: int, random: np.random.Generator
) -> np.ndarray:
    """A few of the points at random, then the rest by squared distance from those.

    Like k-means++ this gives the tails cells of their own, but in one pass and not in `count`.
    """
    first = points[_draw(mass, random)[: -(-count // 8)]]
    gaps = first[nearest_centers(points, first, discrete=False)]
    gaps -= points
    rest = _draw(mass * np.einsum("nd,nd->n", gaps, gaps), random)[: count - len(first)]
    return np.vstack([first, points[rest]])
