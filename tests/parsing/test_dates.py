"""Dates as people write them, and the clocks that they are on."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from babel.dates import format_date

from consensio import TableWarning
from tests.data.spelled import encoded, note, one
from tests.fitting import encode, encoder_of

pytestmark = pytest.mark.filterwarnings("error::consensio.TableWarning")
random = np.random.default_rng(0)
DAYS = pd.Timestamp("2019-01-01") + pd.to_timedelta(random.integers(0, 900, 200), "D")
# No hour of these is skipped or repeated when a clock changes.
MOMENTS = DAYS + pd.to_timedelta(random.integers(240, 1440, 200), "min")
MONTHS = pd.date_range("1963-01-01", periods=200, freq="MS")
QUARTERS = pd.date_range("1971-01-01", periods=100, freq="QS")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dates", "form"),
    [
        *(
            (DAYS, form)
            for form in (
                *("%d.%m.%y", "%d-%m-%y", "%y/%m/%d", "%d%b%Y", "%d%b%y", "%Y%m%d", "%d. %m. %Y"),
                *("%Y年%m月%d日", "%Y년 %m월 %d일", "%A, %B %dth, %Y", "%Y-%b-%d", "%Y-%m-%d CET"),
            )
        ),
        *((MONTHS, form) for form in ("%b-%y", "%B '%y", "%Y/%m", "%YM%m", "%Y年%m月", "%m-%Y")),
        *(
            (MOMENTS, form)
            for form in (
                *("%Y-%m-%d %H:%M:%S EST", "%m/%d/%Y %I:%M %p PDT", "%a %b %d %H:%M:%S CET %Y"),
                *("%d%b%Y:%H:%M:%S", "%d/%b/%Y:%H:%M:%S +0200", "%Y%m%d%H%M%S", "%H:%M %d.%m.%Y"),
                *("%B %d, %Y at %I:%M%p", "%a %b %d %Y %H:%M:%S GMT-0500 (Eastern Standard Time)"),
                *("%Y年%m月%d日 %H時%M分", "%Y-%m-%d %H:%M Europe/Paris", "%Y-%m-%d %H:%M:%S UTC"),
            )
        ),
    ],
)
def test_dates_in_any_spelling(dates, form):
    texts = [date.strftime(form) for date in dates]
    encoder, expected = encoder_of(one(texts)), encoded(dates)
    for batch in texts, dates, dates.astype(str):
        np.testing.assert_array_equal(encoder.transform(one(batch)), expected)
    np.testing.assert_array_equal(encoder.transform([{"x": texts[0]}]), expected[:1])


@pytest.mark.parametrize("form", ["{y} Q{q}", "{y}Q{q}", "Q{q} {y}", "{y}-q{q}", "{q}Q{short:02}"])
def test_quarters(form):
    texts = [form.format(y=day.year, q=day.quarter, short=day.year % 100) for day in QUARTERS]
    np.testing.assert_array_equal(encoded(texts), encoded(QUARTERS))


@pytest.mark.parametrize("language", ["de", "fr", "es", "pt", "pl", "ru", "nl"])
@pytest.mark.parametrize("form", ["long", "d MMM y"])
def test_month_names_in_other_languages(language, form):
    texts = [format_date(day, form, language) for day in DAYS]
    np.testing.assert_array_equal(encoded(texts), encoded(DAYS))


def test_one_column_may_mix_paddings_separators_and_years():
    forms = ["{d:02}/{m:02}/{y}", "{d}/{m}/{s}", "{d}-{m}-{y}", "{y}-{m:02}-{d:02}", "{d} {b} {y}"]
    texts = [
        forms[row % 5].format(d=day.day, m=day.month, y=day.year, s=day.year % 100, b=f"{day:%b}")
        for row, day in enumerate(DAYS)
    ]
    np.testing.assert_array_equal(encoded(texts), encoded(DAYS))


@pytest.mark.parametrize("dtype", ["int64", "float64", "Int32", "category", object])
def test_integers_are_dates_where_every_one_is(dtype):
    digits = pd.DataFrame({"x": DAYS.strftime("%Y%m%d").astype(int)})
    np.testing.assert_array_equal(encode(digits.astype(dtype)), encoded(DAYS))
    digits.loc[7, "x"] = 20191345
    assert encoder_of(digits).kinds == ["number"]


@pytest.mark.parametrize(
    ("first", "last"), [(1950, 1999), (1935, 1965), (1940, 2015), (1995, 2020)]
)
@pytest.mark.parametrize("asked", [None, {"x": "%m/%d/%y"}])
def test_the_century_keeps_the_column_together_and_in_the_past(first, last, asked):
    births = pd.to_datetime([f"{year}-06-25" for year in range(first, last + 1)])
    encoder = encoder_of(one(births.strftime("%m/%d/%y")), asked)
    for rows in slice(None), slice(1), slice(-1, None):
        found = encoder.transform(one(births[rows].strftime("%m/%d/%y")))
        np.testing.assert_array_equal(found, encoded(births)[rows])


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%y", "%m-%d-%Y"])
@pytest.mark.parametrize(("day", "n_months"), [(1, 12), (1, 40), (5, 40)])
def test_a_field_that_never_changes_is_the_day(form, day, n_months):
    dates = pd.date_range("2022-01-01", periods=n_months, freq="MS") + pd.Timedelta(days=day - 1)
    np.testing.assert_array_equal(encoded(dates.strftime(form)), encoded(dates))


def test_the_note_has_a_format_that_columns_takes():
    texts = DAYS.strftime("%d.%m.%y")
    assert "%d.%m.%y" in note(texts) and "two-digit years" in note(texts)
    np.testing.assert_array_equal(encoded(texts, columns={"x": "%d.%m.%y"}), encoded(DAYS))


def test_a_later_date_in_another_order_is_not_guessed():
    encoder = encoder_of(one(DAYS.strftime("%d/%m/%Y")))
    with pytest.warns(TableWarning, match="unreadable.*'03/24/2019'"):
        encoder.transform(one(["03/24/2019"]))


def typed(moments):
    return pd.DataFrame({"x": moments})


ZONED = {
    "pandas": typed,
    "polars": lambda moments: pl.from_pandas(typed(moments)),
    "arrow": lambda moments: pa.Table.from_pandas(typed(moments)),
    "objects": one,
    "dicts": lambda moments: [{"x": moment} for moment in moments.to_pydatetime()],
    "strings": lambda moments: one(moment.isoformat() for moment in moments),
}


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "Europe/London"])
@pytest.mark.parametrize("hold", ZONED.values(), ids=ZONED)
def test_calendar_features_follow_the_local_clock(hold, zone):
    local, expected = MOMENTS.tz_localize(zone), encoded(MOMENTS)
    with_zone, without = encoder_of(hold(local)), encoder_of(typed(MOMENTS))
    for encoder in with_zone, without:
        for batch in hold(local), typed(MOMENTS):
            np.testing.assert_array_equal(encoder.transform(batch), expected)
    # A database or a JSON file gives the same instants in UTC.
    np.testing.assert_array_equal(with_zone.transform(hold(local.tz_convert("UTC"))), expected)


@pytest.mark.parametrize("spell", [pd.Timestamp.isoformat, pd.Timestamp.to_pydatetime])
def test_each_of_several_offsets_is_its_own_clock(spell):
    zones = ["Asia/Tokyo", "Europe/Berlin", "America/Denver", "UTC"]
    rows = [moment.tz_convert(zone) for moment in MOMENTS.tz_localize("UTC") for zone in zones]
    clocks = [moment.tz_localize(None) for moment in rows]
    np.testing.assert_array_equal(encoded(map(spell, rows)), encoded(clocks))


GERMAN = """
import locale, pandas
from tests.fitting import encode, encoder_of
locale.setlocale(locale.LC_ALL, "de_DE.UTF-8")
X = pandas.DataFrame({"x": ["Tue 04 May 2021 01:30 PM", "Fri 03 December 2021 12:10 AM"]})
for asked in None, {"x": "%a %d %b %Y %I:%M %p"}:
    print(encode(X, asked)[:, 1:].round(2).tolist())
"""


@pytest.mark.slow
def test_the_locale_does_not_matter(tmp_path, monkeypatch):
    command = ["localedef", "-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8"]
    try:
        subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("this system cannot build a German locale")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    run = subprocess.run([sys.executable, "-c", GERMAN], capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == ["[[123.0, 1.0, 13.5], [336.0, 4.0, 0.17]]"] * 2
