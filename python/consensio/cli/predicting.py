"""The commands that take a saved model."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import click
import numpy as np
import pyarrow as pa

from consensio._core.inputs import rows_counted_from
from consensio._data.totals import find_totals
from consensio._estimators.base import TableModel
from consensio._model.drift import format_of
from consensio._onnx import to_onnx
from consensio._parsing.numbers import NumberFormat
from consensio._parsing.spelling import fold
from consensio._report.page import report
from consensio.cli.fitting import read_labels, read_numbers
from consensio.cli.reading import Reading, Source, opened
from consensio.cli.spelling import Respeller
from consensio.cli.writing import check_output, write_table, writing
from consensio.io import load

#: `check` and `report` look at a random sample of a longer file.
MAX_SAMPLED_ROWS = 100_000
_Columns = list[tuple[str, Any]]


def _load(path: str) -> Any:
    if not isinstance(model := load(path), TableModel):
        raise ValueError(f"{path!r} holds a {type(model).__name__}, which is no table model.")
    return model


def _needed(model: TableModel) -> list[str]:
    if (labels := model._models[0].labels) is None:
        raise ValueError(
            "This model was fitted on an array, so its columns have no names to find in a file. "
            "Fit it on a data frame."
        )
    used = set().union(*(one.used_columns for one in model._models))
    return [str(labels[position]) for position in sorted(used)]


def _respeller(model: TableModel, reading: Reading) -> Respeller:
    respeller = Respeller(reading, {}, {}, set())
    for one in model._models:
        profiles = {} if one.profiles is None else one.profiles.columns
        for encoder in one.encoders:
            for position, name in encoder.needed.items():
                if (form := format_of(encoder, position)) is not None:
                    respeller.formats[str(name)] = form
                if position in encoder.respelled or position in encoder.levels:
                    respeller.spelled.add(str(name))
                if position in profiles and (seen := profiles[position].distribution):
                    respeller.seen |= {str(name): seen.values} if seen.ordered else {}
    return respeller


def predict_file(
    model_path: str,
    path: str,
    output: str,
    reading: Reading,
    keep: Sequence[str],
    interval: float | None,
    reasons: int,
) -> None:
    check_output(output, [model_path, path])
    model = _load(model_path)
    needed, respell = _needed(model), _respeller(model, reading)

    def answers(source: Source) -> Iterator[_Columns]:
        places, n_before = {name: source.place(name) for name in needed}, 0
        kept = dict.fromkeys(map(source.place, keep))
        for batch in source.batches:
            given = {name: batch[place] for name, place in places.items()}
            # A model that reads no column gets a dummy one, from which it counts the rows.
            X = pa.table(respell(given) or {"": batch[0]})
            if not n_before and (totals := find_totals(X, np.arange(len(X)))) is not None:
                note = (
                    f"Row {totals + 1} looks like a row of totals, whose prediction means nothing."
                )
                warnings.warn(note, stacklevel=1)
            columns = [(source.names[place], batch[place]) for place in kept]
            with rows_counted_from(n_before + 1):
                for one in getattr(model, "estimators_", [model]):
                    suffix = "" if one is model else f"_{one.target_names_[0]}"
                    found = _predictions(one, X, interval) + _reasons(one, X, given, reasons)
                    columns += [(name + suffix, values) for name, values in found]
            n_before += len(X)
            yield columns

    with opened(path, needed, reading) as source:
        write_table(answers(source), output, reading.threads)


def _predictions(model: Any, X: pa.Table, coverage: float | None) -> _Columns:
    if not hasattr(model, "classes_"):
        bounds = () if coverage is None else model.predict_interval(X, coverage)
        return [("prediction", model.predict(X)), *zip(("lower", "upper"), bounds, strict=False)]
    probabilities, classes = model.predict_proba(X), model.classes_.tolist()
    if model._fitted.labels_follow_probabilities:
        labels = pa.array(classes).take(model._fitted.choose(probabilities))
    else:
        labels = pa.array(model.predict(X).tolist())
    columns = [("prediction", labels)]
    columns += [
        (f"probability_{one}", own) for one, own in zip(classes, probabilities.T, strict=True)
    ]
    if coverage is not None:
        sets, of_row = np.unique(model.predict_set(X, coverage), axis=0, return_inverse=True)
        texts = [" | ".join(map(str, model.classes_[chosen])) for chosen in sets]
        columns.append(("set", pa.array(texts).take(of_row)))
    return columns


def _reasons(model: Any, X: pa.Table, given: dict[str, pa.Array], count: int) -> _Columns:
    """The largest contributions. With three classes or more, they explain the predicted class."""
    if not (count := min(count, len(given))):
        return []
    why, rows = model.explain(X), np.arange(len(X))
    contributions = why.contributions
    if contributions.ndim == 3:
        contributions = contributions[rows, :, np.searchsorted(model.classes_, model.predict(X))]
    names = list(map(str, why.columns))
    contributions = contributions[:, [names.index(name) for name in given]]
    values = [(name, column.to_pylist()) for name, column in given.items()]
    columns: _Columns = []
    for rank, chosen in enumerate(np.argsort(-abs(contributions), kind="stable").T[:count], 1):
        pairs = ((values[one][0], values[one][1][row]) for row, one in enumerate(chosen))
        texts = [f"{name} is missing" if own is None else f"{name} = {own}" for name, own in pairs]
        columns += [(f"reason_{rank}", texts), (f"effect_{rank}", contributions[rows, chosen])]
    return columns


def _sample(source: Source, places: dict[str, int], respell: Respeller) -> pa.Table:
    """A reservoir sample in file order: each row draws a number, and the lowest draws are kept."""
    random, n_rows = np.random.default_rng(0), 0
    table, draws = None, np.empty(0)
    for batch in source.batches:
        new = pa.table({name: batch[place] for name, place in places.items()} or {"": batch[0]})
        table = new if table is None else pa.concat_tables([table, new])
        draws, n_rows = np.append(draws, random.random(len(new))), n_rows + len(new)
        if len(draws) > MAX_SAMPLED_ROWS:
            kept = np.sort(np.argpartition(draws, MAX_SAMPLED_ROWS)[:MAX_SAMPLED_ROWS])
            table, draws = table.take(kept), draws[kept]
    assert table is not None
    if n_rows > len(table):
        warnings.warn(f"{len(table):,} of the {n_rows:,} rows were drawn at random.", stacklevel=1)
    return pa.table(respell({name: table[name].combine_chunks() for name in table.column_names}))


def _present(source: Source, names: Sequence[str]) -> dict[str, int]:
    return {name: place for name in names if (place := source.find(name)) is not None}


def check_file(model_path: str, path: str, reading: Reading) -> bool:
    """Print the findings, and return whether any column has shifted or is absent."""
    model = _load(model_path)
    with opened(path, needed := _needed(model), reading) as source:
        places = _present(source, needed) or {name: source.place(name) for name in needed}
        findings = model.check(_sample(source, places, _respeller(model, reading)))
    click.echo(repr(findings))
    return bool(findings.shifted.any())


def report_file(model_path: str, path: str | None, output: str, reading: Reading) -> None:
    check_output(output, [model_path] if path is None else [model_path, path])
    model = _load(model_path)
    page = report(model) if path is None else report(model, *_test_rows(model, path, reading))
    with writing(output) as draft:
        draft.write_text(page.html, "utf-8")


def _test_rows(model: Any, path: str, reading: Reading) -> tuple[pa.Table, np.ndarray | None]:
    needed, respell = _needed(model), _respeller(model, reading)
    names = [str(name) for name in model.target_names_]
    is_numeric = model._models[0].classes is None
    for name, one in zip(names if is_numeric else (), model._models, strict=False):
        respell.formats[name] = NumberFormat()
        respell.seen |= {name: one.diagnostics.observed} if one.diagnostics else {}
    with opened(path, needed, reading) as source:
        targets = _present(source, names)
        X = _sample(source, {name: source.place(name) for name in needed} | targets, respell)
    if None in model.target_names_:
        warnings.warn("The model's target has no name, so the page has no scores.", stacklevel=1)
        return X, None
    if len(targets) < len(names):
        warnings.warn(
            f"The file lacks the target {names}, so the page has no scores.", stacklevel=1
        )
        return X, None
    if is_numeric:
        y = np.column_stack([read_numbers(name, X[name], None) for name in names])
        known = ~np.isnan(y).any(axis=1)
    else:
        pairs = zip(names, model._models, strict=True)
        y = np.array([_as_classes(read_labels(n, X[n]), m.classes) for n, m in pairs], object).T
        known = np.array([None not in row for row in y.tolist()])
    if not known.all():
        warnings.warn(f"{(~known).sum()} row(s) with no target were not scored.", stacklevel=1)
    if not known.any():
        return X, None
    return X.filter(known), y[known] if len(names) > 1 else np.array(y[known, 0].tolist())


def _as_classes(labels: np.ndarray, classes: np.ndarray) -> list[object]:
    known = {fold(str(one)).removesuffix(".0"): one for one in classes.tolist()}
    return [None if one is None else known.get(fold(str(one)), one) for one in labels]


def export_model(model_path: str, output: str, quantiles: Sequence[float]) -> None:
    check_output(output, [model_path])
    exported = to_onnx(_load(model_path), quantiles or None)
    with writing(output) as draft:
        draft.write_bytes(exported.SerializeToString())
