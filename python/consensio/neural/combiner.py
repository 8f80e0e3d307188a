"""CF-Ensemble with a network in place of the solves."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg
from sklearn.utils import check_random_state

from consensio._core.checks import Seed, check_count, check_flag, check_number
from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._core.memory import chunks
from consensio._core.numerics import mix, rebuild
from consensio.combiners.base import Sample
from consensio.combiners.cf.base import (
    FactorCombiner,
    Unlabeled,
    label_folds,
    layer_basis,
    weighted_labels,
)
from consensio.combiners.cf.confidence import apply_strategy, fit_strategy, with_labels
from consensio.combiners.cf.factor_pool import unsmoothed
from consensio.factorization.logistic import (
    Labels,
    Penalty,
    contrasts,
    expand_mixing,
    fit_mixing,
    newton,
    probabilities_of,
)
from consensio.factorization.start import choose_rank, with_fixed_signs
from consensio.neural import network as _network

_WIDEST = 4096
_VALIDATION_FOLDS = 5
# With fewer labelled rows than this, none are held out and there is no early stopping.
_MIN_TO_VALIDATE = 10
# The last fit of the aggregator pulls its weights toward equal ones, and its intercepts toward 0.
_PULL = 10.0


@estimator("neural.NeuralCFEnsemble")
class NeuralCFEnsemble(FactorCombiner):
    """CF-Ensemble in which a small encoder gives a row's factors, and a decoder rebuilds it.

    It minimises `rho` times the confidence-weighted reconstruction error, plus `1 - rho` times
    the aggregator's loss on the labels. The encoder sees only a row's entries, so a row's
    factors cannot store its label, and a new row needs no solve.

    Parameters
    ----------
    rho : float, default=0.5
        Above 0 and at most 1, where the labels have no effect on the network.
    n_components : int, optional
        The number of factors: 20 by default, and never more than the number of experts.
    hidden_size : int, default=32
        The hidden units of the encoder, and of the decoder.
    regularization : float, default=0.01
        The penalty on the factors and on the network's parameters.
    confidence : str, LearnedConfidence or callable, default="uniform"
        As in `CFEnsemble`. It weighs the reconstruction error in training.
    alpha : float, default=0.5
        The penalty on the aggregator's weights in training.
    class_weight : dict or "balanced", optional
    dropout : float, default=0.6
        The largest share of a row's entries that a training step hides from the encoder.
    batch_size : int, default=128
    learning_rate : float, default=0.003
        The step size of Adam.
    max_iter : int, default=100
        The most epochs. An epoch is a pass over the rows, but at least 10 batches and at most 100.
    n_iter_no_change : int, default=8
        Stop after so many epochs with no gain on a held-out fifth of the labelled rows.
    device : str, default="cpu"
        Where PyTorch trains. The fitted state is NumPy's.
    random_state : int, RandomState or None, default=None
    verbose : bool, default=False

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
        The aggregator's weight on each expert's rebuilt log-probability.
    intercept_ : ndarray of shape (1,) for two classes, otherwise (classes,)
    loss_curve_, validation_curve_ : ndarray of shape (n_iter_,)
        The objective over each epoch's batches, and on the held-out rows after it.
    n_iter_ : int

    Examples
    --------
    >>> from consensio.neural import NeuralCFEnsemble
    >>> nan = float("nan")
    >>> probabilities = [[0.1, 0.6, 0.2], [0.9, nan, 0.7], [0.2, 0.5, nan], [0.8, 0.5, 0.9]] * 10
    >>> model = NeuralCFEnsemble(max_iter=3, random_state=0).fit(probabilities, ["no", "yes"] * 20)
    >>> model.predict([[nan, 0.5, 0.8], [0.2, 0.6, nan]]).tolist()
    ['yes', 'no']
    """

    rho: float = 0.5
    n_components: int | None = None
    hidden_size: int = 32
    regularization: float = 0.01
    confidence: object = "uniform"
    alpha: float = 0.5
    class_weight: object = None
    dropout: float = 0.6
    batch_size: int = 128
    learning_rate: float = 0.003
    max_iter: int = 100
    n_iter_no_change: int = 8
    device: str = "cpu"
    random_state: Seed = None
    verbose: bool = False

    def _fit_rows(self, sample: Sample, unlabeled: Unlabeled) -> None:
        from consensio.neural.training import Plan, Rows, Trainer

        plan = Plan(
            rho=check_number("rho", self.rho, high=1, above=True),
            ridge=check_number("regularization", self.regularization, high=1e100),
            alpha=check_number("alpha", self.alpha, high=1e100),
            dropout=check_number("dropout", self.dropout, high=1),
            batch_size=check_count("batch_size", self.batch_size),
            learning_rate=check_number("learning_rate", self.learning_rate, high=1, above=True),
            max_iter=check_count("max_iter", self.max_iter),
            patience=check_count("n_iter_no_change", self.n_iter_no_change),
            device=self.device,
            verbose=check_flag("verbose", self.verbose),
        )
        rank = choose_rank(self.n_components, self.n_features_in_)
        hidden_size = check_count("hidden_size", self.hidden_size, high=_WIDEST)
        random = check_random_state(self.random_state)
        labels = weighted_labels(sample, self.classes_, self.class_weight, 0)
        scores = _network.scores_of(np.concatenate([sample.predictions, unlabeled.predictions]))
        mask = ~np.isnan(scores[:, :1])
        self._seen = mask.any(axis=(0, 1))
        confidence = np.where(mask, self._weigh(sample, unlabeled, random)[:, None], 0.0)
        rows = Rows(np.nan_to_num(scores, copy=False), mask, confidence, labels)
        start = _network.new_network(_leading_directions(scores, mask, rank), hidden_size, random)
        held_out = _validation_rows(replace(sample, weights=labels.weights), random)
        self._network, losses = Trainer(rows, start, plan).run(held_out, random)
        self.loss_curve_, self.validation_curve_ = losses.T.copy()
        self.n_iter_ = len(losses)
        del self._network["weights"], self._network["intercept"]
        self._fit_aggregator(self._rebuilt_scores(sample.predictions), labels)

    def _weigh(
        self, sample: Sample, unlabeled: Unlabeled, random: np.random.RandomState
    ) -> np.ndarray:
        strategy, label_free = fit_strategy(self.confidence, sample, unlabeled, random)
        parts = (
            (with_labels(strategy, sample, label_free), sample.predictions),
            (apply_strategy(strategy, *unlabeled), unlabeled.predictions),
        )
        return np.concatenate([np.broadcast_to(part, table.shape[:2]) for part, table in parts])

    def _fit_aggregator(self, rebuilt: np.ndarray, labels: Labels) -> None:
        """Refit the aggregator by Newton's method, on every label and with no entry hidden."""
        _, n_layers, n_experts = rebuilt.shape
        centre = np.append(np.full(n_experts, 1 / n_experts), np.zeros(n_layers))
        penalty = Penalty(_PULL * np.eye(len(centre)), centre)
        best = newton(partial(labels.expand, rebuilt), centre, penalty).parameters
        self.weights_, self.intercept_ = best[:n_experts], best[n_experts:]
        self._mixing = fit_mixing(partial(expand_mixing, self._pool(rebuilt), labels), n_layers)

    def _rebuilt_scores(self, predictions: np.ndarray) -> np.ndarray:
        parts = []
        for rows in chunks(len(predictions), predictions[:1].size):
            scores = _network.scores_of(predictions[rows])
            mask = (~np.isnan(scores[:, :1]) & self._seen).astype(float)
            factors = _network.encode(self._network, np.nan_to_num(scores), mask, rebuild)
            parts.append(_network.decode(self._network, factors, rebuild))
        return np.concatenate(parts)

    def _pool(self, rebuilt: np.ndarray) -> np.ndarray:
        return contrasts(rebuild(rebuilt, self.weights_[None])[:, :, 0] + self.intercept_)

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        scores = mix(self._pool(self._rebuilt_scores(predictions)), self._mixing)
        return probabilities_of(scores, layer_basis(len(self.classes_)))

    def _reconstruct(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        return unsmoothed(self._rebuilt_scores(predictions), layer_basis(len(self.classes_)))


def _leading_directions(scores: np.ndarray, mask: np.ndarray, rank: int) -> np.ndarray:
    gram = np.zeros((scores.shape[2],) * 2)
    for rows in chunks(len(scores), scores[0].size):
        filled = _network.fill_gaps(scores[rows], mask[rows]).reshape(-1, len(gram))
        gram += filled.T @ filled
    return with_fixed_signs(linalg.eigh(gram)[1][:, : -rank - 1 : -1])


def _validation_rows(sample: Sample, random: np.random.RandomState) -> np.ndarray:
    labeled = np.flatnonzero(sample.weights)
    one_group = sample.groups is not None and np.ptp(sample.groups[labeled]) == 0
    if len(labeled) < _MIN_TO_VALIDATE or one_group:
        return labeled[:0]
    return random.permutation(label_folds(_VALIDATION_FOLDS, sample, random)[0][1])
