"""`check`, and the warning for a batch that is clearly broken."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from consensio import ConsensusClassifier, KFCBoostRegressor, TableWarning
from tests.io.models import as_file, from_file

pytestmark = pytest.mark.filterwarnings("error::consensio.TableWarning")


def customers(n_rows, seed, year=2020):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "income": random.lognormal(10, 0.6, n_rows),
            "gain": random.lognormal(7, 1, n_rows) * (random.random(n_rows) < 0.15),
            "age": np.where(random.random(n_rows) < 0.2, np.nan, random.integers(18, 80, n_rows)),
            "plan": random.choice(["basic", "plus", "family"], n_rows, p=[0.7, 0.22, 0.08]),
            "town": [f"town {one}" for one in random.zipf(1.3, n_rows) % 2000],
            "price": [f"{one:.2f} €" for one in random.uniform(5, 9, n_rows)],
            "day": pd.Timestamp(year, 1, 1)
            + pd.to_timedelta(random.integers(365, size=n_rows), "D"),
        }
    )
    return X, np.log(X.income) + (X.plan == "plus") + random.normal(size=n_rows)


@pytest.fixture(scope="module")
def model():
    return from_file(
        as_file(KFCBoostRegressor(max_iter=9, random_state=0).fit(*customers(3000, 0)))
    )


def shifted(model, X):
    found = model.check(X)
    return [name for name, flag in zip(found.name, found.shifted, strict=True) if flag]


def test_fresh_batches_and_later_dates_raise_no_flag(model):
    for seed, n_rows in enumerate([1, 5, 30, 5000, *[200] * 30], 1):
        X = customers(n_rows, seed, year=2020 + seed % 3)[0]
        assert not shifted(model, X)
        model.predict(X)


def test_the_distance_is_that_of_kolmogorov_and_smirnov(model):
    X = customers(2000, 1)[0]
    found = model.check(X.assign(income=1.3 * X.income))
    expected = stats.ks_2samp(customers(3000, 0)[0].income, 1.3 * X.income).statistic
    assert found.distance[0] == pytest.approx(expected, abs=0.01)
    assert found.missing[2] == X.age.isna().mean()


@pytest.mark.parametrize(
    ("column", "change", "warns"),
    [
        ("income", lambda one: one / 1000, True),
        ("income", lambda one: one * 12, True),
        ("income", lambda one: one * 1.609, False),
        ("gain", lambda one: one * 100, True),
        ("price", lambda one: one.str.replace(".", ""), True),
        *[(name, lambda one: np.nan, True) for name in ("income", "gain", "age", "plan", "day")],
        ("plan", lambda one: "N/A", True),
        ("plan", lambda one: one.replace("family", "household"), False),
        ("plan", lambda one: "plus", False),
    ],
)
def test_a_change_is_found_in_two_hundred_rows(model, column, change, warns):
    X = customers(200, 1)[0]
    X[column] = change(X[column])
    assert shifted(model, X) == shifted(model, pl.from_pandas(X)) == [column]
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(X[:199])
        assert not caught
        model.predict(X)
    assert [repr(column) in str(one.message) for one in caught] == [True] * warns


def test_several_broken_columns_give_one_warning(model):
    with pytest.warns(TableWarning, match="2 column") as caught:
        model.predict_interval(customers(2000, 1)[0].assign(income=np.nan, age=1000))
    assert len(caught) == 1


def test_absent_and_unreadable_columns_are_reported_and_not_refused(model):
    X = customers(50, 1)[0].drop(columns="plan").assign(income="ask", age=np.inf, day=3.5)
    assert shifted(model, X) == ["income", "age", "plan", "day"]


def test_new_subjects_are_no_shift():
    def visits(first):
        random, ids = np.random.default_rng(first), np.arange(first, first + 12).repeat(50)
        X = pd.DataFrame({"patient": [f"p{one}" for one in ids], "x": random.normal(size=600)})
        return X.assign(height=random.normal(size=12).repeat(50)), ids % 5 + X.x

    model = KFCBoostRegressor(subject="patient", max_iter=9, random_state=0).fit(*visits(0))
    assert not any(shifted(model, visits(first)[0]) for first in range(20, 200, 20))


def test_a_model_of_the_users_own_experts_checks_too():
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = ConsensusClassifier([("a", LogisticRegression())]).fit(X, X[:, 0] > 0)
    assert shifted(model, X * [1, 50]) == ["x1"]


def test_a_year_may_move_on_but_not_lose_its_century():
    X = pd.DataFrame({"year": 2000 + np.arange(300) % 20})
    model = KFCBoostRegressor(max_iter=3).fit(X, np.arange(300) % 7)
    assert not shifted(model, X + 30) and shifted(model, X - 2000) == ["year"]


@pytest.mark.parametrize("name", ["x", "salary_month", "rate_hr"])
@pytest.mark.parametrize("factor", [1000, 0.001])
def test_a_unit_shows_under_any_name_around_zero_and_in_two_subjects(name, factor):
    X = pd.DataFrame({"shop": np.arange(3000) // 150, name: np.sin(np.arange(3000))})
    model = KFCBoostRegressor(subject="shop", max_iter=3).fit(X, X[name] + X.shop % 3)
    batch = X[:300].assign(**{name: factor * X[name]})
    assert shifted(model, batch) == [name] and not shifted(model, X[:300])
    with pytest.warns(TableWarning, match=name):
        model.predict(batch)


def test_rows_of_a_group_are_no_independent_draws():
    def visits(n_patients, seed):
        heights = np.random.default_rng(seed).normal(size=n_patients).repeat(20)
        return pd.DataFrame({"patient": np.arange(len(heights)) // 20, "height": heights})

    X = visits(60, 0)
    model = KFCBoostRegressor(max_iter=3).fit(X, X.height + X.index % 2, groups="patient")
    assert not any(shifted(model, visits(10, seed)) for seed in range(1, 20))


def test_a_column_that_is_gone_shows_in_a_single_subject():
    X = pd.DataFrame({"shop": np.arange(600) // 50, "x": np.sin(np.arange(600))})
    model = KFCBoostRegressor(subject="shop", max_iter=3).fit(X, X.x + X.shop % 3)
    assert shifted(model, X[:50].assign(x=np.nan)) == ["x"]
