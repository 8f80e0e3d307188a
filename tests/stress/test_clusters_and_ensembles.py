"""Whatever comes in, the result is finite or a clear exception."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import sparse
from sklearn.base import is_classifier

import consensio
from consensio import combiners
from consensio._consensio_native import cluster as kmeans
from consensio._consensio_native import ranks
from tests.stress.refusals import clear_refusal, moderate, rows_with_weight
from tests.stress.strategies import row_weights, tables

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

DIVERGENCES = st.sampled_from(["euclidean", "gkl", "itakura_saito", "logistic"])
CLEAR = (
    "contains? (NaN|infinity)|DomainScaler|Rescale|sample_weight|n_samples=|Sparse input works",
    "Holding rows out|only one class|overflows in row|must not contain infs",
)


@st.composite
def samples(draw, fewest=1):
    n_rows, n_columns = draw(st.integers(fewest, 50)), draw(st.sampled_from([1, 2, 3, 9, 17]))
    X, query = draw(tables(n_rows, n_columns)), draw(tables(3, n_columns))
    return X, draw(tables(n_rows, 1))[:, 0], draw(row_weights(n_rows)), query


@pytest.mark.slow
@settings(max_examples=250)
@given(samples(), DIVERGENCES, st.integers(1, 6), st.data())
def test_k_means(sample, divergence, k, data):
    X, _, weights, query = sample
    if divergence != "euclidean":
        X, query = abs(X), abs(query)
    in_domain = divergence in ("euclidean", "gkl") or (X.min() > 0 and query.min() > 0)
    largest = 1 if divergence == "logistic" else np.inf
    sizes = abs(np.r_[X, query])
    ordinary = in_domain and np.isin(np.frexp(sizes)[1], range(-30, 30)).all()
    ordinary = ordinary and sizes.max() < largest and rows_with_weight(weights, len(X)) >= k
    with np.errstate(over="ignore"):
        X = data.draw(st.sampled_from([X, X.astype("float32"), sparse.csr_array(X)]))
    init = data.draw(st.sampled_from(["k-means++", "random"]))
    algorithm = data.draw(st.sampled_from(["lloyd", "pruned"]))
    model = consensio.BregmanKMeans(
        k, divergence=divergence, init=init, algorithm=algorithm, random_state=0
    )
    dense_only = sparse.issparse(X) and divergence not in ("euclidean", "gkl")
    with clear_refusal(CLEAR, must_succeed=ordinary and not dense_only):
        model.fit(X, sample_weight=weights)
        assert np.isfinite(model.cluster_centers_).all()
        assert 0 <= model.inertia_ < np.inf
        np.testing.assert_array_equal(model.predict(X), model.labels_)
        assert np.isfinite(model.transform(query)).all()
        assert np.isfinite(model.score(query))


@settings(max_examples=200)
@given(samples(), DIVERGENCES)
def test_pairwise_divergences_and_the_scaler(sample, divergence):
    X, _, weights, query = sample
    with clear_refusal(CLEAR, must_succeed=divergence == "euclidean" and moderate(X, query)):
        assert (consensio.pairwise_divergences(abs(X), abs(query), divergence) >= 0).all()
    ordinary = np.isfinite(np.r_[X, query]).all() and rows_with_weight(weights, len(X))
    with clear_refusal(CLEAR, must_succeed=ordinary):
        scaled = consensio.DomainScaler(7).fit(X, sample_weight=weights).transform(query)
        assert (abs(scaled - 0.5) <= 0.45 + 1e-15).all()


@settings(max_examples=200)
@given(samples(), st.sampled_from([combiners.Mean, combiners.WeightedMean, combiners.Stacking]))
def test_simple_regression_combiners(sample, kind):
    predictions, y, weights, query = sample
    combiner = kind() if kind is combiners.WeightedMean else kind(task="regression")
    ordinary = moderate(predictions, y, query) and rows_with_weight(weights, len(y))
    with clear_refusal(CLEAR, must_succeed=ordinary):
        assert np.isfinite(combiner.fit(predictions, y, sample_weight=weights).predict(query)).all()


@settings(max_examples=100)
@given(
    st.sampled_from([combiners.Mean, combiners.Vote, combiners.LogPool, combiners.Stacking]),
    st.integers(1, 30),
    st.data(),
)
def test_simple_class_combiners(kind, n_rows, data):
    cells = st.sampled_from([1e-300, 1e-300, 0.3, 1.0])
    chances = data.draw(arrays(float, (n_rows, data.draw(st.integers(1, 3)), 3), elements=cells))
    chances /= chances.sum(axis=2, keepdims=True)
    y = data.draw(arrays(int, n_rows, elements=st.integers(0, 2)))
    weights = data.draw(row_weights(n_rows))
    ordinary = rows_with_weight(weights, n_rows) == n_rows and len(set(y)) > 1
    with clear_refusal(CLEAR, must_succeed=ordinary):
        fitted = kind().fit(chances, y, sample_weight=weights, classes=[0, 1, 2])
        np.testing.assert_allclose(fitted.predict_proba(chances).sum(axis=1), 1)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [consensio.ConsensusRegressor, consensio.ConsensusClassifier])
@settings(max_examples=12)
@given(samples(fewest=2))
def test_the_default_ensembles(kind, sample):
    X, y, weights, query = sample
    model = kind(cv=2, random_state=0)
    if is_classifier(model):
        # The last class has a single row.
        y = np.r_[np.arange(len(y) - 1) % 2, 2]
    ordinary = moderate(X, query, gaps=True) and moderate(y)
    with clear_refusal(CLEAR, must_succeed=ordinary and rows_with_weight(weights, len(y)) >= 4):
        model.fit(X, y, weights)
        method = model.predict_proba if is_classifier(model) else model.predict_interval
        assert np.isfinite(method(query)).all()


@pytest.mark.parametrize("kind", [consensio.ConsensusClassifier, consensio.KFCClassifier])
def test_a_regression_target_is_refused_by_name(kind):
    X = np.random.default_rng(0).normal(size=(300, 2))
    for y in (X[:, 0], (1e4 * X[:, 0]).astype(int)):
        with pytest.raises(ValueError, match="regression target"):
            kind().fit(X, y)


def loose(n_axes):
    """Any values in any small shape, which need not agree with the other arguments'."""
    shapes = st.just((2,) * n_axes) | array_shapes(
        min_dims=n_axes, max_dims=n_axes, min_side=0, max_side=3
    )
    return arrays(float, shapes, elements=st.floats(0.1, 0.9) | st.floats())


