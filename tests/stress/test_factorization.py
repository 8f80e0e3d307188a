"""Odd input to the factorisations ends in finite numbers or in a clear exception."""

import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from scipy import sparse

from consensio import WeightedALS
from consensio._consensio_native import factorization as als
from consensio.combiners import CFEnsemble, FactorPool, pool_report
from consensio.neural import NeuralCFEnsemble
from tests.stress.refusals import clear_refusal, moderate

pytestmark = pytest.mark.filterwarnings("error")

MAGNITUDES = st.sampled_from([1.0, 1.0, 1e-300, 1e-160, 1e-8, 1e8, 1e100, 1e153, 1e300])
PENALTIES = st.sampled_from([0.01, 0.01, 0, 1e-300, 1e-12, 1e12, 1e100])
SEEDS = st.integers(0, 999)
#: What our messages advise. A library's own error, such as LinAlgError, has none of it.
CURES = ("regularization", "Rescale", "Use ", "Raise ", "Label more", "Lower ", "Divide ")


@st.composite
def pools(draw):
    """Probabilities, labels, and the other arguments of `fit`."""
    random = np.random.default_rng(draw(SEEDS))
    n_rows, n_experts, n_classes = (draw(st.integers(1, high)) for high in (30, 9, 3))
    n_classes += 1
    sharpness = draw(st.sampled_from([1e-3, 1, 1e20]))
    probabilities = random.dirichlet([sharpness] * n_classes, (n_rows + 5, n_experts))
    for axis in draw(st.sets(st.integers(0, 1), max_size=1)):
        probabilities[:] = probabilities.take([0], axis)
    probabilities[random.random(probabilities.shape[:2]) < draw(st.sampled_from([0, 0.5, 1]))] = (
        np.nan
    )
    y = random.choice(n_classes, n_rows, p=random.dirichlet([1] * n_classes))
    weights = np.append(1, random.choice([0, 1e-300, 1, 1], n_rows - 1))
    extra = {
        "classes": np.arange(n_classes),
        "sample_weight": weights * draw(st.sampled_from([1, 1, 1e-100, 1e6, 1e100])),
        "unlabeled": probabilities[n_rows : n_rows + draw(st.sampled_from([0, 1, 5]))],
    }
    return probabilities[:n_rows], y, extra


def check_combiner(model, probabilities, y, extra):
    parameters, labelled = model.get_params(), y[extra["sample_weight"] == 1]
    ordinary = all(parameters.get(name, 0.01) == 0.01 for name in ("regularization", "alpha"))
    ordinary &= np.bincount(labelled, minlength=probabilities.shape[2]).min() >= 2
    with clear_refusal(CURES, must_succeed=ordinary and np.isfinite(probabilities).any()):
        model.fit(probabilities, y, **extra)
        certain = np.broadcast_to(np.eye(probabilities.shape[2])[0], probabilities.shape)
        query = np.concatenate([probabilities, certain[:1], np.nan * certain[:1]])
        for result in (model.predict_proba(query), model.reconstruct(query)):
            assert result.min() >= 0
            np.testing.assert_allclose(result.sum(axis=-1), 1)
        assert np.isfinite(model.loss_curve_).all()
        assert not hasattr(model, "trust") or np.isfinite(model.trust(query)).all()


@settings(max_examples=150)
@given(
    shape=st.tuples(st.integers(1, 30), st.integers(1, 12)),
    scales=st.tuples(MAGNITUDES, MAGNITUDES, MAGNITUDES),
    missing=st.sampled_from([0, 0.5, 1]),
    as_sparse=st.booleans(),
    n_components=st.sampled_from([1, 3, 500]),
    regularization=PENALTIES,
)
def test_weighted_als(shape, scales, missing, as_sparse, **parameters):
    random = np.random.default_rng(shape)
    values, confidence, query = (random.integers(0, 3, shape) * scale for scale in scales)
    values[random.random(shape) < missing] = np.nan
    model = WeightedALS(max_iter=3, **parameters)
    ordinary = moderate(scales) and max(scales) == 1 and parameters["regularization"] == 0.01
    with clear_refusal(CURES, must_succeed=ordinary and missing < 1):
        model.fit(sparse.csr_array(values) if as_sparse else values, confidence=confidence)
        assert np.isfinite(model.loss_curve_).all()
        assert np.isfinite(model.inverse_transform(model.transform(query))).all()


