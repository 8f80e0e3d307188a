"""What the page says of the predictions: their losses, their calibration and their threshold."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.metrics import roc_auc_score

from consensio._core.inputs import Table
from consensio._core.numerics import power_of_two_near
from consensio._core.results import figure
from consensio._core.targets import distinct_labels, read_target
from consensio._data.dataset import Dataset
from consensio._fit.rows import Judged
from consensio._learn.learner import Learner
from consensio._model.cases import SHUFFLED, describe_cases
from consensio._model.decisions import Diagnostics
from consensio._model.model import CaseLoss, Model
from consensio._objective.losses import LogLoss, SquaredError
from consensio._objective.objective import Objective
from consensio._report.charts import Chart, Line, line_chart, percent

COVERAGE = 0.9


@dataclass(frozen=True)
class Evaluation:
    """Test rows and the model's predictions. Rows carry any class weights, as the loss does."""

    X: Table
    objective: Objective
    rows: Judged
    #: Each row's case.
    cases: np.ndarray
    #: Whether each row's 90% interval or set covers its target, and its size. Both may be None.
    covered: np.ndarray | None
    sizes: np.ndarray | None

    @classmethod
    def of(cls, model: Model, learner: Learner, X: Table, y: Any) -> Self:
        table = model.read(X)
        target = (
            read_target(y, len(table))
            if model.classes is None
            else _class_numbers(y, model.classes, len(table))
        )
        objective: Objective = (
            SquaredError() if model.classes is None else LogLoss(len(model.classes))
        )
        dataset, predictions = (
            learner.configure(Dataset(X, target, model.classes, objective, None)),
            model.predict(table),
        )
        objective = (
            dataset.objective
            if model.classes is not None
            else dataset.objective.scaled_to(target - predictions)
        )
        numbers, covered, sizes = np.arange(len(table)), None, None
        if model.set_bounds:
            sets = model.predict_sets(table, COVERAGE)
            covered, sizes = sets[numbers, target], sets.sum(axis=1)
        elif model.intervals is not None:
            lower, upper = model.predict_quantiles(table, 0.5 + np.array([-0.5, 0.5]) * COVERAGE).T
            covered, sizes = (lower <= target) & (target <= upper), upper - lower
        ordinary = model.validation[0].case if model.validation else SHUFFLED
        cases = model.by_case(
            table,
            lambda _, rows: np.full(len(rows), ordinary, object),
            lambda case, _, rows, keys: np.full(len(rows), case.name, object),
        )
        rows = Judged("", numbers, predictions, target, dataset.unit_weights, numbers)
        return cls(X, objective, rows, cases, covered, sizes)

    def losses(self) -> np.ndarray:
        """Each row's loss, up to a common factor that prevents overflow."""
        y, predictions = self.rows.y, self.rows.predictions
        if not self.objective.is_quadratic:
            return self.objective.row_losses(y, predictions)
        unit = power_of_two_near(np.append(y, predictions))
        return self.objective.row_losses(y / unit, predictions / unit)

    def figures(self, model: Model) -> Iterator[tuple[str, str]]:
        y, predictions = self.rows.y, self.rows.predictions
        if model.classes is None:
            unit = power_of_two_near(np.append(y, predictions))
            errors = y / unit - predictions / unit
            yield "Mean absolute error", figure(unit * np.abs(errors).mean())
            if np.ptp(y):
                yield "R²", f"{1 - np.mean(errors**2) / np.var(y / unit):.3f}"
        else:
            yield "Accuracy", f"{np.mean(model.choose(predictions) == y):.1%}"
            if len(model.classes) == 2 and np.ptp(y):
                yield "AUC", f"{roc_auc_score(y, predictions[:, 1]):.3f}"
        if self.covered is not None and self.sizes is not None:
            noun, size = ("intervals", "width") if model.classes is None else ("sets", "size")
            yield f"{COVERAGE:.0%} {noun} cover", f"{self.covered.mean():.1%}"
            yield f"Their mean {size}", figure((self.sizes / len(y)).sum())


def _class_numbers(y: Any, classes: np.ndarray, n_rows: int) -> np.ndarray:
    (labels, codes), known = distinct_labels(y, n_rows), classes.tolist()
    if unknown := [label for label in labels.tolist() if label not in known]:
        raise ValueError(
            f"y has the label {unknown[0]!r}, which is none of the model's classes, {known[:30]}. "
            "Respell it, or drop those rows."
        )
    return np.array([known.index(label) for label in labels.tolist()])[codes]


class CaseRow(NamedTuple):
    rows: str
    claimed: CaseLoss | None
    #: These are the number, the loss and the coverage of this case's test rows.
    n_tested: int = 0
    tested: CaseLoss | None = None
    coverage: float | None = None


def case_rows(model: Model, test: Evaluation | None) -> Iterator[CaseRow]:
    claims, words = (
        {one.case: one for one in model.validation if np.isfinite(one.loss)},
        describe_cases(model),
    )
    for case in dict.fromkeys([*claims, *(() if test is None else test.cases)]):
        if test is None or not len(rows := np.flatnonzero(test.cases == case)):
            yield CaseRow(words[case], claims[case])
        else:
            coverage = None if test.covered is None else test.covered[rows].mean()
            tested = test.rows.take(rows).score(test.objective)
            yield CaseRow(words[case], claims.get(case), len(rows), tested, coverage)


def doubts(rows: list[CaseRow]) -> Iterator[str]:
    for kind, claimed, n_tested, tested, coverage in rows:
        if claimed and claimed.loss > 0.98 * claimed.baseline_loss:
            yield f"On {kind}, the model is hardly better than a constant, or worse."
        if (
            claimed
            and tested
            and tested.loss - 1.2 * claimed.loss
            > 2 * np.hypot(tested.standard_error, claimed.standard_error)
        ):
            found, expected = figure(tested.loss), figure(claimed.loss)
            yield f"On {kind}, the test loss is {found}, well above the expected {expected}."
        if coverage is not None and coverage < COVERAGE - 0.03 - 0.75 / np.sqrt(n_tested):
            yield f"On {kind}, the coverage is {coverage:.0%} where {COVERAGE:.0%} was asked."


def calibration(found: Diagnostics, title: str) -> Chart:
    x = found.predicted
    if found.error_band is None:
        lines = [
            Line(x[[0, -1]], x[[0, -1]], "guide", "ideal"),
            Line(x, found.observed, "first", "observed share"),
        ]
        return line_chart(title, "Predicted probability", lines, percent, percent)
    lines = [
        Line(x[[0, -1]], np.zeros(2), "guide"),
        Line(x, found.observed - x, "first", "mean of truth less prediction"),
        Line(x, found.error_band[0], "second", "80% lie between"),
        Line(x, found.error_band[1], "second"),
    ]
    return line_chart(title, "Prediction", lines)


def trade_off(found: Diagnostics, threshold: float, title: str) -> Chart:
    assert found.trade_off is not None
    thresholds, false, true = found.trade_off[found.trade_off[:, 1:].any(axis=1)].T
    lines = [
        Line(np.full(2, threshold), np.array([0.0, 1]), "guide", "threshold in use"),
        Line(thresholds, true / (true + false), "first plain", "precision"),
        Line(thresholds, true / (true.max(initial=0) or np.nan), "second plain", "recall"),
        Line(thresholds, true + false, "third plain", "rows flagged"),
    ]
    return line_chart(title, "Threshold", lines, percent, percent)
