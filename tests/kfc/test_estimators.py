"""What KFC and KFCBoost both promise."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from tests.kfc.problems import VALUES, WEIGHTS, X, answers, boost, kfc, target

both = pytest.mark.parametrize("make", [kfc, boost])
every_task = pytest.mark.parametrize("n_classes", [0, 2, 3])


@pytest.mark.slow
@parametrize_with_checks(
    [kfc(0, divergences="gkl"), kfc(2, divergences="gkl"), boost(0), boost(2)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "clusterings are drawn at random"
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@both
@every_task
def test_a_prediction_depends_on_neither_batch_nor_layout_nor_saving(make, n_classes):
    model = make(n_classes).fit(X, target(n_classes))
    expected = answers(model, X)
    for rows in (slice(1), slice(7, 40), slice(None, None, -3)):
        np.testing.assert_array_equal(answers(model, X[rows]), expected[rows])
    np.testing.assert_array_equal(answers(pickle.loads(pickle.dumps(model)), X), expected)
    model.fit(np.asfortranarray(X), target(n_classes))
    np.testing.assert_array_equal(answers(model, X), expected)


@pytest.mark.slow
@both
@pytest.mark.parametrize("n_classes", [0, 3])
def test_the_same_bits_on_any_number_of_threads(make, n_classes):
    rows = np.tile(X, (8, 1)) + np.random.default_rng(0).normal(0, 0.01, (3200, 4))
    found = set()
    for threads in (1, 2, 4):
        with threadpool_limits(threads, "consensio"):
            model = make(n_classes).fit(rows, np.tile(target(n_classes), 8))
            found.add(answers(model, rows).tobytes())
    assert len(found) == 1


@pytest.mark.slow
@both
@pytest.mark.parametrize(("factor", "shift"), [(1e-6, 0), (1, 1e8), (1e200, 0), (1e-200, 0)])
def test_units_do_not_matter(make, factor, shift):
    expected = make().fit(X, VALUES).predict(X)
    found = make().fit(X * factor, VALUES * factor + shift).predict(X * factor)
    np.testing.assert_allclose((found - shift) / factor, expected, atol=1e-5)


@pytest.mark.slow
@both
@every_task
def test_only_the_proportions_of_weights_matter_and_zero_drops_a_row(make, n_classes):
    y, kept = target(n_classes), np.arange(400) % 4 > 0
    expected = answers(make(n_classes).fit(X[kept], y[kept], WEIGHTS[kept]), X)
    wild = np.where(kept[:, None], X, 1e9), np.where(kept, y, 0 if n_classes else 1e9)
    found = answers(make(n_classes).fit(*wild, 1024 * WEIGHTS * kept), X)
    np.testing.assert_allclose(found, expected, atol=1e-7)


@both
def test_heavy_rows_count_for_more(make):
    rows, y = np.tile(X, (2, 1)), np.r_[VALUES, VALUES + 10]
    model = make().fit(rows, y, np.repeat([9, 1], 400))
    assert np.mean(model.predict(X) - VALUES) == pytest.approx(1, abs=0.1)


@pytest.mark.slow
@both
@pytest.mark.parametrize("labels", [[-1, 1], [3, 70], ["no", "yes"], [False, True]], ids=str)
def test_labels_of_any_type(make, labels):
    expected = np.array(labels)[make(2).fit(X, target(2)).predict(X)]
    for holder in (np.asarray, pd.Categorical):
        y = holder(np.array(labels)[target(2)])
        np.testing.assert_array_equal(make(2).fit(X, y).predict(X), expected)


@both
def test_degenerate_tables_get_sensible_predictions(make):
    np.testing.assert_allclose(make().fit(X, np.full(400, 3.3)).predict(X), 3.3)
    same = make().fit(np.ones((400, 2)), VALUES).predict([[1, 1], [5, -5]])
    np.testing.assert_allclose(same, VALUES.mean(), atol=0.02)


@both
def test_trends_go_on_only_without_clipping(make):
    y, far = 2 * X[:, 0], [[3, 0.5, 0.5, 0.5]]
    assert make().fit(X, y).predict(far) <= y.max()
    assert make(clip=False).fit(X, y).predict(far) == pytest.approx(6, rel=0.2)


@both
def test_intervals_cover_new_rows(make):
    lower, upper = make().fit(X[:250], VALUES[:250]).predict_interval(X[250:], 0.9)
    assert 0.83 < np.mean((lower <= VALUES[250:]) & (VALUES[250:] <= upper)) < 0.98


@both
def test_a_regression_target_is_refused(make):
    with pytest.raises(ValueError, match="regression target"):
        make(2).fit(X, VALUES)


@both
def test_progress_is_shown_only_when_asked(make, capsys):
    make().fit(X, VALUES)
    assert capsys.readouterr() == ("", "")
    make(verbose=True).fit(X, VALUES)
    assert "%|" in capsys.readouterr().err
