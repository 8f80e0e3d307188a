"""The report: its parts in the order in which a reviewer asks for them."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from consensio._consensio_native import __version__
from consensio._core.files import replacing
from consensio._core.inputs import Table, as_rows, check_same_order
from consensio._core.results import figure, printable
from consensio._data.kinds import DROP
from consensio._estimators.base import TableModel
from consensio._fit.decisions import diagnose
from consensio._model.drift import Finding
from consensio._model.model import Model
from consensio._objective.losses import LOSS_TITLES
from consensio._parsing.column import TableWarning
from consensio._report import charts
from consensio._report.columns import (
    column_importances,
    effects,
    importance_bars,
    typical_values,
    worst_segments,
)
from consensio._report.quality import Evaluation, calibration, case_rows, doubts, trade_off

_MAX_LISTED_COLUMNS, _LONGEST_NAME = 300, 120


@dataclass(frozen=True)
class Report:
    """A page that needs no network and runs no script. It shows in a notebook."""

    _title: str
    _body: str = field(repr=False)

    @property
    def html(self) -> str:
        """The whole document."""
        return str(_template().module.document(self._title, self._body))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as one HTML file, which appears whole or not at all."""
        with replacing(path) as draft:
            draft.write_text(self.html, "utf-8")

    def _repr_html_(self) -> str:
        return str(self._body)


def report(model: TableModel, X: Table = None, y: ArrayLike | None = None) -> Report:
    """Describe a fitted table model on one HTML page, which shows no training row.

    The page says what the model predicts and how well, what to beware of, how each column was
    read, what matters, whether it is calibrated, and what each expert adds.

    Parameters
    ----------
    model : Consensus, KFC, KFCBoost or KFCKernel estimator
    X : data frame, array or list of dicts, optional
        Rows that the model has not seen. The page then shows which columns have shifted.
    y : array-like, optional
        Their targets. The page then adds the real loss and coverage, and the worst segments.

    Returns
    -------
    Report
        It has `save(path)`, and shows in a notebook.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> import consensio
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = consensio.KFCBoostRegressor(random_state=0).fit(X[:300], y[:300])
    >>> "bmi" in consensio.report(model, X[300:], y[300:])._repr_html_()
    True
    """
    if not isinstance(model, TableModel):
        raise TypeError(
            f"report takes a Consensus, KFC, KFCBoost or KFCKernel estimator, not a "
            f"{type(model).__name__}. Of a pipeline or a search, pass the fitted model inside."
        )
    if X is None and y is not None:
        raise ValueError("y was given without X. Pass both, or neither.")
    shells = [model._holding(one) for one in model._models]
    check_same_order(X, y=y)
    targets = [None] * len(shells) if y is None else model._targets_like(y)
    # Table warnings are silenced, since the page reports the same problems.
    with warnings.catch_warnings(action="ignore", category=TableWarning):
        parts = [_describe(shell, X, target) for shell, target in zip(shells, targets, strict=True)]
    title = "A model of " + ", ".join(str(part["target"]) for part in parts)
    return Report(title, _template().module.body(parts, __version__))


def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "name": _as_name, "share": "{:.1%}".format}
    source = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(source, {"frame": charts})


def _as_name(name: object) -> str:
    text = printable(str(name))
    return text if len(text) <= _LONGEST_NAME else f"{text[: _LONGEST_NAME - 1]}…"


def _describe(shell: TableModel, X: Table, y: ArrayLike | None) -> dict[str, Any]:
    model, learner = shell._fitted, shell._learner()
    test = None if y is None else Evaluation.of(model, learner, as_rows(X), y)
    findings = {}
    if X is not None and model.profiles is not None:
        checked = model.profiles.check(as_rows(X), model.profiles.columns)
        findings = dict(zip(model.profiles.columns, checked, strict=True))
    cases, name = list(case_rows(model, test)), shell.target_names_[0]
    return (
        {
            "target": "the target" if name is None else name,
            "estimator": type(shell).__name__,
            "loss": LOSS_TITLES[learner.loss] if model.classes is None else "log loss",
            "n_columns": model.n_columns,
            "cases": cases,
            "figures": [] if test is None else list(test.figures(model)),
            "warnings": [*doubts(cases), *_column_warnings(model, findings)],
            "columns": _column_rows(model, findings),
            "checked": bool(findings),
            "segments": None if test is None else _segment_rows(model, test),
            "experts": None
            if model.summary is None
            else list(zip(*list(shell.summary().values())[:3], strict=True)),
        }
        | _reasons(model)
        | _diagnoses(shell, test)
    )


