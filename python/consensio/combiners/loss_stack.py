"""The stack of an ensemble whose loss is not the squared error, or that must stay monotonic."""

from dataclasses import KW_ONLY

import numpy as np
from scipy import optimize

from consensio._core.estimator import estimator
from consensio._core.numerics import center_and_spread, first_unless_beaten, weighted_quantile
from consensio._model.stacks import Stack
from consensio._objective.objective import Objective
from consensio.combiners.base import REGRESSION, Sample, WeightedCombiner

# The ridge toward equal weights, in multiples of the best expert's mean loss.
_RIDGE = 3.0
_POWERS = (0.0, 2.0)


@estimator("combiners.LossStack")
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
    _follows_objective = True

    loss: Objective
    _: KW_ONLY

    def _fit(self, sample: Sample) -> None:
        live = sample.weights > 0
        predictions, y, weights = sample.predictions[live], sample.y[live], sample.weights[live]
        weights = weights / weights.mean()
        self._mean, self._least = float(center_and_spread(y, weights)[0]) or 1.0, -np.inf
        if y.min() >= 0:
            self._least = self.loss.least_prediction(y, weights)
        loss = self.loss.scaled_to_best(predictions, y, weights)
        self._minimize(predictions, y, weights)
        if predictions.shape[1] == 1:
            fitted = self._predict(predictions, None)
            unchanged = np.maximum(predictions[:, 0], self._least)
            losses = [loss.row_losses(y, one) for one in (unchanged, fitted)]
            if not first_unless_beaten(weights * np.array(losses)):
                self.weights_, self.intercept_, self.power_ = np.ones(1), 0.0, 1.0

    def _minimize(self, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        if self.loss.log_link:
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
            if self.loss.log_link:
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
            return weights @ loss.smoothed(y, scores[:, None]), slope

        equal = np.append(np.full(n_experts, 1 / n_experts), float(self.loss.log_link))
        starts = [equal, *np.c_[np.eye(n_experts), np.full(n_experts, equal[-1])]]
        if not self.loss.log_link:
            starts = [
                np.append(s[:-1], loss.baseline(y - design @ s[:-1], weights)) for s in starts
            ]
        start = min(starts, key=lambda point: data_term(point)[0])
        total = max(data_term(start)[0], 1e-20 * len(y))
        ridge = np.append(np.ones(n_experts), float(self.loss.log_link)) * _RIDGE / len(y)

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = data_term(point)
            pull = ridge * (point - equal)
            return value / total + pull @ (point - equal), slope / total + 2 * pull

        best = optimize.minimize(
            objective,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=[(0, None)] * n_experts + [_POWERS if self.loss.log_link else (None, None)],
            options={"ftol": 1e-9, "maxiter": 200, "maxcor": 30},
        ).x
        self.weights_, self.intercept_, self.power_ = best[:-1] / sizes, 0.0, float(best[-1])
        if not self.loss.log_link:
            self.intercept_ = float(center * (1 - self.weights_.sum()) + unit * best[-1])
            self.power_ = 1.0

    def _combination(self) -> Stack:
        link = (self._mean, self.power_) if self.loss.log_link else None
        return Stack(self.weights_, bias=self.intercept_, least=self._least, log_link=link)

    def _is_monotonic(self) -> bool:
        return True
