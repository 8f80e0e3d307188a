"""Bringing columns into the divergences' domains."""

from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import check_count
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table, check_columns, read_matrix
from consensio._core.targets import read_weights
from consensio._data.scaling import rank_table
from consensio._model.scaling import to_ranks


@estimator("DomainScaler")
class DomainScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Map each column to 0.05 + 0.9 times its midrank, which is inside every divergence's domain.

    New values are interpolated between the training quantiles, and held constant beyond them.

    Parameters
    ----------
    n_quantiles : int, default=1000
        The most values kept for a column. One with no more distinct values than this is exact.

    Attributes
    ----------
    quantiles_, levels_ : ndarray of shape (columns, at most n_quantiles)
        The values kept, and what each maps to.

    Examples
    --------
    >>> from consensio import DomainScaler
    >>> DomainScaler().fit_transform([[-5.0], [0.0], [1e9]]).round(2).ravel()
    array([0.2, 0.5, 0.8])
    """

    n_quantiles: int = 1000
    _: KW_ONLY

    @atomic_fit
    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Keep a table of each column's quantiles."""
        n_quantiles = check_count("n_quantiles", self.n_quantiles, low=2)
        values = self._read(X, reset=True)
        self.quantiles_, ranks = rank_table(
            values, read_weights(sample_weight, len(values)), n_quantiles
        )
        self.levels_ = 0.05 + 0.9 * ranks
        return self

    def transform(self, X: Table) -> np.ndarray:
        """Values between 0.05 and 0.95."""
        check_is_fitted(self, "levels_")
        return to_ranks(self._read(X, reset=False), (self.quantiles_, self.levels_))

    def _read(self, X: Table, *, reset: bool) -> np.ndarray:
        values = check_array(read_matrix(X, accept_sparse=False), input_name="X")
        check_columns(self, X if hasattr(X, "shape") else values, reset=reset)
        return values
