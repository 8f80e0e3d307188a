"""A fitted model can always be shown, listed and asked for its importances."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

import consensio
from consensio import ConsensusRegressor, KFCBoostRegressor
from consensio.plot import EffectDisplay
from tests.io.models import SALES, SOLD

FAMILIES = [
    consensio.ConsensusRegressor(cv=2),
    consensio.KFCBoostRegressor(max_iter=40),
    consensio.KFCKernelRegressor(),
]


@pytest.mark.slow
@pytest.mark.parametrize("model", FAMILIES)
def test_a_model_with_a_pair_of_categories_has_importances(model):
    importances = model.set_params(random_state=0).fit(SALES, SOLD).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[:2].min() > importances[3]


@pytest.mark.slow
def test_display_and_dir_explain_nothing(monkeypatch):
    model = consensio.KFCKernelRegressor().fit(SALES, SOLD)
    monkeypatch.setattr(
        "consensio._explain.reasons._split", lambda *_: pytest.fail("It explained rows.")
    )
    assert {"feature_importances_", "columns_", "predict"} <= set(dir(model))
    for shown in model, make_pipeline(model):
        assert "KFCKernelRegressor" in estimator_html_repr(shown)


@pytest.mark.slow
def test_a_table_too_wide_to_explain_has_no_importances():
    X = np.random.default_rng(0).normal(size=(30, 2001))
    model = consensio.KFCKernelRegressor().fit(X, X[:, 0])
    assert not hasattr(model, "feature_importances_")
    assert "KFCKernelRegressor" in estimator_html_repr(model) and "predict" in dir(model)
    with pytest.raises(ValueError, match="2,000 columns"):
        model.explain(X[:1])


def test_an_effect_has_dates_as_dates_and_levels_in_their_order():
    random = np.random.default_rng(0)
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(300, size=200), "D")
    sizes = pd.Categorical.from_codes(random.integers(3, size=200), ["S", "M", "L"], ordered=True)
    X = pd.DataFrame({"digits": days.strftime("%Y%m%d").astype(int), "size": sizes})
    model = KFCBoostRegressor(max_iter=20, time=None).fit(X, (sizes == "M") + random.random(200))
    np.testing.assert_array_equal(EffectDisplay.from_estimator(model, X, "digits").values, days)
    labels = EffectDisplay.from_estimator(model, X, "size").ax_.get_yticklabels()
    assert [label.get_text() for label in labels] == ["S", "M", "L"]


def test_an_effect_nears_the_contributions_of_explain():
    X, y = make_friedman1(150, n_features=7, random_state=0)
    model = ConsensusRegressor(cv=2, random_state=0).fit(X, y)
    found = EffectDisplay.from_estimator(model, X[:20], 3).contributions
    np.testing.assert_allclose(
        found, model.explain(X[:20]).contributions[:, 3], atol=0.01 * y.std()
    )
