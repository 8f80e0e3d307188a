import os
import signal
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import KFold

import consensio
from consensio._parsing.column import Column
from consensio.dask import KFCBoostClassifier, KFCBoostRegressor
from consensio.dask import boost_rows as _boost_rows
from consensio.dask.partitions import Partitions
from consensio.dask.population import hash_rows
from consensio.dask.resident import Resident

pytestmark = pytest.mark.usefixtures("no_client", "small_sample")

SETTINGS = {"max_iter": 100, "learning_rate": 0.3, "random_state": 0}
N_ROWS, N_SHOPS = 6000, 300


def raw_table(seed):
    """A table, and its signal. The driver's 400 rows cannot tell the shops' effects."""
    random = np.random.default_rng(seed)
    a, b = random.uniform(-1, 1, (2, N_ROWS))
    shop, day = random.integers(N_SHOPS, size=N_ROWS), random.integers(1000, size=N_ROWS)
    colour = random.choice(["red", "green", "blue"], N_ROWS)
    table = pd.DataFrame(
        {
            "a": a,
            "b": np.where(random.random(N_ROWS) < 0.1, np.nan, b),
            "shop": [f"shop{one}" for one in shop],
            "colour": colour,
            "day": np.datetime64("2020-01-01") + day,
        }
    )
    return table, abs(a) + b / 2 + np.sin(shop**2) + (colour == "red") / 2 + day / 2000


(X, SIGNAL), (NEW, NEW_SIGNAL) = raw_table(0), raw_table(1)
NOISE = np.random.default_rng(20).normal(size=N_ROWS)
VALUES = SIGNAL + NOISE / 2


def in_parts(table=X):
    return dd.from_pandas(table, npartitions=3)


def with_columns(table, y, **others):
    """The arguments of `fit`, as columns of one Dask frame."""
    given = {name: values for name, values in {"y": y, **others}.items() if values is not None}
    frame = in_parts(table.assign(**given))
    return {"X": frame[list(table)], "y": None} | {name: frame[name] for name in given}


def both(name, y, **settings):
    """The model on partitions, and that of one machine."""
    spread, alone = (
        getattr(one, name)(**SETTINGS, **settings) for one in (consensio.dask, consensio)
    )
    return spread.fit(**with_columns(X, y)), alone.fit(X, y)


def positive(signal):
    return np.random.default_rng(30).gamma(4, np.exp(signal) / 4)


def counts(signal):
    return np.random.default_rng(30).poisson(np.exp(signal))


def with_outliers(signal):
    return signal + np.random.default_rng(30).standard_t(2, N_ROWS) / 2


LOSSES = {
    "squared_error": (lambda signal: signal + NOISE / 2, metrics.mean_squared_error),
    "absolute_error": (with_outliers, metrics.mean_absolute_error),
    "huber": (with_outliers, metrics.mean_absolute_error),
    "quantile": (positive, lambda *pair: metrics.mean_pinball_loss(*pair, alpha=0.8)),
    "poisson": (counts, metrics.mean_poisson_deviance),
    "gamma": (positive, metrics.mean_gamma_deviance),
    "tweedie": (counts, lambda *pair: metrics.mean_tweedie_deviance(*pair, power=1.5)),
}


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_each_loss_is_that_of_one_machine(loss):
    draw, measure = LOSSES[loss]
    spread, alone = both("KFCBoostRegressor", draw(SIGNAL), loss=loss, quantile=0.8)
    found, expected = (measure(draw(NEW_SIGNAL), model.predict(NEW)) for model in (spread, alone))
    assert found == pytest.approx(expected, rel=0.02)
    assert list(spread.columns_.kind) == ["number", "number", "category", "category", "date"]
    assert spread.loss_curve_.min() == pytest.approx(alone.loss_curve_.min(), rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edges", "class_weight"), [([1], None), ([0.5, 1.5], None), ([2], "balanced")]
)
def test_classes_are_learned_as_on_one_machine(edges, class_weight):
    labels = np.array(["low", "mid", "top"])
    y, new = (labels[np.digitize(signal + NOISE / 2, edges)] for signal in (SIGNAL, NEW_SIGNAL))
    spread, alone = both("KFCBoostClassifier", y, class_weight=class_weight)
    np.testing.assert_array_equal(spread.classes_, alone.classes_)
    found, expected = (metrics.log_loss(new, model.predict_proba(NEW)) for model in (spread, alone))
    assert found == pytest.approx(expected, rel=0.05)
    assert spread.score(**with_columns(NEW, new)) == pytest.approx(
        np.mean(spread.predict(NEW) == new)
    )


