import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import kmeans_plusplus
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from consensio import BregmanKMeans, BregmanMixture
from consensio._consensio_native import cluster as native
from tests.reference import kmeans as reference


def poisson(random, labels):
    means = random.gamma(1, 4, (8, 8)) + 0.2
    return means, random.poisson(means[labels])


def bernoulli(random, labels):
    means = random.beta(0.5, 0.5, (8, 24))
    return means, random.binomial(1, means[labels])


def gamma(random, labels):
    means = random.lognormal(size=(8, 8))
    return means, random.gamma(3, means[labels] / 3)


@pytest.mark.parametrize(
    ("name", "simulate", "layout"),
    [
        ("gkl", poisson, np.asarray),
        ("gkl", poisson, sparse.csr_array),
        ("logistic", bernoulli, np.float32),
        ("is", gamma, np.asarray),
    ],
)
def test_one_start_does_as_well_as_the_true_means(name, simulate, layout):
    for seed in range(5):
        labels = np.arange(1200) % 8
        means, X = simulate(np.random.default_rng(seed), labels)
        found, ideal = (
            BregmanKMeans(8, divergence=name, init=init, random_state=seed).fit(layout(X))
            for init in ("k-means++", means)
        )
        assert found.inertia_ < 1.005 * ideal.inertia_


def test_a_small_cluster_is_not_traded_for_half_of_a_large_one():
    found = []
    for seed in range(5):
        random = np.random.default_rng(seed)
        labels, means = random.choice(3, 1500, p=[0.8, 0.15, 0.05]), random.beta(0.5, 0.5, (3, 16))
        X = random.binomial(1, means[labels])
        model = BregmanMixture(3, divergence="logistic", random_state=seed)
        found.append(adjusted_rand_score(labels, model.fit_predict(X)))
    assert min(found) > 0.9


def test_small_counts_are_told_apart_beside_huge_ones():
    labels = np.arange(900) % 3
    X = np.random.default_rng(0).poisson(np.array([[0.2], [20], [1e5]])[labels])
    model = BregmanKMeans(3, divergence="gkl", random_state=0).fit(X)
    assert adjusted_rand_score(labels, model.labels_) > 0.99


def test_a_rare_cluster_survives_sampling():
    X = np.random.default_rng(0).poisson(
        np.repeat([[2, 9], [9, 2], [9000, 9000]], [50_000, 50_000, 2], 0)
    )
    model = BregmanKMeans(3, divergence="gkl", max_iter=1, random_state=0).fit(X)
    assert np.bincount(model.labels_).min() == 2


@pytest.mark.parametrize("count", [12, 60])
def test_plus_plus_is_as_good_as_scikit_learns(count):
    X, _ = make_blobs(600, 4, centers=60, random_state=0)
    frame = [X.mean(axis=0), X.mean(axis=0), X.min(axis=0), X.max(axis=0)]
    ours = [native.plus_plus((X, None, "euclidean"), frame, count, seed, 1) for seed in range(40)]
    theirs = [kmeans_plusplus(X, count, random_state=seed)[0] for seed in range(40)]

    def mean_inertia(starts):
        return np.mean([cdist(X, seeds, "sqeuclidean").min(axis=1).sum() for seeds in starts])

    assert mean_inertia(ours) == pytest.approx(mean_inertia(theirs), rel=0.04)


@pytest.mark.parametrize("name", ["euclidean", "gkl"])
def test_screening_candidates_changes_no_seed(name):
    """Dense rows are screened in 16 bits, and sparse ones never."""
    X = np.random.default_rng(0).gamma(2, size=(2000, 12))
    bounds = [X.min(axis=0), X.mean(axis=0), X.min(axis=0), X.max(axis=0)]
    thin = sparse.csr_array(X)
    dense_seeds, sparse_seeds = (
        native.plus_plus((rows, None, name), bounds, 90, 0, 1)
        for rows in (X, (thin.data, thin.indices, thin.indptr.astype(np.int64), 12))
    )
    np.testing.assert_array_equal(dense_seeds, sparse_seeds)


@pytest.mark.parametrize("name", reference.TERMS)
def test_merging_matches_the_twin(name):
    random = np.random.default_rng(0)
    means, weights = random.uniform(0.05, 0.95, (12, 3)), random.exponential(size=12)
    np.testing.assert_allclose(
        native.merge_down(name, means, weights, 0.05, 4)[0],
        reference.ward(means, name, weights, 0.05, 4),
    )
