"""Loss and time on raw tables, as ratios to CatBoost's: `python -m benches.accuracy [FOLDER]`."""

import argparse
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
from matplotlib import pyplot

from benches.accuracy import raw_tables, tables, timing
from benches.accuracy.raw_models import OURS, PEERS

MODELS = OURS | PEERS


def measure(splits, models):
    """A table's models run one after another, so that they meet the same load."""
    rows = []
    for data in splits:
        for model in models:
            if model in OURS:
                measured = timing.measure(OURS[model], data)
            else:
                # ChimeraBoost compiles its kernels on first use, which must not count.
                measured = timing.cached(
                    f"raw-{model}", PEERS[model], data, model == "chimeraboost"
                )
            rows.append((data.task, data.name, model, *measured))
            print(*rows[-1][1:], flush=True)
    return pd.DataFrame(rows, columns=["task", "table", "model", "loss", "seconds"])


def with_published(results, path, size):
    """Peers' losses from the file replace ours. A time from another machine would mean nothing."""
    published = pd.read_csv(path).query("size == @size and model in @PEERS")
    published = published[published.table.isin(results.table)]
    keys = ["task", "table", "model"]
    return published.set_index(keys)[["loss"]].combine_first(results.set_index(keys)).reset_index()


def report(results):
    """Prints the results, and returns each model's geometric means of the ratios."""
    losses, seconds = (
        results.pivot(index=["task", "table"], columns="model", values=values)
        for values in ("loss", "seconds")
    )
    ratios = losses.div(losses.catboost, axis=0)
    summary = ratios.groupby("task").agg(tables.geometric_mean).T
    summary["worst"] = ratios.max()
    summary["time"] = seconds.div(seconds.catboost, axis=0).agg(tables.geometric_mean)
    sections = {"Loss over CatBoost's": ratios, "Processor seconds": seconds, "Means": summary}
    for title, table in sections.items():
        print(f"\n{title}\n{table.round(3).to_string()}")
    return summary


def draw(summary, path):
    measures = {"regression": "RMSE", "classification": "Log loss"}
    tasks = [task for task in measures if task in summary]
    figure, _ = pyplot.subplots(1, len(tasks), figsize=(9, 3.8), layout="constrained")
    for task, ax in zip(tasks, figure.axes, strict=True):
        for model, row in summary.dropna().iterrows():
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


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", type=Path, help=raw_tables.in_folder.__doc__)
parser.add_argument("--size", choices=raw_tables.SIZES, default="small")
parser.add_argument("--tables", nargs="+", help="by default all")
parser.add_argument("--models", nargs="+", choices=MODELS, help="by default all that are installed")
parser.add_argument("--chart", help="a picture file for loss against time")
options = parser.parse_args()
models = options.models or [name for name in MODELS if name in OURS or find_spec(name)]
if options.folder is None:
    splits = raw_tables.untuned(options.tables, options.size)
else:
    splits = raw_tables.in_folder(options.folder, options.tables, options.size)
results = measure(splits, list(dict.fromkeys([*models, "catboost"])))
if options.folder is not None and (options.folder / "baselines.csv").exists():
    results = with_published(results, options.folder / "baselines.csv", options.size)
summary = report(results)
if options.chart:
    draw(summary, options.chart)
