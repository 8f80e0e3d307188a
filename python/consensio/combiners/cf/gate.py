"""Which expert to trust on which row: a mixture of experts, pooled with CF-Ensemble's answer.

Confidence weights in the reconstruction cannot choose an expert row by row. With as many factors as
experts every answer is rebuilt exactly, and the aggregator then gives an expert one weight on all
rows.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from consensio._core.checks import draw_seed
from consensio._core.estimator import part
from consensio._core.folds import Split
from consensio._core.numerics import subsample
from consensio._model.stacks import pool_logits, softmax
from consensio.combiners.linear import fit_log_pool
from consensio.combiners.predictions import answered, of_class, over_experts

#: A mixture's weights are the softmax of the competences times one of these.
_SHARPNESS = np.array([1.0, 4.0, 16.0])
_N_TREES, _MIN_LEAF_ROWS, _MAX_ROWS = 24, 4, 20_000
# Probabilities are floored before taking logs, so that one confident mistake cannot dominate.
_SCORE_FLOOR, _MIXTURE_FLOOR, _LEAST_PROBABILITY = 0.02, 1e-3, 1e-12


@part("gate")
class Gate:
    """Predicts each expert's *competence*: its log score on a row, less the experts' mean."""

    #: One forest for each fold. They predict the competences from all the answers and any inputs.
    forests: Sequence[ExtraTreesRegressor]
    #: The log pool's weights: first on CF-Ensemble's answer, and then on each mixture.
    weights: np.ndarray
    intercept: np.ndarray

    @classmethod
    def fit(
        cls,
        rows: tuple[np.ndarray, np.ndarray, np.ndarray],
        y: np.ndarray,
        weights: np.ndarray,
        folds: list[Split],
        random: np.random.RandomState,
    ) -> Self:
        """Fit the forests and their log pool.

        `rows` has the experts' probabilities, the encoded inputs, and CF-Ensemble's answers.
        """
        probabilities, inputs, answers = rows
        scores = np.log(of_class(probabilities, y) + _SCORE_FLOOR)
        competence = np.nan_to_num(scores - over_experts(scores)[:, None])
        forests, logs, tested = [], [], []
        for split in folds:
            draws = np.random.default_rng(seed := draw_seed(random))
            train, test = (one[subsample(len(one), _MAX_ROWS, draws)] for one in split)
            forest = ExtraTreesRegressor(
                _N_TREES, min_samples_leaf=_MIN_LEAF_ROWS, max_features=0.4, random_state=seed
            )
            features = _features(probabilities[train], inputs[train])
            targets = competence[train] if competence.shape[1] > 1 else competence[train, 0]
            forests.append(forest.fit(features, targets, weights[train]))
            alone = cls([forest], np.empty(0), np.empty(0))
            logs.append(alone._logs(probabilities[test], inputs[test], answers[test]))
            tested.append(test)
        test, prior = np.concatenate(tested), np.eye(1 + len(_SHARPNESS))[0]
        pooled, intercept = fit_log_pool(np.concatenate(logs), y[test], weights[test], prior=prior)
        return replace(alone, forests=forests, weights=pooled, intercept=intercept)

    def _shares(self, probabilities: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The mixtures' weights, as (rows, mixtures, experts). A missing answer gets weight 0."""
        features = _features(probabilities, inputs)
        competence = np.mean([forest.predict(features) for forest in self.forests], axis=0)
        shares = np.exp(_SHARPNESS[:, None] * competence.reshape(len(features), 1, -1))
        shares *= answered(probabilities)[:, None]
        return shares / np.maximum(shares.sum(axis=2, keepdims=True), np.finfo(float).tiny)

    def _logs(
        self, probabilities: np.ndarray, inputs: np.ndarray, answers: np.ndarray
    ) -> np.ndarray:
        shares = self._shares(probabilities, inputs)
        mixtures = np.einsum("nmu,nuk->nmk", shares, np.nan_to_num(probabilities))
        mixtures = np.where(shares.any(axis=2, keepdims=True), mixtures, answers[:, None])
        own = np.maximum(answers, _LEAST_PROBABILITY)[:, None]
        return np.log(np.hstack([own, np.maximum(mixtures, _MIXTURE_FLOOR)]))

    def predict(
        self, probabilities: np.ndarray, inputs: np.ndarray, answers: np.ndarray
    ) -> np.ndarray:
        logs = self._logs(probabilities, inputs, answers)
        return softmax(pool_logits(logs, self.weights, self.intercept))

    def trust(self, probabilities: np.ndarray, inputs: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Average CF-Ensemble's `own` weights with the mixtures', by the pool's weights."""
        totals = np.maximum(np.abs(own).sum(axis=1, keepdims=True), np.finfo(float).tiny)
        shares = np.hstack([(own / totals)[:, None], self._shares(probabilities, inputs)])
        return np.einsum("nmu,m->nu", shares, self.weights / (self.weights.sum() or 1))


def _features(probabilities: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The forests' features: mean-imputed probabilities, and inputs clipped to fit float32."""
    filled = np.where(np.isnan(probabilities), over_experts(probabilities)[:, None], probabilities)
    filled = filled[:, :, 1] if filled.shape[2] == 2 else filled.reshape(len(filled), -1)
    return np.hstack([filled, inputs.clip(-1e30, 1e30)])
