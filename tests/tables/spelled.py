"""What the tests of spellings share."""

import pandas as pd
from consensio._table import TableEncoder

from consensio import KFCBoostRegressor


def one(values):
    return pd.DataFrame({"x": pd.Series(list(values), dtype=object)})


def encoded(values, **options):
    return TableEncoder(**options).fit_transform(one(values))


def note(values, **options):
    return TableEncoder(**options).fit(one(values)).columns_.note[0]


def fitted(X, y, **options):
    return KFCBoostRegressor(max_iter=60, learning_rate=0.3, random_state=0, **options).fit(X, y)