@st.composite
def loose_sparse(draw):
    indices, starts = (
        draw(arrays(kind, st.integers(0, 3), elements=st.integers(-1, 3)))
        for kind in (np.int32, np.int64)
    )
    return draw(loose(1)), indices, starts, draw(st.integers(0, 3))


@pytest.mark.slow
@settings(max_examples=400)
@given(
    st.tuples(loose(2) | loose_sparse(), st.none() | loose(1), DIVERGENCES),
    loose(1),
    loose(2),
    arrays(np.uint32, st.integers(0, 3), elements=st.integers(0, 3)),
    st.integers(0, 4),
)
def test_native_functions_never_panic(problem, origin, centers, labels, count):
    components = (origin, centers, np.zeros(len(labels)), float(count))
    remote = (lambda centers: centers, lambda centers, count: [], False)
    for function, *arguments in [
        (kmeans.survey, problem, 1),
        (kmeans.origin, problem, origin),
        (kmeans.plus_plus, problem, [origin] * 4, count, 0, 1),
        (kmeans.merge_down, problem[2], centers, origin, 1.0, count),
        (kmeans.mixture_statistics, problem, components, 1),
        (kmeans.mixture_log_likelihoods, problem, components, 1),
        (kmeans.mixture_responsibilities, problem, components, 1),
        (kmeans.lloyd, problem, origin, centers, (count, 0.1), count % 2 == 0, 1),
        (kmeans.lloyd_remote, remote, problem[2], origin, centers, (count, 0.1)),
        (kmeans.step, problem, origin, centers, count, 1),
        (kmeans.predict, problem, origin, centers, 1),
        (kmeans.inertia, problem, centers, labels, 1),
        (kmeans.pairwise, problem, centers, count % 2 == 0, 1),
        (ranks.transform, centers, centers.T.copy(), centers, 1),
    ]:
        # A panic is no ValueError, and so fails the test.
        with contextlib.suppress(ValueError):
            function(*arguments)
