"""Losses, intervals and `Blend`."""

import logging
import time
import warnings
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMRegressor
from mapie.regression import ConformalizedQuantileRegressor
from scipy import special, stats
from sklearn import metrics
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import consensio
from benches.accuracy import tables
from benches.accuracy.models import cached
from benches.simulated import simulated_experts
from consensio.combiners import Blend

#: The metric, LightGBM's objective and CatBoost's, which has no gamma but Tweedie near it.
LOSSES = {
    "poisson": (metrics.mean_poisson_deviance, "poisson", "Poisson"),
    "gamma": (metrics.mean_gamma_deviance, "gamma", "Tweedie:variance_power=1.99"),
    "tweedie": (
        partial(metrics.mean_tweedie_deviance, power=1.5),
        "tweedie",
        "Tweedie:variance_power=1.5",
    ),
    "quantile": (partial(metrics.mean_pinball_loss, alpha=0.9), "quantile", "Quantile:alpha=0.9"),
    "absolute_error": (metrics.mean_absolute_error, "l1", "MAE"),
}
MODELS = {
    name: getattr(consensio, f"{name}Regressor")
    for name in ("Consensus", "KFCBoost", "KFCKernel", "KFC")
}
COVERAGES = (0.5, 0.9, 0.99)
CASES = ("plain", "discrete", "skewed", "groups", "duplicates")
#: The loss, and Blend's `scoring` for it. The pinball loss and the error rate have no solver.
BLENDED = {
    "RMSE": (metrics.root_mean_squared_error, "neg_root_mean_squared_error"),
    "MAE": (metrics.mean_absolute_error, "neg_mean_absolute_error"),
    "pinball": (
        LOSSES["quantile"][0],
        metrics.make_scorer(metrics.mean_pinball_loss, alpha=0.9, greater_is_better=False),
    ),
    "log loss": (lambda y, p: -np.log(np.where(y, p, 1 - p)).mean(), "neg_log_loss"),
    "1 - AUC": (lambda y, p: 1 - metrics.roc_auc_score(y, p), "roc_auc"),
    "error rate": (lambda y, p: np.mean(y != (p > 0.5)), "accuracy"),
}
OF_CLASSES = ("log loss", "1 - AUC", "error rate")


def by_table(rows, columns, aggregate=tables.geometric_mean):
    """Pivots (table, *columns, value) rows, with the seeds aggregated, and then the tables."""
    frame = pd.DataFrame(rows, columns=["table", *columns, "value"])
    table = frame.pivot_table("value", "table", columns, aggregate, sort=False)
    return pd.concat([table, table.agg(aggregate).to_frame("all").T]).sort_index(axis=1).round(3)


@cached
def peer_losses(loss, data):
    metric, lightgbm, catboost = LOSSES[loss]
    peers = (
        LGBMRegressor(objective=lightgbm, alpha=0.9, verbose=-1, n_jobs=1),
        CatBoostRegressor(
            loss_function=catboost, verbose=0, thread_count=1, allow_writing_files=False
        ),
    )
    # CatBoost starts a log link from 0, and diverges on large targets unless they are scaled.
    unit = data.y.mean()
    return [metric(data.y_test, unit * data.predict(p.fit(data.X, data.y / unit))) for p in peers]


def losses(names=None, seeds=tables.SEEDS):
    """Test loss over the better of LightGBM's and CatBoost's."""
    rows = []
    for name, splits in tables.skewed(names, seeds):
        deviance = tables.TABLES[name]["deviance"]
        for column, loss in ("deviance", deviance), ("0.9", "quantile"), ("MAE", "absolute_error"):
            best = min(np.mean([np.log(peer_losses(loss, data)) for data in splits], axis=0))
            for kind, data in product(("Consensus", "KFCBoost"), splits):
                model = MODELS[kind](loss=loss, quantile=0.9, random_state=0).fit(data.X, data.y)
                found = LOSSES[loss][0](data.y_test, data.predict(model))
                rows.append((name, kind, column, found / np.exp(best)))
    return by_table(rows, ["model", "loss"])


def interval_score(y, lower, upper):
    """At 90%: the width, plus 20 times the distance of a miss."""
    return np.mean(upper - lower + 20 * (np.maximum(lower - y, 0) + np.maximum(y - upper, 0)))


def constant_score(data):
    return interval_score(data.y_test, *np.quantile(data.y, [0.05, 0.95]))


@cached
def conformal_score(data):
    # MAPIE logs every crossing of its quantiles.
    logging.disable(logging.INFO)
    X, y, cut = data.X, data.y, 3 * len(data.y) // 4
    lightgbm = LGBMRegressor(objective="quantile", alpha=0.5, verbose=-1, n_jobs=1)
    peer = ConformalizedQuantileRegressor(lightgbm, confidence_level=0.9).fit(X[:cut], y[:cut])
    bounds = peer.conformalize(X[cut:], y[cut:]).predict_interval(data.X_test)[1]
    return interval_score(data.y_test, *bounds[:, :, 0].T)


def covered(model, X, y):
    bounds = (model.predict_interval(X, coverage) for coverage in COVERAGES)
    return [np.mean((lower <= y) & (y <= upper)) for lower, upper in bounds]


