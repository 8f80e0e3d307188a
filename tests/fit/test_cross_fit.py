"""What the combiner's cross-fit may survive, and what it must report."""

import numpy as np
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import MinMaxScaler

from consensio import ConsensusRegressor, KFCRegressor, combiners
from consensio.combiners import Cobra, MixCobra, Stacking

N = 60
X = np.random.default_rng(0).normal(size=(N, 2))
y = X[:, 0] + np.random.default_rng(1).normal(0, 0.3, N)


@pytest.fixture(params=["consensus", "kfc"])
def ensemble(request):
    if request.param == "kfc":
        return lambda combiner: KFCRegressor(combiner=combiner, n_clusters=2, n_draws=1)
    return lambda combiner: ConsensusRegressor([("ridge", Ridge())], combiner=combiner)


class FailsOnParts(BaseEstimator):
    def __init__(self, error):
        self.error = error

    def fit(self, predictions, y, **_):
        if len(y) < N:
            raise self.error("a fault")
        return self

    def predict(self, predictions, inputs=None):
        return predictions.mean(axis=1)


@pytest.mark.parametrize("error", [ValueError, IndexError, np.linalg.LinAlgError])
def test_a_bug_in_the_cross_fit_is_raised(ensemble, error):
    with pytest.raises(error, match="a fault"):
        ensemble(FailsOnParts(error)).fit(X, y)


def test_so_is_a_bug_in_a_final_estimator(ensemble):
    with pytest.raises(IndexError, match="a fault"):
        ensemble(Stacking(FailsOnParts(IndexError))).fit(X, y)


def test_a_combiner_may_say_that_the_rows_are_too_few(ensemble):
    model = ensemble(FailsOnParts(combiners.TooFewRowsError)).fit(X, y)
    assert np.isnan(model.held_out_loss_) and model.score(X, y) > 0.5


def test_a_final_estimator_that_refuses_a_part_gives_a_warning(ensemble):
    with pytest.warns(UserWarning, match="n_neighbors.*held_out_loss_ is NaN"):
        model = ensemble(Stacking(KNeighborsRegressor(50))).fit(X, y)
    assert np.isnan(model.held_out_loss_) and np.isfinite(model.predict_interval(X)).all()


@pytest.mark.parametrize(
    "combiner",
    [
        Cobra(cv=list(KFold(3).split(X))),
        MixCobra(cv=PredefinedSplit(np.arange(N) % 3)),
        Stacking(RidgeCV(cv=list(KFold(3).split(X)))),
    ],
)
def test_a_combiner_whose_splits_number_the_rows_is_cross_fitted_too(ensemble, combiner):
    assert 0.2 < ensemble(combiner).fit(X, y).held_out_loss_ < 0.6


@pytest.mark.parametrize(("cv", "n_groups"), [(None, 2), (GroupKFold(3), 3)])
def test_too_few_groups_for_a_part_are_no_error(ensemble, cv, n_groups):
    model = ensemble(Cobra(cv=cv)).fit(X, y, groups=np.arange(N) % n_groups)
    assert np.isnan(model.held_out_loss_) and model.score(X, y) > 0.5


def test_a_domain_that_suits_all_the_rows_suits_their_parts():
    model = KFCRegressor(divergences="gkl", domain=MinMaxScaler((0.01, 1)), random_state=0)
    assert 0.2 < model.fit(X, y).held_out_loss_ < 0.6
