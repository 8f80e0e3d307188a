import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.tree import DecisionTreeClassifier

import consensio
from consensio import ConsensusClassifier, ConsensusRegressor, default_experts
from consensio._fit import examples as _examples
from tests.io import models

pytestmark = pytest.mark.filterwarnings("ignore::consensio.TableWarning")

random = np.random.default_rng(0)
X = random.uniform(-1, 1, (400, 7))
Y = 3 * X[:, 0] + 2 * X[:, 1] ** 2 + 2 * X[:, 2] * X[:, 3] * (X[:, 0] > 0)


class Known(RegressorMixin, BaseEstimator):
    def __init__(self, function):
        self.function = function

    def fit(self, X, y):
        return self

    def predict(self, X):
        return self.function(X)


def known(function, X):
    model = ConsensusRegressor([("known", Known(function))], combiner="mean", random_state=0)
    return model.fit(X, function(X))


def brute_force(score, row, background):
    """Shapley's formula over every coalition of the columns of one array."""
    n = len(row)
    coalitions = list(itertools.product([False, True], repeat=n))
    mixed = np.concatenate([np.where(own, row, background) for own in coalitions])
    worth = dict(zip(coalitions, score(mixed).reshape(2**n, -1).mean(axis=1), strict=True))
    values = np.zeros(n)
    for own, column in itertools.product(coalitions, range(n)):
        if not own[column]:
            gain = worth[(*own[:column], True, *own[column + 1 :])] - worth[own]
            values[column] += gain / (n * math.comb(n - 1, sum(own)))
    return values


def log_odds(model):
    return lambda rows: np.diff(np.log(model.predict_proba(rows)))[:, 0]


@pytest.mark.parametrize(
    ("function", "n_columns"),
    [
        (lambda X: np.exp(X[:, 0] * X[:, 1]) * np.maximum(X[:, 2], X[:, 3]), 5),
        (lambda X: np.sin(3 * X[:, 0]) * X[:, 1] + X[:, 2] * X[:, 5] ** 2 + X[:, 3], 7),
    ],
    ids=["anything of few columns", "pairs of many"],
)
def test_these_are_exact(function, n_columns):
    background, rows = X[:20, :n_columns], X[20:23, :n_columns]
    found = known(function, background).explain(rows)
    expected = [brute_force(function, row, background) for row in rows]
    np.testing.assert_allclose(found.contributions, expected, atol=1e-12)
    assert found.baseline == pytest.approx(function(background).mean())
    assert not found.contributions[:, 4].any()