def test_weights_decide_between_two_targets():
    second, absent = NOISE > 0, np.arange(N_ROWS) < 2000
    y, weights = np.where(absent, 1e6, SIGNAL + second), np.where(second, 3.0, 1.0) * ~absent
    model = KFCBoostRegressor(**SETTINGS).fit(**with_columns(X, y, sample_weight=weights))
    assert np.mean(model.predict(NEW) - NEW_SIGNAL) == pytest.approx(0.75, abs=0.04)


@pytest.mark.parametrize("grouped", [False, True])
def test_held_out_rows_cannot_read_their_targets_from_a_statistic(grouped):
    # Each pair of rows shares a level and a target, which only `groups` keeps out of sight.
    pair = np.arange(N_ROWS) // 2
    table = X[["a"]].assign(pair=[f"pair{one}" for one in pair])
    y, groups = (NOISE[pair], pair) if grouped else (NOISE, None)
    model = KFCBoostRegressor(**SETTINGS, columns={"pair": "category"})
    assert model.fit(**with_columns(table, y, groups=groups)).loss_curve_.min() > 0.97 * y.std()


def test_labels_and_groups_may_be_strings_in_memory():
    labels = pd.Series(np.where(SIGNAL > 1, "high", "low"))
    model = KFCBoostClassifier(**SETTINGS).fit(X, labels.to_numpy(), groups=X.shop.values)
    assert model.score(X, labels.to_numpy()) > 0.6


def test_a_group_has_one_hash_whatever_else_its_partition_holds():
    partitions = [7, 8], [7, 2**60], [7.0, np.nan], np.array([7, "x"], object)
    assert len({hash_rows([Column.of_array("group", one)])[0] for one in partitions}) == 1


def test_events_that_the_sample_misses_still_set_the_mean():
    missed = np.setdiff1d(np.arange(N_ROWS), Partitions(in_parts()).draw(400, 0))
    y = 1000.0 * np.isin(np.arange(N_ROWS), missed[::1000])
    model = KFCBoostRegressor(loss="tweedie", max_iter=1, learning_rate=0.01)
    assert model.fit(**with_columns(X[["a"]], y)).predict(X[["a"]]).mean() == pytest.approx(
        1, rel=0.05
    )


def test_text_is_learned():
    words = np.array(["fine", "poor", "late", "good", "cheap", "broken", "red", "large"])
    drawn = words[np.random.default_rng(0).integers(8, size=(N_ROWS, 5))]
    table, y = X[["a"]].assign(note=list(map(" ".join, drawn))), (drawn == "good").any(axis=1)
    model = KFCBoostClassifier(**SETTINGS, columns={"note": "text"}).fit(**with_columns(table, y))
    assert model.score(table, y) > 0.95


def test_a_small_table_gives_the_model_of_one_machine():
    spread = KFCBoostRegressor(**SETTINGS, cv=KFold(3)).fit(**with_columns(X[:400], VALUES[:400]))
    alone = consensio.KFCBoostRegressor(**SETTINGS, cv=KFold(3)).fit(X[:400], VALUES[:400])
    np.testing.assert_array_equal(spread.predict(NEW), alone.predict(NEW))


def test_lazy_results_are_those_of_rows_in_memory():
    rows = da.from_array(X[["a", "b"]].to_numpy(), chunks=(2500, 1))
    regressor = KFCBoostRegressor(max_iter=3).fit(rows, VALUES)
    methods = [regressor.predict, regressor.predict_quantiles]
    for edges in ([1], [0.5, 1.5]):
        model = KFCBoostClassifier(max_iter=3).fit(rows, np.digitize(VALUES, edges))
        methods += [model.predict, model.predict_proba, model.decision_function]
    for method in methods:
        lazy, expected = method(rows[2400:2600]), method(rows[2400:2600].compute())
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_array_equal(lazy.compute(), expected)


