"""Thresholds, costs and prediction sets."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, log_loss, make_scorer

from consensio import (
    ConsensusClassifier,
    KFCBoostClassifier,
    KFCClassifier,
    KFCKernelClassifier,
    report,
)
from consensio.combiners import Vote
from tests.io.models import as_file, from_file

random = np.random.default_rng(0)
X = random.normal(size=(23_000, 3))
CHANCES = expit(1.5 * X[:, 0] - 3.8)
RARE = np.array(["no", "yes"])[1 * (random.random(len(X)) < CHANCES)]
FOUR = (random.random((len(X), 1)) > softmax(X @ random.normal(size=(3, 4)), 1).cumsum(1)).sum(1)
TRAIN, TEST = slice(3000), slice(3000, None)
MODELS = [
    KFCBoostClassifier(max_iter=60),
    KFCClassifier(n_draws=1, n_clusters=2),
    KFCKernelClassifier(),
    ConsensusClassifier([("a", LogisticRegression())]),
]


def fitted(y=RARE, model=MODELS[0], **parameters):
    return clone(model).set_params(random_state=0, **parameters).fit(X[TRAIN], y[TRAIN])


@pytest.mark.parametrize("model", MODELS, ids=lambda one: type(one).__name__)
def test_f1_nears_that_of_the_true_probabilities_and_survives_saving(model):
    model, truth = fitted(model=model, decision="f1"), RARE[TEST] == "yes"
    best = max(f1_score(truth, CHANCES[TEST] > one) for one in np.linspace(0.05, 0.5, 10))
    predicted = model.predict(X[TEST])
    assert f1_score(truth, predicted == "yes") > 0.9 * best
    above = model.predict_proba(X[TEST])[:, 1] > model.threshold_
    np.testing.assert_array_equal(predicted == "yes", above)
    if not isinstance(model, ConsensusClassifier):
        np.testing.assert_array_equal(from_file(as_file(model)).predict(X[TEST]), predicted)


def test_a_decision_changes_no_probability():
    plain, tuned = fitted(), fitted(decision="balanced_accuracy")
    np.testing.assert_array_equal(plain.predict_proba(X[:99]), tuned.predict_proba(X[:99]))
    assert plain.threshold_ == 0.5
    assert tuned.threshold_ == pytest.approx(CHANCES.mean(), rel=0.5)
    assert balanced_accuracy_score(RARE[TEST], tuned.predict(X[TEST])) > 0.75


@pytest.mark.slow
def test_a_scorer_may_name_its_positive_class():
    second = fitted(decision=make_scorer(f1_score, pos_label="yes"))
    assert second.threshold_ == fitted(decision="f1").threshold_
    assert fitted(decision=make_scorer(f1_score, pos_label="no")).threshold_ > 0.3


def test_classes_that_never_overlap_are_cut_between_them():
    y = RARE == "yes"
    model = KFCBoostClassifier(decision="f1", max_iter=40, random_state=0)
    model.fit(X[TRAIN] + 30 * y[TRAIN, None], y[TRAIN])
    assert model.score(X[TEST] + 30 * y[TEST, None], y[TEST]) > 0.9995


def test_costs_give_the_textbook_threshold_whatever_the_class_weights():
    costs = {("yes", "no"): 9}
    plain, weighted = fitted(decision=costs), fitted(decision=costs, class_weight={"yes": 5})
    assert plain.threshold_ == pytest.approx(0.1)
    assert weighted.threshold_ == pytest.approx(5 / 14)
    assert np.mean(plain.predict(X[TEST]) == weighted.predict(X[TEST])) > 0.95
    assert from_file(as_file(plain)).decision == costs


def test_of_many_classes_the_cheapest_is_chosen():
    matrix = random.uniform(1, 9, (4, 4)) * (1 - np.eye(4))
    model = fitted(FOUR, decision=dict(np.ndenumerate(matrix)))
    expected = (model.predict_proba(X[:500]) @ matrix).argmin(axis=1)
    np.testing.assert_array_equal(model.predict(X[:500]), expected)
    assert model.threshold_ is None


@pytest.mark.parametrize(
    ("decision", "y", "message"),
    [
        ("f2", RARE, "unknown"),
        (0.3, RARE, "unknown"),
        ("roc_auc", RARE, "threshold changes"),
        (f1_score, RARE, "make_scorer"),
        ("f1_macro", FOUR, "two classes"),
        ({(1, 0): 5}, RARE, "pair"),
        ({("yes", "no"): np.nan}, RARE, "finite"),
        ({("yes", "yes"): 5}, RARE, "right answer"),
    ],
)
def test_a_bad_decision_is_refused(decision, y, message):
    with pytest.raises(ValueError, match=message):
        fitted(y, decision=decision)


def test_out_of_fold_probabilities_have_the_claimed_loss():
    model = fitted(model=MODELS[3])
    found = log_loss(RARE[model.held_out_rows_], model.held_out_predictions_)
    assert found == pytest.approx(model.held_out_loss_)


@pytest.mark.parametrize("class_weight", [None, {0: 6}])
def test_sets_cover_as_asked_or_as_the_likeliest_class_does(class_weight):
    model = from_file(as_file(fitted(FOUR, class_weight=class_weight)))
    accuracy, before = model.score(X[TEST], FOUR[TEST]), False
    for coverage in 0.3, 0.8, 0.9, 0.99:
        sets = model.predict_set(X[TEST], coverage)
        assert sets.dtype == bool and sets.any(axis=1).all() and (sets >= before).all()
        covered, before = sets[np.arange(len(sets)), FOUR[TEST]].mean(), sets
        assert covered == pytest.approx(max(coverage, accuracy), abs=0.02)


def test_too_few_rows_for_a_coverage_give_every_class():
    model = KFCBoostClassifier(max_iter=9, random_state=0).fit(X[:40], FOUR[:40] % 2)
    assert model.predict_set(X[:50], 0.99).all()
    assert not model.predict_set(X[:50], 0.5).all()


def test_a_new_subject_gets_sets_of_its_own():
    ids = np.arange(4000) // 10
    y = np.where(random.random(4000) < 0.97, random.integers(4, size=400)[ids], 0)
    table = pd.DataFrame({"id": [f"p{one}" for one in ids], "x": X[:4000, 0]})
    model = KFCBoostClassifier(subject="id", max_iter=60, random_state=0).fit(
        table[:2000], y[:2000]
    )
    known, new = model.predict_set(table[:2000]), model.predict_set(table[2000:])
    assert known.sum(axis=1).mean() < 1.1
    assert new[np.arange(2000), y[2000:]].mean() == pytest.approx(0.9, abs=0.08)


def test_votes_give_sets_too():
    model = fitted(FOUR, MODELS[3], combiner=Vote())
    assert model.predict_set(X[TEST])[np.arange(20_000), FOUR[TEST]].mean() > 0.88


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("legit", "fraud"), ("no", "yes"), (2, 1)])
def test_a_named_scorer_is_about_the_same_rows_whatever_they_are_called(labels):
    y = np.array(labels)[1 * (RARE == "yes")]
    model = fitted(y, decision="f1")
    assert f1_score(RARE[TEST] == "yes", model.predict(X[TEST]) == labels[1]) > 0.3
    assert f"“{labels[1]}” is predicted where its probability is above 0.1" in report(model).html


@pytest.mark.slow
def test_the_higher_of_two_ordered_classes_is_positive():
    y = pd.Categorical.from_codes(1 * (RARE == "no"), ["low", "high"], ordered=True)
    for given in (y, pd.DataFrame({"level": y})):
        assert "“high” is predicted" in report(fitted(given, decision="f1")).html


def test_a_cost_is_that_of_predicting_the_second_class_for_the_first():
    model = fitted(FOUR, KFCBoostClassifier(max_iter=9), decision={(0, 1): 50})
    costs = 1 - np.eye(4)
    costs[0, 1] = 50
    expected = (model.predict_proba(X[:500]) @ costs).argmin(axis=1)
    np.testing.assert_array_equal(model.predict(X[:500]), expected)
