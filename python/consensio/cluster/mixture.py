"""BregmanMixture: the exponential family of each Bregman divergence, and its mixture's EM fit.

A component's density is b(x) exp(-D(x, μ) / φ), for a dispersion φ and a base measure b, which is
therefore the density at μ = x.
"""

import warnings
from dataclasses import KW_ONLY
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from consensio._core.checks import Seed, check_count, check_number, draw_seed
from consensio._core.estimator import atomic_fit, estimator
from consensio._core.inputs import Table
from consensio.cluster.divergence import Divergence, tag_domain
from consensio.cluster.fitting import check_fittable, means_of, merged_seeds, spread
from consensio.cluster.points import Mixture, Points, Survey, points_for

#: The families that have a dispersion to estimate. In the others it is 1.
DISPERSED = ("euclidean", "itakura_saito", "is")
# Without these floors, a component that sits on duplicate rows would have an infinite likelihood.
_LEAST_SHARE_OF_VARIANCE = 1e-20
_LEAST_GAMMA_DIVERGENCE = 1e-10


def fit_dispersion(divergence: str | Divergence, within: float, total: float) -> float:
    """The maximum-likelihood φ, from the mean divergence per entry `within` components and overall.

    For the Gaussian, φ is twice the variance. For the gamma it is 1/a, where the shape a solves ln
    a - ψ(a) = `within`.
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
    """The part of one entry's ln b that depends on φ."""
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


