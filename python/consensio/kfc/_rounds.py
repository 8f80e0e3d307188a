"""The fitted rounds of KFCBoost: adding them up, and splitting their sum among the columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from consensio._consensio_native import kfc_boost as native
from consensio._core import as_native, thread_count
from consensio._table import Scaling
from consensio.kfc._explanation import add_local_models

_BLOCK_ROWS = 7680


def _feature_blocks(X: np.ndarray, scaling: Scaling) -> Iterator[np.ndarray]:
    for start in range(0, len(X), _BLOCK_ROWS):
        features = scaling.standardize(X[start : start + _BLOCK_ROWS])
        yield as_native(features.T, np.float32)


def feature_table(X: np.ndarray, scaling: Scaling) -> np.ndarray:
    """The features as the native core reads them: (features, rows), in single precision."""
    table = np.empty((2 * X.shape[1], len(X)), np.float32)
    for index, block in enumerate(_feature_blocks(X, scaling)):
        table[:, index * _BLOCK_ROWS :][:, :_BLOCK_ROWS] = block
    return table


@dataclass(frozen=True, eq=False)
class Stages:
    """The clusterings and local models. The clusters of all rounds are numbered in one run."""

    #: For each round, the features that it clusters and then the inputs of its local models.
    features: np.ndarray
    #: For each round, its number of clusters.
    sizes: np.ndarray
    #: (clusters, 1 + clustered features). A row joins the cluster whose affine score is highest.
    discriminants: np.ndarray
    #: (clusters, outputs, 1 + inputs).
    coefficients: np.ndarray

    @classmethod
    def first(cls, n_rounds: int, flat: dict[str, np.ndarray], n_outputs: int) -> Self:
        """The first rounds, of all those that the native fit returned."""
        sizes = flat["sizes"][:n_rounds]
        arrays = (
            flat["features"].reshape(len(flat["sizes"]), -1)[:n_rounds],
            sizes,
            flat["discriminants"].reshape(-1, 1 + native.N_CLUSTERED)[: sizes.sum()],
            flat["coefficients"].reshape(-1, n_outputs, native.N_TERMS)[: sizes.sum()],
        )
        return cls(*(array.copy() for array in arrays))


@dataclass(frozen=True, eq=False)
class Rounds:
    scaling: Scaling
    #: Each column's, by which the clustered columns share a local intercept in `split`.
    relevance: np.ndarray
    #: The scores before the first round, of shape (outputs,).
    start: np.ndarray
    stages: Stages

    def scores(self, X: np.ndarray) -> np.ndarray:
        """Of shape (rows, outputs), on the scale of the link."""
        blocks = _feature_blocks(X, self.scaling)
        sums = [native.sum_rounds(self.stages, block, thread_count()) for block in blocks]
        return self.start + np.concatenate(sums)

    def split(self, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Clusters as (rows, rounds), and what each column adds as (columns, rows, outputs)."""
        stages, table = self.stages, feature_table(X, self.scaling)
        clusters = native.round_clusters(stages, table, thread_count())
        contributions = np.zeros((X.shape[1], len(X), len(self.start)))
        by_round = np.split(stages.coefficients, np.cumsum(stages.sizes, dtype=np.intp)[:-1])
        for features, labels, models in zip(stages.features, clusters.T, by_round, strict=True):
            clustered, inputs = np.split(features, [native.N_CLUSTERED])
            add_local_models(
                contributions,
                models[labels],
                table[inputs].T,
                inputs % X.shape[1],
                np.unique(clustered),
                self.relevance,
            )
        return clusters, contributions
