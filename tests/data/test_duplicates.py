"""Repeated rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsRegressor

from consensio import (
    ConsensusClassifier,
    ConsensusRegressor,
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCRegressor,
)
from consensio._data.duplicates import equal_rows_are_duplicates
from consensio._parsing.column import Column
from tests.fitting import prepared

random = np.random.default_rng(0)
X = random.normal(size=(2200, 4))
Y = X[:, 0] + random.normal(size=2200)
THRICE = random.permutation(np.tile(np.arange(200), 3))
NEAREST = [("nearest", KNeighborsRegressor(1))]


@pytest.mark.slow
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
    validation = prepared(KFCBoostRegressor(), X[rows], Y[rows], None, groups)[1]
    for train, test in validation.splits:
        assert not set(rows[train]) & set(rows[test])
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [KFCRegressor, KFCBoostRegressor])
@pytest.mark.parametrize("n_levels", [2, 100])
def test_equal_rows_of_a_small_discrete_table_are_no_copies(kind, n_levels):
    codes = np.random.default_rng(1).integers(0, n_levels, 1200)
    frame, y = pd.DataFrame({"town": codes.astype(str)}), Y[codes]
    assert kind(random_state=0).fit(frame[:1000], y[:1000]).score(frame[1000:], y[1000:]) > 0.95


def test_a_copy_may_differ_in_the_sign_of_a_zero():
    rows = np.tile(np.arange(100), 2)
    zeros = np.repeat([0.0, -0.0], 100)
    validation = prepared(KFCBoostRegressor(), np.c_[X[rows], zeros], Y[rows], None, None)[1]
    np.testing.assert_array_equal(validation.groups[:100], validation.groups[100:])


def choices(n_rows, n_days, seed=0):
    """Buyers who choose between three brands, at prices that change only from day to day."""
    random = np.random.default_rng(seed)
    prices = random.normal(size=(n_days, 6))
    days = random.integers(n_days, size=n_rows)
    chances = softmax(-prices[days, :3], axis=1)
    return prices[days], (random.random((n_rows, 1)) > chances.cumsum(axis=1)).sum(axis=1)


def test_equal_rows_are_no_copies_where_equal_inputs_often_have_other_targets():
    prices, brands = choices(1000, 200)
    assert prepared(KFCBoostClassifier(), prices, brands, None, None)[1].groups is None
    columns = [Column.of_array(place, values) for place, values in enumerate(prices.T)]
    assert not equal_rows_are_duplicates(columns, brands, 1000)


def test_an_equal_continuous_target_marks_a_copy_even_there():
    prices, twice = choices(500, 100)[0], np.tile(np.arange(500), 2)
    groups = prepared(KFCBoostRegressor(), prices[twice], Y[twice], None, None)[1].groups
    np.testing.assert_array_equal(groups, twice)
    columns = [Column.of_array(place, values) for place, values in enumerate(prices[twice].T)]
    assert equal_rows_are_duplicates(columns, Y[twice], 1000)


def test_copies_of_classes_are_found_though_a_few_inputs_have_other_targets():
    prices, brands = choices(400, 4000)
    twice = np.tile(np.arange(400), 2)
    groups = prepared(KFCBoostClassifier(), prices[twice], brands[twice], None, None)[1].groups
    np.testing.assert_array_equal(groups[:400], groups[400:])


@pytest.mark.slow
@pytest.mark.parametrize("combiner", ["local_stack", "cobra"])
@pytest.mark.parametrize("n_days", [10, 100])
def test_a_combiner_cannot_read_targets_back_from_rows_with_equal_inputs(combiner, n_days):
    prices, brands = choices(21_000, n_days)
    model = ConsensusClassifier(combiner=combiner, random_state=0).fit(prices[:1000], brands[:1000])
    true_chances = softmax(-prices[:, :3], axis=1)
    assert model.held_out_loss_ > 0.99 * log_loss(brands[:1000], true_chances[:1000])
    found = log_loss(brands[1000:], model.predict_proba(prices[1000:]))
    assert found < 1.04 * log_loss(brands[1000:], true_chances[1000:])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_intervals_cover_when_the_only_input_has_two_values(seed):
    y = np.random.default_rng(seed).normal(size=2200)
    flags = X[:, :1] > 0
    model = ConsensusRegressor(random_state=seed).fit(flags[:50], y[:50])
    lower, upper = model.predict_interval(flags[50:])
    assert np.mean((lower <= y[50:]) & (y[50:] <= upper)) > 0.75
