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
from consensio._validation import draw_seed
from consensio.combiners._kernel._base import FEWEST_PILOT_ROWS
from consensio.combiners._kernel._reference import subsample
from consensio.dask import Cobra
from tests.combiners.kernel import data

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
    drawn = subsample(N_ROWS, FEWEST_PILOT_ROWS, np.random.default_rng(draw_seed(0)))
