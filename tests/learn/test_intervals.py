import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_pinball_loss
from sklearn.neighbors import KNeighborsRegressor

from consensio import ConsensusRegressor, KFCBoostRegressor, KFCKernelRegressor, KFCRegressor
from consensio._data.scaling import fit_scaling, rank_table
from consensio._learn.intervals import fit_quantiles
from consensio._model.quantiles import Predicted

pytestmark = pytest.mark.filterwarnings("error")

LEVELS = np.array([0.005, 0.05, 0.25, 0.75, 0.95, 0.995])
NOMINAL = [0.99, 0.9, 0.5]
EXPERTS = [("linear", LinearRegression()), ("neighbors", KNeighborsRegressor(20))]


def noisy_on_one_side(n_rows, seed):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(n_rows, 3))
    noise = np.where(inputs[:, 1] > 0, 1.0, 0.2) * random.normal(size=n_rows)
    return Predicted(inputs[:, 0], None, inputs), inputs[:, 0] + noise


def fitted(rows, y, weights=None, groups=None):
    weights, inputs = np.ones(len(y)) if weights is None else weights, rows.inputs
    scaling = fit_scaling(inputs, weights, rank_table(inputs), clip=True) if inputs.size else None
    return fit_quantiles(rows, y, weights, groups, scaling, 6144, 0)


def coverages(bounds, y):
    return ((bounds[:, :3] <= y[:, None]) & (y[:, None] <= bounds[:, :2:-1])).mean(axis=0)


@pytest.mark.parametrize("combiner", ["local_stack", "cobra", "mean"])
def test_intervals_cover_and_widen_where_the_noise_is(combiner):
    (rows, y), (new, truth) = noisy_on_one_side(1000, 0), noisy_on_one_side(2000, 1)
    model = ConsensusRegressor(EXPERTS, combiner=combiner, random_state=0).fit(rows.inputs, y)
    bounds = model.predict_quantiles(new.inputs, LEVELS)
    assert_allclose(coverages(bounds, truth), NOMINAL, atol=0.04)
    lower, upper = model.predict_interval(new.inputs)
    assert_array_equal([lower, upper], bounds.T[[1, 4]])
    noisy = new.inputs[:, 1] > 0
    assert (upper - lower)[noisy].mean() > 2 * (upper - lower)[~noisy].mean()


def test_skewed_quantiles_are_nearly_as_good_as_the_true_ones():
    random = np.random.default_rng(0)
    means = np.exp(random.normal(size=9000))
    truth = stats.gamma(0.7, scale=means / 0.7)
    y, rows = truth.rvs(random_state=random), Predicted(means, None, np.empty((9000, 0)))
    model = fitted(rows.take(slice(3000)), y[:3000])
    for level in 0.1, 0.5, 0.87, 0.95:
        found = model.at(np.array([level]), rows)[:, 0]
        ours, best = (mean_pinball_loss(y, q, alpha=level) for q in (found, truth.ppf(level)))
        assert ours < 1.03 * best


@pytest.mark.parametrize("copies", [1, 3])
def test_fifty_rows_give_nominal_coverage_on_average(copies):
    new, truth = noisy_on_one_side(1000, 99)
    groups, found = np.repeat(np.arange(50), copies), []
    for rows, y in (noisy_on_one_side(50, seed) for seed in range(40)):
        model = fitted(rows.take(groups), y[groups], groups=groups)
        found.append(coverages(model.at(LEVELS, new), truth))
    assert (np.abs(np.mean(found, axis=0) - NOMINAL) < [0.01, 0.025, 0.04]).all()


@pytest.mark.parametrize("kind", [KFCRegressor, KFCBoostRegressor])
def test_one_weak_two_valued_input_does_not_leak_the_target(kind):
    found = []
    for random in map(np.random.default_rng, range(4)):
        X = random.integers(0, 2, (2300, 1))
        y = 0.1 * X[:, 0] + random.normal(size=2300)
        model = kind(random_state=0).fit(X[:300], y[:300])
        found.append(coverages(model.predict_quantiles(X[300:], LEVELS), y[300:]))
    assert (np.abs(np.mean(found, axis=0) - NOMINAL) < [0.015, 0.03, 0.05]).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [KFCRegressor, KFCKernelRegressor])
def test_models_that_leave_one_row_out_cover_from_fifty_rows(kind):
    new, truth = noisy_on_one_side(1000, 99)
    found = []
    for rows, y in (noisy_on_one_side(50, seed) for seed in range(20)):
        lower, upper = kind(random_state=0).fit(rows.inputs, y).predict_interval(new.inputs)
        found.append(np.mean((lower <= truth) & (truth <= upper)))
    assert np.mean(found) == pytest.approx(0.9, abs=0.035)


