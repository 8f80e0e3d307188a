"""The ranks and the relevance of columns."""

import numpy as np
import pytest
from scipy import stats

from consensio._data.scaling import rank_table, relevance
from consensio._model.scaling import to_ranks

random = np.random.default_rng(0)


@pytest.mark.parametrize(("n_rows", "tolerance"), [(200, 1e-12), (5000, 0.004)])
def test_ranks_are_midranks_from_a_bounded_table(n_rows, tolerance):
    X = np.column_stack([random.lognormal(size=n_rows), random.poisson(1, n_rows), [3] * n_rows])
    table = rank_table(X)
    assert table[0].shape[1] <= 256
    expected = (stats.rankdata(X, axis=0) - 0.5) / n_rows
    np.testing.assert_allclose(to_ranks(X, table), expected, atol=tolerance)


def test_a_weight_is_a_number_of_copies():
    X, counts = random.normal(size=(900, 2)), random.integers(0, 4, 900)
    copies = X.repeat(counts, axis=0)
    ranks, weights = to_ranks(X, rank_table(copies)), counts.astype(float)
    np.testing.assert_allclose(to_ranks(X, rank_table(X, weights)), ranks)
    y = X[:, 0] + X[:, 1] ** 2
    expected = relevance(ranks.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(relevance(ranks, y, weights), expected)


@pytest.mark.parametrize("n_columns", [3, 200])
def test_relevance_is_the_share_of_variance_even_without_correlation(n_columns):
    ranks = random.random((4000, n_columns))
    shares = relevance(ranks, ranks[:, 0] + 2 * np.abs(ranks[:, -1] - 0.5))
    np.testing.assert_allclose(shares[[0, -1]], 0.5, atol=0.15)
    assert shares[1:-1].max() < 0.01
