"""Run the speed comparison: `python -m benches.compare [family ...] [--threads 1] [--match text]`."""

import argparse
import importlib

import joblib

from benches.compare import harness

FAMILIES = ["kmeans", "cobra", "als", "solvers", "kfc"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("families", nargs="*", default=FAMILIES)
parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, joblib.cpu_count()}))
parser.add_argument("--match", default="", help="only the cases whose name contains this")
options = parser.parse_args()

for family in options.families:
    for case in importlib.import_module(f"benches.compare.{family}").cases():
        if options.match in case.work:
            for threads in options.threads:
                harness.report(case, threads, harness.measure(case, threads))
