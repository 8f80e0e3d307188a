"""Which column is which, which target is whose, and which rows are no observations."""

import datetime

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

import consensio
from consensio import (
    ConsensusClassifier,
    ConsensusRegressor,
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCKernelRegressor,
    KFCRegressor,
    TableWarning,
)
from consensio.plot import EffectDisplay, ExplanationDisplay, ImportanceDisplay
from tests.data.spelled import fitted
from tests.io.models import as_file, from_file

pytestmark = pytest.mark.filterwarnings("error::consensio.TableWarning")
random = np.random.default_rng(0)
VALUES = random.uniform(1, 9, (150, 3))
Y = VALUES @ [3, 0, -1] + 20 + random.normal(0, 0.3, 150)
FRAME = pd.DataFrame(VALUES, columns=list("abc"))
LABELS = {
    "integers": [2020, 2019, 7],
    "positions": [0, 1, 2],
    "moved positions": [2, 0, 1],
    "mixed": ["a", 1, 2.5],
    "timestamps": pd.date_range("2020-01-01", periods=3, tz="Europe/Paris"),
    "dates": [datetime.date(2020, 1, day) for day in (1, 2, 3)],
    "periods": pd.period_range("2020-01", periods=3, freq="M"),
    "intervals": pd.interval_range(0, 3),
    "levels": pd.MultiIndex.from_tuples([("a", "min"), ("a", "max"), ("b", 1)]),
}
MODELS = {
    "boost": KFCBoostRegressor(max_iter=20),
    "kfc": KFCRegressor(n_draws=1),
    "kernel": KFCKernelRegressor(),
    "default": ConsensusRegressor(cv=2),
    "own": ConsensusRegressor([("ridge", Ridge())]),
    "mixed": ConsensusRegressor([("ridge", Ridge()), ("boost", KFCBoostRegressor(max_iter=20))]),
}


@pytest.mark.slow
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_columns_are_matched_named_and_saved_by_label(labels):
    X = pd.DataFrame(VALUES, columns=labels)
    model, moved = from_file(as_file(fitted(X, Y))), X.iloc[:, [1, 2, 0]]
    expected = fitted(VALUES, Y).predict(VALUES)
    for same in (
        moved,
        moved.to_dict("records"),
        moved.rename(columns=str) if X.columns.nlevels == 1 else X,
        VALUES,
    ):
        np.testing.assert_array_equal(model.predict(same), expected)
        np.testing.assert_array_equal(model.predict(same[:1]), expected[:1])
    assert model.columns_.name == model.explain(moved[:1]).columns == list(labels)
    assert ImportanceDisplay.from_estimator(model).names == list(labels)
    assert ExplanationDisplay.from_estimator(model, moved).cells == VALUES[0].tolist()
    effect = EffectDisplay.from_estimator(model, moved, labels[0])
    np.testing.assert_array_equal(effect.values, VALUES[:, 0])
    plt.close("all")
    with pytest.raises(ValueError, match="yet now missing"):
        model.predict(moved.iloc[:, :2])


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("labels", [["a", "b", "c"], [5, 6, 7]], ids=str)
def test_order_and_extra_columns_do_not_matter(model, labels):
    X = pd.DataFrame(VALUES, columns=labels)
    model = clone(model).set_params(random_state=0).fit(X, Y)
    other = X.iloc[:30, ::-1].assign(note=[{"a": 1}] * 30)
    holders = [other, other.to_dict("records")]
    holders += [pl.from_pandas(other), pa.Table.from_pandas(other)] * (labels[0] == "a")
    for same in holders:
        np.testing.assert_allclose(model.predict(same), model.predict(X[:30]), rtol=1e-12)
    np.testing.assert_allclose(model.predict_interval(other), model.predict_interval(X[:30]))
    found, expected = model.explain(other[:2]), model.explain(X[:2])
    np.testing.assert_allclose(found.contributions, expected.contributions, atol=1e-9)
    assert found.columns == labels


def picking(last):
    return make_pipeline(make_column_transformer(("passthrough", ["a", "c"])), last)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        *(MODELS[name] for name in ("boost", "kfc", "kernel", "default")),
        ConsensusRegressor([("own", picking(Ridge()))]),
        ConsensusClassifier([("own", picking(LogisticRegression()))]),
        ConsensusRegressor([("boost", KFCBoostRegressor(max_iter=9, columns={"a": "number"}))]),
    ],
)
def test_a_dropped_column_is_not_needed(model):
    model = clone(model).set_params(columns={"b": "drop"}, random_state=0).fit(FRAME, Y > 30)
    without = FRAME.drop(columns="b")
    for same in without, without.to_dict("records"), pl.from_pandas(without):
        np.testing.assert_allclose(model.predict(same), model.predict(FRAME), rtol=1e-12)
    assert not model.explain(without[:2]).contributions[:, 1].any()


def test_a_dropped_column_that_the_users_expert_reads_is_still_needed():
    model = ConsensusRegressor([("ridge", Ridge())], columns={"a": "drop"}).fit(FRAME, Y)
    assert model.score(FRAME, Y) > 0.9
    with pytest.raises(ValueError, match="yet now missing:\n- a"):
        model.predict(FRAME[["b", "c"]])


def test_a_label_that_stands_twice_is_refused():
    twice = pd.concat([FRAME, FRAME[["a"]]], axis=1)
    for use in fitted(FRAME, Y).predict, lambda X: fitted(X, Y):
        with pytest.raises(ValueError, match="several columns labelled 'a'"):
            use(twice)


