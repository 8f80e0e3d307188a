"""An exported model answers in onnxruntime as the model does."""

import ast
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge

import consensio
from consensio._model.cases import Duplicates, Future, NewSubjects
from consensio._model.local_stack import CorrectedStack
from consensio.combiners import LocalStack
from tests.io.models import as_file, from_file

pytestmark = pytest.mark.filterwarnings("ignore::consensio.TableWarning")
LEVELS = [0.9, 0.02, 0.5]


def shops(n_rows, seed):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": random.lognormal(size=n_rows),
            "age": np.where(random.random(n_rows) < 0.1, np.nan, random.integers(9, size=n_rows)),
            "open": random.integers(2, size=n_rows),
            "plan": random.choice(["basic", "plus", "family", None], n_rows),
            "grade": random.choice(["low", "medium", "high"], n_rows),
            "town": [f"t{one}" for one in random.zipf(1.2, n_rows) % 60],
            "seen": pd.Timestamp(1895, 1, 1)
            + pd.to_timedelta(random.uniform(0, 5e4, n_rows), "D").floor("s"),
        }
    )
    towns = X.town.str[1:].astype(int) * 7 % 5
    y = np.sin(3 * X["size"]) + X.age.fillna(9) / 4 + (X.plan == "plus") * X.open + towns / 2
    y += (X.grade == "high") + np.sin(X.seen.dt.day_of_year / 58) + (X.seen.dt.day_of_week > 4)
    return X, (y + random.normal(scale=0.3, size=n_rows)).clip(0.1)


X, Y = shops(600, 0)
NEW = shops(300, 1)[0].astype({"open": float})
for step, name in enumerate(NEW, 11):
    NEW.loc[::step, name] = None
for step, name in enumerate(["plan", "grade", "town"], 5):
    NEW.loc[1::step, name] = "unseen"
SETTINGS = {"random_state": 0, "time": None, "subject": None, "columns": {"town": "category"}}
TARGETS = {"values": Y, "two": np.where(Y > 3, "yes", "no"), "three": np.digitize(Y, [2.5, 4])}


def typed(column):
    if column.dtype.kind == "M":
        return (column - pd.Timestamp(1970, 1, 1)).dt.total_seconds().to_numpy()
    is_text = column.dtype.kind not in "biuf"
    return column.fillna("").to_numpy(object) if is_text else column.to_numpy(float)


def run(exported, X):
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    return session.run(None, {one.name: typed(X[one.name]) for one in session.get_inputs()})


def assert_agrees(model, X=NEW, rows=slice(None)):
    """The graph gets only `rows`, but the tolerance comes from the spread over all of X."""
    if is_classifier(model):
        labels, found = run(consensio.to_onnx(model), X[rows])
        assert labels.tolist() == model.predict(X)[rows].tolist()
        pairs = [(found, model.predict_proba(X))]
    else:
        expected = model.predict(X), model.predict_quantiles(X, LEVELS)
        pairs = zip(run(consensio.to_onnx(model, LEVELS), X[rows]), expected, strict=True)
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected[rows], 0, 1e-3 * np.std(expected), strict=True)


def of_kind(name, target):
    return getattr(consensio, name + ("Regressor" if target == "values" else "Classifier"))


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", ["Consensus", "KFC", "KFCBoost", "KFCKernel"])
def test_a_table_model_and_each_of_its_experts(name, target):
    model = of_kind(name, target)(**SETTINGS).fit(X, TARGETS[target])
    assert_agrees(from_file(as_file(model)))
    assert_agrees(model, rows=slice(1, 3))
    assert not len(run(consensio.to_onnx(model), NEW[:0])[0])
    for expert in getattr(model, "named_estimators_", {}).values():
        found = run(consensio.to_onnx(expert), NEW)[-1]
        expected = getattr(expert, "predict_proba", expert.predict)(NEW)
        np.testing.assert_allclose(found, expected, 0, 1e-3 * expected.std())


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        consensio.ConsensusRegressor(loss="poisson", cv=2),
        consensio.ConsensusRegressor(loss="quantile", quantile=0.8, cv=2, combiner="weighted_mean"),
        consensio.KFCRegressor(softness=0.3, include_global=False, n_draws=1),
    ],
    ids=["poisson", "quantile", "soft"],
)
def test_other_settings(model):
    assert_agrees(clone(model).set_params(**SETTINGS).fit(X, Y))


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_the_kernel_step_of_the_stack(target):
    experts = consensio.default_experts("regression" if target == "values" else "classification")
    model = of_kind("Consensus", target)(experts[:2], combiner=LocalStack(), **SETTINGS)
    X, y = shops(1500, 2)
    y += 3 * np.cos(X.age.fillna(0)) * (X.open - 0.5)
    model.fit(X, {"values": y, "two": y > 3, "three": np.digitize(y, [2.5, 4])}[target])
    assert isinstance(model._fitted.predictor.combiner, CorrectedStack)
    assert_agrees(model)


