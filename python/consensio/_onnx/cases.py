"""Builds the ONNX graph of a model's predictions and quantiles.

The graph routes duplicates, new subjects and later dates to their own cases, as `Model` does.
"""

from collections.abc import Callable
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from consensio._model.adapted import Adapted
from consensio._model.cases import (
    HORIZONS,
    LARGEST_STEPS,
    LEAST_PROBABILITY,
    LONGEST_HORIZON,
    SERIES_BITS,
    TREND_DOUBT,
    Duplicates,
    Future,
    NewSubjects,
)
from consensio._model.ensemble import Ensemble, Pool
from consensio._model.model import Case, Model, OwnTable
from consensio._model.quantiles import at_levels
from consensio._onnx.combiners import combine
from consensio._onnx.experts import local_models, predict
from consensio._onnx.graph import NoConverterError, Value, join, on_rows
from consensio._onnx.quantiles import quantiles
from consensio._onnx.table import Rows, Table, interpolate
from consensio.kfc.models import LinearModels


class Answer(NamedTuple):
    #: (rows, 1) values, or (rows, classes).
    prediction: Value
    #: (rows, levels), if any were asked for.
    quantiles: Value | None
    #: The encoded columns, which the `Duplicates` case hashes. The other cases leave this None.
    values: Value | None = None

    def joined(self) -> Value:
        return (
            self.prediction if self.quantiles is None else join([self.prediction, self.quantiles])
        )


def width_of(model: Model) -> int:
    return 1 if model.classes is None else len(model.classes)


def answer(model: Model, rows: Rows, levels: np.ndarray | None) -> Answer:
    """Add the nodes that compute the model's prediction, and its quantiles at any `levels`.

    Each case adjusts the output of the model without that case, so no part is in the graph twice.
    """
    if model.cases:
        return _answer_case(model.cases[-1], model.rest, rows, levels)
    assert model.encoder is not None
    table, experts = Table(rows, model.encoder), None
    if isinstance(ensemble := model.predictor, Ensemble):
        experts = _ask(ensemble, table, width_of(model))
        prediction = combine(ensemble.combiner, experts, table)
        if ensemble.recalibration is not None:
            prediction = combine(ensemble.recalibration, prediction, table)
        if isinstance(ensemble.experts, LinearModels) and ensemble.experts.target is not None:
            prediction = prediction.clip(*ensemble.experts.target.bounds)
    else:
        prediction = table.average(lambda some: predict(model.predictor, some), width_of(model))
    if levels is None:
        return Answer(prediction, None, table.values)
    found = quantiles(model.intervals, levels, prediction, experts, table.values)
    return Answer(prediction, found, table.values)


def _ask(ensemble: Ensemble, table: Table, width: int) -> Value:
    """The active experts' predictions."""
    panel, active = ensemble.experts, ensemble.active
    if isinstance(panel, LinearModels):
        found = table.average(lambda some: local_models(panel, some), len(ensemble.names) * width)
        found = found.reshape(0, len(ensemble.names), width).take(active, 1)
        return found.op("Flatten") if width == 1 else found
    assert isinstance(panel, Pool)
    answers = []
    for expert in panel.take(active).experts:
        first, *others = (_ask_one(one, table, width) for one in expert.models)
        answers.append(first.op("Sum", *others) / len(expert.models) if others else first)
    return join(answers) if width == 1 else join(answers).reshape(0, len(answers), width)


def _ask_one(expert: Any, table: Table, width: int) -> Value:
    if isinstance(expert, OwnTable):
        # This expert encodes X itself, so it gets the true day of the year, not `Rows.held`.
        return answer(expert.model, Rows(table.rows.inputs, table.rows.matrix), None).prediction
    if isinstance(expert.predictor, Ensemble):
        return answer(expert, table.rows, None).prediction
    return table.average(lambda some: predict(expert.predictor, some), width)


