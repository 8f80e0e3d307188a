"""A regressor that predicts how reliable each entry is."""

from dataclasses import KW_ONLY
from typing import TypedDict

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.utils import check_random_state

from consensio._core.checks import Seed, check_flag
from consensio._core.delegation import fit_arguments, seeded_clone
from consensio._core.estimator import estimator
from consensio._core.folds import TooFewRowsError
from consensio._core.inputs import Table
from consensio._core.memory import chunks
from consensio._core.threads import serial_openmp
from consensio._data.encoding import encoder_if_table, strict_encoder
from consensio._model.table import encode
from consensio.combiners.base import Sample
from consensio.combiners.cf.base import label_folds
from consensio.combiners.predictions import (
    answered,
    brier_scores,
    hits,
    of_class,
    over_experts,
    over_rows,
    spread,
    with_class_axis,
)

# Predicted reliability is clipped to this floor, so that every entry keeps some weight.
_LEAST_RELIABILITY = 0.1


class _Fold(TypedDict):
    regressor: BaseEstimator
    #: Each expert's Brier score and accuracy on the fold's training rows.
    records: np.ndarray


@estimator("combiners.LearnedConfidence")
class LearnedConfidence(BaseEstimator):
    """Confidence for `CFEnsemble`, predicted for each entry by a regressor.

    The regressor learns the probability that an entry gives to the true class. It sees the entry,
    the row's mean, spread and range over experts, and the expert's Brier score and accuracy. A
    labelled row's confidence comes from a regressor that never saw that row, and a new row's is the
    mean over the folds' regressors.

    `CFEnsemble` then also learns a gate on the same folds, which weighs the experts row by row.

    Parameters
    ----------
    regressor : scikit-learn regressor, optional
        A small histogram gradient boosting model by default.
    use_inputs : bool, optional
        Whether the regressor and the gate also see the row's `inputs`. By default they do if `fit`
        gets any, which predictions then need too.
    cv : int or splitter, default=3
    random_state : int, RandomState or None, default=None
        By default `CFEnsemble` draws it from its own.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from consensio.combiners import CFEnsemble, LearnedConfidence
    >>> probabilities = [[0.1, 0.6, 0.2], [0.9, 0.4, 0.7], [0.2, 0.5, 0.3], [0.8, 0.5, 0.9]] * 10
    >>> model = CFEnsemble(confidence=LearnedConfidence(Ridge()), random_state=0)
    >>> model.fit(probabilities, [0, 1] * 20).predict([[0.8, 0.3, 0.8]])
    array([1])
    """

    regressor: BaseEstimator | None = None
    _: KW_ONLY
    use_inputs: bool | None = None
    cv: object = 3
    random_state: Seed = None

    def _cross_fit(self, sample: Sample, all_have_inputs: bool) -> np.ndarray:
        """Fit a regressor for each fold, and return each row's out-of-fold reliability."""
        random = check_random_state(self.random_state)
        self._encoder = None
        if self.use_inputs is None:
            self._encoder = encoder_if_table(sample.inputs) if all_have_inputs else None
        elif check_flag("use_inputs", self.use_inputs):
            self._encoder = strict_encoder(_required(sample.inputs))
        inputs = self._encode(sample.inputs, len(sample.y))
        totals, counts = np.zeros(sample.predictions.shape[:2]), np.zeros((len(sample.y), 1))
        self._folds = []
        for train, _ in label_folds(self.cv, sample, random):
            self._folds.append(fold := self._fit_fold(sample, inputs, train, random))
            unseen = np.setdiff1d(np.arange(len(sample.y)), train)
            totals[unseen] += _predict(fold, sample.predictions[unseen], inputs[unseen])
            counts[unseen] += 1
        # A row in every training set has no out-of-fold value, so it gets each expert's mean.
        return np.where(counts > 0, totals / np.maximum(counts, 1), totals.sum(0) / counts.sum())

    def _fit_fold(
        self, sample: Sample, inputs: np.ndarray, rows: np.ndarray, random: np.random.RandomState
    ) -> _Fold:
        probabilities = with_class_axis(sample.predictions[rows])
        y, weights = sample.y[rows], sample.weights[rows]
        scores = brier_scores(probabilities, y), hits(probabilities, y)
        records = np.column_stack([over_rows(s, weights, default=0.5) for s in scores])
        cells = answered(probabilities)
        if not cells.any():
            raise TooFewRowsError(
                "A fold of learned confidence has no answers to learn from. Label more rows, or "
                "use another `confidence`."
            )
        regressor = self.regressor
        if regressor is None:
            # A row's entries all have the same label, so a leaf needs 20 rows' worth of them.
            leaf = 20 * max(int(cells.sum()) // len(rows), 1)
            regressor = HistGradientBoostingRegressor(
                learning_rate=0.2, max_iter=30, max_depth=3, min_samples_leaf=leaf, max_bins=32
            )
        regressor = seeded_clone(regressor, random)
        cell_weights = np.repeat(weights, cells.sum(axis=1)) if np.ptp(weights) else None
        # Threads would change the order of a boosting model's sums.
        with serial_openmp():
            regressor.fit(
                _features(probabilities, records, inputs[rows]),
                of_class(probabilities, y)[cells],
                **fit_arguments(regressor, cell_weights),
            )
        return {"regressor": regressor, "records": records}

    def _encode(self, inputs: Table, n_rows: int) -> np.ndarray:
        if self._encoder is None:
            return np.empty((n_rows, 0))
        return encode(self._encoder, _required(inputs))

    def _reliability(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        encoded = self._encode(inputs, len(predictions))
        total = np.zeros(predictions.shape[:2])
        for fold in self._folds:
            total += _predict(fold, predictions, encoded)
        return total / len(self._folds)


def _required(inputs: Table) -> Table:
    if inputs is None:
        raise ValueError(
            "LearnedConfidence reads the inputs. Pass `inputs`, and `unlabeled_inputs` with "
            "`unlabeled`, or fit with use_inputs=False."
        )
    return inputs


def _features(probabilities: np.ndarray, records: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """The features of each answered entry, relative to the class that the row's experts favour."""
    means = over_experts(probabilities)
    favourite, mean = means.argmax(axis=1), means.max(axis=1)
    support = of_class(probabilities, favourite)
    extent = np.fmax.reduce(support, axis=1) - np.fmin.reduce(support, axis=1)
    of_row = np.column_stack([mean, spread(support), extent, favourite, inputs])
    rows, experts = np.nonzero(answered(probabilities))
    own, top = support[rows, experts], probabilities[rows, experts].max(axis=1)
    return np.column_stack([own, own - mean[rows], top, records[experts], of_row[rows]])


def _predict(fold: _Fold, predictions: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    reliability = np.zeros(predictions.shape[:2])
    for rows in chunks(len(predictions), predictions.shape[1]):
        probabilities = with_class_axis(predictions[rows])
        if (cells := answered(probabilities)).any():
            features = _features(probabilities, fold["records"], inputs[rows])
            # Predict on one thread, since OpenMP's thread pool can hang in a forked process.
            with serial_openmp():
                reliability[rows][cells] = np.ravel(fold["regressor"].predict(features))
    if np.isnan(reliability).any():
        raise ValueError("The regressor of LearnedConfidence predicted NaN. Use another.")
    return reliability.clip(_LEAST_RELIABILITY, 1)
