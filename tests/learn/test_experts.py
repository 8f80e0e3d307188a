"""What every expert of the default pool promises."""

import pickle
import pickletools
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance
from sklearn.metrics import root_mean_squared_error as rmse
from threadpoolctl import threadpool_limits

from consensio._core.threads import workers
from consensio._data.budget import Budget
from consensio._estimators import experts
from consensio._estimators.consensus import default_experts
from consensio._objective.losses import Pinball, Tweedie
from tests.fitting import out_of_fold, prepared

NAMES = ["Linear", "Neighbors", "Forest", "Boosting"]
QUICK = {"Forest": {"n_estimators": 16}, "Boosting": {"max_iter": 40, "learning_rate": 0.3}}
X, Y = make_friedman1(900, n_features=6, noise=0.5, random_state=0)
OLD, NEW = slice(500), slice(500, None)
each_expert = pytest.mark.parametrize("name", NAMES)


def new(name, task="Regressor", **parameters):
    return getattr(experts, name + task)(random_state=0, **QUICK.get(name, {}) | parameters)


@pytest.mark.parametrize(("name", "most"), [*zip(NAMES, [2.7, 2.4, 2.3, 1.6], strict=True)])
def test_held_out_errors_foretell_new_ones_whatever_the_units(name, most):
    model, moved = new(name), X * np.logspace(-100, 100, 6)
    own = out_of_fold(model, moved[OLD], 1e-80 * Y[OLD]) * 1e80
    error = rmse(Y[NEW], model.predict(moved[NEW]) * 1e80)
    assert error < most
    assert 0.9 < rmse(Y[OLD], own) / error < 1.35


@pytest.mark.slow
@pytest.mark.parametrize(("name", "most"), [*zip(NAMES, [0.2, 0.5, 0.7, 0.25], strict=True)])
def test_several_classes(name, most):
    images, digits = load_digits(n_class=5, return_X_y=True)
    labels = np.array(list("abcde"))[digits]
    model = new(name, "Classifier").fit(images[::3], labels[::3])
    assert log_loss(labels[1::3], model.predict_proba(images[1::3])) < most


@each_expert
def test_nothing_is_learned_from_noise_or_from_a_rows_own_group(name):
    random = np.random.default_rng(0)
    groups = np.arange(400) // 2
    near_copies = random.normal(size=(200, 100))[groups] + random.normal(0, 0.01, (400, 100))
    y = random.normal(size=200)[groups]
    assert rmse(y, out_of_fold(new(name), near_copies, y, groups=groups)) > 0.97 * y.std()


@each_expert
def test_weights_say_which_rows_to_believe(name):
    wrong = np.arange(500) % 3 == 0
    weights = np.where(wrong, 1e-4, 1)
    weights[::6] = 0
    model = new(name)
    own = out_of_fold(model, X[OLD], Y[OLD] + 20 * wrong, weights)
    assert_array_equal(np.isnan(own), weights == 0)
    # Without weights the bias is 6.7.
    assert abs(np.mean(model.predict(X[NEW]) - Y[NEW])) < 1


@pytest.mark.slow
@each_expert
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
def test_bits_depend_on_neither_threads_nor_batch_nor_saving(name, task, capfd):
    y = Y if task == "Regressor" else np.digitize(Y, [12, 17])
    method = "predict" if task == "Regressor" else "predict_proba"
    with threadpool_limits(1, "consensio"):
        alone = new(name, task).fit(X[:200], y[:200])
    with threadpool_limits(3, "consensio"):
        saved = pickle.dumps(new(name, task).fit(X[:200], y[:200]))
    rows = [getattr(pickle.loads(saved), method)(row[None])[0] for row in X[-5:]]
    assert_array_equal(getattr(alone, method)(X)[-5:], rows)
    names = [text for _, text, _ in pickletools.genops(saved) if isinstance(text, str)]
    assert not [text for text in names if text.startswith(("sklearn.", "lightgbm"))]
    assert capfd.readouterr() == ("", "")


@each_expert
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
def test_constant_columns_give_the_mean(name, task):
    y = np.arange(40) % 4 == 0
    model = new(name, task).fit(np.ones((40, 2)), y)
    predicted = model.predict([[1, 5]]) if task == "Regressor" else model.predict_proba([[1, 5]])
    assert_allclose(predicted.ravel()[-1], 0.25, atol=0.02)


@each_expert
def test_a_passed_deadline_still_gives_a_model_and_held_out_predictions(name):
    model = new(name, "Classifier")
    own = out_of_fold(model, X[OLD], Y[OLD] > 14, budget=Budget(0.0))
    assert np.isfinite(own).all()
    assert model.score(X[NEW], Y[NEW] > 14) > 0.7


