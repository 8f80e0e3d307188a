"""Naming a divergence, or defining one."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from consensio._core.estimator import estimator
from consensio._core.numerics import as_native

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
        cell, which are summed over the columns, or to one value for each row. It must be finite on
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
                "one value for each cell or for each row."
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
