import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn.linear_model import LinearRegression

from consensio import pairwise_divergences
from tests.kfc.problems import VALUES, X, boost, kfc, target

# Far enough out for predictions to be clipped.
QUERY = np.r_[X[:50], 3 * X[:50] - 1]


@pytest.mark.parametrize(
    "model",
    [
        boost(),
        boost(clip=False),
        kfc(),
        kfc(softness=0.3, clip=False),
        kfc(include_global=False, cv=2, refit=False),
        *(kfc(combiner=name) for name in ("mean", "weighted_mean", "stacking", "ewa")),
    ],
)
def test_contributions_add_up_to_the_prediction(model):
    found = model.fit(X, 100 + 7 * VALUES).explain(QUERY)
    np.testing.assert_allclose(found.baseline + found.contributions.sum(1), model.predict(QUERY))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("make", [kfc, boost])
def test_contributions_add_up_to_the_logits(make, n_classes):
    model = make(n_classes).fit(X, target(n_classes))
    found, expected = model.explain(QUERY), model.predict_proba(QUERY)
    logits = found.baseline + found.contributions.sum(axis=1)
    if n_classes == 2:
        logits = np.column_stack([0 * logits, logits])
    np.testing.assert_allclose(special.softmax(logits, axis=1), expected, atol=1e-8)


@pytest.mark.parametrize("make", [kfc, boost])
def test_each_column_of_a_raw_table_gets_its_own_effect(make):
    colour = np.array(["red", "green", "blue"])[np.arange(400) % 3]
    frame = pd.DataFrame({"noise": X[:, 0], "colour": colour, "size": X[:, 1]})
    effects = np.column_stack([np.zeros(400), colour == "red", 3 * X[:, 1]])
    found = make().fit(frame, effects.sum(axis=1)).explain(frame)
    assert found.columns == ["noise", "colour", "size"]
    assert np.abs(found.contributions - (effects - effects.mean(axis=0))).mean(axis=0).max() < 0.15


def test_clusters_are_the_nearest_centres_of_each_view():
    model = kfc(domain=None).fit(X, VALUES)
    for view, labels in zip(model.views_, model.explain(X).clusters.T, strict=True):
        table = pairwise_divergences(X[:, view.columns], view.centers, view.divergence)
        np.testing.assert_array_equal(labels, table.argmin(axis=1))


@pytest.mark.parametrize("parameters", [{"combiner": "cobra"}, {"local_model": LinearRegression()}])
def test_a_model_that_is_not_additive_gives_shapley_values(parameters):
    model = kfc(n_clusters=2, divergences="gkl", **parameters).fit(X, VALUES)
    found = model.explain(X[:3])
    np.testing.assert_allclose(found.baseline + found.contributions.sum(1), model.predict(X[:3]))
