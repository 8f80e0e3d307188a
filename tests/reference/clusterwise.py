"""Clusterwise models, one cluster and one fold at a time."""

import numpy as np
from scipy import optimize, special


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


def _fitted(scores, n_classes):
    if n_classes > 2:
        return special.softmax(scores, axis=-1)
    return special.expit(scores) if n_classes else scores


def _held_out_loss(fitted, targets, weights, n_classes):
    if not n_classes:
        losses = (fitted - targets)[..., 0] ** 2
    elif n_classes == 2:
        losses = -np.log(np.abs(1 - targets - fitted))[..., 0]
    else:
        losses = -np.log((fitted * targets).sum(axis=-1))
    return (weights * losses).sum() / weights.sum()


def _effects(terms, residuals, curvatures, penalty):
    """The Cholesky factor, each term's effect apart from the earlier ones', and its freedom."""
    means = np.append(1, curvatures @ terms[:, 1:] / max(curvatures.sum(), 1e-300))
    ridge = np.diag(np.arange(len(means)) > 0) + np.outer(means, means)
    root = np.linalg.cholesky(terms.T * curvatures @ terms + penalty * ridge)
    freedom = np.maximum(1 - penalty / np.diag(root) ** 2, 0)
    return root, np.linalg.solve(root, terms.T @ residuals), freedom


def boost(rounds, targets, weights, learns, start, *, n_classes, learning_rate, penalty):
    """The fold models' mean scores and their held-out losses, given each round's terms and labels.

    `targets` is (rows, outputs), `learns` is (folds, rows) and `start` is (folds, outputs).
    """
    scores, usual, losses = np.repeat(start[:, None], len(targets), axis=1), 1.0, []
    for index, (terms, labels) in enumerate(rounds):
        fitted = _fitted(scores, n_classes)
        losses.append(_held_out_loss(fitted, targets, weights * ~learns, n_classes))
        noise, totals = 1.0 if n_classes else losses[-1], np.zeros(2)
        cells = [(labels == k, o) for k in np.unique(labels) for o in range(targets.shape[1])]
        for fold, own in enumerate(fitted):
            mass = (weights * learns[fold])[:, None]
            residuals = mass * (targets - own)
            curvatures = mass * (own * (1 - own) if n_classes else np.ones_like(own))
            found = [
                _effects(terms[r], residuals[r, o], curvatures[r, o], penalty) for r, o in cells
            ]
            squares = sum(effects**2 for _, effects, _ in found) / noise
            freedom = sum(freedom for *_, freedom in found)
            level = squares / (freedom + 1) / usual
            totals += squares.sum(), freedom.sum()
            for (rows, output), (root, effects, _) in zip(cells, found, strict=True):
                trust = level**2 / (level**2 + 1) * effects**2 / (effects**2 + noise)
                step = terms[rows] @ np.linalg.solve(root.T, trust * effects)
                scores[fold, rows, output] += learning_rate * (1 + index / 700) * step
        usual = 0.95 * usual + 0.05 * min(totals[0] / totals[1], 1)
    return scores.mean(axis=0), losses
