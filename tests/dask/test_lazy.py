import gc
import os

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import consensio
from consensio import dask
from consensio._core.threads import thread_count
from consensio.combiners import MixCobra

pytestmark = pytest.mark.usefixtures("client")

random = np.random.default_rng(0)
X = random.uniform(0.1, 0.9, size=(200, 3))
y = np.sin(4 * X[:, 0]) + X[:, 1]
LAZY_X = da.from_array(X, chunks=((80, 0, 120), (2, 1)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "method"),
    [
        (consensio.BregmanKMeans(3, divergence="is"), "predict"),
        (consensio.BregmanKMeans(3, divergence="is"), "transform"),
        (consensio.DomainScaler(), "transform"),
        (consensio.WeightedALS(2), "transform"),
        (consensio.KFCBoostRegressor(max_iter=5), "predict"),
        (consensio.ConsensusRegressor([("ridge", Ridge())]), "transform"),
    ],
)
def test_lazy_results_are_the_models_own(model, method):
    expected = getattr(model.fit(X, y), method)(X)
    lazy = getattr(dask, method)(model, LAZY_X)
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(lazy.compute(), expected)


def test_a_raw_frame_with_text_labels():
    frame = pd.DataFrame({"size": X[:, 0], "kind": np.where(X[:, 1] > 0.5, "a", None)})
    model = consensio.KFCBoostClassifier(max_iter=5).fit(frame, np.where(y > 1.2, "high", "low"))
    lazy = dd.from_pandas(frame, npartitions=3)
    np.testing.assert_array_equal(dask.predict(model, lazy), model.predict(frame))
    np.testing.assert_array_equal(dask.predict_proba(model, lazy), model.predict_proba(frame))


def test_a_combiner_gets_the_inputs_of_its_own_rows():
    predictions = y[:, None] + random.normal(size=(200, 2))
    model = MixCobra().fit(predictions, y, inputs=X)
    lazy = dask.predict(model, da.from_array(predictions, chunks=(64, 2)), inputs=LAZY_X)
    np.testing.assert_array_equal(lazy, model.predict(predictions, inputs=X))


def test_faults_show_when_computed_and_name_the_row():
    with pytest.raises(NotFittedError):
        dask.predict(consensio.BregmanKMeans(), LAZY_X)
    model = consensio.BregmanKMeans(2, divergence="gkl").fit(X)
    lazy = dask.predict(model, da.concatenate([LAZY_X, -LAZY_X[:5]]))
    with pytest.raises(ValueError, match="row 200, column 0"):
        lazy.compute()


def test_a_later_fit_does_not_change_a_lazy_result():
    model = consensio.BregmanKMeans(2, random_state=0).fit(X)
    expected, lazy = model.labels_, dask.predict(model, LAZY_X)
    model.set_params(n_clusters=5).fit(X)
    np.testing.assert_array_equal(lazy, expected)


def test_each_task_uses_one_native_thread(monkeypatch):
    class Witness(Ridge):
        def predict(self, X):
            return np.full(len(X), thread_count())

    monkeypatch.setenv("RAYON_NUM_THREADS", "4")
    lazy = dask.predict(Witness().fit(X, y), LAZY_X)
    assert set(lazy.compute(scheduler="threads")) == {1}


def test_experts_train_on_the_workers_through_joblib(client):
    class Witness(Ridge):
        def fit(self, X, y):
            self.process_ = os.getpid()
            return super().fit(X, y)

    model = consensio.ConsensusRegressor([("a", Witness()), ("b", Witness(9))], random_state=0)
    expected = model.fit(X, y).predict(X)
    with joblib.parallel_config(backend="dask"):
        model.set_params(n_jobs=-1).fit(X, y)
    workers = set(client.run(os.getpid).values())
    assert {expert.process_ for expert in model.named_estimators_.values()} <= workers
    np.testing.assert_allclose(model.predict(X), expected)


@pytest.mark.slow
@pytest.mark.parametrize("spread", [da.from_array, lambda X: dd.from_pandas(pd.DataFrame(X), 2)])
def test_a_lazy_result_keeps_its_persisted_rows_alive(spread, client):
    model = consensio.BregmanKMeans(2, random_state=0).fit(X)
    lazy = dask.predict(model, (spread(X) * 1.0).persist())
    gc.collect()
    client.submit(int, pure=False).result()  # By now the scheduler has heard of any release.
    np.testing.assert_array_equal(lazy, model.labels_)