@pytest.mark.slow
def test_a_kernel_model_with_several_leaves():
    model = consensio.KFCKernelRegressor(**SETTINGS).fit(*shops(4000, 0))
    assert len(model._fitted.predictor.processes[0].centers) > 2
    assert_agrees(model)


def test_decisions_and_several_targets():
    boost = consensio.KFCBoostClassifier(max_iter=20, **SETTINGS)
    assert_agrees(clone(boost).set_params(decision="f1").fit(X, Y > 5))
    assert_agrees(clone(boost).set_params(decision={(2, 1): 9}).fit(X, TARGETS["three"]))
    boost.fit(X, np.column_stack([1 * (Y > 3), TARGETS["three"]]))
    labels, chances = run(consensio.to_onnx(boost), NEW)
    np.testing.assert_array_equal(labels, boost.predict(NEW))
    np.testing.assert_allclose(np.hstack(chances), np.hstack(boost.predict_proba(NEW)), atol=1e-4)
    both = consensio.KFCBoostRegressor(max_iter=20, **SETTINGS).fit(X, np.column_stack([Y, Y**2]))
    assert_agrees(both)
    assert run(consensio.to_onnx(both, 0.5), NEW)[1].shape == (len(NEW), 2)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["values", "two"])
@pytest.mark.parametrize("naming", ["Großer Shop #{}".format, lambda one: 1000 + 7 * one])
@pytest.mark.parametrize("n_weeks", [45, 130])
def test_later_dates_and_new_subjects(target, naming, n_weeks):
    random = np.random.default_rng(0)
    week, shop = np.indices((n_weeks + 25, 14)).reshape(2, -1)
    X = pd.DataFrame({"shop": list(map(naming, shop)), "x": random.normal(size=len(week))})
    X["day"] = pd.Timestamp(2020, 1, 6) + pd.to_timedelta(7 * week, "D")
    y = (1 + shop % 5) * np.exp(week / 90 + X.x / 5 + random.normal(size=len(week)) / 9)
    y, past = y if target == "values" else y > 4, (week < n_weeks) & (shop < 11)
    model = of_kind("KFCBoost", target)(max_iter=30, time="day", subject="shop", random_state=0)
    model.fit(X[past], y[past])
    assert model._fitted.case(Future) and model._fitted.case(NewSubjects)
    X.loc[::17, "shop"] = None
    assert_agrees(model, X)
    assert b"p #" not in consensio.to_onnx(model).SerializeToString()


@pytest.mark.parametrize("target", TARGETS)
def test_duplicates(target):
    rows = np.random.default_rng(0).integers(300, size=900)
    model = of_kind("KFCBoost", target)(max_iter=9, **SETTINGS)
    model.fit(X.iloc[rows], np.asarray(TARGETS[target])[rows])
    assert model._fitted.case(Duplicates)
    assert_agrees(model, X)


def test_common_signs_in_levels_are_known_and_long_codes_are_refused():
    table = pd.DataFrame({"unit": ["m²", "µg", "New\xa0York", " a"] * 30})
    assert_agrees(consensio.KFCBoostRegressor().fit(table, np.arange(120) % 4), table)
    table = pd.DataFrame({"id": 10**17 + np.arange(120) % 12, "x": np.arange(120) % 7})
    model = consensio.KFCBoostRegressor(subject="id", max_iter=3).fit(table, table.id % 5)
    with pytest.raises(ValueError, match="'id': 'category'"):
        consensio.to_onnx(model)


