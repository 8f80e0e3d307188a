"""Fitted trees as plain arrays, which outlive the versions of the libraries that grew them."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from consensio._consensio_native import trees as native
from consensio._core.estimator import part
from consensio._core.threads import thread_count

# The splits and leaves of one tree are numbered in 16 bits, and features in 15.
MAX_LEAVES = 2**15
MAX_TREE_FEATURES = MISSING_GO_RIGHT = 2**15


@part("trees")
class Trees:
    """A sum of decision trees on float32 features, stored end to end."""

    #: (trees, 3): a tree's number of splits, its number of leaves, and the first output it adds to.
    layout: NDArray[np.uint32]
    #: Each split has a feature and a threshold. A row goes left if its value is at most the
    #: threshold. NaN goes left too, unless the feature's number has its top bit set.
    features: NDArray[np.uint16]
    thresholds: NDArray[np.float32]
    #: (splits, 2): left and right. A tree numbers its splits, parents first, and then its leaves.
    children: NDArray[np.uint16]
    #: (leaves, outputs of one tree). Leaves of one tree with equal values may be stored once.
    values: NDArray[np.float32]
    n_outputs: int

    @classmethod
    def none(cls, n_outputs: int) -> Self:
        """No trees, whose sum is zero."""
        layout, children = np.empty((0, 3), np.uint32), np.empty((0, 2), np.uint16)
        features, thresholds = np.empty(0, np.uint16), np.empty(0, np.float32)
        return cls(layout, features, thresholds, children, np.empty((0, 1), np.float32), n_outputs)

    @classmethod
    def mean(cls, parts: Sequence[Self]) -> Self:
        """One sum of trees, which predicts the mean of the `parts`."""
        return cls(
            np.concatenate([part.layout for part in parts]),
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.thresholds for part in parts]),
            np.concatenate([part.children for part in parts]),
            np.concatenate([part.values for part in parts]) / np.float32(len(parts)),
            parts[0].n_outputs,
        )

    def predict(self, X: ArrayLike) -> NDArray[np.float64]:
        """An array of shape (rows, outputs)."""
        return native.predict(self, _as_rows(X), thread_count())

    def shapley_values(
        self, X: ArrayLike, background: ArrayLike, players: ArrayLike, n_players: int
    ) -> NDArray[np.float64]:
        """Exact interventional Shapley values, of shape (rows, players, outputs).

        `players` gives each feature's player. A row's values add up to its prediction less the
        mean prediction of the background.
        """
        players = np.ascontiguousarray(players, dtype=np.uint32)
        values = native.shapley_values(
            self, _as_rows(X), _as_rows(background), players, n_players, thread_count()
        )
        return values.reshape(len(values), n_players, self.n_outputs)


def _as_rows(X: ArrayLike) -> NDArray[np.float32]:
    return np.require(X, np.float32, ["C", "A"])
