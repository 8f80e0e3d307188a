"""Fits large enough to use threads, one for each family of kernels. Each returns its answers."""

import numpy as np

import consensio
from consensio import combiners

random = np.random.default_rng(0)
X = random.uniform(0.05, 0.95, (6000, 8))
y = np.sin(5 * X[:, 0]) * X[:, 1] + random.normal(0, 0.1, 6000)

JOBS = {
    "kmeans": lambda: consensio.BregmanKMeans(40, max_iter=20, random_state=0).fit_transform(X),
    "mixture": lambda: (
        consensio.BregmanMixture(9, divergence="gkl", max_iter=3, tol=0, random_state=0)
        .fit(X)
        .predict_proba(X)
    ),
    "cobra": lambda: combiners.Cobra().fit(X[:1000], y[:1000]).predict(X),
    "als": lambda: consensio.WeightedALS(5, max_iter=3, random_state=0).fit_transform(
        X, confidence=X[::-1]
    ),
    "boost": lambda: consensio.KFCBoostRegressor(max_iter=10, random_state=0).fit(X, y).predict(X),
    "kernel": lambda: (
        consensio.KFCKernelClassifier(random_state=0).fit(X[:1300], y[:1300] > 0).predict_proba(X)
    ),
    "consensus": lambda: (
        consensio.ConsensusRegressor(cv=2, random_state=0).fit(X[:300], y[:300]).predict(X[:300])
    ),
}
