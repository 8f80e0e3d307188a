"""Factor analysis by EM: ALS that also learns each column's offset and confidence."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from consensio._core.memory import Total, add_up
from consensio.factorization.entries import Entries, best_loadings
from consensio.factorization.start import column_means, scatter, with_fixed_signs

# Without a floor on the noise, two near copies of a column would claim all the confidence.
_LEAST_NOISE_SHARE = 0.01
_LEAST_NOISE = 1e-12
# Only a column with no cells needs it.
_RIDGE = 1e-9


class FactorModel(NamedTuple):
    """A cell is its column's offset, plus loadings times standard normal factors, plus noise."""

    #: (columns, rank)
    loadings: np.ndarray
    #: (layers, columns)
    offsets: np.ndarray
    #: (columns,): the inverse of the noise's variance, and 0 for a column that had no cells.
    confidence: np.ndarray

    def weigh(self, cells: Entries) -> Entries:
        return Entries(cells.values, self.confidence[None], cells.first_row)

    def fold_in(self, cells: Entries) -> np.ndarray:
        return self.weigh(cells).fold_in(self.loadings, 1.0, self.offsets)


def _shared_rows(cells: Entries) -> tuple[np.ndarray]:
    masks = (part.observed().astype(float) for part in cells.parts())
    return add_up((mask.T @ mask,) for mask in masks)


def _expect(cells: Entries, model: FactorModel) -> tuple:
    return model.weigh(cells).posterior_moments(model.loadings, model.offsets)


def _principal_start(
    covariance: np.ndarray, rank: int, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """The loadings and noise of probabilistic PCA."""
    variances, vectors = linalg.eigh(covariance)
    noise = max(variances[:-rank].mean(), floor) if rank < len(variances) else floor
    lengths = np.sqrt(np.maximum(variances[-rank:] - noise, floor))
    loadings = with_fixed_signs(vectors[:, -rank:]) * lengths
    return loadings[:, ::-1], np.full(len(variances), noise)


def analyse_factors(total: Total, rank: int, sweeps: Iterable) -> tuple[FactorModel, np.ndarray]:
    """The model, and the negative log-likelihood at the start of each sweep."""
    _, counts, means = column_means(total)
    n_values = counts * len(means)
    (spread,) = total(scatter, means)
    covariance = spread / (len(means) * np.maximum(total(_shared_rows)[0], 1))
    mean_variance = covariance.trace() / max(np.count_nonzero(counts), 1)
    floor = max(_LEAST_NOISE_SHARE * mean_variance, _LEAST_NOISE)
    loadings, noise = _principal_start(covariance, rank, floor)
    offsets, losses = means, []
    for _ in sweeps:
        model = FactorModel(loadings, offsets, (counts > 0) / noise)
        loss, grams, targets, _, totals = total(_expect, model)
        losses.append((loss + n_values @ np.log(2 * np.pi * noise)) / 2)
        # The sums came weighted by confidence, which the M step has no use for.
        grams, totals = grams * noise[:, None, None], totals * noise[:, None, None]
        targets = targets * noise[:, None]
        loadings = best_loadings(grams, targets, _RIDGE)
        squares = spread.diagonal() + counts * ((offsets - means) ** 2).sum(axis=0)
        unexplained = squares - (loadings * targets).sum(axis=1)
        noise = np.maximum(unexplained / np.maximum(n_values, 1), floor)
        offsets = means - np.einsum("uld,ud->lu", totals, loadings) / np.maximum(counts, 1)
    return FactorModel(loadings, offsets, (counts > 0) / noise), np.array(losses)
