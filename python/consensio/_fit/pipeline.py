"""From training rows to a model."""

import sys
import warnings
from dataclasses import replace

from consensio._core.memory import check_room
from consensio._core.results import printable
from consensio._data.budget import Budget
from consensio._data.dataset import Dataset
from consensio._data.encoding import RawTable
from consensio._data.leaks import with_leaks_noted
from consensio._data.profiles import fit_profiles
from consensio._data.validation import Validation
from consensio._fit.cases import fit_cases
from consensio._fit.decisions import read_decision, with_decisions
from consensio._fit.reading import decide_kinds, read_columns, sample_for_reading, target_for
from consensio._fit.rows import Fitted, Rows
from consensio._fit.search import Structure, find_structure
from consensio._learn.learner import Learner
from consensio._model.cases import FUTURE, NEW_SUBJECT, SHUFFLED, expectations
from consensio._model.model import HeldOut, Model

MAX_CLASSES = 1000
_NAMED_CASES = {"time": FUTURE, "subject": NEW_SUBJECT}
# About how many numbers a fit holds for each row and class.
_VALUES_PER_CLASS = 24
# The share of its time limit by which a fit may be late without a warning.
_TOLERATED_OVERRUN = 0.15


def fit_targets(
    learner: Learner, targets: list[tuple[Dataset, Validation]], budget: Budget
) -> list[Model]:
    """A model for each target of one table, whose columns are read once."""
    for dataset, _ in targets:
        read_decision(learner.decision, dataset.classes, dataset.label)
    models, raw = [], None
    for done, (dataset, validation) in enumerate(targets):
        own = budget.share(1 / (len(targets) - done))
        # A Dask fit passes a sample that is already encoded and split, so it skips the reading.
        rows = Rows(None, dataset, validation)
        if dataset.prepared is None:
            rows = _read(learner, dataset, validation, own, raw)
        models.append(_fit_rows(learner, rows, own))
        raw = rows.raw
    _warn_if_late(learner.time_limit, budget)
    return models


def fit_model(learner: Learner, dataset: Dataset, validation: Validation, budget: Budget) -> Model:
    return fit_targets(learner, [(dataset, validation)], budget)[0]


def _fit_rows(learner: Learner, rows: Rows, budget: Budget) -> Model:
    """Find the time and the subject, fit the ordinary model and the other cases, add decisions."""
    structure = Structure()
    if rows.dataset.prepared is None:
        structure = find_structure(learner, rows, budget)
        rows = _checked(rows, structure)

    fitted = rows.fit(learner, budget.share(structure.ordinary_share))
    model, judged = fitted.model(), [fitted.judged(_ordinary_case(fitted))]
    found = fit_cases(learner, rows, structure, fitted, judged[0], budget)
    judged += [own for _, own in found]

    # If the user named `time` or `subject`, that case gives the held-out loss and decision rule.
    named = [_NAMED_CASES[name] for name in learner.named_keys]
    main = next((one for one in reversed(judged) if one.case in named), judged[0])
    objective = fitted.combined.dataset.objective
    model = replace(
        model,
        cases=[case for case, _ in found],
        validation=list({one.case: one.score(objective) for one in judged}.values()),
        held_out=HeldOut(main.positions, main.predictions, main.loss(objective)),
        target=rows.dataset.label,
        profiles=fit_profiles(
            fitted.dataset,
            fitted.validation,
            model.encoder,
            model.header.unread if model.header else (),
        ),
    )
    model = with_decisions(model, learner.decision, judged, main, rows.dataset)
    if learner.verbose:
        print(*map(printable, expectations(model)), sep="\n", file=sys.stderr)
    return model


def _read(
    learner: Learner,
    dataset: Dataset,
    validation: Validation,
    budget: Budget,
    known: RawTable | None,
) -> Rows:
    """Read the columns and decide their kinds. `known` is the table as read for another target."""
    learner.check()
    if learner.reads_table:
        _check_classes(dataset)
    dataset, validation = sample_for_reading(learner, dataset, validation, budget)
    if known is not None and known.X is dataset.X:
        raw: RawTable | None = replace(known, quiet=True)
    else:
        raw = read_columns(learner, dataset)
    if raw is None:
        return Rows(None, dataset, validation)
    validation = validation.with_duplicates(raw.columns.values())
    return Rows(decide_kinds(learner, dataset, validation, raw), dataset, validation)


def _checked(rows: Rows, structure: Structure) -> Rows:
    """Warn of columns that leak the target, and keep the subjects' names out of the model."""
    if (raw := rows.raw) is None:
        return rows
    if (target := target_for(raw, rows.dataset, rows.validation)) is not None:
        raw = with_leaks_noted(raw, target, rows.validation.weighted_rows, structure.columns)
    time, subject = keys = (
        rows.dataset.keys if structure.columns == (None, None) else structure.columns
    )
    return Rows(
        replace(raw, time=time, subject=subject), replace(rows.dataset, keys=keys), rows.validation
    )


def _ordinary_case(fitted: Fitted) -> str:
    """The case that the ordinary model's splits validate."""
    if fitted.validation.given_groups is not None:
        return NEW_SUBJECT
    return FUTURE if fitted.validation.runs_forward else SHUFFLED


def _check_classes(dataset: Dataset) -> None:
    n_rows, n_classes = len(dataset), dataset.objective.n_classes
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"y has {n_classes} classes, and this model takes at most {MAX_CLASSES}. "
            "Merge the rare ones, or give ConsensusClassifier experts of your own."
        )
    what = f"Out-of-fold predictions for {n_rows} rows and {n_classes} classes"
    check_room(_VALUES_PER_CLASS * n_rows * n_classes, what, "Use fewer rows or classes.")


def _warn_if_late(limit: float | None, budget: Budget) -> None:
    if limit is not None and (overrun := budget.overrun) > _TOLERATED_OVERRUN * limit:
        warnings.warn(
            f"fit took {limit + overrun:.3g} s. time_limit={limit:g} is below what reading the "
            "table and the shortest fit take. Raise it, or use fewer rows, columns or experts.",
            stacklevel=4,
        )
