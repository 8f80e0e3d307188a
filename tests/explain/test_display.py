"""A fitted model can always be shown, listed and asked for its importances."""

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

import consensio
from tests.io.models import SALES, SOLD

FAMILIES = [
    consensio.ConsensusRegressor(cv=2),
    consensio.KFCBoostRegressor(max_iter=40),
    consensio.KFCKernelRegressor(),
]


@pytest.mark.parametrize("model", FAMILIES)
def test_a_model_with_a_pair_of_categories_has_importances(model):
    importances = model.set_params(random_state=0).fit(SALES, SOLD).feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert importances[:2].min() > importances[3]


def test_display_and_dir_explain_nothing(monkeypatch):
    model = consensio.KFCKernelRegressor().fit(SALES, SOLD)
    monkeypatch.setattr(
        "consensio._explain.reasons._split", lambda *_: pytest.fail("It explained rows.")
    )
    assert {"feature_importances_", "columns_", "predict"} <= set(dir(model))
    for shown in model, make_pipeline(model):
        assert "KFCKernelRegressor" in estimator_html_repr(shown)


def test_a_table_too_wide_to_explain_has_no_importances():
    X = np.random.default_rng(0).normal(size=(30, 2001))
    model = consensio.KFCKernelRegressor().fit(X, X[:, 0])
    assert not hasattr(model, "feature_importances_")
    assert "KFCKernelRegressor" in estimator_html_repr(model) and "predict" in dir(model)
    with pytest.raises(ValueError, match="2,000 columns"):
        model.explain(X[:1])
