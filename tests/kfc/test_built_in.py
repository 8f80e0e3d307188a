"""The built-in local models against models refitted from scratch."""

import numpy as np
import pytest
from scipy import special

from consensio._core.memory import total_over
from consensio.kfc import local_fits
from tests.kfc.problems import WEIGHTS, X, kfc, target
from tests.reference.clusterwise import view_scores

N = 120


@pytest.fixture(autouse=True)
def one_global_penalty(monkeypatch):
    monkeypatch.setattr(local_fits, "_GLOBAL_PENALTIES", (2.0,))


def fit_with_twin(n_classes, **parameters):
    """A model, its left-out scores, and a function from weights to the twin's scores."""
    model = kfc(n_classes, divergences=["euclidean", "gkl"], combiner="mean", **parameters)
    model.fit(X[:N], target(n_classes)[:N], WEIGHTS[:N])
    (block,) = local_fits._design_rows(
        model._ensemble.experts, X[:N], target(n_classes)[:N], WEIGHTS[:N]
    )
    logistic, layout = n_classes > 0, block.layout
    penalties = (
        np.r_[1e-3, np.full(layout["design"].shape[1] - 1, 2.0)],
        np.r_[0.1, np.full(layout["inputs"].shape[1] - 1, 3.0 if logistic else 0.3)],
    )

    def twin(kept=1.0):
        y, weights = block.targets[:, 0], block.weights * kept
        return view_scores(layout, y, weights, penalties, logistic=logistic)

    total = total_over(block)
    *_, left_out = local_fits._fit_output(0, block, total, logistic=logistic, leave_one_out=True)
    return model, left_out, twin


@pytest.mark.parametrize("softness", [0, 0.3])
def test_ridge_views_match_the_twin(softness):
    model, _, twin = fit_with_twin(0, softness=softness, clip=False)
    y, weights = target(0)[:N], WEIGHTS[:N]
    mean = np.average(y, weights=weights)
    spread = np.sqrt(np.average((y - mean) ** 2, weights=weights))
    np.testing.assert_allclose(model.transform(X[:N]), mean + spread * twin(), atol=1e-9)


def test_logistic_views_match_the_twin():
    model, _, twin = fit_with_twin(2)
    np.testing.assert_allclose(model.transform(X[:N]), special.expit(twin()), atol=1e-3)


def really_left_out(twin, rows):
    return np.array([twin(np.arange(N) != row)[row] for row in rows])


@pytest.mark.parametrize("softness", [0, 0.3])
def test_leave_one_out_is_exact_for_ridge(softness):
    _, left_out, twin = fit_with_twin(0, softness=softness)
    np.testing.assert_allclose(left_out[:8], really_left_out(twin, range(8)), atol=1e-9)


def test_leave_one_out_is_close_for_logistic_models():
    _, left_out, twin = fit_with_twin(2)
    exact = really_left_out(twin, range(12))
    assert np.abs(left_out[:12] - exact).mean() < 0.15 * np.abs(twin()[:12] - exact).mean()


def test_rows_beyond_the_sample_reach_the_local_models(monkeypatch):
    monkeypatch.setattr("consensio._data.dataset.SAMPLE_ROWS", 150)
    model = kfc(combiner="mean").fit(X, target(0))
    unsampled = np.setdiff1d(np.arange(len(X)), model.held_out_rows_)
    assert len(unsampled) == 250
    changed = target(0).copy()
    changed[unsampled] = 0
    other = kfc(combiner="mean").fit(X, changed)
    for ours, theirs in zip(model.views_, other.views_, strict=True):
        np.testing.assert_array_equal(ours.centers, theirs.centers)
    assert other.predict(X).std() < 0.6 * model.predict(X).std()
