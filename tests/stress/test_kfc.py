"""Odd input to KFC, KFCBoost and their kernels ends in finite numbers or in a clear exception."""

import contextlib
import copy
import functools

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import consensio.dask
from consensio import KFCKernelClassifier, KFCKernelRegressor
from consensio._consensio_native import kfc as clusterwise
from consensio._consensio_native import kfc_boost as boosting
from consensio._consensio_native import ranks
from consensio.combiners import AnchoredStack
from tests.kfc.problems import X, answers, boost, kfc, target
from tests.stress.refusals import clear_refusal, moderate, rows_with_weight
from tests.stress.strategies import MAGNITUDES, row_weights

pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*support a coverage", "ignore:.*it has no values"
)

SEEDS = st.integers(0, 999)
#: What our messages advise. A library's own error, such as LinAlgError, has none of it.
CURES = ("Rescale", "Use ", "Give ", "Replace ", "Holding rows out needs", "weight must", "Divide ")


def odd_column(draw, random, n_rows):
    column = draw(
        st.sampled_from(
            [
                random.normal(size=n_rows),
                random.integers(0, 2, n_rows).astype(float),
                np.ones(n_rows),
                np.arange(n_rows) == 0,
                1e6 + random.random(n_rows),
                10.0 ** random.uniform(-300, 0, n_rows),
            ]
        )
    )
    return column * draw(MAGNITUDES)


@st.composite
def problems(draw):
    """The number of classes, the arguments of `fit`, and rows to predict."""
    random = np.random.default_rng(draw(SEEDS))
    n_rows, n_classes = (
        draw(st.sampled_from([2, 3, 9, 40, 90])),
        draw(st.sampled_from([0, 0, 2, 4])),
    )
    rows = np.column_stack(
        [odd_column(draw, random, n_rows) for _ in range(draw(st.integers(1, 9)))]
    )
    rows[random.random(rows.shape) < draw(st.sampled_from([0, 0, 0.3]))] = np.nan
    y = odd_column(draw, random, n_rows)
    if n_classes:
        y = random.choice(n_classes, n_rows, p=random.dirichlet([1] * n_classes))
        y[:2] = 0, 1
    training = {
        "X": rows,
        "y": y,
        "sample_weight": draw(row_weights(n_rows)),
        "groups": draw(st.sampled_from([None, None, np.arange(n_rows) % 3])),
    }
    far = random.choice([0, np.nan, 1e-300, -1e300, 1e300, 1], (4, rows.shape[1]))
    return n_classes, training, np.r_[rows, far]


def check(model, training, query, *, explain=True):
    y, weights = training["y"], training["sample_weight"]
    ordinary = moderate(training["X"], y, gaps=True) and rows_with_weight(weights, len(y)) >= 9
    with clear_refusal(CURES, must_succeed=ordinary):
        found = answers(model.fit(**training), query)
        assert np.isfinite(found).all()
        if found.ndim == 2:
            np.testing.assert_allclose(found.sum(axis=1), 1)
        else:
            assert np.isfinite(model.predict_interval(query, 0.5)).all()
        assert not explain or np.isfinite(model.explain(query).contributions).all()


@pytest.mark.slow
@settings(max_examples=60)
@given(problems())
def test_kfc_kernel(problem):
    n_classes, training, query = problem
    kind = KFCKernelClassifier if n_classes else KFCKernelRegressor
    check(kind(random_state=0), training, query, explain=False)


@pytest.mark.slow
@settings(max_examples=80)
@given(
    problems(),
    st.fixed_dictionaries(
        {
            "softness": st.sampled_from([0, 0, 1e-300, 0.2, 100]),
            "domain": st.sampled_from(["rank", "rank", None]),
            "max_features": st.sampled_from([1, 4, None]),
            "n_clusters": st.sampled_from([1, 3, 50]),
            "include_global": st.booleans(),
            "clip": st.booleans(),
            "refit": st.booleans(),
        }
    ),
    st.sampled_from([False, False, False, True]),
)
def test_kfc(problem, parameters, own_model):
    n_classes, training, query = problem
    divergences = ["euclidean", "is"][: 2 if parameters["domain"] else 1]
    model = kfc(n_classes, divergences=divergences, **parameters)
    if own_model:
        tree = DecisionTreeClassifier() if n_classes else DecisionTreeRegressor()
        model.set_params(local_model=tree, n_clusters=2)
        # Trees hold inputs in single precision, and square their targets.
        training["X"], query = (rows.clip(-1e30, 1e30) for rows in (training["X"], query))
        training["y"] = training["y"] if n_classes else training["y"].clip(-1e30, 1e30)
    check(model, training, query, explain=not own_model)


