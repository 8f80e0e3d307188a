"""What the ensemble does for its experts: one table, a time limit, and no work for the silent."""

import time

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

from consensio import ConsensusRegressor, KFCRegressor, default_experts
from consensio._data import dataset
from consensio._data.encoding import RawTable
from consensio._model.encoder import Encoder
from consensio._model.scaling import Scaling
from consensio.combiners import WeightedMean

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(200, 3)), columns=list("abc"))
Y = X.a + np.abs(X.b) + random.normal(0, 0.3, 200)


class Contrary(RegressorMixin, BaseEstimator):
    questions = 0

    def fit(self, X, y):
        return self

    def predict(self, X):
        Contrary.questions += 1
        return -X.a.to_numpy()


class Noise(RegressorMixin, BaseEstimator):
    def __init__(self, seed):
        self.seed = seed

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.sin(1000 * self.seed * X.c.to_numpy())


def test_a_mixed_pool_reads_and_ranks_the_table_once(monkeypatch):
    calls = []
    for owner, name in (
        (RawTable, "read"),
        (Encoder, "transform"),
        (dataset, "rank_table"),
    ):
        function = getattr(owner, name)
        monkeypatch.setattr(
            owner, name, lambda *a, f=function, n=name, **k: calls.append(n) or f(*a, **k)
        )
    experts = [*default_experts("regression"), ("kfc", KFCRegressor(n_draws=1)), ("ridge", Ridge())]
    model = ConsensusRegressor(experts, cv=3, random_state=0).fit(X, Y)
    assert calls == ["read", "rank_table"]
    model.predict_interval(X)
    assert calls[2:] == ["transform"]


def test_the_default_experts_share_one_ranking_of_a_batch(monkeypatch):
    model, calls, midranks = ConsensusRegressor(cv=2).fit(X, Y), [], Scaling.midranks
    monkeypatch.setattr(Scaling, "midranks", lambda *a: calls.append(1) or midranks(*a))
    assert model.transform(X).shape[1] == 6 and len(calls) == 1


def test_parameters_reach_the_default_pool():
    model = (
        ConsensusRegressor(cv=2).set_params(forest="drop", boosting__learning_rate=0.5).fit(X, Y)
    )
    assert model.expert_names_ == ["linear", "neighbors", "boosting", "kernel", "kfc_boost"]
    assert model.named_estimators_.boosting.learning_rate == 0.5
    assert dict(default_experts("regression"))["boosting"].learning_rate != 0.5


def test_an_expert_with_no_say_is_not_asked_and_can_be_pruned():
    experts = [("contrary", Contrary()), ("ridge", Ridge())]
    model = ConsensusRegressor(experts, combiner=WeightedMean(positive=True)).fit(X, Y)
    before, pruned = Contrary.questions, model.prune()
    np.testing.assert_array_equal(pruned.predict(X), model.predict(X))
    np.testing.assert_array_equal(pruned.predict_interval(X), model.predict_interval(X))
    assert Contrary.questions == before
    assert pruned.summary().expert == ["ridge", "plain mean"]
    np.testing.assert_array_equal(model.transform(X), np.column_stack([-X.a, pruned.transform(X)]))


def test_a_pruned_model_explains_a_raw_table_as_the_whole_one_does():
    raw = X.assign(side=np.where(X.a > 0, "left", "right"), colour=np.resize(list("rgb"), len(X)))
    model = ConsensusRegressor(combiner="mixcobra", cv=2, random_state=0).fit(raw, Y)
    whole, pruned = (one.explain(raw[:2].to_dict("records")) for one in (model, model.prune()))
    np.testing.assert_array_equal(pruned.contributions, whole.contributions)


def test_the_held_out_loss_does_not_flatter_the_combiner():
    experts = [(f"noise {seed}", Noise(seed)) for seed in range(1, 41)]
    model = ConsensusRegressor(experts, combiner="weighted_mean", cv=2, random_state=0).fit(X, Y)
    assert (
        np.sqrt(np.mean((model.predict(X) - Y) ** 2))
        < 0.95 * Y.std()
        < Y.std()
        < model.held_out_loss_
    )


def test_the_held_out_loss_of_the_plain_mean_is_the_summarys():
    model = ConsensusRegressor([("ridge", Ridge()), ("mean", DummyRegressor())], combiner="mean")
    summary = model.fit(X, Y).summary()
    assert model.held_out_loss_ == pytest.approx(summary.loss[-1])
    assert list(summary)[-1] == "seconds"
    assert summary.seconds[-1] == pytest.approx(summary.seconds[:-1].sum())


def test_past_the_time_limit_an_expert_keeps_the_splits_that_it_has(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    class Slow(Ridge):
        def fit(self, X, y):
            clock[0] += 10
            return super().fit(X, y)

    model = ConsensusRegressor([("slow", Slow())], combiner="mean", time_limit=18).fit(X, Y)
    assert clock[0] == 20
    assert len(model.named_estimators_.slow) == 2
    assert len(model.held_out_rows_) == 80
    assert model.score(X, Y) > 0.5
