import signal
import threading

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import LeaveOneOut, TimeSeriesSplit

from consensio import Divergence, KFCBoostRegressor
from tests.kfc.problems import VALUES, WEIGHTS, X, boost, target
from tests.reference import clusterwise as reference


@pytest.mark.parametrize(("n_classes", "n_folds"), [(0, 3), (0, 11), (2, 3), (3, 3)])
def test_the_rounds_match_the_twin(n_classes, n_folds):
    y, weights = target(n_classes), WEIGHTS / WEIGHTS.mean()
    learns = np.arange(400) % n_folds != np.arange(n_folds)[:, None]
    cv = [(np.flatnonzero(rows), np.flatnonzero(~rows)) for rows in learns]
    model = boost(n_classes, max_iter=6, cv=cv).fit(X, y, WEIGHTS)
    features = model._rounds["scaling"].standardize(X).astype(np.float32)
    rounds = [
        (np.c_[np.ones(400), features[:, read[4:]]], labels)
        for read, labels in zip(
            model._rounds["stages"]["features"], model.explain(X).clusters.T, strict=True
        )
    ]
    if n_classes:
        targets, found = np.eye(n_classes)[y], model.decision_function(X)
        start = np.log(0.5 + learns * weights @ targets)
        start -= start[:, :1] if n_classes == 2 else start.mean(axis=1, keepdims=True)
        targets, start = (part[:, int(n_classes == 2) :] for part in (targets, start))
    else:
        mean = np.average(y, weights=weights)
        spread = np.sqrt(np.average((y - mean) ** 2, weights=weights))
        targets, found = (y[:, None] - mean) / spread, (model.predict(X) - mean) / spread
        start = learns * weights @ targets / (learns @ weights)[:, None]
    scores, losses = reference.boost(
        rounds, targets, weights, learns, start, n_classes=n_classes, learning_rate=0.3, penalty=2
    )
    np.testing.assert_allclose(found, scores.squeeze(), atol=1e-9)
    losses = losses if n_classes else np.sqrt(losses) * spread
    np.testing.assert_allclose(model.loss_curve_[: len(losses)], losses, rtol=1e-9)


@pytest.mark.parametrize("n_columns", [10, 150])
def test_it_beats_gradient_boosting_with_few_or_many_columns_of_noise(n_columns):
    rows, y = make_friedman1(1600, n_columns, noise=0.5, random_state=0)
    ours = KFCBoostRegressor(random_state=0).fit(rows[:800], y[:800])
    theirs = HistGradientBoostingRegressor().fit(rows[:800, :5], y[:800])
    assert ours.score(rows[800:], y[800:]) > theirs.score(rows[800:, :5], y[800:])


def test_it_keeps_the_rounds_up_to_the_least_held_out_loss():
    model = boost(max_iter=2000, n_iter_no_change=9).fit(X, VALUES)
    assert model.n_iter_ == model.loss_curve_.argmin() == len(model.loss_curve_) - 10


def test_noise_is_not_learned():
    noise = np.random.default_rng(1).normal(size=400)
    assert KFCBoostRegressor(random_state=0).fit(X, noise).predict(X).std() < 0.25


def test_early_stopping_keeps_groups_whole():
    groups = np.arange(400) // 10
    rows, y = X[groups], np.random.default_rng(1).normal(size=40)[groups]
    leaking, honest = (boost().fit(rows, y, groups=given) for given in (None, groups))
    assert leaking.loss_curve_.min() < 0.5 * y.std() < 0.8 * y.std() < honest.loss_curve_.min()


def test_intervals_come_from_the_rows_that_a_splitter_holds_out():
    model = boost(cv=TimeSeriesSplit(3)).fit(X[:300], VALUES[:300])
    lower, upper = model.predict_interval(X[300:], 0.8)
    assert 0.7 < np.mean((lower < VALUES[300:]) & (VALUES[300:] < upper)) < 1


def test_ctrl_c_stops_the_rounds_and_leaves_no_model():
    model = boost(max_iter=10**9, n_iter_no_change=10**9)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        model.fit(X, VALUES)
    signal.signal(signal.SIGINT, before)
    assert vars(model) == model.get_params(deep=False)
    assert model.set_params(max_iter=40).fit(X, VALUES).score(X, VALUES) > 0.8


def test_max_clusters_bounds_every_round():
    assert boost(max_clusters=3).fit(X, VALUES).explain(X).clusters.max() == 2


@pytest.mark.parametrize(
    "parameters",
    [
        {"learning_rate": 0},
        {"max_iter": 0},
        {"n_iter_no_change": 1.5},
        {"max_clusters": 10**9},
        {"regularization": 0},
        {"divergences": [Divergence(np.exp, np.exp)]},
        {"clip": "no"},
        {"cv": LeaveOneOut()},
    ],
    ids=lambda parameters: next(iter(parameters)),
)
def test_a_bad_parameter_is_named_and_leaves_no_model(parameters):
    model = boost(**parameters)
    with pytest.raises(ValueError, match=next(iter(parameters))):
        model.fit(X, VALUES)
    assert vars(model) == model.get_params(deep=False)
