"""LocalStack's global step: non-negative weights, which are zero for experts that add nothing."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg, special

from consensio._core.numerics import center_and_spread, mix, subsample
from consensio._model.stacks import LogStack, Stack, pool_logits, stack_calibration_terms
from consensio.combiners.linear import fit_log_pool, least_squares
from consensio.factorization.logistic import Labels, expand_mixing, fit_mixing

#: An expert this near to the stack, in standard deviations of the target, differs by rounding.
SAME = 1e-7
# An expert must add 1 to the log-likelihood, as by Akaike's criterion, or this much for each row
# if that is less: on few rows, an average of experts is safer than a choice among them.
_PRICE_A_ROW = 3e-4
# An F statistic. A needless intercept costs half a percent of the error at a hundred rows.
_CLEAR_BIAS = 10.0
# A probability counts as at least this share of its class's frequency, so that one overconfident
# expert cannot veto a class.
_FLOOR = 0.01
_MIXING_ROWS, _LEAST_TRUST = 20_000, 0.2


def fit_linear_stack(
    predictions: np.ndarray, y: np.ndarray, weights: np.ndarray
) -> tuple[Stack, float]:
    """By non-negative least squares. The second result is the target's standard deviation."""
    center, unit = map(float, center_and_spread(y, weights))
    design = predictions - center
    # Columns of one size keep a wild expert from drowning the others in rounding.
    sizes = np.maximum(design.max(axis=0), -design.min(axis=0))
    unit = float(unit or sizes.max() or 1.0)
    # An expert this small would need a weight that overflows.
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
    # Unequal weights are worth fewer rows than they add up to.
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
    """The share of a stack to keep beside the constant, by its likelihood ratio over that.

    The best of several experts beats a constant by chance. Some share stays, to rank the rows by.
    """
    by_chance = 2 + n_experts
    if chi_square > 10 * by_chance:
        return 1.0
    return max(1 - (by_chance / max(chi_square, by_chance)) ** 2, _LEAST_TRUST)


def _contributors(information: np.ndarray, weights: np.ndarray, n_rows: float) -> np.ndarray:
    """The experts left by backward elimination, on a quadratic model of the log-likelihood.

    With C the inverse of the Fisher information, the others can stand in for expert j at a cost of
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
    """The Fisher information of the log pool's weights, beyond what each class's shift explains."""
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
    """The rise in log-likelihood from one set of logits to another, in effective rows."""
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
