"""KFCBoost and k-means on two Dask workers: `python -m benches.scale.dask_cluster CASE`."""

import argparse
import contextlib
import os
import resource
import signal
import tempfile
import threading
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from sklearn.metrics import log_loss, mean_squared_error
from threadpoolctl import threadpool_limits

import consensio
import consensio.dask

N_COLUMNS, N_CLUSTERS, N_SHOPS = 10, 32, 5000
PARTITION_ROWS = 250_000


@contextlib.contextmanager
def two_workers(**settings):
    local = {"host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local, **settings) as cluster,
        Client(cluster) as client,
    ):
        yield client


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return result, time.perf_counter() - start


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def peaks(client):
    return (
        f"Peak MB: workers {list(client.run(peak_megabytes).values())}, driver {peak_megabytes()}"
    )


def sales(seed):
    """Friedman's first function of ten numbers, plus two categories and noise of variance 1."""
    random = np.random.default_rng(seed)
    x = random.random((N_COLUMNS, PARTITION_ROWS))
    shop, region = (random.integers(n, size=PARTITION_ROWS) for n in (N_SHOPS, 5))
    signal = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    return pd.DataFrame({f"x{j}": column for j, column in enumerate(x)}).assign(
        shop=np.array([f"shop{one}" for one in range(N_SHOPS)], object)[shop],
        region=np.array(["north", "south", "east", "west", "centre"], object)[region],
        target=signal + 2 * np.sin(shop**2) + region * x[5] + random.normal(size=PARTITION_ROWS),
    )