@pytest.mark.slow
def test_a_saved_model_predicts_in_a_process_with_no_cluster(tmp_path):
    model = KFCBoostRegressor(**SETTINGS).fit(**with_columns(X, VALUES))
    consensio.save(model, path := tmp_path / "model.safetensors")
    row = {"a": 0.5, "b": 0.1, "shop": "shop7", "colour": "red", "day": "2021-03-04"}
    code = f"import consensio; print(consensio.load({str(path)!r}).predict([{row}])[0])"
    found = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert float(found.stdout) == model.predict([row])[0]
    reasons = consensio.load(path).explain(NEW[:5])
    total = reasons.baseline + reasons.contributions.sum(axis=1)
    np.testing.assert_allclose(total, model.predict(NEW[:5]))


@pytest.mark.slow
def test_rows_kept_in_files_give_the_same_model(monkeypatch):
    expected = KFCBoostRegressor(**SETTINGS).fit(**with_columns(X, VALUES)).predict(NEW)
    monkeypatch.setattr("distributed.system.MEMORY_LIMIT", 1)
    found = KFCBoostRegressor(**SETTINGS).fit(**with_columns(X, VALUES)).predict(NEW)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(client, monkeypatch):
    settings = SETTINGS | {"loss": "huber", "max_iter": 12}
    expected = KFCBoostRegressor(**settings).fit(**with_columns(X, VALUES)).predict(NEW)
    (victim, process), reduce, passes = min(client.run(os.getpid).items()), Resident.reduce, []

    def reduce_after_a_kill(*arguments, **keywords):
        passes.append(1)
        # Huber's pilot fit is over by then, and the main fit has taken some steps.
        if len(passes) == 22:
            os.kill(process, signal.SIGKILL)
        return reduce(*arguments, **keywords)

    monkeypatch.setattr(Resident, "reduce", reduce_after_a_kill)
    monkeypatch.setattr(_boost_rows, "_STEPS_PER_MESSAGE", 3)
    with dask.config.set(scheduler="distributed"):
        found = KFCBoostRegressor(**settings).fit(**with_columns(X, VALUES)).predict(NEW)
    assert victim not in client.run(os.getpid)
    np.testing.assert_array_equal(found, expected)


def test_rows_that_are_lost_in_every_pass_end_in_an_error(monkeypatch):
    visit, rebuilds = Resident._visit, []

    def lose_rows(self, work, *arguments):
        lost = work in (_boost_rows.BoostedRows.visit, _boost_rows.BoostedRows.catch_up)
        return {} if lost else visit(self, work, *arguments)

    monkeypatch.setattr(Resident, "_visit", lose_rows)
    monkeypatch.setattr(Resident, "_replace", lambda *_: rebuilds.append(1))
    with pytest.raises(RuntimeError, match="more memory"):
        KFCBoostRegressor().fit(**with_columns(X, VALUES))
    assert len(rebuilds) == 4


def late(values, value):
    return np.where(np.arange(N_ROWS) == 5000, value, values)


@pytest.mark.parametrize(
    ("model", "rows", "y", "message"),
    [
        (KFCBoostRegressor(cv=KFold(3)), X, VALUES, "number of folds"),
        (KFCBoostRegressor(max_iter=0), X, VALUES, "max_iter"),
        (KFCBoostRegressor(loss="cubic"), X, VALUES, "loss"),
        (KFCBoostRegressor(loss="poisson"), X, late(counts(SIGNAL), -1), "from -1 to"),
        (KFCBoostRegressor(), X, late(VALUES, np.nan), "row 5000"),
        (KFCBoostRegressor(), X.assign(a=late(X.a, np.inf)), VALUES, "row 5000"),
        (KFCBoostRegressor(), X, None, "y"),
        (KFCBoostClassifier(), X, np.ones(N_ROWS), "only one class"),
        (KFCBoostClassifier(), X, VALUES, "continuous"),
    ],
)
def test_bad_input_is_refused(model, rows, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**with_columns(rows, y))
    assert vars(model) == model.get_params(deep=False)


@pytest.mark.parametrize("parameter", ["time", "subject"])
def test_a_named_time_or_subject_is_refused_beyond_the_sample(parameter, small_sample):
    X = da.random.default_rng(0).integers(0, 50, (3000, 2), chunks=(1500, 2))
    with pytest.raises(ValueError, match=f"{parameter} names 0"):
        KFCBoostRegressor(**{parameter: 0}).fit(X, X.sum(axis=1))
