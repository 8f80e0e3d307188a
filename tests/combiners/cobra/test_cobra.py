"""Cobra's predictions at a fixed bandwidth, and the questions about its weights."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

from consensio.combiners import Cobra
from tests.combiners.cobra import data
from tests.reference import cobra as twin

KERNEL_OPTIONS = {"kernel_power": 1.4, "threshold": 0.7}
DISTANCE_OPTIONS = {"minkowski_power": 2.5, "agreement": 0.6}


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("distance", twin.DISTANCES)
def test_every_kernel_and_distance_matches_the_twin(distance, task):
    (reference, y), (queries, _) = data.panel(task, 131), data.panel(task, 45, seed=1)
    if distance == "hamming" and task == "regression":
        reference, queries = reference.round(), queries.round()
    sample_weight = np.random.default_rng(0).integers(0, 4, len(y))
    targets = y if task == "regression" else np.eye(3)[y]
    scaled = 1.3 * twin.distances(queries, reference, distance, **DISTANCE_OPTIONS)
    for kernel in twin.KERNELS:
        model = Cobra(kernel=kernel, distance=distance, bandwidth=1.3, scale=None)
        model.set_params(**KERNEL_OPTIONS, **DISTANCE_OPTIONS)
        model.fit(reference, y, sample_weight=sample_weight)
        weights = twin.weights(scaled, kernel, **KERNEL_OPTIONS)
        expected = twin.weighted_mean(weights, targets, sample_weight)
        assert_allclose(data.combined(model, queries), expected, rtol=0, atol=1e-9, err_msg=kernel)


@given(
    shape=st.tuples(st.integers(1, 110), st.integers(1, 70), st.integers(1, 19)),
    kernel=st.sampled_from(list(twin.KERNELS)),
    distance=st.sampled_from(["sqeuclidean", "euclidean", "manhattan", "agreement"]),
    epsilon=st.sampled_from([0.0, 1e-12, 0.5]),
)
def test_any_shape_and_epsilon_match_the_twin(shape, kernel, distance, epsilon):
    n_reference, n_queries, n_experts = shape
    reference, y = data.regression(n_reference, n_experts)
    queries, _ = data.regression(n_queries, n_experts, seed=1)
    model = Cobra(kernel=kernel, distance=distance, bandwidth=0.4, scale=None, epsilon=epsilon)
    model.set_params(task="regression").fit(reference, y + 3)
    weights = twin.weights(0.4 * twin.distances(queries, reference, distance), kernel)
    expected = twin.weighted_mean(weights, y + 3, epsilon=epsilon)
    assert_allclose(model.predict(queries), expected, rtol=0, atol=1e-9)


def test_epsilon_draws_probabilities_toward_the_class_frequencies():
    (reference, y), (queries, _) = data.classification(90), data.classification(20, seed=1)
    model = Cobra(bandwidth=2, scale=None, epsilon=3).fit(reference, y)
    weights = twin.weights(2 * twin.distances(queries, reference))
    totals = weights @ np.eye(3)[y] + 3 * np.bincount(y) / len(y)
    assert_allclose(model.predict_proba(queries), totals / totals.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("scale", ["spread", "weighted"])
def test_scales_give_a_mean_squared_distance_of_one(scale):
    (reference, y), (queries, _) = data.regression(150), data.regression(30, seed=1)
    shares = optimize.nnls(reference - y.mean(), y - y.mean())[0] if scale == "weighted" else 1.0
    factors = np.sqrt(shares / np.sum(2 * shares * reference.var(axis=0)))
    expected = twin.gaussian_means(twin.distances(queries * factors, reference * factors), 20, y)
    model = Cobra(bandwidth=20, scale=scale).fit(reference, y)
    assert_allclose(model.predict(queries), expected, atol=1e-9)


def test_classical_cobra_needs_at_least_the_share_of_experts():
    reference = [[0, 0, 0], [0, 0, 9], [0, 9, 9], [9, 9, 9]]
    for agreement, expected in [(1, 1), (2 / 3, 1.5), (0.5, 1.5), (1 / 3, 3)]:
        model = Cobra(kernel="cobra", distance="agreement", agreement=agreement, scale=None)
        model.set_params(bandwidth=1).fit(reference, [1, 2, 6, 100])
        assert model.predict([[0.1, 0.1, 0.1]]) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [None, "weighted"])
@pytest.mark.parametrize("bandwidth", [None, 1.0])
@pytest.mark.parametrize("far", [1e6, 1e300])
def test_a_far_query_gets_its_nearest_target_in_any_batch(far, bandwidth, scale):
    model = Cobra(bandwidth=bandwidth, scale=scale, task="regression").fit([[0], [1]], [5, 7])
    assert model.predict([[far]]).tolist() == [7]
    assert model.predict([[0.4], [far], [-far]])[1:].tolist() == [7, 5]


@pytest.mark.parametrize("kernel", ["epanechnikov", "biweight", "triweight", "cobra"])
def test_a_compact_kernel_with_nothing_in_reach_gives_the_mean(kernel):
    model = Cobra(kernel=kernel, bandwidth=1, scale=None)
    model.fit([[0], [1], [2]], [5, 7, 12], sample_weight=[2, 1, 1])
    assert model.predict([[50]]) == pytest.approx(29 / 4)
    model.set_params(bandwidth=1e4).fit(np.eye(2)[[[0], [0], [0], [1]]], [0, 0, 0, 1])
    assert_allclose(model.predict_proba([[[0.5, 0.5]]]), [[0.75, 0.25]])


def test_weights_count_as_repeated_rows():
    (reference, y), (queries, _) = data.regression(80), data.regression(20, seed=1)
    counts = np.random.default_rng(0).integers(0, 4, len(y))
    weighted = Cobra(bandwidth=9).fit(reference, y, sample_weight=counts)
    repeated = Cobra(bandwidth=9).fit(reference.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(weighted.predict(queries), repeated.predict(queries), atol=1e-9)


def test_neighbors_their_count_and_quantiles_follow_the_weights():
    (reference, y), (queries, _) = data.regression(140), data.regression(37, seed=1)
    sample_weight = np.random.default_rng(0).integers(0, 4, len(y))
    model = Cobra(bandwidth=0.8, scale=None).fit(reference, y, sample_weight=sample_weight)
    weights = twin.weights(0.8 * twin.distances(queries, reference)) * sample_weight
    weights /= weights.sum(axis=1, keepdims=True)

    rows, shares = model.neighbors(queries, n_neighbors=7)
    assert_array_equal(rows, np.argsort(-weights, axis=1)[:, :7])
    assert_allclose(shares, np.take_along_axis(weights, rows, axis=1))
    assert_allclose(model.effective_neighbors(queries), 1 / (weights**2).sum(axis=1))
    levels = [0.9, 0.1, 0.5]
    expected = [np.quantile(y, levels, weights=row, method="inverted_cdf") for row in weights]
    assert_array_equal(model.predict_quantiles(queries, levels), expected)
    assert_array_equal(model.predict_quantiles(queries, 0.5), np.array(expected)[:, 2])


def test_quantiles_are_for_regression_only():
    assert not hasattr(Cobra().fit(*data.classification(50)), "predict_quantiles")


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"kernel": "naive"}, "kernel='naive' is unknown.*gaussian.*triweight"),
        ({"distance": "l7"}, "distance='l7' is unknown.*sqeuclidean.*agreement"),
        ({"loss": "hinge"}, "loss='hinge' is unknown.*huber"),
        ({"search": "adam"}, "search='adam' is unknown.*gradient"),
        ({"scale": True}, "scale=True is unknown.*spread"),
        ({"kernel": "cobra", "search": "gradient"}, "no gradient"),
        ({"bandwidth": 0}, "bandwidth must be"),
        ({"bandwidth": [1, np.nan]}, "bandwidth must be"),
        ({"bandwidth": "auto"}, "bandwidth must be"),
        ({"bandwidth": []}, "bandwidth is empty"),
        ({"epsilon": -1}, "epsilon must be"),
        ({"agreement": 1.5}, "agreement must be"),
        ({"kernel_power": 0}, "kernel_power must be"),
        ({"max_reference": 0}, "max_reference must be"),
        ({"cv": 1}, "cv must be"),
        ({"loss": lambda y, predicted: np.nan}, "one finite number"),
    ],
)
def test_bad_parameters_are_named_and_leave_nothing_fitted(parameters, message):
    model = Cobra(**parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(*data.regression(30))
    assert vars(model).keys() == model.get_params().keys()
