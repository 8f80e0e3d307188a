"""90% intervals on the regression tables: `python -m benches.accuracy.intervals [--rows 3000]`.

Width and interval score are ratios to a constant interval around the same predictions, whose
half-width is the same quantile of the same held-out errors.
"""

import argparse
from unittest import mock

import numpy as np
import pandas as pd

import consensio
from benches.accuracy import tables
from consensio._intervals import _symmetric as _intervals

COVERAGE = 0.9


def interval_score(errors, half_widths):
    return np.mean(half_widths + np.maximum(errors - half_widths, 0) / (1 - COVERAGE))


def measure(kind, data):
    # The estimator keeps no held-out errors, so they are read as they go to the tuning.
    with mock.patch.object(_intervals, "_tune", wraps=_intervals._tune) as tuning:
        model = kind(random_state=data.seed).fit(data.X, data.y)
    held_out = np.sort(model._intervals["unit"] * tuning.call_args.args[1])
    constant = held_out[int(np.ceil(COVERAGE * (len(held_out) + 1))) - 1]
    lower, upper = model.predict_interval(data.X_test, COVERAGE)
    errors, half_widths = np.abs(data.y_test - (lower + upper) / 2), (upper - lower) / 2
    return {
        "coverage": np.mean(errors <= half_widths),
        "constant's coverage": np.mean(errors <= constant),
        "width": half_widths.mean() / constant,
        "interval score": interval_score(errors, half_widths) / interval_score(errors, constant),
    }


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", default="3000", help="a cap on a table's rows, or 'all'")
parser.add_argument("--seeds", type=int, nargs="+", default=tables.SEEDS)
parser.add_argument("--models", nargs="+", default=["Consensus", "KFCBoost", "KFC"])
options = parser.parse_args()
cap = None if options.rows == "all" else int(options.rows)
for name in options.models:
    kind, results = getattr(consensio, f"{name}Regressor"), {}
    for table in tables.names("regression"):
        splits = (tables.split(table, seed, cap) for seed in options.seeds)
        results[table] = pd.DataFrame([measure(kind, data) for data in splits]).mean()
    summary = pd.DataFrame(results).T
    summary.loc["mean"] = summary.mean()
    print(f"\n{name}\n{summary.round(3).to_string()}", flush=True)