@estimator("BregmanMixture")
class BregmanMixture(DensityMixin, BaseEstimator):
    """A mixture of Gaussian, Poisson, gamma or Bernoulli components, fitted by EM.

    It is to `BregmanKMeans` what a Gaussian mixture is to k-means: a row's responsibilities are
    proportional to π_k exp(-D(x, μ_k) / φ). Columns are independent within a component.

    Parameters
    ----------
    n_components : int, default=1
        Compare `bic` to choose it.
    divergence : {"euclidean", "gkl", "itakura_saito", "is", "logistic"} or Divergence
        "euclidean" is the Gaussian family with one variance, "gkl" the Poisson, "itakura_saito" the
        gamma with one shape, and "logistic" the Bernoulli. Under a `Divergence` φ is 1, and
        likelihoods lack a term that is the same for every model of the same rows. Sparse input
        works under "euclidean" and "gkl".
    n_init : int, default=1
        Restarts, of which the greatest likelihood wins.
    max_iter : int, default=300
    tol : float, default=1e-4
        Stop when a row's mean log-likelihood changes by less than this.
    random_state : int, RandomState or None

    Attributes
    ----------
    means_ : ndarray of shape (n_components, columns)
    weights_ : ndarray of shape (n_components,)
    dispersion_ : float
        φ: twice the Gaussian's variance, one over the gamma's shape, and otherwise 1.
    n_iter_ : int
    converged_ : bool

    Examples
    --------
    >>> import numpy as np
    >>> from consensio import BregmanMixture
    >>> counts = np.random.default_rng(0).poisson(np.repeat([[1, 9], [7, 2]], 200, axis=0))
    >>> models = [BregmanMixture(k, divergence="gkl", random_state=0) for k in (1, 2, 3)]
    >>> best = min(models, key=lambda model: model.fit(counts).bic(counts))
    >>> sorted(best.means_.round().tolist())
    [[1.0, 9.0], [7.0, 2.0]]
    """

    n_components: int = 1
    _: KW_ONLY
    divergence: str | Divergence = "euclidean"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 0.0001
    random_state: Seed = None

    @atomic_fit
    def fit(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mixture. A row of weight 2 counts as two rows."""
        count = check_count("n_components", self.n_components)
        n_starts = check_count("n_init", self.n_init)
        max_iter, tol = check_count("max_iter", self.max_iter), check_number("tol", self.tol)
        points = points_for(self, X, sample_weight, (np.float64,), reset=True)
        random, survey = check_random_state(self.random_state), points.survey()
        check_fittable(points, survey, "n_components", count)
        self._origin = points.origin(survey)
        em = _EM(points, survey, self._origin)
        runs = (em.run(em.start(count, draw_seed(random)), max_iter, tol) for _ in range(n_starts))
        best = max(runs, key=lambda run: run.log_likelihood)
        self.means_, self.weights_, self.dispersion_ = best.mixture
        self.n_iter_, self.converged_ = best.n_iter, best.converged
        if tol and not best.converged:
            warnings.warn(
                f"EM did not converge in max_iter={max_iter} iterations. Raise max_iter or tol.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def fit_predict(
        self, X: Table, y: object = None, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """Fit, and give each row's likeliest component."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def predict(self, X: Table) -> np.ndarray:
        """The likeliest component of each row."""
        return self.predict_proba(X).argmax(axis=1)

    def predict_proba(self, X: Table) -> np.ndarray:
        """The probability that each row came from each component."""
        return self._read_query(X).responsibilities(self._origin, self._mixture())

    def score_samples(self, X: Table) -> np.ndarray:
        """The logarithm of each row's density, or of its probability for counts and 0/1 values."""
        return self._log_densities(self._read_query(X))

    def score(self, X: Table, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """The mean of `score_samples`."""
        points = self._read_query(X, sample_weight)
        return float(np.average(self._log_densities(points), weights=points.weights))

    def bic(self, X: Table, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion, -2 ln L + (free parameters) ln n. Less is better."""
        points = self._read_query(X, sample_weight)
        n_rows = points.total_weight()
        mean = np.average(self._log_densities(points), weights=points.weights)
        n_parameters = self.means_.size + len(self.means_) - 1 + (self.divergence in DISPERSED)
        return float(-2 * n_rows * mean + n_parameters * np.log(n_rows))

    def _read_query(self, X: Table, sample_weight: ArrayLike | None = None) -> Points:
        check_is_fitted(self, "means_")
        points = points_for(self, X, sample_weight, (np.float64,), reset=False)
        points.survey()
        return points

    def _mixture(self) -> Mixture:
        return Mixture(self.means_, self.weights_, self.dispersion_)

    def _log_densities(self, points: Points) -> np.ndarray:
        kernels = points.log_kernels(self._origin, self._mixture())
        constant = points.shape[1] * log_base_constant(self.divergence, self.dispersion_)
        return kernels + constant + log_base_of_rows(points)

    def __sklearn_tags__(self) -> Tags:
        return tag_domain(super().__sklearn_tags__(), self.divergence)


class _Run(NamedTuple):
    mixture: Mixture
    #: The mean log-likelihood before the last M step, less the terms that depend on the row alone.
    log_likelihood: float
    n_iter: int
    converged: bool


class _EM:
    """Expectation-maximisation on one set of rows."""

    def __init__(self, points: Points, survey: Survey, origin: np.ndarray) -> None:
        self.points, self.survey, self.origin = points, survey, origin
        self.n_cells = points.total_weight() * points.shape[1]
        self.spread = spread(points, survey, origin) / points.shape[1]

    def start(self, count: int, seed: int) -> Mixture:
        """The seeds of k-means, with the sizes and the dispersion of their hard clusters."""
        points = self.points
        means = merged_seeds(points, self.survey, self.origin, count, seed)
        labels = points.predict(self.origin, means)
        sizes = np.bincount(labels, points.weights, count)
        return Mixture(means, sizes, self._dispersion(points.inertia(means, labels)))

    def run(self, mixture: Mixture, max_iter: int, tol: float) -> _Run:
        run = _Run(mixture, -np.inf, 0, False)
        while run.n_iter < max_iter and not run.converged:
            mixture, log_likelihood = self._step(run.mixture)
            converged = bool(abs(log_likelihood - run.log_likelihood) < tol)
            run = _Run(mixture, log_likelihood, run.n_iter + 1, converged)
        return run

    def _step(self, old: Mixture) -> tuple[Mixture, float]:
        divergence = self.points.divergence
        sums, log_likelihood, inertia = self.points.soft_sums(self.origin, old)
        log_likelihood += self.n_cells * log_base_constant(divergence, old.dispersion)
        means, sizes = means_of(sums, self.survey, self.origin, old.means), sums[:, -1].copy()
        if divergence in DISPERSED:
            # Σ r D(x, new) = Σ r D(x, old) - Σ size D(new, old), which saves a pass.
            own = np.arange(len(means), dtype=np.int32)
            inertia -= Points(means, divergence, sizes).inertia(old.means, own)
        total = sizes.sum()
        return Mixture(means, sizes / total, self._dispersion(inertia)), log_likelihood / total

    def _dispersion(self, inertia: float) -> float:
        return fit_dispersion(self.points.divergence, inertia / self.n_cells, self.spread)
