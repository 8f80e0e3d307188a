"""What every kernel combiner must survive."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from threadpoolctl import threadpool_limits

from consensio.combiners import Cobra, LocalStack, MixCobra
from tests.combiners.cobra import data

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.parametrize(
        "model",
        [
            Cobra(),
            Cobra(kernel="cobra", distance="agreement"),
            Cobra(max_reference=40),
            MixCobra(),
            LocalStack(),
            LocalStack(max_reference=40),
        ],
        ids=repr,
    ),
]

INPUTS = np.random.default_rng(9).normal(size=(1500, 2))


def answers(model, predictions, y, queries=None):
    queries = predictions if queries is None else queries
    model = clone(model).fit(predictions, y, inputs=INPUTS[: len(y)])
    return data.combined(model, queries, inputs=INPUTS[: len(queries)])


@pytest.mark.slow
@pytest.mark.parametrize(("unit", "offset"), [(1e-6, 0), (1, 1e8), (1e-250, 0), (1e250, 0)])
def test_the_unit_and_offset_change_nothing(model, unit, offset):
    (predictions, y), (queries, _) = data.regression(150), data.regression(40, seed=1)
    predictions, queries = np.tanh(predictions), np.tanh(queries)
    moved = answers(model, *(unit * part + offset for part in (predictions, y, queries)))
    assert_allclose((moved - offset) / unit, answers(model, predictions, y, queries), atol=1e-5)


@pytest.mark.parametrize("n_rows", [1, 2, 60])
def test_a_constant_target_is_predicted(model, n_rows):
    predictions, _ = data.regression(n_rows)
    assert_allclose(answers(model, predictions, np.full(n_rows, 7.0), predictions + 1), 7)


def test_identical_rows_give_the_mean_target(model):
    y = data.regression(60)[1]
    model = clone(model).fit(np.ones((60, 3)), y, inputs=np.ones((60, 2)))
    assert model.predict([[1, 1, 1]], inputs=[[1, 1]]) == pytest.approx(y.mean())


@pytest.mark.parametrize("columns", [[0], [0, 0], [0, 4], [4, 0, 0, 4]])
def test_one_expert_beside_copies_and_constants(model, columns):
    (predictions, y), (queries, truth) = data.regression(200), data.regression(200, seed=1)
    predictions, queries = (
        np.c_[part, np.ones(200)][:, columns] for part in (predictions, queries)
    )
    assert data.rmse(answers(model, predictions, y, queries), truth) < 0.55 * truth.std()


def test_probabilities_follow_the_row_under_any_labels(model):
    codes = (np.arange(120) % 4 == 0).astype(int)
    second = 0.1 + 0.8 * codes[:, None] + np.random.default_rng(0).uniform(-0.05, 0.05, (120, 3))
    model = clone(model).set_params(task="classification")
    expected = answers(model, second, codes)
    assert expected[np.arange(120), codes].min() > 0.9
    for labels in ([-1, 1], [3, 70], ["no", "yes"], [False, True]):
        assert_array_equal(
            answers(model, second, pd.Categorical.from_codes(codes, labels)), expected
        )


@pytest.mark.slow
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_bits_depend_on_neither_threads_nor_batch(model, task):
    predictions, y = data.panel(task, 400)
    results = []
    for threads in (1, 2, 4):
        with threadpool_limits(threads):
            fitted = clone(model).fit(predictions, y, inputs=INPUTS[:400])
            results.append(data.combined(fitted, predictions, inputs=INPUTS[:400]))
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])

    def alone(row):
        return data.combined(fitted, predictions[[row]], inputs=INPUTS[[row]])[0]

    with ThreadPoolExecutor(8) as pool:
        assert_array_equal(list(pool.map(alone, range(16))), results[0][:16])


def test_the_layout_of_the_arrays_changes_nothing(model):
    predictions, y = ((10 * part).round() for part in data.regression(100))
    expected, frozen = answers(model, predictions, y), predictions.copy()
    frozen.flags.writeable = False
    strided = np.repeat(predictions, 2, axis=1)[:, ::2]
    for given in (np.asfortranarray(predictions), strided, frozen, *map(predictions.astype, "if")):
        assert_array_equal(answers(model, given, y), expected)


def test_the_model_keeps_no_view_of_the_users_arrays(model):
    (predictions, y), (queries, _) = data.regression(80), data.regression(9, seed=1)
    inputs, weights = INPUTS[:80].copy(), np.ones(80)
    model = clone(model).fit(predictions, y, inputs=inputs, sample_weight=weights)

    def ask():
        given = {"predictions": queries, "inputs": INPUTS[:9]}
        return np.column_stack([model.predict(**given), *model.neighbors(**given)])

    before = ask()
    for array in (predictions, y, inputs, weights):
        array[:] = 0
    assert_array_equal(ask(), before)
