"""Whatever comes in, the result is finite or a clear exception."""

import contextlib
import dataclasses
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from consensio._consensio_native import cobra as native
from consensio._core.numerics import unit_weights
from consensio._learn.intervals import fit_quantiles
from consensio._model.kernel_sums import GAUSSIAN, Pairs
from consensio._model.quantiles import Predicted
from consensio.combiners import Cobra, Ewa, LocalStack, MixCobra
from tests.combiners.cobra import data
from tests.reference import cobra as twin
from tests.stress.refusals import clear_refusal, moderate, rows_with_weight
from tests.stress.strategies import MAGNITUDES, row_weights, tables

pytestmark = [
    pytest.mark.filterwarnings("error::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore::UserWarning"),
]

SIZES = st.sampled_from([None, 1, 5])
CLEAR = (
    "contains? (NaN|infinity)",
    "With scale=None",
    "sample_weight",
    "one group",
    "cv gives no split",
    "no gradient",
    "combination overflows",
)


@st.composite
def jobs(draw):
    """The arguments of `fit`, and those of `predict`."""
    n_rows, n_experts = draw(st.integers(1, 40)), draw(st.integers(1, 10))
    n_classes = draw(st.sampled_from([0, 0, 2, 4]))
    fit = {"inputs": draw(tables(n_rows, 2)), "sample_weight": draw(row_weights(n_rows))}
    fit["groups"] = draw(st.sampled_from([None, None, np.arange(n_rows) // 8]))
    if n_classes:
        predictions, y = data.classification(n_rows + 5, n_experts, n_classes)
        if draw(st.booleans()):
            predictions = np.eye(n_classes)[predictions.argmax(axis=2)]
        y = draw(st.sampled_from([y, 0 * y]))[5:]
        fit |= {"predictions": predictions[5:], "y": y, "classes": np.arange(n_classes)}
        return fit, {"predictions": predictions[:5], "inputs": draw(tables(5, 2))}
    fit |= {"predictions": draw(tables(n_rows, n_experts)), "y": draw(tables(n_rows, 1))[:, 0]}
    return fit, {"predictions": draw(tables(5, n_experts)), "inputs": draw(tables(5, 2))}


COBRA_OPTIONS = {
    "kernel": st.sampled_from(list(twin.KERNELS)),
    "distance": st.sampled_from(twin.DISTANCES),
    "bandwidth": st.none() | MAGNITUDES,
    "scale": st.sampled_from(["weighted", "spread", None]),
    "epsilon": st.just(0.0) | MAGNITUDES,
    "kernel_power": st.sampled_from([0.01, 1.0, 100.0]),
    "minkowski_power": st.sampled_from([0.1, 3.0, 1e6]),
    "loss": st.sampled_from(["auto", "mae"]),
    "search": st.sampled_from(["grid", "gradient"]),
    "cv": st.sampled_from([None, 3]),
    "max_reference": SIZES,
}
MODELS = {
    "cobra": st.builds(Cobra, **COBRA_OPTIONS),
    "mixcobra": st.builds(MixCobra, one_parameter=st.booleans(), **COBRA_OPTIONS),
    "local_stack": st.builds(LocalStack, max_reference=SIZES),
    "ewa": st.builds(Ewa, beta=st.none() | MAGNITUDES),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@settings(max_examples=150)
@given(drawing=st.data(), job=jobs())
def test_combiners(name, drawing, job):
    model, (fit, query) = drawing.draw(MODELS[name]), job
    model.set_params(task="classification" if "classes" in fit else "regression")
    n_rows, parameters = len(fit["y"]), model.get_params()
    ordinary = moderate(fit["predictions"], fit["inputs"], fit["y"], *query.values())
    ordinary &= n_rows >= 24 and rows_with_weight(fit["sample_weight"], n_rows) >= n_rows / 2
    with clear_refusal(CLEAR, must_succeed=ordinary and parameters.get("search") != "gradient"):
        combined = data.combined(model.fit(**fit), **query)
        assert np.isfinite(combined).all()
        if "classes" in fit:
            np.testing.assert_allclose(combined.sum(axis=1), 1)
        if name != "ewa":
            assert np.isfinite(model.neighbors(**query, n_neighbors=1)[1]).all()
            assert np.isfinite(model.effective_neighbors(**query)).all()
        if hasattr(model, "predict_quantiles"):
            assert np.isin(model.predict_quantiles(**query), fit["y"]).all()


@pytest.mark.slow
@settings(max_examples=100)
@given(drawing=st.data(), n_rows=st.integers(1, 40))
def test_intervals(drawing, n_rows):
    table, new = (np.nan_to_num(drawing.draw(tables(n, 6)), posinf=1e300) for n in (n_rows, 5))
    weights = drawing.draw(row_weights(n_rows).filter(lambda w: w is None or w.max() > 1e-100))
    rows, new = (Predicted(t[:, 0], t[:, 1:3], t[:, 3:5]) for t in (table, new))
    model = fit_quantiles(rows, table[:, 5], unit_weights(weights, n_rows), None, None, 100, 0)
    bounds = model.at(np.array([0.25, 0.75]), new)
    assert np.isfinite(bounds).all()
    assert (bounds[:, 0] <= bounds[:, 1]).all()


def matrices(n_rows, n_columns):
    return arrays(float, (n_rows, n_columns), elements=st.floats(0, 9) | st.floats())


ANY_MATRIX = st.tuples(st.integers(0, 4), st.integers(0, 3)).flatmap(lambda s: matrices(*s))
INDICES = st.sampled_from([0, 1, 2, 2**63])
DISTANCES = st.sampled_from([name for name in twin.DISTANCES if name != "cosine"])
KERNELS = st.sampled_from(
    ["gaussian", "exponential", "reverse_cosh", "cauchy", "biweight", "cobra"]
)
SOUND_PAIRS = st.builds(
    Pairs,
    queries=matrices(3, 2),
    reference=matrices(3, 2),
    payload=matrices(3, 1),
    terms=DISTANCES.map(lambda name: [(name, 0, 2, 2.0, 1)]),
    kernel=st.tuples(KERNELS, st.just(2.0)),
    bandwidths=MAGNITUDES.map(lambda value: np.array([[value]])),
    groups=st.none() | st.just((np.zeros(3), np.arange(3.0))),
)
FAULTS = {
    **dict.fromkeys(["queries", "reference", "payload", "bandwidths"], ANY_MATRIX),
    "terms": st.lists(st.tuples(DISTANCES, INDICES, INDICES, st.floats(), INDICES), max_size=2),
    "kernel": st.tuples(KERNELS | st.just("other"), st.floats()),
    "groups": st.just((np.zeros(2), np.zeros(4))),
}


@settings(max_examples=150)
@given(
    pairs=SOUND_PAIRS,
    fault=st.one_of([st.fixed_dictionaries({k: v}) for k, v in FAULTS.items()]) | st.just({}),
    count=INDICES,
    levels=st.lists(st.floats(), max_size=2),
)
def test_native_functions_never_panic(pairs, fault, count, levels):
    pairs = dataclasses.replace(pairs, **fault)
    mass, n_queries = np.ones(3), len(pairs.queries)
    for call in [
        lambda: native.sums(pairs, pairs.payload, True, 2)[0],
        lambda: native.heaviest(pairs, [1.0], mass, mass, count, 2)[0],
        lambda: native.squared_weights(pairs, [1.0], mass, mass, 2),
        lambda: native.quantiles(pairs, [1.0], mass, levels, 2),
        lambda: native.local_ridge(pairs.queries, pairs.payload, sum(levels), 2),
    ]:
        with contextlib.suppress(ValueError):
            assert len(call()) == n_queries


def test_a_result_beyond_memory_is_refused():
    rows = np.zeros((10**6, 1))
    pairs = Pairs(rows, rows, rows, [("manhattan", 0, 1, 0.0, 1)], GAUSSIAN, rows)
    with pytest.raises(MemoryError):
        pairs.sums()
    with pytest.raises(MemoryError):
        native.heaviest(pairs.at(rows[:1]), [1.0], rows[:, 0], rows[:, 0], 10**6, 1)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("method", ["predict", "neighbors"])
def test_ctrl_c_stops_an_hour_of_work(method, press_ctrl_c):
    predictions, y = data.regression(300_000)
    model = Cobra(bandwidth=1, distance="minkowski", max_reference=None, cv=[([0], [1])])
    model.fit(predictions, y)
    with pytest.raises(KeyboardInterrupt):
        press_ctrl_c()
        getattr(model, method)(predictions)
    assert np.isfinite(model.predict(predictions[:1]))
