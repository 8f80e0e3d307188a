"""KFCKernel as users and ensembles meet it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from sklearn.datasets import load_digits, make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse
from sklearn.utils import shuffle
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from consensio import KFCKernelClassifier, KFCKernelRegressor
from consensio._data.budget import Budget
from consensio._data.dataset import sample_rows
from consensio._learn import kfc_kernel
from consensio._objective.losses import AbsoluteError, Tweedie
from tests.fitting import out_of_fold


def as_expert(model, X, y, weights=None, groups=None, **changes):
    """The model, and its held-out predictions."""
    model = model(random_state=0)
    return model, out_of_fold(model, X, y, weights, groups, **changes)


@pytest.fixture(scope="module")
def friedman():
    X, y = make_friedman1(2500, noise=0.5, random_state=0)
    return X[:1500], y[:1500], X[1500:], y[1500:]


@pytest.fixture(scope="module")
def fitted(friedman):
    return as_expert(KFCKernelRegressor, *friedman[:2])


@pytest.mark.slow
def test_a_smooth_signal_is_learned_almost_to_the_noise(friedman, fitted):
    (X, y, X_test, y_test), (model, held_out) = friedman, fitted
    loss = rmse(y_test, model.predict(X_test))
    trees = HistGradientBoostingRegressor(random_state=0).fit(X, y)
    assert loss < 0.56
    assert loss < 0.6 * rmse(y_test, trees.predict(X_test))
    assert rmse(y, held_out) == pytest.approx(loss, rel=0.1)
    low, high = model.predict_interval(X_test)
    assert 0.86 < np.mean((low <= y_test) & (y_test <= high)) < 0.95


@pytest.mark.slow
def test_bits_depend_on_neither_threads_nor_batch_nor_pickling(friedman, fitted):
    X, y, X_test, _ = friedman
    with threadpool_limits(3):
        model, held_out = as_expert(KFCKernelRegressor, X, y)
    assert_array_equal(held_out, fitted[1])
    expected = fitted[0].predict(X_test)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X_test), expected)
    assert_array_equal([model.predict(row[None])[0] for row in X_test[:20]], expected[:20])


def test_a_passed_deadline_still_gives_a_model(friedman, fitted):
    X, y, X_test, y_test = friedman
    model, held_out = as_expert(KFCKernelRegressor, X, y, budget=Budget(0.0))
    assert np.diff(model._model.predictor.processes[0].bounds).max() == 200
    assert rmse(y, fitted[1]) < rmse(y, held_out) < 0.6 * y.std()
    assert rmse(y_test, model.predict(X_test)) < 0.6 * y.std()


def test_a_deadline_leaves_rows_out_but_not_those_that_the_combiner_needs():
    X, y = make_friedman1(30_000, noise=0.5, random_state=0)
    model, held_out = as_expert(KFCKernelRegressor, X, y, budget=Budget(0.0))
    rows = sample_rows(len(y))
    assert len(model._model.predictor.processes[0].points) == len(rows)
    assert rmse(y[rows], held_out[rows]) < 0.5 * y.std()


def test_two_classes_come_near_the_true_probabilities():
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 6))
    truth = special.expit(3 * X[:, 0] * X[:, 1] + 2 * (X[:, 2] > 0.5) - 2)
    y = random.random(3000) < truth
    model, held_out = as_expert(KFCKernelClassifier, X[:1000], y[:1000])
    assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 1.12 * log_loss(
        y[1000:], truth[1000:]
    )
    assert 0.97 < log_loss(y[:1000], held_out) / log_loss(y[:1000], truth[:1000]) < 1.2


@pytest.mark.slow
def test_ten_classes_beat_logistic_regression():
    X, y = shuffle(*load_digits(return_X_y=True), random_state=0)
    model = KFCKernelClassifier(random_state=0).fit(X[::4], y[::4])
    peer = LogisticRegression(C=10, max_iter=500).fit(X[::4] / 16, y[::4])
    loss = log_loss(y[1::4], model.predict_proba(X[1::4]))
    assert loss < 0.7 * log_loss(y[1::4], peer.predict_proba(X[1::4] / 16))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(40, 1), (80, 500)])
def test_noise_is_not_predicted_when_held_out(shape):
    random = np.random.default_rng(0)
    X, y = random.normal(size=shape), np.arange(shape[0]) % 2
    assert log_loss(y, as_expert(KFCKernelClassifier, X, y)[1]) > 0.66
    assert rmse(y, as_expert(KFCKernelRegressor, X, y)[1]) > 0.48


@pytest.mark.slow
def test_the_relevant_columns_of_a_wide_table_are_found():
    X = np.random.default_rng(0).normal(size=(500, 160))
    y = X[:, 150] + np.abs(X[:, 3])
    assert KFCKernelRegressor(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("n_groups", [4, 100])
def test_a_groups_own_level_is_not_predicted_when_held_out(n_groups, monkeypatch):
    # Each of four groups then fills whole cells.
    monkeypatch.setattr(kfc_kernel, "_CELL_SIZE", 80)
    monkeypatch.setattr(kfc_kernel, "_LEAST_CELL_SIZE", 80)
    random, groups = np.random.default_rng(0), np.arange(400) % n_groups
    X = random.normal(size=(n_groups, 3))[groups] + random.normal(0, 0.01, (400, 3))
    y = random.normal(size=n_groups)[groups]
    assert rmse(y, as_expert(KFCKernelRegressor, X, y, groups=groups)[1]) > 0.85 * y.std()
    assert rmse(y, as_expert(KFCKernelRegressor, X, y)[1]) < 0.3 * y.std()


@pytest.mark.slow
def test_a_metric_is_learned_from_two_groups(friedman):
    X, y = (part[:600] for part in friedman[:2])
    _, held_out = as_expert(KFCKernelRegressor, X, y, groups=np.arange(600) % 2)
    _, unlearned = as_expert(KFCKernelRegressor, X, y, budget=Budget(0.0))
    assert rmse(y, held_out) < 0.6 * rmse(y, unlearned)


@pytest.mark.slow
def test_repeated_rows_leave_together(friedman):
    X, y = (np.repeat(part[:120], 3, axis=0) for part in friedman[:2])
    model, held_out = as_expert(KFCKernelRegressor, X, y)
    assert rmse(y, held_out) > 0.8 * rmse(friedman[3], model.predict(friedman[2]))


@pytest.mark.slow
@pytest.mark.parametrize("weight", [0, 1e-6])
def test_light_rows_have_no_say(friedman, weight):
    X, y, X_test, y_test = (part[:400] for part in friedman)
    spoiled = np.arange(400) % 4 == 0
    model = KFCKernelRegressor(random_state=0).fit(
        X, y + 30 * spoiled, np.where(spoiled, weight, 1)
    )
    assert rmse(y_test, model.predict(X_test)) < 0.9


@pytest.mark.slow
def test_a_raw_frame():
    random = np.random.default_rng(0)
    size, shop = random.lognormal(size=700), random.integers(20, size=700)
    frame = pd.DataFrame({"size": size, "shop": [f"shop {number}" for number in shop]})
    frame.loc[::9, "size"] = np.nan
    y = np.log(frame["size"].fillna(20)) + shop % 3
    model = KFCKernelRegressor(random_state=0).fit(frame[:500], y[:500])
    assert model.score(frame[500:], y[500:]) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-150, 1e150])
def test_units_do_not_matter(friedman, unit):
    X, y, X_test, y_test = (part[:200] for part in friedman)
    model = KFCKernelRegressor(random_state=0).fit(X * unit, y * unit)
    assert rmse(y_test, model.predict(X_test * unit) / unit) < 1.0


def test_constant_inputs_and_targets():
    y = np.arange(50.0)
    model = KFCKernelRegressor(random_state=0)
    assert_allclose(model.fit(np.ones((50, 2)), y).predict([[1, 5]]), y.mean(), rtol=0.01)
    assert_allclose(model.fit(y[:, None], np.full(50, 7)).predict([[3], [1e9]]), 7)


@pytest.mark.slow
def test_an_ensembles_loss_is_respected():
    random = np.random.default_rng(0)
    X = random.normal(size=(300, 2))
    counts = random.poisson(np.exp(2 * X[:, 0] - 1))
    model, held_out = as_expert(KFCKernelRegressor, X, counts, objective=Tweedie(1.0))
    assert min(held_out.min(), model.predict(3 * X).min()) > 0
    y = X[:, 0] + 1e4 * (np.arange(300) % 50 == 0)
    _, held_out = as_expert(KFCKernelRegressor, X, y, objective=AbsoluteError())
    assert np.abs(held_out - X[:, 0]).mean() < 0.3


def test_the_progress_bar_counts_all_four_metrics_rows(friedman, capsys):
    KFCKernelRegressor(verbose=True).fit(friedman[0][:50], friedman[1][:50])
    assert "200/200" in capsys.readouterr().err


@pytest.mark.slow
@parametrize_with_checks(
    [KFCKernelRegressor(), KFCKernelClassifier()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "the halves and batches are random"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)
