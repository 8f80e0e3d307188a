"""The losses against scikit-learn's metrics, SciPy and finite differences."""

from functools import partial

import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from consensio._objective.losses import Huber, LogLoss, SquaredError, Tweedie, regression_loss


def huber(y, predictions, sample_weight):
    return np.average(special.huber(Huber().threshold, y - predictions), weights=sample_weight)


METRICS = [
    (regression_loss("squared_error"), metrics.root_mean_squared_error),
    (regression_loss("absolute_error"), metrics.mean_absolute_error),
    (regression_loss("huber"), huber),
    (regression_loss("quantile", quantile=0.8), partial(metrics.mean_pinball_loss, alpha=0.8)),
    (regression_loss("poisson"), metrics.mean_poisson_deviance),
    (regression_loss("gamma"), metrics.mean_gamma_deviance),
    (regression_loss("tweedie", power=1.3), partial(metrics.mean_tweedie_deviance, power=1.3)),
    (LogLoss(2), metrics.log_loss),
    (LogLoss(4), metrics.log_loss),
]
LOSSES = [loss for loss, _ in METRICS]


def sample(loss):
    random = np.random.default_rng(0)
    y = random.integers(loss.n_classes, size=400) if loss.n_classes else random.gamma(1, 2, 400)
    if isinstance(loss, Tweedie) and loss.power < 2:
        y[::3] = 0
    return y, random.normal(size=(400, loss.n_outputs)), random.uniform(0.5, 1.5, 400)


@pytest.mark.parametrize(("loss", "metric"), METRICS, ids=[repr(loss) for loss, _ in METRICS])
def test_the_summary_is_the_usual_metric(loss, metric):
    y, scores, weights = sample(loss)
    predictions = loss.inverse_link(scores)
    expected = metric(y, predictions, sample_weight=weights)
    assert loss.summary(y, predictions, weights) == pytest.approx(expected)
    np.testing.assert_allclose(loss.inverse_link(loss.link(predictions)), predictions)


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_derivatives_match_finite_differences(loss):
    y, scores, _ = sample(loss)
    gradient, hessian = loss.derivatives(y, scores)
    for output, step in enumerate(1e-6 * np.eye(loss.n_outputs)):
        slope = (loss.smoothed(y, scores + step) - loss.smoothed(y, scores - step)) / 2e-6
        np.testing.assert_allclose(gradient[:, output], slope, atol=1e-5)
        bend = (loss.derivatives(y, scores + step)[0] - gradient)[:, output] / 1e-6
        if isinstance(loss, SquaredError | Tweedie | LogLoss):
            np.testing.assert_allclose(hessian[:, output], bend, rtol=1e-4)
        else:
            assert (hessian[:, output] >= bend - 1e-4).all()


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_no_nearby_constant_beats_the_baseline(loss):
    y, _, weights = sample(loss)

    def summary(shift):
        scores = np.tile(loss.baseline(y, weights), (len(y), 1))
        scores[:, 0] += shift
        return loss.summary(y, loss.inverse_link(scores), weights)

    assert summary(0) < min(summary(-0.15), summary(0.15))


def test_the_rmse_of_huge_errors_is_finite():
    assert SquaredError().summary(np.full(4, 1e200), np.zeros(4)) == pytest.approx(1e200)


@pytest.mark.parametrize(
    ("name", "y"), [("poisson", [1, -1]), ("gamma", [1, 0]), ("tweedie", [0, 0])]
)
def test_a_target_outside_the_domain_is_refused_by_name(name, y):
    with pytest.raises(ValueError, match=f"loss='{name}'"):
        regression_loss(name).check_target(np.array(y))
    regression_loss(name).check_target(np.array([*y, 2]), np.array([0, 0, 1]))
