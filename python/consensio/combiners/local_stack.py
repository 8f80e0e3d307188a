"""LocalStack: a stack of the experts, plus a kernel regression of its residuals."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from consensio._core.checks import Seed
from consensio._core.estimator import estimator
from consensio._core.inputs import Table
from consensio._core.numerics import center_and_spread, subsample
from consensio._data.encoding import encoder_if_table
from consensio._model.encoder import Encoder
from consensio._model.kernel_sums import GAUSSIAN, RankAxes, place, place_ranks, terms_over
from consensio._model.local_stack import CorrectedStack, StackBase, StackedClasses, StackedValues
from consensio._model.stacks import Combination
from consensio._model.table import PreparedTable
from consensio._objective.objective import Objective
from consensio.combiners.base import REGRESSION, Combiner, Sample
from consensio.combiners.cobra.base import KernelCombiner
from consensio.combiners.cobra.reference import TrainingRows, common_axes, fit_axes, fit_rank_axes
from consensio.combiners.cobra.trials import Tuning, held_out_rows
from consensio.combiners.linear import LogPool
from consensio.combiners.stacks import SAME, LossStack, fit_linear_stack, fit_log_stack

_MAX_INPUTS = 24
# The kernel's scales and the inputs' relevance are estimated from at most this many rows.
_SCALE_ROWS = 10_000
_N_WEIGHTINGS = 100

# The correction uses at most this many experts, since its cost is quadratic in their number.
_MAX_EXPERTS = 8


def _leading_experts(stack_weights: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """The experts with the largest weights, or the best expert if all weights are zero."""
    count = np.clip(np.count_nonzero(stack_weights), 1, _MAX_EXPERTS)
    return np.sort(np.lexsort((losses, -stack_weights))[:count])


class _Values(StackedValues):
    """How the correction of values is learned."""

    distance = "sqeuclidean"

    prediction_bandwidths: tuple[float, ...] = (4.0, 16.0, 64.0)
    input_bandwidths: tuple[float, ...] = (5.0, 12.0)
    penalties: tuple[float, ...] = (10.0, 50.0, 250.0)

    @classmethod
    def fit(cls, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> StackBase:
        stack, unit = fit_linear_stack(predictions, y, weights)
        errors = np.einsum("n,nm->m", weights / weights.sum(), np.abs(predictions - y[:, None]))
        base = StackBase(stack, _leading_experts(stack.weights, errors), unit=unit)
        differences = cls(base, predictions).differences(slice(None))
        size = np.hypot(*center_and_spread(differences, weights))
        varies = size > SAME * unit
        varies[size.argmax()] = True
        size = np.maximum(size, SAME * unit)
        # Differences are clipped to their training range, so local slopes are never extrapolated.
        return replace(base, features=fit_axes(differences, 0.0, size, varies, reach=0.0))

    def payload(self, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        features = self.features(rows)
        residuals = (y - self.stack.center - self.offsets[rows]) / self.base.unit
        first, second = np.tril_indices(features.shape[1])
        return np.hstack([features[:, first] * features[:, second], features * residuals[:, None]])

    def row_losses(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        return ((predicted - y) / self.base.unit) ** 2


class _Classes(StackedClasses):
    """How the correction of a log pool is learned."""

    distance = "euclidean"
    prediction_bandwidths: tuple[float, ...] = (2.0, 4.0, 8.0, 16.0, 32.0)
    input_bandwidths: tuple[float, ...] = ()
    penalties: tuple[float, ...] = (1.0, 10.0, 100.0)

    @classmethod
    def fit(cls, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray) -> StackBase:
        stack = fit_log_stack(predictions, y, weights)
        errors = weights @ (1 - predictions[np.arange(len(y)), :, y])
        return StackBase(stack, _leading_experts(stack.weights, errors))

    def payload(self, rows: np.ndarray, y: np.ndarray) -> np.ndarray:
        pooled = self.stacked[rows]
        truth = y[:, None] == np.arange(pooled.shape[1])
        return np.hstack([truth - pooled, 4 * pooled * (1 - pooled)])

    def row_losses(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(predicted[np.arange(len(y)), y], 1e-300))


@estimator("combiners.LocalStack")
class LocalStack(KernelCombiner):
    """Stacking with non-negative weights, plus a correction from nearby out-of-fold errors.

    For regression the stack is non-negative least squares, and the correction a local ridge
    regression of its residuals. The kernel compares rows by their predictions or, if `inputs` is a
    table, by their relevant inputs. For classes the stack is a calibrated log pool, and the
    correction shifts its logits. An expert that adds nothing to the others gets no weight and no
    part in the correction. Several kernels and penalties compete with no correction at all on
    leave-one-out loss, each with a handicap of one standard error, and the winners are averaged.

    Parameters
    ----------
    max_reference : int or None, default=4096
        More training rows than this are replaced by this many k-means centres. None stays exact.
    task : {"auto", "regression", "classification"}, default="auto"
        "auto" goes by the number of axes of the predictions.
    random_state : int, RandomState or None, default=0
        Seeds the choice among corrections, and the compression.

    Attributes
    ----------
    weights_ : ndarray of shape (experts,)
        The experts' weights in the stack.
    intercept_ : float or ndarray of shape (classes,)
    correction_share_ : float
        The share of the average that is corrected; 0 is the plain stack.
    n_reference_ : int
        The rows or centres that each prediction visits.

    Examples
    --------
    One expert is right below zero and the other above it, which no fixed weights can express.

    >>> import numpy as np
    >>> from consensio.combiners import LocalStack, WeightedMean
    >>> random = np.random.default_rng(0)
    >>> y, noise = random.uniform(-3, 3, 1000), random.normal(size=1000)
    >>> predictions = np.column_stack([y + noise * (y > 0), y + noise * (y < 0)])
    >>> for combiner in WeightedMean(), LocalStack():
    ...     combiner = combiner.fit(predictions[:800], y[:800])
    ...     print(round(combiner.score(predictions[800:], y[800:]), 2))
    0.91
    0.97
    """

    max_reference: int | None = 4096
    task: str = "auto"
    random_state: Seed = 0

    @property
    def _kind(self) -> type[_Values] | type[_Classes]:
        return _Values if self.task_ == REGRESSION else _Classes

    def _fit(self, sample: Sample) -> None:
        sample = sample.with_unit_weights()
        live = slice(None) if sample.weights.all() else sample.weights > 0
        self._base = self._kind.fit(sample.predictions[live], sample.y[live], sample.weights[live])
        self.weights_, self.intercept_ = self._base.stack.weights, self._base.stack.intercept
        super()._fit(sample)

    def _needed(self) -> np.ndarray:
        return self._base.needed()

    def _keep(self, experts: np.ndarray) -> None:
        self._base, self.n_features_in_ = self._base.take(experts), len(experts)
        self.weights_ = self._base.stack.weights

    def _fit_encoder(self, inputs: Table) -> Encoder | None:
        return encoder_if_table(inputs) if self._kind.input_bandwidths else None

    def _fit_space(self, pilot: Sample, random: np.random.Generator) -> None:
        """Scale each distance to a mean of 1 over pairs, and list the candidate kernels."""
        rows = subsample(len(pilot.y), _SCALE_ROWS, random)
        predictions, weights = pilot.predictions[rows], pilot.weights[rows]
        stack, chosen = self._kind(self._base, predictions), self._base.chosen(predictions)
        shares = np.full(chosen.shape[1], 1 / chosen.shape[1])
        self._prediction_axes = common_axes(chosen, weights, chosen[0], shares)
        blocks, grids = [place(self._prediction_axes, chosen)], [stack.prediction_bandwidths]
        self._input_axes: RankAxes | None = None
        if pilot.inputs is not None:
            inputs = pilot.inputs[rows]
            self._input_axes = fit_rank_axes(inputs, stack.stacked, weights, _MAX_INPUTS)
            blocks.append(place_ranks(self._input_axes, inputs))
            grids.append(stack.input_bandwidths)
        self._terms, self._kernel = terms_over(blocks, stack.distance), GAUSSIAN
        units = np.eye(len(blocks))
        if stack.distance == "euclidean":
            others = random.permutation(len(rows))
            units /= [np.linalg.norm(b - b[others], axis=1).mean() or 1.0 for b in blocks]
        self._bandwidths = np.vstack([np.outer(*both) for both in zip(grids, units, strict=True)])

    def _training_rows(self, sample: Sample) -> TrainingRows:
        stack = self._kind(self._base, sample.predictions)
        points = self._points(sample.predictions, sample.inputs)
        return TrainingRows(
            points, sample.weights, lambda rows: stack.payload(rows, sample.y[rows])
        )

    def _tune(self, tuning: Tuning) -> None:
        """Weight each candidate correction by how often it wins under a Bayesian bootstrap."""
        sample, random = tuning.sample, tuning.random
        stack = self._kind(self._base, sample.predictions)
        trials = tuning.trials(self._terms, self._kernel)
        rows = held_out_rows(trials)
        sums = np.concatenate([trial.pairs.at(self._bandwidths).sums() for trial in trials])
        penalties = np.array(stack.penalties)

        def candidates() -> Iterator[np.ndarray]:
            yield stack.stacked[rows]
            for kernel, penalty in np.ndindex(len(self._bandwidths), len(penalties)):
                yield stack.corrected(rows, sums[:, kernel], penalties[penalty])

        losses = np.array([stack.row_losses(each, sample.y[rows]) for each in candidates()])
        excess_losses = (losses - losses[0]) * (sample.weights[rows] / sample.weights.max())
        if sample.groups is not None and np.ptp(sample.groups[rows]):
            groups = np.unique(sample.groups[rows], return_inverse=True)[1]
            excess_losses = np.array([np.bincount(groups, each) for each in excess_losses])
        # The one-standard-error rule, since the best of many corrections is partly luck.
        standard_errors = np.sqrt(np.einsum("cn,cn->c", excess_losses, excess_losses))
        weighted = excess_losses @ random.exponential(size=(excess_losses.shape[1], _N_WEIGHTINGS))
        winners = (weighted + standard_errors[:, None]).argmin(axis=0)
        votes = np.bincount(winners, minlength=len(losses))[1:].reshape(-1, len(penalties))
        # If no correction wins, keep the best kernel anyway, since `neighbors` needs one.
        support = votes.sum(axis=1)
        if not support.any():
            support[excess_losses[1:].sum(axis=1).argmin() // len(penalties)] = 1
        kept = support > 0
        self._bandwidths, self._votes = self._bandwidths[kept], votes[kept] / _N_WEIGHTINGS
        self._penalties, self._shares = penalties, (support[kept] / support.sum()).tolist()
        self.correction_share_ = int(votes.sum()) / _N_WEIGHTINGS

    def _points(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        return self._base.points(predictions, self._prediction_axes, inputs, self._input_axes)

    def _combination(self) -> Combination:
        if not self.correction_share_:
            return self._base.stack
        space = self._base, self._prediction_axes, self._input_axes
        points, payload = self._reference["points"], self._reference["payload"]
        return CorrectedStack(
            *space, points, payload, self._terms, self._bandwidths, self._penalties, self._votes
        )

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        table = (
            None
            if (values := self._encoded(inputs)) is None
            else PreparedTable(values, None, values)
        )
        return self._combination().combine(predictions, table)

    def _suited_to(self, objective: Objective, monotonic: bool) -> Combiner:
        # The correction estimates a conditional mean and is not monotonic, so another loss or a
        # monotonic constraint gets a plain stack instead.
        if objective.is_standard and not monotonic:
            return self
        return LogPool() if objective.n_classes else LossStack(objective)
