"""More effort averages more fits, and the result is still one model of six experts."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import make_friedman1
from threadpoolctl import threadpool_limits

from consensio import ConsensusClassifier, ConsensusRegressor, KFCBoostRegressor, default_experts
from consensio._data import budget
from consensio._model.kfc_boost import Rounds
from tests.io.models import as_file, from_file

X, y = make_friedman1(1200, n_features=6, noise=1, random_state=0)


def fitted(effort, seed=0, **parameters):
    model = ConsensusRegressor(effort=effort, cv=3, random_state=seed, **parameters)
    return model.fit(X[:200], y[:200])


@pytest.fixture(scope="module")
def thrice():
    return fitted(3)


@pytest.mark.slow
def test_the_experts_depend_less_on_the_seed(thrice):
    once, more = (
        (first.transform(X[200:]) - fitted(effort, seed=1).transform(X[200:])).std(axis=0)
        for first, effort in ((fitted(1), 1), (thrice, 3))
    )
    assert (more[2:] < 0.85 * once[2:]).all()


def test_there_is_one_entry_for_each_expert(thrice):
    names = [name for name, _ in default_experts("regression")]
    assert thrice.summary().expert == [*names, "plain mean"]
    by_name = [thrice.named_estimators_[name].predict(X[:5]) for name in names]
    np.testing.assert_array_equal(np.column_stack(by_name), thrice.transform(X[:5]))


def test_reasons_intervals_and_files_work(thrice):
    reasons, predicted = thrice.explain(X[:3]), thrice.predict(X[:3])
    np.testing.assert_allclose(reasons.baseline + reasons.contributions.sum(axis=1), predicted)
    lower, upper = thrice.predict_interval(X[200:])
    assert np.mean((lower <= y[200:]) & (y[200:] <= upper)) == pytest.approx(0.9, abs=0.06)
    np.testing.assert_array_equal(from_file(as_file(thrice)).predict(X[:3]), predicted)


@pytest.mark.slow
def test_the_bits_do_not_depend_on_the_threads(thrice):
    with threadpool_limits(1):
        np.testing.assert_array_equal(fitted(3).predict(X), thrice.predict(X))


def test_constraints_and_losses_hold():
    model = fitted(2, loss="poisson", monotonic_cst={0: -1})
    rows = np.tile(X[0], (30, 1))
    rows[:, 0] = np.linspace(0, 1, 30)
    assert (np.diff(model.predict(rows)) <= 1e-12).all()


def test_probabilities_sum_to_one():
    model = ConsensusClassifier(effort=2, cv=2, random_state=0).fit(X[:150], y[:150] // 10)
    np.testing.assert_allclose(model.transform(X[:9]).reshape(9, 6, -1).sum(axis=2), 1)


def test_merged_rounds_score_the_mean_of_their_parts():
    models = [KFCBoostRegressor(max_iter=9, random_state=seed).fit(X, y) for seed in (0, 1)]
    first = models[0]._model
    merged = replace(first, predictor=Rounds.mean([one._model.predictor for one in models]))
    expected = np.mean([model.predict(X) for model in models], axis=0)
    np.testing.assert_allclose(merged.predict(first.read(X)), expected, rtol=1e-5)


@pytest.mark.parametrize(("seconds", "expected"), [(1, 1), (9, 4), (100, 8)])
def test_turns_stop_when_the_next_would_be_late(monkeypatch, seconds, expected):
    now = [0.0]
    monkeypatch.setattr(budget.time, "monotonic", lambda: now[0])
    for _ in budget.Budget.after(seconds).turns(8):
        now[0] += 2
    assert now[0] == 2 * expected


@pytest.mark.parametrize("effort", [0, 1.5, "high", None, 101])
def test_a_bad_effort_is_refused(effort):
    with pytest.raises((TypeError, ValueError), match="effort"):
        fitted(effort)
