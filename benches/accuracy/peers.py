"""The baselines, fitted on one thread and cached. Run this module to fill the cache."""

import catboost
import numpy as np
import xgboost
from sklearn import ensemble, linear_model, neighbors
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

from benches.accuracy import tables
from benches.accuracy.timing import cached


def folds(data):
    splitter = KFold if data.task == "regression" else StratifiedKFold
    return splitter(5, shuffle=True, random_state=data.seed)


def boosting_model(data):
    if data.task == "regression":
        return ensemble.HistGradientBoostingRegressor(random_state=data.seed)
    return ensemble.HistGradientBoostingClassifier(
        early_stopping=True, max_leaf_nodes=15, random_state=data.seed
    )


def standard_experts(data):
    """Linear, nearest neighbours, forest, boosting and a kernel machine."""
    if data.task == "regression":
        linear = linear_model.RidgeCV(np.logspace(-2, 3, 8))
        nearest = neighbors.KNeighborsRegressor(10, weights="distance")
        forest = ensemble.ExtraTreesRegressor(
            100, min_samples_leaf=2, max_features=0.6, random_state=data.seed
        )
        kernel = SVR(cache_size=1000)
    else:
        linear = linear_model.LogisticRegression(max_iter=300)
        nearest = neighbors.KNeighborsClassifier(25, weights="distance")
        forest = ensemble.RandomForestClassifier(100, min_samples_leaf=3, random_state=data.seed)
        kernel = make_pipeline(
            Nystroem(gamma=0.5 / data.X.shape[1], n_components=150, random_state=data.seed),
            linear_model.LogisticRegression(C=10, max_iter=300),
        )
    return [
        ("linear", linear),
        ("neighbors", nearest),
        ("forest", forest),
        ("boosting", boosting_model(data)),
        ("kernel", kernel),
    ]


def stacking(data):
    experts, cv = standard_experts(data), folds(data)
    if data.task == "regression":
        stack = ensemble.StackingRegressor(experts, linear_model.RidgeCV(), cv=cv)
        stack = TransformedTargetRegressor(stack, transformer=StandardScaler())
    else:
        stack = ensemble.StackingClassifier(experts, cv=cv)
    return data.predict(make_pipeline(StandardScaler(), stack).fit(data.X, data.y))


def boosting(data):
    return data.predict(boosting_model(data).fit(data.X, data.y))


def tuned_booster(data):
    """XGBoost with its depth and rounds chosen on five folds."""
    settings = {
        "nthread": 1,
        "eta": 0.07,
        "subsample": 0.8,
        "colsample_bytree": 0.7,
        "max_bin": 128,
        "seed": data.seed,
    }
    if data.task == "classification":
        n_classes = int(data.y.max()) + 1
        several = {"objective": "multi:softprob", "num_class": n_classes}
        settings |= several if n_classes > 2 else {"objective": "binary:logistic"}
    matrix = xgboost.DMatrix(data.X, data.y)
    splits = list(folds(data).split(data.X, data.y))
    trials = []
    for depth in (3, 6):
        history = xgboost.cv(
            settings | {"max_depth": depth}, matrix, 2000, folds=splits, early_stopping_rounds=20
        )
        trials.append((history.filter(regex="test.*mean").min().item(), depth, len(history)))
    _, depth, rounds = min(trials)
    return xgboost.train(settings | {"max_depth": depth}, matrix, rounds)


def tuned_xgboost(data):
    predicted = tuned_booster(data).inplace_predict(data.X_test).astype(float)
    if data.task == "classification" and predicted.ndim == 1:
        return np.column_stack([1 - predicted, predicted])
    return predicted


def default_catboost(data):
    kind = catboost.CatBoostRegressor if data.task == "regression" else catboost.CatBoostClassifier
    model = kind(thread_count=1, random_seed=data.seed, verbose=False, allow_writing_files=False)
    return data.predict(model.fit(data.X, data.y))


PEERS = {
    "stacking": stacking,
    "boosting": boosting,
    "xgboost": tuned_xgboost,
    "catboost": default_catboost,
}


def baseline(peer, data):
    return cached(peer, PEERS[peer], data)


if __name__ == "__main__":
    for max_rows in (3000, None):
        for seed in tables.SEEDS:
            for name in tables.names():
                data = tables.split(name, seed, max_rows)
                print(name, len(data.y), seed, {p: baseline(p, data)[0] for p in PEERS}, flush=True)
