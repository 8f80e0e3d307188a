"""Our models and their peers. Each takes a split and returns its test predictions."""

import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import xgboost
from joblib import Memory
from sklearn import ensemble, linear_model, neighbors
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from threadpoolctl import threadpool_limits

import consensio

#: Peers' results are kept on disk. Delete the folder after changing a peer or the machine.
cached = Memory(Path(__file__).parents[1] / ".cache", verbose=0).cache


def estimator(module, family, data):
    return getattr(module, family + ("Regressor" if data.task == "regression" else "Classifier"))


def ours(family, data, **parameters):
    model = estimator(consensio, family, data)(random_state=data.seed, **parameters)
    return data.predict(model.fit(data.X, data.y))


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


def with_categories(model, data):
    """A boosting library must be told a frame's categories, and refuses missing values in them."""
    if not isinstance(data.X, pd.DataFrame):
        return data.predict(model.fit(data.X, data.y))
    names = data.X.select_dtypes(exclude=["number", "bool"]).columns
    X, X_test = (
        frame.assign(**{name: frame[name].astype(object).fillna("?").map(str) for name in names})
        for frame in (data.X, data.X_test)
    )
    model.fit(X, data.y, cat_features=[X.columns.get_loc(name) for name in names])
    return model.predict(X_test) if data.task == "regression" else model.predict_proba(X_test)


def default_catboost(data):
    kind = estimator(catboost, "CatBoost", data)
    model = kind(thread_count=1, random_seed=data.seed, verbose=False, allow_writing_files=False)
    return with_categories(model, data)


def default_chimeraboost(data):
    import chimeraboost

    kind = estimator(chimeraboost, "ChimeraBoost", data)
    return with_categories(kind(thread_count=1, random_state=data.seed), data)


def autogluon(data):
    """AutoGluon has its medium preset, and optimises the loss that it is judged by."""
    from autogluon.tabular import TabularPredictor

    problem, metric = "regression", "root_mean_squared_error"
    if data.task == "classification":
        problem, metric = "binary" if data.y.max() == 1 else "multiclass", "log_loss"
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor("_target", problem, metric, path=folder, verbosity=0)
        model.fit(data.X.assign(_target=data.y), presets="medium_quality", num_cpus=1, num_gpus=0)
        return data.predict(model).to_numpy()


OURS = {
    "consensus": partial(ours, "Consensus"),
    "kfc_kernel": partial(ours, "KFCKernel"),
    "kfc_boost": partial(ours, "KFCBoost"),
    "kfc": partial(ours, "KFC"),
}
PEERS = {
    "stacking": stacking,
    "boosting": boosting,
    "xgboost": tuned_xgboost,
    "catboost": default_catboost,
    "chimeraboost": default_chimeraboost,
    "autogluon": autogluon,
}


def measure(method, data):
    """The test loss, and the processor seconds to fit and predict on one thread."""
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        start = time.process_time()
        predicted = method(data)
        return data.loss(predicted), time.process_time() - start


@cached
def baseline(peer, data):
    if peer == "chimeraboost":
        # It compiles its kernels on first use, which must not count.
        measure(PEERS[peer], data)
    return measure(PEERS[peer], data)
