"""Stacks with non-negative weights, under the squared error, the log loss or any other loss.

`fit_linear_stack` and `fit_log_stack` give the stack that `LocalStack` corrects. Both drop
redundant experts, and shrink toward a constant if the evidence is weak. In regression, `LossStack`
replaces `LocalStack` under other losses or monotonic constraints, and recalibrates other combiners.
"""

from dataclasses import KW_ONLY, replace
from functools import partial

import numpy as np
from scipy import linalg, optimize, special

from consensio._core.estimator import estimator
from consensio._core.numerics import (
    center_and_spread,
    first_unless_beaten,
    mix,
    subsample,
    weighted_quantile,
)
from consensio._model.stacks import LogStack, Stack, pool_logits, stack_calibration_terms
from consensio._objective.objective import Objective
from consensio.combiners.base import REGRESSION, Sample, WeightedCombiner
from consensio.combiners.linear import fit_log_pool, least_squares
from consensio.factorization.logistic import Labels, expand_mixing, fit_mixing

#: A difference below this many standard deviations of the target counts as rounding error.
SAME = 1e-7
# An expert is kept if it adds min(1, this * rows) to the log-likelihood. The 1 is Akaike's
# criterion. The bar is lower on few rows, where averaging experts is safer than selecting.
_PRICE_A_ROW = 3e-4
# An intercept is kept if its F statistic exceeds this. A needless intercept costs half a percent of
# the error at a hundred rows.
_CLEAR_BIAS = 10.0
# A probability counts as at least this share of its class's frequency, so that one overconfident
# expert cannot veto a class.
_FLOOR = 0.01
_MIXING_ROWS, _LEAST_TRUST = 20_000, 0.2
# The ridge toward equal weights, in multiples of the best expert's mean loss.
_RIDGE = 3.0
_POWERS = (0.0, 2.0)


