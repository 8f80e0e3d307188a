"""From the state of an estimator in format 2 to the present one."""

import dataclasses
import inspect
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from consensio._core.estimator import class_of
from consensio._estimators.base import TableModel
from consensio._learn.ensemble import assemble
from consensio._model.adapted import Adapted, AdaptedCombiner
from consensio._model.blocks import Dates, Numbers
from consensio._model.encoder import Encoder
from consensio._model.ensemble import Ensemble, Expert, Pool
from consensio._model.experts import BoostedTrees, Forest, Linear, Neighbors, Output
from consensio._model.kfc_boost import Rounds
from consensio._model.kfc_kernel import Calibration, KernelModel
from consensio._model.local_stack import StackBase
from consensio._model.model import HeldOut, Model, Summary
from consensio._model.predictor import Predictor
from consensio._model.stacks import Stack
from consensio._model.table import Header
from consensio._parsing.spelling import marker_key
from consensio.combiners.local_stack import LocalStack
from consensio.io.migrations.old_classes import Record
from consensio.io.migrations.old_models import EncoderStep
from consensio.io.migrations.old_readers import (
    Encoded,
    ListedDateFormat,
    ListedNumberFormat,
    PlanEncoder,
)

#: An estimator's attributes by name, as they were saved.
State = dict[str, Any]

#: The tags of the dataclasses that have kept their fields.
_UNCHANGED = {
    "AbsoluteError": "absolute_error",
    "Cells": "gaussian_processes",
    "Clustering": "clustering",
    "ColumnType": "column_type",
    "EncodedRows": "encoded_rows",
    "ErrorScale": "error_scale",
    "Examples": "examples",
    "Huber": "huber",
    "Indicators": "indicators",
    "Inputs": "metric_inputs",
    "Levels": "levels",
    "LinearModels": "linear_local_models",
    "LogLoss": "log_loss",
    "LogStack": "log_stack",
    "Metric": "metric",
    "OwnFit": "own_fit",
    "OwnModels": "own_local_models",
    "Pinball": "pinball",
    "PredictionTerms": "prediction_terms",
    "Quantiles": "quantiles",
    "RawRows": "raw_rows",
    "SavedSplitter": "splitter",
    "Scaling": "scaling",
    "Shapes": "shapes",
    "SquaredError": "squared_error",
    "Stages": "stages",
    "Statistics": "statistics",
    "Support": "support",
    "SymmetricIntervals": "format_1.intervals",
    "TargetScale": "target_scale",
    "TextLength": "text_length",
    "TextScore": "text_score",
    "Trees": "trees",
    "Tweedie": "tweedie",
    "View": "view",
    "_Axes": "format_1.axes",
    "_Reference": "reference_rows",
}
# These attributes of a table model are now read from its `Model`.
_DERIVED = {"n_features_in_", "feature_names_in_", "n_fallbacks_", "_importances", "_default_pool"}


def from_format_2(estimator: BaseEstimator, state: State) -> State:
    """Migrate one estimator's state. The estimators inside it have been migrated already."""
    for name, parameter in inspect.signature(type(estimator)).parameters.items():
        if parameter.default is not parameter.empty:
            state.setdefault(name, parameter.default)
    state = _converted(state)
    if isinstance(estimator, EncoderStep):
        return {"encoder_": _encoder(state)} if "n_features_in_" in state else {}
    if isinstance(estimator, TableModel) and "_encoder" in state:
        model = _model(state)
        return {name: one for name, one in state.items() if name not in _DERIVED} | {
            "_model": model
        }
    if "_refuses_gaps" in state:
        state["_refuses_missing"] = state.pop("_refuses_gaps")
    if isinstance(estimator, LocalStack) and "_base" in state:
        state.setdefault("_input_axes", None)
    return state


def _converted(value: Any) -> Any:
    """The value with each record replaced by its part. A shared record stays shared."""
    if isinstance(value, EncoderStep):
        return value.encoder_
    if type(value) is dict:
        return {key: _converted(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_converted, value))
    if not isinstance(value, Record):
        return value
    if "converted" not in vars(value):
        value.converted = _part(type(value)(**_converted(vars(value))))
    return value.converted


def _part(old: Any) -> object:
    """The present part for a record, or the record itself if it needs its estimator's state."""
    name = type(old).__name__
    if name in _UNCHANGED:
        return class_of(_UNCHANGED[name])(**vars(old))
    if name in ("Numbers", "Dates"):
        shared = old.sources, old.fills, old.flags_gaps, list(map(marker_key, old.known_strays))
        if name == "Dates":
            return Dates(*shared, ListedDateFormat(old.date_format), old.origin, old.parts)
        return Numbers(*shared, ListedNumberFormat(old.decimal_mark, old.sort))
    if name == "Output":
        return Output(old.loss, old.baseline, old.scale)
    if name == "StackBase" and isinstance(linear := old.stack, Record):
        stack = Stack(linear.weights, linear.center, linear.bias)
        return StackBase(stack, old.experts, old.features, linear.unit)
    return StackBase(old.stack, old.experts) if name == "StackBase" else old


