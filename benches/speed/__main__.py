"""Run the speed comparison: `python -m benches.speed [family ...] [--match text]`."""

import argparse
import importlib

import joblib

from benches.speed import harness, report

FAMILIES = ["kmeans", "cobra", "als", "solvers", "kfc", "kernel_cells", "serving"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("families", nargs="*", default=FAMILIES)
parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, joblib.cpu_count()}))
parser.add_argument("--match", default="", help="only the cases whose name contains this")
parser.add_argument("--chart", help="a picture file to draw the leads in")
options = parser.parse_args()

rows = []
for family in options.families:
    for case in importlib.import_module(f"benches.speed.{family}").cases():
        if options.match in case.work:
            by_threads = harness.measure(case, options.threads)
            for threads, results in by_threads.items():
                report.print_contenders(case, threads, results)
            rows.append(report.summarise(case, by_threads))
if not rows:
    parser.error(f"no case's name contains {options.match!r}")
report.print_table(rows)
if options.chart:
    report.draw_chart(rows, options.chart)
