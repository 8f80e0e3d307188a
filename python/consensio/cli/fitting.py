"""`consensio fit`."""

import sys
import warnings
from collections import Counter
from typing import Any, NamedTuple

import click
import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa

from consensio._core.results import printable
from consensio._data.formats import ASKED_MARKS, infer_number_format
from consensio._data.kinds import CATEGORY, DROP, infer_kind
from consensio._estimators.base import TableModel
from consensio._estimators.consensus import ConsensusClassifier, ConsensusRegressor
from consensio._model.blocks import Format
from consensio._model.cases import expectations
from consensio._objective.losses import LOSS_TITLES
from consensio._parsing.column import NUMBERS, STRINGS, as_text
from consensio._parsing.dates import DateFormat
from consensio._parsing.numbers import NumberFormat
from consensio._parsing.spelling import (
    MISSING_WORDS,
    describe_unparsable,
    find_unparsable,
    fold,
    tidy,
)
from consensio.cli.reading import Reading, Source, are_blank, is_text, opened
from consensio.cli.spelling import ambiguous_number, as_column, date_format_of, mark_shown_by
from consensio.cli.writing import check_output
from consensio.io import save

# A numeric target is taken for classes if it has two values, or this many whole ones at most.
_MAX_CLASS_CODES = 10
_MIN_NUMERIC_SHARE, _PROBED_ROWS, _LISTED_NAMES = 0.8, 5000, 8
_ASKING_FOR = {mark: kind for kind, mark in ASKED_MARKS.items()}


class Request(NamedTuple):
    """The options of `fit`."""

    target: str
    task: str | None
    time: str | None
    subject: str | None
    groups: str | None
    weights: str | None
    drop: tuple[str, ...]
    kinds: tuple[str, ...]
    loss: str | None
    quantile: float | None
    decision: str | None
    costs: tuple[tuple[str, str, float], ...]
    effort: int
    time_limit: float | None
    seed: int


def fit_file(path: str, output: str, reading: Reading, request: Request) -> None:
    if output == "-":
        raise ValueError("A model is not written to a pipe. Give --output a file's name.")
    check_output(output, [path])
    with opened(path, [request.target], reading) as source:
        request = _with_names_of(source, request)
        columns = _read_columns(source, request)
    kinds = {name: kind for name, _, kind in (one.rpartition("=") for one in request.kinds)}
    if kinds.get(request.target) == CATEGORY:
        request = request._replace(task=request.task or "classification")
    kinds = _settled_formats(columns, reading, {n: k for n, k in kinds.items() if n in columns})
    y, known = _read_target(request, columns.pop(request.target), kinds.pop(request.target, None))
    weights = None
    if (name := request.weights) is not None:
        weights = read_numbers(name, columns.pop(name), kinds.pop(name, None))[known]
        if not (weights >= 0).all():
            raise ValueError(f"Some weights in {name!r} are missing or negative. Mend those rows.")
    if not columns:
        raise ValueError("The file has no column to predict from, besides the target. Add some.")
    if request.groups is not None:
        kinds.pop(request.groups, None)
    model = _estimator(request, y, kinds)
    named_y = nw.from_native(pa.table({request.target: y}))[request.target]
    model.fit(pa.table(columns).filter(known), named_y, weights, groups=request.groups)
    save(model, output)
    click.echo("\n".join(map(printable, _summary(model, request, len(y), output))))


def _with_names_of(source: Source, request: Request) -> Request:
    """The request with each column's name spelled as in the file."""

    def own(name: str) -> str:
        return source.names[source.place(name)]

    if malformed := [one for one in request.kinds if "=" not in one]:
        raise ValueError(f"--column takes NAME=KIND, such as zip=category, not {malformed[0]!r}.")
    named: dict[str, Any] = {"target": own(request.target)}
    for role in ("time", "subject", "groups", "weights"):
        if (name := getattr(request, role)) is not None:
            is_word = role in ("time", "subject") and name.lower() in ("none", "auto")
            named[role] = name.lower() if is_word and source.find(name) is None else own(name)
    drop = tuple(map(own, request.drop))
    for role, name in named.items():
        # The target and the weights are not features, and can have no other role.
        taken = [
            named[other] for other in ("target", "weights") if other != role and other in named
        ]
        if name in (*drop, *taken):
            raise ValueError(f"--{role} names {name!r}, and so does another option. Choose one.")
    pairs = (one.rpartition("=") for one in request.kinds)
    return request._replace(**named, drop=drop, kinds=tuple(f"{own(n)}={k}" for n, _, k in pairs))


