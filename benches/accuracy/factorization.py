"""The factorising combiners beside the usual ways to combine 15 classifiers.

    python -m benches.accuracy.factorization [--neural] [--variants] [--seeds 0 1 2]

Every figure is a geometric mean, over tables and seeds, of test log loss over logistic stacking's.
Stacking needs its gaps filled, and there is a table for each of two ways to fill them.
"""

import argparse
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, train_test_split
from threadpoolctl import threadpool_limits

from benches.accuracy import classifier_pool, tables
from consensio.combiners import CFEnsemble, FactorPool

BASELINE, IMPUTED = "logistic stacking, row means", "logistic stacking, column means"


@dataclass(frozen=True)
class Regime:
    labeled: np.ndarray
    y: np.ndarray
    #: Training rows whose labels are withheld. Test rows are never used in a fit.
    unlabeled: np.ndarray
    test: np.ndarray
    seed: int


def regimes(data):
    train, test = classifier_pool.probabilities(data)
    random = np.random.default_rng(data.seed)

    def hide_cells(probabilities):
        return np.where(random.random((*probabilities.shape[:2], 1)) < 0.4, np.nan, probabilities)

    few, rest, y_few, _ = train_test_split(
        train, data.y, train_size=60, stratify=data.y, random_state=data.seed
    )
    yield "all labels", Regime(train, data.y, train[:0], test, data.seed)
    yield "60 labels", Regime(few, y_few, rest, test, data.seed)
    yield "40% missing", Regime(hide_cells(train), data.y, train[:0], hide_cells(test), data.seed)
    retired = test.copy()
    retired[:, random.choice(15, 6, replace=False)] = np.nan
    yield "6 models gone at test", Regime(train, data.y, train[:0], retired, data.seed)


def filled(probabilities):
    """Gaps take the mean of the row's other classifiers."""
    n_answers = (~np.isnan(probabilities)).sum(axis=1, keepdims=True)
    sums = np.nansum(probabilities, axis=1, keepdims=True)
    means = np.where(n_answers > 0, sums / np.maximum(n_answers, 1), 1 / probabilities.shape[2])
    return np.where(np.isnan(probabilities), means, probabilities)


def features(probabilities):
    """As scikit-learn's stacking has them: of two classes, only the second."""
    table = filled(probabilities)
    return table[:, :, 1] if table.shape[2] == 2 else table.reshape(len(table), -1)


def mean(regime):
    return filled(regime.test).mean(axis=1)


def best_single(regime):
    true = filled(regime.labeled)[np.arange(len(regime.y)), :, regime.y]
    best = np.log(np.maximum(true, tables.PROBABILITY_FLOOR)).mean(axis=0).argmax()
    return filled(regime.test)[:, best]


def logistic_stacking(regime):
    """Its penalty is chosen by five-fold log loss. A rare class may be absent from a fold."""
    X, y, n_classes = features(regime.labeled), regime.y, regime.labeled.shape[2]
    strengths = np.logspace(-2, 2, 9)
    held_out = np.zeros((len(strengths), len(y), n_classes))
    for train, test in KFold(5, shuffle=True, random_state=regime.seed).split(X):
        model = LogisticRegression(solver="newton-cholesky", warm_start=True)
        for predicted, strength in zip(held_out, strengths, strict=True):
            model.set_params(C=strength).fit(X[train], y[train])
            predicted[np.ix_(test, model.classes_)] = model.predict_proba(X[test])
    best = strengths[np.argmin([log_loss(y, predicted) for predicted in held_out])]
    model = LogisticRegression(C=best, solver="newton-cholesky").fit(X, y)
    return model.predict_proba(features(regime.test))


def imputed_stacking(regime):
    """As with scikit-learn's default imputer: gaps take the column's mean, which is weaker."""
    means = np.nanmean(regime.labeled, axis=0)
    labeled, test = (np.where(np.isnan(p), means, p) for p in (regime.labeled, regime.test))
    return logistic_stacking(replace(regime, labeled=labeled, test=test))


def boosted_stacking(regime):
    model = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=300,
        max_depth=3,
        max_bins=63,
        early_stopping=True,
        validation_fraction=0.2,
        random_state=regime.seed,
    )
    return model.fit(features(regime.labeled), regime.y).predict_proba(features(regime.test))


def combine(kind, regime, **settings):
    model = kind(**settings)
    if "random_state" in model.get_params():
        model.set_params(random_state=regime.seed)
    model.fit(regime.labeled, regime.y, unlabeled=regime.unlabeled)
    return model.predict_proba(regime.test)


PEERS = {
    "mean": mean,
    "best single": best_single,
    BASELINE: logistic_stacking,
    IMPUTED: imputed_stacking,
    "boosted stacking": boosted_stacking,
}
VARIANTS = [
    {"rho": 1.0},
    {"refit": False},
    {"aggregator": "mean"},
    *({"n_components": 5, "rho": rho} for rho in (1.0, 0.5, 0.1)),
    *(
        {"n_components": 5, "confidence": name}
        for name in ("certainty", "calibration", "adaptive", "label_aware", "learned")
    ),
]


def peer_losses(data, name, regime):
    """From the cache. Delete it after changing a peer."""
    losses = {}
    for label, peer in PEERS.items():
        path = classifier_pool.CACHE / f"pool-{peer.__name__}-{data.name}-{data.seed}-{name}.npy"
        if not path.exists():
            np.save(path, data.loss(peer(regime)))
        losses[label] = float(np.load(path))
    return losses


def compare(methods, seeds):
    losses = {}
    for data in classifier_pool.splits(seeds):
        for name, regime in regimes(data):
            ours = {label: data.loss(method(regime)) for label, method in methods.items()}
            losses[name, data.name, data.seed] = peer_losses(data, name, regime) | ours
    table = pd.DataFrame(losses).T
    ratios = table.div(table[BASELINE], axis=0)
    return ratios.groupby(level=0, sort=False).agg(tables.geometric_mean).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--neural", action="store_true", help="add NeuralCFEnsemble")
    parser.add_argument("--variants", action="store_true", help="add other settings of CFEnsemble")
    parser.add_argument("--seeds", type=int, nargs="+", default=tables.SEEDS)
    options = parser.parse_args()
    methods = {kind.__name__: partial(combine, kind) for kind in (CFEnsemble, FactorPool)}
    if options.neural:
        from consensio.neural import NeuralCFEnsemble

        methods["NeuralCFEnsemble"] = partial(combine, NeuralCFEnsemble)
    if options.variants:
        methods |= {str(setting): partial(combine, CFEnsemble, **setting) for setting in VARIANTS}
    with threadpool_limits(1):
        ratios = compare(methods, options.seeds)
    for baseline in (IMPUTED, BASELINE):
        print(f"\nOver {baseline}\n{(ratios / ratios.loc[baseline]).round(3).to_string()}")


if __name__ == "__main__":
    main()
