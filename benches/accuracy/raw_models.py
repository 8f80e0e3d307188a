"""Models of raw tables, with their defaults, on one thread. Each returns its test predictions."""

import tempfile
from functools import partial

import consensio


def _task_name(data):
    return "Regressor" if data.task == "regression" else "Classifier"


def ours(family, data):
    model = getattr(consensio, family + _task_name(data))(random_state=data.seed)
    return data.predict(model.fit(data.X, data.y))


def _with_categories(model, data):
    """The boosting libraries must be told which columns are categories, and want no gaps there."""
    names = data.X.select_dtypes(exclude=["number", "bool"]).columns
    X, X_test = (
        frame.assign(**{name: frame[name].astype(object).fillna("?").map(str) for name in names})
        for frame in (data.X, data.X_test)
    )
    model.fit(X, data.y, cat_features=[X.columns.get_loc(name) for name in names])
    return model.predict(X_test) if data.task == "regression" else model.predict_proba(X_test)


def catboost(data):
    import catboost

    kind = getattr(catboost, "CatBoost" + _task_name(data))
    model = kind(thread_count=1, random_seed=data.seed, verbose=False, allow_writing_files=False)
    return _with_categories(model, data)


def chimeraboost(data):
    import chimeraboost

    kind = getattr(chimeraboost, "ChimeraBoost" + _task_name(data))
    return _with_categories(kind(thread_count=1, random_state=data.seed), data)


def autogluon(data):
    """Its medium preset, optimising the loss that it is judged by."""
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
}
PEERS = {peer.__name__: peer for peer in (catboost, chimeraboost, autogluon)}