def _column_warnings(model: Model, findings: dict[int, Finding]) -> Iterator[str]:
    if (encoder := model.encoder) is not None and not encoder.lenient:
        for one in encoder.doubtful[:_MAX_LISTED_COLUMNS]:
            done = (
                "was dropped" if encoder.kinds[one] == DROP else f"was read as {encoder.kinds[one]}"
            )
            name, note = _as_name(encoder.column_names[one]), encoder.notes[one]
            yield f"“{name}” {done}: {note or 'fit warned of that'}."
    for finding in [one for one in findings.values() if one.shifted][:_MAX_LISTED_COLUMNS]:
        yield f"“{_as_name(finding.name)}” has shifted in the new rows: {finding.note}."


def _column_rows(model: Model, findings: dict[int, Finding]) -> list[dict[str, Any]]:
    profiles = model.profiles
    if (encoder := model.encoder if profiles is None else profiles.encoder) is None:
        return []
    described = zip(encoder.column_names, encoder.kinds, encoder.notes, strict=True)
    return [
        {
            "name": name,
            "kind": kind,
            "note": note,
            "profile": profiles and profiles.columns.get(position),
            "typical": "" if profiles is None else typical_values(profiles, position),
            "finding": findings.get(position),
        }
        for position, (name, kind, note) in zip(range(_MAX_LISTED_COLUMNS), described, strict=False)
    ]


def _class_order(model: Model) -> list[int]:
    n_classes = 0 if model.classes is None else len(model.classes)
    return list((model.target and model.target.order) or range(n_classes))


def _reasons(model: Model) -> dict[str, Any]:
    """The importances and the effects, which refer to the last or positive class."""
    order, shares = _class_order(model), column_importances(model)
    output = order[-1] if order else 1
    names = model.labels or [f"x{place}" for place in range(model.n_columns or 0)]
    return {
        "importances": None if shares is None else importance_bars(names, shares),
        "effects": []
        if shares is None or model.profiles is None
        else list(effects(model, shares, output)),
        "shown_class": None if model.classes is None else model.classes[output],
        "classes": [] if model.classes is None else list(model.classes[order]),
    }


def _diagnoses(shell: Any, test: Evaluation | None) -> dict[str, Any]:
    model, order = shell._fitted, _class_order(shell._fitted)
    found = {} if model.diagnostics is None else {"Out of fold": model.diagnostics}
    if test is not None:
        rows = test.rows
        found["Test rows"] = diagnose(model, rows.predictions, rows.y, np.ones(len(rows.y)))
    threshold = abs(order[0] - shell.threshold_) if len(order) == 2 else None
    return {
        "calibration": [calibration(one, title) for title, one in found.items()],
        "threshold": threshold,
        "trade_offs": []
        if threshold is None
        else [trade_off(one, threshold, title) for title, one in found.items()],
        "confusions": [
            (title, one.confusion[np.ix_(order, order)].tolist())
            for title, one in found.items()
            if one.confusion is not None
        ],
    }


def _segment_rows(
    model: Model, test: Evaluation
) -> list[tuple[object, str, int, float, float]] | None:
    """Each segment's column, values, rows and loss, and the loss of the other rows."""
    if model.profiles is None:
        return None
    rows, objective = test.rows, test.objective
    return [
        (name, values, own.sum(), rows.loss(objective, own), rows.loss(objective, ~own))
        for name, values, own in worst_segments(model.profiles, test.X, test.losses(), rows.weights)
    ]
