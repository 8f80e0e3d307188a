"""What an ensemble adds for its task: intervals for values, probabilities for classes."""

from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from consensio._ensemble._base import Ensemble, combiner_has
from consensio._ensemble._training import Training
from consensio._intervals import fit_intervals, interval_half_width
from consensio._table import encoder_if_table
from consensio.combiners import CLASSIFICATION, REGRESSION, Combiner


class EnsembleRegressor(RegressorMixin, Ensemble):
    _task = REGRESSION

    def _learn_combiner(
        self, predictions: np.ndarray, y: np.ndarray, held_out: Training, **extra: Any
    ) -> None:
        """Also calibrates the intervals, on the most honest predictions that the combiner has."""
        inputs, weights, groups = held_out.X, held_out.weights, held_out.groups
        combined = None
        if type(self.combiner_).fit is Combiner.fit:
            combined = self.combiner_._fit_held_out(predictions, y, inputs, weights, groups, None)
        else:
            super()._learn_combiner(predictions, y, held_out)
        if combined is None:
            combined = np.ravel(self.combiner_.predict(predictions, inputs=inputs))
        self._interval_encoder = self._encoder or encoder_if_table(inputs)
        self._intervals = fit_intervals(
            combined,
            y,
            **self._interval_clues(predictions, combined, inputs),
            sample_weight=weights,
            groups=groups,
            random_state=held_out.random,
        )

    def _interval_clues(
        self, predictions: np.ndarray, combined: np.ndarray, inputs: Any
    ) -> dict[str, Any]:
        encoder = self._interval_encoder
        return {
            "experts": np.where(np.isnan(predictions), combined[:, None], predictions),
            "inputs": None if encoder is None else encoder.transform(inputs),
        }

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds that held about `coverage` of the held-out targets.

        They are wider where similar training rows had larger errors. The coverage is empirical,
        not guaranteed.
        """
        predictions, inputs = self._ask(X)
        combined = np.ravel(self.combiner_.predict(predictions, inputs=inputs))
        clues = self._interval_clues(predictions, combined, inputs)
        half_width = interval_half_width(self._intervals, combined, coverage, **clues)
        return combined - half_width, combined + half_width


class EnsembleClassifier(ClassifierMixin, Ensemble):
    _task = CLASSIFICATION

    def predict_proba(self, X: Any) -> np.ndarray:
        """The combined probabilities, of shape (rows, classes)."""
        predictions, inputs = self._ask(X)
        return self.combiner_.predict_proba(predictions, inputs=inputs)

    @available_if(combiner_has("trust"))
    def trust(self, X: Any) -> np.ndarray:
        """The weight that each expert's answer carried, of shape (rows, experts).

        The combiner must be `CFEnsemble` or `FactorPool`.
        """
        predictions, inputs = self._ask(X)
        return self.combiner_.trust(predictions, inputs=inputs)
