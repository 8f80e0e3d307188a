"""Leave-one-out predictions of rows with equal inputs must not give their targets away."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import log_loss

from consensio import ConsensusClassifier, ConsensusRegressor, KFCClassifier, KFCRegressor
from consensio._estimators.experts import LinearRegressor, NeighborsClassifier, NeighborsRegressor
from consensio._estimators.kfc import KFCKernelClassifier, KFCKernelRegressor

N = 400
KERNELS = ["cobra", "mixcobra", "local_stack"]


def table(levels, effect):
    """Columns of those numbers of levels, each row's mean, and a target with unit noise."""
    random = np.random.default_rng(0)
    X = random.integers(0, levels, (N + 2000, len(levels)))
    means = random.normal(size=levels)[tuple(X.T)]
    means = effect * (means - means.mean()) / means.std()
    return X.astype(float), means, means + random.normal(size=len(X))


def regressor(family, combiner):
    if family == "kfc":
        return KFCRegressor(combiner=combiner, n_draws=1, random_state=0)
    experts = [LinearRegressor(), NeighborsRegressor(), KFCKernelRegressor(), LinearRegression()]
    return ConsensusRegressor(
        list(zip("abcd", experts, strict=True)), combiner=combiner, random_state=0
    )


def assert_honest(model, X, y):
    lower, upper = model.predict_interval(X[N:])
    assert 0.85 < np.mean((lower <= y[N:]) & (y[N:] <= upper)) < 0.95
    assert model.held_out_loss_ == pytest.approx(1, abs=0.12)
    assert np.sqrt(np.mean((model.predict(X[N:]) - y[N:]) ** 2)) < 1.06


@pytest.mark.slow
@pytest.mark.parametrize("family", ["kfc", "consensus"])
@pytest.mark.parametrize("combiner", [*KERNELS, "weighted_mean"])
@pytest.mark.parametrize(("levels", "effect"), [([2], 0), ([2], 2), ([10], 0), ([2, 3], 2)])
def test_intervals_cover_and_the_levels_keep_their_effects(family, combiner, levels, effect):
    X, _, y = table(levels, effect)
    assert_honest(regressor(family, combiner).fit(X[:N], y[:N]), X, y)


@pytest.mark.parametrize("combiner", KERNELS)
def test_also_with_the_users_groups(combiner):
    X, _, y = table([2], 0)
    assert_honest(regressor("consensus", combiner).fit(X[:N], y[:N], groups=np.arange(N)), X, y)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["kfc", "consensus"])
@pytest.mark.parametrize("combiner", KERNELS)
def test_probabilities_are_calibrated(family, combiner):
    X, _, y = table([3], 0.5)
    experts = [("neighbors", NeighborsClassifier()), ("kernel", KFCKernelClassifier())]
    model = KFCClassifier(n_draws=1) if family == "kfc" else ConsensusClassifier(experts)
    model.set_params(combiner=combiner, random_state=0).fit(X[:N], y[:N] > 0)
    found = log_loss(y[N:] > 0, model.predict_proba(X[N:]))
    assert found < np.log(2) and model.held_out_loss_ == pytest.approx(found, rel=0.08)
