"""Ctrl-C and memory, each in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's counters")

OPENING = """
import os, resource, signal, threading, time
import numpy as np
import consensio
from consensio import combiners
random = np.random.default_rng(0)
def pages(field):
    return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize()
"""


def run(script):
    done = subprocess.run(
        [sys.executable, "-c", OPENING + textwrap.dedent(script)],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_no_optional_or_heavy_library_is_imported_before_it_is_needed():
    assert not run("""
        import sys, consensio.neural
        print(*{"torch", "lightgbm", "matplotlib", "dask", "polars"} & sys.modules.keys())
    """)


@pytest.mark.slow
def test_ctrl_c_stops_long_calls_and_the_next_fit_works():
    """Each call would take minutes. Processor time keeps a busy machine out of the verdict."""
    delays = run("""
        X = random.random((300_000, 24))
        exact = combiners.Cobra(bandwidth=1.0, max_reference=None).fit(X, X[:, 0])
        calls = [
            lambda: consensio.BregmanKMeans(20_000).fit(X),
            lambda: consensio.BregmanKMeans(20_000, init="random", tol=0).fit(X),
            lambda: exact.predict(X),
            lambda: consensio.KFCKernelRegressor().fit(X[:100_000, :4], X[:100_000, 0]),
            lambda: consensio.ConsensusRegressor().fit(X[:50_000, :8], X[:50_000, 0]),
            lambda: consensio.WeightedALS(20, max_iter=10**6, tol=0).fit(X, confidence=X),
        ]
        def interrupt():
            global sent
            sent = time.clock_gettime(main_clock)
            os.kill(os.getpid(), signal.SIGINT)
        main_clock = time.pthread_getcpuclockid(threading.get_ident())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for call in calls:
            threading.Timer(0.7, interrupt).start()
            try:
                call()
            except KeyboardInterrupt:
                print(time.thread_time() - sent)
        assert consensio.BregmanKMeans(1).fit([[0], [2]]).inertia_ == 2
    """)
    assert len(delays) == 6
    assert max(map(float, delays)) < 1


@pytest.mark.slow
def test_absurd_sizes_are_exceptions_under_a_memory_cap():
    outcomes = run("""
        tall, wide = random.random((400_000, 2)), random.random((3, 40))
        cap = pages(0) + 2**30
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
        from scipy import sparse
        words = sparse.random_array((5000, 10**6), density=1e-6, format="csr", rng=0)
        calls = [
            lambda: consensio.pairwise_divergences(tall, tall),
            lambda: consensio.BregmanKMeans(10**9).fit(tall),
            lambda: consensio.BregmanKMeans(10**30).fit(tall),
            lambda: consensio.BregmanKMeans(4000).fit(words),
            lambda: consensio.BregmanKMeans(2000, init=tall[:2000], max_iter=1).fit_transform(tall),
            lambda: consensio.WeightedALS(10**6).fit(wide),
            lambda: consensio.WeightedALS(10**12).fit(tall),
            lambda: combiners.CFEnsemble(n_components=10**6).fit(tall, tall[:, 0] > 0.5),
            lambda: consensio.KFCRegressor(n_clusters=10**10).fit(tall, tall[:, 0]),
        ]
        for call in calls:
            start = time.process_time()
            try:
                call()
            except (MemoryError, ValueError):
                print(time.process_time() - start)
            else:
                print("inf")
    """)
    assert max(map(float, outcomes)) < 10, outcomes


@pytest.mark.slow
def test_many_columns_of_many_levels_fit_in_little_memory():
    (score,) = run("""
        codes = random.integers(199, size=(3000, 60))
        X, y = np.char.add("level", codes.astype(str)).astype(object), codes[:, 0] % 2
        before = pages(1)
        model = consensio.KFCBoostRegressor(max_iter=30).fit(X[:2500], y[:2500])
        # An indicator for every level would take 240 MB, before any copy.
        peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
        assert int(peak) * 1024 < before + 1.5e8
        print(model.score(X[2500:], y[2500:]))
    """)
    assert float(score) > 0.8


@pytest.mark.slow
def test_memory_stays_flat_over_a_thousand_fits():
    (growth,) = run("""
        X = random.random((1500, 8))
        y = X[:, 0]
        fits = [
            lambda: consensio.BregmanKMeans(20, max_iter=3).fit_transform(X),
            lambda: combiners.Cobra(bandwidth=2.0).fit(X, y).predict(X[:200]),
            lambda: consensio.WeightedALS(4, max_iter=2).fit(X, confidence=X).transform(X),
            lambda: consensio.KFCBoostRegressor(max_iter=2).fit(X, y).predict(X),
        ]
        for turn in range(1100):
            if turn == 100:
                before = pages(1)
            fits[turn % 4]()
        print(pages(1) - before)
    """)
    # One leaked copy of X in a quarter of the fits would be 24 MB.
    assert int(growth) < 5e6
