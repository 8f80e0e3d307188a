import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

from consensio.combiners import LogPool, Mean, Stacking, Vote, WeightedMean, as_probabilities

random = np.random.default_rng(0)
GUESSES = random.normal(size=(90, 4))
VALUES = GUESSES @ [1, 0.5, -0.7, 0] + 3 + random.normal(size=90)
CHANCES = random.dirichlet([0.5] * 3, (90, 4))
CLASSES = (CHANCES[:, 0] + 0.3 * random.random((90, 3))).argmax(axis=1)
WEIGHTS = random.exponential(size=90)


def test_mean_skips_gaps_and_falls_back_on_the_target():
    mean = Mean().fit([[1, 2], [2, 3], [4, 4]], [1, 2, 6], sample_weight=[2, 1, 1])
    assert mean.predict([[1, 3], [np.nan, 5], [np.nan, np.nan]]).tolist() == [2, 5, 2.5]


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_weighted_mean_is_least_squares(fit_intercept, positive):
    settings = {"fit_intercept": fit_intercept, "positive": positive}
    ours = WeightedMean(**settings).fit(GUESSES, VALUES, sample_weight=WEIGHTS)
    theirs = LinearRegression(**settings).fit(GUESSES, VALUES, WEIGHTS)
    np.testing.assert_allclose(ours.weights_, theirs.coef_, atol=1e-10)
    np.testing.assert_allclose(ours.predict(GUESSES), theirs.predict(GUESSES))


def test_vote_is_the_mode_with_ties_to_the_first_class():
    labels = np.array([3, 8, 70])[CHANCES.argmax(axis=2)]
    vote = Vote().fit(labels, labels[:, 0])
    np.testing.assert_array_equal(vote.predict(labels), stats.mode(labels, axis=1).mode)
    np.testing.assert_array_equal(vote.predict(CHANCES), vote.predict(labels))
    with pytest.raises(ValueError, match="label 5"):
        vote.predict([[3, 5, 8, 8]])


def test_log_pool_minimises_its_penalised_loss():
    logs = np.log(np.maximum(CHANCES, 0.005))

    def pooled(parameters):
        return special.softmax(parameters[:4] @ logs + parameters[4:], axis=1)

    def loss(parameters):
        penalty = ((parameters[:4] - 0.25) ** 2).sum() + (parameters[4:] ** 2).sum()
        return 5 * penalty - WEIGHTS @ np.log(pooled(parameters)[np.arange(90), CLASSES])

    bounds = [(0, None)] * 4 + [(None, None)] * 3
    best = optimize.minimize(loss, np.zeros(7), method="SLSQP", bounds=bounds, tol=1e-12).x
    pool = LogPool().fit(CHANCES, CLASSES, sample_weight=WEIGHTS)
    np.testing.assert_allclose(pool.predict_proba(CHANCES), pooled(best), atol=1e-5)


def test_stacking_is_its_final_estimator():
    flat = CHANCES.reshape(90, -1)
    np.testing.assert_allclose(
        Stacking().fit(CHANCES, CLASSES).predict_proba(CHANCES),
        LogisticRegression().fit(flat, CLASSES).predict_proba(flat),
    )
    tree = DecisionTreeRegressor(max_depth=3, random_state=0)
    stack = Stacking(tree).fit(GUESSES, VALUES, sample_weight=WEIGHTS)
    expected = tree.fit(GUESSES, VALUES, WEIGHTS).predict(GUESSES)
    np.testing.assert_array_equal(stack.predict(GUESSES), expected)


def test_as_probabilities_reads_labels_and_chances():
    np.testing.assert_array_equal(
        as_probabilities([["b", None, "a"]]), [[[0, 1], [np.nan, np.nan], [1, 0]]]
    )
    np.testing.assert_array_equal(as_probabilities([[7, 3]]), [[[0, 1], [1, 0]]])
    np.testing.assert_array_equal(as_probabilities([[0.25]]), [[[0.75, 0.25]]])
    with pytest.raises(ValueError, match="sum to 1"):
        as_probabilities(CHANCES.transpose(0, 2, 1))
