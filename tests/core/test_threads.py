import multiprocessing
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import consensio
from consensio._core.threads import thread_count
from consensio.cluster.points import Points
from consensio.combiners import CFEnsemble
from tests.core.jobs import JOBS, X, y


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_the_same_bits_on_any_number_of_threads(job):
    answers = []
    for threads in (1, 2, 4):
        with threadpool_limits({"consensio": threads, "openmp": threads, "blas": min(threads, 2)}):
            answers.append(JOBS[job]().tobytes())
    assert len(set(answers)) == 1


def test_the_pool_size_comes_from_limits_then_variables_then_cores(monkeypatch):
    monkeypatch.delenv("RAYON_NUM_THREADS", raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert thread_count() == joblib.cpu_count()
    monkeypatch.setenv("OMP_NUM_THREADS", "5,1")
    assert thread_count() == 5
    monkeypatch.setenv("RAYON_NUM_THREADS", "7")
    with threadpool_limits(3):
        (ours,) = [pool for pool in threadpool_info() if pool["user_api"] == "consensio"]
        assert thread_count() == ours["num_threads"] == 3
    assert thread_count() == 7


def test_joblib_workers_keep_to_their_share(monkeypatch):
    monkeypatch.delenv("RAYON_NUM_THREADS", raising=False)
    with joblib.parallel_config("loky", inner_max_num_threads=3):
        assert joblib.Parallel(2)([joblib.delayed(thread_count)()]) == [3]


def run_jobs():
    return [job().tobytes() for job in JOBS.values()]


def learn_confidence():
    """On enough rows that scikit-learn's boosting would start OpenMP threads."""
    probabilities = np.random.default_rng(0).random((30_000, 3))
    model = CFEnsemble(confidence="learned", max_iter=2, random_state=0)
    return model.fit(probabilities, probabilities[:, 0] > 0.5).predict_proba(X[:9, :3]).tobytes()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("work", [run_jobs, learn_confidence])
def test_a_forked_child_fits_as_its_parent_did(work):
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe()
    with threadpool_limits({"consensio": 3, "openmp": 2}):
        expected = work()
        child = context.Process(target=lambda: writer.send(work()), daemon=True)
        child.start()
    assert reader.poll(120), "the child hung"
    assert reader.recv() == expected


def test_python_runs_while_the_core_does():
    rows = np.random.default_rng(0).normal(size=(40_000, 32))
    points, turns = Points(rows, "euclidean"), 0
    interval = sys.getswitchinterval()
    # Now a thread runs only when the other lets go of the GIL.
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=points.predict, args=(rows[0], rows[:2000]))
        worker.start()
        while worker.is_alive():
            turns += 1
            worker.join(0.001)
    finally:
        sys.setswitchinterval(interval)
    assert turns > 3


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        consensio.BregmanKMeans(30),
        consensio.KFCRegressor(n_draws=1),
        consensio.ConsensusRegressor(cv=2),
    ],
    ids=type,
)
def test_eight_python_threads_share_one_model(model):
    model.fit(X[:400], y[:400])
    batches = np.split(X, 16)
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(model.predict, batches))
    np.testing.assert_array_equal(answers, [model.predict(batch) for batch in batches])
