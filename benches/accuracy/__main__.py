"""Run a study of accuracy, or parts of it: `python -m benches.accuracy [STUDY [PART ...]]`."""

import argparse
import importlib
import inspect
from pathlib import Path

from threadpoolctl import threadpool_limits

from benches.accuracy import tables

STUDIES = (
    "compare",
    "arena",
    "clusters",
    "cobra",
    "decisions",
    "distillation",
    "factorization",
    "kfc",
    "losses",
    "regional",
    "shifted",
)

parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
parser.add_argument("study", nargs="?", choices=STUDIES, default="compare")
parser.add_argument("parts", nargs="*", default=[], help="by default all of the study's")
parser.add_argument("--tables", dest="names", nargs="+", help="by default all")
parser.add_argument("--seeds", type=int, nargs="+", help="by default 0 1 2")
group = parser.add_argument_group("compare")
group.add_argument("--models", nargs="+", help="by default all that are installed")
group = parser.add_argument_group("arena")
group.add_argument("--efforts", type=int, nargs="+", help="by default 1")
group = parser.add_argument_group("compare untuned")
group.add_argument("--size", choices=tables.SIZES, help="by default small")
group = parser.add_argument_group("compare untuned, and arena")
group.add_argument("--folder", type=Path, help=f"For compare: {tables.in_folder.__doc__}")
group.add_argument("--chart", help="a picture file for loss against time")
group = parser.add_argument_group("compare tuned")
group.add_argument("--rows", nargs="+", help="caps on a table's rows, by default 3000 all")
group = parser.add_argument_group("factorization")
group.add_argument("--neural", action="store_true", help="add NeuralCFEnsemble")
group.add_argument("--variants", action="store_true", help="add other settings of CFEnsemble")
options = vars(parser.parse_args())

study = importlib.import_module(f"benches.accuracy.{options.pop('study')}")
parts = {part.__name__: part for part in study.PARTS}
chosen = options.pop("parts") or list(parts)
if not set(chosen) <= set(parts):
    parser.error(f"the parts of this study are: {', '.join(parts)}")
for name in chosen:
    if not set(options) <= set(inspect.signature(parts[name]).parameters):
        parser.error(f"{name} does not take all of these options. Name parts: {', '.join(parts)}")

with threadpool_limits(1):
    for name in chosen:
        print(f"\n{inspect.getdoc(parts[name])}", flush=True)
        result = parts[name](**options)
        for title, table in result.items() if isinstance(result, dict) else [("", result)]:
            print(f"\n{title}\n{table.to_string()}", flush=True)
