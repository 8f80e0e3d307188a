"""Several targets: a model for each, whose answers are joined as scikit-learn joins them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils import Bunch

from consensio._core.results import ResultTable
from consensio._model.model import Targets

_Method = TypeVar("_Method", bound=Callable[..., Any])
#: A function that joins the targets' answers into one, given those answers and the targets' names.
_Join = Callable[[list[Any], list[Any]], Any]


def for_each_target(join: _Join) -> Callable[[_Method], _Method]:
    """Let a method or a property of a table model with one target serve several too."""

    def extend(method: _Method) -> _Method:
        @functools.wraps(method)
        def extended(shell: Any, *arguments: Any, **options: Any) -> Any:
            if not isinstance(vars(shell).get("_model"), Targets):
                return method(shell, *arguments, **options)
            shells = shell.estimators_
            for one in shells[1:]:
                one._warns_of_drift = False
            answers = [method(one, *arguments, **options) for one in shells]
            return join(answers, shell.target_names_)

        return cast(_Method, extended)

    return extend


def as_list(answers: list[Any], names: list[Any]) -> list[Any]:
    return answers


def as_first(answers: list[Any], names: list[Any]) -> Any:
    return answers[0]


def as_mean(answers: list[np.ndarray], names: list[Any]) -> np.ndarray:
    return np.mean(answers, axis=0)


def as_figures(answers: list[float], names: list[Any]) -> np.ndarray:
    return np.array(answers)


def by_row(answers: list[np.ndarray], names: list[Any]) -> np.ndarray | list[np.ndarray]:
    """Stack the answers as (rows, targets, ...), or list them if their shapes differ.

    Labels keep their types.
    """
    if len({one.shape for one in answers}) > 1:
        return answers
    mixed = len({one.dtype.kind for one in answers}) > 1
    return np.stack(answers, axis=1, dtype=object if mixed else None)


def side_by_side(answers: list[np.ndarray], names: list[Any]) -> np.ndarray:
    return np.hstack(answers)


def prefixed(answers: list[np.ndarray], names: list[Any]) -> np.ndarray:
    pairs = zip(names, answers, strict=True)
    return np.array([f"{name}_{one}" for name, own in pairs for one in own], object)


def as_one_table(tables: list[ResultTable], names: list[Any]) -> ResultTable:
    """The tables one below another, with a first column `target`."""
    pairs = list(zip(names, tables, strict=True))
    columns: dict[str, Any] = {
        "target": [name for name, table in pairs for _ in next(iter(table.values()))]
    }
    for key, first in tables[0].items():
        values = [value for table in tables for value in table[key]]
        columns[key] = np.array(values) if isinstance(first, np.ndarray) else values
    return ResultTable(**columns)


def as_one_check(tables: list[ResultTable], names: list[Any]) -> ResultTable:
    """Merge the drift checks. A column is shifted if any target's model finds it so."""
    rows: dict[object, tuple[Any, ...]] = {}
    for table in tables:
        for row in zip(*table.values(), strict=True):
            name, shifted = row[:2]
            if name not in rows or (shifted and not rows[name][1]):
                rows[name] = row
    return findings_table(list(rows.values()))


def findings_table(rows: Sequence[Sequence[Any]]) -> ResultTable:
    names, shifted, *figures, notes = ([row[place] for row in rows] for place in range(6))
    missing, unseen, distance = np.array(figures, float)
    return ResultTable(
        name=names,
        shifted=np.array(shifted, bool),
        missing=missing,
        unseen=unseen,
        distance=distance,
        note=notes,
    )


def as_one_explanation(answers: list[Bunch], names: list[Any]) -> Bunch:
    """Stack the explanations on a last axis, or list them if a target has over two classes."""
    joined: dict[str, Any] = {
        key: [one[key] for one in answers] for key in answers[0] if key != "columns"
    }
    if all(one.contributions.ndim == 2 for one in answers):
        joined |= {key: np.stack(joined[key], axis=-1) for key in ("baseline", "contributions")}
    return Bunch(**joined, columns=answers[0].columns, targets=names)
