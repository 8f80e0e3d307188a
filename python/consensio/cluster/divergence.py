"""Bregman divergences, and bringing columns into their domains."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import check_count
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table, check_columns, read_matrix
from consensio._core.numerics import as_native
from consensio._core.targets import read_weights
from consensio._data.scaling import rank_table
from consensio._model.scaling import to_ranks

DIVERGENCES = ("euclidean", "gkl", "itakura_saito", "logistic")

_Function = Callable[[np.ndarray], np.ndarray]
_NAMES = {
    "euclidean": "euclidean",
    "gkl": "gkl",
    "itakura_saito": "itakura_saito",
    "is": "itakura_saito",
    "logistic": "logistic",
}


@estimator("Divergence")
class Divergence(BaseEstimator):
    """Your own Bregman divergence, D(x, μ) = φ(x) - φ(μ) - ∇φ(μ)·(x - μ).

    The functions are called on centres in each iteration and on the rows a few times in a fit,
    never on pairs, so clustering is as fast as under a built-in divergence.

    Parameters
    ----------
    generator : callable
        The strictly convex φ. It maps an array of shape (rows, columns) to one value for each
        entry, which are summed over the columns, or to one value for each row. It must be finite on
        the data.
    gradient : callable
        ∇φ, with the shape of its argument. It may be infinite on the domain's boundary.

    Examples
    --------
    >>> import numpy as np
    >>> from consensio import Divergence, pairwise_divergences
    >>> exponential = Divergence(np.exp, np.exp)
    >>> pairwise_divergences([[1.0]], [[0.0]], exponential).round(4)
    array([[0.7183]])
    """

    generator: Callable[[np.ndarray], ArrayLike]
    gradient: Callable[[np.ndarray], ArrayLike]
    _: KW_ONLY

    def _cells(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            cells = np.asarray(self.generator(rows), dtype=np.float64)
        if cells.shape not in (rows.shape, (len(rows),), (len(rows), 1)):
            raise ValueError(
                f"For shape {rows.shape} the generator returned shape {cells.shape}. It must give "
                "one value for each entry or for each row."
            )
        return cells.reshape(len(rows), -1)

    def _check_domain(self, rows: np.ndarray, first_row: int) -> None:
        cells = self._cells(rows)
        if not np.isfinite(cells).all():
            row, column = np.argwhere(~np.isfinite(cells))[0]
            place = f"row {first_row + row}" + f", column {column}" * (cells.shape == rows.shape)
            raise ValueError(
                f"The generator of your Divergence is not finite at {place}. Map the columns into "
                "its domain, for example with DomainScaler."
            )

    def _values(self, rows: np.ndarray) -> np.ndarray:
        values = self._cells(rows).sum(axis=1, keepdims=True)
        if not np.isfinite(values).all():
            raise ValueError(
                "The generator of your Divergence is not finite at a point amid the data. Its "
                "domain must be convex."
            )
        return as_native(values)

    def _gradients(self, rows: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            gradients = as_native(self.gradient(rows))
        if gradients.shape != rows.shape or np.isnan(gradients).any():
            raise ValueError(
                f"The gradient of your Divergence must return shape {rows.shape} with no NaN; it "
                f"returned shape {gradients.shape} with {np.isnan(gradients).sum()} NaN."
            )
        return gradients


def full_name(divergence: object) -> str:
    """A built-in divergence's name, unabbreviated."""
    if isinstance(divergence, str) and divergence in _NAMES:
        return _NAMES[divergence]
    raise ValueError(
        f"divergence={divergence!r} is unknown. Use one of {list(_NAMES)}, or a Divergence."
    )


def native_divergence(divergence: object) -> str | tuple[_Function, _Function]:
    """A built-in divergence's full name, or the two functions of a user's."""
    if isinstance(divergence, Divergence):
        return divergence._values, divergence._gradients
    return full_name(divergence)


def tag_domain(tags: Tags, divergence: object) -> Tags:
    """An estimator's tags, with the input that its divergence accepts."""
    tags.input_tags.sparse = divergence in ("euclidean", "gkl")
    tags.input_tags.positive_only = divergence in ("gkl", "itakura_saito", "is", "logistic")
    return tags


def read_divergences(divergences: object) -> list[str | Divergence]:
    """One divergence or several, with names in full."""
    given = (
        list(divergences) if isinstance(divergences, list | tuple | np.ndarray) else [divergences]
    )
    if not given:
        raise ValueError(
            f"divergences is empty. Give some of {list(DIVERGENCES)}, or a Divergence."
        )
    return [one if isinstance(one, Divergence) else full_name(one) for one in given]


@estimator("DomainScaler")
class DomainScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Map each column to 0.05 + 0.9 times its midrank, which is inside every divergence's domain.

    New values are interpolated between the training quantiles, and held constant beyond them.

    Parameters
    ----------
    n_quantiles : int, default=1000
        The most values kept for a column. A column with no more distinct values is ranked exactly.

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
