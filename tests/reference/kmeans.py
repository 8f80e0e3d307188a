"""Bregman divergences and Lloyd's iteration, slowly and obviously."""

import itertools

import numpy as np
from scipy.special import rel_entr

TERMS = {
    "euclidean": lambda x, c: (x - c) ** 2,
    "gkl": lambda x, c: rel_entr(x, c) - x + c,
    "itakura_saito": lambda x, c: x / c - np.log(x / c) - 1,
    "logistic": lambda x, c: rel_entr(x, c) + rel_entr(1 - x, 1 - c),
}


def divergences(X, centers, name):
    return TERMS[name](X[:, None], centers[None]).sum(axis=2)


def lloyd(X, centers, name, weights, n_iter):
    """The centres, labels and inertia. No cluster may become empty."""
    for _ in range(n_iter):
        labels = divergences(X, centers, name).argmin(axis=1)
        members = [labels == k for k in range(len(centers))]
        centers = np.array([np.average(X[rows], 0, weights[rows]) for rows in members])
    table = divergences(X, centers, name)
    return centers, table.argmin(axis=1), weights @ table.min(axis=1)


def ward(X, name, weights, entropy_weight, n_clusters):
    """The means left by merging, each time, the two clusters that add least to the cost."""

    def mean(rows):
        return np.average(X[rows], 0, weights[rows])

    def cost(rows):
        inertia = weights[rows] @ divergences(X[rows], mean(rows)[None], name)[:, 0]
        return inertia - entropy_weight * weights[rows].sum() * np.log(weights[rows].sum())

    clusters = [[row] for row in range(len(X))]
    while len(clusters) > n_clusters:
        kept, gone = min(
            itertools.combinations(clusters, 2),
            key=lambda pair: cost(pair[0] + pair[1]) - cost(pair[0]) - cost(pair[1]),
        )
        clusters.remove(gone)
        kept += gone
    return np.array([mean(rows) for rows in clusters])
