"""The ensembles beside the rest of scikit-learn, joblib and the process."""

import io
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_info, threadpool_limits

import consensio
from consensio import ConsensusClassifier, ConsensusRegressor
from consensio._core import memory as _memory
from consensio._core.memory import check_room

random = np.random.default_rng(0)
X = random.normal(size=(200, 4))
Y = X[:, 0] + random.normal(0, 0.5, 200)
CLASSIFIERS = [
    ConsensusClassifier,
    consensio.KFCBoostClassifier,
    consensio.KFCClassifier,
    consensio.KFCKernelClassifier,
]
REGRESSORS = [
    ConsensusRegressor,
    consensio.KFCBoostRegressor,
    consensio.KFCRegressor,
    consensio.KFCKernelRegressor,
]


@pytest.mark.parametrize(("labels", "key"), [([1, 2], 1), (["a", "b"], "a"), (["a", "b"], 0)])
def test_a_searched_class_weight_goes_to_the_class_that_it_names(labels, key):
    search = GridSearchCV(LogisticRegression(), {"class_weight": [{key: 20}]}, cv=2)
    model = ConsensusClassifier([("search", search)], combiner="mean", cv=2)
    predicted = model.fit(X, np.take(labels, (Y > 0).astype(int))).predict(X)
    assert np.mean(predicted == labels[0]) > 0.7


@pytest.mark.parametrize("wrap", [lambda one: one, lambda one: make_pipeline(one, Ridge())])
def test_feature_elimination_gets_the_groups(wrap):
    model = ConsensusRegressor([("few", wrap(RFECV(Ridge(), cv=GroupKFold(2))))], cv=2)
    assert model.fit(X, Y, groups=np.arange(200) // 10).score(X, Y) > 0.7


def test_a_routed_pipeline_may_decline_weights():
    with sklearn.config_context(enable_metadata_routing=True):
        steps = (step.set_fit_request(sample_weight=False) for step in (StandardScaler(), Ridge()))
        model = ConsensusRegressor([("plain", make_pipeline(*steps))], combiner="mean")
        model.fit(X, Y, sample_weight=np.arange(200) + 1)
    expected = make_pipeline(StandardScaler(), Ridge()).fit(X, Y).predict(X)
    np.testing.assert_allclose(model.predict(X), expected)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_progress_bar_on_the_multiprocessing_backend(capsys):
    model = ConsensusRegressor([("ridge", Ridge())], cv=2, n_jobs=2, verbose=True)
    with joblib.parallel_config("multiprocessing"):
        assert model.fit(X, Y).score(X, Y) > 0.7
    assert "3/3" in capsys.readouterr().err


@pytest.mark.slow
def test_default_fits_on_several_threads_change_nothing_global():
    def fit(_):
        return ConsensusClassifier(cv=2, random_state=0).fit(X, Y > 0).predict_proba(X)

    with threadpool_limits({"blas": 2}):
        expected, before = fit(0), (list(warnings.filters), threadpool_info())
        with ThreadPoolExecutor(4) as pool:
            answers = list(pool.map(fit, range(4)))
        assert (warnings.filters, threadpool_info()) == before
    np.testing.assert_array_equal(answers, [expected] * 4)


def test_a_default_model_holds_no_other_librarys_object():
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module.partition(".")[0])
            return super().find_class(module, name)

    for model in ConsensusRegressor(cv=2).fit(X, Y), ConsensusClassifier(cv=2).fit(X, Y > 0):
        Watcher(io.BytesIO(pickle.dumps(model))).load()
    assert modules == {"consensio", "numpy"}


@pytest.mark.parametrize("kind", REGRESSORS + CLASSIFIERS)
def test_two_rows_are_fitted_and_one_is_refused_by_name(kind):
    assert 0 <= kind().fit(X[:2], [0, 1]).predict(X).min() <= 1
    with pytest.raises(ValueError, match="needs 2 samples or more, got 1 sample"):
        kind().fit(X[:1], [0])


def test_many_small_classes_are_judged_once():
    y = np.arange(550) // 5
    rows = random.normal(size=(110, 4))[y] + random.normal(0, 0.05, (550, 4))
    boost = consensio.KFCBoostClassifier(max_iter=3)
    experts = [*consensio.default_experts("classification")[1:2], ("boost", boost)]
    model = ConsensusClassifier(experts, cv=2, random_state=0).fit(rows, y)
    assert model.score(rows, y) > 0.9
    assert model.held_out_loss_ < np.log(110) / 2


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_too_many_classes_are_refused(kind):
    with pytest.raises(ValueError, match=r"2000 classes.*at most 1000"):
        kind().fit(np.zeros((20_000, 1)), np.arange(20_000) % 2000)


@pytest.mark.parametrize(
    ("line", "mount", "name"),
    [("0::/a/b/c", "", "memory.max"), ("4:cpu,memory:/a/b/c", "memory", "memory.limit_in_bytes")],
)
def test_the_limit_of_a_parent_control_group_holds(line, mount, name, tmp_path, monkeypatch):
    (own := tmp_path / mount / "a/b/c").mkdir(parents=True)
    (own / name).write_text("max\n")
    (own.parents[1] / name).write_text("8000000\n")
    (tmp_path / "own").write_text(f"2:pids:/\n{line}\n")
    monkeypatch.setattr(_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(_memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(_memory, "_memory_limit", _memory._memory_limit.__wrapped__)
    check_room(10**6, "These", "Use fewer.")
    with pytest.raises(MemoryError, match=r"These need about 0.016 GB. Use fewer."):
        check_room(2 * 10**6, "These", "Use fewer.")


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_too_many_columns_are_refused(kind):
    with pytest.raises(ValueError, match=r"1000001 columns.*at most 1000000"):
        kind().fit(np.zeros((4, 1_000_001), bool), [0, 1, 0, 1])
