import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import LeaveOneOut, TimeSeriesSplit

from consensio import Divergence, KFCBoostRegressor
from consensio._objective.losses import (
    Huber,
    LogLoss,
    Pinball,
    SquaredError,
    Tweedie,
    regression_loss,
)
from tests.fitting import out_of_fold
from tests.kfc.problems import VALUES, WEIGHTS, X, boost, target
from tests.reference import clusterwise as reference


@pytest.mark.parametrize(
    ("loss", "n_folds"),
    [
        *((SquaredError(), n_folds) for n_folds in (3, 11)),
        *((loss, 3) for loss in (LogLoss(2), LogLoss(3), Pinball(0.8), Huber())),
        *((Tweedie(power), 3) for power in (1.0, 1.3, 2.0)),
    ],
    ids=str,
)
def test_the_rounds_match_the_twin(loss, n_folds, monkeypatch):
    monkeypatch.setattr(Huber, "scaled_to", lambda *_: loss)
    y = np.exp(VALUES) if isinstance(loss, Tweedie) else target(loss.n_classes)
    learns = np.arange(400) % n_folds != np.arange(n_folds)[:, None]
    cv = [(np.flatnonzero(rows), np.flatnonzero(~rows)) for rows in learns]
    model = boost(loss.n_classes, max_iter=6, cv=cv)
    if not loss.n_classes:
        names = {SquaredError: "squared_error", Pinball: "quantile", Huber: "huber"}
        name = names.get(type(loss), "tweedie")
        model.set_params(loss=name, quantile=0.8, power=getattr(loss, "power", 1.5))
    rounds = model.fit(X, y, WEIGHTS)._rounds
    features = rounds.scaling.standardize(X).astype(np.float32)
    drawn = [
        (np.c_[np.ones(400), features[:, read[4:]]], labels)
        for read, labels in zip(rounds.stages.features, model.explain(X).clusters.T, strict=True)
    ]
    standard = y if loss.n_classes else rounds.target.to_scores(y)
    weights = WEIGHTS / WEIGHTS.mean()
    scores, losses = reference.boost(
        drawn, standard, weights, learns, loss, learning_rate=0.3, penalty=2
    )
    np.testing.assert_allclose(rounds.scores(model._model.read(X)), scores, atol=1e-9)
    losses = np.sqrt(losses) if loss == SquaredError() else losses
    curve = model.loss_curve_[: len(losses)]
    np.testing.assert_allclose(curve / curve[0], losses / losses[0], rtol=1e-9)


@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "quantile", "poisson", "gamma"]
)
def test_the_curve_is_in_the_metrics_unit_and_explanations_add_up(loss):
    y = 50 * np.exp(VALUES)
    model = boost(loss=loss, quantile=0.8, max_iter=10, clip=False)
    held_out = out_of_fold(model, X, y)
    expected = regression_loss(loss, 0.8).summary(y, held_out)
    assert model.loss_curve_.min() == pytest.approx(expected)
    why = model.explain(X)
    np.testing.assert_allclose(why.baseline + why.contributions.sum(axis=1), model.predict(X))


def test_a_time_series_is_learned_to_its_end():
    y = VALUES + 10 * (np.arange(400) > 350)
    rows = np.c_[X, np.arange(400)]
    model = boost(cv=TimeSeriesSplit(5), max_iter=200).fit(rows, y)
    assert np.mean(y[360:] - model.predict(rows[360:])) < 1


@pytest.mark.filterwarnings("ignore:fit took")
def test_a_time_limit_ends_the_rounds_with_a_model():
    model = boost(max_iter=10**9, n_iter_no_change=10**9, time_limit=0.3).fit(X, VALUES)
    assert model.n_iter_ == 1 + model.loss_curve_[1:].argmin()
    assert model.loss_curve_.min() < model.loss_curve_[0]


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
    rows = rows + np.random.default_rng(2).normal(0, 1e-2, rows.shape)
    leaking, honest = (boost().fit(rows, y, groups=given) for given in (None, groups))
    assert leaking.loss_curve_.min() < 0.5 * y.std() < 0.8 * y.std() < honest.loss_curve_.min()


def test_intervals_come_from_the_rows_that_a_splitter_holds_out():
    model = boost(cv=TimeSeriesSplit(3)).fit(X[:300], VALUES[:300])
    lower, upper = model.predict_interval(X[300:], 0.8)
    assert 0.7 < np.mean((lower < VALUES[300:]) & (VALUES[300:] < upper)) < 1


def test_ctrl_c_stops_the_rounds_and_leaves_no_model(press_ctrl_c):
    model = boost(max_iter=10**9, n_iter_no_change=10**9)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        model.fit(X, VALUES)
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
        {"loss": "hinge"},
        {"loss": "poisson"},
        {"time_limit": 0},
        {"cv": LeaveOneOut()},
    ],
    ids=lambda parameters: next(iter(parameters)),
)
def test_a_bad_parameter_is_named_and_leaves_no_model(parameters):
    model = boost(**parameters)
    with pytest.raises(ValueError, match=next(iter(parameters))):
        model.fit(X, VALUES)
    assert vars(model) == model.get_params(deep=False)
