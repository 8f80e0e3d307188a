"""What the tests of spellings share."""

import pandas as pd

from consensio import KFCBoostRegressor
from tests.fitting import encode, encoder_of


def one(values):
    return pd.DataFrame({"x": pd.Series(list(values), dtype=object)})


def encoded(values, **options):
    return encode(one(values), **options)


def note(values, **options):
    return encoder_of(one(values), **options).notes[0]


def fitted(X, y, **options):
    return KFCBoostRegressor(max_iter=60, learning_rate=0.3, random_state=0, **options).fit(X, y)
