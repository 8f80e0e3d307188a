import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, special, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from consensio import BregmanMixture, Divergence

random = np.random.default_rng(0)
MEANS = np.array([[0.1, 0.8, 0.2, 0.9], [0.9, 0.1, 0.3, 0.8], [0.2, 0.2, 0.9, 0.1]]).repeat(3, 1)
CELLS = MEANS[random.choice(3, 900, p=[0.5, 0.3, 0.2])]
ROWS = {
    "euclidean": random.normal(CELLS, 0.5),
    "gkl": random.poisson(4 * CELLS),
    "itakura_saito": random.gamma(2, CELLS / 2),
    "logistic": random.binomial(1, CELLS),
}
LOG_DENSITIES = {
    "euclidean": lambda x, mean, phi: stats.norm.logpdf(x, mean, np.sqrt(phi / 2)),
    "gkl": lambda x, mean, phi: stats.poisson.logpmf(x, mean),
    "itakura_saito": lambda x, mean, phi: stats.gamma.logpdf(x, 1 / phi, scale=mean * phi),
    "logistic": lambda x, mean, phi: stats.bernoulli.logpmf(x, mean),
}


def fitted(name, X=None, n_components=3, sample_weight=None, **settings):
    model = BregmanMixture(n_components, divergence=name, random_state=0, **settings)
    return model.fit(ROWS[name] if X is None else X, sample_weight=sample_weight)


def log_joint(model, X, dispersion=None):
    density, phi = LOG_DENSITIES[model.divergence], dispersion or model.dispersion_
    return density(X[:, None], model.means_, phi).sum(axis=2) + np.log(model.weights_)


@pytest.mark.parametrize("name", ROWS)
def test_likelihoods_are_scipys(name):
    X, model = ROWS[name], fitted(name)
    expected = special.logsumexp(log_joint(model, X), axis=1)
    np.testing.assert_allclose(model.score_samples(X), expected, atol=1e-9)
    np.testing.assert_allclose(model.predict_proba(X), special.softmax(log_joint(model, X), 1))
    np.testing.assert_array_equal(model.predict(X), log_joint(model, X).argmax(axis=1))
    n_parameters = 36 + 2 + (name in ("euclidean", "itakura_saito"))
    assert model.bic(X) == pytest.approx(-2 * expected.sum() + n_parameters * np.log(900))


@pytest.mark.parametrize("name", ROWS)
def test_a_step_maximises_the_expected_likelihood(name):
    X, weights = ROWS[name], random.exponential(size=900)
    old, new = (fitted(name, sample_weight=weights, max_iter=n, tol=0) for n in (1, 2))
    shares = special.softmax(log_joint(old, X), axis=1) * weights[:, None]
    np.testing.assert_allclose(new.weights_, shares.sum(axis=0) / weights.sum())
    np.testing.assert_allclose(new.means_, shares.T @ X / shares.sum(axis=0)[:, None])
    below, at, above = (
        (shares * log_joint(new, X, factor * new.dispersion_)).sum()
        for factor in (1 - 1e-5, 1, 1 + 1e-5)
    )
    assert below <= at >= above


def test_the_gaussian_case_is_scikit_learns():
    X, ours = ROWS["euclidean"], fitted("euclidean")
    theirs = GaussianMixture(3, covariance_type="spherical")
    theirs.weights_, theirs.means_ = ours.weights_, ours.means_
    theirs.precisions_cholesky_ = np.full(3, (ours.dispersion_ / 2) ** -0.5)
    np.testing.assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))


@pytest.mark.parametrize("name", ROWS)
def test_bic_finds_the_components(name):
    models = [fitted(name, n_components=k) for k in range(1, 6)]
    best = min(models, key=lambda model: model.bic(ROWS[name]))
    np.testing.assert_allclose(np.sort(best.weights_), [0.2, 0.3, 0.5], atol=0.04)


@given(st.integers(0, 2**31), st.integers(1, 6), st.integers(6, 300), st.sampled_from(list(ROWS)))
def test_the_likelihood_never_falls(seed, k, n_rows, name):
    X = np.random.default_rng(seed).permutation(ROWS[name])[:n_rows]
    scores = [fitted(name, X, k, max_iter=n, tol=0).score(X) for n in (1, 2, 5)]
    assert (np.diff(scores) > -1e-3 * (k == n_rows) - 1e-8).all()


def test_whole_weights_are_repeated_rows():
    X, counts = ROWS["gkl"], random.integers(0, 4, 900)
    weighted = fitted("gkl", sample_weight=counts, tol=1e-10)
    repeated = fitted("gkl", X.repeat(counts, axis=0), tol=1e-10)
    assert weighted.bic(X, counts) == pytest.approx(repeated.bic(X.repeat(counts, axis=0)))


@pytest.mark.parametrize("name", ["euclidean", "gkl"])
def test_sparse_rows_match_dense_ones(name):
    X = np.c_[ROWS["gkl"], np.zeros(900)]
    dense, thin = (fitted(name, rows, tol=1e-12) for rows in (X, sparse.csc_matrix(X)))
    expected = dense.score_samples(X)
    np.testing.assert_allclose(dense.score_samples(sparse.csr_array(X)), expected)
    np.testing.assert_allclose(thin.score_samples(X), expected, rtol=1e-4)


def test_a_users_divergence_gives_the_built_in_responsibilities():
    X, own = ROWS["gkl"], Divergence(lambda x: special.xlogy(x, x), lambda x: np.log(x) + 1)
    np.testing.assert_allclose(
        fitted(own, X).predict_proba(X), fitted("gkl").predict_proba(X), atol=1e-6
    )


def test_a_large_offset_costs_no_digits():
    X = ROWS["euclidean"]
    near, far = fitted("euclidean"), fitted("euclidean", X + 1e8)
    np.testing.assert_allclose(far.score_samples(X + 1e8), near.score_samples(X), atol=1e-5)


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.parametrize("values", [[1.0], [0.5, 1.0]])
def test_too_few_distinct_rows_stay_finite(name, values):
    X = np.repeat(values, 10)[:, None]
    model = fitted(name, X)
    assert np.isfinite(model.score_samples([[0.1], [1.0]])).all()
    np.testing.assert_allclose(model.weights_ @ model.means_, X.mean())


def test_a_row_does_not_depend_on_its_batch_or_on_saving():
    X, model = ROWS["gkl"], fitted("gkl")
    reopened = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(reopened.predict_proba(X[77:78]), model.predict_proba(X)[77:78])
    assert reopened.score_samples(X[77:78]) == model.score_samples(X)[77]


def test_restarts_keep_the_best():
    once, often = (fitted("gkl", n_components=8, n_init=n) for n in (1, 8))
    assert often.score(ROWS["gkl"]) > once.score(ROWS["gkl"])


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        assert not fitted("gkl", max_iter=1).converged_


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": 901}, "n_components=901"),
        ({"n_init": 0}, "n_init must be"),
        ({"divergence": "poisson"}, "gkl"),
        ({"divergence": "logistic"}, r"row \d+, column \d+"),
    ],
)
def test_bad_input_leaves_no_model(settings, message):
    model = BregmanMixture(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(ROWS["gkl"])
    assert not [name for name in vars(model) if name.endswith("_")]
