"""A stack, and a kernel that corrects what it gets wrong nearby."""

from collections.abc import Iterator

import numpy as np

from consensio._core import Seed, Table
from consensio._smoothing import (
    GAUSSIAN,
    TrainingRows,
    common_axes,
    fit_rank_axes,
    place,
    place_ranks,
    subsample,
    terms_over,
)
from consensio._table import TableEncoder, encoder_if_table
from consensio.combiners._base import REGRESSION, Sample
from consensio.combiners._kernel._base import KernelCombiner
from consensio.combiners._kernel._corrections import Classification, Regression
from consensio.combiners._kernel._trials import Tuning, held_out_rows

_MOST_INPUTS = 24
# Scales and relevance settle long before this many rows.
_SCALE_ROWS = 10_000
_N_WEIGHTINGS = 100
_BATCH = 8192


class LocalStack(KernelCombiner):
    """Stacking with non-negative weights, plus a correction from the nearby held-out rows.

    For regression the stack is non-negative least squares, and the correction a local ridge
    regression of its residuals. Rows are near by their predictions or, if `inputs` is a table, by
    their relevant inputs. For classes the stack is a calibrated log pool, and the correction
    shifts its logits. An expert that adds nothing to the others gets no weight and no part in the
    correction. Several kernels and penalties compete with no correction at all on leave-one-out
    loss, each starting one standard error behind it, and the winners are averaged.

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

    _shares_table = True

    def __init__(
        self, *, max_reference: int | None = 4096, task: str = "auto", random_state: Seed = 0
    ) -> None:
        self.max_reference = max_reference
        self.task = task
        self.random_state = random_state

    @property
    def _kind(self) -> type[Regression] | type[Classification]:
        return Regression if self.task_ == REGRESSION else Classification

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

    def _fit_encoder(self, inputs: Table) -> TableEncoder | None:
        return encoder_if_table(inputs) if self._kind.input_bandwidths else None

    def _fit_space(self, pilot: Sample, random: np.random.Generator) -> None:
        """Scale each distance to a mean of 1 over pairs, and list the candidate kernels."""
        rows = subsample(len(pilot.y), _SCALE_ROWS, random)
        predictions, weights = pilot.predictions[rows], pilot.weights[rows]
        stack, chosen = self._kind(self._base, predictions), self._chosen(predictions)
        shares = np.full(chosen.shape[1], 1 / chosen.shape[1])
        self._prediction_axes = common_axes(chosen, weights, chosen[0], shares)
        blocks, grids = [place(self._prediction_axes, chosen)], [stack.prediction_bandwidths]
        if pilot.inputs is not None:
            inputs = pilot.inputs[rows]
            self._input_axes = fit_rank_axes(inputs, stack.stacked, weights, _MOST_INPUTS)
            blocks.append(place_ranks(self._input_axes, inputs))
            grids.append(stack.input_bandwidths)
        self._terms, self._kernel = terms_over(blocks, stack.distance), GAUSSIAN
        units = np.eye(len(blocks))
        if stack.distance == "euclidean":
            others = random.permutation(len(rows))
            units /= [np.linalg.norm(b - b[others], axis=1).mean() or 1.0 for b in blocks]
        self._bandwidths = np.vstack([np.outer(*both) for both in zip(grids, units, strict=True)])

    def _chosen(self, predictions: np.ndarray) -> np.ndarray:
        chosen = predictions[:, self._base.experts]
        # The first of two classes says nothing that the second does not.
        return chosen[:, :, 1] if chosen.shape[2:] == (2,) else chosen.reshape(len(chosen), -1)

    def _points(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        points = place(self._prediction_axes, self._chosen(predictions))
        if inputs is None:
            return points
        return np.hstack([points, place_ranks(self._input_axes, inputs)])

    def _training_rows(self, sample: Sample) -> TrainingRows:
        stack = self._kind(self._base, sample.predictions)
        points = self._points(sample.predictions, sample.inputs)
        return TrainingRows(
            points, sample.weights, lambda rows: stack.payload(rows, sample.y[rows])
        )

    def _tune(self, tuning: Tuning) -> None:
        """Each correction's share is how often it wins under a Bayesian bootstrap."""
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
        # With no correction, the best of the kernels still says which rows are near.
        support = votes.sum(axis=1)
        if not support.any():
            support[excess_losses[1:].sum(axis=1).argmin() // len(penalties)] = 1
        kept = support > 0
        self._bandwidths, self._votes = self._bandwidths[kept], votes[kept] / _N_WEIGHTINGS
        self._penalties, self._shares = penalties, (support[kept] / support.sum()).tolist()
        self.correction_share_ = int(votes.sum()) / _N_WEIGHTINGS

    def _average(
        self, stack: Regression | Classification, rows: np.ndarray | slice, sums: np.ndarray
    ) -> np.ndarray:
        plain = stack.stacked[rows]
        average = plain.copy()
        for kernel, penalty in zip(*self._votes.nonzero(), strict=True):
            corrected = stack.corrected(rows, sums[:, kernel], self._penalties[penalty])
            average += self._votes[kernel, penalty] * (corrected - plain)
        return average if self.task_ == REGRESSION else average.clip(0, 1)

    def _predict(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        stack, inputs = self._kind(self._base, predictions), self._encoded(inputs)
        if not self.correction_share_:
            return stack.stacked
        points = self._points(predictions, inputs)
        batches = (slice(start, start + _BATCH) for start in range(0, len(points), _BATCH))
        return np.concatenate(
            [self._average(stack, rows, self._pairs_at(points[rows]).sums()) for rows in batches]
        )
