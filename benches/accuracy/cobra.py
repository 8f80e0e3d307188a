"""The COBRA family."""

import multiprocessing
import re
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model, neighbors, tree
from sklearn.model_selection import ShuffleSplit
from threadpoolctl import threadpool_limits

from benches.accuracy import ablation, tables
from benches.simulated import simulated_experts
from consensio import ConsensusRegressor
from consensio.combiners import Cobra, Ewa, LocalStack, MixCobra


def mse(predicted, y):
    return np.mean((predicted - y) ** 2)


def published(n_runs=20):
    """Test MSE on model 1 of Biau, Fischer, Guedj and Malley (2016)."""
    experts = [
        ("lasso", linear_model.LassoCV()),
        ("ridge", linear_model.RidgeCV(np.logspace(-2, 4, 13))),
        ("neighbors", neighbors.KNeighborsRegressor()),
        ("tree", tree.DecisionTreeRegressor(min_samples_leaf=5)),
        ("forest", ensemble.RandomForestRegressor(max_features=1 / 3, min_samples_leaf=5)),
    ]
    classical = Cobra(kernel="cobra", distance="agreement")
    half = ShuffleSplit(1, test_size=0.5)
    runs = []
    for seed in range(n_runs):
        X = np.random.default_rng(seed).uniform(-1, 1, (800, 50))
        y = X[:, 0] ** 2 + np.exp(-(X[:, 1] ** 2))
        model = ConsensusRegressor(experts, combiner=classical, cv=half, refit=False)
        model.set_params(random_state=seed).fit(X[:640], y[:640])
        rows, queries = model.held_out_rows_, model.transform(X[640:])
        smooth = Cobra().fit(model.transform(X[rows]), y[rows])
        answers = dict(zip(model.expert_names_, queries.T, strict=True))
        answers |= {"classical COBRA": model.predict(X[640:]), "Cobra()": smooth.predict(queries)}
        runs.append({name: mse(predicted, y[640:]) for name, predicted in answers.items()})
    return pd.DataFrame(runs).agg(["mean", "std"]).T.round(4)


def oracle():
    """The largest difference from kfc-procedure's predictions, at a fixed bandwidth."""
    from kfc_procedure.cobra.gradientcobra import GradientCOBRA

    (reference, y), (queries, _) = (simulated_experts(300, 5, seed=seed) for seed in (0, 1))
    unscaled = (np.abs(y).max() + 1e-12) * reference.shape[1]
    kernels = [
        "rbf",
        "exponential",
        "cauchy",
        "reverse_cosh",
        "epanechnikov",
        "biweight",
        "triweight",
        "cobra",
    ]
    differences = pd.DataFrame()
    for distance in ("euclidean", "manhattan", "minkowski", "cosine"):
        for kernel in kernels:
            options = {"kernel": kernel, "distance": distance}
            theirs = GradientCOBRA(bandwidth_list=[0.3], norm_constant=unscaled, **options)
            theirs.fit(reference, y, as_predictions=True)
            ours = Cobra(bandwidth=0.3, scale=None, **options).fit(reference, y)
            errors = np.abs(ours.predict(queries) - theirs.predict(queries))
            differences.loc[kernel, distance] = errors.max()
    return differences.map("{:.0e}".format)


def fit_simulated(model, n_rows):
    predictions, y = simulated_experts(n_rows, 5, seed=0)
    queries, truth = simulated_experts(20_000, 5, seed=1)
    with threadpool_limits(1):
        start = time.process_time()
        model.fit(predictions, y)
        fitted = time.process_time()
        error = np.sqrt(mse(model.predict(queries), truth))
    # Linux's own counter, since that of `resource` is inherited from the parent.
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return {
        "fit, s": round(fitted - start, 2),
        "predict, us a row": round((time.process_time() - fitted) / len(truth) * 1e6, 1),
        "peak, MB": int(peak) // 1024,
        "RMSE": round(error, 5),
    }


def in_fresh_processes(jobs):
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        results = pool.starmap(fit_simulated, jobs, chunksize=1)
    return pd.DataFrame(results, pd.MultiIndex.from_tuples([(repr(m), n) for m, n in jobs]))


def clusters():
    """What the number of clusters buys at 100,000 rows. The peak is the whole process's."""
    sizes = (256, 1024, 4096, 16_384, None)
    return in_fresh_processes([(Cobra(max_reference=size), 100_000) for size in sizes])


def unrelated():
    """RMSE in the worst case for clusters: each of five experts sees its own part of y."""
    random = np.random.default_rng(0)
    predictions = random.normal(size=(120_000, 5))
    y = predictions.sum(axis=1) / 2 + random.normal(0, 0.3, len(predictions))
    errors = {}
    for model in (Cobra(max_reference=size) for size in (4096, 16_384, None)):
        model.fit(predictions[:100_000], y[:100_000])
        errors[repr(model)] = np.sqrt(mse(model.predict(predictions[100_000:]), y[100_000:]))
    return pd.Series(errors).round(4)


def real_ratios(data):
    pool = ablation.RecordedPool()
    pool.fit_and_predict(data)
    plain = pool.loss(data, ablation.constrained_stack(data.task))
    kinds = Ewa, Cobra, MixCobra, LocalStack
    return {kind.__name__: pool.loss(data, kind()) / plain for kind in kinds}


def real(names=None, seeds=tables.SEEDS):
    """Test loss over that of the plain stack, with the default experts, at 3,000 rows."""
    splits = list(tables.tuned(names, seeds))
    ratios = pd.DataFrame(
        map(real_ratios, splits), [[s.task for s in splits], [s.name for s in splits]]
    )
    by_table = ratios.groupby(level=[0, 1], sort=False).agg(tables.geometric_mean)
    means = by_table.groupby(level=0, sort=False).agg(tables.geometric_mean)
    return pd.concat([by_table.droplevel(0), means]).round(3)


PARTS = published, oracle, clusters, unrelated, real
