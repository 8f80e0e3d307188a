import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from consensio import BregmanKMeans, BregmanMixture, Divergence, DomainScaler, WeightedALS
from tests.reference import kmeans as reference

random = np.random.default_rng(0)
X = random.uniform(0.02, 0.98, (700, 5))
WEIGHTS = random.exponential(size=700)


@pytest.mark.parametrize("algorithm", ["lloyd", "pruned"])
@pytest.mark.parametrize("name", reference.TERMS)
def test_matches_the_twin(name, algorithm):
    model = BregmanKMeans(6, divergence=name, init=X[:6], max_iter=8, tol=0, algorithm=algorithm)
    model.fit(X, sample_weight=WEIGHTS)
    centers, labels, inertia = reference.lloyd(X, X[:6], name, WEIGHTS, 8)
    np.testing.assert_allclose(model.cluster_centers_, centers, rtol=1e-10)
    np.testing.assert_array_equal(model.labels_, labels)
    np.testing.assert_array_equal(model.predict(X), labels)
    np.testing.assert_allclose(model.transform(X), reference.divergences(X, centers, name))
    assert model.inertia_ == pytest.approx(inertia, rel=1e-10)
    assert model.score(X, sample_weight=WEIGHTS) == pytest.approx(-inertia, rel=1e-10)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_euclidean_is_scikit_learns(tol):
    digits = load_digits().data + random.normal(0, 1e-3, (1797, 64))
    ours = BregmanKMeans(10, init=digits[:10], tol=tol).fit(digits)
    theirs = KMeans(10, init=digits[:10], tol=tol).fit(digits)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)
    assert ours.n_iter_ == theirs.n_iter_


@pytest.mark.parametrize("init", ["random", "k-means++"])
def test_restarts_keep_the_best(init):
    once, often = (BregmanKMeans(12, init=init, n_init=n, random_state=0).fit(X) for n in (1, 12))
    assert often.inertia_ < once.inertia_


def test_a_users_divergence_clusters_as_the_built_in_one():
    own = Divergence(lambda x: special.xlogy(x, x), lambda x: np.log(x) + 1)
    counts = random.poisson([0.2, 3, 9], (400, 3))
    ours, built_in = (BregmanKMeans(4, divergence=d, random_state=0) for d in (own, "gkl"))
    assert ours.fit(counts).inertia_ == pytest.approx(built_in.fit(counts).inertia_, rel=1e-6)


@pytest.mark.slow
@given(
    st.integers(0, 2**31),
    st.integers(1, 9),
    st.integers(1, 30),
    st.sampled_from(list(reference.TERMS)),
    st.sampled_from(["float32", "float64"]),
)
def test_pruning_changes_nothing(seed, n_columns, k, name, dtype):
    rows = np.random.default_rng(seed).integers(1, 60, (1500, n_columns)).astype(dtype) / 60
    plain, *others = (
        BregmanKMeans(k, divergence=name, tol=0, algorithm=algorithm, random_state=seed).fit(rows)
        for algorithm in ("lloyd", "pruned", "auto")
    )
    for other in others:
        np.testing.assert_array_equal(other.labels_, plain.labels_)
        np.testing.assert_array_equal(other.cluster_centers_, plain.cluster_centers_)


@pytest.mark.parametrize("max_iter", [2, 5])
def test_pruning_changes_nothing_when_tiny_clusters_end_the_quantized_passes(max_iter):
    rows = np.pad(np.random.default_rng(0).normal(size=(3000, 2)), [(0, 0), (0, 46)])
    rows[:1500] = 1 + rows[:1500] / 1000
    start = np.vstack([rows[:90], 4 * rows[1500:1510]])
    plain, pruned = (
        BregmanKMeans(100, init=start, algorithm=algorithm, max_iter=max_iter, tol=0).fit(rows)
        for algorithm in ("lloyd", "pruned")
    )
    np.testing.assert_array_equal(pruned.labels_, plain.labels_)


