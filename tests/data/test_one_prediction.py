"""One logical table, in any spelling and container, gives one prediction."""

import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.data.spelled import fitted

pytestmark = pytest.mark.filterwarnings("error::consensio.TableWarning")
N = 300
TOWNS = ["São Paulo", "Zürich", "Köln", "Malmö", "Nîmes"]
TAGS = np.array(["pool", "wifi", "lift", "garden"])


def european(text):
    return text.translate(str.maketrans(",.", ".,"))


def wide(text):
    return "".join(chr(ord(letter) + 0xFEE0) for letter in text)


#: Each column's spellings of one value. The first is the typed one.
SPELLINGS = {
    "price": [
        float,
        "${:,.2f}".format,
        lambda price: european(f"{price:,.2f} €"),
        lambda price: european(f"R$ {price:,.2f}"),
        lambda price: f"{price:,.2f} kr".replace(",", "\xa0"),
        lambda price: wide(f"{price:.2f}"),
    ],
    "power": [float, "{:g} bhp".format, "{:g}kW".format, lambda power: f" {power:e} "],
    "views": [float, lambda views: f"{views / 1000:g}k", "{:,.0f} views".format],
    "wait": [
        lambda minutes: pd.Timedelta(minutes=minutes).to_pytimedelta(),
        lambda minutes: f"{minutes // 60:.0f}h {minutes % 60:.0f}m",
        lambda minutes: str(pd.Timedelta(minutes=minutes)),
    ],
    "day": [
        lambda day: day.date(),
        *(
            f"{{:{form}}}".format
            for form in ("%d.%m.%y", "%d%b%Y", "%m/%d/%Y", "%Y年%m月%d日", "%Y%m%d")
        ),
        lambda day: int(f"{day:%Y%m%d}"),
    ],
    "at": [
        pd.Timestamp.to_pydatetime,
        "{:%Y-%m-%d %H:%M} EST".format,
        "{:%d/%m/%Y %I:%M %p}".format,
        lambda at: at.tz_localize("Europe/Lisbon").isoformat(),
    ],
    "town": [str, str.upper, "{}\xa0".format, lambda town: unicodedata.normalize("NFD", town)],
    "tags": [list, ";".join, " | ".join, str],
}
HOLDERS = [
    pd.DataFrame,
    lambda columns: pd.DataFrame(columns, dtype=object),
    lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    pl.DataFrame,
    pa.table,
    lambda columns: pa.table(columns).to_pylist(),
]


def logical_table(random):
    days = pd.Timestamp("2018-01-01") + pd.to_timedelta(
        random.integers(1500, size=(2, N)).ravel(), "D"
    )
    table = {
        "price": (random.integers(100, 900_000, N) / 100).tolist(),
        "power": (random.integers(400, 3000, N) / 10).tolist(),
        "views": (100 * random.integers(1, 900, N)).tolist(),
        "wait": random.integers(900, size=N).tolist(),
        "day": list(days[:N]),
        "at": list(days[N:] + pd.to_timedelta(random.integers(240, 1440, N), "min")),
        "town": random.choice(TOWNS, N).tolist(),
        "tags": [TAGS[row].tolist() for row in random.random((N, 4)) < 0.5],
    }
    y = np.divide(table["price"], 2000) + np.divide(table["wait"], 200) + random.normal(size=N)
    y += [
        (at.hour > 12) + (day.day_of_week > 4)
        for at, day in zip(table["at"], table["day"], strict=True)
    ]
    y += [
        len(town) + ("wifi" in tags)
        for town, tags in zip(table["town"], table["tags"], strict=True)
    ]
    for name in "price", "day", "town":
        table[name] = [None if random.random() < 0.05 else value for value in table[name]]
    return table, y


def spelled(table, choices):
    return {
        name: [None if value is None else SPELLINGS[name][choice](value) for value in table[name]]
        for name, choice in choices.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(24))
def test_one_table_gives_one_prediction(seed):
    random = np.random.default_rng(seed)
    table, y = logical_table(random)
    typed = pd.DataFrame(spelled(table, dict.fromkeys(table, 0)))
    expected = fitted(typed, y).predict(typed)
    columns = spelled(table, {name: random.integers(len(SPELLINGS[name])) for name in table})
    model = fitted(HOLDERS[seed % len(HOLDERS)](columns), y)
    moved = {name: columns[name] for name in random.permutation(list(columns)).tolist()}
    for hold in HOLDERS:
        np.testing.assert_array_equal(model.predict(hold(moved)), expected)
        np.testing.assert_array_equal(model.predict(hold(moved)[:1]), expected[:1])
    np.testing.assert_array_equal(model.predict(typed), expected)
