"""What each column is taken for, and what the user is told."""

import numpy as np
import pandas as pd
import pytest

from consensio import KFCBoostClassifier, KFCBoostRegressor, TableWarning
from tests.data.spelled import encoded, fitted, one
from tests.fitting import encode, encoder_of

pytestmark = pytest.mark.filterwarnings("error::consensio.TableWarning")
random = np.random.default_rng(0)
AMOUNTS = random.integers(100, 900_000, 200) / 100
DAYS = pd.Timestamp("2019-01-01") + pd.to_timedelta(random.integers(0, 900, 200), "D")
MOMENTS = DAYS + pd.to_timedelta(random.integers(0, 1440, 200), "min")


@pytest.mark.parametrize(
    "spell",
    [
        "{}".format,
        " {:.2f} ".format,
        "${:,.2f}".format,
        "{:.2f}%".format,
        "{:.6e}".format,
        lambda amount: f"{amount:.2f}".replace(".", ","),
        lambda amount: f"{amount:,.2f} €".translate(str.maketrans(",.", ".,")),
        lambda amount: f"{amount:,.2f}".replace(",", "\xa0"),
    ],
)
def test_numbers_in_strings_are_numbers(spell):
    np.testing.assert_array_equal(encoded(map(spell, AMOUNTS))[:, 0], AMOUNTS)


def test_signs():
    assert encoded(["-$1.5", "$-2.5", "(3.5)", "\u22124.5", "+5.5"]).ravel().tolist() == [
        -1.5,
        -2.5,
        -3.5,
        -4.5,
        5.5,
    ]


@pytest.mark.parametrize("n_strays", [2, 90])
@pytest.mark.parametrize("spell", [str, float])
def test_strays_are_counted_gaps(n_strays, spell):
    values = ["?"] * n_strays + [spell(amount) for amount in AMOUNTS[n_strays:]]
    with pytest.warns(TableWarning, match=rf"'x'.* {n_strays} unreadable.*'\?'.*columns="):
        encoder = encoder_of(one(values))
    clean = encoded([None] * n_strays + list(AMOUNTS[n_strays:]))
    np.testing.assert_array_equal(encoder.transform(one(values)), clean)
    with pytest.warns(TableWarning, match="'x'.*1 unreadable.*'large'"):
        np.testing.assert_array_equal(encoder.transform(one(["large"])), clean[:1])


def test_commas():
    assert encoded(["1,5", "2,25"]).ravel().tolist() == [1.5, 2.25]
    assert encoded(["1,500", "2,250,000"]).ravel().tolist() == [1500, 2_250_000]
    with pytest.warns(TableWarning, match="'1,500' was read as 1500, not 1.5"):
        encoder = encoder_of(one(["1,500", "2,250"]))
    assert encoder.transform(one(["3,000"])) == 3000
    # A later batch is read as the training rows were, whatever it looks like alone.
    assert encoder_of(one(["1,5", "2,25"])).transform(one(["1,500", 2.5])).tolist() == [
        [1.5],
        [2.5],
    ]


@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *((DAYS, form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%B %d, %Y")),
        *(
            (MOMENTS, form)
            for form in ("%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p")
        ),
    ],
)
def test_dates_in_strings_are_dates(dates, form):
    np.testing.assert_array_equal(encoded(dates.strftime(form)), encoded(dates))


def test_the_calendar_is_pandas():
    days, in_year, weekday, hour = encoded(moment.isoformat() for moment in MOMENTS).T
    np.testing.assert_allclose(days, (MOMENTS - MOMENTS.max()) / pd.Timedelta(days=1))
    np.testing.assert_array_equal(
        [in_year, weekday], [MOMENTS.day_of_year - 1, MOMENTS.day_of_week]
    )
    np.testing.assert_allclose(hour, MOMENTS.hour + MOMENTS.minute / 60)


def test_nanoseconds_are_kept():
    times = pd.Timestamp("2024-05-01") + pd.to_timedelta(np.arange(50), "ns")
    assert (np.diff(encode(pd.DataFrame({"x": times}))[:, 0]) > 0).all()


def test_day_and_month_that_could_be_swapped():
    dates = DAYS[DAYS.day <= 12]
    texts = dates.strftime("%d/%m/%Y")
    with pytest.warns(TableWarning, match="swapped.*'%m/%d/%Y'.*columns="):
        encoded(texts)
    encoder = encoder_of(one(texts), {"x": "%d/%m/%Y"})
    for batch in texts, dates, dates.strftime("%Y-%m-%d"):
        np.testing.assert_array_equal(encoder.transform(one(batch)), encoded(dates))
    digits = dates.strftime("%Y%m%d").astype(int)
    np.testing.assert_array_equal(encoded(digits, columns={0: "%Y%m%d"}), encoded(dates))


def test_late_values_decide_the_kind():
    assert encoder_of(one([None] * 150 + list(AMOUNTS))).kinds == ["number"]


