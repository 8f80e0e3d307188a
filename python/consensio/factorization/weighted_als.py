"""Weighted alternating least squares."""

import itertools
from collections.abc import Iterator
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import Seed, check_count, check_number, draw_seed, progress
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table, check_columns
from consensio._core.memory import Total, total_over
from consensio._core.numerics import rebuild
from consensio._core.threads import serial_blas
from consensio.factorization.entries import Entries, SparseEntries, best_loadings, read_entries
from consensio.factorization.start import balanced, check_finite, choose_rank, singular_loadings

#: Each sweep yields loadings, and the loss at their best factors without the loadings' penalty.
Sweeps = Iterator[tuple[np.ndarray, float]]


def _equations(cells: Entries | SparseEntries, loadings: np.ndarray, ridge: float) -> tuple:
    return cells.equations(loadings, ridge)


def _summed_sweeps(total: Total, loadings: np.ndarray, ridge: float) -> Sweeps:
    while True:
        loss, grams, targets, factor_gram = total(_equations, loadings, ridge)
        yield loadings, loss
        loadings = balanced(best_loadings(grams, targets, ridge), factor_gram)


def _sparse_sweeps(rows: SparseEntries, loadings: np.ndarray, ridge: float) -> Sweeps:
    columns = rows.transposed()
    while True:
        factors, loss = rows.fold_in(loadings, ridge)
        yield loadings, loss
        loadings = balanced(columns.fold_in(factors, ridge)[0], factors.T @ factors)


@estimator("WeightedALS")
class WeightedALS(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A low-rank fit to a table whose entries differ in confidence, or are missing.

    It minimises the sum of confidence times squared error over the observed entries, plus
    `regularization` times the squared norms of the rows' factors and of `components_`.

    Parameters
    ----------
    n_components : int, optional
        The rank: 20 by default, and never more than the number of columns.
    regularization : float, default=0.01
    max_iter : int, default=50
        The most sweeps. Each solves every column, then every row.
    tol : float, default=1e-4
        Stop when a sweep lowers the loss by less than this share of it. 0 runs every sweep.
    random_state : int, RandomState or None, default=None
        Seeds the starting SVD of a table with more than 256 columns. Narrower ones are exact.
    verbose : bool, default=False

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
    n_components_ : int
    loss_curve_ : ndarray of shape (n_iter_,)
        The loss after each sweep. The last is that of `components_` with `transform(X)`.
    n_iter_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from consensio import WeightedALS
    >>> X = np.array([[1, 2, 3], [2, 4, np.nan], [3, np.nan, 9]])
    >>> model = WeightedALS(n_components=1, regularization=1e-4)
    >>> model.inverse_transform(model.fit_transform(X)).round(1)
    array([[1., 2., 3.],
           [2., 4., 6.],
           [3., 6., 9.]])
    """

    n_components: int | None = None
    _: KW_ONLY
    regularization: float = 0.01
    max_iter: int = 50
    tol: float = 0.0001
    random_state: Seed = None
    verbose: bool = False

    @atomic_fit
    def fit(self, X: Table, y: object = None, *, confidence: Table = None) -> Self:
        """Learn the components.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (rows, columns)
            NaN marks a missing entry. In a sparse matrix the stored entries, zeros included, are
            the observed ones.
        y : ignored
        confidence : array-like or sparse matrix of shape (columns,) or (rows, columns), optional
            The weight of each entry's squared error. An entry with 0 counts as missing.
        """
        cells = read_entries(X, confidence)
        check_columns(self, X, reset=True)
        return self._descend(total_over(cells), cells if isinstance(cells, SparseEntries) else None)

    @serial_blas
    def _descend(self, total: Total, sparse_rows: SparseEntries | None = None) -> Self:
        self.n_components_ = choose_rank(self.n_components, self.n_features_in_)
        self._ridge = ridge = check_number("regularization", self.regularization)
        max_iter, tol = check_count("max_iter", self.max_iter), check_number("tol", self.tol)
        start = singular_loadings(total, self.n_components_, draw_seed(self.random_state))
        if sparse_rows is None:
            sweeps = _summed_sweeps(total, start, ridge)
        else:
            sweeps = _sparse_sweeps(sparse_rows, start, ridge)
        losses: list[float] = []
        steps = itertools.islice(sweeps, max_iter + 1)
        for loadings, loss in progress(
            steps, verbose=self.verbose, label="ALS", total=max_iter + 1
        ):
            losses.append(check_finite(loss + ridge * np.vdot(loadings, loadings)))
            if tol and len(losses) > 1 and losses[-2] - losses[-1] <= tol * losses[-1]:
                break
        self.components_ = np.ascontiguousarray(loadings.T)
        self.loss_curve_ = np.array(losses[1:])
        self.n_iter_ = len(self.loss_curve_)
        return self

    def transform(self, X: Table, *, confidence: Table = None) -> np.ndarray:
        """Fold rows in: the best factors for each, of shape (rows, n_components_).

        `X` and `confidence` are as in `fit`.
        """
        check_is_fitted(self, "components_")
        cells = read_entries(X, confidence)
        check_columns(self, X, reset=False)
        if isinstance(cells, SparseEntries):
            return check_finite(cells.fold_in(self.components_.T, self._ridge)[0])
        return check_finite(cells.fold_in(self.components_.T, self._ridge)[:, 0])

    def fit_transform(self, X: Table, y: object = None, *, confidence: Table = None) -> np.ndarray:
        """`fit`, then `transform` with the same confidence."""
        return self.fit(X, confidence=confidence).transform(X, confidence=confidence)

    def inverse_transform(self, X: Table) -> np.ndarray:
        """The complete rows that the factors `X` stand for."""
        check_is_fitted(self, "components_")
        factors = check_array(X, dtype=np.float64)
        if factors.shape[1] != self.n_components_:
            raise ValueError(
                f"X has {factors.shape[1]} columns, but the model has {self.n_components_} "
                "components. Pass the output of transform."
            )
        return check_finite(rebuild(factors, self.components_.T))

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
