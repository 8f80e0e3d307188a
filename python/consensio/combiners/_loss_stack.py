"""The stack of an ensemble whose loss is not the squared error, or that must stay monotonic."""

import numpy as np
from scipy import optimize

from consensio._core import Table
from consensio._loss import Loss, Tweedie, first_unless_beaten, weighted_quantile
from consensio._table import center_and_spread
from consensio.combiners._base import REGRESSION, Sample, WeightedCombiner

# The ridge toward equal weights, in multiples of the best expert's mean loss.
_RIDGE = 3.0
_POWERS = (0.0, 2.0)


class LossStack(WeightedCombiner):
    """Non-negative weights that minimise a loss. No expert's rise can lower its prediction.

    It predicts b + Σ w p or, under the log link, m (Σ w p / m)^c, where m is the mean target. So
    it also recalibrates experts that were fitted to another loss. A single expert is left as it is
    unless that is clearly worse. Predictions are positive under the log link, and otherwise not
    negative if no target was.

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
    intercept_, power_ : float
    """

    _tasks = (REGRESSION,)

    def __init__(self, loss: Loss) -> None:
        self.loss = loss

    def _fit(self, sample: Sample) -> None:
        live = sample.weights > 0
        predictions, y, weights = sample.predictions[live], sample.y[live], sample.weights[live]
        weights = weights / weights.mean()
        self._mean, self._least = float(center_and_spread(y, weights)[0]) or 1.0, -np.inf
        if y.min() >= 0:
            self._least = (
                self.loss.least_prediction(y, weights) if isinstance(self.loss, Tweedie) else 0.0
            )
        loss = self.loss.scaled_to_best(predictions, y, weights)
        self._minimize(predictions, y, weights)
        if predictions.shape[1] == 1:
            fitted = self._predict(predictions, None)
            unchanged = np.maximum(predictions[:, 0], self._least)
            losses = [loss.row_losses(y, one) for one in (unchanged, fitted)]
            if not first_unless_beaten(weights * np.array(losses)):
                self.weights_, self.intercept_, self.power_ = np.ones(1), 0.0, 1.0

    @property
    def _log_link(self) -> bool:
        return isinstance(self.loss, Tweedie)

    def _minimize(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        if self._log_link:
            center, unit, predictions = 0.0, self._mean, np.maximum(predictions, 0)
        else:
            center = weighted_quantile(y, 0.5, weights)
            unit = float(center_and_spread(y, weights)[1]) or 1.0
        design, y, least = (predictions - center) / unit, (y - center) / unit, self._least / unit
        loss, n_experts = self.loss.scaled_to_best(design, y, weights), design.shape[1]
        # Without this, one wild expert's gradient would swamp the others'.
        sizes = np.maximum(np.hypot(*center_and_spread(design, weights)) / 4, 1)
        design = np.asfortranarray(design / sizes)

        def data_term(point: np.ndarray) -> tuple[float, np.ndarray]:
            """`point` has the weights, and then the power or the intercept."""
            sums = design @ point[:-1]
            if self._log_link:
                logs = np.log(floored := np.maximum(sums, least))
                scores, by_sum, by_last = (
                    point[-1] * logs,
                    point[-1] * (sums > least) / floored,
                    logs,
                )
            else:
                scores, by_sum, by_last = sums + point[-1], np.ones(1), np.ones(1)
            gradient = weights * loss.derivatives(y, scores[:, None])[0][:, 0]
            slope = np.append((gradient * by_sum) @ design, np.sum(gradient * by_last))
            return weights @ loss.objective(y, scores[:, None]), slope

        equal = np.append(np.full(n_experts, 1 / n_experts), float(self._log_link))
        starts = [equal, *np.c_[np.eye(n_experts), np.full(n_experts, equal[-1])]]
        if not self._log_link:
            starts = [
                np.append(s[:-1], loss.baseline(y - design @ s[:-1], weights)) for s in starts
            ]
        start = min(starts, key=lambda point: data_term(point)[0])
        total = max(data_term(start)[0], 1e-20 * len(y))
        ridge = np.append(np.ones(n_experts), float(self._log_link)) * _RIDGE / len(y)

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = data_term(point)
            pull = ridge * (point - equal)
            return value / total + pull @ (point - equal), slope / total + 2 * pull

        best = optimize.minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, None)] * n_experts + [_POWERS if self._log_link else (None, None)],
            options={"ftol": 1e-9, "maxiter": 200, "maxcor": 30},
        ).x
        self.weights_, self.intercept_, self.power_ = best[:-1] / sizes, 0.0, float(best[-1])
        if not self._log_link:
            self.intercept_ = float(center * (1 - self.weights_.sum()) + unit * best[-1])
            self.power_ = 1.0

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        if self._log_link:
            predictions = np.maximum(predictions, 0)
        sums = np.maximum(self._weighted_sum(predictions) + self.intercept_, self._least)
        return sums if self.power_ == 1 else self._mean * (sums / self._mean) ** self.power_
