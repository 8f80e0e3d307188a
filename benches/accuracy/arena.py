"""The default model among the methods that TabArena (Erickson et al. 2025) has published.

The folder has `index.json`, with each table's `name`, `task` and `categorical` columns;
`NAME.csv.xz`, with the columns `target` and `fold`; and `published.csv`, with each `table` and
`method`'s `error` and `fit_seconds` on fold 0.
"""

import json
import time
import warnings

import numpy as np
import pandas as pd
from matplotlib import pyplot
from scipy import optimize, special
from sklearn.metrics import log_loss, roc_auc_score

import consensio
from benches.accuracy import tables
from benches.accuracy.models import estimator

ANCHOR, CATBOOST = "RF (default)", "CAT (default)"
NAMED = (
    ANCHOR,
    CATBOOST,
    "CAT (tuned + ensemble)",
    "GBM (default)",
    "AutoGluon 1.4 (best, 4h)",
    "AutoGluon 1.5 (extreme, 4h)",
    "REALMLP_GPU (tuned + ensemble)",
    "TABICLV2 (default)",
    "TA-TABPFN-3 (default)",
)
#: Above its point, each of these labels would cover another.
BELOW = ("TA-TABPFN-3 (default)", "AutoGluon 1.4 (best, 4h)", "consensio, effort=1")


def first_folds(folder, names):
    for entry in tables.select(json.loads((folder / "index.json").read_text()), names):
        levels = entry["categorical"]
        frame = pd.read_csv(folder / f"{entry['name']}.csv.xz", dtype=dict.fromkeys(levels, str))
        frame = frame.astype(dict.fromkeys(levels, "category"))
        test, y = (frame.pop("fold") == 0).to_numpy(), frame.pop("target")
        task = "regression" if entry["task"] == "regression" else "classification"
        y = y.to_numpy(float) if task == "regression" else pd.factorize(y.astype(str), True)[0]
        yield tables.Split(entry["name"], 0, task, frame[~test], frame[test], y[~test], y[test])


def measure(data, effort, seed):
    """TabArena's error (RMSE, 1 - AUC or log loss), and the processor seconds to fit."""
    model = estimator(consensio, "Consensus", data)(effort=effort, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=consensio.TableWarning):
        start = time.process_time()
        model.fit(data.X, data.y)
        seconds, predicted = time.process_time() - start, data.predict(model)
    if data.task == "regression":
        error = data.loss(predicted)
    elif predicted.shape[1] == 2:
        error = 1 - roc_auc_score(data.y_test, predicted[:, 1])
    else:
        error = log_loss(data.y_test, predicted, labels=model.classes_)
    print(
        data.name,
        effort,
        seed,
        len(data.y),
        error,
        seconds,
        model.time_,
        model.subject_,
        flush=True,
    )
    return data.name, effort, seed, len(data.y), error, seconds


def ratings(errors):
    """The Bradley-Terry maximum likelihood from (tables, methods), in Elo points."""
    values = errors.to_numpy()
    wins = (1 + np.sign(values[:, None, :] - values[:, :, None])).sum(axis=0) / 2

    def loss(strengths):
        gaps = strengths[:, None] - strengths
        upsets = wins * special.expit(-gaps)
        return -(wins * special.log_expit(gaps)).sum(), upsets.sum(axis=0) - upsets.sum(axis=1)

    found = optimize.minimize(loss, np.zeros(len(wins)), jac=True).x
    points = pd.Series(400 / np.log(10) * found, errors.columns)
    return points - points[ANCHOR] + 1000


def standings(published, runs):
    """Each of our runs is rated alone among the published methods, and its seeds are averaged."""
    sizes = runs.groupby("table").rows.first()
    errors, seconds = (
        published.pivot(index="table", columns="method", values=name).loc[sizes.index]
        for name in ("error", "fit_seconds")
    )
    rated, rows = [], {}
    for effort, own in runs.groupby("effort"):
        by_seed = own.pivot(index="table", columns="seed", values="error")
        rated += [ratings(errors.assign(ours=by_seed[seed])) for seed in by_seed]
        points = [one.ours for one in rated[-by_seed.shape[1] :]]
        name = f"consensio, effort={effort}"
        rows[name], seconds[name] = np.mean(points), own.groupby("table").seconds.mean()
        errors_over = by_seed.mean(axis=1) / errors[CATBOOST]
        print(name, np.round(points), f"worst: {errors_over.idxmax()} {errors_over.max():.3f}")
    elo = pd.concat([rated[0].drop("ours"), pd.Series(rows)])
    pace = (1000 * seconds.div(sizes, axis=0)).median()
    return pd.DataFrame({"elo": elo, "seconds": pace}).sort_values("elo", ascending=False)


def draw(table, path):
    figure, ax = pyplot.subplots(figsize=(8.5, 4.6), layout="constrained")
    ours = table.index.str.startswith("consensio")
    ax.plot(table.seconds[~ours], table.elo[~ours], ".", color="0.7", label="published methods")
    ax.plot(table.seconds[ours], table.elo[ours], "o-", color="C0", label="our own run")
    for name, row in table[ours | table.index.isin(NAMED)].iterrows():
        color = "C0" if name.startswith("consensio") else "0.15"
        ax.plot(row.seconds, row.elo, ".", color=color)
        options = {"textcoords": "offset points", "ha": "center", "fontsize": 8, "color": color}
        ax.annotate(name, (row.seconds, row.elo), (0, -12 if name in BELOW else 6), **options)
    ax.set(xscale="log", xlabel="Median seconds to fit a thousand rows", ylabel="Elo")
    ax.set_ylim(950, table.elo.max() + 50)
    ax.margins(x=0.12)
    ax.grid(alpha=0.3)
    ax.legend(loc="lower right")
    figure.savefig(path, dpi=100)


def elo(folder=None, names=None, seeds=tables.SEEDS, efforts=(1,), chart=None):
    """Elo on fold 0, and the median seconds to fit a thousand rows."""
    if folder is None:
        raise SystemExit(f"Give the arena's tables with --folder.\n\n{__doc__}")
    # Only the default is repeated over seeds, since more effort takes long and varies less.
    runs = [
        measure(data, effort, seed)
        for data in first_folds(folder, names)
        for effort in efforts
        for seed in (seeds if effort == 1 else seeds[:1])
    ]
    runs = pd.DataFrame(runs, columns=["table", "effort", "seed", "rows", "error", "seconds"])
    table = standings(pd.read_csv(folder / "published.csv"), runs)
    if chart:
        draw(table, chart)
    return table.round(1)


PARTS = (elo,)
