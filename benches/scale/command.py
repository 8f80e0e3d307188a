"""`consensio predict` on a long file, beside `predict` in memory.

Usage: python -m benches.scale.command [ROWS] [Consensus|KFCBoost]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv, parquet

import consensio

_PART_ROWS = 500_000
# A child starts with its parent's peak memory on record, so a small process measures the command.
_MEASURED = """import resource, subprocess, sys
subprocess.run([sys.executable, "-m", "consensio", *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"""


def listings(n_rows):
    random = np.random.default_rng(n_rows)
    X = pd.DataFrame(random.random((n_rows, 8)).round(5)).add_prefix("x")
    X["town"], X["kind"] = (random.choice([f"t{i}" for i in range(n)], n_rows) for n in (40, 4))
    y = np.sin(3 * X.x0 * X.x1) + X.x2 + (X.kind == "t1") + random.normal(size=n_rows) / 9
    return X.assign(id=np.arange(n_rows)), y


def main(n_rows=10_000_000, name="Consensus"):
    model = getattr(consensio, f"{name}Regressor")(columns={"id": "drop"}, random_state=0)
    model.fit(*listings(2000))
    X, n_parts = listings(_PART_ROWS)[0], int(n_rows) // _PART_ROWS
    table = pa.concat_tables([pa.table(X)] * n_parts)
    with tempfile.TemporaryDirectory() as folder:
        consensio.save(model, Path(folder, "model"))
        for kind, write in ("csv", csv.write_csv), ("parquet", parquet.write_table):
            write(table, Path(folder, f"in.{kind}"))
            start = time.perf_counter()
            model.predict(X)
            middle = time.perf_counter()
            arguments = "predict", "model", f"in.{kind}", "--keep", "id", "-o", f"out.{kind}"
            peak = subprocess.check_output(
                [sys.executable, "-c", _MEASURED, *arguments], cwd=folder
            )
            seconds = time.perf_counter() - middle
            speed = n_parts * (middle - start) / seconds
            print(f"{kind}: {seconds:.0f} s, {speed:.2f} of the speed in memory, {int(peak)} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
