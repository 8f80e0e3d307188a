"""Our models beside their peers, on tables that defaults were and were not chosen on."""

from importlib.util import find_spec

import numpy as np
import pandas as pd
from matplotlib import pyplot

from benches.accuracy import tables
from benches.accuracy.ablation import RecordedPool
from benches.accuracy.models import OURS, PEERS, baseline, measure

#: These models take frames with strings and missing values.
RAW_MODELS = "consensus", "kfc_kernel", "kfc_boost", "catboost", "chimeraboost", "autogluon"
ENCODED_MODELS = "consensus", "kfc_boost", "kfc", "stacking", "boosting", "xgboost", "catboost"
OPTIONAL_MODELS = "chimeraboost", "autogluon"
KEYS = ["task", "table", "model"]


def choose(models, defaults, reference):
    """The models to run, which always include the peer that ratios refer to."""
    known = list(dict.fromkeys([*OURS, *defaults]))
    if not set(models or ()) <= set(known):
        raise SystemExit(f"The models of this part are {', '.join(known)}.")
    installed = [model for model in defaults if model not in OPTIONAL_MODELS or find_spec(model)]
    return list(dict.fromkeys([*(models or installed), reference]))


def measure_split(data, models, *, ablate=False):
    """A split's models run one after another, so that they meet the same load."""
    measured, variants = {}, {}
    for model in models:
        if model == "consensus" and ablate:
            pool = RecordedPool()
            measured[model], variants = measure(pool.fit_and_predict, data), pool.losses(data)
        else:
            measured[model] = measure(OURS[model], data) if model in OURS else baseline(model, data)
        print(data.name, data.seed, model, *measured[model], flush=True)
    measured |= {f"consensus, {step}": (loss, np.nan) for step, loss in variants.items()}
    return [(data.task, data.name, model, *pair) for model, pair in measured.items()]


def over_seeds(rows):
    results = pd.DataFrame(rows, columns=[*KEYS, "loss", "seconds"])
    return results.groupby(KEYS, sort=False).agg({"loss": tables.geometric_mean, "seconds": "mean"})


def with_published(results, path, size):
    """Peers' losses from the file replace ours. A time from another machine would mean nothing."""
    published = pd.read_csv(path)
    kept = (published["size"] == size) & published.model.isin(RAW_MODELS)
    kept &= published.model.isin(PEERS) & published.table.isin(results.index.unique("table"))
    return published[kept].set_index(KEYS)[["loss"]].combine_first(results)


def report(results, reference):
    """The tables of results by their titles. All means are geometric."""
    losses, seconds = results.loss.unstack(), results.seconds.unstack()
    ours, peers = ([model for model in group if model in losses] for group in (OURS, PEERS))

    def over(peer):
        return losses.div(losses[peer], axis=0)

    def by_task(ratios):
        return ratios.groupby("task").agg(tables.geometric_mean).T

    means = by_task(over(reference)).assign(
        worst=over(reference).max(),
        time=seconds.div(seconds[reference], axis=0).agg(tables.geometric_mean),
        seconds=seconds.agg(tables.geometric_mean),
    )
    sections = {
        "Test loss (RMSE or log loss)": losses[ours + peers].map("{:.5g}".format),
        f"Loss over that of {reference}": over(reference)[ours + peers],
        "Processor seconds to fit and predict": seconds[ours + peers],
        f"Means over {reference}": means,
        "Mean loss over each peer's": pd.concat({p: by_task(over(p)).loc[ours] for p in peers}),
    }
    return {title: table.round(3) for title, table in sections.items()}


def draw(means, path):
    measures = {"regression": "RMSE", "classification": "Log loss"}
    tasks = [task for task in measures if task in means]
    figure, _ = pyplot.subplots(1, len(tasks), figsize=(9, 3.8), layout="constrained")
    for task, ax in zip(tasks, figure.axes, strict=True):
        for model, row in means.dropna().iterrows():
            ax.plot(row.time, row[task], "o", color="C0" if model in OURS else "gray")
            ax.annotate(
                model, (row.time, row[task]), (0, 6), textcoords="offset points", ha="center"
            )
        ax.set(
            xscale="log", xlabel="Time over CatBoost's", title=f"{measures[task]} over CatBoost's"
        )
        ax.margins(0.15)
        ax.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def untuned(names=None, models=None, size="small", folder=None, chart=None):
    """Loss and time on raw tables that no default was chosen on."""
    models = choose(models, RAW_MODELS, "catboost")
    splits = tables.in_folder(folder, names, size) if folder else tables.untuned(names, size)
    results = over_seeds([row for data in splits for row in measure_split(data, models)])
    if folder and (folder / "baselines.csv").exists():
        results = with_published(results, folder / "baselines.csv", size)
    sections = report(results, "catboost")
    if chart:
        draw(sections["Means over catboost"], chart)
    return sections


def tuned(names=None, seeds=tables.SEEDS, models=None, rows=("3000", "all")):
    """Loss and time on the encoded tables that defaults were chosen on."""
    models, done, sections = choose(models, ENCODED_MODELS, "stacking"), {}, {}
    for cap in rows:
        results = []
        for data in tables.tuned(names, seeds, None if cap == "all" else int(cap)):
            # A small table has the same split under every cap, and is measured once.
            if (key := (data.name, data.seed, len(data.y))) not in done:
                done[key] = measure_split(data, models, ablate=True)
            results += done[key]
        for title, table in report(over_seeds(results), "stacking").items():
            sections[f"{title}, {cap} rows"] = table
    return sections


PARTS = untuned, tuned
