"""The held-out loss of each bandwidth, and the search for the least."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit

from consensio.combiners import Cobra
from tests.combiners.cobra import data
from tests.reference import cobra as twin

pytestmark = pytest.mark.filterwarnings("error")

GRID = [0.03, 0.5, 1.0, 2.0, 5.0, 300.0]
N_ROWS = 120
OTHERS = ~np.eye(N_ROWS, dtype=bool)


def huber(y, predicted, sample_weight):
    errors = np.abs(y - predicted)
    losses = np.where(errors < 0.4, errors**2 / 2, 0.4 * (errors - 0.2))
    return np.average(losses, weights=sample_weight)


def pinball(y, predicted, sample_weight):
    return metrics.mean_pinball_loss(y, predicted, alpha=0.6, sample_weight=sample_weight)


def log_loss(y, predicted, sample_weight):
    given = predicted[np.arange(len(y)), y]
    return np.average(-np.log(np.maximum(given, 1e-15)), weights=sample_weight)


@pytest.mark.parametrize(
    ("task", "loss", "metric"),
    [
        ("regression", "mse", metrics.mean_squared_error),
        ("regression", "mae", metrics.mean_absolute_error),
        ("regression", "huber", huber),
        ("regression", "quantile", pinball),
        ("regression", metrics.root_mean_squared_error, metrics.root_mean_squared_error),
        ("classification", "log_loss", log_loss),
        ("classification", "hinge", metrics.hinge_loss),
        ("classification", log_loss, log_loss),
    ],
)
@pytest.mark.filterwarnings("ignore:The best bandwidth")
def test_each_loss_is_the_leave_one_out_loss(task, loss, metric):
    predictions, y = data.panel(task, N_ROWS)
    weights = np.random.default_rng(0).uniform(0.5, 2, N_ROWS)
    model = Cobra(bandwidth=GRID, scale=None, loss=loss, huber_delta=0.4, quantile=0.6)
    model.fit(predictions, y, sample_weight=weights)
    squared = twin.distances(predictions, predictions)
    targets = y if task == "regression" else np.eye(3)[y]
    held_out = [twin.gaussian_means(squared, value, targets, weights, OTHERS) for value in GRID]
    expected = [metric(y, each, sample_weight=weights) for each in held_out]
    assert_allclose(model.losses_, expected, rtol=1e-8)
    assert model.bandwidths_.tolist() == GRID
    assert model.bandwidth_ == GRID[np.argmin(expected)]


@pytest.mark.parametrize(
    ("cv", "grouped"),
    [(None, True), (KFold(4), False), (TimeSeriesSplit(3), False), (GroupKFold(3), True)],
)
def test_groups_and_splitters_say_which_rows_are_seen(cv, grouped):
    predictions, y = data.regression(N_ROWS)
    groups = np.arange(N_ROWS) % 11 if grouped else None
    allowed = np.zeros((N_ROWS, N_ROWS), bool) if cv else groups[:, None] != groups
    for train, test in cv.split(y, y, groups) if cv else []:
        allowed[np.ix_(test, train)] = True
    rows = allowed.any(axis=1)
    squared = twin.distances(predictions[rows], predictions)
    held_out = [twin.gaussian_means(squared, value, y, None, allowed[rows]) for value in GRID]
    model = Cobra(bandwidth=GRID, scale=None, cv=cv).fit(predictions, y, groups=groups)
    assert_allclose(model.losses_, [np.mean((each - y[rows]) ** 2) for each in held_out])


@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_tuning_follows_the_rule_of_prediction_where_nothing_is_in_reach(epsilon):
    predictions, y = data.regression(30)
    model = Cobra(kernel="biweight", bandwidth=4.0, scale=None, epsilon=epsilon)
    errors = [
        model.fit(np.delete(predictions, row, 0), np.delete(y, row)).predict(predictions[[row]])
        - y[row]
        for row in range(len(y))
    ]
    assert model.fit(predictions, y).losses_ == pytest.approx(np.mean(np.square(errors)))


@pytest.mark.parametrize("options", [{}, {"cv": 4}, {"max_reference": 250}])
def test_copies_within_a_group_do_not_reward_memorising(options):
    predictions, y = (np.repeat(part, 4, axis=0) for part in data.regression(150))
    predictions += np.random.default_rng(0).normal(0, 1e-3, predictions.shape)
    honest = Cobra(**options).fit(predictions, y, groups=np.arange(600) // 4)
    memorised = Cobra(bandwidth=1e5).fit(predictions, y)
    assert honest.losses_.min() > 0.25**2 > 10 * memorised.losses_.min()


@pytest.mark.slow
@pytest.mark.parametrize("search", ["grid", "gradient"])
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("regression", {}),
        ("regression", {"kernel": "exponential", "kernel_power": 2, "distance": "euclidean"}),
        ("regression", {"kernel": "reverse_cosh", "loss": "huber"}),
        ("regression", {"kernel": "triweight", "distance": "manhattan"}),
        ("regression", {"epsilon": 0.3, "loss": metrics.mean_squared_error}),
        ("classification", {}),
    ],
)
def test_the_search_is_as_good_as_a_dense_scan(task, options, search):
    predictions, y = data.panel(task, 250)
    dense = Cobra(bandwidth=np.geomspace(0.05, 5000, 300), **options).fit(predictions, y)
    found = Cobra(search=search, **options).fit(predictions, y)
    assert found.losses_.min() <= 1.002 * dense.losses_.min()
    assert found.bandwidth_ == found.bandwidths_[found.losses_.argmin()]


@pytest.mark.parametrize("unit", [1e-40, 1e40])
def test_the_scan_finds_its_own_range(unit):
    predictions, y = data.regression(200)
    plain, far = (Cobra(scale=None).fit(predictions * each, y) for each in (1, unit))
    assert far.bandwidth_ * unit**2 == pytest.approx(plain.bandwidth_, rel=1e-6)


@pytest.mark.parametrize(("grid", "advice"), [([0.01, 0.1], "larger"), ([1e3, 1e4], "smaller")])
def test_a_best_value_at_the_edge_warns(grid, advice):
    with pytest.warns(ConvergenceWarning, match=f"edge.*{advice}"):
        Cobra(bandwidth=grid).fit(*data.regression(200))


def test_one_group_cannot_be_held_out():
    with pytest.raises(ValueError, match="one group"):
        Cobra().fit(*data.regression(20), groups=["a"] * 20)


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_grid_search_tunes_it_on_a_matrix_of_predictions(task):
    search = GridSearchCV(Cobra(task=task), {"bandwidth": [1e-6, 10.0]}, cv=3)
    assert search.fit(*data.panel(task, 150)).best_params_ == {"bandwidth": 10.0}
