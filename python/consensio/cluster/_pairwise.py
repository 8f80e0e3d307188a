"""The divergence of every row from every other."""

import numpy as np

from consensio._core import Table
from consensio.cluster._divergence import Divergence
from consensio.cluster._points import Points, read_points


def pairwise_divergences(
    X: Table, Y: Table = None, divergence: str | Divergence = "euclidean"
) -> np.ndarray:
    """The divergence from each row of `X` to each row of `Y`, summed over the columns.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (rows, columns)
    Y : array-like of shape (centres, columns), optional
        `X` by default.
    divergence : {"euclidean", "gkl", "itakura_saito", "is", "logistic"} or Divergence
        "euclidean" is the squared distance.

    Returns
    -------
    ndarray of shape (rows, centres)
        The true values, which are infinite where a centre on the boundary cannot reach a row.

    Examples
    --------
    >>> from consensio import pairwise_divergences
    >>> pairwise_divergences([[0.2]], [[0.5], [0.0]], "logistic").round(5)
    array([[0.19274,     inf]])
    """
    points = Points(read_points(X), divergence)
    points.survey()
    centers = points if Y is None else checked_centers(Y, divergence, "Y")
    if centers.shape[1] != points.shape[1]:
        raise ValueError(
            f"X has {points.shape[1]} columns and Y has {centers.shape[1]}. They must match."
        )
    return points.pairwise(centers.take(slice(None)), inside=False)


def checked_centers(centers: Table, divergence: str | Divergence, name: str) -> Points:
    try:
        points = Points(read_points(centers), divergence)
        points.survey()
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from None
    return points
