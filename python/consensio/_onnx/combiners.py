"""A converter for each fitted combiner. Predictions are (rows, experts) or have classes last."""

from functools import singledispatch
from typing import Any

import numpy as np

from consensio._model.kernel_sums import Axes
from consensio._model.local_stack import CorrectedStack
from consensio._model.stacks import AnchoredSum, LogStack, Stack
from consensio._onnx.experts import CHUNK_VALUES, squared_distances, weights_of, with_norms
from consensio._onnx.graph import NoConverterError, Value, in_chunks, join
from consensio._onnx.table import Table, interpolate


@singledispatch
def combine(part: Any, predictions: Value, table: Table) -> Value:
    """Combine the experts' predictions into (rows, 1) values or (rows, classes) probabilities."""
    raise NoConverterError(
        f"ONNX has no converter for the combiner {type(part.combiner).__name__}. Fit again with "
        "the default combiner."
    )


@combine.register
def _(part: AnchoredSum, predictions: Value, table: Table) -> Value:
    anchor = predictions.slice(0, 1, 1)
    return anchor + (predictions - anchor) @ part.weights[:, None]


def _stacked(part: Stack, predictions: Value) -> Value:
    return (predictions - part.center) @ part.weights[:, None] + (part.center + part.bias)


@combine.register
def _(part: Stack, predictions: Value, table: Table) -> Value:
    predictions = predictions if part.log_link is None else predictions.at_least(0)
    sums = _stacked(part, predictions).clip(part.least, np.inf)
    mean, power = part.log_link or (1.0, 1.0)
    return sums if power == 1 else (sums / mean) ** power * mean


def _logits(part: LogStack, predictions: Value) -> Value:
    logs = predictions.at_least(part.floor).log()
    logits = (logs * part.weights[:, None]).sum(1) + part.intercept
    if part.mixing is not None:
        logits = logits @ part.mixing[:, :-1].T + part.mixing[:, -1]
    if part.calibration is None:
        return logits
    (first, second), shifts = part.calibration
    return (logits - logits.max(1, keep=True)) * first + logits.softmax() * (4 * second) + shifts


@combine.register
def _(part: LogStack, predictions: Value, table: Table) -> Value:
    return _logits(part, predictions).softmax()


def _place(axes: Axes, values: Value) -> Value:
    scaled = (values.take(axes["columns"], 1) - axes["center"]) / axes["unit"] * axes["factors"]
    return scaled.clip(*axes["bounds"])


def _kernel_sums(part: CorrectedStack, points: Value, kernels: np.ndarray) -> Value:
    """Kernel-weighted sums of the reference points' `payload`, as (rows, kernels, columns)."""
    graph = points.graph
    known, payload = graph.constant(part.points), graph.constant(part.payload, np.float32)
    rates = -part.bandwidths[kernels]

    def sums(queries: Value) -> Value:
        distances = []
        for name, start, stop, *_ in part.terms:
            own, others = queries.slice(start, stop, 1), known.slice(start, stop, 1)
            squares = squared_distances(own, with_norms(others)).expand_dims(1)
            distances.append(squares.sqrt() if name == "euclidean" else squares)
        return (weights_of(rates @ join(distances)) @ payload).op("Flatten")

    size = CHUNK_VALUES // (len(part.points) * max(len(kernels), 4)) + 1
    found = in_chunks(sums, points, size).astype(float)
    return found.reshape(0, len(kernels), part.payload.shape[1])


def _local_ridge(sums: Value, features: Value, size: int, penalties: np.ndarray) -> Value:
    """Local ridge predictions, features · (Gram + penalty)⁻¹ target, as (rows, penalties).

    ONNX has no linear solver, so Gaussian elimination reduces the bordered matrix
    [[Gram + penalty, target], [features, 0]] to its last entry, which is minus the prediction.
    """
    rows, columns = np.indices((size, size))
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    places = np.column_stack(
        [high * (high + 1) // 2 + low, size * (size + 1) // 2 + np.arange(size)]
    )
    ridges = np.eye(size, size + 1)[:, :, None, None] * penalties[:, None]
    upper = sums.transpose(2, 1, 0).take(places) + ridges
    border = join([features, features.zeros(1)]).transpose().expand_dims(1).expand_dims(0)
    system = join([upper, border + np.zeros((len(penalties), 1))], 0)
    for left in range(size, 0, -1):
        (pivot, row), (column, rest) = (
            one.split([1, left], 1) for one in system.split([1, left], 0)
        )
        system = rest - column * (row / pivot)
    return system.reshape(len(penalties), -1).transpose().op("Neg")


@combine.register
def _(part: CorrectedStack, predictions: Value, table: Table) -> Value:
    base, (kernels, penalties) = part.base, part.shares.nonzero()
    shares, penalties = part.shares[kernels, penalties], part.penalties[penalties]
    chosen, is_pool = predictions.take(base.experts, 1), isinstance(base.stack, LogStack)
    n_classes = len(base.stack.intercept) if is_pool else 0
    columns = chosen.take(1, 2) if n_classes == 2 else chosen.op("Flatten")
    points = _place(part.prediction_axes, columns)
    if (axes := part.input_axes) is not None:
        ranks = interpolate(table.values.take(axes["inputs"], 1), axes["knots"], axes["ranks"])
        points = join([points, _place(axes, ranks)])
    used, kernels = np.unique(kernels, return_inverse=True)
    sums = _kernel_sums(part, points, used).take(kernels, 1)
    if is_pool:
        logits = _logits(base.stack, predictions)
        residuals, curvature = sums.split([n_classes] * 2, 2)
        steps = residuals * (2 if n_classes == 2 else 4) / (curvature + penalties[:, None])
        corrected = ((logits.expand_dims(1) + steps).softmax() * shares[:, None]).sum(1)
        return (logits.softmax() * (1 - shares.sum()) + corrected).clip(0, 1)
    assert base.features is not None
    stacked = _stacked(base.stack, predictions)
    features = join([stacked.zeros(1) + 1, _place(base.features, chosen - stacked)])
    steps = _local_ridge(sums, features, 1 + len(base.features["columns"]), penalties)
    return stacked + steps @ (base.unit * shares[:, None])