def test_costs_with_many_zeros_get_bounds_from_zero_that_beat_a_constant():
    random = np.random.default_rng(0)
    X = random.normal(size=(6000, 2))
    y = (random.random(6000) < 0.6) * np.exp(X[:, 0] + random.normal(size=6000))
    lower, upper = (
        KFCBoostRegressor(random_state=0).fit(X[:2000], y[:2000]).predict_interval(X[2000:])
    )
    assert lower.min() == 0 and np.mean(lower == 0) > 0.95
    ours, constant = (
        mean_pinball_loss(y[2000:], q, alpha=0.95)
        for q in (upper, 0 * upper + np.quantile(y, 0.95))
    )
    assert ours < 0.85 * constant


def test_counts_get_whole_bounds_that_cover_their_ties():
    random = np.random.default_rng(0)
    X, y = random.integers(0, 3, (4000, 2)), random.poisson(1, 4000)
    model = KFCBoostRegressor(random_state=0).fit(X[:1000], y[:1000])
    bounds = model.predict_quantiles(X[1000:], LEVELS)
    assert_array_equal(np.unique(bounds[:, :4], axis=0), [stats.poisson(1).ppf(LEVELS[:4])])
    assert (coverages(bounds, y[1000:]) >= NOMINAL).all()


@pytest.mark.parametrize("seed", range(5))
def test_quantiles_never_cross_and_depend_on_no_other_row_or_level(seed):
    random = np.random.default_rng(seed)
    rows, y = noisy_on_one_side(random.integers(2, 300), seed)
    model, levels = (
        fitted(rows, np.round(y**2, seed)),
        np.sort(random.beta(0.3, 0.3, 99)).clip(1e-9, 1 - 1e-9),
    )
    new = Predicted(10 * rows.prediction, None, 10 * rows.inputs)
    found = model.at(levels, new)
    assert found.min() >= 0 and (np.diff(found) >= 0).all()
    assert_array_equal(model.at(levels[[7]], new.take(slice(1, 2))), found[1, 7])


@pytest.mark.parametrize("unit", [2.0**-800, 2.0**800])
def test_the_unit_changes_nothing(unit):
    (prediction, _, inputs), y = noisy_on_one_side(300, 0)

    def bounds(unit):
        rows = Predicted(unit * prediction, unit * (prediction[:, None] + inputs / 9), inputs)
        return fitted(rows, unit * y).at(LEVELS, rows) / unit

    assert_allclose(bounds(unit), bounds(1))


def test_weights_choose_the_rows_to_cover():
    rows, y = noisy_on_one_side(2000, 0)
    quiet, rows = rows.inputs[:, 1] < 0, rows._replace(inputs=rows.inputs[:, :0])
    bounds = fitted(rows, y, weights=quiet + 1e-6).at(LEVELS, rows)
    assert_allclose(coverages(bounds[quiet], y[quiet]), NOMINAL, atol=0.01)


def test_copies_of_the_extreme_rows_do_not_end_the_scale():
    rows, y = noisy_on_one_side(60, 0)
    copies = np.repeat(np.arange(60), 10)
    quantiles = fitted(rows.take(copies), y[copies], groups=copies)
    far = Predicted(np.array([-9.0, 9.0]), None, rows.inputs[:2])
    low, high = quantiles.at(np.array([0.5]), far)[:, 0]
    assert low < y.min() - 1 and high > y.max() + 1


def test_a_perfect_model_has_no_width():
    y = np.arange(50.0)
    rows = Predicted(y, None, y[:, None])
    assert_allclose(fitted(rows, y).at(LEVELS, rows), np.tile(y, (6, 1)).T)


def test_impossible_levels_are_named():
    rows, y = noisy_on_one_side(10, 0)
    model = ConsensusRegressor(EXPERTS[:1]).fit(rows.inputs, y)
    assert model.predict_quantiles(rows.inputs, 0.5).shape == (10,)
    with pytest.warns(UserWarning, match="10 held-out rows"):
        model.predict_interval(rows.inputs, 0.99)
    for level in (0, 1, 90, "high", np.nan):
        with pytest.raises(ValueError, match="coverage must be"):
            model.predict_interval(rows.inputs, level)
        with pytest.raises(ValueError, match="quantiles must be"):
            model.predict_quantiles(rows.inputs, [0.5, level])