def lazy_sales(n_rows):
    return dd.from_map(sales, range(1, 1 + n_rows // PARTITION_ROWS))


def split(frame):
    return frame.drop(columns="target"), frame.target


def squared_error(model):
    X, y = split(sales(0))
    return mean_squared_error(y, model.predict(X))


def boost_speed(n_rows=2_000_000, max_iter=2000):
    """The whole fit on rows in memory, in turn on workers and on threads."""
    with two_workers(), threadpool_limits(2):
        frame = lazy_sales(n_rows).persist()
        contenders = {"workers": (consensio.dask, frame), "threads": (consensio, frame.compute())}
        for seed in range(3):
            for name, (module, rows) in contenders.items():
                model = module.KFCBoostRegressor(max_iter=max_iter, random_state=seed)
                seconds = timed(model.fit, *split(rows))[1]
                print(
                    f"Seed {seed}, two {name}: {len(model.loss_curve_) - 1} rounds in "
                    f"{seconds:.1f} s, test squared error {squared_error(model):.4f}"
                )


def boost_classes(n_rows=500_000, max_iter=2000):
    with two_workers():
        frame, (new, truth) = lazy_sales(n_rows).persist(), split(sales(0))
        for seed in range(3):
            for module, rows in ((consensio.dask, frame), (consensio, frame.compute())):
                model, (X, y) = module.KFCBoostClassifier(max_iter=max_iter), split(rows)
                model.set_params(random_state=seed).fit(X, y > 16)
                loss = log_loss(truth > 16, model.predict_proba(new))
                print(f"Seed {seed}, {module.__name__}: test log loss {loss:.5f}")


def boost_memory(n_rows=20_000_000, max_iter=2000):
    with tempfile.TemporaryDirectory() as folder, two_workers(memory_limit="2GB") as client:
        lazy_sales(n_rows).to_parquet(folder)
        workers = client.run(os.getpid)
        model = consensio.dask.KFCBoostRegressor(max_iter=max_iter, random_state=0)
        seconds = timed(model.fit, *split(dd.read_parquet(folder)))[1]
        print(
            f"{n_rows:,} rows from Parquet: {len(model.loss_curve_) - 1} rounds in {seconds:.0f} s."
            f" {peaks(client)}. A worker was restarted: {workers != client.run(os.getpid)}"
        )
    print(f"Test squared error {squared_error(model):.4f}")


def boost_killed(n_rows=2_000_000, max_iter=300):
    with two_workers() as client:
        X, y = split(lazy_sales(n_rows))
        calm, killed = (
            consensio.dask.KFCBoostRegressor(max_iter=max_iter, random_state=0) for _ in range(2)
        )
        calm_seconds = timed(calm.fit, X, y)[1]
        victim, process = min(client.run(os.getpid).items())
        threading.Timer(0.75 * calm_seconds, os.kill, (process, signal.SIGKILL)).start()
        seconds = timed(killed.fit, X, y)[1]
        lost, new = victim not in client.run(os.getpid), split(sales(0))[0]
    print(
        f"{calm_seconds:.0f} s undisturbed, then {seconds:.0f} s. A worker was lost: {lost}. "
        f"Predictions differ by at most {abs(killed.predict(new) - calm.predict(new)).max():g}"
    )


def lazy_blobs(n_rows, chunk_rows):
    centers = np.random.default_rng(0).normal(0, 2, (N_CLUSTERS, N_COLUMNS))

    def block(block_id):
        random = np.random.default_rng(block_id[0])
        noise = random.random((chunk_rows, N_COLUMNS)) - 0.5
        return centers[random.integers(N_CLUSTERS, size=chunk_rows)] + 6 * noise

    chunks = ((chunk_rows,) * (n_rows // chunk_rows), (N_COLUMNS,))
    return da.map_blocks(block, chunks=chunks, meta=np.empty((0, 0)))


def kmeans_memory(n_rows=100_000_000, max_iter=5):
    with two_workers(memory_limit="1.5GB") as client:
        model = consensio.dask.BregmanKMeans(N_CLUSTERS, max_iter=max_iter, random_state=0)
        seconds = timed(model.fit, lazy_blobs(n_rows, 1_000_000))[1]
        print(
            f"{n_rows:,} x {N_COLUMNS}, made lazily: {model.n_iter_} iterations in "
            f"{seconds:.0f} s, inertia {model.inertia_ / n_rows:.3f} a row. {peaks(client)}"
        )


def kmeans_speed(n_rows=2_000_000, max_iter=11):
    def seconds(kind, rows, n_iter):
        model = kind(N_CLUSTERS, init=X[:N_CLUSTERS], max_iter=n_iter, tol=0, algorithm="lloyd")
        taken = timed(model.fit, rows)[1]
        assert model.n_iter_ == n_iter, "The fit converged early. Lower --max-iter."
        return taken

    with two_workers(), threadpool_limits(2):
        spread = lazy_blobs(n_rows, n_rows // 4).persist()
        X = spread.compute()
        contenders = (consensio.dask.BregmanKMeans, spread), (consensio.BregmanKMeans, X)
        trials = [
            [[seconds(*each, n_iter) for each in contenders] for n_iter in (1, max_iter)]
            for _ in range(5)
        ]
    # The difference between a long fit and a short one leaves out their set-up.
    short, long = np.min(trials, axis=0)
    workers, threads = 1000 * (long - short) / (max_iter - 1)
    print(
        f"{n_rows:,} x {N_COLUMNS}, in memory: an iteration takes {workers:.0f} ms on two workers "
        f"and {threads:.0f} ms on two threads, {workers / threads:.2f} times as long. "
        f"A fit of one iteration takes {short[0]:.2f} s and {short[1]:.2f} s"
    )


if __name__ == "__main__":
    cases = boost_speed, boost_classes, boost_memory, boost_killed, kmeans_memory, kmeans_speed
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    # Each case needs its own process, since peak memory is counted for the whole process.
    parser.add_argument("case", choices=by_name)
    parser.add_argument("--rows", dest="n_rows", type=int, help="whole millions")
    parser.add_argument("--max-iter", type=int)
    options = vars(parser.parse_args())
    by_name[options.pop("case")](**options)
