"""Learned confidence finds out which expert to trust on which row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss

from consensio.combiners import CFEnsemble, LearnedConfidence

random = np.random.default_rng(0)
REGION = random.integers(3, size=2400)
INPUTS = pd.DataFrame({"region": np.array(list("abc"))[REGION], "noise": random.random(2400)})
# Each expert gives the true probability in its own region, and as confident a guess elsewhere.
ANSWERS = expit(3 * random.normal(size=(2400, 3)))
TRUTH = ANSWERS[np.arange(2400), REGION]
Y = random.random(2400) < TRUTH
OLD, NEW = slice(1200), slice(1200, None)


def fitted(confidence, answers=ANSWERS):
    model = CFEnsemble(confidence=confidence, random_state=0)
    return model.fit(answers[OLD], Y[OLD], inputs=INPUTS[OLD])


def loss(model):
    return log_loss(Y[NEW], model.predict_proba(ANSWERS[NEW], inputs=INPUTS[NEW]))


def test_it_nears_the_true_probabilities_and_trusts_the_regions_own_expert():
    model, best = pickle.loads(pickle.dumps(fitted("learned"))), log_loss(Y[NEW], TRUTH[NEW])
    assert loss(model) < 1.12 * best and loss(fitted("uniform")) > 1.5 * best
    assert np.mean(model.trust(ANSWERS[NEW], inputs=INPUTS[NEW]).argmax(1) == REGION[NEW]) > 0.9
    with pytest.raises(ValueError, match="Pass `inputs`"):
        model.predict(ANSWERS[NEW])


def test_where_nothing_shows_the_region_it_costs_next_to_nothing():
    assert loss(fitted(LearnedConfidence(use_inputs=False))) < 1.005 * loss(fitted("uniform"))


def test_a_missing_answer_gets_no_trust_and_a_later_fit_drops_the_gate():
    answers = np.where(np.random.default_rng(1).random(ANSWERS.shape) < 0.4, np.nan, ANSWERS)
    model = fitted("learned", answers)
    assert not model.trust(answers, inputs=INPUTS)[np.isnan(answers)].any()
    np.testing.assert_allclose(model.predict_proba(answers, inputs=INPUTS).sum(axis=1), 1)
    model.set_params(confidence="uniform").fit(ANSWERS[OLD], Y[OLD])
    assert loss(model) == loss(fitted("uniform"))


def test_an_expert_that_never_answered_in_fit_is_ignored():
    silent = np.column_stack([ANSWERS, np.full(len(Y), np.nan)])
    model = fitted("learned", silent)
    found = (
        model.predict_proba(one, inputs=INPUTS) for one in (silent, np.nan_to_num(silent, nan=0.99))
    )
    np.testing.assert_allclose(*found, atol=1e-3)
