"""KFC and KFCBoost: `python -m benches.accuracy.kfc [ingredients] [scaling] [shapes]`."""

import argparse
import pickle
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import consensio
from benches.accuracy import peers, tables, timing
from benches.compare.harness import with_peak_memory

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


def ingredients():
    """Over histogram gradient boosting, at 3,000 rows."""
    suite = [tables.split(name, seed, 3000) for name in tables.names() for seed in tables.SEEDS]
    for method, variants in VARIANTS.items():
        for name, parameters in variants.items():
            yield (method, name), over_boosting(measure(method, parameters, suite), suite)


def cost(model, X, y, repeats=1):
    """The least processor time of a fit, its peak memory, and the size of the saved model."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        _, megabytes = with_peak_memory(partial(model.fit, X, y))
        seconds.append(time.process_time() - start)
    saved = len(pickle.dumps(model)) / 2**20
    return {"seconds": min(seconds), "MB to fit": megabytes, "MB saved": saved}


def scaling():
    """Ten columns. KFCBoost is held to 200 rounds, so that sizes compare."""
    for method, parameters in {
        "KFC": {},
        "KFCBoost": {"max_iter": 200, "n_iter_no_change": 200},
    }.items():
        last = np.nan
        for n_rows in (1000, 10_000, 100_000, 1_000_000):
            model = new_model(method, "regression", random_state=0, **parameters)
            X, y = make_friedman1(n_rows, noise=1.0, random_state=0)
            found = cost(model, X, y, repeats=3 if n_rows < 1_000_000 else 1)
            yield (method, n_rows), found | {"times the last": found["seconds"] / last}
            last = found["seconds"]


def shapes():
    """Default classifiers on 3,000 rows."""
    for n_columns, n_classes in [(30, 2), (300, 2), (3000, 2), (30, 10), (300, 10), (30, 30)]:
        X, y = make_classification(
            3000, n_columns, n_informative=12, n_classes=n_classes, random_state=0
        )
        for method in VARIANTS:
            model = new_model(method, "classification", random_state=0)
            yield (method, f"{n_columns} columns, {n_classes} classes"), cost(model, X, y)


REPORTS = {
    "ingredients": ingredients,
    "scaling": scaling,
    "shapes": shapes,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="*", default=list(REPORTS))
    with threadpool_limits(1):
        for report in parser.parse_args().reports:
            table = pd.DataFrame(dict(REPORTS[report]())).T
            print(f"\n{report}\n{table.round(3).to_string()}", flush=True)
