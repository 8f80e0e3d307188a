"""The whole graph: its inputs, a loop over chunks of rows, and its outputs."""

import json
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from consensio._consensio_native import __version__
from consensio._model.decisions import Costs, Threshold
from consensio._model.model import Model
from consensio._onnx.cases import answer, models_in, width_of
from consensio._onnx.graph import Graph, NoConverterError, Value, described, in_a_loop, join
from consensio._onnx.inputs import Inputs
from consensio._onnx.table import Rows

_OUTPUTS = ("prediction", "probabilities", "quantiles")
_OPSETS, _IR_VERSION = {"": 21, "ai.onnx.ml": 5}, 10
_MAX_CHUNK_ROWS, _CHUNK_VALUES = 4096, 2**17


def export(models: Sequence[Model], levels: np.ndarray | None) -> onnx.ModelProto:
    """The ONNX model of `models`, one for each target. A scalar `levels` adds no output axis."""
    encoders = [own for model in models for one in models_in(model) for own in one.encoders]
    encoders = [one for one in dict.fromkeys(encoders) if not one.lenient] or encoders
    names, prefix = [str(name) for name in encoders[0].column_names], "_"
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    graph = Graph(prefix)
    inputs = Inputs(graph, list(dict.fromkeys(encoders)))
    given = [one.value.name for one in inputs.given.values()]
    if taken := [one for one in given if one in ("", *_OUTPUTS) or given.count(one) > 1]:
        raise NoConverterError(f"No input can be named {taken[0]!r}. Rename it, and fit again.")

    flat = None if levels is None else levels.ravel()

    def answers(matrix: Value) -> Value:
        return join([answer(model, Rows(inputs, matrix), flat).joined() for model in models])

    size = _CHUNK_VALUES // max(len(one.roles) for one in encoders)
    found = in_a_loop(answers, inputs.matrix, int(np.clip(size, 256, _MAX_CHUNK_ROWS)))
    if models[0].classes is None:
        outputs = _values(found, len(models), levels)
    else:
        outputs = _classes(found.split([width_of(one) for one in models], 1), models)
    declared = [
        described(one.value.name, one.value.dtype, ["rows"]) for one in inputs.given.values()
    ]
    exported = helper.make_model(
        helper.make_graph(graph.scopes[0], "consensio", declared, outputs, graph.initializers),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="consensio",
        producer_version=__version__,
    )
    helper.set_model_props(exported, _metadata(models, inputs, levels))
    return exported


def _output(name: str, value: Value, *shape: int) -> onnx.ValueInfoProto:
    node = helper.make_node("Identity", [value.reshape(0, *shape).name], [name])
    value.graph.scopes[0].append(node)
    return described(name, value.dtype, ["rows", *shape])


def _values(found: Value, n_targets: int, levels: np.ndarray | None) -> list[onnx.ValueInfoProto]:
    targets = [n_targets] * (n_targets > 1)
    if levels is None:
        return [_output("prediction", found, *targets)]
    values, quantiles = found.reshape(0, n_targets, 1 + levels.size).split([1, levels.size], 2)
    return [
        _output("prediction", values, *targets),
        _output("quantiles", quantiles, *targets, *levels.shape),
    ]


def _classes(chances: list[Value], models: Sequence[Model]) -> list[onnx.ValueInfoProto]:
    """The outputs of a classifier. Labels become strings unless all are of one numeric type."""
    classes = [np.array(np.asarray(model.classes).tolist()) for model in models]
    kinds = {one.dtype.kind for one in classes}
    if len(kinds) > 1 or not kinds <= set("bif"):
        classes = [np.array(list(map(str, one.tolist())), object) for one in classes]
    every = zip(chances, models, classes, strict=True)
    labels = join(
        [_choose(model, own).rows_of(names).expand_dims(1) for own, model, names in every]
    )
    if len(models) == 1:
        return [
            _output("prediction", labels),
            _output("probabilities", chances[0], len(classes[0])),
        ]
    node = helper.make_node("SequenceConstruct", [one.name for one in chances], ["probabilities"])
    labels.graph.scopes[0].append(node)
    listed = helper.make_tensor_sequence_value_info("probabilities", onnx.TensorProto.DOUBLE, None)
    return [_output("prediction", labels, len(models)), listed]


def _choose(model: Model, chances: Value) -> Value:
    if isinstance(model.decision, Threshold):
        return (chances.take(1, 1) > model.decision.threshold).astype(np.int64)
    return (
        chances @ -model.decision.costs if isinstance(model.decision, Costs) else chances
    ).argmax(1)


def _metadata(models: Sequence[Model], inputs: Inputs, levels: np.ndarray | None) -> dict[str, str]:
    facts: dict[str, object] = {
        "inputs": {one.value.name: one.holds for one in inputs.given.values()},
        "targets": [model.target and model.target.name for model in models],
    }
    if models[0].classes is not None:
        classes = [np.asarray(model.classes).tolist() for model in models]
        facts["classes"] = classes if len(models) > 1 else classes[0]
    if levels is not None:
        facts["quantiles"] = levels.tolist()
    return {key: json.dumps(value, default=str) for key, value in facts.items()}
