import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from consensio import WeightedALS
from tests.reference import factorization as reference


def table(n_rows=60, n_columns=9, missing=0.3, seed=0):
    """Values of rank 3 plus noise, with gaps, and a confidence for each cell."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(n_rows, 3)) @ random.normal(size=(3, n_columns))
    values += 0.1 * random.normal(size=values.shape)
    values[1:][random.random((n_rows - 1, n_columns)) < missing] = np.nan
    return values, random.uniform(0.1, 2, values.shape)


def stored(values, like):
    """The cells that `like` has, as a sparse matrix."""
    cells = np.nonzero(~np.isnan(like))
    return sparse.coo_array((values[cells], cells), shape=values.shape)


@pytest.mark.slow
@parametrize_with_checks([WeightedALS(), WeightedALS(2)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.slow
@given(
    n_rows=st.integers(8, 90),
    n_columns=st.integers(5, 19),
    rank=st.integers(1, 5),
    missing=st.sampled_from([0, 0.02, 0.4]),
    per_cell=st.booleans(),
    as_sparse=st.booleans(),
)
def test_matches_the_numpy_twin(n_rows, n_columns, rank, missing, per_cell, as_sparse):
    values, confidence = table(n_rows, n_columns, missing)
    confidence = confidence if per_cell else confidence[0]
    factors, loadings, curve = reference.als(values, confidence, rank, 0.2, n_sweeps=3)
    model = WeightedALS(rank, regularization=0.2, max_iter=3, tol=0)
    ours = model.fit_transform(
        stored(values, values) if as_sparse else values, confidence=confidence
    )
    np.testing.assert_allclose(model.loss_curve_, curve, rtol=1e-8)
    np.testing.assert_allclose(model.inverse_transform(ours), factors @ loadings.T, atol=1e-7)
    assert (np.diff(model.loss_curve_) <= 1e-12).all()


def test_complete_data_reach_the_known_optimum_which_shrinks_the_singular_values():
    values, _ = table(missing=0)
    left, singular_values, right = np.linalg.svd(values, full_matrices=False)
    model = WeightedALS(3, regularization=2, max_iter=20, tol=0)
    rebuilt = model.inverse_transform(model.fit_transform(values))
    best = left[:, :3] * (singular_values[:3] - 2) @ right[:3]
    np.testing.assert_allclose(rebuilt, best, atol=1e-6)


@pytest.mark.parametrize("as_sparse", [False, True])
def test_hidden_cells_of_a_wide_table_are_recovered(as_sparse):
    whole, _ = table(150, 400, missing=0)
    values = np.where(np.random.default_rng(1).random(whole.shape) < 0.8, np.nan, whole)
    model = WeightedALS(3, random_state=0)
    rebuilt = model.inverse_transform(
        model.fit_transform(stored(values, values) if as_sparse else values)
    )
    assert np.sqrt(np.mean((rebuilt - whole)[np.isnan(values)] ** 2)) < 0.12
    assert model.n_iter_ < 10


def test_every_way_to_say_missing_agrees():
    values, confidence = table()
    values[0, 0] = 0  # In a sparse matrix, a stored zero is an observation.
    gaps = np.isnan(values)
    expected = WeightedALS(3).fit_transform(values, confidence=confidence)
    for X, weights in [
        (np.where(gaps, 1e9, values), np.where(gaps, 0, confidence)),
        (values, np.where(gaps, np.nan, confidence)),
        (np.ma.masked_array(np.nan_to_num(values), gaps), confidence),
        (pd.DataFrame(values).astype("Float64"), pd.DataFrame(confidence)),
        (pl.DataFrame(values).fill_nan(None), confidence),
        (np.asfortranarray(values), np.repeat(confidence, 2, axis=1)[:, ::2]),
        (stored(values, values).tocsc(), stored(confidence, values)),
        (sparse.csr_matrix(stored(values, confidence)), confidence),
        (np.nan_to_num(values), stored(confidence, values)),
    ]:
        factors = WeightedALS(3).fit_transform(X, confidence=weights)
        np.testing.assert_allclose(factors, expected, atol=1e-8)


def test_sparse_memory_follows_the_stored_cells():
    X = sparse.random_array((30_000, 20_000), density=1e-4, format="csr", rng=0)
    tracemalloc.start()
    model = WeightedALS(2, max_iter=2, random_state=0).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert model.loss_curve_[-1] < (X.data**2).sum() / 4


@pytest.mark.parametrize("shape", [(3, 40), (40, 3)])
def test_more_components_than_rank_without_regularisation(shape):
    values = np.random.default_rng(0).random(shape)
    model = WeightedALS(20, regularization=0)
    if shape[0] < shape[1]:
        with pytest.raises(ValueError, match=r"row 0 .* raise `regularization`"):
            model.fit(values)
    else:
        np.testing.assert_allclose(model.inverse_transform(model.fit_transform(values)), values)


@pytest.mark.parametrize("as_sparse", [False, True])
def test_a_row_or_column_with_no_cells_is_zero_or_is_named(as_sparse):
    for side, empty in (("row 41", np.s_[41]), ("column 5", np.s_[:, 5])):
        values, _ = table(missing=0)
        values[empty] = np.nan
        X, model = stored(values, values) if as_sparse else values, WeightedALS(2)
        assert not model.inverse_transform(model.fit_transform(X))[empty].any()
        with pytest.raises(ValueError, match=f"{side} .*regularization"):
            WeightedALS(2, regularization=0).fit(X)


@pytest.mark.parametrize("layout", ["per cell", "shared", "sparse"])
def test_the_same_bits_on_any_number_of_threads_and_in_any_batch(layout):
    values, confidence = table(4000, 12, missing=0.05)
    X = stored(values, values).tocsr() if layout == "sparse" else values
    confidence = confidence[:1] if layout == "shared" else confidence
    results = []
    for threads in (1, 2, 4):
        with threadpool_limits(threads):
            model = WeightedALS(6, max_iter=2)
            results.append(model.fit_transform(X, confidence=confidence))
    assert all(np.array_equal(results[0], result) for result in results)
    assert np.array_equal(model.transform(X[-1:], confidence=confidence[-1:]), results[0][-1:])


@pytest.mark.parametrize(
    ("settings", "X", "confidence", "message"),
    [
        ({"n_components": 0}, np.eye(3), None, "n_components"),
        ({"regularization": -1}, np.eye(3), None, "regularization"),
        ({}, np.full((3, 3), np.inf), None, "infinity"),
        ({}, np.eye(3) * 1e200, None, "Rescale"),
        ({}, np.eye(3), [1, 1], r"one value a column, \(3,\)"),
        ({}, np.eye(3), [1, -1, 1], "not negative"),
        ({}, sparse.eye_array(3), np.full((3, 3), np.nan), "finite"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_fitted(settings, X, confidence, message):
    model = WeightedALS(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(X, confidence=confidence)
    assert not hasattr(model, "n_features_in_")
