"""One small model of every kind, and all that can be asked of it.

`python -m tests.io.models` writes the record of the current format: each model's pickle, its
model file if it can have one, and its answers. A record that has been released is never rewritten.
"""

import importlib.util
import lzma
import pickle
import tempfile
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.tree import DecisionTreeClassifier

import consensio
import consensio.dask
from consensio import combiners
from consensio._core.estimator import FORMAT_VERSION
from consensio.combiners.names import BY_NAME
from consensio.neural import NeuralCFEnsemble

random = np.random.default_rng(0)
X = random.uniform(0.05, 0.95, (90, 3))
VALUES = np.sin(6 * X[:, 0]) + X[:, 1] + random.normal(0, 0.2, 90)
CODES = np.digitize(VALUES, [0, 1])
LABELS = np.array(["low", "mid", "top"])[CODES]
GUESSES = VALUES[:, None] + random.normal(0, 0.4, (90, 3)) + 0.5 * np.cos(9 * X)
CHANCES = softmax(2 * np.eye(3)[CODES][:, None] + random.normal(size=(90, 4, 3)), axis=2)
GAPPY = pd.DataFrame(np.where(random.random(X.shape) < 0.1, np.nan, X), columns=list("abc"))
RAW = GAPPY.assign(
    kind=np.where(X[:, 0] > 0.5, "high", None),
    town=[
        f"town {int(9 * share**3)}" if row % 30 else f"farm {row}"
        for row, share in enumerate(X[:, 1])
    ],
    day=pd.Series(
        pd.Timestamp("2020-01-01") + pd.to_timedelta(np.round(9000 * X[:, 1]), "h")
    ).where(np.arange(90) % 11 != 3),
    nothing=np.nan,
)

SHOPS, ITEMS = random.integers(12, size=(2, 900))
PRAISE = random.integers(2, size=900)
#: Large enough for target statistics, a pair of categories and a score of text.
SALES = pd.DataFrame(
    {
        "shop": [f"shop {shop}" for shop in SHOPS],
        "item": [f"item {item}" for item in ITEMS],
        "review": [
            f"order {row} came and it was {('poor', 'good')[praise]} for the price"
            for row, praise in enumerate(PRAISE)
        ],
        "price": random.uniform(1, 9, 900),
    }
)
SOLD = random.poisson(np.exp(1 + 0.7 * random.normal(size=(12, 12))[SHOPS, ITEMS] + PRAISE))

ROWS = np.arange(90)
#: Spellings that each release reads in its own way. A saved model keeps the way of its release.
UNTIDY = pd.DataFrame(
    {
        "price": [f"{int(3000 * share):,} €".replace(",", ".") for share in X[:, 0]],
        "power": [f"{int(9 * share)} bhp" for share in X[:, 1]],
        "weight": [f"{9 * share:.1f}" if share > 0.2 else "<2" for share in X[:, 2]],
        "mileage": [
            f"{int(9 * share)} {('km', 'mi')[row % 2]}" for row, share in enumerate(X[:, 2])
        ],
        "born": [f"06/25/{50 + int(49 * share)}" for share in X[:, 1]],
        "code": 20210301 + (27 * X[:, 0]).astype(int),
        "wait": [f"{int(5 * share)}h {row % 50}m" for row, share in enumerate(X[:, 0])],
        "seen": pd.Timestamp("2020-01-01", tz="Asia/Tokyo") + pd.to_timedelta(7 * ROWS, "h"),
        "grade": np.array(["low", "Low ", "high", "HIGH"])[2 * (VALUES > 0.5) + ROWS % 2],
        "band": pd.cut(X[:, 1], 20).rename_categories(str),
        "tags": [
            ";".join(sorted({"abcd"[row % 4], "abcd"[code]})) for row, code in enumerate(CODES)
        ],
    }
)

