import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from sklearn.metrics import log_loss

from consensio.combiners import Ewa
from tests.combiners.cobra import data

pytestmark = pytest.mark.filterwarnings("error")


def test_huge_losses_keep_their_difference():
    errors = np.sqrt([1e6, 1e6 + 1])
    y = np.arange(3.0)
    assert_allclose(Ewa(beta=1).fit(y[:, None] + errors, y).weights_, [0.731, 0.269], atol=1e-3)


@given(beta=st.floats(0, 200), task=st.sampled_from(["regression", "classification"]))
def test_weights_and_predictions_follow_the_formula(beta, task):
    predictions, y = data.panel(task, 60)
    weights = np.random.default_rng(0).integers(0, 3, len(y))
    if task == "regression":
        losses = np.average((predictions - y[:, None]) ** 2, axis=0, weights=weights)
    else:
        losses = [log_loss(y, one, sample_weight=weights) for one in predictions.swapaxes(0, 1)]
    expected = special.softmax(-beta * np.array(losses))
    model = Ewa(beta=beta).fit(predictions, y, sample_weight=weights)
    assert_allclose(model.weights_, expected, atol=1e-12)
    assert_allclose(data.combined(model, predictions), np.tensordot(predictions, expected, (1, 0)))


def test_the_default_beats_the_mean_and_the_best_expert():
    (predictions, y), (queries, truth) = data.regression(500), data.regression(2000, seed=1)
    model = Ewa().fit(predictions, y)
    ends = [Ewa(beta=beta).fit(predictions, y).score(queries, truth) for beta in (0, 1e300)]
    assert model.score(queries, truth) > max(ends)
    assert_allclose(Ewa(beta=model.beta_).fit(predictions, y).weights_, model.weights_)


@pytest.mark.parametrize("size", [1e30, 1e300])
def test_a_wild_expert_changes_nothing_for_the_others(size):
    predictions, y = data.regression(200)
    joined = np.column_stack([predictions, np.full(len(y), size)])
    found, expected = Ewa().fit(joined, y).predict(joined), Ewa().fit(predictions, y)
    assert_allclose(found, expected.predict(predictions), atol=1e-6)


def test_a_negative_beta_is_refused():
    with pytest.raises(ValueError, match="beta must be"):
        Ewa(beta=-1).fit(*data.regression(10))
