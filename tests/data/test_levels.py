"""Categories: spellings, missing and new levels, order, and lists."""

import json
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import expit

from consensio import (
    ConsensusRegressor,
    KFCBoostClassifier,
    KFCBoostRegressor,
    KFCClassifier,
    KFCKernelRegressor,
    KFCRegressor,
)
from tests.data.spelled import encoded, fitted, one
from tests.fitting import encode, encoder_of

pytestmark = pytest.mark.filterwarnings("error::consensio.TableWarning")
random = np.random.default_rng(0)
NOISE = random.normal(size=600)
TOWNS = ["São Paulo", "Zürich", "New York", "Köln"]
SLIPS = [
    lambda town: f"{town} ",
    lambda town: f"\ufeff{town}\u200b",
    lambda town: f"\t{town}\xa0".replace(" ", "\xa0 "),
    lambda town: unicodedata.normalize("NFD", town),
    str.upper,
    str.lower,
]


@pytest.mark.slow
@pytest.mark.parametrize("n_others", [0, 60])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_known_level_in_another_spelling_is_that_level(slip, n_others):
    others = [f"{a} {b} {c}" for a in "ABCDE" for b in ("Hill", "Bay", "Ford") for c in "wxyz"]
    towns = np.array(TOWNS + others[:n_others])
    which = np.arange(600) % len(towns)
    effects = 10 * np.arange(len(towns)) % 40 + 50 * np.char.count(towns, "Hill")
    model = fitted(one(towns[which].tolist()), effects[which] + NOISE)
    expected = model.predict(one(TOWNS))
    np.testing.assert_array_equal(model.predict(one(map(slip, TOWNS))), expected)
    np.testing.assert_array_equal(model.predict(one(map(slip, TOWNS * 9)))[:4], expected)


def test_spellings_in_fit_are_one_level():
    which = random.integers(4, size=600)
    clean, y = [TOWNS[town] for town in which], 10 * which + NOISE
    model = fitted(one(random.choice([str, *SLIPS])(town) for town in clean), y)
    np.testing.assert_array_equal(
        model.predict(one(clean)), fitted(one(clean), y).predict(one(clean))
    )
    assert "merged" in model.columns_.note[0]


@pytest.mark.parametrize("n_pairs", [1, 40])
def test_letter_case_is_kept_if_the_target_tells_it_apart(n_pairs):
    levels = np.array([f"{letter}a{number}" for number in range(n_pairs) for letter in "aA"])
    which = np.arange(400) % len(levels)
    X, y = one(levels[which].tolist()), 10 * (which % 2) + NOISE[:400]
    model = fitted(X, y)
    assert model.score(X, y) > 0.8
    assert "case is kept" in model.columns_.note[0]


@pytest.mark.parametrize("word", ["None", "NA", "n/a", "null", "nan"])
def test_a_word_for_missing_and_a_missing_value_stand_for_each_other(word):
    which = np.arange(300) % 3
    y, missing, spelled = (
        10 * which + NOISE[:300],
        [None, "brick", "stone"],
        [word, "brick", "stone"],
    )
    for trained, asked in (missing, spelled), (spelled, missing):
        model = fitted(one(trained * 100), y)
        for n in 1, 9:
            np.testing.assert_array_equal(
                model.predict(one(asked * n)), model.predict(one(trained * n))
            )