def fit_linear_stack(
    predictions: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[Stack, float]:
    """Fit a stack by non-negative least squares. Also return the target's standard deviation."""
    center, unit = map(float, center_and_spread(y, weights))
    design = predictions - center
    # The columns are scaled alike, so that one huge expert cannot swamp the others in rounding.
    sizes = np.maximum(design.max(axis=0), -design.min(axis=0))
    unit = float(unit or sizes.max() or 1.0)
    # A column this small would need a weight that overflows, so an infinite scale zeroes it.
    sizes[sizes <= 1e-200 * unit] = np.inf
    design /= sizes
    target, shares = (y - center) / unit, weights / weights.sum()
    slopes, bias = _non_negative_fit(design, target, weights)
    variance = shares @ (design @ slopes + bias - target) ** 2 + SAME**2
    scaled = (design - shares @ design) * np.sqrt(shares / (shares @ shares))[:, None]
    kept = _contributors(scaled.T @ scaled / variance, slopes, 1 / (shares @ shares))
    if len(kept) < np.count_nonzero(slopes):
        slopes = np.zeros_like(slopes)
        slopes[kept], bias = _non_negative_fit(design[:, kept], target, weights)
    left = shares @ (design @ slopes + bias - target) ** 2 + SAME**2
    trust = _trust(-np.log(left) / (shares @ shares), len(slopes)) if np.ptp(y) else 1.0
    return Stack(trust * slopes * unit / sizes, center, trust * bias * unit), unit


def fit_log_stack(predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> LogStack:
    """A log pool, calibrated where Akaike's criterion favours that."""
    counts = np.bincount(y, weights, predictions.shape[2]) + 0.5
    floor = _FLOOR * counts / counts.sum()
    logs = np.log(np.maximum(predictions, floor))
    pool, intercept = fit_log_pool(logs, y, weights)
    # Rescale the weights to sum to Kish's effective sample size.
    evidence = weights * (weights.sum() / (weights @ weights))
    pooled = special.softmax(pool_logits(logs, pool, intercept), axis=1)
    kept = _contributors(_information(logs, pooled, evidence), pool, evidence.sum())
    if len(kept) < np.count_nonzero(pool):
        pool = np.zeros_like(pool)
        pool[kept], intercept = fit_log_pool(logs[:, kept], y, weights)
    constant, logits = np.log(counts), pool_logits(logs, pool, intercept)
    trust = _trust(2 * _gain(np.tile(constant, (len(y), 1)), logits, y, weights), len(pool))
    stack = LogStack(trust * pool, trust * intercept + (1 - trust) * constant, floor)
    if trust < 0.5:
        return stack
    rows = subsample(len(y), _MIXING_ROWS, np.random.default_rng(0))
    predictions, y, weights = predictions[rows], y[rows], weights[rows]
    stack = replace(stack, mixing=_class_mixing(stack.logits(predictions), y, weights))
    return replace(stack, calibration=_calibration(stack.logits(predictions), y, weights))


def _trust(chi_square: float, n_experts: int) -> float:
    """The factor that shrinks a stack toward the constant, from their likelihood-ratio statistic.

    Several fitted experts beat a constant a little by chance alone, so a small statistic means
    strong shrinkage. The factor stays positive, so that the predictions still rank the rows.
    """
    by_chance = 2 + n_experts
    if chi_square > 10 * by_chance:
        return 1.0
    return max(1 - (by_chance / max(chi_square, by_chance)) ** 2, _LEAST_TRUST)


def _contributors(information: np.ndarray, weights: np.ndarray, n_rows: float) -> np.ndarray:
    """The experts left by backward elimination, on a quadratic model of the log-likelihood.

    With C the inverse of the Fisher information, the others can replace expert j at a cost of
    weight_j² / (2 C_jj), if their weights move by -weight_j C_j / C_jj.
    """
    sizes = np.sqrt(information.diagonal().clip(np.finfo(float).tiny))
    correlations, weights = information / sizes / sizes[:, None], weights * sizes
    kept = np.flatnonzero(weights)
    while len(kept) > 1:
        inverse = linalg.inv(correlations[np.ix_(kept, kept)] + 1e-10 * np.eye(len(kept)))
        costs = weights[kept].clip(0) ** 2 / (2 * inverse.diagonal())
        least = costs.argmin()
        if costs[least] >= min(_PRICE_A_ROW * n_rows, 1):
            break
        weights[kept] -= weights[kept[least]] * inverse[least] / inverse[least, least]
        kept = np.delete(kept, least)
    return kept


def _information(logs: np.ndarray, pooled: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The Fisher information of the log pool's weights, with the intercepts profiled out."""
    mass = weights[:, None] * pooled
    terms = logs - np.einsum("nk,nmk->mk", mass, logs) / (mass.sum(axis=0) + 1e-300)
    terms -= np.einsum("nk,nmk->nm", pooled, terms)[:, :, None]
    terms *= np.sqrt(mass)[:, None]
    return np.tensordot(terms, terms, axes=([0, 2], [0, 2]))


def _non_negative_fit(
    design: np.ndarray, target: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, float]:
    """Slopes for a centred target, and an intercept only if the experts are clearly biased."""
    shares = weights / weights.sum()
    plain = least_squares(design, target, weights, positive=True)
    means = shares @ design
    free = least_squares(design - means, target, weights, positive=True)
    bias = -float(means @ free)
    before, after = (shares @ (design @ w + b - target) ** 2 for w, b in [(plain, 0), (free, bias)])
    evidence = (1 / (shares @ shares) - np.count_nonzero(free) - 1) * (before - after)
    return (free, bias) if evidence > _CLEAR_BIAS * after + SAME**2 else (plain, 0.0)


def _gain(before: np.ndarray, after: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    """The log-likelihood gain from `before` to `after`, scaled to the effective sample size."""
    rises = special.log_softmax(after, axis=1) - special.log_softmax(before, axis=1)
    return weights @ rises[np.arange(len(y)), y] * weights.sum() / (weights @ weights)


def _class_mixing(logits: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Matrix scaling of the logits, if Akaike's criterion favours it."""
    basis = linalg.helmert(logits.shape[1])
    scores = logits @ basis.T
    mixing = fit_mixing(partial(expand_mixing, scores, Labels(y, weights, basis)), len(basis))
    if mixing is None:
        return None
    mixing = basis.T @ np.column_stack([mixing[:, :-1] @ basis, mixing[:, -1]])
    return mixing if _gain(logits, mix(logits, mixing), y, weights) > len(basis) ** 2 else None


def _calibration(
    logits: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    terms = stack_calibration_terms(logits)
    found = fit_log_pool(terms, y, weights, prior=np.array([1.0, 0.0]))
    return found if _gain(logits, pool_logits(terms, *found), y, weights) > 2 else None


@estimator("combiners.LossStack")
class LossStack(WeightedCombiner):
    """A stack whose non-negative weights minimise a given loss. It is monotone in every expert.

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
        # Scale large columns down, so that one wild expert's gradient cannot swamp the others'.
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
