"""The native core of KFCKernel, against its NumPy twin and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern

from consensio._consensio_native import kfc_kernel as native
from consensio._learn.kfc_kernel import KernelRows, ProcessPlan, fit_processes
from tests.reference import kernel_cells as twin


def make_sample(n_rows, n_groups=None, width=3):
    random = np.random.default_rng(0)
    points = random.random((n_rows, width), np.float32)
    targets = np.sin(5 * points[:, :2]) + random.standard_normal((n_rows, 2), np.float32) / 10
    groups = np.arange(n_rows) if n_groups is None else random.integers(n_groups, size=n_rows)
    weights = random.uniform(0.2, 3, n_rows).astype(np.float32)
    return KernelRows(points, targets, weights, groups.astype(np.uint32))


def make_plan(n_rows, smoothness=0.6, ridge=0.05, cell_size=1200):
    return ProcessPlan(smoothness, ridge, cell_size, np.arange(n_rows) % 3 > 0, 0)


@pytest.mark.parametrize(("smoothness", "matern"), [(0, Matern(1, nu=0.5)), (1, Matern(3**0.5))])
def test_a_cell_is_scikit_learns_gaussian_process(smoothness, matern):
    sample, queries = make_sample(300), make_sample(50).points + np.float32(0.05)
    cells, _ = fit_processes(sample, make_plan(300, smoothness))
    noise = 0.05 / sample.weights + twin.LEAST_NOISE
    peer = GaussianProcessRegressor(matern + 1.0, alpha=noise, optimizer=None)
    expected = peer.fit(sample.points, sample.targets).predict(queries)
    assert_allclose(cells.predict(queries), expected, atol=5e-4)


@pytest.mark.parametrize("n_groups", [None, 60, 3])
@pytest.mark.parametrize("ridge", [0.05, 1e-3])
def test_held_out_predictions_are_those_of_refitting(n_groups, ridge):
    sample, plan = make_sample(130, n_groups), make_plan(130, ridge=ridge)
    _, held_out = fit_processes(sample, plan)
    expected = twin.leave_groups_out(*sample, plan.smoothness, ridge)
    assert_allclose(held_out[plan.wanted], expected[plan.wanted], atol=2e-3)
    assert np.isnan(held_out[~plan.wanted]).all()


def test_each_of_many_cells_is_solved_exactly():
    sample, plan = make_sample(400, 150), make_plan(400, cell_size=60)
    cells, held_out = fit_processes(sample, plan)
    assert np.diff(cells.bounds).max() == 60
    leaves = np.zeros(400, int)
    for row, point in enumerate(sample.points):
        while len(children := np.arange(*cells.children[leaves[row] :][:2])):
            leaves[row] = children[cdist([point], cells.centers[children]).argmin()]
    predictions = cells.predict(sample.points)
    for leaf in np.unique(leaves):
        members = cells.members[slice(*cells.bounds[leaf:][:2])]
        cell, own = sample.take(members), leaves[members] == leaf
        assert own.sum() == (leaves == leaf).sum()
        expected = twin.predict(*cell[:3], cell.points[own], 0.6, 0.05)
        assert_allclose(predictions[members[own]], expected, atol=5e-4)
        wanted = own & plan.wanted[members]
        expected = twin.leave_groups_out(*cell, 0.6, 0.05)
        assert_allclose(held_out[members[wanted]], expected[wanted], atol=5e-4)


@pytest.mark.parametrize("spread", [0, 1e-6, 1e15])
def test_singular_and_badly_scaled_cells_stay_finite(spread):
    sample = make_sample(700, 100)
    sample = sample._replace(points=sample.points * np.float32(spread))
    plan = make_plan(700, smoothness=1, ridge=0)
    cells, held_out = fit_processes(sample, plan)
    assert np.abs(held_out[plan.wanted]).max() < 2
    assert np.abs(cells.predict(sample.points)).max() < 2


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("n_groups", [None, 12])
def test_the_gradient_is_the_twins_finite_difference(n_classes, n_groups):
    random, batch, frequencies = np.random.default_rng(1), make_sample(70, n_groups), None
    if n_classes:
        indicators = np.eye(n_classes)[(n_classes * batch.points[:, 0] ** 2).astype(int)]
        frequencies = indicators.mean(axis=0)
        targets = (indicators - frequencies)[:, int(n_classes == 2) :]
        batch = batch._replace(targets=targets.astype(np.float32, order="C"))
    centers = [[-2, 0, 1, 0.8], np.zeros(3), np.zeros(3 * twin.PIECES), np.eye(3).ravel()]
    parameters = [random.normal(center, 0.2) for center in centers]
    value, gradient = native.loss_and_gradient(batch, frequencies, parameters)
    assert value == pytest.approx(twin.loss(batch, frequencies, *parameters), rel=1e-3)
    for index, part in enumerate(parameters):
        for direction in np.eye(4) if index == 0 else random.normal(size=(2, len(part))):
            ends = []
            for step in (1e-6, -1e-6):
                moved = [*parameters[:index], part + step * direction, *parameters[index + 1 :]]
                ends.append(twin.loss(batch, frequencies, *moved))
            expected = pytest.approx((ends[0] - ends[1]) / 2e-6, rel=5e-3, abs=1e-3)
            assert gradient[index] @ direction == expected


def test_embedding_matches_the_twin():
    random = np.random.default_rng(0)
    inputs, warps, mixing = (random.random(s, np.float32) for s in [(500, 21), (21, 17), (21, 18)])
    inputs[:2] = [[0], [1]]
    expected = twin.embed(inputs, warps, mixing)
    assert_allclose(native.embed(inputs, warps, mixing, 2), expected, rtol=1e-5)
    with pytest.raises(ValueError, match="do not fit together"):
        native.embed(inputs, warps[1:], mixing, 1)


@pytest.mark.parametrize("name", ["children", "bounds", "members", "centers", "coefficients"])
def test_damaged_cells_are_refused(name):
    sample = make_sample(300)
    cells, _ = fit_processes(sample, make_plan(300, cell_size=60))
    array = getattr(cells, name)
    wild = np.full_like(array, np.nan) if name == "coefficients" else array[::-1] + 10**6
    for damaged in [array[:-1], array[:0]] + [wild] * (name != "centers"):
        with pytest.raises(ValueError, match="fit it again"):
            replace(cells, **{name: damaged}).predict(sample.points)