def test_a_level_that_is_such_a_word_stays_apart_from_missing_values():
    assert len(np.unique(encoded(["NA", "ZA", None] * 5), axis=0)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("levels", [["no", "yes"], [False, True], ["a", "b", "c"]])
@pytest.mark.parametrize(
    "model",
    [KFCBoostRegressor(), KFCRegressor(n_draws=1), KFCKernelRegressor(), ConsensusRegressor(cv=2)],
    ids=lambda model: type(model).__name__,
)
def test_an_unknown_level_gets_the_mean_of_the_known_ones(model, levels):
    which = np.minimum(np.arange(200) % 4, len(levels) - 1)
    X = one(np.array(levels, object)[which]).assign(other=NOISE[:200])
    model.set_params(random_state=0).fit(X, 10.0 * which**2 + NOISE[200:400] / 10)
    unknown = one([None, "maybe"] if isinstance(levels[0], str) else [None]).assign(other=0.2)
    known = model.predict(one(levels).assign(other=0.2))
    expected = known @ np.bincount(which) / 200
    np.testing.assert_allclose(model.predict(unknown), expected, atol=0.2)
    reasons = model.explain(unknown)
    np.testing.assert_allclose(
        reasons.baseline + reasons.contributions.sum(axis=1), model.predict(unknown), rtol=1e-6
    )
    assert abs(reasons.contributions[:, 1]).max() < 1


@pytest.mark.parametrize("model", [KFCBoostClassifier(), KFCClassifier(n_draws=1)], ids=str)
def test_an_unknown_level_gets_the_mean_of_the_probabilities(model):
    yes = np.arange(400) % 4 > 0
    model.set_params(random_state=0).fit(
        one(np.where(yes, "yes", "no").tolist()), yes ^ (NOISE[:400] > 2)
    )
    known, unknown = model.predict_proba(one(["no", "yes"]))[:, 1], one([None])
    expected = known @ [0.25, 0.75]
    assert model.predict_proba(unknown)[0, 1] == pytest.approx(expected, abs=0.02)
    reasons, found = model.explain(unknown), model.predict_proba(unknown)[0, 1]
    assert expit(reasons.baseline + reasons.contributions.sum()) == pytest.approx(found)
    if hasattr(model, "decision_function"):
        assert expit(model.decision_function(unknown)[0]) == pytest.approx(found)


def in_chunks(values):
    halves = values[: len(values) // 2], values[len(values) // 2 :][::-1]
    first, second = (pa.array(half, pa.array(values).type).dictionary_encode() for half in halves)
    return pa.chunked_array([first, second.take(np.arange(len(second))[::-1].copy())])


ARROW = {
    "dictionary": lambda values: pa.table({"x": in_chunks(values)}),
    "pandas dictionary": lambda values: pa.table({"x": in_chunks(values)}).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "polars": lambda values: pl.from_arrow(pa.table({"x": in_chunks(values)})),
}


@pytest.mark.parametrize("hold", ARROW.values(), ids=ARROW)
@pytest.mark.parametrize(
    "levels", [["a", None, "b", "c"], [None, *pd.date_range("2020-01-01", periods=3).date]]
)
def test_nulls_in_a_dictionary_are_missing(hold, levels):
    values, y = levels * 25, np.arange(100) % 4 + NOISE[:100] / 10
    expected = fitted(one(values), y).predict(one(values))
    np.testing.assert_array_equal(fitted(hold(values), y).predict(hold(values)), expected)
    with pytest.raises(ValueError, match="y contains NaN or a missing value"):
        KFCBoostClassifier().fit(NOISE[:100, None], hold(values)["x"])


@pytest.mark.parametrize("kind", [pa.string_view(), pa.large_string(), pa.binary_view()], ids=str)
@pytest.mark.parametrize("in_pandas", [False, True])
def test_views_of_strings_are_strings(kind, in_pandas):
    values, y = ["a", None, "b", "c"] * 25, np.arange(100) % 4 + NOISE[:100] / 10
    X = pa.table({"x": pa.array(values).cast(kind)})
    X = pd.DataFrame({"x": pd.arrays.ArrowExtensionArray(X["x"])}) if in_pandas else X
    model = fitted(X, y)
    np.testing.assert_array_equal(model.predict(X), fitted(one(values), y).predict(one(values)))
    assert model.predict(X[:1]) == model.predict(X)[0]


def test_a_lone_surrogate_is_read():
    which = np.arange(200) % 2
    texts = [
        f"order {row} came \ud83d and it was {('poor', 'good')[row % 2]}" for row in range(200)
    ]
    X = one(texts).assign(level=pd.Series(["a\udc80", "a\udc81"] * 100, dtype=object))
    for name in X:
        assert fitted(X[[name]], which).score(X, which) > 0.9


@pytest.mark.parametrize(
    "hold", [lambda X: X, pa.Table.from_pandas, lambda X: X[:3], lambda X: X.to_dict("records")]
)
def test_a_missing_value_does_not_merge_long_integer_levels(hold):
    codes = pd.Categorical(2**60 + np.arange(120) % 3)
    model = fitted(pd.DataFrame({"x": codes}), 10.0 * codes.codes)
    with_missing = codes.copy()
    with_missing[2] = np.nan
    found = model.predict(hold(pd.DataFrame({"x": with_missing})))
    np.testing.assert_array_equal(found[:2], model.predict(pd.DataFrame({"x": codes}))[:2])


NAMES = [
    f"{word} grade"
    for word in random.permutation([a + b for a in "abcdefghij" for b in "klmnopqrst"])
]
ORDERED = {
    "pandas": lambda ranks: pd.DataFrame({"x": pd.Categorical.from_codes(ranks, NAMES, True)}),
    "arrow": lambda ranks: pa.Table.from_pandas(ORDERED["pandas"](ranks)),
    "polars": lambda ranks: pl.DataFrame({"x": [NAMES[r] for r in ranks]}, {"x": pl.Enum(NAMES)}),
    "cut": lambda ranks: pd.DataFrame({"x": pd.cut(ranks + 0.5, np.arange(101))}),
    "cut as text": lambda ranks: ORDERED["cut"](ranks).astype(str),
    "ranges": lambda ranks: one(f"{10 * rank}-{10 * rank + 9}" for rank in ranks),
}


@pytest.mark.parametrize("hold", ORDERED.values(), ids=ORDERED)
def test_the_order_of_levels_is_used(hold):
    ranks = np.random.default_rng(1).integers(100, size=600)
    y = ranks / 10 + NOISE
    model = fitted(hold(ranks[:200]), y[:200])
    assert np.sqrt(np.mean((model.predict(hold(ranks[200:])) - y[200:]) ** 2)) < 1.15
    assert "order" in model.columns_.note[0]


VECTORS = random.normal(size=(300, 5)).astype(np.float32).astype(float)
LISTS = {
    "lists": lambda rows: one(rows),
    "arrays": lambda rows: one(row and np.array(row, np.float32) for row in rows),
    "tuples": lambda rows: one(row and tuple(row) for row in rows),
    "json": lambda rows: one(row and json.dumps(row) for row in rows),
    "dicts": lambda rows: [{"x": row} for row in rows],
    "polars": lambda rows: pl.DataFrame({"x": rows}),
    "polars arrays": lambda rows: pl.DataFrame({"x": rows}, {"x": pl.Array(pl.Float32, 5)}),
    "arrow": lambda rows: pa.table({"x": pa.array(rows, pa.list_(pa.float32(), 5))}),
    "pandas arrow": lambda rows: pa.table({"x": rows}).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.slow
@pytest.mark.parametrize("hold", LISTS.values(), ids=LISTS)
def test_lists_of_equal_length_are_numbers(hold):
    X, y = hold(VECTORS.tolist()), VECTORS[:, 1] - VECTORS[:, 4]
    model = fitted(X, y)
    np.testing.assert_array_equal(model.predict(X), fitted(VECTORS, y).predict(VECTORS))
    assert model.feature_importances_.tolist() == [1]
    values = encode(hold([*VECTORS.tolist(), None]))
    assert values[:, -1].tolist() == [0] * 300 + [1]


def test_lists_of_other_lengths_are_named():
    with pytest.raises(ValueError, match=r"'x' holds lists of 1 to 2 numbers. Pad"):
        encoded([[0.5], [0.5, 1.5]])
    with pytest.raises(ValueError, match="'x' is read as lists of 2 numbers"):
        encoder_of(one([[1, 2], [3, 4]])).transform(one([[1, 2, 3]]))


TAGS = np.array(["pool", "sea view", "wifi", "parking", "garden", "lift"])
TAGGED = {
    **{name: LISTS[name] for name in ("lists", "dicts", "json", "polars", "pandas arrow")},
    **{mark: lambda rows, mark=mark: one(map(mark.join, rows)) for mark in (";", "|", ", ")},
    "sets": lambda rows: one(map(set, rows)),
    "printed": lambda rows: one(map(str, rows)),
    "postgres": lambda rows: one(f"{{{','.join(row)}}}" for row in rows),
}


@pytest.mark.parametrize("hold", TAGGED.values(), ids=TAGGED)
def test_each_common_tag_has_an_indicator(hold):
    has = np.random.default_rng(1).random((300, 6)) < np.linspace(0.7, 0.15, 6)
    X = hold([TAGS[row].tolist() for row in has])
    encoder = encoder_of(X)
    assert encoder.kinds == ["tags"]
    np.testing.assert_array_equal(encoder.transform(X), has)
    assert encoder.transform([{"x": ["WiFi", "sauna"]}]).tolist() == [[0, 0, 1, 0, 0, 0]]


def test_a_comma_alone_makes_no_tags():
    places = [f"{town}, {land}" for town in TOWNS for land in ("North", "South", "East")]
    assert encoder_of(one(places * 9)).kinds == ["category"]


def test_a_new_rating_gets_the_mean_of_the_known_ones():
    ratings = np.repeat([1, 2, 3, 4, 5], [180, 30, 30, 30, 30])
    model = KFCBoostRegressor(columns={"x": "category"}, random_state=0)
    model.fit(pd.DataFrame({"x": ratings}), ratings**2 + np.arange(300) % 2)
    known, new = (model.predict(pd.DataFrame({"x": one})) for one in (ratings, [6, np.nan]))
    np.testing.assert_allclose(new, known.mean())
