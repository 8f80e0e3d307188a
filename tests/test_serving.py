"""The example service, called over loopback."""

import threading

import numpy as np
import pytest

from examples import serve
from tests.io.models import SALES, SOLD

TABLE = SALES[["shop", "item", "price"]][:150]
ROW = {"price": None, "item": "item 3", "shop": "a new shop"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("service") / "model.safetensors"
    serve.train(TABLE, 10 * TABLE.price + SOLD[:150] / 10, path)
    with serve.make_server(path) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
def test_it_gives_a_prediction_an_interval_and_reasons(server):
    rows = [ROW | {"price": 8.0}, ROW]
    status, replies = serve.ask(server, rows)
    assert status == 200
    np.testing.assert_array_equal([r["prediction"] for r in replies], server.model.predict(rows))
    for reply in replies:
        assert reply["interval"][0] < reply["prediction"] < reply["interval"][1]
        total = reply["baseline"] + sum(reply["reasons"].values())
        assert total == pytest.approx(reply["prediction"])
    assert replies[0]["prediction"] == pytest.approx(80, abs=3)
    assert next(iter(replies[0]["reasons"])) == "price"


@pytest.mark.parametrize(
    ("rows", "fault"),
    [
        ([{"shop": "shop 1", "item": "item 1"}], "'price' is missing"),
        ([ROW | {"price": [1]}], "Column 'price'"),
        (ROW, "JSON list"),
        ([ROW] * 101, "at most 100"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(server, rows, fault):
    status, reply = serve.ask(server, rows)
    assert status == 400
    assert fault in reply["error"]
