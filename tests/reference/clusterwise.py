"""Clusterwise models, one cluster and one fold at a time."""

from dataclasses import replace

import numpy as np
from scipy import optimize, special

from consensio._objective.losses import LogLoss, Pinball, SquaredError, Tweedie


def penalised_fit(design, y, weights, penalty, *, offset=0.0, logistic=False):
    """The minimiser of the weighted loss plus half the `penalty` times each squared coefficient."""

    def slope_and_curvature(coefficients):
        fitted = offset + design @ coefficients
        fitted = special.expit(fitted) if logistic else fitted
        curvature = weights * (fitted * (1 - fitted) if logistic else 1)
        slope = design.T @ (weights * (fitted - y)) + penalty * coefficients
        return slope, design.T * curvature @ design + np.diag(penalty)

    return optimize.root(slope_and_curvature, np.zeros(len(penalty)), jac=True, tol=1e-12).x


def view_scores(layout, y, weights, penalties, *, logistic=False):
    """The global model's and each view's scores for every row, as (rows, 1 + views)."""
    design, (overall, local) = layout["design"], penalties
    shares = np.ones(layout["labels"].shape) if layout["shares"] is None else layout["shares"]
    base = design @ penalised_fit(design, y, weights, overall, logistic=logistic)
    scores = np.repeat(base[:, None], 1 + len(shares), axis=1)
    for view, (labels, inputs) in enumerate(zip(layout["labels"], layout["inputs"], strict=True)):
        for cluster in np.unique(labels):
            share, terms = (shares[view] * (labels == cluster)).sum(axis=1), design[:, inputs]
            model = penalised_fit(terms, y, weights * share, local, offset=base, logistic=logistic)
            scores[:, 1 + view] += share * (terms @ model)
    return scores


def _effects(terms, residuals, curvatures, penalty):
    """The Cholesky factor, each term's effect apart from the earlier ones', and its freedom."""
    means = np.append(1, curvatures @ terms[:, 1:] / max(curvatures.sum(), 1e-300))
    ridge = np.diag(np.arange(len(means)) > 0) + np.outer(means, means)
    root = np.linalg.cholesky(terms.T * curvatures @ terms + penalty * ridge)
    freedom = np.maximum(1 - penalty / np.diag(root) ** 2, 0)
    return root, np.linalg.solve(root, terms.T @ residuals), freedom


def _expansion(loss, y, scores, error_scale):
    """Each row's loss, negative gradient and curvature, for one fold's scores."""
    fitted = loss.inverse_link(scores)
    gradient, curvature = loss.derivatives(y, scores)
    if isinstance(loss, Pinball):
        gradient = replace(loss, width=0.1 * error_scale).derivatives(y, scores)[0]
        curvature = replace(loss, width=0.3 * error_scale).derivatives(y, scores)[1]
    if isinstance(loss, Tweedie):
        curvature = (fitted ** (1 - loss.power) * (fitted + y) / 2)[:, None]
    return loss.row_losses(y, fitted), -gradient, curvature


def boost(rounds, y, weights, learns, loss, *, learning_rate, penalty):
    """The fold models' mean scores and their held-out losses, given each round's terms and labels.

    `learns` is (folds, rows).
    """
    start = np.array([loss.baseline(y[rows], weights[rows]) for rows in learns])
    scores, tested = np.repeat(start[:, None], len(y), axis=1), weights * ~learns
    recent_signal, error_scale, losses = 1.0, 1.0, []
    for index, (terms, labels) in enumerate(rounds):
        expansions = (_expansion(loss, y, own, error_scale) for own in scores)
        values, residuals, curvatures = map(np.array, zip(*expansions, strict=True))
        losses.append(np.average(values, weights=tested))
        ridge, dispersion = penalty, 1.0 if loss.n_classes else losses[-1]
        if not isinstance(loss, SquaredError | LogLoss):
            total = (tested * curvatures[..., 0]).sum()
            ridge *= total / tested.sum()
            dispersion = ((tested * residuals[..., 0]) ** 2).sum() / total
            errors = np.minimum(np.abs(y - scores[..., 0]), 10 * error_scale)
            error_scale = np.average(errors, weights=tested)
        cells = [(labels == k, o) for k in np.unique(labels) for o in range(loss.n_outputs)]
        totals = np.zeros(2)
        for fold, mass in enumerate(weights * learns):
            found = [
                _effects(
                    terms[r],
                    (mass * residuals[fold, :, o])[r],
                    (mass * curvatures[fold, :, o])[r],
                    ridge,
                )
                for r, o in cells
            ]
            squares = sum(effects**2 for _, effects, _ in found) / dispersion
            freedom = sum(freedom for *_, freedom in found)
            signal = squares / (freedom + 1) / recent_signal
            totals += squares.sum(), freedom.sum()
            for (rows, output), (root, effects, _) in zip(cells, found, strict=True):
                factor = signal**2 / (signal**2 + 1) * effects**2 / (effects**2 + dispersion)
                step = terms[rows] @ np.linalg.solve(root.T, factor * effects)
                scores[fold, rows, output] += learning_rate * (1 + index / 700) * step
        recent_signal = 0.95 * recent_signal + 0.05 * min(totals[0] / totals[1], 1)
    return scores.mean(axis=0), np.array(losses)
