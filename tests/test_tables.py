"""Raw tables, as the default estimators read them."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from consensio import ConsensusRegressor, KFCBoostRegressor, KFCRegressor
from consensio._table import TableEncoder

N = 240
random = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": np.where(random.random(N) < 0.1, np.nan, random.normal(size=N)),
        "count": pd.array([None, *random.integers(0, 9, N - 1)], dtype="Int64"),
        "flag": pd.array([*(random.random(N - 1) < 0.5), None], dtype="boolean"),
        "colour": random.choice(np.array(["red", "green", "blue", None]), N),
        "grade": pd.Categorical(random.choice(list("xyz"), N), list("zyxw")),
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, N), "D"),
        "id": [f"customer {row}" for row in range(N)],
    }
)
TARGET = FRAME["size"].fillna(2) + 2 * (FRAME.colour == "red") + 3 * (FRAME.day.dt.dayofweek > 4)


@pytest.mark.parametrize("kind", [ConsensusRegressor, KFCRegressor, KFCBoostRegressor])
def test_a_model_learns_from_every_kind_of_column(kind):
    model = kind(random_state=0).fit(FRAME[:180], TARGET[:180])
    assert model.score(FRAME[180:], TARGET[180:]) > 0.85
    np.testing.assert_array_equal(model.predict(pl.from_pandas(FRAME)), model.predict(FRAME))
    assert np.isfinite(model.predict(FRAME.assign(colour="unseen", size=np.nan))).all()


HOLDERS = {
    "polars": pl.from_pandas,
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "array": lambda frame: frame.to_numpy(),
    "dates": lambda frame: frame.assign(day=frame.day.dt.date),
    "time zone": lambda frame: frame.assign(day=frame.day.dt.tz_localize("UTC")),
    "categories": lambda frame: frame.astype({"colour": "category", "id": "category"}),
    "odd index": lambda frame: frame.set_index(np.zeros(N)),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_the_holder_does_not_matter(holder):
    encoded = TableEncoder().fit_transform(HOLDERS[holder](FRAME))
    np.testing.assert_array_equal(encoded, TableEncoder().fit_transform(FRAME))


def test_each_row_encodes_alone_as_in_the_table():
    encoder = TableEncoder().fit(FRAME)
    records = FRAME.astype(object).where(FRAME.notna(), None).to_dict("records")
    for library in (pd, pl):
        alone = [encoder.transform(library.DataFrame([row]))[0] for row in records[::-1][:30]]
        np.testing.assert_array_equal(alone, encoder.transform(FRAME)[::-1][:30])


def test_an_identifier_does_not_explode_the_width():
    ids = pd.DataFrame({"once": np.arange(9000), "thrice": np.arange(9000) // 3}).astype(str)
    assert TableEncoder().fit_transform(ids).shape[1] <= 33


def test_a_hundred_well_filled_categories_are_all_learned():
    codes = random.integers(0, 100, 1200)
    frame, y = pd.DataFrame({"town": codes.astype(str)}), random.normal(size=100)[codes]
    assert KFCRegressor(n_draws=1).fit(frame[:1000], y[:1000]).score(frame[1000:], y[1000:]) > 0.9


def test_durations_and_times_of_day_are_seconds():
    frame = pl.DataFrame({"wait": [datetime.timedelta(minutes=2)], "at": [datetime.time(1, 0, 5)]})
    assert TableEncoder().fit_transform(frame).tolist() == [[120, 3605]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": np.inf}, "'size' contains infinity"),
        ({"size": "large"}, "'size' held numbers in fit and now holds text"),
        ({"size": [[1, 2]] * N}, "Cannot read column 'size'"),
        ({"extra": 1}, "extra"),
    ],
)
def test_a_faulty_column_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        TableEncoder().fit(FRAME).transform(FRAME.assign(**change))
