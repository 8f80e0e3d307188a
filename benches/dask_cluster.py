"""K-means on two Dask workers: `python -m benches.dask_cluster [--rows N]`."""

import argparse
import resource
import time

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import consensio
import consensio.dask

N_COLUMNS, N_CLUSTERS = 10, 32


def lazy_blobs(n_rows, chunk_rows):
    centers = np.random.default_rng(0).normal(0, 2, (N_CLUSTERS, N_COLUMNS))

    def block(block_id):
        random = np.random.default_rng(block_id[0])
        noise = random.random((chunk_rows, N_COLUMNS)) - 0.5
        return centers[random.integers(N_CLUSTERS, size=chunk_rows)] + 6 * noise

    chunks = ((chunk_rows,) * (n_rows // chunk_rows), (N_COLUMNS,))
    return da.map_blocks(block, chunks=chunks, meta=np.empty((0, 0)))


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def beyond_memory(client, n_rows):
    start = time.perf_counter()
    model = consensio.dask.BregmanKMeans(N_CLUSTERS, max_iter=5, random_state=0)
    model.fit(lazy_blobs(n_rows, 1_000_000))
    print(
        f"{n_rows:,} x {N_COLUMNS}, made lazily: {model.n_iter_} iterations in "
        f"{time.perf_counter() - start:.0f} s, inertia {model.inertia_ / n_rows:.3f} a row. "
        f"Peak MB: workers {list(client.run(peak_megabytes).values())}, driver {peak_megabytes()}"
    )


def fit_seconds(kind, X, start, max_iter):
    began = time.perf_counter()
    kind(N_CLUSTERS, init=start, max_iter=max_iter, tol=0, algorithm="lloyd").fit(X)
    return time.perf_counter() - began


def in_memory(n_rows):
    spread = lazy_blobs(n_rows, n_rows // 4).persist()
    X = spread.compute()
    start = X[:N_CLUSTERS].copy()
    contenders = (consensio.dask.BregmanKMeans, spread), (consensio.BregmanKMeans, X)
    with threadpool_limits(2):
        trials = [
            [[fit_seconds(*each, start, max_iter) for each in contenders] for max_iter in (1, 11)]
            for _ in range(3)
        ]
    # The difference between a long fit and a short one leaves out their set-up.
    short, long = np.min(trials, axis=0)
    workers, threads = 1000 * (long - short) / 10
    print(
        f"{n_rows:,} x {N_COLUMNS}, in memory: an iteration takes {workers:.0f} ms on two workers "
        f"and {threads:.0f} ms on two threads, {workers / threads:.2f} times as long"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000, help="whole millions")
    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(memory_limit="1.5GB", **settings) as cluster, Client(cluster) as client:
        beyond_memory(client, parser.parse_args().rows)
    with LocalCluster(**settings) as cluster, Client(cluster):
        for n_rows in (2_000_000, 12_000_000):
            in_memory(n_rows)
