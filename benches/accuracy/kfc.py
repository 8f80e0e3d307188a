"""What each ingredient gives KFC and KFCBoost, and where KFCKernel wins and loses."""

from functools import partial

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import ExtraTreeRegressor

from benches.accuracy import models, tables
from consensio import KFCKernelRegressor

FEW_VIEWS = {"n_clusters": 3, "n_draws": 1, "max_features": None}
HALF_SPLIT = {"cv": ShuffleSplit(1, test_size=0.5), "refit": False}
VARIANTS = {
    "KFC": {
        "published form": FEW_VIEWS | HALF_SPLIT | {"include_global": False, "combiner": "cobra"},
        "built-in models, all rows, AnchoredStack": FEW_VIEWS,
        "five numbers of clusters": {"n_draws": 1, "max_features": None},
        "column subsets": {"n_draws": 1},
        "three draws (the default)": {},
        "default, but only Euclidean": {"divergences": "euclidean", "n_draws": 12},
        "default, but soft": {"softness": 0.2},
    },
    "KFCBoost": {
        "one cluster": {"max_clusters": 1},
        "at most 16 clusters": {"max_clusters": 16},
        "the default": {},
        "default, but only Euclidean": {"divergences": "euclidean"},
        "default, but no clipping": {"clip": False},
    },
}
#: The simulated signals have this shape.
N_ROWS, N_COLUMNS = 4000, 10


def friedman(X):
    curved = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2
    return curved + 10 * X[:, 3] + 5 * X[:, 4]


def tree(X):
    noise = np.random.default_rng(0).normal(size=len(X))
    leaves = ExtraTreeRegressor(max_depth=4, max_features=1, random_state=0).fit(X, noise).apply(X)
    return noise[leaves]


SIGNALS = {
    "Friedman's first function": friedman,
    "A wave along a diagonal": lambda X: np.sin(3 * X[:, :5].sum(axis=1)),
    "A sum of one step in each column": lambda X: (X > 0.5).sum(axis=1),
    "A random tree of depth 4": tree,
    "A sum of fast waves, one in each column": lambda X: np.sin(25 * X).sum(axis=1),
}


def fit_and_predict(family, parameters, data):
    if parameters.get("include_global") is False:
        plain = LinearRegression() if data.task == "regression" else LogisticRegression()
        parameters = parameters | {"local_model": make_pipeline(StandardScaler(), plain)}
    return models.ours(family, data, **parameters)


def ingredients(names=None, seeds=tables.SEEDS):
    """Geometric means of our loss over histogram gradient boosting's, and of its time over ours."""
    splits, rows = list(tables.tuned(names, seeds)), {}
    boosting = np.array([models.baseline("boosting", data) for data in splits])
    measures = ["RMSE" if data.task == "regression" else "log loss" for data in splits]
    for family, variants in VARIANTS.items():
        for name, parameters in variants.items():
            method = partial(fit_and_predict, family, parameters)
            losses, seconds = ([models.measure(method, data) for data in splits] / boosting).T
            means = pd.Series(losses, measures).groupby(level=0).agg(tables.geometric_mean)
            rows[family, name] = {**means, "times as fast": tables.geometric_mean(1 / seconds)}
    return pd.DataFrame(rows).T.round(3)


def signals():
    """RMSE from the true signal, which has unit variance."""
    rows = {}
    for name, signal in SIGNALS.items():
        random = np.random.default_rng(1)
        X = random.random((2 * N_ROWS, N_COLUMNS))
        truth = signal(X) / signal(X).std()
        y = truth[:N_ROWS] + random.normal(0, 0.2, N_ROWS)
        peer = CatBoostRegressor(thread_count=1, verbose=False, allow_writing_files=False)
        rows[name] = [
            root_mean_squared_error(truth[N_ROWS:], model.fit(X[:N_ROWS], y).predict(X[N_ROWS:]))
            for model in (KFCKernelRegressor(random_state=0), peer)
        ]
    return pd.DataFrame(rows, ["KFCKernel", "CatBoost"]).T.round(3)


PARTS = ingredients, signals
