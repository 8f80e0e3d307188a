"""The rows that each step gets under a time limit. The clock moves only if a test moves it."""

import time

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from consensio import ConsensusClassifier, ConsensusRegressor, KFCBoostRegressor, default_experts
from consensio._data.encoding import RawTable
from consensio._fit import rows
from consensio._learn.kfc_boost import KFCBoostLearner
from consensio._learn.linear import LinearLearner

random = np.random.default_rng(0)
X = random.normal(size=(6000, 40))
Y = X[:, 0] + random.normal(0, 0.1, len(X))
LINEAR = default_experts("regression")[:1]


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


@pytest.mark.parametrize(
    "container", [np.asarray, np.ndarray.tolist, lambda X: pd.DataFrame(X, index=-np.arange(6000))]
)
def test_a_large_table_is_sampled_and_rows_keep_their_positions(container):
    weights = np.arange(len(X)) % 3
    model = ConsensusRegressor(LINEAR, combiner="cobra", time_limit=0.3, random_state=0)
    model.fit(container(X), Y, weights)
    assert len(model.held_out_rows_) == 750
    assert weights[model.held_out_rows_].all()
    rows, _ = model.neighbors(container(X))
    assert np.median(np.abs(Y[rows] - Y[:, None])) < 0.2
    assert model.score(container(X), Y) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("model", [ConsensusRegressor(LINEAR), KFCBoostRegressor(max_iter=3)])
def test_long_texts_are_sampled(model, monkeypatch):
    texts = [f"{'word ' * 200}{row}" for row in range(3000)]
    sizes, encode = [], rows.encode_columns
    monkeypatch.setattr(rows, "encode_columns", lambda *a: sizes.append(len(a[1])) or encode(*a))
    model.set_params(time_limit=1).fit(pd.DataFrame({"text": texts, "x": X[:3000, 0]}), Y[:3000])
    assert 500 <= sizes[0] < 1000


def test_a_limit_that_is_not_felt_changes_nothing():
    unlimited, limited = (
        ConsensusRegressor(LINEAR, combiner="mean", time_limit=limit, random_state=0).fit(X, Y)
        for limit in (None, 100)
    )
    assert len(limited.held_out_rows_) == len(X)
    assert_allclose(limited.predict(X), unlimited.predict(X))


@pytest.mark.parametrize("own", [{"estimators": [*LINEAR, ("own", Ridge())]}, {"cv": KFold(2)}])
def test_the_users_experts_and_splits_get_every_row(own):
    model = ConsensusRegressor(LINEAR, combiner="mean", time_limit=1).set_params(**own)
    assert len(model.fit(X, Y).held_out_rows_) == len(X)


def test_the_combiner_gets_the_rows_that_the_experts_leave_time_for(clock):
    class Slow(Ridge):
        def fit(self, X, y):
            clock[0] += 3.3
            return super().fit(X, y)

    model = ConsensusRegressor([("slow", Slow())], cv=2, time_limit=10).fit(X, Y)
    assert len(model.held_out_rows_) == pytest.approx(1100, abs=1)
    assert model.score(X, Y) > 0.98


@pytest.mark.parametrize("kind", [ConsensusRegressor, ConsensusClassifier, KFCBoostRegressor])
@pytest.mark.parametrize(("seconds", "n_warnings"), [(11, 0), (12, 1)])
def test_a_limit_below_the_reading_time_is_reported(
    kind, seconds, n_warnings, clock, monkeypatch, recwarn
):
    def slow_read(*arguments, read=RawTable.read, **options):
        clock[0] = seconds
        return read(*arguments, **options)

    monkeypatch.setattr(RawTable, "read", slow_read)
    model = kind(time_limit=10, random_state=0).fit(X[:200, :2], Y[:200] > 0)
    assert len(model.predict(X[:5, :2])) == 5
    expected = "fit took 12 s. time_limit=10 is below what reading the table"
    assert [str(one.message)[: len(expected)] for one in recwarn] == [expected] * n_warnings


def test_a_rare_class_survives_the_sampling():
    y = np.where(np.arange(len(X)) < 2, "rare", "common")
    model = ConsensusClassifier(time_limit=0.01, random_state=0).fit(X[:, :4], y)
    assert "rare" in y[model.held_out_rows_]
    assert 0 < model.predict_proba(X[:, :4])[:, 1].mean() < 0.02


@pytest.fixture
def deadlines(clock, monkeypatch):
    """Each expert's class and deadline, in the order of fitting. It takes all of its time."""
    found = []

    def recording(fit):
        def record(self, dataset, validation, budget):
            learned = fit(self, dataset, validation, budget)
            clock[0] = budget.moment
            found.append((type(self), clock[0]))
            return learned

        return record

    for learner in LinearLearner, KFCBoostLearner:
        monkeypatch.setattr(learner, "fit", recording(learner.fit))
    return found


def test_cheap_experts_come_first_and_all_leave_the_combiner_time(deadlines):
    experts = [("boost", KFCBoostRegressor(max_iter=3)), *LINEAR]
    ConsensusRegressor(experts, time_limit=10, random_state=0).fit(X[:2200, :2], Y[:2200])
    (first, early), (second, late) = deadlines
    assert (first, second) == (LinearLearner, KFCBoostLearner)
    assert early < late / 2
    assert late == pytest.approx(9.8, abs=0.01)


def test_an_expert_keeps_its_own_shorter_limit(deadlines):
    experts = [("boost", KFCBoostRegressor(max_iter=3, time_limit=2))]
    ConsensusRegressor(experts, time_limit=10, random_state=0).fit(X[:200, :2], Y[:200])
    assert deadlines == [(KFCBoostLearner, 2)]
