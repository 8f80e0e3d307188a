"""A fit ends, although the scheduler or the main thread would stop before it."""

import itertools
import subprocess
import sys
import threading

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

from consensio import dask
from consensio.dask.resident import Resident
from consensio.kfc.learner import KFCLearner

X = np.random.default_rng(0).uniform(0.1, 0.9, (1000, 2))
Y = X.sum(axis=1)


@pytest.fixture
def impatient(monkeypatch):
    """A client, and a function that makes its scheduler's idle timeout run out in a method."""
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):

        def linger_in(owner, name):
            method, calls = getattr(owner, name), itertools.count()

            def linger(*arguments, **keywords):
                if next(calls) == 0:
                    cluster.scheduler.idle_timeout = 1.5
                    threading.Event().wait(3)
                    cluster.scheduler.idle_timeout = None
                return method(*arguments, **keywords)

            monkeypatch.setattr(owner, name, linger)

        yield client, linger_in


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "y", "step"),
    [
        (dask.KFCBoostRegressor(max_iter=2), Y, (Resident, "reduce")),
        (dask.BregmanKMeans(2, max_iter=2), None, (Resident, "reduce")),
        (dask.KFCRegressor(n_clusters=(2,), n_draws=1), Y, (KFCLearner, "fit")),
        (dask.Cobra(), Y, (dask.Cobra, "_fit")),
        (dask.WeightedALS(1, max_iter=2), None, (dask.WeightedALS, "_descend")),
        (dask.FactorPool(max_iter=1), Y > 1, (dask.FactorPool, "_fit_totals")),
    ],
    ids=lambda value: type(value).__name__,
)
def test_the_scheduler_outlasts_a_step_that_is_no_task(model, y, step, impatient, small_sample):
    client, linger_in = impatient
    linger_in(*step)
    model.fit(da.from_array(X, chunks=(500, 2)), y)
    assert client.cluster.scheduler.status.name == "running"
    assert not [thread for thread in threading.enumerate() if "_beat" in thread.name]


OUTLIVING = """
import threading
import dask.array as da, dask.dataframe as dd, numpy as np, pandas as pd
from consensio import dask
from consensio._data import dataset

dataset.SAMPLE_ROWS = 400
X = np.random.default_rng(0).uniform(0.1, 0.9, (1000, 2))
rows, y = da.from_array(X, chunks=(500, 2)), X.sum(axis=1)
frame = dd.from_pandas(pd.DataFrame(X, columns=["a", "b"]), npartitions=2)

def fit():
    return [
        dask.KFCBoostRegressor(max_iter=3, random_state=0).fit(rows, y).score(rows, y),
        dask.BregmanKMeans(2, random_state=0).fit(frame).score(frame),
        dask.Cobra(random_state=0).fit(frame, frame.a).score(frame, frame.a),
        dask.FactorPool(max_iter=1).fit(rows, y > 1).score(rows, y > 1),
        dask.WeightedALS(1, random_state=0).fit(rows).components_.sum(),
    ]

def fit_later():
    threading.main_thread().join()
    print(fit() == expected)

expected = fit()
threading.Thread(target=fit_later).start()
"""


@pytest.mark.slow
def test_a_fit_in_a_thread_outlives_the_main_script():
    found = subprocess.run([sys.executable, "-c", OUTLIVING], capture_output=True, text=True)
    assert found.stdout == "True\n", found.stderr
