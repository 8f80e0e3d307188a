import functools
import itertools
import math
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor
from threadpoolctl import threadpool_limits

from consensio._learn.boosting import from_lightgbm
from consensio._learn.forest import from_sklearn
from consensio._model.trees import Trees

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(900, 5)).astype(np.float32)
X[:, 3] = X[:, 3] > 0
# Neighbouring floats, which a threshold rounded to the nearest float32 would not separate.
X[:, 4] = 1 + RANDOM.integers(6, size=900) * np.finfo(np.float32).eps
SIGNAL = X[:, 0] * X[:, 1] + X[:, 3] + np.sin(X[:, 2]) + (X[:, 4] - 1) * 4e6


def target(n_classes):
    cuts = np.quantile(SIGNAL, np.linspace(0, 1, n_classes + 1)[1:-1])
    return np.digitize(SIGNAL, cuts) if n_classes else SIGNAL


def booster(n_classes, X=X, **options):
    objective = {0: "l2", 2: "binary"}.get(n_classes, "multiclass")
    options |= {"objective": objective, "num_class": n_classes if n_classes > 2 else 1}
    options |= {"verbose": -1, "num_threads": 1}
    return lightgbm.train(options, lightgbm.Dataset(X[:600], target(n_classes)[:600]), 12)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("min_gain_to_split", [0, 1e9])
def test_lightgbm_predicts_the_same(n_classes, min_gain_to_split):
    model = booster(n_classes, min_gain_to_split=min_gain_to_split)
    expected = model.predict(X, num_iteration=9, raw_score=True, num_threads=1)
    assert_allclose(from_lightgbm(model, 9).predict(X), expected.reshape(900, -1), atol=1e-6)


def test_gaps_go_where_lightgbm_sends_them():
    gappy = X.copy()
    gappy[(RANDOM.random(900) < 0.5) & (SIGNAL > 2), 0] = np.nan
    gappy[(RANDOM.random(900) < 0.5) & (SIGNAL < 1), 1] = np.nan
    gappy[600::3, 2] = np.nan  # None in training.
    model = booster(0, gappy)
    expected = model.predict(gappy, num_threads=1)
    assert_allclose(from_lightgbm(model, 12).predict(gappy)[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("leaf_rows", [1, 5, 600])
def test_scikit_learn_predicts_the_same(n_classes, leaf_rows):
    kind = ExtraTreeClassifier if n_classes else ExtraTreeRegressor
    models = [kind(min_samples_leaf=leaf_rows, random_state=seed) for seed in range(3)]
    fitted = [m.fit(X[:600], target(n_classes)[:600]) for m in models]
    trees = Trees.mean([from_sklearn(m, n_classes or 1) for m in fitted])
    each = [m.predict_proba(X) if n_classes else m.predict(X)[:, None] for m in models]
    assert_allclose(trees.predict(X), np.mean(each, axis=0), atol=1e-6)


def test_bits_depend_on_neither_batch_nor_threads():
    trees, players = from_lightgbm(booster(4), 12), np.arange(5)
    with threadpool_limits(3, "consensio"):
        together = trees.predict(X), trees.shapley_values(X[:50], X[:70], players, 5)
    assert_array_equal(together[0], np.vstack([trees.predict(row[None]) for row in X]))
    assert_array_equal(together[1][37:38], trees.shapley_values(X[37:38], X[:70], players, 5))


def by_definition(trees, row, background, players, n_players):
    @functools.cache
    def worth(coalition):
        return trees.predict(np.where(np.isin(players, coalition), row, background)).mean(axis=0)

    values = np.zeros((n_players, trees.n_outputs))
    for order in itertools.permutations(range(n_players)):
        for place, player in enumerate(order):
            values[player] += worth((*sorted(order[: place + 1]),)) - worth(
                (*sorted(order[:place]),)
            )
    return values / math.factorial(n_players)


@pytest.mark.parametrize("players", [[0, 1, 2, 3, 4], [0, 2, 0, 3, 2]])
@pytest.mark.parametrize("n_background", [1, 64, 70])
def test_shapley_values_match_their_definition(players, n_background):
    deep = from_sklearn(ExtraTreeClassifier(random_state=0).fit(X, target(3)), 3)
    background, n_players = X[100 : 100 + n_background], max(players) + 1
    for trees in deep, from_lightgbm(booster(3), 4):
        expected = [by_definition(trees, row, background, players, n_players) for row in X[:2]]
        values = trees.shapley_values(X[:2], background, players, n_players)
        assert_allclose(values, expected, atol=1e-12)


def test_corrupt_arrays_are_refused():
    trees = from_lightgbm(booster(0), 3)
    faults = {
        "children": [trees.children * 0, trees.children + 100, trees.children[1:]],
        "features": [trees.features + 5, trees.features[1:]],
        "thresholds": [trees.thresholds[1:]],
        "values": [trees.values[1:], np.tile(trees.values, 2)],
        "layout": [trees.layout + 1, trees.layout | np.uint32([0, 0, 1]), trees.layout[:1]],
        "n_outputs": [0],
    }
    for name, values in faults.items():
        for value in values:
            with pytest.raises(ValueError, match="trees"):
                replace(trees, **{name: value}).predict(X)
