"""Columns that only look like numbers, dates, bins or tags lose nothing."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from consensio import ConsensusRegressor, TableWarning
from tests.data.spelled import encoded, fitted, note, one
from tests.io.models import as_file

random = np.random.default_rng(0)


@pytest.mark.parametrize(
    "levels",
    [
        ["<=50K", ">50K"],
        ["<6m", ">6m"],
        ["1", "2", "2A"],
        ["1", "2", "3", "4", "1OT"],
        ["0_no", "1_yes"],
        ["London, Paris", "Paris, London"],
        ["0|1", "1|0", "0|0"],
        ["none", "Aug2Dec", "Feb2May", "Feb2Dec"],
        ["20M", "20F", "31M", "31F", "45M", "45F", "52M"],
    ],
    ids=str,
)
def test_frequent_levels_stay_apart(levels):
    assert len(np.unique(encoded(levels * 30), axis=0)) == len(levels)
    assert np.abs(encoded(levels * 30)).max() < 1e5


@pytest.mark.parametrize(
    "values", [["1.1.10", "1.2.10", "2.1.11"], [f"{n:03}" for n in range(40)] + ["36A"] * 2]
)
def test_versions_and_codes_are_categories(values):
    assert fitted(one(values * 30), np.arange(30 * len(values))).columns_.kind == ["category"]


@pytest.mark.parametrize("odd", ["2/-9/1859", "10:30"])
def test_a_part_of_a_date_is_no_date(odd):
    model = fitted(one([f"2/{day}/1859" for day in range(1, 29)]), np.arange(28))
    with pytest.warns(TableWarning, match="unreadable"):
        assert model.predict(one([odd])) == model.predict(one([None]))


@pytest.mark.parametrize(
    ("bins", "ordered"),
    [
        (["0-6 months", "6-12 months", "1-2 years", "2-5 years"], False),
        (["100-499", "500-999", "10K+"], False),
        (["under 18", "18-29 years", "30-64 years", "65 and over"], True),
    ],
)
def test_bins_are_ordered_only_in_one_unit(bins, ordered):
    assert ("order" in note(bins * 9)) == ordered


@pytest.mark.parametrize("hold", [pa.Table.from_pandas, pl.from_pandas])
def test_the_bins_of_cut_survive_another_library(hold):
    if hold is pl.from_pandas:
        pytest.importorskip("polars", "1.36", "An earlier polars cannot hold pandas' intervals.")
    x = random.uniform(size=200)
    X = pd.DataFrame({"x": pd.cut(x, 50)})
    assert fitted(hold(X), x).score(hold(X), x) > 0.95


def test_an_order_of_rare_levels_is_kept_only_if_it_matters():
    emails = [f"user{row}@example.org" for row in range(90)]
    X = pl.DataFrame({"email": pl.Series(emails, dtype=pl.Enum(emails))})
    assert b"example.org" not in as_file(fitted(X, random.normal(size=90)))
    assert fitted(X, y := np.cos(np.arange(90) / 7.1)).score(X, y) > 0.9


def test_a_batch_of_missing_values_is_read_as_one_is():
    model = fitted(one(["None", "a", "b"] * 30), [0.0, 10, 20] * 30)
    assert (model.predict(pd.DataFrame({"x": [np.nan] * 40})) == model.predict(one(["None"]))).all()


def test_rows_with_a_multi_index_pair_by_position():
    y = random.normal(size=90)
    X = pd.DataFrame({"a": y}, pd.MultiIndex.from_product([range(9), range(10)]))
    assert fitted(X, pd.Series(y)).score(X, pd.Series(y)) > 0.9


def test_a_sparse_column_that_the_users_expert_reads_is_needed():
    X = pd.DataFrame({"a": random.normal(size=900), "rare": np.nan})
    X.loc[1::100, "rare"] = 1
    expert = make_pipeline(SimpleImputer(strategy="constant"), Ridge())
    model = ConsensusRegressor([("e", expert)], columns={"rare": "drop"})
    with pytest.raises(ValueError, match="yet now missing:\n- rare"):
        model.fit(X, X.a + 10 * X.rare.fillna(0)).predict(X[["a"]])


def test_totals_are_found_beside_a_dropped_column_of_dicts():
    a = random.uniform(1, 9, 50)
    X = pd.DataFrame({"a": [*a, a.sum()], "extra": [{"k": 1}] * 51})
    with pytest.warns(TableWarning, match="totals"):
        fitted(X, X.a, columns={"extra": "drop"})
