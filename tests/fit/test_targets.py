"""Several targets give what a model for each would."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.utils import estimator_html_repr

from consensio import (
    ConsensusClassifier,
    ConsensusRegressor,
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCRegressor,
    TableWarning,
    default_experts,
)
from consensio._data.encoding import RawTable
from tests.io.models import LABELS, RAW, VALUES, as_file, from_file

X = RAW.drop(columns="nothing")
Y = pd.DataFrame({"price": VALUES, "rent": 100 * X.a.fillna(0) ** 2 + VALUES})
CLASSES = pd.DataFrame({"grade": LABELS, "sold": 1 * (VALUES > 0.4)})
BOOST = KFCBoostRegressor(max_iter=9, random_state=0)
POOL = ConsensusRegressor(default_experts("regression")[:3], cv=2, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize("model", [BOOST, POOL], ids=["boost", "pool"])
def test_each_answer_is_that_of_a_separate_fit(model):
    both = from_file(as_file(clone(model).fit(X, Y)))
    assert both.target_names_ == ["price", "rent"]
    assert both.validation_.target[:2] == ["price", "rent"]
    reasons = both.explain(X[:3])
    for place, name in enumerate(Y):
        alone = clone(model).fit(X, Y[name])
        pairs = [
            (both.predict(X)[:, place], alone.predict(X)),
            (both.estimators_[place].predict(X), alone.predict(X)),
            (both.predict_interval(X)[1][:, place], alone.predict_interval(X)[1]),
            (both.predict_quantiles(X)[:, place], alone.predict_quantiles(X)),
            (both.predict_quantiles(X, 0.3)[:, place], alone.predict_quantiles(X, 0.3)),
            (reasons.contributions[..., place], alone.explain(X[:3]).contributions),
            (both.held_out_loss_[place], alone.held_out_loss_),
        ]
        for found, expected in pairs:
            np.testing.assert_array_equal(found, expected)
    assert both.score(X, Y[["rent", "price"]]) == r2_score(Y, both.predict(X))
    assert both.check(X).name == list(X)
    assert type(model).__name__ in estimator_html_repr(both)


@pytest.mark.slow
@pytest.mark.parametrize(
    "holder", [pl.from_pandas, pa.table, pd.DataFrame.to_numpy, lambda y: y.values.tolist()]
)
def test_any_container_holds_targets(holder):
    model = clone(BOOST).fit(X, given := holder(Y))
    np.testing.assert_array_equal(model.predict(X), clone(BOOST).fit(X, Y).predict(X))
    assert model.target_names_ == (list(Y) if hasattr(given, "columns") else [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", [KFCBoostClassifier, ConsensusClassifier])
def test_labels_keep_their_types(kind):
    model = kind(cv=2, random_state=0).fit(X, CLASSES)
    assert [one.tolist() for one in model.classes_] == [["low", "mid", "top"], [0, 1]]
    assert [one.shape for one in model.predict_proba(X)] == [(90, 3), (90, 2)]
    assert [one.shape for one in model.predict_set(X)] == [(90, 3), (90, 2)]
    assert (
        model.score(X, CLASSES) == (model.predict(X) == CLASSES.to_numpy()).all(axis=1).mean() > 0.6
    )


def test_an_ensemble_has_a_row_and_a_column_for_each_targets_expert():
    model = ConsensusRegressor([("ridge", Ridge())]).fit(X[["a"]].fillna(0), Y).prune()
    assert model.summary().target == ["price", "price", "rent", "rent"]
    assert model.get_feature_names_out().tolist() == ["price_ridge", "rent_ridge"]
    with pytest.raises(AttributeError, match="estimators_"):
        _ = model.combiner_


def test_the_table_is_read_and_warned_of_once(monkeypatch):
    reads, read = [], RawTable.read
    monkeypatch.setattr(RawTable, "read", lambda *a, **k: reads.append(1) or read(*a, **k))
    with pytest.warns(TableWarning, match="'nothing' was dropped") as caught:
        clone(BOOST).fit(RAW, Y)
    assert len(reads) == len(caught) == 1


def test_a_fault_names_its_target_and_leaves_the_model_as_it_was():
    model = clone(BOOST).fit(X, VALUES)
    with pytest.raises(ValueError, match=r"'rent'.*NaN"):
        model.fit(X, Y.assign(rent=Y.rent.where(Y.index > 0)))
    assert model.predict(X).shape == (90,) and not hasattr(model, "estimators_")
    with pytest.raises(ValueError, match="1d array"):
        KFCRegressor().fit(X, Y)


def test_each_target_decides_how_codes_are_read_and_a_broken_batch_warns_once():
    random = np.random.default_rng(0)
    codes, x = random.integers(40, size=600), random.normal(size=600)
    table = pd.DataFrame({"code": (codes + 1).astype(str), "x": x})
    y = np.column_stack([x, 3 * random.normal(size=40)[codes] + x])
    model = clone(BOOST).fit(table, y)
    assert [one.columns_.kind[0] for one in model.estimators_] == ["number", "category"]
    with pytest.warns(TableWarning, match="no longer look") as caught:
        model.predict(table.assign(x=1000 * x))
    assert len(caught) == 1
