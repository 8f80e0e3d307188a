"""Numbers as people write them."""

import datetime

import numpy as np
import pandas as pd
import pytest

from consensio import TableWarning
from tests.data.spelled import encoded, fitted, note, one
from tests.fitting import encode, encoder_of

pytestmark = pytest.mark.filterwarnings("error::consensio.TableWarning")
random = np.random.default_rng(0)
NOISE = random.normal(size=600)


@pytest.mark.parametrize(
    ("texts", "numbers"),
    [
        (["2.500 €", "950 €"], [2500, 950]),
        (["€ 12.345", "€ 80"], [12345, 80]),
        (["$1.500", "$950"], [1500, 950]),
        (["2.500", "950", "1.234"], [2500, 950, 1234]),
        (["2.500", "1500"], [2.5, 1500]),
        (["0.125", "2.500"], [0.125, 2.5]),
        (["1.250 km", "85 km"], [1250, 85]),
        (["950,- €", "1.200,- €"], [950, 1200]),
        (["R$ 1.200,50", "R$ 80,00", "-R$ 3,10"], [1200.5, 80, -3.1]),
        (["120 kr", "1 250 kr", "kr. 99"], [120, 1250, 99]),
        (["1\u202f200,50\xa0zł", "7 zł"], [1200.5, 7]),
        (["CHF 1\u2019200.50", "CHF 3.00"], [1200.5, 3]),
        (["₹1,23,456", "Rs. 12,34,567.50", "INR 900"], [123456, 1234567.5, 900]),
        (["Rp15.000", "Rp1.250.000"], [15_000, 1_250_000]),
        (["₩5,000", "₩120"], [5000, 120]),
        (["\uff11\uff12\uff13", "\uff11\uff0c\uff12\uff10\uff10\uff0e\uff15"], [123, 1200.5]),
        (["\u0661\u0662\u066b\u0665", "\u0663"], [12.5, 3]),
        (["($40.00)", "$(2.50)", "40.00-", "$.50"], [-40, -2.5, -40, 0.5]),
        (["74 bhp", "88.5bhp", "103 BHP", "90"], [74, 88.5, 103, 90]),
        (["1248 CC", "998 cc"], [1248, 998]),
        (["85 m²", "120,5 m2"], [85, 120.5]),
        (["-3.5 °C", "21 °C"], [-3.5, 21]),
        (["6.5 l/100km", "7 L/100 km"], [6.5, 7]),
        (["1 year", "2 years", "10+ years", "< 1 year"], [1, 2, 10, 1]),
        (["1.8m", "1.75 m", "2"], [1.8, 1.75, 2]),
        (["5600 K", "3200 K"], [5600, 3200]),
        (["1.1k", "950", "3M"], [1100, 950, 3e6]),
        (["$56.7M", "$1.2B", "$300K"], [56.7e6, 1.2e9, 3e5]),
        (["£1.5m", "£2bn"], [1.5e6, 2e9]),
        (["1,5 Mio. €", "800 €"], [1.5e6, 800]),
        (["12k miles", "900 miles"], [12_000, 900]),
        (["₹ 4.5 Lakh", "₹ 1.2 Cr"], [450_000, 12e6]),
        (["10,000+", "5,000,000+", "0"], [10_000, 5e6, 0]),
        (["2h 50m", "19h", "5m"], [10_200, 68_400, 300]),
        (["1 hr 5 mins", "45 mins"], [3900, 2700]),
        (["0 days 02:50:00", "1 days 00:00:01"], [10_200, 86_401]),
        (["PT2H50M", "PT45S"], [10_200, 45]),
        (["41:07", "9:30"], [2467, 570]),
        (["21:07", "1:02:03"], [1267, 3723]),
        (["1:23.5", "1:24.25"], [83.5, 84.25]),
        (["09:30", "23:05"], [34_200, 83_100]),
        (["12:30 AM", "3 pm"], [1800, 54_000]),
    ],
)
def test_the_number_that_a_reader_would_see(texts, numbers):
    encoder = encoder_of(one(texts))
    assert encoder.kinds == ["number"]
    assert encoder.transform(one(texts))[:, 0].tolist() == numbers
    assert [encoder.transform([{"x": text}])[0, 0] for text in texts] == numbers


@pytest.mark.parametrize(
    "texts",
    [
        ["shop 1", "shop 2", "shop 3"],
        ["A1", "B2", "C3"],
        ["Q1", "Q2", "Q3"],
        ["1st", "2nd", "3rd"],
        ["4WD", "AWD", "FWD"],
        ["1 - poor", "2 - fair", "3 - good"],
        ["1.2.3", "1.10.0", "2.0.1"],
        ["10²", "10³", "10⁴"],
    ],
)
def test_labels_with_digits_stay_labels(texts):
    assert encoder_of(one(texts * 10)).kinds == ["category"]


def test_what_nothing_decides_is_a_warning_with_a_cure():
    texts = ["2.500 €", "1.459 €"]
    with pytest.warns(TableWarning, match=r"'x'.*'1.459' was read as 1459.*'1,234.5'.*columns="):
        assert encoded(texts).ravel().tolist() == [2500, 1459]
    assert encoded(texts, columns={"x": "1,234.5"}).ravel().tolist() == [2.5, 1.459]
    assert encoded(["1,500"], columns={"x": "1.234,5"}).ravel().tolist() == [1.5]