def intervals(names=None, seeds=tables.SEEDS):
    """The 90% interval score over the better peer's and over the constant's, and the coverages."""
    ratios, coverages = [], []
    for name, splits in tables.skewed(names, seeds):
        peers = [(constant_score(data), conformal_score(data)) for data in splits]
        constant, conformal = map(tables.geometric_mean, zip(*peers, strict=True))
        for (kind, model), data in product(MODELS.items(), splits):
            model = model(random_state=0).fit(data.X, data.y)
            score = interval_score(data.y_test, *model.predict_interval(data.X_test))
            ratios.append((name, "over the better", kind, score / min(constant, conformal)))
            ratios.append((name, "over the constant", kind, score / constant))
            shares = zip(COVERAGES, covered(model, data.X_test, data.y_test), strict=True)
            coverages += [(name, f"covered at {level}", kind, share) for level, share in shares]
    columns = ["measure", "model"]
    return by_table(ratios, columns).join(by_table(coverages, columns, "mean")).T


def simulate(case, n_rows, random):
    """Inputs, targets and groups: `n_rows` to train on, and 1,000 more."""
    X, groups = random.normal(size=(n_rows + 1000, 5)), np.arange(n_rows + 1000) // 5
    signal, noise = X[:, 0] + np.sin(2 * X[:, 1]), random.normal(size=len(X))
    if case == "discrete":
        return X[:, :1] > 0, 0.1 * (X[:, 0] > 0) + noise, None
    if case == "skewed":
        return X, np.exp(0.6 * signal + 0.8 * noise), None
    if case == "groups":
        return X[groups] + 0.1 * X, (signal + noise)[groups] + 0.3 * noise[::-1], groups[:n_rows]
    return X, signal + 0.7 * noise, None


def coverage(sizes=(50, 300), n_tables=20):
    """The mean coverage over simulated tables, and its standard error."""
    rows = {}
    for n_rows, (kind, model), case in product(sizes, MODELS.items(), CASES):
        train, found = np.tile(np.arange(n_rows), 3 if case == "duplicates" else 1), []
        for seed in range(n_tables):
            X, y, groups = simulate(case, n_rows, np.random.default_rng(seed))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*support a coverage")
                fitted = model(random_state=seed).fit(X[train], y[train], groups=groups)
                found.append(covered(fitted, X[n_rows:], y[n_rows:]))
        rows[n_rows, kind, case] = [*np.mean(found, axis=0), *stats.sem(found)]
    return pd.DataFrame(rows, [*COVERAGES, *(f"± at {level}" for level in COVERAGES)]).T.round(3)


@cached
def pile(X, y, X_test):
    """Returns the out-of-fold predictions and the test predictions of 21 models."""
    models = [
        *(make_pipeline(StandardScaler(), Ridge(alpha)) for alpha in (0.1, 30, 1000)),
        *(make_pipeline(StandardScaler(), KNeighborsRegressor(k)) for k in (3, 15, 60)),
        *(ExtraTreesRegressor(20, min_samples_leaf=leaf, random_state=0) for leaf in (1, 5, 20)),
        *(
            LGBMRegressor(objective=loss, alpha=0.9, num_leaves=leaves, verbose=-1, n_jobs=1)
            for loss, leaves in product(("l2", "l1", "quantile", "tweedie"), (3, 8, 24))
        ),
    ]
    out_of_fold = [cross_val_predict(model, X, y, cv=3) for model in models]
    return np.transpose(out_of_fold), np.transpose([m.fit(X, y).predict(X_test) for m in models])


@cached
def greedy(predictions, y, metric, n_steps=40):
    """Ensemble selection with replacement (Caruana and others, 2004), stopped at its best step."""
    counts, steps = np.zeros(predictions.shape[1]), []
    for step in range(1, n_steps + 1):
        trials = [BLENDED[metric][0](y, p) for p in (predictions @ counts + predictions.T) / step]
        counts[np.argmin(trials)] += 1
        steps.append((min(trials), step, counts / step))
    return min(steps)[2]


def blend_weights(metric, predictions, y):
    task = "classification" if y.dtype == bool else "regression"
    return Blend(scoring=BLENDED[metric][1], task=task).fit(predictions, y).weights_


def blend(names=None, seeds=tables.SEEDS):
    """Blend's test loss over greedy selection's. The classes are above and below the median."""
    rows = []
    for (name, splits), metric in product(tables.skewed(names, seeds), BLENDED):
        for data in splits:
            y, y_test = data.y, data.y_test
            if classes := metric in OF_CLASSES:
                y, y_test = y > np.median(y), y_test > np.median(y)
            out_of_fold, test = pile(data.X, y.astype(float), data.X_test)
            if classes:
                out_of_fold, test = out_of_fold.clip(0.001, 0.999), test.clip(0.001, 0.999)
            weights = blend_weights(metric, out_of_fold, y), greedy(out_of_fold, y, metric)
            ours, theirs = (BLENDED[metric][0](y_test, test @ own) for own in weights)
            rows.append((name, metric, ours / theirs))
    return by_table(rows, ["metric"])


def blend_speed(n_rows=100_000, n_experts=200):
    """Processor seconds for Blend to weigh 200 experts on 100,000 rows."""
    predictions, y = simulated_experts(n_rows, n_experts, seed=0)
    seconds = {}
    for metric in BLENDED:
        data = (special.expit(predictions), y > 0) if metric in OF_CLASSES else (predictions, y)
        start = time.process_time()
        blend_weights(metric, *data)
        seconds[metric] = time.process_time() - start
    return pd.Series(seconds).round(3)


PARTS = losses, intervals, coverage, blend, blend_speed
