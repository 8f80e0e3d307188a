import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsRegressor

from consensio import ConsensusRegressor
from consensio._intervals._symmetric import fit_intervals, interval_half_width

pytestmark = pytest.mark.filterwarnings("error")


def noisy_on_one_side(n_rows, seed):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(n_rows, 3))
    noise = np.where(inputs[:, 1] > 0, 1.0, 0.2) * random.normal(size=n_rows)
    return inputs, inputs[:, 0], inputs[:, 0] + noise


@pytest.mark.parametrize("combiner", ["local_stack", "cobra", "mixcobra", "mean"])
def test_intervals_cover_and_widen_where_the_noise_is(combiner):
    (inputs, _, y), (new, _, truth) = noisy_on_one_side(1000, 0), noisy_on_one_side(2000, 1)
    experts = [("linear", LinearRegression()), ("neighbors", KNeighborsRegressor(20))]
    model = ConsensusRegressor(experts, combiner=combiner, random_state=0).fit(inputs, y)
    for coverage in (0.5, 0.9):
        lower, upper = model.predict_interval(new, coverage)
        assert np.mean((lower <= truth) & (truth <= upper)) == pytest.approx(coverage, abs=0.04)
    widths, errors = upper - lower, np.abs(model.predict(new) - truth)
    assert widths[new[:, 1] > 0].mean() > 2 * widths[new[:, 1] < 0].mean()
    assert widths.mean() < 0.9 * 2 * np.quantile(errors, 0.9)


def test_the_width_follows_the_formula():
    _, prediction, y = noisy_on_one_side(200, 0)
    y = prediction + (y - prediction) * np.exp(prediction)
    state, new = fit_intervals(prediction, y, random_state=0), np.linspace(-2, 2, 9)
    errors, bandwidth, shrinkage = np.abs(y - prediction), state["bandwidths"], state["shrinkage"]

    def scales(queries, allowed):
        weights = np.exp(-bandwidth * (queries[:, None] - prediction) ** 2 / 2 / prediction.var())
        weights *= allowed
        return (weights @ errors + shrinkage * errors.mean()) / (weights.sum(axis=1) + shrinkage)

    scores = np.sort(errors / scales(prediction, 1 - np.eye(200)))
    expected = scores[int(np.ceil(0.8 * 201)) - 1] * scales(new, 1)
    assert_allclose(interval_half_width(state, new, 0.8), expected, rtol=1e-9)


@pytest.mark.parametrize("unit", [1e-250, 1e250])
def test_the_unit_changes_nothing(unit):
    inputs, prediction, y = noisy_on_one_side(300, 0)

    def widths(unit):
        clues = {"experts": unit * (prediction[:, None] + inputs / 9), "inputs": inputs}
        state = fit_intervals(unit * prediction, unit * y, **clues, random_state=0)
        return interval_half_width(state, unit * prediction, 0.9, **clues) / unit

    assert_allclose(widths(unit), widths(1), rtol=1e-6)


def test_weights_choose_the_rows_to_cover():
    inputs, prediction, y = noisy_on_one_side(2000, 0)
    quiet = inputs[:, 1] < 0
    state = fit_intervals(prediction, y, sample_weight=quiet + 1e-6, random_state=0)
    covered = np.abs(y - prediction) <= interval_half_width(state, prediction, 0.9)
    assert covered[quiet].mean() == pytest.approx(0.9, abs=0.01)


def test_a_perfect_model_has_no_width():
    y = np.arange(50.0)
    assert not interval_half_width(fit_intervals(y, y, random_state=0), y, 0.9).any()


def test_impossible_coverage_is_named():
    _, prediction, y = noisy_on_one_side(10, 0)
    state = fit_intervals(prediction, y, random_state=0)
    with pytest.warns(UserWarning, match="10 held-out rows"):
        interval_half_width(state, prediction, 0.99)
    for coverage in (0, 1, 90, "high"):
        with pytest.raises(ValueError, match="coverage must be"):
            interval_half_width(state, prediction, coverage)