def _read_columns(source: Source, request: Request) -> dict[str, pa.Array]:
    """The file's columns that have a name and a value, and were not dropped."""
    columns = {}
    every = map(pa.chunked_array, zip(*source.batches, strict=True))
    for place, (name, column) in enumerate(zip(source.names, every, strict=True), 1):
        if name in request.drop:
            continue
        if are_blank(column).all():
            if name in (request.target, request.time, request.subject, request.groups):
                raise ValueError(f"Column {name!r} is empty. Name another.")
            if name and name != request.weights:
                warnings.warn(f"Column {name!r} was left out, since it is empty.", stacklevel=1)
            if name != request.weights:
                continue
        if not name:
            warnings.warn(f"Column number {place} was left out: it has no name.", stacklevel=1)
        elif name in columns:
            raise ValueError(f"Several columns are named {name!r}. Rename them.")
        else:
            columns[name] = column
    return columns


def _settled_formats(
    columns: dict[str, pa.Array], reading: Reading, kinds: dict[str, str]
) -> dict[str, str]:
    """Return `kinds`, plus the date format or decimal mark of each column that needs one stated."""
    formats: dict[str, Format | None] = {}
    for name, text in columns.items():
        if is_text(text) and kinds.get(name, "date") in ("date", "number"):
            present = text.drop_null()
            some = present.take(np.arange(0, len(present), len(present) // _PROBED_ROWS + 1))
            formats[name] = infer_kind(as_column(name, some), None).format
    numbers = [columns[name] for name, form in formats.items() if isinstance(form, NumberFormat)]
    file_mark, settled = reading.decimal or mark_shown_by(numbers), dict(kinds)
    for name, form in formats.items():
        if isinstance(form, DateFormat):
            found = date_format_of(as_column(name, columns[name]), reading.date_format)
            settled |= {name: found.pattern} if found.pattern else {}
        elif isinstance(form, NumberFormat) and not mark_shown_by([columns[name]]):
            own, doubt = infer_number_format(as_column(name, columns[name]))
            if doubt and file_mark is None:
                raise ambiguous_number(name, columns[name])
            if file_mark and (doubt or _marks_matter(columns[name], own, file_mark)):
                settled[name] = _ASKING_FOR[file_mark]
    return settled


def _marks_matter(text: pa.Array, form: NumberFormat, mark: str) -> bool:
    return form.decimal_mark != mark and any(
        "." in one or "," in one for one in text.drop_null().unique().to_pylist()
    )


def read_numbers(name: str, values: pa.Array, kind: str | None) -> np.ndarray:
    """The column as floats, with NaN for a missing value. `kind` may settle the decimal mark."""
    column = as_column(name, values)
    if not column.holds <= {NUMBERS, STRINGS}:
        raise ValueError(f"Column {name!r} holds {min(column.holds)}, not numbers. Convert it.")
    form = NumberFormat()
    if column.codes is not None:
        form = infer_number_format(column, ASKED_MARKS.get(kind or ""))[0]
        if len(form.units) > 1:
            raise ValueError(f"Column {name!r} has the units {form.units}. Convert them to one.")
    return column.per_row(form.read(column))


def read_labels(name: str, values: pa.Array) -> np.ndarray:
    """Each row's class in its commonest spelling, or None. Whole numbers stay numbers."""
    column = as_column(name, values).as_objects()
    typed = pa.types.is_boolean(values.type)
    texts = [
        "" if one is None else str(one).lower() if typed else tidy(as_text(one))
        for one in column.values
    ]
    spellings: dict[str, Any] = dict.fromkeys(MISSING_WORDS - {"none"} | {""})
    for _, text in sorted(zip((-column.counts).tolist(), texts, strict=True)):
        spellings.setdefault(fold(text), text)
    labels = [spellings[fold(text)] for text in texts]
    whole = {one: _as_whole_number(one) for one in labels if one is not None}
    if None not in whole.values():
        labels = [whole.get(one) for one in labels]
    return column.per_row(np.array(labels, object))


def _as_whole_number(text: str) -> int | None:
    """The text as an integer, or None. A code with leading zeros, such as 007, gives None."""
    digits = text.removesuffix(".0").removesuffix(",0")
    is_whole = digits.removeprefix("-").isdecimal() and len(digits) < 18
    return int(digits) if is_whole and str(int(digits)) == digits else None


def _read_target(
    request: Request, values: pa.Array, kind: str | None
) -> tuple[pa.Array, np.ndarray]:
    """The targets, which are floats unless they are classes, and which rows have one."""
    name, labels = request.target, read_labels(request.target, values)
    known = np.array([label is not None for label in labels])
    y: np.ndarray = labels
    if (request.task or _implied_task(request) or _task_of(labels[known])) == "regression":
        y = read_numbers(name, values, kind)
        column = as_column(name, values.filter(known & np.isnan(y)))
        unread = find_unparsable(column, np.full(len(column.values), np.nan))
        if sum(unread.values()) > (1 - _MIN_NUMERIC_SHARE) * known.sum():
            raise ValueError(
                f"The target {name!r} has values that are no numbers, such as "
                f"{next(iter(unread))[:30]!r}. Mend them, or give --task classification."
            )
        if unread:
            warnings.warn(f"In the target {name!r}, {describe_unparsable(unread)}.", stacklevel=1)
        known = ~np.isnan(y)
    if not known.any():
        raise ValueError(f"No row has a value of the target {name!r}. Name another column.")
    if not known.all():
        warnings.warn(f"{(~known).sum()} row(s) with no target were left out.", stacklevel=1)
    return pa.array(y[known].tolist()), known


def _implied_task(request: Request) -> str | None:
    if request.loss or request.quantile:
        return "regression"
    return "classification" if request.decision or request.costs else None


def _task_of(labels: np.ndarray) -> str:
    counts = Counter(labels.tolist())
    column = as_column("", pa.array(list(map(str, counts)), pa.string()))
    numbers = column.per_row(infer_number_format(column)[0].read(column))
    n_read = np.array(list(counts.values())) @ ~np.isnan(numbers)
    distinct = np.unique(numbers[~np.isnan(numbers)])
    padded = any(str(one).isdecimal() and str(one)[0] == "0" != str(one) for one in counts)
    are_codes = padded and len(counts) <= len(labels) / 5
    if len(distinct) <= 2 or n_read < len(labels) / 2 or are_codes:
        return "classification"
    few = len(distinct) <= min(_MAX_CLASS_CODES, len(labels) / 5)
    are_amounts = not (distinct % 1 == 0).all() or np.ptp(distinct) > 2 * _MAX_CLASS_CODES
    return "classification" if few and not are_amounts else "regression"


def _estimator(request: Request, y: pa.Array, kinds: dict[str, str]) -> TableModel:
    keys = {"time": request.time, "subject": request.subject}
    shared: dict[str, Any] = {
        role: None if name == "none" else name for role, name in keys.items() if name is not None
    } | {
        "columns": kinds or None,
        "effort": request.effort,
        "time_limit": request.time_limit,
        "random_state": request.seed,
        "verbose": sys.stderr.isatty(),
    }
    if pa.types.is_floating(y.type):
        if request.decision or request.costs:
            raise ValueError("--decision and --cost are for classes, and the target has values.")
        if request.quantile and request.loss not in (None, "quantile"):
            raise ValueError("--quantile is for --loss quantile. Leave one of them out.")
        loss = request.loss or ("quantile" if request.quantile else "squared_error")
        return ConsensusRegressor(loss=loss, quantile=request.quantile or 0.5, **shared)
    if request.loss or request.quantile or (request.decision and request.costs):
        raise ValueError("Classes take either --decision or --cost, and no --loss or --quantile.")
    classes = {fold(str(label)): label for label in y.unique().to_pylist()}
    costs = {
        (classes.get(fold(true), true), classes.get(fold(said), said)): cost
        for true, said, cost in request.costs
    }
    return ConsensusClassifier(decision=request.decision or costs or None, **shared)


def _summary(model: Any, request: Request, n_rows: int, output: str) -> list[str]:
    target, other = repr(request.target), "classification"
    if isinstance(model, ConsensusClassifier):
        target, other = f"{target} as {len(model.classes_)} classes (classification)", "regression"
    else:
        target += " as values (regression)"
    may_be_other = request.task is None and (
        other == "classification" or model.classes_.dtype == int
    )
    lines = [
        f"Fitted {target} on {n_rows:,} rows." + f" --task {other} overrules that." * may_be_other
    ]
    columns = model.columns_
    for kind in dict.fromkeys(columns.kind):
        names = [name for name, own in zip(columns.name, columns.kind, strict=True) if own == kind]
        more = f" and {len(names) - _LISTED_NAMES} more" * (len(names) > _LISTED_NAMES)
        title = "Not used" if kind == DROP else f"Read as {kind}"
        lines.append(f"{title}: {', '.join(names[:_LISTED_NAMES])}{more}")
    if getattr(model, "decision", None) is not None and model.threshold_ is not None:
        label = model.classes_.tolist()[1]
        lines.append(f"It predicts {label!r} above a probability of {model.threshold_:.3g}.")
    loss = LOSS_TITLES[model.loss] if isinstance(model, ConsensusRegressor) else "log loss"
    return [*lines, f"The loss is the {loss}.", *expectations(model._fitted), f"Saved {output}"]
