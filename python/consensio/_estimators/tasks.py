"""The methods that all table regressors share, and those that all table classifiers share."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from consensio._core.checks import check_fraction
from consensio._core.estimator import estimator
from consensio._core.inputs import Table, check_same_order
from consensio._core.targets import accuracy, are_right, read_weights
from consensio._estimators.base import NOT_VALIDATED, TableModel, combiner_has
from consensio._estimators.targets import as_list, by_row, for_each_target
from consensio._model.decisions import Threshold


class TableRegressor(RegressorMixin, TableModel):
    @for_each_target(by_row)
    def predict(self, X: Table) -> np.ndarray:
        """The predicted value of each row."""
        return self._fitted.predict(self._read(X))

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The coefficient of determination."""
        check_same_order(X, y=y, sample_weight=sample_weight)
        y = np.column_stack(self._targets_like(y)) if len(self._models) > 1 else y
        return super().score(X, y, sample_weight)

    def predict_quantiles(self, X: Table, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> np.ndarray:
        """Quantiles of each row's target, calibrated on the out-of-fold errors of `fit`.

        They never cross, and are not negative if no training target was.

        Parameters
        ----------
        X : data frame, array or list of dicts
        quantiles : float or array-like of shape (levels,), default=(0.05, 0.5, 0.95)
            Above 0 and below 1, in any order.

        Returns
        -------
        ndarray of shape (rows, levels), or (rows,) for one number
            Several targets add a second axis.
        """
        levels = [check_fraction("quantiles", level) for level in np.ravel(quantiles).tolist()]
        found = self._quantiles(X, np.array(levels))
        return found if np.ndim(quantiles) else found[..., 0]

    def predict_interval(self, X: Table, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """Lower and upper bounds: the quantiles that leave (1 - coverage) / 2 on each side.

        The coverage is calibrated on out-of-fold errors, and is not guaranteed.
        """
        tail = (1 - check_fraction("coverage", coverage)) / 2
        # Rounded, so that a coverage of 0.9 gives exactly the quantiles at 0.05 and 0.95.
        bounds = self._quantiles(X, np.round([tail, 1 - tail], 15))
        return bounds[..., 0].copy(), bounds[..., 1].copy()

    @for_each_target(by_row)
    def _quantiles(self, X: Table, levels: np.ndarray) -> np.ndarray:
        table, intervals = self._read(X), self._fitted.intervals
        if intervals is None:
            raise ValueError("No row was held out in fit, so there are no errors to learn from.")
        n_rows, coverage = intervals.n_rows, np.abs(2 * levels - 1).max(initial=0)
        if coverage * (n_rows + 1) > n_rows + 1e-9:
            warnings.warn(
                f"{n_rows} held-out rows support a coverage of at most {n_rows / (n_rows + 1):.4g}"
                f", so the bounds for {coverage:g} are a guess. Fit on more rows, or ask for less.",
                stacklevel=4,
            )
        return self._fitted.predict_quantiles(table, levels.clip(1e-15, 1 - 1e-15))


@estimator()
class TableClassifier(ClassifierMixin, TableModel):
    decision: Any = None

    @for_each_target(as_list)
    def predict_proba(self, X: Table) -> np.ndarray:
        """Probabilities of shape (rows, classes), or with several targets a list of them."""
        return self._fitted.predict(self._read(X))

    @for_each_target(by_row)
    def predict(self, X: Table) -> np.ndarray:
        """Each row's class, as `decision` chooses it. By default it is the likeliest class."""
        return self._fitted.predict_labels(self._read(X))

    @for_each_target(as_list)
    def predict_set(self, X: Table, coverage: float = 0.9) -> np.ndarray:
        """Sets of classes, as (rows, classes) booleans, holding the truth at rate `coverage`.

        A set always has the likeliest class, so the coverage is at least the accuracy. It is
        calibrated on the out-of-fold probabilities of the row's case, and is not guaranteed.
        """
        coverage = check_fraction("coverage", coverage)
        if not self._fitted.set_bounds:
            raise ValueError(
                "This model kept no out-of-fold probabilities to size sets by. Its combiner gives "
                f"none, it had too few rows, or {NOT_VALIDATED}. Fit it again."
            )
        return self._fitted.predict_sets(self._read(X), coverage)

    @property
    @for_each_target(as_list)
    def threshold_(self) -> float | None:
        """The second class is predicted if its probability is above this. None for more classes."""
        if isinstance(decision := self._fitted.decision, Threshold):
            return decision.threshold
        return 0.5 if len(self.classes_) == 2 else None

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy. With several targets, a row counts if all are right."""
        check_same_order(X, y=y, sample_weight=sample_weight)
        if (predicted := self.predict(X)).ndim == 1:
            return accuracy(y, predicted, sample_weight)
        right = np.all(
            [are_right(*pair) for pair in zip(self._targets_like(y), predicted.T, strict=True)],
            axis=0,
        )
        return float(np.average(right, weights=read_weights(sample_weight, len(right))))

    @available_if(combiner_has("trust"))
    @for_each_target(as_list)
    def trust(self, X: Table) -> np.ndarray:
        """The weight that each expert's answer carried, of shape (rows, experts).

        The combiner must be `CFEnsemble` or `FactorPool`.
        """
        return self._ask_combiner("trust", X)
