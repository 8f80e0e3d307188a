"""The linear model, the nearest neighbours, the forest and the boosted trees."""

import numpy as np

from consensio._core.estimator import part
from consensio._core.numerics import as_native
from consensio._model.kernel_sums import GAUSSIAN, Pairs, terms_over
from consensio._model.predictor import EncodedPredictor, TreeSum
from consensio._model.scaling import Scaling
from consensio._model.table import PreparedTable
from consensio._model.trees import Trees
from consensio._objective.objective import Objective, TargetScale

# A local mean of zero has no logarithm, so means are shrunk by this share toward the best constant.
BASELINE_SHARE = 1e-3


@part("output")
class Output:
    """From what a learner computes to predictions: values, or probabilities of classes."""

    #: The objective, in the units of the scaled target.
    objective: Objective
    #: The best constant score, of shape (outputs,).
    baseline: np.ndarray
    #: The scale of the target, or None for classes.
    scale: TargetScale | None

    def from_scores(self, scores: np.ndarray) -> np.ndarray:
        """`scores` are (rows, outputs) on the scale of the link, less the baseline."""
        return self._unscaled(self.objective.inverse_link(scores + self.baseline))

    def from_means(self, means: np.ndarray) -> np.ndarray:
        """`means` are (rows, outputs) local averages of `objective.targets`."""
        if self.scale is None:
            means = means.clip(0, 1)
            means = np.hstack([1 - means, means]) if means.shape[1] == 1 else means
            means = means / means.sum(axis=1, keepdims=True)
        elif self.objective.log_link:
            means = means[:, 0]
        else:
            return self._unscaled(means[:, 0])
        constant = self.objective.inverse_link(self.baseline[None])
        return self._unscaled(means + BASELINE_SHARE * (constant - means))

    def _unscaled(self, predictions: np.ndarray) -> np.ndarray:
        return predictions if self.scale is None else self.scale.to_values(predictions)


@part("linear")
class Linear(EncodedPredictor):
    scaling: Scaling
    #: (outputs, features), and (outputs,).
    slopes: np.ndarray
    intercept: np.ndarray
    output: Output
    #: The ridge penalty that it was fitted with.
    alpha: float

    def predict_encoded(self, table: PreparedTable) -> np.ndarray:
        # Unlike BLAS, einsum sums in a fixed order, so a row's result does not depend on its batch.
        scores = np.einsum("nf,of->no", table.features(self.scaling), self.slopes)
        return self.output.from_scores(scores + self.intercept)


@part("reference_rows")
class ReferenceRows:
    """The rows that a query is compared with."""

    #: The features in use, and what their ranks are multiplied by.
    features: np.ndarray
    scales: np.ndarray
    points: np.ndarray
    #: Each row's summands: its weight, and then its weight times its targets.
    payload: np.ndarray
    #: The `payload` of an average row, toward which local means are shrunk.
    prior: np.ndarray

    def sums(
        self,
        ranks: np.ndarray,
        bandwidths: np.ndarray,
        groups: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """(rows, bandwidths, payload): Σ exp(-bandwidth (distance - least distance)) payload."""
        queries = as_native(ranks[:, self.features] * self.scales)
        terms, candidates = terms_over([queries], "manhattan"), as_native(bandwidths[:, None])
        pairs = Pairs(queries, self.points, self.payload, terms, GAUSSIAN, candidates, groups)
        return pairs.shifted_sums()[0][:, :, 0]

    def means(self, sums: np.ndarray, prior_weight: float) -> np.ndarray:
        sums = sums + prior_weight * self.prior
        return sums[:, 1:] / sums[:, :1]


@part("neighbors")
class Neighbors(EncodedPredictor):
    scaling: Scaling
    reference: ReferenceRows
    bandwidth: float
    #: The weight of the overall mean, on a scale where the nearest row has a weight of 1.
    prior_weight: float
    output: Output

    def predict_encoded(self, table: PreparedTable) -> np.ndarray:
        sums = self.reference.sums(table.ranks(self.scaling), np.array([self.bandwidth]))
        return self.output.from_means(self.reference.means(sums[:, 0], self.prior_weight))


@part("forest")
class Forest(EncodedPredictor):
    """A forest on midranks, which single precision can hold whatever the columns' units are."""

    scaling: Scaling
    trees: Trees
    output: Output

    def inputs(self, table: PreparedTable) -> np.ndarray:
        return table.ranks(self.scaling)

    def predict_encoded(self, table: PreparedTable) -> np.ndarray:
        return self.output.from_means(self.trees.predict(self.inputs(table)))

    def tree_sums(self) -> list[TreeSum]:
        return [TreeSum(self.trees, self.inputs, self.output.from_means)]


@part("boosted_trees")
class BoostedTrees(EncodedPredictor):
    """Boosted trees on midranks, with NaN for a value that is flagged as missing."""

    scaling: Scaling
    trees: Trees
    output: Output
    n_rounds: int

    def inputs(self, table: PreparedTable) -> np.ndarray:
        assert table.encoder is not None
        return table.encoder.blank_missing(
            table.ranks(self.scaling).astype(np.float32), table.values
        )

    def predict_encoded(self, table: PreparedTable) -> np.ndarray:
        return self.output.from_scores(self.trees.predict(self.inputs(table)))

    def tree_sums(self) -> list[TreeSum]:
        return [TreeSum(self.trees, self.inputs, self.output.from_scores)]
