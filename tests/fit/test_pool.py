"""The default experts, on small real and simulated tables."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, make_friedman1
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error

from consensio import ConsensusClassifier, ConsensusRegressor


@pytest.mark.slow
def test_it_beats_boosting_whatever_the_units():
    X, y = make_friedman1(1500, noise=1, random_state=0)
    boosting = HistGradientBoostingRegressor().fit(X[:500], y[:500]).predict(X[500:])
    moved = X * np.logspace(-40, 40, 10)
    model = ConsensusRegressor(cv=3, random_state=0).fit(moved[:500], 1e-6 * y[:500] + 5)
    ours = (model.predict(moved[500:]) - 5) * 1e6
    assert root_mean_squared_error(y[500:], ours) < 0.85 * root_mean_squared_error(
        y[500:], boosting
    )
    assert np.nanmax(model.summary().loss) < 0.7e-6 * y.std()


def test_its_probabilities_beat_boostings():
    X, y = load_breast_cancer(return_X_y=True)
    ours, boosting = (
        log_loss(y[1::2], model.fit(X[::2], y[::2]).predict_proba(X[1::2]))
        for model in (ConsensusClassifier(cv=3, random_state=0), HistGradientBoostingClassifier())
    )
    assert ours < 0.9 * boosting


@pytest.mark.slow
def test_a_trend_is_followed_into_a_heavy_tail_but_not_without_bound():
    errors = []
    for seed in range(2):
        random = np.random.default_rng(seed)
        X = random.lognormal(size=(400, 2))
        y = 3 * X[:, 0] + random.normal(size=400)
        model = ConsensusRegressor(cv=3, random_state=0).fit(X, y)
        beyond, wild = model.predict([[1.3 * X[:, 0].max(), 1], [1e12, 1]])
        errors.append(abs(beyond / (3.9 * X[:, 0].max()) - 1))
        assert wild < 2 * y.max()
    assert np.mean(errors) < 0.05