@pytest.mark.parametrize(
    ("values", "note"),
    [([f"customer {row}" for row in range(200)], "identifier"), ([None] * 200, "no values")],
)
def test_a_column_is_never_dropped_in_silence(values, note):
    X = one(values).assign(amount=AMOUNTS)
    with pytest.warns(TableWarning, match=f"'x' was dropped.*{note}"):
        # The rows are sorted by their target, which an identifier's digits would give away.
        model = fitted(X, np.arange(200))
    assert model.columns_.kind == ["drop", "number"]
    assert note in model.columns_.note[0]
    assert fitted(X, AMOUNTS**2, columns={"x": "drop"}).score(X.assign(x=np.inf), AMOUNTS**2) > 0.99


def test_digits_are_amounts_unless_they_act_like_codes():
    digits = random.integers(18, 80, 900)
    X, noise = one(digits.astype(str)), random.normal(0, 0.3, 900)
    assert fitted(X, np.sin(digits / 8) + noise).columns_.kind == ["number"]
    assert fitted(X, random.normal(size=80)[digits] + noise).columns_.kind == ["category"]
    assert fitted(X.astype("category"), noise).columns_.kind == ["category"]
    assert fitted(X.astype(int), noise, columns={"x": "category"}).columns_.kind == ["category"]


def test_codes_are_found_in_whatever_type_they_arrive():
    codes = np.arange(120) % 12
    model = fitted(one(f"{code:02}" for code in codes), codes % 5)
    expected = model.predict(one(f"{code:02}" for code in codes))
    np.testing.assert_allclose(expected, codes % 5, atol=0.1)
    for kind in int, float:
        np.testing.assert_array_equal(
            model.predict(pd.DataFrame({"x": codes.astype(kind)})), expected
        )
    with pytest.raises(ValueError, match="'x' now holds the number 1, which several"):
        encoder_of(one(["01", "1", "001"])).transform(one([1]))
    as_numbers = encoder_of(one([11, 12, 13]), {"x": "category"})
    np.testing.assert_array_equal(as_numbers.transform(one(["011", "12.0", "13"])), np.eye(3))


def test_ratings_have_an_order_in_whatever_type_they_arrive():
    encoder = encoder_of(one([1, 2, 10]), {"x": "category"})
    expected = np.column_stack([np.eye(3)[[0, 2, 1]], [0, 1, 2]])
    for values in [1, 2, 10], ["1", "2", "10"], ["01", "2.0", "10"]:
        np.testing.assert_array_equal(encoder.transform(one(values)), expected)


def test_long_codes_stay_apart_beside_a_gap():
    codes = pd.array([2**60, 2**60 + 1, None], dtype="Int64")
    values = encode(pd.DataFrame({"x": codes}), {"x": "category"})
    assert len(np.unique(values, axis=0)) == 3


def test_rows_of_no_weight_are_as_if_absent():
    X = pd.DataFrame({"size": AMOUNTS, "shop": random.choice(list("abcdefghijklmnopqrst"), 200)})
    X.loc[:9, "size"] = np.nan
    y = X["size"].fillna(0) + 900 * X.shop.map(ord)
    junk = pd.DataFrame({"size": [np.inf, 1e30] * 150, "shop": "z"})
    padded = KFCBoostRegressor(max_iter=60, learning_rate=0.3, random_state=0)
    padded.fit(pd.concat([junk, X]), np.r_[np.zeros(300), y], np.r_[np.zeros(300), np.ones(200)])
    np.testing.assert_array_equal(padded.predict(X), fitted(X, y).predict(X))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["x"], "must be a dict"),
        ({"z": "number"}, "names 'z', which X lacks"),
        ({1: "number"}, "names 1, which X lacks"),
        ({"x": "float"}, "unknown kind 'float'"),
        ({"x": "number"}, "none of its values, such as 'red'"),
        ({"x": "%d/%m/%Y"}, "none of its values, such as 'red'"),
    ],
)
def test_a_faulty_columns_parameter(columns, message):
    with pytest.raises(ValueError, match=message):
        fitted(one(["red", "red", "blue"]), [1, 2, 3], columns=columns)


def test_gaps_in_the_target():
    X = np.arange(4.0)[:, None]
    with pytest.raises(ValueError, match="y contains NaN or a missing value, first in row 1"):
        KFCBoostRegressor().fit(X, np.ma.array([1.0, 2, 3, 4], mask=[0, 1, 0, 0]))
    with pytest.raises(ValueError, match="y contains NaN or a missing value, first in row 1"):
        KFCBoostClassifier().fit(X, ["a", np.nan, "b", "a"])


@pytest.mark.parametrize("values", [DAYS[:5], MOMENTS[:5], DAYS[:5] - DAYS[5]])
def test_a_time_that_is_a_level_is_known_in_any_unit_or_holder(values):
    table = pd.DataFrame({"x": values.repeat(20)})
    encoder = encoder_of(table, {"x": "category"})
    expected = encoder.transform(table)
    assert len(np.unique(expected, axis=0)) == 5
    for same in (table.assign(x=table.x.dt.as_unit("s")), table.to_dict("records")):
        np.testing.assert_array_equal(encoder.transform(same), expected)