def test_other_estimators_refuse_moved_integer_labels():
    X = pd.DataFrame(VALUES)
    with pytest.raises(ValueError, match="same order"):
        consensio.BregmanKMeans(2).fit(X).predict(X[[1, 0, 2]])


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups"])
@pytest.mark.parametrize("index", [range(150), [f"r{n}" for n in range(150)], np.arange(150) // 2])
def test_the_same_index_in_another_order_is_refused(name, index):
    X, y = FRAME.set_axis(index), pd.Series(Y, index)
    arguments = {"y": y} | {name: y[::-1]}
    with pytest.raises(ValueError, match=rf"{name}\.loc\[X.index\].*{name}\.to_numpy\(\)"):
        KFCBoostRegressor().fit(X, **arguments)
    with pytest.raises(ValueError, match="different orders"):
        fitted(X, y).score(X, y[::-1])
    assert fitted(X, y.set_axis(range(1000, 1150))).score(X, y) > 0.9


def with_totals(table, **cells):
    totals = table.sum(numeric_only=True).to_dict() | cells
    return pd.concat([table, pd.DataFrame([totals])], ignore_index=True)


SHEET = FRAME.round(2).assign(shop=random.choice(list("xyz"), 150), y=Y.round(2))
SHEETS = {
    "last": with_totals(SHEET, shop="Total"),
    "first": with_totals(SHEET, shop="All").iloc[[150, *range(150)]],
    "with a mean": with_totals(SHEET, b=SHEET.b.mean().round(2)),
    "with blanks": with_totals(SHEET, a=np.nan, b=np.nan),
    "rounded": with_totals(SHEET, y=SHEET.y.sum().round()),
    "as text": with_totals(SHEET).assign(a=lambda sheet: sheet.a.map("${:,.2f}".format)),
    "without a target": with_totals(SHEET, y=np.nan),
    "after an empty row": with_totals(SHEET).reindex([*range(150), -1, 150, -2]),
}


@pytest.mark.slow
@pytest.mark.parametrize("hold", [lambda X: X, pl.from_pandas, lambda X: X.to_dict("records")])
@pytest.mark.parametrize("sheet", SHEETS.values(), ids=SHEETS)
def test_a_row_of_totals_is_left_out(sheet, hold):
    with pytest.warns(TableWarning, match="Row .* totals|empty row"):
        model = fitted(hold(sheet.drop(columns="y")), sheet.y)
    expected = fitted(SHEET.drop(columns="y"), SHEET.y).predict(SHEET)
    np.testing.assert_array_equal(model.predict(SHEET), expected)


def test_totals_are_no_class_and_rows_keep_their_numbers():
    X, labels = SHEETS["first"].drop(columns="shop"), ["Total", *np.where(Y > 30, "high", "low")]
    with pytest.warns(TableWarning, match="Row 0 .* totals"):
        model = ConsensusClassifier(cv=2).fit(X, labels, np.ones(151), groups=np.arange(151))
    assert model.classes_.tolist() == ["high", "low"]
    assert model.held_out_rows_.tolist() == list(range(1, 151))


@pytest.mark.parametrize("column", [2.0 ** np.arange(40), np.r_[np.ones(39), 900], np.zeros(40)])
def test_a_large_last_row_is_no_total(column):
    model = ConsensusRegressor([("ridge", Ridge())]).fit(column[:, None], column)
    assert len(model.held_out_rows_) == 40


CLASSES = np.digitize(Y, [25, 35])
ODD_LABELS = {
    "boolean objects": pd.Series(Y > 30, dtype=object),
    "nullable booleans": pd.Series(Y > 30, dtype="boolean"),
    "integer objects": CLASSES.astype(object),
    "intervals": pd.qcut(pd.Series(Y), 3),
    "string dtype": np.array(["a", "b", "c"], np.dtypes.StringDType())[CLASSES],
    "bytes": np.array([b"a", b"b", b"c"])[CLASSES],
    "periods": pd.period_range("2020", periods=3, freq="Y")[CLASSES],
    "zoned": pd.date_range("2020", periods=3, tz="Asia/Tokyo")[CLASSES],
    "durations": np.array([datetime.timedelta(days) for days in (1, 2, 3)])[CLASSES],
    "dictionary": pa.array(np.array(["a", "b", "c"])[CLASSES]).dictionary_encode(),
}


@pytest.mark.slow
@pytest.mark.parametrize("y", ODD_LABELS.values(), ids=ODD_LABELS)
@pytest.mark.parametrize(
    "model",
    [
        KFCBoostClassifier(max_iter=30),
        ConsensusClassifier([("boost", KFCBoostClassifier(max_iter=30))]),
        consensio.DistilledClassifier(KFCBoostClassifier(max_iter=30)),
    ],
    ids=["boost", "consensus", "distilled"],
)
def test_labels_of_any_type_are_scored_and_saved(model, y):
    model = clone(model).set_params(random_state=0).fit(FRAME, y)
    opened = from_file(as_file(model))
    assert opened.score(FRAME, y) == model.score(FRAME, y) > 0.8
    assert opened.classes_.tolist() == model.classes_.tolist()


@pytest.mark.parametrize("blank", ["", " ", "\xa0"])
@pytest.mark.parametrize("hold", [list, np.array, pd.Categorical, pl.Series, pa.array])
def test_a_blank_label_is_a_missing_target(blank, hold):
    with pytest.raises(ValueError, match=r"blank label, first in row 2.*missing target"):
        KFCBoostClassifier().fit(FRAME, hold(["a", "b", blank] * 50))
