"""KFCKernel: exact Gaussian processes in the clusters of a learned space."""

from functools import cached_property
from typing import Self

import numpy as np

from consensio._consensio_native import kfc_kernel as native
from consensio._core.estimator import part
from consensio._core.memory import batches
from consensio._core.numerics import as_native
from consensio._core.threads import thread_count
from consensio._model.predictor import EncodedPredictor
from consensio._model.scaling import to_ranks
from consensio._model.stacks import softmax
from consensio._model.table import PreparedTable
from consensio._objective.objective import TargetScale

_BLOCK_ROWS = 20_000
# This is the ε in the formula of `Calibration`.
SOFTNESS = 3e-4


@part("metric_inputs")
class MetricInputs:
    """Some encoded columns, each taken to [0, 1] by a blend of its rank and its clipped z-score."""

    columns: np.ndarray
    #: The table that `to_ranks` interpolates in.
    knots: np.ndarray
    levels: np.ndarray

    def take(self, kept: np.ndarray) -> Self:
        return type(self)(self.columns[kept], self.knots[kept], self.levels[kept])

    def transform(self, values: np.ndarray) -> np.ndarray:
        inputs = to_ranks(values.take(self.columns, axis=1), (self.knots, self.levels))
        return as_native(inputs, np.float32)


@part("metric")
class Metric:
    """The learned space: each column is warped, and the columns are mixed linearly."""

    inputs: MetricInputs
    #: For each input, its warp's values at evenly spaced points from 0 to 1.
    warps: np.ndarray
    #: (inputs, dimensions of the learned space).
    map: np.ndarray
    #: The smoothness of the kernel, from 0 (Laplace) to 1 (Matérn 3/2).
    smoothness: float
    #: The noise variance of a row of weight 1, as a multiple of the signal's.
    ridge: float

    def embed(self, values: np.ndarray) -> np.ndarray:
        """The coordinates of encoded rows in the learned space."""
        points = np.empty((len(values), self.map.shape[-1]), np.float32)
        for rows in batches(len(values), _BLOCK_ROWS):
            points[rows] = self.embed_inputs(self.inputs.transform(values[rows]))
        return points

    def embed_inputs(self, inputs: np.ndarray) -> np.ndarray:
        return native.embed(inputs, self.warps, self.map, thread_count())


@part("gaussian_processes")
class Processes:
    """A tree of k-means centres, with a Gaussian process in each leaf."""

    smoothness: float
    #: The training rows in the learned space.
    points: np.ndarray
    #: A row for each node, the root first.
    centers: np.ndarray
    #: The children of node i are `children[i]` up to `children[i + 1]`.
    children: np.ndarray
    #: The rows of leaf i, with some nearby ones, are `members[bounds[i]:bounds[i + 1]]`.
    bounds: np.ndarray
    members: np.ndarray
    #: K⁻¹Y, of shape (members, outputs).
    coefficients: np.ndarray

    def predict(self, points: np.ndarray) -> np.ndarray:
        return native.predict(self, points, thread_count())


@part("indicator_calibration")
class Calibration:
    """A predicted indicator s gives its class the logit a s + b log(s + √(s² + ε)) + c.

    The classes share the slopes a and b, and each has an intercept c.
    """

    #: The class frequencies. The processes predict each indicator minus its class's frequency.
    frequencies: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray

    def indicators(self, scores: np.ndarray) -> np.ndarray:
        """Return each class's predicted indicator. Two classes share one score, of either sign."""
        return self.frequencies + (scores * [-1, 1] if scores.shape[1] == 1 else scores)

    def to_values(self, scores: np.ndarray) -> np.ndarray:
        """The probabilities."""
        linear, ramp = calibration_terms(self.indicators(scores))
        logits = self.slopes[0] * linear + self.slopes[1] * ramp + self.intercepts
        return softmax(logits)


def calibration_terms(indicators: np.ndarray) -> np.ndarray:
    """The two terms of `Calibration`: s, and log(s + √(s² + ε)) up to a constant."""
    return np.stack([indicators, np.arcsinh(indicators / np.sqrt(SOFTNESS))])


@part("kfc_kernel")
class KernelModel(EncodedPredictor):
    """The mean of several clusterwise Gaussian process models, each under its own metric."""

    metrics: list[Metric]
    processes: list[Processes]
    output: TargetScale | Calibration

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        values = self.output.to_values(scores)
        return values[:, 0] if values.shape[1] == 1 else values

    @cached_property
    def shared_inputs(self) -> tuple[MetricInputs, list[np.ndarray]]:
        """All the metrics' inputs, each once, and the positions of each metric's among them."""
        own = [metric.inputs for metric in self.metrics]
        width = max(one.knots.shape[1] for one in own)
        knots, levels = (
            np.vstack([np.pad(one, [(0, 0), (0, width - one.shape[1])], "edge") for one in tables])
            for tables in ([one.knots for one in own], [one.levels for one in own])
        )
        every = MetricInputs(np.concatenate([one.columns for one in own]), knots, levels)
        keys = np.column_stack([every.columns, knots, levels])
        _, firsts, places = np.unique(keys.view(f"V{keys.strides[0]}"), True, True)
        ends = np.cumsum([len(one.columns) for one in own])
        return every.take(firsts), np.split(places.ravel(), ends[:-1])

    def predict_encoded(self, table: PreparedTable) -> np.ndarray:
        shared, places = self.shared_inputs
        inputs, total = shared.transform(table.values), 0
        for metric, processes, own in zip(self.metrics, self.processes, places, strict=True):
            total += processes.predict(metric.embed_inputs(inputs.take(own, axis=1))).astype(float)
        return self.from_scores(np.divide(total, len(places)))
