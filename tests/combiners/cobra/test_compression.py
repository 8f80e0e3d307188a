"""Cells in place of reference rows."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

from consensio.combiners import Cobra, LocalStack, MixCobra
from consensio.combiners.cobra.base import MIN_PILOT_ROWS
from tests.combiners.cobra import data

pytestmark = pytest.mark.filterwarnings("error")

BEYOND_THE_PILOT = MIN_PILOT_ROWS + 3000


@pytest.mark.parametrize("kind", [Cobra, LocalStack])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_cells_lose_little(kind, task):
    (predictions, y), (queries, truth) = data.panel(task, 3000), data.panel(task, 2000, seed=1)
    exact, compressed = (kind(max_reference=size).fit(predictions, y) for size in (None, 400))
    loss = log_loss if task == "classification" else data.rmse
    assert (exact.n_reference_, compressed.n_reference_) == (3000, 400)
    losses = [loss(truth, data.combined(model, queries)) for model in (exact, compressed)]
    assert losses[1] < 1.01 * losses[0]


@pytest.mark.parametrize("n_rows", [500, BEYOND_THE_PILOT])
@pytest.mark.parametrize("distance", ["sqeuclidean", "hamming"])
def test_few_distinct_rows_lose_nothing(distance, n_rows):
    predictions, y = data.regression(n_rows, 2)
    predictions, queries = np.sign(predictions), np.sign(predictions[:30]) * [1, 0.5]
    options = {"bandwidth": 2, "scale": None, "distance": distance}
    weights = np.arange(n_rows) % 13
    exact, compressed = (
        Cobra(max_reference=size, **options).fit(predictions, y, sample_weight=weights)
        for size in (None, 10)
    )
    assert compressed.n_reference_ == 4
    assert_allclose(compressed.predict(queries), exact.predict(queries), atol=1e-12)
    assert_allclose(compressed.effective_neighbors(queries), exact.effective_neighbors(queries))


def test_labels_are_grouped_by_agreement_and_not_by_their_numbers():
    (predictions, y), (queries, truth) = (data.classification(n, 6, 6, n) for n in (3000, 2000))
    exact, compressed = (
        Cobra(distance="hamming", max_reference=size).fit(predictions, y) for size in (None, 400)
    )
    losses = [log_loss(truth, model.predict_proba(queries)) for model in (exact, compressed)]
    assert losses[1] < 1.03 * losses[0]


@pytest.mark.parametrize("kind", [Cobra, MixCobra])
def test_every_row_counts_once_beyond_the_pilot(kind):
    predictions, y = data.regression(BEYOND_THE_PILOT)
    weights = np.arange(len(y)) % 9
    model = kind(
        bandwidth=1e-15, max_reference=50, **{"alpha": 1, "beta": 1} if kind is MixCobra else {}
    )
    model.fit(predictions, y, inputs=predictions, sample_weight=weights)
    query = {"predictions": predictions[:1], "inputs": predictions[:1]}
    assert model.predict(**query) == pytest.approx(np.average(y, weights=weights), abs=1e-12)
    assert model.effective_neighbors(**query) == pytest.approx(
        weights.sum() ** 2 / (weights @ weights)
    )


def test_neighbors_and_quantiles_speak_of_the_original_rows():
    predictions, y = data.regression(BEYOND_THE_PILOT)
    (queries, truth), weights = data.regression(1000, seed=1), np.arange(len(y)) % 9 > 0
    model = Cobra(max_reference=200).fit(predictions, y, sample_weight=weights)
    rows, _ = model.neighbors(queries, n_neighbors=3)
    assert weights[rows].all()
    assert np.abs(predictions[rows] - queries[:, None]).mean() < 0.4 * predictions.std()
    lower, upper = model.predict_quantiles(queries, [0.05, 0.95]).T
    assert 0.88 < np.mean((lower <= truth) & (truth <= upper)) < 0.95


def test_a_splitter_still_keeps_the_future_out():
    # The target drifts with time, which the experts reveal only to rows that are near in time.
    time = np.linspace(0, 1, BEYOND_THE_PILOT)
    options = {"bandwidth": 1e3, "max_reference": 100}
    ahead, shuffled = (
        Cobra(cv=cv, **options).fit(time[:, None], time) for cv in (TimeSeriesSplit(3), 3)
    )
    assert ahead.losses_.item() == pytest.approx(0.25**2 / 3, rel=0.2)
    assert shuffled.losses_.item() < 1e-4


def test_a_compressed_model_does_not_grow_with_the_rows():
    sizes = [
        len(pickle.dumps(LocalStack(max_reference=30).fit(*data.regression(n_rows))))
        for n_rows in (3000, 30_000)
    ]
    assert sizes[1] < 1.1 * sizes[0]


def test_the_exact_mode_never_holds_the_pairs():
    predictions, y = data.regression(4000)
    tracemalloc.start()
    Cobra(max_reference=None).fit(predictions, y).predict(predictions)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(y) ** 2