def test_the_calendar_holds_at_the_ends_of_leap_cycles():
    model = consensio.KFCBoostRegressor(max_iter=30, **SETTINGS).fit(X, X.seen.dt.day_of_year)
    ends = [f"{year}-12-31" for year in (1600, 1900, 1969, 2000, 2024, 2100)]
    assert_agrees(model, X[:6].assign(seen=np.array(ends, "datetime64[s]")))


def test_the_ordinary_model_keeps_its_share_of_a_new_subject():
    model = consensio.KFCBoostRegressor(max_iter=9, **SETTINGS | {"subject": "town"}).fit(X, Y)
    shared = replace(model._fitted.case(NewSubjects), ordinary_share=0.4)
    assert_agrees(model._holding(replace(model._fitted, cases=[shared])))


def test_a_row_does_not_depend_on_its_chunk():
    exported = consensio.to_onnx(consensio.KFCBoostRegressor(max_iter=9, **SETTINGS).fit(X, Y))
    many = run(exported, pd.concat([NEW] * 30)[:-1])[0]
    np.testing.assert_allclose(many, np.tile(run(exported, NEW)[0], 30)[:-1], 1e-5)


def test_a_column_with_no_faithful_form_is_refused_with_a_cure_that_works():
    words = np.array(["red", "tall", "old", "busy", "far", "new", "calm", "wide"])
    picks = np.random.default_rng(0).integers(8, size=(len(X), 9))
    table = X.assign(
        review=[" ".join(words[row]) for row in picks],
        tags=[";".join(sorted({*words[row[:3]]})) for row in picks],
        dose=np.where(picks[:, 0] < 2, "<1", Y.round(2).astype(str)),
        job=[f"{words[a]} {words[b]}er" for a, b in picks[:, 3:5]],
    )
    model = consensio.KFCBoostRegressor(max_iter=9, **SETTINGS).fit(table, y := Y + picks[:, 3])
    with pytest.raises(ValueError, match="ONNX cannot read") as refusal:
        consensio.to_onnx(model)
    for cause in ("'review' is free text", "'tags' has tags", "'dose' has numbers with markers"):
        assert cause in str(refusal.value)
    cure = ast.literal_eval(str(refusal.value).rpartition("columns=")[2].rstrip("."))
    assert_agrees(model.set_params(columns=cure).fit(table, y), table)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "named"),
    [
        (consensio.ConsensusRegressor([("mine", Ridge())]), "'mine', which is your own Ridge"),
        (consensio.KFCRegressor(n_draws=1, combiner="cobra"), "combiner Cobra"),
        (consensio.KFCRegressor(n_draws=1, local_model=Ridge()), "local_model"),
    ],
)
def test_a_part_with_no_converter_is_named(model, named):
    with pytest.raises(ValueError, match=named):
        consensio.to_onnx(model.fit(X[["size", "open"]][:150], Y[:150]))


@pytest.mark.slow
def test_the_command_writes_a_file_that_runs_where_consensio_is_not(tmp_path):
    model = consensio.ConsensusRegressor(**SETTINGS).fit(X, Y)
    consensio.save(model, tmp_path / "model")
    command = [sys.executable, "-m", "consensio", "export", "model", "-o", "model.onnx"]
    subprocess.run(command, cwd=tmp_path, check=True)
    # With no site-packages, Python finds only what is linked into its folder.
    for package in (np, onnxruntime):
        (home := type(tmp_path)(package.__file__).parent)
        for part in home.parent.glob(f"{home.name}*"):
            (tmp_path / part.name).symlink_to(part)
    script = """import importlib.util, json, sys, numpy, onnxruntime
assert not importlib.util.find_spec("consensio")
session = onnxruntime.InferenceSession("model.onnx")
given = json.load(sys.stdin)
holds = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
print(session.run(None, {name: numpy.array(given[name]) for name in holds})[0].tolist())"""
    given = json.dumps({name: typed(column).tolist() for name, column in NEW.items()})
    found = subprocess.check_output(
        [sys.executable, "-S", "-c", script], cwd=tmp_path, input=given, text=True
    )
    np.testing.assert_allclose(json.loads(found), model.predict(NEW), atol=1e-3)
