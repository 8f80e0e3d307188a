"""Multiplying all weights by one number changes no answer."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier

import consensio
from consensio import ConsensusClassifier, ConsensusRegressor, KFCClassifier
from consensio._estimators import experts
from consensio.combiners.names import BY_NAME

N = 150
random = np.random.default_rng(0)
X = random.normal(size=(N, 3))
VALUES = X[:, 0] + np.sin(2 * X[:, 1]) + random.normal(0, 0.6, N)
WEIGHTS = random.uniform(0.2, 3, N) * (np.arange(N) % 17 > 0)
PAIRS = [(name, task) for name, kind in BY_NAME.items() for task in kind._tasks]


def assert_same_in_any_unit(answer):
    expected = answer(WEIGHTS)
    for factor in (1 / 600, 1e6):
        np.testing.assert_allclose(answer(factor * WEIGHTS), expected, atol=1e-5)


def check(model):
    def answer(weights):
        if is_classifier(model):
            return model.fit(X, VALUES > 0, weights).predict_proba(X)
        return model.fit(X, VALUES, weights).predict_quantiles(X)

    model.set_params(random_state=0)
    assert_same_in_any_unit(answer)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["Regressor", "Classifier"])
@pytest.mark.parametrize(
    "family", ["Linear", "Neighbors", "Forest", "Boosting", "KFC", "KFCBoost", "KFCKernel"]
)
def test_table_models(family, task):
    check(getattr(consensio if "KFC" in family else experts, family + task)())


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ConsensusRegressor, ConsensusClassifier])
@pytest.mark.parametrize("signs", [None, [1, 0, 0]])
def test_the_default_pool(kind, signs):
    check(kind(cv=2, monotonic_cst=signs))


def test_constraints_on_the_users_experts():
    tree = DecisionTreeClassifier(max_depth=1)
    check(ConsensusClassifier([("tree", tree)], monotonic_cst=[1, 0, 0]))


@pytest.mark.slow
def test_the_users_local_model():
    check(KFCClassifier(local_model=experts.LinearClassifier(), n_clusters=1, n_draws=1, cv=2))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "task"), PAIRS)
def test_combiners_in_an_ensemble(name, task):
    kind = "Regressor" if task == "regression" else "Classifier"
    pool = [(one, getattr(experts, one + kind)()) for one in ("Linear", "Neighbors")]
    check(getattr(consensio, "Consensus" + kind)(pool, combiner=name))


@pytest.mark.parametrize(("name", "task"), [pair for pair in PAIRS if pair[0] != "log_pool"])
def test_combiners_alone(name, task):
    combiner, guesses = BY_NAME[name](), VALUES[:, None] + X[::-1]
    if "random_state" in combiner.get_params():
        combiner.set_params(random_state=0)

    def answer(weights):
        if task == "regression":
            combiner.fit(guesses, VALUES, inputs=X, sample_weight=weights)
            return combiner.predict(guesses, inputs=X)
        chances = softmax(guesses[:, :, None] * [0, 1], axis=2)
        combiner.fit(chances, VALUES > 0, inputs=X, sample_weight=weights)
        return combiner.predict_proba(chances, inputs=X)

    assert_same_in_any_unit(answer)
