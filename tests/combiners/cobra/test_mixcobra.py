import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from consensio.combiners import Cobra, MixCobra
from tests.combiners.cobra import data
from tests.reference import cobra as twin

pytestmark = pytest.mark.filterwarnings("error")


def inputs_for(predictions, seed=5):
    return np.random.default_rng(seed).normal(size=(len(predictions), 3))


def half_blind(n_rows, seed):
    """The experts see only part of the target, and the first input holds the rest."""
    predictions, y = data.regression(n_rows, seed=seed)
    inputs = inputs_for(y, seed + 10)
    return predictions, y + np.sign(inputs[:, 0]), inputs


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("distance", twin.DISTANCES)
def test_two_distances_match_the_twin(distance, task):
    (reference, y), (queries, _) = data.panel(task, 101), data.panel(task, 35, seed=1)
    inputs, new = inputs_for(reference).round(1), inputs_for(queries, 6).round(1)
    scaled = 0.2 * twin.distances(new, inputs, distance)
    scaled += 0.7 * twin.distances(queries, reference, distance)
    targets = y if task == "regression" else np.eye(3)[y]
    for kernel in twin.KERNELS:
        model = MixCobra(alpha=0.2, beta=0.7, kernel=kernel, distance=distance, scale=None)
        found = data.combined(model.fit(reference, y, inputs=inputs), queries, inputs=new)
        expected = twin.weighted_mean(twin.weights(scaled, kernel), targets)
        assert_allclose(found, expected, rtol=0, atol=1e-9, err_msg=kernel)


def test_one_parameter_is_cobra_on_the_joined_columns():
    predictions, y, inputs = half_blind(200, 0)
    options = {"scale": None, "distance": "euclidean"}
    mix = MixCobra(one_parameter=True, **options).fit(predictions, y, inputs=inputs)
    joined = np.hstack([inputs, predictions])
    plain = Cobra(**options).fit(joined, y)
    assert_allclose(mix.predict(predictions + 1, inputs=inputs + 1), plain.predict(joined + 1))


def test_the_surface_is_the_leave_one_out_loss():
    predictions, y, inputs = half_blind(90, 0)
    alphas, betas = [0, 0.5, 2, 50], [0.01, 0.5, 40]
    model = MixCobra(alpha=alphas, beta=betas, scale=None).fit(predictions, y, inputs=inputs)
    near, alike = twin.distances(inputs, inputs), twin.distances(predictions, predictions)

    def loss(alpha, beta):
        others = ~np.eye(len(y), dtype=bool)
        held_out = twin.gaussian_means(alpha * near + beta * alike, 1, y, allowed=others)
        return np.mean((held_out - y) ** 2)

    assert_allclose(model.losses_, [[loss(alpha, beta) for beta in betas] for alpha in alphas])
    assert loss(model.alpha_, model.beta_) == pytest.approx(model.losses_.min())


@pytest.mark.parametrize(
    "options", [{}, {"search": "gradient"}, {"one_parameter": True}, {"max_reference": 300}]
)
def test_inputs_supply_what_the_experts_miss(options):
    (predictions, y, inputs), (queries, truth, new) = half_blind(700, 0), half_blind(400, 1)
    mix = MixCobra(**options).fit(predictions, y, inputs=inputs)
    blind = Cobra().fit(predictions, y)
    errors = [data.rmse(model.predict(queries, inputs=new), truth) for model in (mix, blind)]
    assert errors[0] < 0.7 * errors[1]


@pytest.mark.parametrize("search", ["grid", "gradient"])
def test_the_pair_is_as_good_as_a_dense_scan(search):
    predictions, y, inputs = half_blind(200, 0)
    grid = np.geomspace(0.5, 200, 20)
    dense = MixCobra(alpha=grid, beta=grid).fit(predictions, y, inputs=inputs)
    found = MixCobra(search=search).fit(predictions, y, inputs=inputs)
    again = MixCobra(alpha=found.alpha_, beta=found.beta_).fit(predictions, y, inputs=inputs)
    assert again.losses_.item() <= 1.002 * dense.losses_.min()


def test_a_raw_frame_serves_as_inputs():
    predictions, y, inputs = half_blind(300, 0)
    frame = pd.DataFrame({"side": np.where(inputs[:, 0] > 0, "up", "down"), "x": inputs[:, 1]})
    frame.loc[::9, "x"] = np.nan
    model = MixCobra().fit(predictions[:200], y[:200], inputs=frame[:200])
    assert data.rmse(model.predict(predictions[200:], inputs=frame[200:]), y[200:]) < 0.6


def test_inputs_are_required_and_checked():
    predictions, y, inputs = half_blind(40, 0)
    with pytest.raises(ValueError, match="Pass inputs="):
        MixCobra().fit(predictions, y)
    model = MixCobra(alpha=1, beta=1).fit(predictions, y, inputs=inputs)
    for bad, message in [(None, "Pass inputs="), (inputs[:5], "5 rows"), (inputs[:, :2], "2 ")]:
        with pytest.raises(ValueError, match=message):
            model.predict(predictions, inputs=bad)
