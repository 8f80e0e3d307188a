"""One logical table gives one model, however it is held."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline

from consensio import (
    ConsensusClassifier,
    ConsensusRegressor,
    KFCBoostRegressor,
    KFCRegressor,
    TableWarning,
)
from tests.fitting import encode

pytestmark = pytest.mark.filterwarnings("error::consensio.TableWarning")
N = 240


def table(seed):
    random = np.random.default_rng(seed)
    words = np.array(["good", "bad", "quite", "very", "thing", "the", "and", "was", "it"])
    frame = pd.DataFrame(
        {
            "size": np.where(random.random(N) < 0.1, np.nan, random.normal(size=N)),
            "count": pd.array([None, *random.integers(0, 9, N - 1)], dtype="Int64"),
            "flag": pd.array([*(random.random(N - 1) < 0.5), None], dtype="boolean"),
            "colour": random.choice(np.array(["red", "green", "blue", None]), N),
            "shop": [f"shop {shop}" for shop in random.integers(0, 25, N)],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, N), "D"),
            "wait": pd.to_timedelta(random.integers(0, 900, N), "s"),
            "review": [" ".join(random.choice(words, 8)) for _ in range(N)],
        }
    )
    y = frame["size"].fillna(2) + 2 * (frame.colour == "red") + 3 * (frame.day.dt.day_of_week > 4)
    return frame, y + frame.review.str.count("good") / 2 + frame.shop.str.endswith("1")


FRAME, TARGET = table(0)


def records(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def quick():
    return KFCBoostRegressor(max_iter=15, learning_rate=0.3, cv=4, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ConsensusRegressor, KFCRegressor, KFCBoostRegressor])
def test_a_model_learns_from_every_kind_of_column(kind):
    model = kind(random_state=0).fit(FRAME[:180], TARGET[:180])
    assert model.score(FRAME[180:], TARGET[180:]) > 0.8
    assert model.columns_.name == list(FRAME)
    kinds = ["number"] * 3 + ["category"] * 2 + ["date", "number", "text"]
    assert model.columns_.kind == kinds
    np.testing.assert_array_equal(model.predict(records(FRAME)), model.predict(FRAME))
    with pytest.warns(TableWarning, match="'colour'.*never saw.*'.*ish'"):
        assert np.isfinite(model.predict(FRAME.assign(colour=FRAME.colour + "ish"))).all()


HOLDERS = {
    "polars": pl.from_pandas,
    "polars categories": lambda frame: pl.from_pandas(frame).cast({pl.String: pl.Categorical}),
    "polars Int128": lambda frame: pl.from_pandas(frame).cast({"count": pl.Int128}),
    "polars decimals": lambda frame: pl.from_pandas(frame).cast({"count": pl.Decimal(9, 2)}),
    "pyarrow": pa.Table.from_pandas,
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "dicts": records,
    "dates": lambda frame: frame.assign(day=frame.day.dt.date),
    "periods": lambda frame: frame.assign(day=frame.day.dt.to_period("D")),
    "date strings": lambda frame: frame.assign(day=frame.day.dt.strftime("%Y-%m-%d")),
    "time zone": lambda frame: frame.assign(day=frame.day.dt.tz_localize("Asia/Tokyo")),
    "units": lambda frame: frame.astype({"day": "datetime64[s]", "wait": "timedelta64[ms]"}),
    "categories": lambda frame: frame.astype(
        dict.fromkeys(["colour", "shop", "flag", "review"], "category")
    ),
    "number strings": lambda frame: frame.assign(size=frame["size"].map(repr, "ignore")),
    "odd index": lambda frame: frame.set_index(np.zeros(N)),
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("holder", HOLDERS)
def test_the_holder_does_not_matter_in_fit_or_in_predict(holder, seed):
    frame, y = table(seed)
    held, plain = HOLDERS[holder](frame), quick().fit(frame, y)
    expected, other = plain.predict(frame), quick().fit(held, y)
    for model, X in (plain, held), (other, held), (other, frame):
        np.testing.assert_array_equal(model.predict(X), expected)


def test_an_object_array_is_read_like_a_frame():
    expected = quick().fit(FRAME, TARGET).predict(FRAME)
    model = quick().fit(FRAME.to_numpy(), TARGET)
    np.testing.assert_array_equal(model.predict(FRAME.to_numpy()), expected)
    assert model.columns_.name[:2] == ["x0", "x1"]


def test_each_row_is_predicted_alone_as_in_the_table():
    model, rows = quick().fit(FRAME, TARGET), records(FRAME)[::-1][:30]
    for hold in pd.DataFrame, pl.DataFrame, pa.Table.from_pylist, list:
        alone = [model.predict(hold([row]))[0] for row in rows]
        np.testing.assert_array_equal(alone, model.predict(FRAME)[::-1][:30])


def test_dicts_are_read_by_name():
    model, (row, *_) = quick().fit(FRAME, TARGET), records(FRAME)
    shuffled = dict(reversed(row.items())) | {"request": 7}
    assert model.predict([shuffled]) == model.predict(FRAME[:1])
    with pytest.raises(ValueError, match="key 'shop' is missing in row 1"):
        model.predict([row, {name: value for name, value in row.items() if name != "shop"}])
    with pytest.raises(TypeError, match="one dict"):
        model.predict(row)


def test_own_experts_get_the_frame_that_they_know():
    numbers = FRAME[["size", "count"]].astype(float).fillna(0)
    picks = make_pipeline(make_column_transformer(("passthrough", ["size"])), Ridge())
    model = ConsensusRegressor([("picks", picks)]).fit(numbers, TARGET)
    expected = model.predict(numbers)
    np.testing.assert_array_equal(model.predict(records(numbers)), expected)
    # No expert reads this column, so nothing in it is a fault.
    assert np.isfinite(model.predict_interval(numbers.assign(count=np.inf))).all()
    arrow = pa.Table.from_pandas(numbers)
    model = ConsensusRegressor([("ridge", Ridge())]).fit(arrow, TARGET)
    assert model.score(arrow, TARGET) > 0.15


def test_unlabelled_rows_may_come_in_narrower_types():
    X = pl.DataFrame({"a": np.arange(60), "b": np.arange(60) % 7 / 2})
    experts = [(name, LogisticRegression(C=C)) for name, C in (("firm", 0.01), ("free", 10))]
    model = ConsensusClassifier(experts, combiner="factor_pool", random_state=0)
    model.fit(X, np.arange(60) > 29, X_unlabeled=X.cast({"a": pl.Int8, "b": pl.Float32}))
    assert model.score(X, np.arange(60) > 29) > 0.9


def test_durations_and_times_of_day_are_seconds():
    frame = pl.DataFrame({"wait": [datetime.timedelta(minutes=2)], "at": [datetime.time(1, 0, 5)]})
    assert encode(frame).tolist() == [[120, 3605]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"size": np.inf}, "'size' contains infinity"),
        ({"size": pd.Timestamp(0)}, "'size' is read as numbers, and holds dates"),
        ({"size": pd.Timedelta(1)}, "'size' is read as numbers, and holds durations"),
        ({"wait": 5}, "'wait' is read as durations, and holds numbers"),
        ({"day": 5}, "'day' is read as dates, and holds numbers"),
        ({"size": [[1, 2]] * N}, "'size' is read as numbers, and holds lists"),
        ({"size": [{"a": 2}] * N}, "Cannot read column 'size'"),
    ],
)
def test_a_faulty_column_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        quick().fit(FRAME, TARGET).predict(FRAME.assign(**change))
