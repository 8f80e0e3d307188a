"""Published KFC against kfc-procedure, and KFCBoost's prediction against XGBoost's."""

import contextlib
import io
from functools import partial

import numpy as np
import xgboost
from kfc_procedure.kfc import KFCRegressor as PeerRegressor
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import ShuffleSplit

from benches.accuracy import tables
from benches.speed.harness import OURS, Case
from consensio import KFCBoostRegressor, KFCRegressor
from consensio._core.memory import total_over
from consensio.kfc import local_fits

DIVERGENCES = ["euclidean", "gkl", "is", "logistic"]


def rmse(y, predicted):
    return np.sqrt(np.mean((predicted - y) ** 2))


def fit_and_predict(model, X, y, X_test):
    def adapter():
        # kfc-procedure always draws a progress bar.
        with contextlib.redirect_stderr(io.StringIO()):
            return model.fit(X, y).predict(X_test)

    return adapter


def published():
    """Four divergences, three clusters, all columns, the half split, and COBRA."""
    X, y = make_friedman1(5000, noise=1.0, random_state=0)
    job = 0.05 + 0.9 * X[:4000], y[:4000], 0.05 + 0.9 * X[4000:]
    ours = partial(
        KFCRegressor,
        divergences=DIVERGENCES,
        n_clusters=3,
        n_draws=1,
        max_features=None,
        include_global=False,
        combiner="cobra",
        domain=None,
        cv=ShuffleSplit(1, test_size=0.5),
        refit=False,
        random_state=0,
    )
    peer = PeerRegressor(DIVERGENCES, "linear_regression", "gradientcobra", random_state=0)
    contenders = {
        OURS: fit_and_predict(ours(), *job),
        "consensio, LinearRegression": fit_and_predict(ours(local_model=LinearRegression()), *job),
        "kfc-procedure": fit_and_predict(peer, *job),
    }
    return Case("Published KFC, fit and predict, 4,000 rows", contenders, partial(rmse, y[4000:]))


def equally_good(data):
    """Both boosters, cut to the fewest rounds that reach the worse one's best test loss."""
    test = xgboost.DMatrix(data.X_test, data.y_test)
    settings = {"eta": 0.07, "subsample": 0.8, "colsample_bytree": 0.7, "max_depth": 6}
    history = {}
    trees = xgboost.train(
        settings,
        xgboost.DMatrix(data.X, data.y),
        2000,
        evals=[(test, "test")],
        early_stopping_rounds=20,
        evals_result=history,
        verbose_eval=False,
    )
    losses = np.array(history["test"]["rmse"])
    for rounds in np.geomspace(20, 2000, 21).astype(int):
        ours = KFCBoostRegressor(max_iter=rounds, random_state=0).fit(data.X, data.y)
        loss = data.loss(data.predict(ours))
        if loss <= losses.min() or ours.n_iter_ < rounds / 2:
            break
    return ours, trees[: 1 + int(np.argmax(losses <= max(loss, losses.min())))]


def boosted(name):
    data = tables.split(name, 0, 10_000)
    ours, trees = equally_good(data)
    for n_rows in (1, 100_000):
        rows = np.arange(n_rows) % len(data.y_test)
        X, calls = data.X_test[rows], 200 if n_rows == 1 else 1
        contenders = {
            OURS: partial(repeated, ours.predict, X, calls),
            "XGBoost": partial(repeated, trees.inplace_predict, X, calls),
        }
        size = f"one row {calls} times" if n_rows == 1 else f"{n_rows:,} rows"
        work = f"KFCBoost prediction, {name}, {size}, {ours.n_iter_} rounds"
        work += f" against {trees.num_boosted_rounds()} trees"
        yield Case(work, contenders, partial(rmse, data.y_test[rows]))


def repeated(predict, X, calls):
    return [predict(X) for _ in range(calls)][-1]


def fits():
    """These have no peer, and show what a second thread gives."""
    X, y = make_friedman1(100_000, noise=1.0, random_state=0)
    models = {
        "KFC fit": KFCRegressor(random_state=0),
        "KFCBoost fit, 300 rounds": KFCBoostRegressor(
            max_iter=300, n_iter_no_change=300, random_state=0
        ),
    }
    for name, model in models.items():
        contenders = {OURS: fit_and_predict(model, X, y, X[:1000])}
        yield Case(f"{name}, 100,000 x 10", contenders, partial(rmse, y[:1000]))
    state = (
        KFCRegressor(combiner="mean", random_state=0).fit(X[:20_000], y[:20_000])._ensemble.experts
    )
    blocks = list(local_fits._design_rows(state, X, y, None))
    total = total_over(*blocks)
    kernels = partial(
        local_fits._fit_output, 0, blocks[0], total, logistic=False, leave_one_out=True
    )
    yield Case(
        "KFC's local models and leave-one-out alone, 100,000 x 10",
        {OURS: kernels},
        lambda fitted: rmse(blocks[0].targets, fitted[2]),
    )


def cases():
    yield published()
    yield from boosted("diamonds")
    yield from boosted("hotel_rates")
    yield from fits()
