import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeRegressor

from consensio.combiners import CFEnsemble, LearnedConfidence
from tests.reference import factorization as reference
from tests.simulated import classifier_pool

PROBABILITIES, Y = classifier_pool(120, missing=0.1)
MATRIX = PROBABILITIES[:, :, 1]
PLAIN_ALS = {"n_components": 2, "aggregator": "mean", "max_iter": 3, "tol": 0}

CERTAINTY = np.abs(MATRIX - 0.5)
CALIBRATION = np.maximum(1 - np.nanmean((MATRIX - Y[:, None]) ** 2, axis=0), 0.1)
SPREAD = np.nanstd(MATRIX, axis=1, keepdims=True)
TRUE_CLASS = np.where(Y[:, None] == 1, MATRIX, 1 - MATRIX)


@pytest.mark.parametrize(
    ("confidence", "in_fit", "in_predict"),
    [
        ("uniform", 1.0, None),
        ("certainty", CERTAINTY, None),
        ("calibration", CALIBRATION, None),
        ("adaptive", 0.5 * CERTAINTY + 0.3 * CALIBRATION + 0.2 * (1 - SPREAD / SPREAD.max()), None),
        ("label_aware", TRUE_CLASS, CERTAINTY),
        (lambda probabilities: probabilities[:, :, 1] + 1, MATRIX + 1, None),
        (lambda probabilities: np.arange(1, 7), np.arange(1.0, 7), None),
    ],
)
def test_each_strategy_is_its_formula(confidence, in_fit, in_predict):
    loadings = reference.unsupervised_loadings(MATRIX, in_fit, 2, 0.01, n_sweeps=3)
    factors = reference.fold_in(
        MATRIX, in_fit if in_predict is None else in_predict, loadings, 0.01
    )
    model = CFEnsemble(confidence=confidence, **PLAIN_ALS).fit(MATRIX, Y)
    expected = (factors @ loadings.T).clip(0, 1)
    np.testing.assert_allclose(model.reconstruct(MATRIX), expected, atol=1e-9)


def test_learned_confidence_never_predicts_a_group_that_it_was_fitted_on():
    overlaps = []

    class Witness(RegressorMixin, BaseEstimator):
        def fit(self, X, y):
            self.groups_ = set(X[:, -1])
            return self

        def predict(self, X):
            overlaps.append(self.groups_ & set(X[:, -1]))
            return np.ones(len(X))

    groups = np.arange(120) // 10
    model = CFEnsemble(confidence=LearnedConfidence(Witness(), use_inputs=True), max_iter=1)
    model.fit(MATRIX, Y, inputs=groups[:, None], groups=groups)
    assert overlaps == [set()] * 3


def test_learned_confidence_finds_where_each_expert_is_right():
    random = np.random.default_rng(0)
    y, region = random.integers(2, size=(2, 1200))
    informed = (0.25 + 0.5 * y + random.normal(0, 0.1, 1200)).clip(0, 1)
    guesses = random.permutation(informed)
    matrix = np.where(region[:, None] == [0, 1], informed[:, None], guesses[:, None])
    inputs = pd.DataFrame({"region": np.array(["north", "south"])[region]})
    learned = LearnedConfidence(DecisionTreeRegressor(min_samples_leaf=20), use_inputs=True)
    losses = []
    for confidence in ("uniform", learned):
        model = CFEnsemble(n_components=1, confidence=confidence, random_state=0)
        model.fit(matrix[:800], y[:800], inputs=inputs[:800])
        losses.append(log_loss(y[800:], model.predict_proba(matrix[800:], inputs=inputs[800:])))
    assert losses[1] < 0.95 * losses[0]
    with pytest.raises(ValueError, match="Pass `inputs`"):
        model.predict(matrix)
