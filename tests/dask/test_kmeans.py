import os
import pickle
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs

import consensio
from consensio.dask import BregmanKMeans

pytestmark = pytest.mark.usefixtures("client")

X = np.random.default_rng(0).uniform(0.05, 0.95, size=(600, 3))
WEIGHTS = np.random.default_rng(1).exponential(size=600) * (np.arange(600) >= 150)
SETTINGS = {"n_clusters": 4, "init": X[:4], "max_iter": 6}


def assert_same_fit(spread, alone):
    np.testing.assert_allclose(spread.cluster_centers_, alone.cluster_centers_, rtol=1e-8)
    np.testing.assert_array_equal(spread.labels_, alone.labels_)
    assert spread.inertia_ == pytest.approx(alone.inertia_, rel=1e-8)
    assert spread.n_iter_ == alone.n_iter_


@pytest.mark.slow
@pytest.mark.parametrize(
    "divergence", ["euclidean", "gkl", "is", "logistic", consensio.Divergence(np.exp, np.exp)]
)
def test_matches_one_machine(divergence):
    settings = SETTINGS | {"divergence": divergence}
    spread = BregmanKMeans(**settings).fit(
        da.from_array(X, chunks=(150, 3)), sample_weight=da.from_array(WEIGHTS, chunks=70)
    )
    assert_same_fit(spread, consensio.BregmanKMeans(**settings).fit(X, sample_weight=WEIGHTS))


def test_counts_are_seeded_as_on_one_machine():
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(1, 4, (4, 8)).repeat(150, axis=0))
    settings = {"n_clusters": 4, "divergence": "gkl", "random_state": 0}
    spread = BregmanKMeans(**settings).fit(da.from_array(counts, chunks=(200, 8)))
    assert_same_fit(spread, consensio.BregmanKMeans(**settings).fit(counts))


def unknown_sizes():
    padded = da.from_array(np.vstack([-X[:200], X]), chunks=(100, 3))
    return padded[padded[:, 0] > 0]


LAYOUTS = {
    "unknown sizes": unknown_sizes,
    "empty partitions": lambda: da.from_array(X, chunks=((0, 250, 0, 350, 0), (3,))),
    "split columns": lambda: da.from_array(X, chunks=(200, 2)),
    "many partitions": lambda: da.from_array(X, chunks=(31, 3)),
    "frame": lambda: dd.from_pandas(pd.DataFrame(X, columns=list("abc")), npartitions=3),
    "sparse": lambda: da.from_array(sparse.csr_array(X), chunks=(200, 3), asarray=False),
    "in memory": lambda: X,
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_does_not_matter(layout):
    rows = LAYOUTS[layout]()
    spread, alone = BregmanKMeans(**SETTINGS).fit(rows), consensio.BregmanKMeans(**SETTINGS).fit(X)
    assert_same_fit(spread, alone)
    assert spread.score(rows) == pytest.approx(alone.score(X))
    np.testing.assert_allclose(spread.transform(rows), alone.transform(X), atol=1e-12)


def test_an_empty_cluster_takes_the_farthest_row_of_any_partition():
    settings = SETTINGS | {"init": np.vstack([X[:2], [[50, 50, 50], [60, 60, 60]]])}
    spread = BregmanKMeans(**settings).fit(da.from_array(X, chunks=(100, 3)))
    assert_same_fit(spread, consensio.BregmanKMeans(**settings).fit(X))


def test_a_seed_gives_the_start_of_one_machine_on_few_rows():
    spread = BregmanKMeans(4, max_iter=3, random_state=0).fit(da.from_array(X, chunks=(200, 3)))
    assert_same_fit(spread, consensio.BregmanKMeans(4, max_iter=3, random_state=0).fit(X))


def test_seeding_from_a_sample_finds_sorted_blobs():
    rows, _, centers = make_blobs(
        120_000, centers=5, cluster_std=0.1, shuffle=False, random_state=0, return_centers=True
    )
    model = BregmanKMeans(5, random_state=0).fit(da.from_array(rows, chunks=(40_000, 2)))
    assert consensio.pairwise_divergences(centers, model.cluster_centers_).min(axis=1).max() < 1e-4


def with_faults(value):
    faulty = X.copy()
    faulty[[433, 590], 2] = value
    return faulty


@pytest.mark.parametrize(
    ("rows", "weights"),
    [
        (with_faults(-1), None),
        (with_faults(np.nan), None),
        (X, WEIGHTS[:-1]),
        (X, with_faults(-1)[:, 2]),
        (X, 0 * WEIGHTS),
    ],
)
def test_errors_are_those_of_one_machine(rows, weights):
    with pytest.raises(ValueError) as alone:
        consensio.BregmanKMeans(3, divergence="gkl").fit(rows, sample_weight=weights)
    model = BregmanKMeans(3, divergence="gkl")
    with pytest.raises(ValueError) as spread:
        model.fit(da.from_array(rows, chunks=(50, 3)), sample_weight=weights)
    assert str(spread.value) == str(alone.value)
    assert not hasattr(model, "n_features_in_")


def test_the_saved_model_holds_no_rows():
    model = BregmanKMeans(**SETTINGS).fit(da.from_array(X, chunks=(200, 3)).persist())
    saved = pickle.dumps(model)
    assert len(saved) < 1500
    np.testing.assert_array_equal(pickle.loads(saved).predict(X), model.labels_)


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(client):
    victim, process = next(iter(client.run(os.getpid).items()))
    driver, calls = os.getpid(), []

    def gradient(rows):
        calls.append(1)
        # On the driver it is called once an iteration, to see whether the centres have settled.
        if os.getpid() == driver and len(calls) == 2:
            os.kill(process, signal.SIGKILL)
        return 2 * rows

    settings = SETTINGS | {"divergence": consensio.Divergence(np.square, gradient)}
    spread = BregmanKMeans(**settings).fit(da.from_array(X, chunks=(100, 3)))
    client.wait_for_workers(2, timeout=60)
    assert victim not in client.run(os.getpid)
    assert_same_fit(spread, consensio.BregmanKMeans(**SETTINGS).fit(X))
