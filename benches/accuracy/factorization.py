"""The factorising combiners beside the usual ways to combine 15 classifiers."""

import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict, train_test_split
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

from benches.accuracy import tables
from benches.accuracy.models import cached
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


def classifiers(data):
    """They are strong and weak, calibrated and not, as a team's models are."""
    seeded = {"random_state": data.seed}
    return [
        LogisticRegression(max_iter=300),
        LogisticRegression(C=0.01),
        LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1),
        GaussianNB(var_smoothing=0.01),
        BernoulliNB(),
        KNeighborsClassifier(7),
        KNeighborsClassifier(35, weights="distance"),
        DecisionTreeClassifier(max_depth=4, min_samples_leaf=10, **seeded),
        DecisionTreeClassifier(min_samples_leaf=20, **seeded),
        ensemble.RandomForestClassifier(50, min_samples_leaf=3, **seeded),
        ensemble.ExtraTreesClassifier(50, min_samples_leaf=2, **seeded),
        ensemble.HistGradientBoostingClassifier(max_iter=50, max_leaf_nodes=15, **seeded),
        make_pipeline(SplineTransformer(n_knots=4), LogisticRegression(max_iter=300)),
        make_pipeline(
            Nystroem(gamma=0.5 / data.X.shape[1], n_components=150, **seeded),
            LogisticRegression(C=10, max_iter=300),
        ),
        MLPClassifier((32,), alpha=0.5, learning_rate_init=0.01, max_iter=30, **seeded),
    ]


@cached
def pool_probabilities(data):
    """Out-of-fold probabilities of the training rows, and refitted models' of the test rows."""
    folds = StratifiedKFold(5, shuffle=True, random_state=data.seed)
    models = [make_pipeline(StandardScaler(), model) for model in classifiers(data)]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        train = [
            cross_val_predict(model, data.X, data.y, cv=folds, method="predict_proba")
            for model in models
        ]
        test = [data.predict(model.fit(data.X, data.y)) for model in models]
    return np.stack(train, axis=1), np.stack(test, axis=1)


def regimes(data):
    train, test = pool_probabilities(data)
    random = np.random.default_rng(data.seed)

    def hide(probabilities):
        return np.where(random.random((*probabilities.shape[:2], 1)) < 0.4, np.nan, probabilities)

    few, rest, y_few, _ = train_test_split(
        train, data.y, train_size=60, stratify=data.y, random_state=data.seed
    )
    yield "all labels", Regime(train, data.y, train[:0], test, data.seed)
    yield "60 labels", Regime(few, y_few, rest, test, data.seed)
    yield "40% missing", Regime(hide(train), data.y, train[:0], hide(test), data.seed)
    retired = test.copy()
    retired[:, random.choice(15, 6, replace=False)] = np.nan
    yield "6 models gone at test", Regime(train, data.y, train[:0], retired, data.seed)


def filled(probabilities):
    """A missing value takes the mean of the row's other classifiers."""
    n_answers = (~np.isnan(probabilities)).sum(axis=1, keepdims=True)
    sums = np.nansum(probabilities, axis=1, keepdims=True)
    means = np.where(n_answers > 0, sums / np.maximum(n_answers, 1), 1 / probabilities.shape[2])
    return np.where(np.isnan(probabilities), means, probabilities)


def features(probabilities):
    """Like scikit-learn's stacking, this keeps only the second of two classes."""
    table = filled(probabilities)
    return table[:, :, 1] if table.shape[2] == 2 else table.reshape(len(table), -1)


def mean(regime):
    return filled(regime.test).mean(axis=1)


def best_single(regime):
    true = filled(regime.labeled)[np.arange(len(regime.y)), :, regime.y]
    best = np.log(np.maximum(true, tables.MIN_PROBABILITY)).mean(axis=0).argmax()
    return filled(regime.test)[:, best]


def logistic_stacking(regime):
    """Its penalty is chosen by five-fold log loss. A rare class may be absent from a fold."""
    X, y, n_classes = features(regime.labeled), regime.y, regime.labeled.shape[2]
    strengths = np.logspace(-2, 2, 9)
    out_of_fold = np.zeros((len(strengths), len(y), n_classes))
    for train, test in KFold(5, shuffle=True, random_state=regime.seed).split(X):
        model = LogisticRegression(solver="newton-cholesky", warm_start=True)
        for predicted, strength in zip(out_of_fold, strengths, strict=True):
            model.set_params(C=strength).fit(X[train], y[train])
            predicted[np.ix_(test, model.classes_)] = model.predict_proba(X[test])
    best = strengths[np.argmin([log_loss(y, predicted) for predicted in out_of_fold])]
    model = LogisticRegression(C=best, solver="newton-cholesky").fit(X, y)
    return model.predict_proba(features(regime.test))


def imputed_stacking(regime):
    """A missing value takes its column's mean, as in scikit-learn's imputer. This is weaker."""
    means = np.nanmean(regime.labeled, axis=0)
    labeled, test = (np.where(np.isnan(p), means, p) for p in (regime.labeled, regime.test))
    return logistic_stacking(replace(regime, labeled=labeled, test=test))


def boosted_stacking(regime):
    model = ensemble.HistGradientBoostingClassifier(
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


@cached
def peer_losses(data, regime):
    return {label: data.loss(peer(regime)) for label, peer in PEERS.items()}


def combiners(names=None, seeds=tables.SEEDS, neural=False, variants=False):
    """Geometric means, over tables and seeds, of test log loss over logistic stacking's.

    Stacking needs missing values imputed, and there is a table for each of two ways to do so.
    """
    methods = {kind.__name__: partial(combine, kind) for kind in (CFEnsemble, FactorPool)}
    methods["CFEnsemble, learned"] = partial(combine, CFEnsemble, confidence="learned")
    if neural:
        from consensio.neural import NeuralCFEnsemble

        methods["NeuralCFEnsemble"] = partial(combine, NeuralCFEnsemble)
    if variants:
        methods |= {str(setting): partial(combine, CFEnsemble, **setting) for setting in VARIANTS}
    losses = {}
    for data in tables.tuned(names, seeds, task="classification"):
        for name, regime in regimes(data):
            ours = {label: data.loss(method(regime)) for label, method in methods.items()}
            losses[name, data.name, data.seed] = peer_losses(data, regime) | ours
    means = pd.DataFrame(losses).T.groupby(level=0, sort=False).agg(tables.geometric_mean).T
    return {f"Over {peer}": (means / means.loc[peer]).round(3) for peer in (IMPUTED, BASELINE)}


PARTS = (combiners,)
