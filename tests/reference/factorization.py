"""Weighted ALS, CF-Ensemble and FactorPool, one row at a time, as the manual writes them."""

import numpy as np
from scipy import linalg, optimize, special


def fold_in(values, confidence, loadings, ridge):
    """Each row's ridge regression on its observed cells. On the transpose, each column's."""
    factors = []
    for row, weights in zip(values, np.broadcast_to(confidence, values.shape), strict=True):
        seen = ~np.isnan(row)
        weighted = loadings[seen].T * weights[seen]
        gram = weighted @ loadings[seen] + ridge * np.eye(loadings.shape[1])
        factors.append(np.linalg.solve(gram, weighted @ row[seen]))
    return np.array(factors)


def svd_loadings(values, rank):
    filled = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    _, singular_values, directions = np.linalg.svd(filled, full_matrices=False)
    return directions[:rank].T * np.sqrt(singular_values[:rank])


def als_loss(values, confidence, factors, loadings, ridge):
    errors = np.nansum(confidence * (values - factors @ loadings.T) ** 2)
    return errors + ridge * ((factors**2).sum() + (loadings**2).sum())


def als(values, confidence, rank, ridge, n_sweeps):
    """The last factors and loadings, and the loss after each sweep."""
    confidence = np.broadcast_to(confidence, values.shape)
    loadings, curve = svd_loadings(values, rank), []
    factors = fold_in(values, confidence, loadings, ridge)
    for _ in range(n_sweeps):
        loadings = fold_in(values.T, confidence.T, factors, ridge)
        loadings = svd_loadings(factors @ loadings.T, rank)
        factors = fold_in(values, confidence, loadings, ridge)
        curve.append(als_loss(values, confidence, factors, loadings, ridge))
    return factors, loadings, curve


def unsupervised_loadings(values, confidence, rank, ridge, n_sweeps):
    """As `als`, in CF-Ensemble's order: balance, rows, columns."""
    confidence = np.broadcast_to(confidence, values.shape)
    loadings = svd_loadings(values, rank)
    factors = fold_in(values, confidence, loadings, ridge)
    for _ in range(n_sweeps):
        factors = fold_in(values, confidence, svd_loadings(factors @ loadings.T, rank), ridge)
        loadings = fold_in(values.T, confidence.T, factors, ridge)
    return loadings


def class_logs(scores):
    """Log-probabilities from one score a row (two classes), or one a class."""
    logits = np.column_stack([0 * scores, scores]) if scores.shape[1] == 1 else scores
    return special.log_softmax(logits, axis=1)


def label_loss(scores, y, weights, focal_gamma=0):
    log_true = class_logs(scores)[np.arange(len(y)), y]
    return -weights @ ((1 - np.exp(log_true)) ** focal_gamma * log_true)


def cf_objective(layers, confidence, y, label_weights, state, *, rho, ridge, alpha, focal_gamma=0):
    """`layers` is (rows, layers, experts), labelled rows first, and so are the factors."""
    loadings, factors, weights, intercept = state
    scores = factors[: len(y)] @ loadings.T @ weights + intercept
    supervision = label_loss(scores, y, label_weights, focal_gamma) + alpha * weights @ weights
    reconstruction = als_loss(layers, confidence[:, None], factors, loadings, ridge)
    return rho * reconstruction + (1 - rho) * supervision


def helmert_scores(probabilities):
    """Of shape (rows, experts, classes - 1)."""
    return np.log(probabilities + 0.01) @ linalg.helmert(probabilities.shape[2]).T


def posterior(row, loadings, offsets, noise):
    """The mean and covariance of one row's factors."""
    seen = ~np.isnan(row[:, 0])
    weighted = loadings[seen].T / noise[seen]
    covariance = np.linalg.inv(np.eye(loadings.shape[1]) + weighted @ loadings[seen])
    return covariance @ weighted @ (row - offsets)[seen], covariance


def factor_analysis(scores, rank, n_sweeps):
    """Loadings, offsets and noise, by EM from probabilistic PCA."""
    n_experts, n_layers = scores.shape[1:]
    seen, offsets = ~np.isnan(scores[:, :, 0]), np.nanmean(scores, axis=0)
    centred = np.nan_to_num(scores - offsets)
    covariance = np.einsum("iuq,ivq->uv", centred, centred) / n_layers / (seen.T * 1.0 @ seen)
    variances, vectors = np.linalg.eigh(covariance)
    floor = 0.01 * variances.mean()
    noise = np.full(n_experts, max(variances[:-rank].mean(), floor))
    loadings = vectors[:, -rank:] * np.sqrt(np.maximum(variances[-rank:] - noise[0], floor))
    for _ in range(n_sweeps):
        pairs = [posterior(row, loadings, offsets, noise) for row in scores]
        means, covariances = (np.array(part) for part in zip(*pairs, strict=True))
        for u in range(n_experts):
            own, cells = means[seen[:, u]], scores[seen[:, u], u]
            errors = cells - offsets[u]
            gram = np.einsum("idq,ieq->de", own, own) + n_layers * covariances[seen[:, u]].sum(0)
            target = np.einsum("idq,iq->d", own, errors)
            loadings[u] = np.linalg.solve(gram, target)
            noise[u] = max(((errors**2).sum() - loadings[u] @ target) / errors.size, floor)
            offsets[u] = (cells - loadings[u] @ own).mean(axis=0)
    return loadings, offsets, noise


def factor_pool(labeled, y, unlabeled, query, rank=3, n_sweeps=20):
    """The probabilities of the second of two classes."""
    model = factor_analysis(helmert_scores(np.concatenate([labeled, unlabeled])), rank, n_sweeps)
    loadings, offsets, _ = model
    n_experts = len(loadings)

    def design(probabilities):
        """Times the coefficients, the second class's log-odds."""
        scores = helmert_scores(probabilities)
        rebuilt = np.array([offsets + loadings @ posterior(row, *model)[0] for row in scores])
        blocks = rebuilt, np.nan_to_num(scores - rebuilt), np.ones((len(scores), 1, 1))
        return -np.sqrt(2) * np.concatenate(blocks, axis=1)[:, :, 0]

    features, fits, evidence = design(labeled), [], []
    for strength in (256, 64, 16, 4):

        def loss(coefficients, strength=strength):
            w, v, b = np.split(coefficients, [n_experts, 2 * n_experts])
            prior = 10 * n_experts * w.var() + 2 * (w.sum() - 1) ** 2 + strength * v @ v + 4 * b @ b
            return label_loss(features @ coefficients[:, None], y, np.ones(len(y))) + prior

        best = optimize.minimize(loss, np.zeros(2 * n_experts + 1), jac="3-point", tol=1e-9)
        prior = linalg.block_diag(
            10 * (np.eye(n_experts) - 1 / n_experts) + 2, strength * np.eye(n_experts), 4
        )
        p = special.expit(features @ best.x)
        hessian = (features.T * p * (1 - p)) @ features + 2 * prior
        fits.append(best.x)
        evidence.append(-best.fun - np.linalg.slogdet(np.linalg.solve(prior, hessian))[1] / 2)
    return special.expit(design(query) @ (special.softmax(evidence) @ fits))