def models_in(model: Model) -> list[Model]:
    """The model and every model inside it that reads X. A user's own estimator is refused."""
    found = [model]
    for case in model.cases:
        inner = case.model if isinstance(case, NewSubjects) else getattr(case, "shape", None)
        found += [] if inner is None else models_in(inner)
    if not isinstance(ensemble := model.predictor, Ensemble) or isinstance(
        ensemble.experts, LinearModels
    ):
        return found
    if not isinstance(ensemble.experts, Pool):
        raise NoConverterError("ONNX has no converter for your local_model. Fit again without it.")
    for expert in ensemble.experts.take(ensemble.active).experts:
        for one in expert.models:
            if isinstance(one, Adapted):
                raise NoConverterError(
                    f"ONNX has no converter for the expert {expert.name!r}, which is your own "
                    f"{type(one.estimator).__name__}. Fit again without it."
                )
            found += models_in(one.model) if isinstance(one, OwnTable) else []
    return found


def _on_some(chosen: Value, rows: Rows, function: Callable[[Rows], Value], width: int) -> Value:
    """`function` of the `chosen` rows alone, and zeros for the others."""
    if rows.held is None:
        return on_rows(chosen, lambda some: function(Rows(rows.inputs, some)), rows.matrix, width)
    source, day, later = rows.held

    def held(some: Value) -> Value:
        return function(Rows(rows.inputs, some, (source, day, some.slice(-1, axis=1) > 0)))

    return on_rows(chosen, held, join([rows.matrix, later.astype(float)]), width)


@singledispatch
def _answer_case(case: Case, rest: Model, rows: Rows, levels: np.ndarray | None) -> Answer:
    raise NoConverterError(f"ONNX has no converter for the case {case.name!r}.")


@_answer_case.register
def _(case: Duplicates, rest: Model, rows: Rows, levels: np.ndarray | None) -> Answer:
    usual = answer(rest, rows, levels)
    assert usual.values is not None
    steps = (usual.values / case.steps).clip(-LARGEST_STEPS, LARGEST_STEPS).astype(np.float32)
    hashes = steps.op("Round").astype(np.int64) @ case.factors
    places = hashes.look_up(case.hashes, np.arange(len(case.hashes)), -1)
    found, counts = (places >= 0).expand_dims(1), places.rows_of(case.counts).expand_dims(1)
    shares, means = counts / (counts + case.prior_weight), places.rows_of(case.means)
    means = join([1 - means, means]) if width_of(rest) == 2 else means
    prediction = found.where(shares * means + (1 - shares) * usual.prediction, usual.prediction)
    if levels is None:
        return usual._replace(prediction=prediction)
    own = quantiles(case.intervals, levels, prediction, None, usual.values)
    return Answer(prediction, found.where(own, usual.quantiles), usual.values)


@_answer_case.register
def _(case: NewSubjects, rest: Model, rows: Rows, levels: np.ndarray | None) -> Answer:
    new, share = rows.encode(case.subjects) < 0, case.ordinary_share
    sizes = [width_of(rest)] if levels is None else [1, len(levels)]

    def asked(model: Model, chosen: Value) -> list[Value]:
        found = _on_some(
            chosen, rows, lambda some: answer(model, some, levels).joined(), sum(sizes)
        )
        return found.split(sizes, 1)

    own = asked(case.model, new)
    usual = answer(rest, rows, levels).joined().split(sizes, 1) if share else asked(rest, ~new)
    shift = (usual[0] - own[0]) * share
    prediction = new.where(own[0] + shift, usual[0])
    if levels is None:
        return Answer(prediction, None)
    intervals = case.model.intervals
    assert intervals is not None
    moved = (own[1] + shift).clip(*intervals.support.bounds * intervals.unit)
    return Answer(prediction, new.where(moved, usual[1]))