def test_the_note_shows_each_decision():
    assert "bhp" in note(["74 bhp", "80 bhp"])
    assert "decimal comma" in note(["2.500 €", "950 €"])
    assert "k is 1,000" in note(["1.2k", "900"])


def test_a_later_batch_is_not_guessed_again():
    encoder = encoder_of(one(["2.500 €", "950 €"]))
    assert encoder.transform(one(["1.250 €", "1.250 EUR", 7.5])).ravel().tolist() == [
        1250,
        1250,
        7.5,
    ]
    for other in "$1.250", "12 kg", "1.2k €":
        with pytest.warns(TableWarning, match="unreadable"):
            encoder.transform(one([other]))
    typed = encoder_of(pd.DataFrame({"x": [1.0, 2.0, 3.0]}))
    assert typed.transform(one(["2.500", " 1e3", "$4"])).ravel().tolist() == [2.5, 1000, 4]


def test_times_of_day_are_alike_as_text_and_as_objects():
    times = [datetime.time(*pair) for pair in random.integers(0, [24, 60], (50, 2))]
    np.testing.assert_array_equal(encoded(f"{time:%H:%M}" for time in times), encoded(times))


@pytest.mark.parametrize("units", [("kmpl", "km/kg"), ("kg", "lb"), ("MB", "GB"), ("$", "€")])
def test_units_that_differ_are_a_number_and_a_category(units):
    amounts, second = random.uniform(10, 30, 600).round(1), random.random(600) < 0.3
    X = one(f"{amount} {units[int(which)]}" for amount, which in zip(amounts, second, strict=True))
    y = amounts + 20 * second + NOISE / 10
    model = fitted(X[:450], y[:450])
    assert all(unit in model.columns_.note[0] for unit in units)
    assert model.score(X[450:], y[450:]) > 0.99


@pytest.mark.parametrize(
    ("markers", "share"),
    [
        (["<10", ">90"], 0.2),
        (["≤ 10", "90+"], 0.04),
        (["low", "mid", "high"], 0.75),
        (["trace", "not done", "pending", "refused", "?", "error"], 0.6),
    ],
)
def test_each_frequent_marker_keeps_its_effect(markers, share):
    amounts, which = random.uniform(10, 90, 600).round(1), np.arange(600) % len(markers)
    marked = random.random(600) < share
    X = one(np.where(marked, np.array(markers)[which], amounts.astype(str)).tolist())
    effects = 150 * (-1) ** np.arange(len(markers)) + 40 * np.arange(len(markers))
    model = fitted(X, np.where(marked, effects[which], amounts) + NOISE)
    assert model.columns_.kind == ["number"]
    assert repr(markers[0].replace(" ", "")) in model.columns_.note[0]
    for batch in markers, [f" {marker.upper()}" for marker in markers] * 9:
        np.testing.assert_allclose(model.predict(one(batch))[: len(markers)], effects, atol=12)
    np.testing.assert_allclose(model.predict(one([20, "70"])), [20, 70], atol=8)


def test_words_for_missing_are_missing():
    texts = ["n/a", "NULL", "NaN", "#N/A", "None", "1.5", "2.5", "4"]
    np.testing.assert_array_equal(encoded(texts), encoded([None] * 5 + [1.5, 2.5, 4]))


@pytest.mark.parametrize(
    "levels", [["3.1", "3.10", "3.2", "3.9"], ["250.1", "250.10", "401.9", "V45"]]
)
def test_versions_stay_apart(levels):
    which = np.arange(400) % 4
    X, y = one(np.array(levels)[which].tolist()), 10.0 * which
    model = fitted(X.astype("category"), y)
    np.testing.assert_allclose(model.predict(X), y, atol=0.5)
    if "V45" not in levels:
        with pytest.warns(TableWarning, match=r"'3.1' and '3.10' were kept apart"):
            np.testing.assert_allclose(fitted(X, y).predict(X), y, atol=0.5)


@pytest.mark.parametrize("levels", [["1.0", "1", "2.5"], ["5", "$5", "5.5"], ["1k", "1000", "2k"]])
def test_a_declared_category_is_never_parsed_so_that_levels_merge(levels):
    X = one(levels * 40).astype("category")
    assert len(np.unique(encode(X), axis=0)) == 3


@pytest.mark.parametrize(
    "spell",
    [
        lambda n: f"{n}Nm@ {n * 10}rpm",
        lambda n: f"{n // 12}'{n % 12}\"",
        lambda n: (
            f"{n % 28 + 1}/{n % 17 + 13}/2020" if n % 2 else f"{n % 17 + 13}/{n % 9 + 1}/2020"
        ),
    ],
)
def test_what_looks_numeric_and_ends_as_a_category_is_a_warning(spell):
    with pytest.warns(TableWarning, match="'x' was read as category.*look like numbers.*such as"):
        encoded(map(spell, random.integers(50, 90, 300)))
