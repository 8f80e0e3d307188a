"""The exponential family behind each divergence.

A component's density is b(x) exp(-D(x, μ) / φ), for a dispersion φ and a base measure b, which is
therefore the density at μ = x.
"""

import numpy as np
from scipy import optimize, sparse, special

from consensio.cluster.divergence import Divergence
from consensio.cluster.points import Points

#: The families that have a dispersion to estimate. In the others it is 1.
DISPERSED = ("euclidean", "itakura_saito", "is")
# Components that sit on repeated rows would otherwise have an infinite likelihood.
_LEAST_SHARE_OF_VARIANCE = 1e-20
_LEAST_GAMMA_DIVERGENCE = 1e-10


def fit_dispersion(divergence: str | Divergence, within: float, total: float) -> float:
    """The maximum-likelihood φ, from a cell's mean divergence `within` components and in `total`.

    For the Gaussian it is twice the variance. For the gamma it is 1/a, where the shape a solves
    ln a - ψ(a) = `within`.
    """
    if divergence not in DISPERSED:
        return 1.0
    if divergence == "euclidean":
        return 2 * max(within, _LEAST_SHARE_OF_VARIANCE * (total or 1.0), 1e-300)
    within = max(within, _LEAST_GAMMA_DIVERGENCE)
    # 1 / (2a) < ln a - ψ(a) < 1 / a, which brackets the root.
    low, high = 0.4 / within, 1.1 / within
    return 1 / optimize.brentq(
        lambda shape: np.log(shape) - special.digamma(shape) - within, low, high, xtol=1e-14 * low
    )


def log_base_constant(divergence: str | Divergence, dispersion: float) -> float:
    """The part of one cell's ln b that depends on φ."""
    if divergence == "euclidean":
        return -np.log(np.pi * dispersion) / 2
    if divergence in DISPERSED:
        shape = 1 / dispersion
        return shape * np.log(shape) - shape - special.gammaln(shape)
    return 0.0


def log_base_of_rows(points: Points) -> np.ndarray:
    """The part of each row's ln b that depends on x. It is unknown, so 0, for a `Divergence`."""
    X, divergence = points.X, points.divergence
    if divergence == "euclidean" or isinstance(divergence, Divergence):
        return np.zeros(X.shape[0])
    if sparse.issparse(X):
        terms = sparse.csr_array((_log_base(divergence, X.data), X.indices, X.indptr), X.shape)
        return terms.sum(axis=1)
    blocks = np.array_split(X, 1 + X.size // 2**18)
    return np.concatenate([_log_base(divergence, block).sum(axis=1) for block in blocks])


def _log_base(divergence: str, x: np.ndarray) -> np.ndarray:
    if divergence == "gkl":
        return special.xlogy(x, x) - x - special.gammaln(x + 1)
    if divergence == "logistic":
        return special.xlogy(x, x) + special.xlog1py(1 - x, -x)
    return -np.log(x)