@pytest.mark.parametrize("name", reference.TERMS)
def test_inertia_never_rises(name):
    fits = (BregmanKMeans(9, divergence=name, init=X[:9], max_iter=n) for n in range(1, 12))
    assert (np.diff([model.fit(X).inertia_ for model in fits]) <= 0).all()


def test_whole_weights_are_repeated_rows():
    counts = random.integers(0, 4, len(X))
    weighted = BregmanKMeans(5, init=X[:5]).fit(X, sample_weight=counts)
    repeated = BregmanKMeans(5, init=X[:5]).fit(X.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    assert weighted.inertia_ == pytest.approx(repeated.inertia_)


def test_an_outlier_that_leaves_a_cluster_takes_no_digits_with_it():
    rows = np.vstack([X, [[1e15] * 5], [[1.1e15] * 5]])
    model = BregmanKMeans(2, init=[X[0], [2.1e15] * 5], tol=0).fit(rows)
    np.testing.assert_allclose(model.cluster_centers_[0], X.mean(axis=0), rtol=1e-12)


def test_inertia_is_a_weighted_sum():
    assert BregmanKMeans(1).fit([[0], [2]], sample_weight=[3, 3]).inertia_ == 6


def test_an_empty_cluster_takes_the_farthest_row():
    model = BregmanKMeans(2, init=[[1], [-500]], max_iter=1).fit([[0], [1], [2], [9]])
    assert model.cluster_centers_.ravel().tolist() == [1, 9]


@pytest.mark.parametrize("init", ["random", "k-means++"])
@pytest.mark.parametrize("name", ["euclidean", "gkl", "is"])
def test_too_few_distinct_rows_stop_early_and_warn(name, init):
    model = BregmanKMeans(4, divergence=name, init=init, tol=0, random_state=0)
    with pytest.warns(ConvergenceWarning, match="2 distinct clusters"):
        model.fit([[1]] * 5 + [[2]] * 5)
    assert model.inertia_ == 0
    assert model.n_iter_ < 5


@pytest.mark.parametrize(("dtype", "offset"), [("float64", 1e8), ("float32", 1e4)])
def test_a_large_offset_costs_no_digits(dtype, offset):
    model = BregmanKMeans(2, random_state=0).fit(np.array([[0], [1], [10], [11]], dtype) + offset)
    assert model.cluster_centers_.dtype == dtype
    assert sorted(model.cluster_centers_.ravel() - offset) == [0.5, 10.5]
    assert model.inertia_ == 1


@pytest.mark.parametrize("name", ["gkl", "logistic"])
def test_a_column_of_zeros_in_one_cluster_stays_finite(name):
    rows = [[0, 1], [0, 0.9], [0, 1], [1, 0], [0.9, 0], [0.8, 0]]
    model = BregmanKMeans(2, divergence=name, random_state=0).fit(rows)
    np.testing.assert_allclose(sorted(model.cluster_centers_.tolist()), [[0, 29 / 30], [0.9, 0]])
    assert 0 < model.inertia_ < 0.5
    assert np.isfinite(model.transform([[1, 1]])).all()


@pytest.mark.parametrize("method", ["fit", "predict", "transform", "score"])
def test_a_value_outside_the_domain_is_located(method):
    model, faulty = BregmanKMeans(2, divergence="gkl").fit(X), X.copy()
    faulty[431, 3] = -1
    with pytest.raises(ValueError, match=r"gkl.*row 431, column 3.*DomainScaler"):
        getattr(model, method)(faulty)
    np.testing.assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize("name", ["euclidean", "gkl"])
@pytest.mark.parametrize("layout", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_sparse_counts_match_dense_ones(layout, name):
    counts = random.poisson(0.4, (300, 40)) * random.uniform(1, 2, (300, 40))
    settings = {"divergence": name, "init": counts[:4] + 0.1, "tol": 0}
    dense, thin = (BregmanKMeans(4, **settings).fit(rows) for rows in (counts, layout(counts)))
    np.testing.assert_array_equal(thin.labels_, dense.labels_)
    assert thin.inertia_ == pytest.approx(dense.inertia_)


@pytest.mark.parametrize("name", ["euclidean", "gkl"])
def test_a_full_sparse_column_may_have_a_large_offset(name):
    rows = np.c_[np.full(300, 1e8) + random.random(300), np.eye(3).repeat(100, axis=0) * 5]
    dense, thin = (
        BregmanKMeans(3, divergence=name, random_state=0).fit(layout(rows))
        for layout in (np.asarray, sparse.csr_array)
    )
    assert np.bincount(thin.labels_).tolist() == [100] * 3
    assert thin.inertia_ == pytest.approx(dense.inertia_, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("kind", [BregmanKMeans, BregmanMixture, DomainScaler, WeightedALS])
@pytest.mark.parametrize("values", [["a", "b", None], pd.date_range("2020", periods=3)])
def test_a_column_of_text_or_dates_is_named(kind, values):
    frame = pd.DataFrame({"size": [1.0, 2.0, 3.0], "odd": values})
    for table in (
        frame,
        pl.DataFrame(frame.astype(object).replace({np.nan: None}).to_dict("list")),
    ):
        with pytest.raises(ValueError, match="Column 'odd'"):
            kind(2).fit(table)
    with pytest.raises((TypeError, ValueError), match="Column 1 "):
        kind(2).fit(frame.to_numpy())


@pytest.mark.slow
def test_sparse_rows_stay_sparse():
    words = sparse.random_array((20_000, 100_000), density=1e-4, format="csr", rng=0)
    tracemalloc.start()
    model = BregmanKMeans(3, divergence="gkl", max_iter=3, random_state=0).fit(words)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert model.inertia_ < BregmanKMeans(1, divergence="gkl").fit(words).inertia_


def test_frames_name_their_columns():
    expected = BregmanKMeans(3, random_state=0).fit(X).labels_
    frame = pd.DataFrame(X, columns=list("abcde"))
    for table in (frame, frame.convert_dtypes(), pl.from_pandas(frame)):
        model = BregmanKMeans(3, random_state=0).set_output(transform="pandas").fit(table)
        np.testing.assert_array_equal(model.labels_, expected)
    assert list(model.transform(frame)) == ["bregmankmeans0", "bregmankmeans1", "bregmankmeans2"]
    with pytest.raises(ValueError, match=r"\['b', 'a'\] have moved"):
        model.predict(frame[list("bacde")])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_clusters": 701}, "n_samples=700"),
        ({"n_clusters": 2.5}, "n_clusters must be a whole number"),
        ({"init": "forgy"}, "k-means"),
        ({"init": X[:3]}, r"init has shape \(3, 5\)"),
        ({"algorithm": "elkan"}, "pruned"),
        ({"tol": -1}, "tol must be"),
    ],
)
def test_bad_parameters_leave_no_model(settings, message):
    model = BregmanKMeans(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert not [name for name in vars(model) if name.endswith("_")]


@pytest.mark.parametrize("scale", [1e-30, 1e-12, 1, 1e12, 1e25])
@pytest.mark.parametrize("share_of_ties", [0.05, 1])
def test_leads_too_small_for_float32_still_decide(share_of_ties, scale):
    centers = random.normal(size=(16, 24))
    pairs = np.array([random.choice(16, 2, replace=False) for _ in range(3000)])
    tilt = np.where(random.random((3000, 1)) < share_of_ties, 1e-10, 0.3)
    rows = centers[pairs[:, 0]] * (0.5 + tilt) + centers[pairs[:, 1]] * (0.5 - tilt)
    model = BregmanKMeans(16, init=scale * centers).fit(scale * centers)
    expected = reference.divergences(rows, centers, "euclidean").argmin(axis=1)
    np.testing.assert_array_equal(model.predict(scale * rows), expected)
