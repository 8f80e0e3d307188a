import numpy as np
import pytest
from scipy import sparse, special, stats

from consensio import Divergence, DomainScaler, pairwise_divergences
from tests.reference import kmeans as reference

random = np.random.default_rng(0)
X, Y = random.uniform(0.01, 0.99, (203, 11)), random.uniform(0.01, 0.99, (7, 11))


@pytest.mark.parametrize("name", reference.TERMS)
def test_matches_the_formula(name):
    expected = reference.divergences(X, Y, name)
    np.testing.assert_allclose(pairwise_divergences(X, Y, name), expected, rtol=1e-11)


def test_known_values():
    assert pairwise_divergences([[0.2]], [[0.5]], "logistic") == pytest.approx(0.19274, abs=1e-5)
    assert pairwise_divergences([[2]], [[1]], "is") == pytest.approx(1 - np.log(2))


@pytest.mark.parametrize("name", ["gkl", "logistic"])
def test_the_boundary_gives_true_values(name):
    edge = np.array([[0.0], [0.5], [1.0]])
    table = pairwise_divergences(edge, edge, name)
    np.testing.assert_allclose(table, reference.divergences(edge, edge, name), atol=1e-15)
    assert table[1, 0] == np.inf


def test_a_users_generator_matches_the_built_in_one():
    own = Divergence(lambda x: special.xlogy(x, x), lambda x: np.log(x) + 1)
    expected = pairwise_divergences(X, Y, "gkl")
    np.testing.assert_allclose(pairwise_divergences(X, Y, own), expected, rtol=1e-9)


def test_a_generator_need_not_be_separable():
    shape = np.cov(X.T)
    own = Divergence(lambda x: ((x @ shape) * x).sum(axis=1), lambda x: 2 * x @ shape)
    steps = X[:, None] - Y
    expected = np.einsum("nki,ij,nkj->nk", steps, shape, steps)
    np.testing.assert_allclose(pairwise_divergences(X, Y, own), expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["euclidean", "gkl"])
def test_sparse_rows_match_dense_ones(name):
    counts = random.poisson(0.3, X.shape)
    expected = pairwise_divergences(counts, Y, name)
    np.testing.assert_allclose(pairwise_divergences(sparse.csr_array(counts), Y, name), expected)


def test_a_large_offset_costs_no_digits():
    assert pairwise_divergences([[1e8 + 1]], [[1e8]]) == 1
    assert pairwise_divergences([[1e8 + 1]], [[1e8]], "gkl") == pytest.approx(5e-9, rel=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X, Y, "kl"), "'euclidean', 'gkl'"),
        ((X, Y[:, :3]), "11 columns and Y has 3"),
        ((X, -Y, "is"), "In Y.*row 0, column 0"),
        ((X + 1, Y, "logistic"), "logistic.*DomainScaler"),
        ((-X, Y, Divergence(np.log, np.reciprocal)), "row 0, column 0"),
        ((X, Y, Divergence(np.sum, np.ones_like)), "one value for each"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        pairwise_divergences(*arguments)


def test_domain_scaler_gives_midranks():
    values = np.c_[random.normal(size=300) * 1e200, random.poisson(2, 300), np.ones(300)]
    expected = 0.05 + 0.9 * (stats.rankdata(values, axis=0) - 0.5) / 300
    np.testing.assert_allclose(DomainScaler().fit_transform(values), expected)


def test_domain_scaler_keeps_a_bounded_table_and_stays_in_the_domain():
    values = random.lognormal(size=(20_000, 1))
    scaler = DomainScaler(n_quantiles=200).fit(values)
    assert scaler.quantiles_.size <= 200
    exact = 0.05 + 0.9 * (stats.rankdata(values, axis=0) - 0.5) / len(values)
    np.testing.assert_allclose(scaler.transform(values), exact, atol=0.005)
    np.testing.assert_allclose(scaler.transform([[-1e300], [1e300]]), [[0.05], [0.95]], atol=1e-3)