@each_expert
def test_counts_get_positive_means(name):
    counts = np.random.default_rng(0).poisson(np.exp(4 * X[:, 3] - 3))
    model = new(name)
    out_of_fold(model, X[OLD], counts[OLD], objective=Tweedie(1.0))
    peer = PoissonRegressor(alpha=1e-4).fit(X[OLD], counts[OLD])
    ours, best = (mean_poisson_deviance(counts[NEW], m.predict(X[NEW])) for m in (model, peer))
    assert ours < (1.05 if name == "Linear" else 1.4) * best


@pytest.mark.parametrize("name", ["Linear", "Boosting"])
def test_a_quantile_is_fitted_as_well_as_by_scikit_learn(name):
    y = 5 * X[:, 0] + np.random.default_rng(0).exponential(0.2 + 3 * X[:, 1])
    model = new(name)
    out_of_fold(model, X[OLD], y[OLD], objective=Pinball(0.9))
    peer = HistGradientBoostingRegressor(loss="quantile", quantile=0.9, max_iter=40)
    answers = model.predict(X[NEW]), peer.fit(X[OLD], y[OLD]).predict(X[NEW])
    ours, theirs = (mean_pinball_loss(y[NEW], each, alpha=0.9) for each in answers)
    assert ours < 1.02 * theirs
    assert 0.85 < np.mean(y[NEW] < answers[0]) < 0.95


@pytest.mark.parametrize("name", ["Linear", "Forest", "Boosting"])
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
def test_monotonic_constraints_hold_even_against_the_data(name, task):
    model, y = new(name, task), Y if task == "Regressor" else Y > 14
    model.set_params(monotonic_cst=[0, 0, 1, 1, -1, 0]).fit(X[OLD], y[OLD])
    predict = model.predict if task == "Regressor" else lambda rows: model.predict_proba(rows)[:, 1]
    for column, sign in (2, 1), (3, 1), (4, -1):
        moved = X[NEW] + 0.2 * np.eye(6)[column]
        assert (sign * (predict(moved) - predict(X[NEW])) >= 0).all()
    assert np.corrcoef(predict(X[NEW]), y[NEW])[0, 1] > 0.6


def test_boosting_learns_what_a_gap_means():
    gappy = np.where((X > 0.8) & (np.arange(6) == 3), np.nan, X)
    model = new("Boosting").fit(gappy[OLD], Y[OLD])
    assert np.isnan(model._model.predictor.inputs(model._model.read(gappy))).any()
    assert rmse(Y[NEW], model.predict(gappy[NEW])) < 1.7


@each_expert
def test_a_large_table_is_sampled_but_its_sample_is_held_out(name, monkeypatch):
    monkeypatch.setattr("consensio._data.dataset.SAMPLE_ROWS", 300)
    model = new(name)
    own = out_of_fold(model, X, Y, budget=Budget(0.0))
    assert_array_equal(np.flatnonzero(np.isfinite(own)), prepared(model, X, Y)[0].table.sample)


def test_linear_models_are_the_means_of_scikit_learns_on_each_fold():
    for task, y in ("Regressor", Y), ("Classifier", Y > 14):
        model = new("Linear", task, alpha=30.0)
        own = out_of_fold(model, X, y)
        features = model._model.predictor.scaling.standardize(X)
        peer = Ridge(30) if task == "Regressor" else LogisticRegression(C=1 / (30 * y.var()))
        for train, test in prepared(model, X, y)[1].splits:
            peer.fit(features[train], y[train])
            expected = getattr(peer, "predict_proba", peer.predict)(features[test])
            assert_allclose(own[test], expected, atol=0.01)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("Linear", {"alpha": 0}),
        ("Neighbors", {"max_features": 0}),
        ("Forest", {"n_estimators": 1}),
        ("Boosting", {"learning_rate": -1}),
        ("Boosting", {"max_leaf_nodes": 10**6}),
    ],
)
def test_a_bad_parameter_is_named(name, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        new(name, **parameters).fit(X[:30], Y[:30])


def test_an_interrupt_does_not_wait_for_running_tasks():
    release = threading.Event()
    with threadpool_limits(1, "consensio"), pytest.raises(KeyboardInterrupt), workers() as executor:
        running, queued = executor.submit(release.wait, 30), executor.submit(int)
        raise KeyboardInterrupt
    assert queued.cancelled()
    assert running.cancelled() or not running.done()
    release.set()


def test_boosted_trees_read_indicators_as_they_were_grown():
    random = np.random.default_rng(0)
    levels = random.integers(6, size=(600, 2))
    X = np.array(list("abcdef"), object)[levels]
    y = random.normal(size=6)[levels].prod(axis=1)
    model = dict(default_experts("regression"))["boosting"].set_params(random_state=0).fit(X, y)
    assert np.abs(model.predict(X) - y).mean() < 0.02 * y.std()