def test_a_stack_of_linear_and_tree_experts_is_exact():
    experts = [
        pair for pair in default_experts("regression") if pair[0] in "linear forest boosting"
    ]
    model = ConsensusRegressor(experts, combiner="mean", random_state=0)
    model.set_params(boosting__max_iter=20).fit(X, Y)
    rows, background = X[:3] / 2, model._model.examples.background.values
    expected = [brute_force(model.predict, row, background) for row in rows]
    np.testing.assert_allclose(model.explain(rows).contributions, expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("classify", [False, True])
def test_the_default_model_is_near_brute_force_and_finds_what_matters(classify):
    model = (ConsensusClassifier if classify else ConsensusRegressor)(cv=2, random_state=0)
    model.fit(X, Y > 0.5 if classify else Y)
    score, rows = log_odds(model) if classify else model.predict, X[:3] * 0.9
    found = model.explain(rows)
    expected = np.array(
        [brute_force(score, r, model._model.examples.background.values) for r in rows]
    )
    assert np.linalg.norm(found.contributions - expected) < 0.06 * np.linalg.norm(expected)
    np.testing.assert_allclose(found.baseline + found.contributions.sum(axis=1), score(rows))
    np.testing.assert_array_equal(model.explain(rows[2:]).contributions, found.contributions[2:])
    np.testing.assert_allclose(model.prune().explain(rows).contributions, found.contributions)
    importances = model.feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances.argmax() == 0 and importances[4:].max() < importances[:4].min()


def test_additive_effects_are_measured_from_the_training_mean():
    table = np.random.default_rng(1).normal(size=(3000, 10))

    def effects(X):
        return np.column_stack([2 * X[:, 0], X[:, 1] ** 2, np.tanh(2 * X[:, 2])])

    found = known(lambda X: effects(X).sum(axis=1), table).explain(table[:20]).contributions
    expected = effects(table[:20]) - effects(table).mean(axis=0)
    assert (np.abs(found[:, :3] - expected) < 0.12 * effects(table).std(axis=0)).all()


def test_a_pair_of_categories_is_looked_up_anew_for_each_mixture(monkeypatch):
    table, kept = models.SALES, []
    match = _examples._match_means
    monkeypatch.setattr(_examples, "_match_means", lambda *a: kept.append(match(*a)) or kept[0])
    model = dict(default_experts("regression"))["linear"].fit(table, models.SOLD)
    assert np.ptp(model._model.encoder.sources, axis=1).any()
    rows = _examples._systematic_sample(models.SOLD, np.ones(len(table)), 512)[kept[0]]

    def score(mixed):
        return model.predict(pd.DataFrame(mixed, columns=table.columns))

    expected = brute_force(score, table.to_numpy()[0], table.to_numpy()[rows])
    np.testing.assert_allclose(model.explain(table[:1]).contributions[0], expected, atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        consensio.KFCKernelClassifier(),
        consensio.KFCBoostClassifier(max_iter=5),
        consensio.KFCClassifier(n_draws=1, n_clusters=2, combiner="mixcobra"),
        ConsensusClassifier(default_experts("classification")[2:3], combiner="cf"),
    ],
    ids=lambda model: type(model).__name__,
)
def test_three_classes_of_an_untidy_table_add_up(model):
    rows = models.first_rows(models.RAW)
    found = model.set_params(random_state=0).fit(models.RAW, models.LABELS).explain(rows)
    odds = np.exp(found.baseline + found.contributions.sum(axis=1))
    np.testing.assert_allclose(odds / odds.sum(axis=1)[:, None], model.predict_proba(rows), 0, 1e-5)
    assert found.columns == list(models.RAW.columns)
    assert model.feature_importances_[-1] == 0 < model.feature_importances_[0]
    as_dicts = model.explain(rows.to_dict("records"))
    np.testing.assert_allclose(as_dicts.contributions, found.contributions, atol=1e-9)


FRAME = pd.DataFrame(
    {
        "kind": pd.Categorical(np.where(X[:, 0] > 0, "b", "a"), ["z", "b", "a"], ordered=True),
        "count": pd.Series(np.arange(400), dtype="Int64").where(X[:, 1] < 0.5),
        "name": pd.Series(np.where(X[:, 2] > 0, "x", None)),
        "when": pd.date_range("2020", periods=400, tz="Asia/Tokyo"),
        "flag": X[:, 3] > 0,
    }
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "table",
    [FRAME, pl.from_pandas(FRAME), FRAME.to_dict("records")],
    ids=["pandas", "polars", "dicts"],
)
def test_the_users_expert_gets_the_types_that_it_was_fitted_on(table):
    def function(rows):
        assert type(rows) is type(table)
        if isinstance(rows, list):
            return np.array([2.0 * row["flag"] + (row["kind"] == "a") for row in rows])
        assert list(rows.dtypes) == list(table.dtypes)
        return 2.0 * rows["flag"].to_numpy() + (rows["kind"] == "a").to_numpy()

    model = known(function, table)
    found = model.explain(table[:5])
    np.testing.assert_allclose(
        found.baseline + found.contributions.sum(1), function(table[:5]), atol=1e-12
    )
    np.testing.assert_allclose(model.feature_importances_, [1 / 3, 0, 0, 0, 2 / 3], atol=0.02)


def test_rows_of_no_weight_are_not_in_the_background():
    model = dict(default_experts("regression"))["linear"].fit(X, Y, X[:, 0] > 0)
    assert model.explain(X[:1]).baseline == pytest.approx(Y[X[:, 0] > 0].mean(), abs=0.15)


def test_certain_answers_give_finite_contributions():
    model = ConsensusClassifier([("tree", DecisionTreeClassifier())], combiner="mean")
    assert np.isfinite(model.fit(X, Y > 0).explain(X[:2]).contributions).all()


def test_a_model_without_a_background_says_so():
    model = ConsensusRegressor([("ridge", Ridge())], combiner="mean")
    with pytest.raises(NotFittedError, match="must be fitted again"):
        model.fit(sparse.csr_array(X), Y).explain(sparse.csr_array(X))
    assert not hasattr(model, "feature_importances_")
    assert not hasattr(ConsensusRegressor(), "feature_importances_")
