"""The shortcut for a few rows gives the bits of the path for columns."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

from consensio import ConsensusRegressor, KFCBoostRegressor, TableWarning
from tests.io.models import SALES, SOLD

random = np.random.default_rng(0)
TABLE = SALES.drop(columns="review").assign(
    gappy=np.where(random.random(900) < 0.2, np.nan, random.normal(size=900)).astype("f4"),
    zip=random.choice(["01", "02", "007", None], 900),
    code=random.integers(3, size=900) + 2**60,
    flag=random.random(900) < 0.5,
)
KINDS = {"zip": "category", "code": "category"}


@pytest.fixture(scope="module")
def model():
    return KFCBoostRegressor(max_iter=5, columns=KINDS, random_state=0).fit(TABLE, SOLD)


@pytest.mark.parametrize("form", [lambda X: X, pl.from_pandas, lambda X: X.to_dict("records")])
def test_ordinary_rows_take_it(model, form):
    encoder = model._model.encoder
    assert np.ptp(encoder.sources, axis=1).any()
    assert (
        encoder.encode_few_rows(form(TABLE[:16])).tobytes()
        == encoder.transform(TABLE)[:16].tobytes()
    )


@pytest.mark.filterwarnings("ignore::consensio.TableWarning")
@pytest.mark.parametrize(
    "value",
    [
        None,
        np.nan,
        "",
        " ",
        "new",
        "SHOP 1 ",
        "NULL",
        "1.5",
        1,
        7,
        True,
        2.0,
        0.1,
        np.float32(0.1),
        10**30,
    ],
)
def test_an_odd_value_is_read_as_in_a_batch(model, value):
    for name in TABLE:
        row = TABLE[:1].to_dict("records")[0] | {name: value}
        alone, batch = (model._model.encoder.transform([row] * count)[0] for count in (1, 17))
        assert alone.tobytes() == batch.tobytes(), name


def test_one_row_still_gets_its_errors_and_warnings(model):
    with pytest.raises(ValueError, match="'price' contains infinity"):
        model.predict(TABLE[:1].assign(price=np.inf))
    with pytest.raises(ValueError, match="now missing:\n- price"):
        model.predict(TABLE[:1].drop(columns="price"))
    with pytest.raises(ValueError, match="'price' is missing"):
        model.predict(TABLE[:1].drop(columns="price").to_dict("records"))
    with pytest.warns(TableWarning, match="unreadable"):
        model.predict(TABLE[:1].assign(price="dear"))


@pytest.mark.slow
def test_many_threads_may_predict_at_once():
    model = ConsensusRegressor(cv=2, columns=KINDS, random_state=0).fit(TABLE[:200], SOLD[:200])
    rows = TABLE[200:264].to_dict("records")
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda row: model.predict([row])[0], rows))
    np.testing.assert_array_equal(found, model.predict(rows))
