import os
import pickle
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import KFold

from consensio import combiners
from consensio._core.checks import draw_seed
from consensio._core.numerics import subsample
from consensio.combiners.cobra.base import MIN_PILOT_ROWS
from consensio.dask import Cobra
from tests.combiners.cobra import data

pytestmark = pytest.mark.usefixtures("client")

# More than the sample that the driver gets.
N_ROWS = 24_000
PREDICTIONS, Y = data.regression(N_ROWS)
QUERIES = data.regression(50, seed=1)[0]


def spread(values, rows=8000):
    return da.from_array(values, chunks=(rows, *values.shape[1:]))


def assert_same_fit(model, predictions, y, queries=QUERIES, **extra):
    alone = combiners.Cobra(**model.get_params()).fit(predictions, y, **extra)
    assert model.bandwidth_ == pytest.approx(alone.bandwidth_, rel=1e-8)
    assert_allclose(data.combined(model, queries), data.combined(alone, queries), atol=1e-8)
    assert_array_equal(model.neighbors(queries)[0], alone.neighbors(queries)[0])


def test_weights_and_groups_match_one_machine():
    weights = np.random.default_rng(0).exponential(size=N_ROWS) * (np.arange(N_ROWS) >= 6000)
    groups = np.arange(N_ROWS) // 7
    model = Cobra(max_reference=64, cv=4).fit(
        spread(PREDICTIONS, 6000), spread(Y, 9000), sample_weight=spread(weights), groups=groups
    )
    assert_same_fit(model, PREDICTIONS, Y, sample_weight=weights, groups=groups)


def test_a_class_that_the_sample_misses_is_kept():
    predictions, codes = data.classification(N_ROWS)
    labels = np.array(["a", "b", "c"])[np.minimum(codes, 1)]
    drawn = subsample(N_ROWS, MIN_PILOT_ROWS, np.random.default_rng(draw_seed(0)))
    labels[np.setdiff1d(np.arange(N_ROWS), drawn)[-1]] = "c"
    model = Cobra(max_reference=64).fit(spread(predictions), spread(labels))
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert_same_fit(model, predictions, labels, predictions[:50])
    lazy = model.predict_proba(spread(predictions[:50], 20))
    assert isinstance(lazy, da.Array)
    assert_array_equal(lazy, model.predict_proba(predictions[:50]))
    assert lazy[:, 2].max() > 0


def unknown_sizes():
    joined = spread(np.vstack([np.full((8000, 5), np.nan), np.column_stack([PREDICTIONS, Y])]))
    joined = joined[~da.isnan(joined[:, 0])]
    return joined[:, :4], joined[:, 4]


def frame():
    table = dd.from_pandas(pd.DataFrame(PREDICTIONS).assign(y=Y), npartitions=2)
    return table[[0, 1, 2, 3]], table["y"]


LAYOUTS = {
    "unknown sizes and an empty partition": unknown_sizes,
    "split columns": lambda: (da.from_array(PREDICTIONS, chunks=(12_000, 3)), Y),
    "frame": frame,
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(layout):
    assert_same_fit(Cobra(max_reference=64).fit(*LAYOUTS[layout]()), PREDICTIONS, Y)


def test_few_rows_take_any_parameters():
    model = Cobra(max_reference=None, cv=KFold(3)).fit(spread(PREDICTIONS[:300], 100), Y[:300])
    assert_same_fit(model, PREDICTIONS[:300], Y[:300])


@pytest.mark.parametrize("parameters", [{"max_reference": None}, {"cv": KFold(3)}])
def test_what_would_bring_every_row_to_the_driver_is_refused(parameters):
    with pytest.raises(ValueError, match=f"all {N_ROWS} rows"):
        Cobra(**{"max_reference": 64} | parameters).fit(spread(PREDICTIONS), Y)


def spoiled(values, value):
    values = values.copy()
    values[[17_003, 23_000]] = value
    return values


@pytest.mark.parametrize(
    ("predictions", "y"),
    [
        (spoiled(PREDICTIONS, np.nan), Y),
        (PREDICTIONS, spoiled(Y, np.nan)),
        (PREDICTIONS, Y[:-1]),
        (PREDICTIONS, Y > 0),
    ],
)
def test_errors_are_those_of_one_machine(predictions, y):
    with pytest.raises(ValueError) as alone:
        combiners.Cobra().fit(predictions, y)
    model = Cobra(max_reference=64)
    with pytest.raises(ValueError) as distributed:
        model.fit(spread(predictions), spread(y))
    assert str(distributed.value) == str(alone.value)
    assert vars(model).keys() == model.get_params().keys()


@pytest.mark.slow
def test_a_killed_worker_changes_nothing_and_the_model_holds_no_rows(client):
    victims = [next(iter(client.run(os.getpid).values()))]

    def loss(y, predicted):
        # Tuning runs on the driver, between the passes.
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return mean_squared_error(y, predicted)

    model = Cobra(max_reference=64, loss=loss).fit(spread(PREDICTIONS), spread(Y))
    client.wait_for_workers(2, timeout=60)
    saved = pickle.dumps(model.set_params(loss="mse"))
    assert len(saved) < PREDICTIONS.nbytes / 10
    assert_same_fit(pickle.loads(saved), PREDICTIONS, Y)
