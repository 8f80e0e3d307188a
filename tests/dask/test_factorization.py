import os
import pickle
import signal

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import consensio
from consensio.dask import FactorPool, WeightedALS
from consensio.dask import factorization as _factorization
from tests.simulated import classifier_pool

pytestmark = pytest.mark.usefixtures("client")

PROBABILITIES, Y = classifier_pool(300, missing=0.2)
X = PROBABILITIES[:, :, 1]
CONFIDENCE = np.random.default_rng(0).uniform(0.1, 2, X.shape)
SETTINGS = {"n_components": 3, "max_iter": 2}


def unknown_sizes():
    padded = da.from_array(np.vstack([np.full((100, 6), -1), X]), chunks=(100, 6))
    return padded[~(padded[:, 0] < 0)]


def sparse_blocks():
    cells = np.nonzero(~np.isnan(X))
    return da.from_array(sparse.csr_array((X[cells], cells)), chunks=(170, 6), asarray=False)


LAYOUTS = {
    "unknown sizes": (unknown_sizes, CONFIDENCE[0]),
    "empty and split": (
        lambda: da.from_array(X, chunks=((0, 299, 0, 1), (4, 2))),
        da.from_array(CONFIDENCE, chunks=(70, 5)),
    ),
    "frame": (lambda: dd.from_pandas(pd.DataFrame(X, columns=list("abcdef")), 2), None),
    "sparse": (sparse_blocks, CONFIDENCE),
}


@pytest.mark.slow
@pytest.mark.parametrize("layout", LAYOUTS)
def test_als_matches_one_machine(layout):
    rows, confidence = LAYOUTS[layout][0](), LAYOUTS[layout][1]
    spread, alone = WeightedALS(**SETTINGS), consensio.WeightedALS(**SETTINGS)
    factors = spread.fit_transform(rows, confidence=confidence)
    expected = alone.fit_transform(X, confidence=confidence)
    np.testing.assert_allclose(spread.components_, alone.components_, atol=1e-8)
    np.testing.assert_allclose(spread.loss_curve_, alone.loss_curve_, rtol=1e-8)
    rebuilt = spread.inverse_transform(factors)
    assert isinstance(rebuilt, dd.DataFrame if layout == "frame" else da.Array)
    np.testing.assert_allclose(rebuilt.compute(), alone.inverse_transform(expected), atol=1e-8)
    assert len(pickle.dumps(spread)) < 1500


@pytest.mark.slow
def test_the_pool_matches_one_machine_when_no_partition_has_every_class():
    probabilities, codes = classifier_pool(300, n_classes=3, missing=0.2)
    order = np.argsort(codes[:200])
    labeled, y = probabilities[order], np.array(["ant", "bee", "cow"])[codes[order]]
    weights = CONFIDENCE[:200, 0] * (np.arange(200) % 5 > 0)
    alone = consensio.combiners.FactorPool(**SETTINGS)
    alone.fit(labeled, y, sample_weight=weights, unlabeled=probabilities[200:])
    rows = da.from_array(labeled, chunks=((100, 0, 100), 4, 2))
    spread = FactorPool(**SETTINGS).fit(
        rows, da.from_array(y, 70), sample_weight=weights, unlabeled=probabilities[200:]
    )
    saved = pickle.loads(pickle.dumps(spread))
    for name in ("predict_proba", "reconstruct", "trust"):
        lazy, expected = getattr(spread, name)(rows), getattr(alone, name)(labeled)
        assert (type(lazy), lazy.shape) == (da.Array, expected.shape)
        np.testing.assert_allclose(lazy.compute(), expected, atol=1e-8)
        np.testing.assert_allclose(getattr(saved, name)(labeled), expected, atol=1e-8)
    assert spread.score(rows, y, sample_weight=weights) == pytest.approx(
        alone.score(labeled, y, sample_weight=weights)
    )


def with_fault(values, fault):
    values = values.astype(float)
    values[233] = fault
    return values


@pytest.mark.parametrize(
    ("name", "rows", "y", "extra"),
    [
        ("WeightedALS", with_fault(X, np.inf), None, {}),
        ("WeightedALS", X, None, {"confidence": with_fault(CONFIDENCE, -1)}),
        ("FactorPool", X, Y[:-1], {}),
        ("FactorPool", X, None, {}),
        ("FactorPool", X, with_fault(Y, np.nan), {}),
        ("FactorPool", with_fault(X, np.inf), Y, {}),
        ("FactorPool", X, Y, {"unlabeled": X[:, :5]}),
    ],
)
def test_errors_are_those_of_one_machine(name, rows, y, extra):
    spread = getattr(_factorization, name)()
    with pytest.raises(ValueError) as expected:
        type(spread).__base__().fit(rows, y, **extra)
    with pytest.raises(ValueError) as raised:
        spread.fit(da.from_array(rows, chunks=(100, 6)), y, **extra)
    assert str(raised.value) == str(expected.value)
    assert not hasattr(spread, "n_features_in_")


def test_a_failed_solve_and_a_wrong_target_are_named():
    rows = da.from_array(with_fault(np.nan_to_num(X), np.nan), chunks=(100, 6))
    with pytest.raises(ValueError, match=r"row 233 .*regularization"):
        WeightedALS(2, regularization=0).fit(rows)
    with pytest.raises(ValueError, match="regression target"):
        FactorPool().fit(rows, CONFIDENCE[:, 0])
    with pytest.raises(ValueError, match="2 classes, but y has 1"):
        FactorPool().fit(rows, 0 * Y)


@pytest.mark.slow
def test_a_worker_killed_between_sweeps_changes_nothing(client, monkeypatch):
    victim, process = next(iter(client.run(os.getpid).items()))
    alone, module = consensio.WeightedALS(**SETTINGS).fit(X), consensio.factorization.weighted_als
    solve = module.best_loadings

    def kill_then_solve(*equations):
        monkeypatch.undo()
        os.kill(process, signal.SIGKILL)
        return solve(*equations)

    monkeypatch.setattr(module, "best_loadings", kill_then_solve)
    spread = WeightedALS(**SETTINGS).fit(da.from_array(X, chunks=(75, 6)))
    client.wait_for_workers(2, timeout=60)
    assert victim not in client.run(os.getpid)
    np.testing.assert_allclose(spread.components_, alone.components_, atol=1e-8)