RELEASED = {f"format-{number}-models.pickle.xz" for number in (1, 2, 3)}
METHODS = [
    "predict",
    "predict_proba",
    "decision_function",
    "predict_interval",
    "predict_quantiles",
    "predict_set",
    "score_samples",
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
    queries = {name: first_rows(table) for name, table in keywords.items()}
    return model.fit(rows, y, **keywords), first_rows(rows), queries


def first_rows(table):
    rows = table[:8].compute() if isinstance(table, da.Array) else table[:8]
    if "town" in getattr(rows, "columns", ()):
        return rows.assign(town=[*rows.town[:6], "unseen", None])
    return rows


def on_numbers():
    few_views = {"n_clusters": [2, 3], "n_draws": 1}
    regressor, classifier = consensio.KFCBoostRegressor, consensio.KFCBoostClassifier
    lazy = da.from_array(X, chunks=(45, 3))
    cases = {
        "kmeans": case(consensio.BregmanKMeans(3, divergence="gkl"), X),
        "own divergence": case(
            consensio.BregmanKMeans(3, divergence=consensio.Divergence(np.exp, np.exp)), X
        ),
        "mixture": case(consensio.BregmanMixture(2, divergence="gkl"), X),
        "own splitter": case(regressor(max_iter=3, cv=KFold(3, shuffle=True)), X, VALUES),
        "scaler": case(consensio.DomainScaler(20), X),
        "als": case(consensio.WeightedALS(2), GAPPY),
        "kfc": case(consensio.KFCRegressor(**few_views), GAPPY, VALUES),
        "kfc classes": case(consensio.KFCClassifier(**few_views), X, LABELS),
        "kfc soft": case(
            consensio.KFCRegressor(
                **few_views, softness=0.2, clip=False, domain=consensio.DomainScaler(20)
            ),
            X,
            VALUES,
        ),
        "boost": case(regressor(max_iter=8), GAPPY, VALUES),
        "boost classes": case(classifier(max_iter=8), X, LABELS),
        "consensus": case(consensio.ConsensusRegressor([("a", regressor(max_iter=3))]), X, VALUES),
        "consensus classes": case(
            consensio.ConsensusClassifier([("a", classifier(max_iter=3))]), X, LABELS
        ),
        "distilled": case(consensio.DistilledClassifier(classifier(max_iter=3)), X, LABELS),
        "compressed cobra": case(combiners.Cobra(max_reference=20), GUESSES, VALUES),
        "adaptive": case(combiners.CFEnsemble(confidence="adaptive"), CHANCES, LABELS),
        "calibration": case(combiners.CFEnsemble(confidence="calibration"), CHANCES, LABELS),
        "dask kmeans": case(consensio.dask.BregmanKMeans(3), lazy),
        "dask als": case(consensio.dask.WeightedALS(2), lazy),
        "dask kfc": case(consensio.dask.KFCRegressor(**few_views), lazy, VALUES),
        "dask boost": case(consensio.dask.KFCBoostRegressor(max_iter=8), lazy, VALUES),
        "dask boost classes": case(consensio.dask.KFCBoostClassifier(max_iter=8), lazy, LABELS),
        "dask cobra": case(consensio.dask.Cobra(), GUESSES, VALUES),
        "dask factor pool": case(consensio.dask.FactorPool(max_iter=3), CHANCES, LABELS),
    }
    for name, kind in BY_NAME.items():
        for task in kind._tasks if kind is not combiners.Stacking else ():
            data = (GUESSES, VALUES) if task == "regression" else (CHANCES, LABELS)
            cases[f"{name}, {task}"] = case(kind(), *data, inputs=X)
    if importlib.util.find_spec("torch"):
        cases["neural"] = case(NeuralCFEnsemble(max_iter=2, hidden_size=4), CHANCES, LABELS)
    return cases


def on_raw_tables():
    few_views = {"n_clusters": [2, 3], "n_draws": 1}
    regressor, classifier = consensio.KFCBoostRegressor, consensio.KFCBoostClassifier
    return {
        "default": case(consensio.ConsensusRegressor(cv=2), RAW, VALUES),
        "default classes": case(consensio.ConsensusClassifier(cv=2), RAW, LABELS),
        "default without refit": case(
            consensio.ConsensusClassifier(cv=2, refit=False), RAW, CODES > 0
        ),
        "raw kernel": case(consensio.KFCKernelRegressor(), RAW, VALUES),
        "raw kernel classes": case(consensio.KFCKernelClassifier(), RAW, LABELS),
        "raw kfc": case(consensio.KFCRegressor(**few_views), RAW, VALUES),
        "raw kfc classes": case(consensio.KFCClassifier(**few_views), RAW, CODES > 0),
        "raw boost": case(regressor(max_iter=8), RAW, VALUES),
        "raw boost classes": case(classifier(max_iter=8), RAW, CODES > 0),
        "raw consensus": case(
            consensio.ConsensusRegressor(
                [("a", regressor(max_iter=3))], combiner=combiners.MixCobra(alpha=3, beta=3)
            ),
            RAW,
            VALUES,
        ),
        "raw distilled": case(consensio.DistilledClassifier(classifier(max_iter=3)), RAW, LABELS),
        "sales": case(regressor(max_iter=8, loss="poisson"), SALES, SOLD),
        "loss": case(
            consensio.ConsensusRegressor(
                [("boost", regressor(max_iter=8))], combiner="mean", loss="quantile", quantile=0.8
            ),
            RAW,
            VALUES,
        ),
        "raw local stack": case(combiners.LocalStack(), GUESSES, VALUES, inputs=RAW),
    }


def on_untidy_tables():
    numbered = GAPPY.set_axis([2020, 2019, 7], axis=1)
    return {
        "untidy": case(consensio.KFCKernelRegressor(), UNTIDY, VALUES),
        "untidy default": case(consensio.ConsensusClassifier(cv=2), UNTIDY, CODES > 0),
        "integer labels": case(consensio.KFCBoostRegressor(max_iter=8), numbered, VALUES),
    }


def with_cases_and_decisions():
    regressor, classifier = consensio.KFCBoostRegressor, consensio.KFCBoostClassifier
    draws, (week, shop) = np.random.default_rng(0), np.indices((40, 8)).reshape(2, -1)
    days = pd.Timestamp("2020-01-06") + pd.to_timedelta(7 * week, "D")
    panel = pd.DataFrame({"shop": [f"shop {one}" for one in shop], "day": days})
    sold = (1 + shop % 5) * np.exp(week / 90 + draws.normal(size=len(week)) / 9)
    asked = panel[:8].assign(day=days[::-1][:8] + pd.to_timedelta(9 * shop[:8] - 20, "D"))
    asked.loc[::3, "shop"] = "new"
    keys, twice = {"max_iter": 8, "time": "day", "subject": "shop"}, np.tile(ROWS, 3)
    wave, pool = draws.random((600, 1)), consensio.default_experts("regression")
    return {
        "later and new": (case(regressor(**keys), panel, sold)[0], asked, {}),
        "later and new classes": (case(classifier(**keys), panel, sold > 3)[0], asked, {}),
        "duplicates": case(regressor(max_iter=8), X[twice], VALUES[twice]),
        "threshold": case(classifier(max_iter=8, decision="f1"), RAW, CODES > 1),
        "costs": case(classifier(max_iter=8, decision={("top", "mid"): 5}), RAW, LABELS),
        "targets": case(regressor(max_iter=8), RAW, np.column_stack([VALUES, CODES])),
        "effort": case(consensio.ConsensusRegressor(cv=2, effort=2), X, VALUES),
        "fine detail": case(consensio.ConsensusRegressor(pool[:1]), wave, np.sin(90 * wave[:, 0])),
    }


def with_scikit_learn_inside():
    tree, boost = DecisionTreeClassifier(max_depth=2), consensio.KFCBoostClassifier(max_iter=3)
    learned = combiners.LearnedConfidence(Ridge(), use_inputs=True)
    return {
        "local trees": case(
            consensio.KFCClassifier(n_draws=1, n_clusters=2, local_model=tree), RAW, LABELS
        ),
        "local ridges": case(
            consensio.KFCRegressor(n_draws=1, n_clusters=2, local_model=Ridge(), refit=False),
            X,
            VALUES,
        ),
        "stacking": case(combiners.Stacking(), CHANCES, LABELS),
        "learned": case(combiners.CFEnsemble(confidence="learned"), CHANCES, LABELS),
        "learned from inputs": case(
            combiners.CFEnsemble(confidence=learned), CHANCES, LABELS, inputs=RAW
        ),
        "distilled tree": case(consensio.DistilledClassifier(boost, tree), RAW, LABELS),
        "distilled sparse": case(consensio.DistilledClassifier(tree), sparse.csr_array(X), LABELS),
    }


#: The cases that hold a function or an estimator of scikit-learn, and so have no model file.
FOREIGN = {
    *("own divergence", "local trees", "local ridges", "stacking", "learned"),
    *("learned from inputs", "distilled tree", "distilled sparse"),
}


def every_case():
    with warnings.catch_warnings(action="ignore"):
        tables = on_raw_tables() | on_untidy_tables() | with_cases_and_decisions()
        return on_numbers() | tables | with_scikit_learn_inside()


def as_file(model):
    """The bytes that `consensio.save` writes."""
    with tempfile.TemporaryDirectory() as folder:
        consensio.save(model, path := Path(folder, "model"))
        return path.read_bytes()


def from_file(content):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        return consensio.load(path)


def answers(model, query, keywords):
    """Every array that the model's methods give for the query, by name."""
    found = {}
    for method in METHODS:
        if hasattr(model, method) and {"explain": explains, "predict_set": has_sets}.get(
            method, bool
        )(model):
            levels = [[0.1, 0.5, 0.9]] if method == "predict_quantiles" else []
            result = getattr(model, method)(query, *levels, **keywords)
            parts = [result.contributions, result.baseline] if method == "explain" else result
            for index, part in enumerate([parts] if isinstance(parts, np.ndarray) else parts):
                found[f"{method} {index}"] = np.asarray(part)
    if hasattr(model, "summary"):
        summary = model.summary()
        found |= {f"summary {key}": np.array(summary[key]) for key in ("expert", "loss", "weight")}
    if hasattr(model, "check") and model._models[0].profiles:
        found["check"] = model.check(query).missing
    for name, experts in getattr(model, "named_estimators_", {}).items():
        for index, expert in enumerate(experts if isinstance(experts, list) else [experts]):
            found[f"expert {name} {index}"] = expert.predict(query)
    return found


def has_sets(model):
    return bool(model._fitted.set_bounds)


def explains(model):
    """Of the models that format 1 held, only those with a split of their own do."""
    own_split = "KFC" in type(model).__name__ and getattr(model, "local_model", None) is None
    return own_split or "feature_importances_" in dir(model)


def fitted_attributes(model):
    names = (name for name in dir(model) if name.endswith("_") and not name.startswith("_"))
    return {name for name in names if hasattr(model, name)}


def as_plain(table):
    """A frame as lists, so that a record does not depend on pandas' own format."""
    if not isinstance(table, pd.DataFrame):
        return table
    return {
        name: column.map(pd.Timestamp.isoformat).to_numpy(object)
        if hasattr(column.dtype, "tz")
        else column.to_numpy(object if column.dtype.kind == "O" else None)
        for name, column in table.items()
    }


def as_given(table):
    return pd.DataFrame(table) if isinstance(table, dict) else table


def recorded(cases):
    record = {}
    for name, (model, query, keywords) in cases.items():
        saved = pickle.dumps(model, protocol=4)
        record[name] = {
            "model": saved,
            "file": None if name in FOREIGN else as_file(model),
            "scikit-learn": sklearn.__version__ if b"_sklearn_version" in saved else None,
            "query": as_plain(query),
            "keywords": {key: as_plain(table) for key, table in keywords.items()},
            "answers": answers(model, query, keywords),
            "attributes": sorted(fitted_attributes(pickle.loads(saved))),
        }
    return record


if __name__ == "__main__":
    path = Path(__file__).with_name(f"format-{FORMAT_VERSION}-models.pickle.xz")
    if path.name in RELEASED:
        raise SystemExit(f"{path.name} has been released. Raise FORMAT_VERSION first.")
    with lzma.open(path, "wb") as file:
        pickle.dump(recorded(every_case()), file, protocol=4)
