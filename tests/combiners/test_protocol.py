"""What every combiner promises, for each of its tasks."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import GridSearchCV
from sklearn.utils import get_tags

from consensio.combiners.names import BY_NAME

N = 160
random = np.random.default_rng(0)
INPUTS = random.normal(size=(2 * N, 3))
VALUES = 2 * INPUTS[:, 0] + random.normal(0, 0.3, 2 * N)
GUESSES = 2 * INPUTS[:, :1] + random.normal(0, [0.4, 0.5, 0.7], (2 * N, 3))
CLASSES = (2 * INPUTS + random.gumbel(size=(2 * N, 3))).argmax(axis=1)
CHANCES = softmax(2 * INPUTS[:, None] + random.normal(0, 0.7, (2 * N, 4, 3)), axis=2)
SECOND = CHANCES[:, :, 0]
DATA = {"regression": (GUESSES, VALUES), "classification": (CHANCES, CLASSES)}

REGRESSORS, CLASSIFIERS = (
    [name for name, kind in BY_NAME.items() if task in kind._tasks] for task in DATA
)
each_regressor = pytest.mark.parametrize("name", REGRESSORS)
each_classifier = pytest.mark.parametrize("name", CLASSIFIERS)
each_pair = pytest.mark.parametrize(
    ("name", "task"), [(name, task) for name, kind in BY_NAME.items() for task in kind._tasks]
)


def new(name, task):
    combiner = BY_NAME[name]()
    wanted = {"task": task, "random_state": 0}
    return combiner.set_params(**{k: v for k, v in wanted.items() if k in combiner.get_params()})


def fitted(name, task, predictions=None, y=None, **keywords):
    predictions = DATA[task][0] if predictions is None else predictions
    y = DATA[task][1] if y is None else y
    return new(name, task).fit(predictions[:N], y[:N], inputs=INPUTS[:N], **keywords)


def answer(combiner, predictions, rows=slice(N, None)):
    method = combiner.predict if is_regressor(combiner) else combiner.predict_proba
    return method(predictions[rows], inputs=INPUTS[rows])


@each_regressor
def test_regression_is_about_as_good_as_the_best_expert(name):
    error = mean_squared_error(VALUES[N:], answer(fitted(name, "regression"), GUESSES))
    assert error < 1.15 * mean_squared_error(VALUES[N:], GUESSES[N:, 0])


@each_classifier
def test_probabilities_follow_the_row(name):
    combiner = fitted(name, "classification")
    probabilities = answer(combiner, CHANCES)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert log_loss(CLASSES[N:], 0.97 * probabilities + 0.01) < 0.7 * np.log(3)
    labels = combiner.predict(CHANCES[N:], inputs=INPUTS[N:])
    np.testing.assert_array_equal(labels, probabilities.argmax(axis=1))


@each_pair
def test_a_row_does_not_depend_on_its_batch(name, task):
    combiner, predictions = fitted(name, task), DATA[task][0]
    alone = [answer(combiner, predictions, [row])[0] for row in range(N, N + 5)]
    np.testing.assert_allclose(alone, answer(combiner, predictions)[:5], rtol=1e-12, atol=1e-15)


@each_pair
def test_cloning_refitting_and_later_writes_change_nothing(name, task):
    predictions, y, inputs = DATA[task][0][:N].copy(), DATA[task][1][:N].copy(), INPUTS[:N].copy()
    combiner = clone(new(name, task)).fit(predictions[::2], y[::2], inputs=inputs[::2])
    combiner.fit(predictions, y, inputs=inputs)
    np.testing.assert_array_equal(predictions, DATA[task][0][:N])
    predictions[:] = y[:] = inputs[:] = 0
    expected = answer(fitted(name, task), DATA[task][0])
    np.testing.assert_array_equal(answer(combiner, DATA[task][0]), expected)
    assert combiner.get_params() == new(name, task).get_params()


@each_pair
def test_rows_of_no_weight_teach_nothing(name, task):
    predictions, y = DATA[task]
    weights = (np.arange(N) >= 40).astype(float)
    spoilt = np.r_[y[:40][::-1], y[40:]]
    clean, dirty = (
        answer(
            fitted(name, task, y=t, sample_weight=weights, groups=np.arange(N) // 4), predictions
        )
        for t in (y, spoilt)
    )
    np.testing.assert_allclose(dirty, clean, atol=1e-6)


@each_pair
def test_a_search_tunes_it_on_a_prediction_matrix(name, task):
    combiner = new(name, task)
    assert (is_regressor if task == "regression" else is_classifier)(combiner)
    predictions, y = DATA[task]
    if name != "mixcobra":
        search = GridSearchCV(combiner, {}, cv=2, error_score="raise").fit(predictions[:N], y[:N])
        assert search.best_score_ > 0.6


@each_regressor
@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1e100, 0), (1, 1e8)])
def test_the_targets_unit_does_not_matter(name, factor, shift):
    expected = answer(fitted(name, "regression"), GUESSES)
    moved = GUESSES * factor + shift
    combiner = fitted(name, "regression", moved, VALUES * factor + shift)
    np.testing.assert_allclose((answer(combiner, moved) - shift) / factor, expected, atol=1e-3)


@each_regressor
def test_a_constant_target_or_identical_rows_give_the_mean(name):
    same = np.full((N, 3), 7.0)
    for y in (same[:, 0], np.tile([6.0, 7, 7, 8], N // 4)):
        combiner = new(name, "regression").fit(same, y, inputs=same)
        np.testing.assert_allclose(combiner.predict(same, inputs=same), 7)


@pytest.mark.slow
@each_pair
@pytest.mark.parametrize("experts", [[0], [0, 0, 1], [0, 1, -1]])
def test_lone_duplicated_and_constant_experts(name, task, experts):
    predictions, y = DATA[task]
    constant = np.broadcast_to(predictions.mean(axis=(0, 1)), predictions[:, :1].shape)
    chosen = np.concatenate([predictions, constant], axis=1)[:, experts]
    combiner = fitted(name, task, chosen)
    assert np.isfinite(answer(combiner, chosen)).all()
    assert combiner.score(chosen[N:], y[N:], inputs=INPUTS[N:]) > 0.6


@pytest.mark.slow
@each_classifier
@pytest.mark.parametrize(
    "labels",
    [[-1, 1], [3, 70], ["no", "yes"], [False, True], pd.Categorical(["a", "b"], ["b", "z", "a"])],
)
def test_labels_are_only_names(name, labels):
    codes, both = (CLASSES == 0).astype(int), np.stack([1 - SECOND, SECOND], axis=2)
    named = fitted(name, "classification", both, pd.Series(labels).take(codes))
    plain = fitted(name, "classification", both, codes)
    np.testing.assert_array_equal(answer(named, both), answer(plain, both))
    predicted = plain.predict(both, inputs=INPUTS)
    assert named.predict(both, inputs=INPUTS).tolist() == np.array(labels)[predicted].tolist()


@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if name != "vote"])
def test_two_axes_are_the_second_classes_probabilities(name):
    both = np.stack([1 - SECOND, SECOND], axis=2)
    short, full = (
        answer(fitted(name, "classification", p, CLASSES == 0), p) for p in (SECOND, both)
    )
    np.testing.assert_allclose(short, full, atol=1e-9)


@each_regressor
def test_containers_do_not_matter(name):
    expected = answer(fitted(name, "regression"), GUESSES)
    frame = pd.DataFrame(GUESSES, columns=list("abc"))
    wide = np.repeat(GUESSES, 2, axis=1)[:, ::2]
    layouts = (np.asfortranarray(GUESSES), wide, GUESSES.tolist())
    for held in (*layouts, frame, frame.convert_dtypes(), pl.from_pandas(frame)):
        np.testing.assert_array_equal(answer(fitted(name, "regression", held), held), expected)


@each_pair
def test_missing_answers_are_used_or_refused_by_name(name, task):
    gappy = DATA[task][0].copy()
    gappy[::5, 1] = np.nan
    if get_tags(new(name, task)).input_tags.allow_nan:
        assert fitted(name, task, gappy).score(gappy[N:], DATA[task][1][N:]) > 0.6
    else:
        with pytest.raises(ValueError, match=r"NaN.*row 0, expert 1.*Mean"):
            fitted(name, task, gappy)


@each_pair
def test_bad_input_is_named_and_leaves_no_model(name, task):
    predictions, y = DATA[task]
    with pytest.raises(ValueError, match="2 experts"):
        answer(fitted(name, task), predictions[:, :2])
    combiner = new(name, task)
    with pytest.raises(ValueError, match="infinity"):
        combiner.fit(predictions + np.inf, y, inputs=INPUTS)
    with pytest.raises(ValueError, match="inconsistent numbers"):
        combiner.fit(predictions, y[1:], inputs=INPUTS)
    with pytest.raises(NotFittedError):
        combiner.predict(predictions, inputs=INPUTS)


@each_classifier
def test_bad_probabilities_and_targets_are_named(name):
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        fitted(name, "classification", 3 * CHANCES - 1)
    with pytest.raises(ValueError, match="regression target"):
        fitted(name, "classification", y=VALUES)


@pytest.mark.parametrize("name", sorted(set(REGRESSORS) & set(CLASSIFIERS)))
def test_the_task_is_inferred_unless_it_is_ambiguous(name):
    assert is_regressor(fitted(name, "auto", GUESSES, VALUES))
    assert is_classifier(fitted(name, "auto", CHANCES, CLASSES))
    for y in (CLASSES == 0, np.array(list("abc"))[CLASSES]):
        with pytest.raises(ValueError, match="task="):
            fitted(name, "auto", SECOND, y)
