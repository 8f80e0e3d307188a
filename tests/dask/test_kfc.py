import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import consensio
from consensio.dask import KFCRegressor
from tests.kfc.problems import VALUES, WEIGHTS, X

pytestmark = pytest.mark.usefixtures("client")

SETTINGS = {"n_clusters": (2, 6), "n_draws": 1, "random_state": 0}


@pytest.mark.slow
@pytest.mark.parametrize("extra", [{}, {"softness": 0.2, "domain": None, "combiner": "cobra"}])
def test_matches_one_machine_when_the_driver_holds_only_a_sample(extra, monkeypatch):
    monkeypatch.setattr("consensio._data.dataset.SAMPLE_ROWS", 100)
    weights = WEIGHTS * (np.arange(400) >= 150)
    alone = consensio.KFCRegressor(**SETTINGS, **extra).fit(X, VALUES, weights)
    rows = da.from_array(X, chunks=((150, 0, 130, 120), (3, 1)))
    spread = KFCRegressor(**SETTINGS, **extra).fit(rows, da.from_array(VALUES, chunks=90), weights)
    np.testing.assert_allclose(spread.predict(rows).compute(), alone.predict(X), atol=1e-8)
    np.testing.assert_array_equal(spread.held_out_rows_, alone.held_out_rows_)
    assert spread.score(rows, VALUES, weights) == pytest.approx(alone.score(X, VALUES, weights))
    saved = pickle.dumps(spread)
    assert b"distributed" not in saved
    found, expected = (model.predict_interval(X) for model in (pickle.loads(saved), alone))
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_a_raw_frame_of_unknown_sizes():
    table = pd.DataFrame(X, columns=list("abcd")).assign(side=np.where(X[:, 0] > 0.5, "up", "down"))
    table.loc[::7, "c"] = np.nan
    frame = dd.from_pandas(table.assign(y=VALUES), npartitions=3)
    frame, kept = frame[frame.d > 0.2], table[table.d > 0.2]
    rows = frame.drop(columns="y")
    spread = KFCRegressor(**SETTINGS).fit(rows, frame.y)
    alone = consensio.KFCRegressor(**SETTINGS).fit(kept, VALUES[kept.index])
    np.testing.assert_allclose(spread.transform(rows).compute(), alone.transform(kept), atol=1e-8)


@pytest.mark.parametrize("fault", ["domain", "infinity", "target", "length"])
def test_a_late_fault_gives_the_error_of_one_machine(fault, monkeypatch):
    monkeypatch.setattr("consensio._data.dataset.SAMPLE_ROWS", 100)
    rows, y, messages = X.copy(), VALUES[: 399 if fault == "length" else 400].copy(), []
    rows[390, 1] = {"domain": -1, "infinity": np.inf}.get(fault, 0.5)
    y[390] = np.nan if fault == "target" else 0
    for kind, hold in [(consensio.KFCRegressor, np.asarray), (KFCRegressor, in_halves)]:
        model = kind(**SETTINGS, domain=None)
        with pytest.raises(ValueError, match=r"row 390|399 values") as error:
            model.fit(hold(rows), hold(y))
        messages.append(str(error.value))
        assert vars(model) == model.get_params(deep=False)
    assert messages[0] == messages[1]


def in_halves(values):
    return da.from_array(values, chunks=200)


@pytest.mark.parametrize(
    "extra", [{"local_model": LinearRegression()}, {"cv": 3}, {"refit": False}]
)
def test_what_is_not_distributed_is_refused(extra):
    with pytest.raises(ValueError, match=next(iter(extra))):
        KFCRegressor(**extra).fit(in_halves(X), VALUES)
