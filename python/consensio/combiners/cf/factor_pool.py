"""FactorPool: factor analysis of the experts' log-probabilities, followed by a log pool.

EM fits the factor model to all rows, labelled or not. The labels then fit a Bayesian log pool of
the reconstructed scores and their residuals. Both steps read the rows only through sums (a
`Total`), so Dask runs the same code.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from consensio._core.checks import check_count, check_flag, progress
from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._core.memory import Total, add_up, chunks, total_over
from consensio._core.numerics import mix, rebuild
from consensio.combiners.base import Sample
from consensio.combiners.cf.base import FactorCombiner, Unlabeled, from_layers
from consensio.combiners.predictions import with_class_axis
from consensio.factorization.entries import Entries, best_loadings
from consensio.factorization.logistic import (
    Expansion,
    Labels,
    Penalty,
    expand_mixing,
    fit_mixing,
    newton,
    probabilities_of,
)
from consensio.factorization.start import choose_rank, column_means, scatter, with_fixed_signs

# Without a floor on the noise, two nearly duplicate columns would claim all the confidence.
_LEAST_NOISE_SHARE = 0.01
_LEAST_NOISE = 1e-12
# This ridge matters only for a column with no observed entries.
_RIDGE = 1e-9
# This is added to each probability, so that an expert's exact 0 has a moderate logarithm.
SMOOTHING = 0.01
# The precisions of the log pool's Gaussian priors, halved. They pull the weights toward each other,
# their sum toward 1, and the intercepts and the residuals' weights toward 0.
_EQUALITY, _UNIT_SUM, _INTERCEPT = 10.0, 2.0, 4.0
_RESIDUAL_PENALTIES = (256.0, 64.0, 16.0, 4.0)


class FactorModel(NamedTuple):
    """An entry is its column's offset, plus loadings times standard normal factors, plus noise."""

    #: (columns, rank)
    loadings: np.ndarray
    #: (layers, columns)
    offsets: np.ndarray
    #: (columns,): the inverse of the noise's variance, and 0 for a column that had no entries.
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
        # The E step weights its sums by 1 / noise. Undo that: the M step needs plain sums.
        grams, totals = grams * noise[:, None, None], totals * noise[:, None, None]
        targets = targets * noise[:, None]
        loadings = best_loadings(grams, targets, _RIDGE)
        squares = spread.diagonal() + counts * ((offsets - means) ** 2).sum(axis=0)
        unexplained = squares - (loadings * targets).sum(axis=1)
        noise = np.maximum(unexplained / np.maximum(n_values, 1), floor)
        offsets = means - np.einsum("uld,ud->lu", totals, loadings) / np.maximum(counts, 1)
    return FactorModel(loadings, offsets, (counts > 0) / noise), np.array(losses)


def score_entries(predictions: np.ndarray) -> Entries:
    """Log-probabilities in the Helmert basis. BLAS is avoided: its rounding varies by batch."""
    n_rows, n_experts = predictions.shape[:2]
    n_layers = 1 if predictions.ndim == 2 else predictions.shape[2] - 1
    scores = np.empty((n_rows, n_layers, n_experts))
    for rows in chunks(n_rows, n_layers * n_experts):
        logs = np.log(with_class_axis(predictions[rows]) + SMOOTHING)
        earlier = np.zeros(logs.shape[:2])
        for k in range(1, n_layers + 1):
            earlier += logs[:, :, k - 1]
            scores[rows, k - 1] = (earlier - k * logs[:, :, k]) / np.sqrt(k * (k + 1))
    return Entries(scores, np.ones((1, n_experts)))


