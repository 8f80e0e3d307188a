"""A saved model keeps the least data that it needs, and nothing that varies by run."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

from consensio import (
    ConsensusClassifier,
    ConsensusRegressor,
    KFCBoostRegressor,
    KFCKernelRegressor,
    KFCRegressor,
)
from tests.io.models import as_file, from_file

pytestmark = pytest.mark.filterwarnings("ignore::consensio.TableWarning")
random = np.random.default_rng(0)
SIZE = random.uniform(1, 9, 600).round(2)
Y = SIZE + random.normal(size=600)
DROP = {"email": "drop"}


def emails(repeats):
    return random.permutation([f"user{row // repeats}@example.org" for row in range(600)])


def boost(**options):
    return KFCBoostRegressor(max_iter=9, **options)


def picking(last):
    return make_pipeline(make_column_transformer(("passthrough", ["size"])), last)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize(
    "model",
    [
        ConsensusRegressor([("a", boost(columns={"size": "number"}))], columns=DROP),
        ConsensusRegressor([("a", boost(cv=KFold(3))), ("b", boost())], columns=DROP),
        ConsensusRegressor([("a", boost(columns=DROP))]),
        ConsensusRegressor([("a", ConsensusRegressor([("b", boost())]))], columns=DROP),
        ConsensusRegressor([("a", picking(Ridge()))], columns=DROP, combiner="mixcobra"),
        ConsensusClassifier([("a", picking(LogisticRegression()))], columns=DROP),
    ],
)
def test_a_dropped_column_is_not_stored(model, dtype):
    X = pd.DataFrame({"email": pd.Series(emails(6), dtype=dtype), "size": SIZE})
    model = clone(model).fit(X, Y > 5)
    assert b"example.org" not in pickle.dumps(model)
    assert model.feature_importances_.tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("repeats", [1, 3])
@pytest.mark.parametrize("columns", [None, {"email": "category"}])
@pytest.mark.parametrize(
    "model", [boost(), KFCRegressor(n_draws=1), KFCKernelRegressor(), ConsensusRegressor(cv=2)]
)
def test_levels_that_nothing_reads_are_not_stored(model, columns, repeats):
    X = pd.DataFrame({"email": emails(repeats), "size": SIZE})
    model = clone(model).set_params(columns=columns, random_state=0).fit(X, Y)
    assert b"example.org" not in as_file(model)


@pytest.mark.parametrize("spell", [str, "{} kg".format, lambda size: f"{int(size * 3)}.03.2021"])
def test_of_unparsable_values_only_frequent_markers_are_stored(spell):
    slips = [*emails(1)[:12], "12 example", *["refused"] * 9, None]
    content = as_file(boost().fit(pd.DataFrame({"x": [*slips, *map(spell, SIZE[23:])]}), Y))
    assert b"example." not in content and b"12 ex" not in content and b"refused" in content


FIT = """
import hashlib, consensio
from tests.io.models import SALES, SOLD, as_file
X = SALES[:300].assign(tags=[{"a", "b", f"c{n % 3}"} for n in range(300)], cost="1,5 EUR")
model = consensio.ConsensusRegressor(cv=2, random_state=0).fit(X, SOLD[:300])
print(hashlib.sha256(as_file(model)).hexdigest())
model.feature_importances_, model.predict(X.assign(shop="SHOP 1"))
print(hashlib.sha256(as_file(model)).hexdigest())
"""


@pytest.mark.slow
def test_one_seed_gives_one_file():
    def checksums(hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        command = [sys.executable, "-c", FIT]
        return subprocess.check_output(command, env=environment, text=True).split()

    found = checksums("1") + checksums("2")
    assert len(found) == 4 and len(set(found)) == 1


def test_a_file_has_no_times():
    model = KFCRegressor(n_draws=1).fit(SIZE[:, None], Y)
    assert (model.summary().seconds > 0).all()
    assert np.isnan(from_file(as_file(model)).summary().seconds).all()
