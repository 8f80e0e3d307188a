"""What each ingredient gives KFC and KFCBoost: `python -m benches.accuracy.kfc`."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import consensio
from benches.accuracy import peers, tables, timing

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


def new_model(method, task, **parameters):
    kind = getattr(consensio, method + ("Regressor" if task == "regression" else "Classifier"))
    return kind(**parameters)


def fit_and_predict(method, parameters, data):
    model = new_model(method, data.task, random_state=data.seed, **parameters)
    if parameters.get("include_global") is False:
        plain = LinearRegression() if data.task == "regression" else LogisticRegression()
        model.set_params(local_model=make_pipeline(StandardScaler(), plain))
    return data.predict(model.fit(data.X, data.y))


def measure(method, parameters, suite):
    """Loss and seconds, as (splits, 2)."""
    return np.array(
        [timing.measure(partial(fit_and_predict, method, parameters), d) for d in suite]
    )


def over_boosting(measured, suite):
    """Geometric means of our loss over histogram gradient boosting's, and of its time over ours."""
    ratios = measured / [peers.baseline("boosting", data) for data in suite]
    tasks = np.array([data.task for data in suite])
    return {
        "RMSE": tables.geometric_mean(ratios[tasks == "regression", 0]),
        "log loss": tables.geometric_mean(ratios[tasks == "classification", 0]),
        "times as fast": tables.geometric_mean(1 / ratios[:, 1]),
    }


if __name__ == "__main__":
    suite = [tables.split(name, seed, 3000) for name in tables.names() for seed in tables.SEEDS]
    rows = {
        (method, name): over_boosting(measure(method, parameters, suite), suite)
        for method, variants in VARIANTS.items()
        for name, parameters in variants.items()
    }
    print(pd.DataFrame(rows).T.round(3).to_string())
