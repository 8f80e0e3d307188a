"""What an ensemble adds for its task: intervals for values, probabilities for classes."""

import numpy as np
from sklearn.utils.metaestimators import available_if

from consensio._core import Table
from consensio._ensemble._base import Ensemble, combiner_has
from consensio._ensemble._combining import combine
from consensio._ensemble._model import TableClassifier, TableRegressor
from consensio._ensemble._training import Training
from consensio._table import PreparedTable
from consensio.combiners import CLASSIFICATION, REGRESSION


class EnsembleRegressor(Ensemble, TableRegressor):
    _task = REGRESSION

    def _calibrate(self, rows: Training, combined: np.ndarray, predictions: np.ndarray) -> None:
        if np.isnan(combined).all():
            combined = combine(self.combiner_, predictions, rows.table)
        self._fit_intervals(rows, combined, self._votes(predictions, combined))

    def _predict_with_experts(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray]:
        predictions = self._ask(table)
        combined = combine(self.combiner_, predictions, table)
        return combined, self._votes(predictions, combined)

    def _votes(self, predictions: np.ndarray, combined: np.ndarray) -> np.ndarray:
        """The voters' predictions, with the combined one where an expert gave no answer."""
        votes = predictions[:, self._voters]
        return np.where(np.isnan(votes), combined[:, None], votes)


class EnsembleClassifier(Ensemble, TableClassifier):
    _task = CLASSIFICATION

    def predict(self, X: Table) -> np.ndarray:
        """The combiner's class for each row."""
        return self._delegate("predict", X)

    @available_if(combiner_has("trust"))
    def trust(self, X: Table) -> np.ndarray:
        """The weight that each expert's answer carried, of shape (rows, experts).

        The combiner must be `CFEnsemble` or `FactorPool`.
        """
        return self._delegate("trust", X)
