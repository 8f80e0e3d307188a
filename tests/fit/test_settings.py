"""An ensemble's `columns`, `loss` and constraints reach each of its own parts."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneOut

import consensio
from consensio import ConsensusClassifier, ConsensusRegressor, KFCRegressor, combiners
from consensio._estimators.experts import LinearClassifier, LinearRegressor

random = np.random.default_rng(0)
X = pd.DataFrame(random.normal(size=(300, 2)), columns=["a", "b"])
Y = (X.a + random.normal(size=300)).to_numpy()
LEARNED = combiners.CFEnsemble(confidence=combiners.LearnedConfidence(Ridge(), use_inputs=True))
FEW_VIEWS = {"n_clusters": 2, "n_draws": 1}


def reloaded(model, folder):
    consensio.save(model, folder / "model")
    return consensio.load(folder / "model")


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ConsensusRegressor([("line", LinearRegressor())], combiner="mixcobra"),
        ConsensusRegressor([("line", LinearRegressor(columns={"a": "number"}))]),
        ConsensusRegressor(
            [("line", LinearRegressor(columns={"a": "number"}))], combiner="mixcobra"
        ),
        KFCRegressor(**FEW_VIEWS, combiner="mixcobra"),
        ConsensusClassifier(
            [("loose", LinearClassifier()), ("tight", LinearClassifier(alpha=300))],
            combiner=LEARNED,
        ),
    ],
)
def test_no_part_reads_a_dropped_column(model):
    classify = isinstance(model, ConsensusClassifier)
    model.set_params(columns={"leak": "drop"}, random_state=0)
    model.fit(X.assign(leak=Y), Y > 0 if classify else Y)
    predict = model.predict_proba if classify else model.predict
    assert_array_equal(predict(X.assign(leak=Y)), predict(X.assign(leak=0.0)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "expert",
    [
        LinearRegressor(columns={"a": "number"}),
        consensio.KFCBoostRegressor(cv=KFold(3)),
        ConsensusRegressor([("line", LinearRegressor())]),
    ],
)
def test_an_expert_that_reads_the_table_itself_follows_the_loss(expert):
    model = ConsensusRegressor([("one", expert)], loss="quantile", quantile=0.9, random_state=0)
    assert np.mean(model.fit(X, Y).transform(X)[:, 0] >= Y) == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("expert", [LinearClassifier(), HistGradientBoostingClassifier(max_iter=9)])
def test_a_constraint_names_an_integer_label_before_a_position(expert):
    table = X.set_axis([1, 2], axis=1)
    model = ConsensusClassifier([("one", expert)], monotonic_cst={1: -1}, cv=2, random_state=0)
    model.fit(table, Y > 0)
    rise = model.predict_proba(table + np.array([1, 0])) - model.predict_proba(table)
    assert rise[:, 1].max() <= 0


def test_an_expert_with_a_combiner_of_inputs_is_explained():
    table = X.assign(kind=np.where(X.b > 0, "up", "down"))
    experts = [("kfc", KFCRegressor(**FEW_VIEWS, combiner="mixcobra"))]
    model = ConsensusRegressor(experts, random_state=0).fit(table, Y)
    why = model.explain(table[:3])
    assert_allclose(why.baseline + why.contributions.sum(axis=1), model.predict(table[:3]))


def test_a_factor_combiner_is_saved_whatever_the_columns_hold(tmp_path):
    table = X.assign(band=pd.cut(X.a, 3))
    model = ConsensusClassifier([("line", LinearClassifier())], combiner="cf").fit(table, Y > 0)
    assert_array_equal(reloaded(model, tmp_path).predict_proba(table), model.predict_proba(table))


@pytest.mark.parametrize("cv", [KFold(3), LeaveOneOut()])
def test_a_loaded_combiner_is_fitted_again_with_its_splitter(cv, tmp_path):
    model = combiners.Cobra(cv=cv).fit(X, Y)
    assert_array_equal(reloaded(model, tmp_path).fit(X, Y).predict(X), model.predict(X))


def test_what_is_no_table_of_rows_is_named_in_fit():
    with pytest.raises(TypeError, match="one dict"):
        ConsensusRegressor().fit(X.to_dict("list"), Y)
    with pytest.raises(TypeError, match="Collect it"):
        ConsensusRegressor().fit(pl.from_pandas(X).lazy(), Y)
