import numpy as np
import pytest
from scipy import optimize, special
from sklearn import metrics
from sklearn.metrics import get_scorer

from consensio.combiners import Blend

random = np.random.default_rng(0)
SIGNAL = random.normal(size=4000)
NOISE = (
    random.standard_t(3, (4000, 8)) * np.linspace(0.3, 1.2, 8) + random.normal(size=(4000, 1)) / 3
)
VALUES, Y = (
    SIGNAL[:, None] + NOISE + np.linspace(-0.5, 0.5, 8),
    SIGNAL + random.exponential(0.3, 4000),
)
SECOND = special.expit(2 * SIGNAL[:, None] + 2 * NOISE)
LABELS = (2 * SIGNAL + random.logistic(size=4000) > 0).astype(int)
FIT, TEST = slice(600), slice(600, None)


def upper_pinball(y, predicted, sample_weight=None):
    return metrics.mean_pinball_loss(y, predicted, alpha=0.9, sample_weight=sample_weight)


CASES = {
    "r2": (VALUES, Y, metrics.r2_score),
    "neg_mean_absolute_error": (VALUES, Y, lambda *a, **k: -metrics.mean_absolute_error(*a, **k)),
    metrics.make_scorer(upper_pinball, greater_is_better=False): (
        VALUES,
        Y,
        lambda *a, **k: -upper_pinball(*a, **k),
    ),
    "neg_log_loss": (SECOND, LABELS, lambda *a, **k: -metrics.log_loss(*a, **k)),
    "neg_brier_score": (SECOND, LABELS, lambda *a, **k: -metrics.brier_score_loss(*a, **k)),
    "roc_auc": (SECOND, LABELS, metrics.roc_auc_score),
    "f1": (SECOND, LABELS, lambda y, p, **k: metrics.f1_score(y, p > 0.5, **k)),
}


def blend(scoring, predictions, y, **keywords):
    task = "regression" if y.dtype.kind == "f" else "classification"
    return Blend(scoring=scoring, task=task).fit(predictions[FIT], y[FIT], **keywords).weights_


def greedy(predictions, y, metric, n_steps=15):
    """Ensemble selection with replacement (Caruana and others, 2004)."""
    counts = np.zeros(predictions.shape[1])
    for step in range(1, n_steps + 1):
        trials = (predictions @ counts + predictions.T) / step
        counts[np.argmax([metric(y, trial) for trial in trials])] += 1
    return counts / n_steps


@pytest.mark.slow
@pytest.mark.parametrize("scoring", CASES, ids=str)
def test_it_beats_every_expert_and_matches_greedy_selection(scoring):
    predictions, y, metric = CASES[scoring]
    weights = blend(scoring, predictions, y)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert metric(y[FIT], predictions[FIT] @ weights) > max(
        metric(y[FIT], one) for one in predictions[FIT].T
    )
    rival = metric(y[TEST], predictions[TEST] @ greedy(predictions[FIT], y[FIT], metric))
    assert metric(y[TEST], predictions[TEST] @ weights) > rival - 0.005 * abs(rival)


@pytest.mark.parametrize("scoring", CASES, ids=str)
def test_weights_say_which_rows_count(scoring):
    predictions, y, _ = CASES[scoring]
    truth, late = y if predictions is VALUES else 0.1 + 0.8 * y, np.arange(len(y)) >= 100
    # The first expert is right on the few heavy rows, and the second on all the others.
    pair = np.column_stack([np.where(late, truth[::-1], truth), np.where(late, truth, truth[::-1])])
    assert blend(scoring, pair, y, sample_weight=np.where(late, 1e-3, 1)[FIT])[0] > 0.5
    assert blend(scoring, pair, y)[0] < 0.5


def test_the_absolute_error_is_that_of_the_linear_program():
    errors, identity = VALUES[:200] - Y[:200, None], np.eye(200)
    exact = optimize.linprog(
        np.r_[np.zeros(8), np.ones(400) / 200],
        A_eq=np.block([[errors, identity, -identity], [np.ones((1, 8)), np.zeros((1, 400))]]),
        b_eq=np.r_[np.zeros(200), 1],
    ).fun
    weights = Blend(scoring="neg_mean_absolute_error").fit(VALUES[:200], Y[:200]).weights_
    assert np.abs(errors @ weights).mean() == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("scoring", ["r2", "neg_mean_absolute_error"])
def test_a_wild_expert_changes_nothing(scoring):
    weights = blend(scoring, np.column_stack([VALUES, 1e200 * Y]), Y)
    np.testing.assert_allclose(weights, [*blend(scoring, VALUES, Y), 0], atol=1e-9)


def test_a_scorer_sees_the_labels_as_they_are():
    scorer = metrics.make_scorer(metrics.recall_score, pos_label="ill")
    both = np.column_stack([SECOND[:, 0], np.zeros(4000)])
    assert blend(scorer, both, np.array(["ill", "well"])[LABELS])[1] > 0.5


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("auc", "a scorer or its name"),
        (3, "must be a scorer"),
        (lambda *_: np.nan, "NaN"),
    ],
)
def test_a_faulty_scoring(scoring, message):
    with pytest.raises(ValueError, match=message):
        blend(scoring, VALUES, Y)


@pytest.mark.slow
@pytest.mark.parametrize("scoring", [None, "neg_median_absolute_error"])
def test_the_cross_fitted_score_is_no_flattery(scoring):
    random = np.random.default_rng(0)
    predictions, y = random.normal(size=(60, 40)), random.normal(size=60)
    blend = Blend(scoring=scoring).fit(predictions, y)
    seen = get_scorer(scoring or "neg_mean_squared_error")(blend, predictions, y)
    assert 4 * seen < blend.held_out_score_ < 1.2 * seen


@pytest.mark.parametrize(
    ("scoring", "change", "message"),
    [
        ("roc_auc", lambda p: p, "cannot score a blend for numbers"),
        (lambda truth, predicted: 0, lambda p: p, "make_scorer"),
        (None, lambda p: [p[:, 0], p[:9, 1]], "different shapes"),
        (None, lambda p: list(p.T), "second axis"),
    ],
)
def test_mismatched_inputs_name_the_cure(scoring, change, message):
    predictions = np.random.default_rng(0).random((30, 2))
    with pytest.raises(ValueError, match=message):
        Blend(scoring=scoring).fit(change(predictions), predictions.sum(axis=1))
