"""Time and memory as the input grows tenfold: `python -m benches.scale.growth [part ...]`."""

import argparse
import pickle
import time
from functools import partial

from scipy.special import expit
from sklearn.datasets import make_friedman1
from threadpoolctl import threadpool_limits

import consensio
from benches.simulated import simulated_experts
from benches.speed.harness import with_peak_memory
from consensio import combiners

FAMILIES = "Consensus", "KFCBoost", "KFCKernel", "KFC"


def table(n_rows, n_columns=10, n_classes=0):
    """Friedman's first function. Classes are its quantile bins."""
    X, y = make_friedman1(n_rows, n_columns, noise=1.0, random_state=0)
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y


def values(n_rows):
    return simulated_experts(n_rows, 10, seed=0)


def probabilities(n_rows):
    predictions, y = values(n_rows)
    return expit(2 * predictions), y > 0


def cost(model, X, y, clock=time.process_time):
    """Seconds to fit, the peak of memory beyond the input, and the size of the pickle."""
    keywords = {"inputs": X[:, :3]} if isinstance(model, combiners.MixCobra) else {}
    start = clock()
    _, megabytes = with_peak_memory(lambda: model.fit(X, y, **keywords))
    seconds = clock() - start
    return f"{seconds:.1f} s, {megabytes:.0f} MB, {len(pickle.dumps(model)) / 1e6:.1f} MB"


def print_row(*entries):
    print("|", " | ".join(entries), "|", flush=True)


def print_header(*entries):
    print()
    print_row(*entries)
    print_row(*["---"] * len(entries))


def table_costs(shape, clock=time.process_time):
    X, y = table(**shape)
    task = "Classifier" if "n_classes" in shape else "Regressor"
    kinds = (getattr(consensio, family + task) for family in FAMILIES)
    return [cost(kind(random_state=0), X, y, clock) for kind in kinds]


def table_models():
    print_header("Table", *FAMILIES)
    with threadpool_limits(1):
        for name, change in {
            "10,000 x 10": {},
            "100,000 rows": {"n_rows": 100_000},
            "100 columns": {"n_columns": 100},
            "3 classes": {"n_classes": 3},
            "30 classes": {"n_classes": 30},
        }.items():
            print_row(name, *table_costs({"n_rows": 10_000} | change))


def million():
    """These fits use every core, and are timed by the wall clock."""
    print_header("Table", *FAMILIES)
    print_row("1,000,000 rows", *table_costs({"n_rows": 1_000_000}, time.perf_counter))


def others():
    jobs = [
        (partial(consensio.BregmanKMeans, 16, max_iter=50), table),
        (partial(consensio.WeightedALS, 5), table),
        *((kind, values) for kind in (combiners.Cobra, combiners.MixCobra, combiners.LocalStack)),
        *((kind, probabilities) for kind in (combiners.CFEnsemble, combiners.FactorPool)),
    ]
    print_header("Estimator", "100,000 rows", "1,000,000 rows")
    with threadpool_limits(1):
        for new, data in jobs:
            costs = (cost(new(), *data(n_rows)) for n_rows in (100_000, 1_000_000))
            print_row(f"`{type(new()).__name__}`", *costs)


PARTS = {part.__name__: part for part in (table_models, million, others)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    for part in parser.parse_args().parts:
        PARTS[part]()
