"""One small model of every kind, and all that can be asked of it.

`python -m tests.saving.models` writes the record of the current format. Run it once, when the
format's version rises; a record that has been released is never rewritten.
"""

import lzma
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.tree import DecisionTreeClassifier

import consensio
from consensio import combiners
from consensio._estimator import FORMAT_VERSION
from consensio.combiners._names import BY_NAME

random = np.random.default_rng(0)
X = random.uniform(0.05, 0.95, (90, 3))
VALUES = np.sin(6 * X[:, 0]) + X[:, 1] + random.normal(0, 0.2, 90)
CODES = np.digitize(VALUES, [0, 1])
LABELS = np.array(["low", "mid", "top"])[CODES]
GUESSES = VALUES[:, None] + random.normal(0, 0.4, (90, 3)) + 0.5 * np.cos(9 * X)
CHANCES = softmax(2 * np.eye(3)[CODES][:, None] + random.normal(size=(90, 4, 3)), axis=2)
GAPPY = pd.DataFrame(np.where(random.random(X.shape) < 0.1, np.nan, X), columns=list("abc"))
RAW = GAPPY.assign(kind=np.where(X[:, 0] > 0.5, "high", None))

METHODS = [
    "predict",
    "predict_proba",
    "predict_interval",
    "transform",
    "explain",
    "neighbors",
    "effective_neighbors",
    "trust",
    "reconstruct",
]


def case(model, rows, y=None, **keywords):
    """A fitted model, and the arguments of a query."""
    if "random_state" in model.get_params():
        model.set_params(random_state=0)
    return model.fit(rows, y, **keywords), rows[:8], {k: v[:8] for k, v in keywords.items()}


def self_contained():
    """Models with no scikit-learn estimator inside."""
    few_views = {"n_clusters": [2, 3], "n_draws": 1}
    regressor, classifier = consensio.KFCBoostRegressor, consensio.KFCBoostClassifier
    cases = {
        "kmeans": case(consensio.BregmanKMeans(3, divergence="gkl"), X),
        "own divergence": case(
            consensio.BregmanKMeans(3, divergence=consensio.Divergence(np.exp, np.exp)), X
        ),
        "scaler": case(consensio.DomainScaler(20), X),
        "als": case(consensio.WeightedALS(2), GAPPY),
        "kfc": case(consensio.KFCRegressor(**few_views), GAPPY, VALUES),
        "kfc classes": case(consensio.KFCClassifier(**few_views), X, LABELS),
        "boost": case(regressor(max_iter=8), GAPPY, VALUES),
        "boost classes": case(classifier(max_iter=8), X, LABELS),
        "consensus": case(consensio.ConsensusRegressor([("a", regressor(max_iter=3))]), X, VALUES),
        "consensus classes": case(
            consensio.ConsensusClassifier([("a", classifier(max_iter=3))]), X, LABELS
        ),
        "distilled": case(consensio.DistilledClassifier(classifier(max_iter=3)), X, LABELS),
        "compressed cobra": case(combiners.Cobra(max_reference=20), GUESSES, VALUES),
    }
    for name, kind in BY_NAME.items():
        for task in kind._tasks if kind is not combiners.Stacking else ():
            data = (GUESSES, VALUES) if task == "regression" else (CHANCES, LABELS)
            cases[f"{name}, {task}"] = case(kind(), *data, inputs=X)
    return cases


def with_scikit_learn_inside():
    tree = DecisionTreeClassifier(max_depth=2)
    return {
        "default": case(consensio.ConsensusRegressor(cv=2), RAW, VALUES),
        "default classes": case(consensio.ConsensusClassifier(cv=2), RAW, LABELS),
        "local trees": case(
            consensio.KFCClassifier(n_draws=1, n_clusters=2, local_model=tree), X, LABELS
        ),
        "stacking": case(combiners.Stacking(), CHANCES, LABELS),
        "learned": case(combiners.CFEnsemble(confidence="learned"), CHANCES, LABELS),
        "distilled tree": case(consensio.DistilledClassifier(tree, tree), X, LABELS),
    }


def answers(model, query, keywords):
    """Every array that the model's methods give for the query, by name."""
    found = {}
    for method in METHODS:
        if hasattr(model, method) and (method != "explain" or explains(model)):
            result = getattr(model, method)(query, **keywords)
            parts = [result.contributions] if method == "explain" else result
            for index, part in enumerate([parts] if isinstance(parts, np.ndarray) else parts):
                found[f"{method} {index}"] = part
    return found


def explains(model):
    return getattr(model, "local_model", None) is None


if __name__ == "__main__":
    record = {}
    for name, (model, query, keywords) in self_contained().items():
        # Plain data, so that the record does not depend on pandas' own format.
        plain = query.to_dict("list") if isinstance(query, pd.DataFrame) else query
        record[name] = model, plain, keywords, answers(model, query, keywords)
    with lzma.open(Path(__file__).with_name(f"format-{FORMAT_VERSION}.pickle.xz"), "xb") as file:
        pickle.dump(record, file, protocol=4)
