"""Fits in a process that is doing something else, is ending, or lacks a library."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from consensio import ConsensusClassifier, ConsensusRegressor, KFCBoostRegressor, KFCRegressor
from consensio._data.encoding import RawTable
from consensio._estimators.experts import BoostingClassifier, BoostingRegressor, ForestRegressor

X = np.random.default_rng(0).normal(size=(60, 2))
y = (X[:, 0] > 0).astype(int)


def output_of(script):
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.slow
def test_another_threads_lightgbm_does_not_disturb_a_fit():
    script = """
        import threading
        import lightgbm, numpy as np, pandas as pd
        from consensio._estimators.experts import BoostingRegressor

        random = np.random.default_rng(0)
        codes = random.integers(0, 12, (3000, 6))
        X = pd.DataFrame(codes).map("level {}".format).add_prefix("x")
        y = codes[:, 0] + random.normal(size=3000)

        def fit():
            return BoostingRegressor(max_iter=4, random_state=0).fit(X, y).predict(X).tobytes()

        def disturb():
            small = lightgbm.Dataset(codes[:50], y[:50], params={"verbosity": -1})
            booster = lightgbm.Booster({"verbosity": -1}, small)
            while not done.wait(1e-4):
                booster.reset_parameter({"num_threads": int(random.integers(1, 5))})

        expected, done = fit(), threading.Event()
        threading.Thread(target=disturb).start()
        try:
            print(all([fit() == expected for _ in range(12)]))
        finally:
            done.set()
    """
    assert output_of(script) == ["True"]


@pytest.mark.slow
@pytest.mark.parametrize("main_ends", ["before", "during"])
def test_a_thread_fits_and_predicts_after_the_main_script(main_ends):
    script = f"""
        import threading
        import numpy as np
        from sklearn.linear_model import Ridge
        import consensio

        X = np.random.default_rng(0).normal(size=(80, 2))
        started = threading.Event()

        class Waiting(Ridge):
            def fit(self, X, y):
                started.set()
                threading.main_thread().join()
                return super().fit(X, y)

        def work():
            try:
                if {main_ends!r} == "during":
                    experts = [("waiting", Waiting()), *consensio.default_experts("regression")]
                    consensio.ConsensusRegressor(experts, cv=2).fit(X, X.sum(axis=1))
            finally:
                started.set()
            threading.main_thread().join()
            for family in "Consensus", "KFC", "KFCBoost", "KFCKernel":
                regressor = getattr(consensio, family + "Regressor")().fit(X, X.sum(axis=1))
                regressor.predict_interval(X), regressor.explain(X[:2])
                getattr(consensio, family + "Classifier")().fit(X, X[:, 0] > 0).predict(X)
            consensio.ConsensusRegressor(cv=2, n_jobs=2).fit(X, X.sum(axis=1)).predict(X)
            print("done")

        threading.Thread(target=work).start()
        started.wait()
    """
    assert output_of(script) == ["done"]


@pytest.fixture
def without_openmp(monkeypatch):
    """Importing LightGBM fails as it does where the system's loader finds no OpenMP."""

    class Finder:
        message = "libgomp.so.1: cannot open shared object file: No such file or directory"

        def find_spec(self, name, path, target=None):
            if name == "lightgbm":
                raise OSError(self.message)

    monkeypatch.delitem(sys.modules, "lightgbm", raising=False)
    monkeypatch.setattr(sys, "meta_path", [finder := Finder(), *sys.meta_path])
    return finder


@pytest.mark.parametrize(
    "model",
    [
        ConsensusRegressor(),
        ConsensusClassifier(monotonic_cst=[1, 0]),
        BoostingClassifier(),
        ConsensusRegressor([("ridge", Ridge()), ("piped", make_pipeline(BoostingRegressor()))]),
        ConsensusRegressor([("ridge", Ridge()), ("nested", ConsensusRegressor())]),
        KFCRegressor(local_model=BoostingRegressor()),
    ],
)
@pytest.mark.parametrize("message", [None, "Library not loaded: @rpath/libomp.dylib"])
def test_missing_openmp_is_named_before_the_table_is_read(
    model, message, without_openmp, monkeypatch
):
    without_openmp.message = message or without_openmp.message
    monkeypatch.setattr(RawTable, "read", lambda *_, **__: pytest.fail("The table was read."))
    with pytest.raises(ImportError, match=r"OpenMP.*libgomp1.*brew install libomp"):
        model.fit(X, y)


def test_models_that_fit_no_boosting_need_no_openmp(request):
    fitted = BoostingRegressor(max_iter=2).fit(X, y)
    request.getfixturevalue("without_openmp")
    for model in (
        ConsensusRegressor(cv=2).set_params(boosting="drop"),
        ConsensusRegressor([("old", FrozenEstimator(fitted)), ("forest", ForestRegressor())]),
        KFCBoostRegressor(max_iter=20),
    ):
        assert model.fit(X, y).score(X, y) > 0.3