@pytest.mark.slow
@settings(max_examples=150)
@given(
    pool=pools(),
    rho=st.sampled_from([0.5, 1, 1e-6, "auto"]),
    n_components=st.sampled_from([1, 2, 500]),
    regularization=PENALTIES,
    alpha=PENALTIES,
    confidence=st.sampled_from(["uniform", "certainty", "calibration", "adaptive", "label_aware"]),
    aggregator=st.sampled_from(["learned", "learned", "mean"]),
    refit=st.booleans(),
    class_weight=st.sampled_from([None, "balanced"]),
    focal_gamma=st.sampled_from([0, 0, 0.1, 10]),
)
def test_cf_ensemble(pool, **parameters):
    check_combiner(CFEnsemble(max_iter=2, cv=2, random_state=0, **parameters), *pool)


@pytest.mark.slow
@settings(max_examples=15)
@given(pool=pools())
def test_learned_confidence(pool):
    check_combiner(CFEnsemble(confidence="learned", max_iter=1, random_state=0), *pool)


@pytest.mark.slow
@settings(max_examples=100)
@given(pool=pools(), n_components=st.sampled_from([1, 3, 500]))
def test_factor_pool(pool, n_components):
    check_combiner(FactorPool(n_components=n_components, max_iter=4), *pool)
    probabilities, y, extra = pool
    report = pool_report(probabilities, y, classes=extra["classes"])["experts"]
    assert np.isfinite(report["log_loss"][report["coverage"] > 0]).all()


@settings(max_examples=25)
@given(pool=pools(), neural=st.booleans(), regularization=PENALTIES, alpha=PENALTIES)
def test_pytorch_solvers(pool, neural, **parameters):
    pytest.importorskip("torch")
    model = NeuralCFEnsemble() if neural else CFEnsemble(solver="gradient")
    check_combiner(model.set_params(max_iter=1, random_state=0, **parameters), *pool)


def any_array(*shape):
    return arrays.arrays(np.float64, shape, elements=st.floats() | st.floats(0, 1))


@settings(max_examples=150)
@given(st.data())
def test_native_functions_take_any_numbers_and_refuse_wrong_shapes(data):
    rows, layers, columns, rank = (data.draw(st.integers(0, 3)) for _ in range(4))
    other = data.draw(st.sampled_from([columns, columns, 1]))
    cells = data.draw(any_array(rows, layers, columns)), data.draw(any_array(1, other)), 2**64 - 1
    loadings, ridge = data.draw(any_array(other, rank)), data.draw(st.floats() | st.just(1.0))
    model = loadings, data.draw(any_array(layers, columns)), ridge
    with contextlib.suppress(ValueError):
        assert als.fold_in(cells, model, 2).shape == (rows, layers, rank)
    with contextlib.suppress(ValueError):
        grams = als.sweep(cells, model, data.draw(st.booleans()), True, 0)[1]
        assert grams.shape == (columns, rank, rank)
    with contextlib.suppress(ValueError):
        matrices = data.draw(any_array(rows, other, other))
        assert als.solve(matrices, cells[0], ridge, "row", 1).shape == cells[0].shape
    indices = arrays.arrays(np.uintp, st.integers(0, 3), elements=st.integers(0, 3))
    starts, values = np.sort(data.draw(indices)), data.draw(any_array(rows))
    with contextlib.suppress(ValueError):
        stored = starts, data.draw(indices), values, values
        assert len(als.fold_in_sparse(stored, loadings, ridge, "row", 1)[0]) == len(starts) - 1


def test_an_absurd_rank_is_refused():
    wide = sparse.eye_array(2, 10**6, format="csr")
    with pytest.raises(ValueError, match="n_components"):
        WeightedALS(10**9).fit(wide)


def test_ctrl_c_ends_a_fit_that_would_not_end_and_the_next_fit_works(press_ctrl_c):
    values = np.random.default_rng(0).random((20_000, 60))
    model = WeightedALS(40, max_iter=10**9, tol=0)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        model.fit(values, confidence=values)
    assert not hasattr(model, "components_")
    assert model.set_params(max_iter=1).fit(values[:99]).n_iter_ == 1
