"""The 15 tables that defaults are chosen on: `python -m benches.accuracy.suite [--rows 3000]`."""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import consensio
from benches.accuracy import ingredients, peers, tables, timing

ALONE = {
    "KFCBoost": (consensio.KFCBoostRegressor, consensio.KFCBoostClassifier),
    "KFC": (consensio.KFCRegressor, consensio.KFCClassifier),
}


def fit_alone(kinds, data):
    kind = kinds[data.task == "classification"]
    return data.predict(kind(random_state=data.seed).fit(data.X, data.y))


def measure_split(data):
    """Each method's test loss and processor seconds."""
    pool = ingredients.RecordedPool()
    measured = {"Consensus": timing.measure(pool.fit_and_predict, data)}
    measured |= {name: timing.measure(partial(fit_alone, k), data) for name, k in ALONE.items()}
    measured |= {peer: peers.baseline(peer, data) for peer in peers.PEERS}
    return measured | {step: (loss, np.nan) for step, loss in pool.losses(data).items()}


def measure_all(max_rows, done):
    """A row for each table, seed and method. `done` holds the splits that two sizes share."""
    rows = []
    for name in tables.names():
        for seed in tables.SEEDS:
            data = tables.split(name, seed, max_rows)
            if (key := (name, seed, len(data.y))) not in done:
                done[key] = measure_split(data)
            rows += [(data.task, name, method, *pair) for method, pair in done[key].items()]
    return pd.DataFrame(rows, columns=["task", "table", "method", "loss", "seconds"])


def report(results):
    by_table = partial(results.pivot_table, index=["task", "table"], columns="method", sort=False)
    losses = by_table(values="loss", aggfunc=tables.geometric_mean)
    seconds = by_table(values="seconds")
    ours, rivals = ["Consensus", *ALONE], list(peers.PEERS)

    def ratios(method, peer):
        return (losses[method] / losses[peer]).groupby("task").agg(tables.geometric_mean)

    sections = {
        "Test loss (RMSE or log loss)": losses[ours + rivals].map("{:.5g}".format),
        "Loss over stacking's": losses[ours + rivals].div(losses["stacking"], axis=0),
        "Processor seconds to fit and predict": seconds[ours + rivals],
        "Geometric mean of the loss ratios": pd.DataFrame(
            {(method, peer): ratios(method, peer) for method in ours for peer in rivals}
        ).T,
        "Geometric mean of the seconds": seconds[ours + rivals].agg(tables.geometric_mean),
        "Variants of Consensus: loss over stacking's": pd.DataFrame(
            {step: ratios(step, "stacking") for step in ingredients.STEPS}
        ).T,
    }
    for title, table in sections.items():
        print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rows", nargs="+", default=["3000", "all"], help="caps on a table's rows")
splits = {}
for cap in parser.parse_args().rows:
    print(f"\n=== Rows: {cap} ===")
    report(measure_all(None if cap == "all" else int(cap), splits))