@pytest.mark.slow
@settings(max_examples=80)
@given(
    problems(),
    st.fixed_dictionaries(
        {
            "learning_rate": st.sampled_from([None, 1e-300, 1.0]),
            "regularization": st.sampled_from([2.0, 1e-6, 1e12]),
            "max_clusters": st.sampled_from([1, 256]),
            "cv": st.sampled_from([2, 8, 19]),
            "clip": st.booleans(),
        }
    ),
)
def test_boost(problem, parameters):
    n_classes, training, query = problem
    check(boost(n_classes, **parameters), training, query)


@given(st.data(), SEEDS, st.integers(1, 30), st.integers(1, 6))
def test_anchored_stack(data, seed, n_rows, n_experts):
    random = np.random.default_rng(seed)
    y, *experts = (odd_column(data.draw, random, n_rows) for _ in range(1 + n_experts))
    predictions = np.column_stack(experts)
    with clear_refusal(CURES, must_succeed=moderate(predictions, y)):
        stack = AnchoredStack(task="regression").fit(predictions, y)
        assert np.isfinite(stack.predict(predictions)).all()


KERNELS = [
    (module, name)
    for module in (clusterwise, boosting)
    for name in dir(module)
    if callable(getattr(module, name)) and not name.startswith("_")
] + [(ranks, "transform")]


@functools.cache
def sound_calls():
    """The arguments of each kernel's last call in real fits."""
    calls = {}

    def recorded(name, kernel, *arguments):
        calls[name] = list(arguments)
        return kernel(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        for module, name in KERNELS:
            patch.setattr(module, name, functools.partial(recorded, name, getattr(module, name)))
        for model in (kfc(3, softness=0.2), boost(3, max_iter=3)):
            model.fit(X[:50], target(3)[:50]).predict(X[:9])
            model.explain(X[:9])
        # Only a table beyond the driver's sample is boosted in partitions.
        patch.setattr("consensio._data.dataset.SAMPLE_ROWS", 40)
        remote = consensio.dask.KFCBoostClassifier(max_iter=3, random_state=0)
        local = dict(calls)
        remote.fit(da.from_array(X[:50]), target(3)[:50])
    return calls | local


def spoil(value, draw):
    if isinstance(value, bool | str) or value is None:
        return value
    if isinstance(value, int):
        return draw(st.sampled_from([0, 1, 2, 7]))
    if isinstance(value, float):
        return draw(st.sampled_from([0.0, -1.0, np.nan, np.inf, 1e300]))
    if isinstance(value, tuple) or (isinstance(value, list) and isinstance(value[0], tuple)):
        parts, place = list(value), draw(st.integers(0, len(value) - 1))
        parts[place] = spoil(parts[place], draw)
        return type(value)(parts)
    if isinstance(value, list):
        if isinstance(value[0], str):
            return []
        return spoil(
            np.array(value, np.uint32 if isinstance(value[0], int) else float), draw
        ).tolist()
    if draw(st.booleans()):
        axis = draw(st.integers(0, value.ndim - 1))
        length = draw(st.sampled_from([0, 1, value.shape[axis] - 1, value.shape[axis] + 1]))
        return value.take(np.arange(length), axis, mode="wrap")
    wild = {"f": [np.nan, np.inf, -1e38, 1e-40, 0], "u": [0, 99, 2**32 - 1], "b": [False, True]}
    value = value.copy()
    spoiled = np.array(draw(st.sampled_from(wild[value.dtype.kind]))).astype(value.dtype)
    value.flat[:: draw(st.sampled_from([1, 5]))] = spoiled
    return value


@pytest.mark.slow
@pytest.mark.parametrize(("module", "name"), KERNELS, ids=[name for _, name in KERNELS])
@settings(max_examples=120)
@given(st.data())
def test_a_kernel_given_one_spoiled_argument_never_panics(module, name, data):
    arguments = copy.deepcopy(sound_calls()[name])
    fields = [getattr(one, "__dict__", one) for one in arguments]
    slots = [
        (holder, key)
        for holder in (arguments, *(one for one in fields if isinstance(one, dict)))
        for key in (holder if isinstance(holder, dict) else range(len(holder)))
        if not isinstance(holder[key], dict) and not hasattr(holder[key], "__dict__")
    ]
    holder, key = slots[data.draw(st.integers(0, len(slots) - 1))]
    holder[key] = spoil(holder[key], data.draw)
    # A panic is a BaseException, which passes through.
    with contextlib.suppress(ValueError, TypeError, MemoryError):
        assert getattr(module, name)(*arguments) is not None
