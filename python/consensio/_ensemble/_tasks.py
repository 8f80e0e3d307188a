"""What an ensemble adds for its task: intervals for values, probabilities for classes."""

import numpy as np
from sklearn.utils.metaestimators import available_if

from consensio._core import Table
from consensio._ensemble._base import Ensemble, combiner_has
from consensio._ensemble._combining import combine
from consensio._ensemble._equal_inputs import shuffled_rows
from consensio._ensemble._experts import HeldOut
from consensio._ensemble._model import TableClassifier, TableRegressor
from consensio._ensemble._training import Training
from consensio._loss import SquaredError
from consensio._table import PreparedTable
from consensio.combiners import CLASSIFICATION, REGRESSION, LossStack


class EnsembleRegressor(Ensemble, TableRegressor):
    _task = REGRESSION
    #: Takes the output of a combiner that knows nothing of the loss to the loss's best prediction.
    _recalibration: LossStack | None = None

    def _calibrate(self, rows: Training, combined: np.ndarray, held_out: HeldOut) -> np.ndarray:
        predictions, cross_fitted = held_out.predictions, not np.isnan(combined).all()
        best = combined if cross_fitted else combine(self.combiner_, predictions, rows.table)
        self._recalibration = None
        if not (isinstance(rows.loss, SquaredError) or isinstance(self.combiner_, LossStack)):
            known = np.isfinite(best)
            self._recalibration = LossStack(rows.loss).fit(
                best[known, None], rows.y[known], sample_weight=rows.unit_weights[known]
            )
            best[known] = self._recalibrated(best[known])
        order = shuffled_rows(self.combiner_, held_out, rows)
        self._fit_intervals(rows, best[order], self._votes(predictions, best)[order])
        return best if cross_fitted else combined

    def _recalibrated(self, combined: np.ndarray) -> np.ndarray:
        stack = self._recalibration
        return combined if stack is None else stack.predict(combined[:, None])

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return self._recalibrated(super()._predict_prepared(table))

    def _predict_with_experts(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray]:
        predictions = self._ask(table)
        combined = self._recalibrated(combine(self.combiner_, predictions, table))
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