def _encoder(state: State) -> Encoder:
    """Build an encoder that parses columns as the old release did, and merges no spellings."""
    if "encoder" in state:
        inner = state["encoder"]
        return Encoded(*(vars(inner)[field.name] for field in dataclasses.fields(inner)))
    names = list(state.get("feature_names_in_", range(state["n_features_in_"])))
    names = state.get("_names", names)
    # Earlier formats saved an array's columns as 0, 1, 2, ..., so those names count as unlabelled.
    labelled = names != list(range(len(names)))
    if "_plans" in state:
        words = {"numbers": "number", "dates": "date", "text": "category", "empty": "drop"}
        kinds = [words[plan["kind"]] for plan in state["_plans"]]
        origins = state["sources_"] if "sources_" in state else state["sources"][:, 0]
        notes = [""] * len(kinds)
        return PlanEncoder(
            names, labelled, kinds, notes, {}, False, [], {}, [], None, [], state["_plans"], origins
        )
    blocks, readings = state["_blocks"], state["_readings"]
    needed = {source for block in blocks for source in block.sources}
    return Encoder(
        names,
        labelled,
        [reading.kind for reading in readings],
        [reading.note for reading in readings],
        {names[position]: kind for position, kind in state["_asked"].items()},
        state["lenient"],
        [],
        {source: levels for source, levels in state["_levels"].items() if source in needed},
        blocks,
        None,
        [],
    )


def _model(state: State) -> Model:
    """Build the `Model`, and remove from `state` the attributes that it uses."""
    encoder, header, summary = state.pop("_encoder"), None, None
    held_out = None
    library = state.pop("_frame_library", None)
    predictor: Predictor
    if "combiner_" in state:
        predictor, summary = _ensemble(state)
        held_out = HeldOut(summary.rows, None, state.pop("held_out_loss_"))
        every = np.arange(len(predictor.names))
        if predictor.experts.any_reads_raw_rows(every) or predictor.combiner.reads_raw_rows:
            labels = state.get("feature_names_in_") if encoder is None else encoder.labels
            header = Header(
                None if labels is None else list(labels), state.get("n_features_in_"), [], library
            )
    else:
        predictor = _single_predictor(state)
    classes, intervals, examples = (
        state.pop(name, None) for name in ("classes_", "_intervals", "_examples")
    )
    return Model(
        encoder, header, predictor, classes, intervals, summary, examples, held_out=held_out
    )


def _single_predictor(state: State) -> Predictor:
    pop = state.pop
    if "_rounds" in state:
        old, link = pop("_rounds"), (pop("_target", None), pop("_log_link", False))
        return Rounds(old.scaling, old.relevance, old.start, old.stages, *link, pop("loss_curve_"))
    if "_model" in state:
        old, output = pop("_model"), pop("_scale", None)
        if output is None:
            calibration = pop("_calibration")
            output = Calibration(pop("_frequencies"), calibration.slopes, calibration.intercepts)
        return KernelModel(old.metrics, old.cells, output)
    scaling, output = pop("_scaling"), pop("_output")
    if "_slopes" in state:
        return Linear(scaling, pop("_slopes"), pop("_intercept"), output, pop("alpha_"))
    if "_reference" in state:
        return Neighbors(
            scaling, pop("_reference"), pop("_bandwidth").item(), pop("_prior_weight"), output
        )
    if "n_iter_" in state:
        return BoostedTrees(scaling, pop("_trees"), output, pop("n_iter_"))
    return Forest(scaling, pop("_trees"), output)


def _ensemble(state: State) -> tuple[Ensemble, Summary]:
    pop, built_in = state.pop, True
    if "_experts" in state:
        built_in = all(expert.shares_table for expert in state["_experts"])
        state["_model"] = Pool([_expert(old) for old in pop("_experts")])
    combiner, active, recalibration = pop("combiner_"), pop("_voters"), pop("_recalibration", None)
    ensemble = assemble(pop("_model"), pop("expert_names_"), combiner, built_in)
    if len(active) > len(ensemble.active):
        # The intervals of format 1 read every expert.
        ensemble = replace(ensemble, active=active, combiner=AdaptedCombiner(combiner, False))
    if recalibration is not None:
        ensemble = replace(ensemble, recalibration=recalibration._combination())
    old = pop("_summary")
    return ensemble, Summary(pop("held_out_rows_"), old.losses, combiner, old.seconds)


def _expert(old: Any) -> Expert:
    if old.shares_table:
        return Expert(old.name, [shell._model for shell in old.models], clone(old.models[0]))
    return Expert(old.name, [Adapted(fitted, old.classes) for fitted in old.models], None)
