"""Time and memory at a usual size and at ten times it: `python -m benches.growth`."""

import pickle
import time
from functools import partial

import numpy as np
from scipy.special import expit
from sklearn.datasets import make_friedman1
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import consensio
from benches.compare.harness import with_peak_memory
from benches.simulated import simulated_experts
from consensio import combiners


def table(n_rows):
    return make_friedman1(n_rows, noise=1.0, random_state=0)


def labelled_table(n_rows):
    X, y = table(n_rows)
    return X, y > np.median(y)


def values(n_rows):
    return simulated_experts(n_rows, 10, seed=0)


def chances(n_rows):
    predictions, y = values(n_rows)
    return expit(2 * predictions), y > 0


def distilled():
    return consensio.DistilledClassifier(
        FrozenEstimator(LogisticRegression().fit(*labelled_table(500)))
    )


#: A model, its data, and its usual number of rows. Data has ten columns.
JOBS = [
    (partial(consensio.BregmanKMeans, 16, max_iter=50), table, 100_000),
    (consensio.DomainScaler, table, 100_000),
    (partial(consensio.WeightedALS, 5), table, 100_000),
    (consensio.KFCRegressor, table, 10_000),
    (consensio.KFCClassifier, labelled_table, 10_000),
    (consensio.KFCBoostRegressor, table, 10_000),
    (consensio.KFCBoostClassifier, labelled_table, 10_000),
    (consensio.KFCKernelRegressor, table, 100_000),
    (consensio.KFCKernelClassifier, labelled_table, 10_000),
    (consensio.ConsensusRegressor, table, 10_000),
    (consensio.ConsensusClassifier, labelled_table, 10_000),
    (distilled, labelled_table, 10_000),
    *((kind, values, 10_000) for kind in (combiners.Mean, combiners.WeightedMean, combiners.Ewa)),
    *((kind, values, 10_000) for kind in (combiners.Stacking, combiners.AnchoredStack)),
    *(
        (kind, values, 10_000)
        for kind in (combiners.Cobra, combiners.MixCobra, combiners.LocalStack)
    ),
    *(
        (kind, chances, 10_000)
        for kind in (combiners.LogPool, combiners.CFEnsemble, combiners.FactorPool)
    ),
]


def measure(model, X, y):
    keywords = {"inputs": X[:, :3]} if isinstance(model, combiners.MixCobra) else {}
    start = time.process_time()
    _, megabytes = with_peak_memory(lambda: model.fit(X, y, **keywords))
    return (
        f"{time.process_time() - start:.2f}",
        f"{megabytes:.0f}",
        f"{len(pickle.dumps(model)) / 1e6:.1f}",
    )


if __name__ == "__main__":
    print("| Estimator | Rows | Seconds to fit | MB to fit | MB saved |\n|---|---|---|---|---|")
    with threadpool_limits(1):
        for new, data, n_rows in JOBS:
            usual, tenfold = (measure(new(), *data(n)) for n in (n_rows, 10 * n_rows))
            cells = " | ".join(f"{a} → {b}" for a, b in zip(usual, tenfold, strict=True))
            print(
                f"| `{type(new()).__name__}` | {n_rows:,} → {10 * n_rows:,} | {cells} |", flush=True
            )
