"""The pipeline's steps one at a time, for tests that look between them."""

from dataclasses import replace

from sklearn.base import is_classifier

from consensio._data.budget import Budget
from consensio._data.encoding import RawTable, fit_encoder
from consensio._fit.reading import decide_kinds, encode_columns, read_columns, read_rows
from consensio._learn.intervals import calibrate


def prepared(model, X, y, weights=None, groups=None):
    """The dataset and the validation that the model's learner would be given."""
    learner = model._learner()
    ((dataset, validation),) = read_rows(
        learner, X, {None: y}, weights, groups, classify=is_classifier(model)
    )
    raw = read_columns(learner, dataset)
    validation = validation.with_duplicates(raw.columns.values())
    raw = decide_kinds(learner, dataset, validation, raw)
    validation = learner.validate(dataset, validation)
    return encode_columns(learner, dataset, validation, raw), validation


def out_of_fold(model, X, y, weights=None, groups=None, *, objective=None, budget=None):
    """Fit the model as an ensemble fits an expert, and return its out-of-fold predictions."""
    learner, (dataset, validation) = model._learner(), prepared(model, X, y, weights, groups)
    dataset = replace(dataset, objective=objective or dataset.objective)
    learned = learner.fit(dataset, validation, budget or Budget())
    combined = learner.combine(learned, dataset, validation)
    model._model = combined.model(calibrate(combined, in_ensemble=True))
    return learned.out_of_fold


def encoder_of(X, columns=None):
    """An encoder that has seen no target."""
    return fit_encoder(RawTable.read(X, columns))[0]


def encode(X, columns=None):
    return fit_encoder(RawTable.read(X, columns))[1]
