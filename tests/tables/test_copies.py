"""Repeated rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

from consensio import ConsensusRegressor, KFCBoostRegressor, KFCRegressor

random = np.random.default_rng(0)
X = random.normal(size=(2200, 4))
Y = X[:, 0] + random.normal(size=2200)
THRICE = random.permutation(np.tile(np.arange(200), 3))
NEAREST = [("nearest", KNeighborsRegressor(1))]


@pytest.mark.parametrize(
    "model",
    [
        KFCRegressor(n_draws=1),
        KFCBoostRegressor(),
        ConsensusRegressor(),
        ConsensusRegressor(NEAREST),
        ConsensusRegressor(NEAREST, combiner="cobra", cv=KFold(5)),
    ],
    ids=repr,
)
def test_intervals_cover_when_every_row_comes_three_times(model):
    model.set_params(random_state=0).fit(X[THRICE], Y[THRICE])
    lower, upper = model.predict_interval(X[200:])
    assert 0.84 < np.mean((lower <= Y[200:]) & (Y[200:] <= upper)) < 0.96


def test_copies_join_the_groups_that_they_are_in():
    groups = np.r_[np.arange(200) // 2, 100 + np.arange(20)]
    rows = np.r_[np.arange(200), np.arange(20)]
    training = KFCBoostRegressor()._read_training(X[rows], Y[rows], None, groups)
    for train, test in training.splits:
        assert not set(rows[train]) & set(rows[test])
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("kind", [KFCRegressor, KFCBoostRegressor])
@pytest.mark.parametrize("n_levels", [2, 100])
def test_equal_rows_of_a_small_discrete_table_are_no_copies(kind, n_levels):
    codes = np.random.default_rng(1).integers(0, n_levels, 1200)
    frame, y = pd.DataFrame({"town": codes.astype(str)}), Y[codes]
    assert kind(random_state=0).fit(frame[:1000], y[:1000]).score(frame[1000:], y[1000:]) > 0.95


def test_a_copy_may_differ_in_the_sign_of_a_zero():
    rows = np.tile(np.arange(100), 2)
    zeros = np.repeat([0.0, -0.0], 100)
    training = KFCBoostRegressor()._read_training(np.c_[X[rows], zeros], Y[rows], None, None)
    np.testing.assert_array_equal(training.groups[:100], training.groups[100:])
