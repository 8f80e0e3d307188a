"""How much of the default ensemble's gain a cheap student keeps."""

import timeit
from dataclasses import replace
from functools import partial
from time import process_time

import pandas as pd
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from benches.accuracy import tables
from consensio import ConsensusClassifier, DistilledClassifier


def students(seed):
    """Yields each student, and the same kind of model to fit on the labels alone."""
    yield (
        "built-in softmax",
        None,
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=500)),
    )
    for name, limits in {
        "tree of depth 4": {"max_depth": 4},
        "tree, 1% a leaf": {"min_weight_fraction_leaf": 0.01},
    }.items():
        tree = DecisionTreeClassifier(random_state=seed, **limits)
        yield name, tree, clone(tree)


def regimes(data):
    yield "all labels", data, None
    X, rest, y, _ = train_test_split(
        data.X, data.y, train_size=0.25, stratify=data.y, random_state=data.seed
    )
    yield "a quarter labelled", replace(data, X=X, y=y), rest


def assess(model, data):
    predicted = data.predict(model)
    seconds = timeit.repeat(partial(data.predict, model), timer=process_time, repeat=3, number=1)
    errors = (predicted.argmax(axis=1) != data.y_test).mean()
    return {"loss": data.loss(predicted), "errors": errors, "seconds": min(seconds)}


def measure(splits):
    rows = {}
    for split in splits:
        for regime, data, unlabeled in regimes(split):
            teacher = ConsensusClassifier(random_state=data.seed).fit(data.X, data.y)
            of_teacher = assess(teacher, data)
            for name, student, plain in students(data.seed):
                distilled = DistilledClassifier(FrozenEstimator(teacher), student)
                distilled.fit(data.X, data.y, X_unlabeled=unlabeled)
                rows[regime, name, data.name, data.seed] = pd.DataFrame(
                    {
                        "teacher": of_teacher,
                        "labels": assess(plain.fit(data.X, data.y), data),
                        "distilled": assess(distilled, data),
                    }
                ).stack()
    return pd.DataFrame(rows).T


def summarise(results):
    """Losses are geometric means over the teacher's, and the gain is taken between those means."""
    loss, errors, seconds = results["loss"], results["errors"], results["seconds"]
    plain, distilled = (
        tables.geometric_mean(loss[kind] / loss["teacher"]) for kind in ("labels", "distilled")
    )
    return pd.Series(
        {
            "loss, labels alone": plain,
            "loss, distilled": distilled,
            "gain kept": (plain - distilled) / (plain - 1),
            "share of splits won": (loss["distilled"] < loss["labels"]).mean(),
            **{f"error rate, {kind}": errors[kind].mean() for kind in errors},
            "times faster": tables.geometric_mean(seconds["teacher"] / seconds["distilled"]),
        }
    )


def gain(names=None, seeds=tables.SEEDS):
    """A student's gain is measured from the same model trained on the labels alone."""
    results = measure(tables.tuned(names, seeds, task="classification"))
    return results.groupby(level=[0, 1], sort=False).apply(summarise).T.round(3)


PARTS = (gain,)