@_answer_case.register
def _(case: Future, rest: Model, rows: Rows, levels: np.ndarray | None) -> Answer:
    later, horizon, series = _find_later(case, rows)
    held = (
        rows
        if case.held_day is None
        else Rows(rows.inputs, rows.matrix, (case.column, case.held_day, later))
    )
    usual, shape = answer(rest, held, levels), case.shape
    both = [usual.prediction] * 2
    if shape is not None:
        both[1] = _on_some(
            later, rows, lambda some: answer(shape, some, None).prediction, width_of(rest)
        )
    prediction = _forecast(case, both, series, horizon)
    if levels is None or usual.quantiles is None:
        return Answer(later.where(prediction, usual.prediction), None)

    errors = case.errors
    assert errors is not None
    growth = abs(prediction - _forecast(case, both, series, horizon * 0))
    size = (abs(prediction / errors.unit) + errors.SMALL) ** errors.power
    spread = (horizon * errors.diffusion + 1 + (horizon * errors.drift) ** 2).sqrt()
    found = size * spread * (errors.unit * at_levels(errors.errors[None], levels))
    found = _add_in_quadrature(found, growth * (TREND_DOUBT * special.ndtri(levels)))
    own = usual.quantiles - usual.prediction
    own = own * _moves(case, 0, series, horizon) if case.forecast.multiplies else own
    unknown = series.equals(len(case.series)).expand_dims(1)
    found = (prediction + unknown.where(_add_in_quadrature(own, found), found)).clip(*errors.bounds)
    return Answer(later.where(prediction, usual.prediction), later.where(found, usual.quantiles))


def _find_later(case: Future, rows: Rows) -> tuple[Value, Value, Value]:
    """Whether each row is after the training period, its forecast horizon, and its series."""
    values, factors = rows.encode(case.reader), case.scale.factors
    times = values.slice(0, len(factors), 1) @ factors[:, None]
    if case.scale.packed:
        years = (values.slice(0, 1, 1) / 100).floor()
        times = years + (values.slice(0, 1, 1) - years * 100) / 12
    hashes, unknown = values.zeros(dtype=np.int64), len(case.series)
    if n_keys := len(case.reader.roles) - len(factors):
        hashes = (values.slice(len(factors), axis=1).astype(np.int64) + 1) @ (
            1 << SERIES_BITS * np.arange(n_keys)
        )
    series = hashes.look_up(case.series, np.arange(unknown), unknown)
    if case.subjects is not None:
        series = (rows.encode(case.subjects).reshape(-1) < 0).where(unknown, series)
    return (
        times > case.end + case.margin,
        ((times - case.end) / case.span).clip(0, LONGEST_HORIZON),
        series,
    )


def _moves(case: Future, which: int, series: Value, horizon: Value) -> Value:
    paths, steps = case.forecast.paths[which], np.arange(len(HORIZONS))
    hats = (1 - abs(interpolate(horizon, [HORIZONS], [steps]) - steps)).at_least(0)
    moves = (series.rows_of(paths) * hats.expand_dims(2)).sum(1)
    return moves.exp() if case.forecast.multiplies else moves


def _forecast(case: Future, both: list[Value], series: Value, horizon: Value) -> Value:
    moved = []
    for which, own in enumerate(both):
        moves = _moves(case, which, series, horizon)
        own = own * moves if case.forecast.multiplies else own + moves
        moved.append(own if case.tempering is None else own / own.sum(1, keep=True))
    shares = (series < len(case.series)).where(case.forecast.share, 0).expand_dims(1)
    mixed = (1 - shares) * moved[0] + shares * moved[1]
    if (tempering := case.tempering) is None:
        assert case.errors is not None
        return mixed.clip(*case.errors.bounds)
    logs = (mixed.at_least(LEAST_PROBABILITY) / tempering.frequencies).log()
    return (logs * tempering.sharpness + np.log(tempering.frequencies)).softmax()


def _add_in_quadrature(first: Value, second: Value) -> Value:
    above = (first.at_least(0) ** 2 + second.at_least(0) ** 2).sqrt()
    return above - (first.at_most(0) ** 2 + second.at_most(0) ** 2).sqrt()