def unsmoothed(scores: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The probabilities, of shape (rows, experts, classes), that scores in `basis` stand for."""
    n_layers, n_classes = basis.shape
    smoothed = probabilities_of(scores.swapaxes(1, 2).reshape(-1, n_layers), basis)
    layers = smoothed.reshape(len(scores), -1, n_classes).swapaxes(1, 2)
    return from_layers(layers * (1 + n_classes * SMOOTHING) - SMOOTHING)


@dataclass(frozen=True)
class LabeledEntries:
    cells: Entries
    labels: Labels

    @classmethod
    def of(cls, cells: Entries, y: np.ndarray, weights: np.ndarray) -> "LabeledEntries":
        return cls(cells, Labels(y, weights, linalg.helmert(cells.values.shape[1] + 1)))

    def expand(self, model: FactorModel, parameters: np.ndarray) -> tuple:
        # The design is twice the size of the entries, so it is built anew, a chunk at a time.
        return add_up(
            self.labels[rows].expand(_design(model, self.cells[rows]), parameters)
            for rows in chunks(len(self.cells.values), self.cells.values[:1].size)
        )

    def expand_mixing(self, model: FactorModel, pool: np.ndarray, parameters: np.ndarray) -> tuple:
        return expand_mixing(_pooled_scores(model, pool, self.cells), self.labels, parameters)


def _in_unit_weights(labeled: Total) -> Total:
    """Rescale the positive weights to average 1 over all blocks, as the priors assume."""
    total, count = labeled(_weight_totals)
    return lambda statistics, *arguments: labeled(_in_unit, total / count, statistics, *arguments)


def _weight_totals(block: LabeledEntries) -> tuple:
    return block.labels.weights.sum(), np.count_nonzero(block.labels.weights)


def _in_unit(block: LabeledEntries, unit: float, statistics: Callable, *arguments: object) -> tuple:
    labels = replace(block.labels, weights=block.labels.weights / unit)
    return statistics(replace(block, labels=labels), *arguments)


def _rebuilt_scores(model: FactorModel, cells: Entries) -> np.ndarray:
    return model.offsets + rebuild(model.fold_in(cells), model.loadings)


def _design(model: FactorModel, cells: Entries) -> np.ndarray:
    """The pool's design: each expert's reconstructed score, and then each expert's residual."""
    rebuilt = _rebuilt_scores(model, cells)
    residuals = np.where(model.weigh(cells).observed()[:, None], cells.values - rebuilt, 0.0)
    return np.concatenate([rebuilt, residuals], axis=2)


def _pooled_scores(model: FactorModel, pool: np.ndarray, cells: Entries) -> np.ndarray:
    coefficients, intercept = np.split(pool, [2 * len(model.loadings)])
    parts = [rebuild(_design(model, part), coefficients[None]) for part in cells.parts()]
    return np.concatenate(parts)[:, :, 0] + intercept


def _fit_pool(labeled: Total, model: FactorModel, verbose: bool) -> np.ndarray:
    """Fit the log pool under each prior, and average the fits by Laplace-approximated evidence.

    Return the coefficients of `_design`'s columns, followed by the intercepts.
    """
    n_layers, n_experts = model.offsets.shape
    centre = np.repeat([1 / n_experts, 0], [n_experts, n_experts + n_layers])
    on_weights = _EQUALITY * (np.eye(n_experts) - 1 / n_experts) + _UNIT_SUM
    at: np.ndarray | Expansion = centre
    fits, log_evidence = [], []
    for strength in progress(_RESIDUAL_PENALTIES, verbose=verbose, label="Log pool"):
        on_rest = np.diag(np.repeat([strength, _INTERCEPT], [n_experts, n_layers]))
        penalty = Penalty(linalg.block_diag(on_weights, on_rest), centre)
        at = newton(lambda point: labeled(LabeledEntries.expand, model, point), at, penalty)
        posterior = penalty.added_to(at)
        narrowing = np.linalg.slogdet(posterior.hessian)[1] - np.linalg.slogdet(penalty.matrix)[1]
        fits.append(at.parameters)
        log_evidence.append(-posterior.loss - narrowing / 2)
    return special.softmax(log_evidence) @ np.array(fits)


@estimator("combiners.FactorPool")
class FactorPool(FactorCombiner):
    """A log pool of the experts, after factor analysis has denoised and imputed their answers.

    The factor model learns from every row, labelled or not, how the experts move together and how
    noisy each is. The labels only set the pool's weights, which start from equal ones, so a few
    labels are enough.

    Parameters
    ----------
    n_components : int, default=3
        The number of factors, at most one fewer than the experts, and at least 1.
    max_iter : int, default=20
        The number of EM sweeps.
    verbose : bool, default=False

    Attributes
    ----------
    components_ : ndarray of shape (rank, experts)
    confidence_ : ndarray of shape (experts,)
        The inverse of the variance that the factors leave in each expert's log-probabilities.
    weights_ : ndarray of shape (experts,)
        Each expert's `trust` on a row that all of them answered.
    loss_curve_ : ndarray of shape (max_iter,)
        The factor model's negative log-likelihood at the start of each sweep.

    Examples
    --------
    >>> from consensio.combiners import FactorPool
    >>> nan = float("nan")
    >>> unlabeled = [[0.1, 0.3, 0.2], [0.9, nan, 0.7], [0.2, 0.4, nan], [0.8, 0.6, 0.9]] * 10
    >>> pool = FactorPool().fit(unlabeled[:4], ["no", "yes"] * 2, unlabeled=unlabeled)
    >>> pool.predict([[nan, 0.6, 0.8], [0.2, 0.3, nan]]).tolist()
    ['yes', 'no']
    """

    n_components: int = 3
    max_iter: int = 20
    verbose: bool = False

    def _fit_rows(self, sample: Sample, unlabeled: Unlabeled) -> None:
        cells = score_entries(sample.predictions)
        labeled = LabeledEntries.of(cells, sample.y, sample.weights)
        self._fit_totals(
            total_over(cells, score_entries(unlabeled.predictions)), total_over(labeled)
        )

    def _fit_totals(self, every_row: Total, labeled: Total) -> None:
        n_experts, labeled = self.n_features_in_, _in_unit_weights(labeled)
        rank = choose_rank(check_count("n_components", self.n_components), max(n_experts - 1, 1))
        n_sweeps = check_count("max_iter", self.max_iter)
        verbose = check_flag("verbose", self.verbose)
        sweeps = progress(range(n_sweeps), verbose=verbose, label="Factor analysis")
        model, self.loss_curve_ = analyse_factors(every_row, rank, sweeps)
        self.components_ = np.ascontiguousarray(model.loadings.T)
        self._offsets, self.confidence_ = model.offsets, model.confidence
        self._pool = pool = _fit_pool(labeled, model, verbose)
        self._mixing = fit_mixing(
            lambda point: labeled(LabeledEntries.expand_mixing, model, pool, point),
            len(model.offsets),
        )
        self.weights_ = self._trust(Entries(model.offsets[None], model.confidence[None]))[0]

    def _model(self) -> FactorModel:
        return FactorModel(self.components_.T, self._offsets, self.confidence_)

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        scores = _pooled_scores(self._model(), self._pool, score_entries(predictions))
        return probabilities_of(mix(scores, self._mixing), linalg.helmert(len(self.classes_)))

    def _reconstruct(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        scores = _rebuilt_scores(self._model(), score_entries(predictions))
        return unsmoothed(scores, linalg.helmert(len(self.classes_)))

    def trust(self, predictions: Table, *, inputs: Table = None) -> np.ndarray:
        """The weight that each expert's answer carried, of shape (rows, experts).

        A class's score is a constant, which depends on who answered, plus the sum of trust times
        log(probability + 0.01). Trust is 0 where there was no answer, and negative for an expert
        that serves to correct the others.
        """
        return self._trust(
            self._model().weigh(score_entries(self._read_query(predictions, inputs)))
        )

    def _trust(self, cells: Entries) -> np.ndarray:
        on_rebuilt, on_residuals = np.split(self._pool[: 2 * self.n_features_in_], 2)
        direct = cells.observed() * on_residuals
        directions = rebuild(on_rebuilt - direct, self.components_)
        return direct + cells.influence(self.components_.T, 1.0, directions)
