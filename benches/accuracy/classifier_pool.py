"""Fifteen real classifiers' probabilities on each table, cached. Run this to fill the cache."""

import warnings
from pathlib import Path

import numpy as np
from sklearn import ensemble
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from benches.accuracy import tables

CACHE = Path(__file__).parents[1] / ".cache"
MAX_ROWS = 3000


def classifiers(data):
    """Strong and weak, calibrated and not, as a team's models are."""
    seeded = {"random_state": data.seed}
    return [
        LogisticRegression(max_iter=300),
        LogisticRegression(C=0.01),
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
        GaussianNB(var_smoothing=0.01),
        BernoulliNB(),
        KNeighborsClassifier(7),
        KNeighborsClassifier(35, weights="distance"),
        DecisionTreeClassifier(max_depth=4, min_samples_leaf=10, **seeded),
        DecisionTreeClassifier(min_samples_leaf=20, **seeded),
        ensemble.RandomForestClassifier(50, min_samples_leaf=3, **seeded),
        ensemble.ExtraTreesClassifier(50, min_samples_leaf=2, **seeded),
        ensemble.HistGradientBoostingClassifier(max_iter=50, max_leaf_nodes=15, **seeded),
        make_pipeline(SplineTransformer(n_knots=4), LogisticRegression(max_iter=300)),
        make_pipeline(
            Nystroem(gamma=0.5 / data.X.shape[1], n_components=150, **seeded),
            LogisticRegression(C=10, max_iter=300),
        ),
        MLPClassifier((32,), alpha=0.5, learning_rate_init=0.01, max_iter=30, **seeded),
    ]


def probabilities(data):
    """Out-of-fold probabilities of the training rows, and refitted models' of the test rows."""
    path = CACHE / f"pool-{data.name}-{len(data.y)}-{data.seed}.npz"
    if not path.exists():
        folds = StratifiedKFold(5, shuffle=True, random_state=data.seed)
        models = [make_pipeline(StandardScaler(), model) for model in classifiers(data)]
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            train = [
                cross_val_predict(model, data.X, data.y, cv=folds, method="predict_proba")
                for model in models
            ]
            test = [data.predict(model.fit(data.X, data.y)) for model in models]
        CACHE.mkdir(exist_ok=True)
        np.savez(path, train=np.stack(train, axis=1), test=np.stack(test, axis=1))
    with np.load(path) as saved:
        return saved["train"], saved["test"]


def splits(seeds=tables.SEEDS):
    for seed in seeds:
        for name in tables.names("classification"):
            yield tables.split(name, seed, MAX_ROWS)


if __name__ == "__main__":
    for data in splits():
        print(data.name, data.seed, probabilities(data)[0].shape, flush=True)
