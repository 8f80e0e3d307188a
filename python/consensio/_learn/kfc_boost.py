"""KFCBoost: gradient boosting whose steps are clusterwise linear models."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from consensio._consensio_native import kfc_boost as native
from consensio._core.checks import check_count, check_flag, check_number, progress
from consensio._core.folds import Split, TooFewRowsError, average_held_out, is_fold_count
from consensio._core.numerics import as_native, typical_error, weighted_quantile
from consensio._core.threads import thread_count
from consensio._data.budget import Budget
from consensio._data.dataset import BoostingPasses, Dataset
from consensio._data.validation import Validation
from consensio._learn.learner import Learned, Learner
from consensio._model.kfc_boost import Rounds, Stages, feature_table
from consensio._model.scaling import Scaling
from consensio._objective.losses import Pinball
from consensio._objective.objective import TargetScale
from consensio.cluster.divergence import DIVERGENCES, read_divergences

# This power flattens the prior on columns, since relevance is additive and misses interactions.
_RELEVANCE_POWER = 0.25
_MAX_FOLDS = 256
_OUTER_FOLDS = 4
# The rest of a time limit is kept for the out-of-fold predictions and the intervals.
_BOOSTING_SHARE = 0.95


@dataclass(frozen=True)
class BoostPlan:
    """The checked parameters."""

    learning_rate: float
    max_rounds: int
    patience: int
    max_clusters: int
    penalty: float
    divergences: list[str]
    #: Whether local models may read ranks, which are flat beyond the training data.
    ranked_inputs: bool
    seed: int


@dataclass(frozen=True)
class BoostRows:
    #: The features, of shape (features, rows).
    table: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    #: The loss's name and its one parameter.
    loss: tuple[str, float]
    #: (rows, folds, 2): whether the row is in the fold's training set, and in its test set.
    fold_masks: np.ndarray
    #: (folds, outputs): the scores before the first round.
    start: np.ndarray
    #: The final model is the mean of the models of the first `n_averaged` folds.
    n_averaged: int
    #: Each column's sampling weight.
    column_prior: np.ndarray
    #: (columns, 2): the offset and factor that take a rank feature to 0.05 + 0.9 midrank, which is
    #: inside every divergence's domain.
    domain: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class KFCBoostLearner(Learner):
    # The folds are fitted side by side in SIMD lanes, so 8 cost no more than fewer.
    n_folds = 8

    learning_rate: float | None
    max_iter: int
    n_iter_no_change: int
    max_clusters: int = 256
    divergences: Sequence[str] = DIVERGENCES
    regularization: float = 2.0
    clip: bool = True

    @property
    def resembles_kfc_boost(self) -> bool:
        return self.clip

    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        fits = [
            self._fit_once(dataset, validation.redrawn(turn), budget)
            for turn in budget.turns(self.effort)
        ]
        rounds = Rounds.mean([cast(Rounds, one.predictor) for one in fits])
        return Learned(rounds, np.sum([one.out_of_fold / len(fits) for one in fits], axis=0))

    def _fit_once(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        if not (dataset.is_wide and is_fold_count(self.cv)) or dataset.whole:
            return self._boost(dataset, validation, budget)
        # All the folds choose a round's columns together, which makes their loss optimistic on a
        # wide table. So each outer fold is boosted separately, to get honest predictions.
        learned = self._boost(dataset, validation, budget.share(0.4))
        quiet, encoded, parts = replace(self, verbose=False), dataset.encoded(), []
        try:
            for number, (train, test) in enumerate(validation.folds(_OUTER_FOLDS)):
                own = budget.share(1 / (_OUTER_FOLDS - number))
                model = quiet._boost(encoded.take(train), validation.take(train), own).predictor
                parts.append((test, model.predict(encoded.table.take(test))))
        except TooFewRowsError:
            return learned
        return replace(learned, out_of_fold=average_held_out(len(dataset), parts))

    def _boost(self, dataset: Dataset, validation: Validation, budget: Budget) -> Learned:
        weighted, whole, n_rows = dataset.unit_weights > 0, dataset.whole, len(dataset)
        masks, rows = _fold_masks(validation.splits, weighted), np.flatnonzero(weighted)
        dataset = dataset if weighted.all() else dataset.encoded().take(rows)
        plan = self._plan(len(rows) if whole is None else whole.n_rows, validation.seed())
        objective, scaling = dataset.objective, dataset.table.scaling(self.clip)
        target = None if objective.n_classes else _target_scale(dataset, self.clip)
        if whole is not None and target is not None and self.clip:
            # Clip to the whole Dask table's range of y, since the sample may lack the extremes.
            target = replace(target, bounds=whole.bounds)
        y = dataset.y if target is None else target.to_scores(dataset.y)
        with whole.boosting(scaling, target) if whole else contextlib.nullcontext() as remote:
            boosting = _Boosting(dataset, y, masks, scaling, remote, whole.n_rows if whole else 0)
            start, flat, scores = boosting.run(plan, budget.share(_BOOSTING_SHARE), self.verbose)
        stages = _first_rounds(1 + int(flat["losses"][1:].argmin()), flat, objective.n_outputs)
        curve = objective.from_native(flat["losses"])
        if target is not None:
            with np.errstate(over="ignore"):
                curve = curve * np.power(target.spread * target.unit, objective.degree)
        relevance = dataset.table.relevance
        model = Rounds(scaling, relevance, start, stages, target, objective.log_link, curve)
        return Learned(model, average_held_out(n_rows, [(rows, model.from_scores(scores))]))

    def check(self) -> None:
        self._plan(1, 0)

    def _plan(self, n_rows: int, seed: int) -> BoostPlan:
        rate = self.learning_rate
        if rate is None:
            rate = float(np.clip(0.08 * (n_rows / 3000) ** 0.3, 0.08, 0.3))
        divergences = read_divergences(self.divergences)
        names = [divergence for divergence in divergences if isinstance(divergence, str)]
        if names != divergences:
            raise ValueError(f"KFCBoost takes only the named divergences, {list(DIVERGENCES)}.")
        return BoostPlan(
            learning_rate=check_number("learning_rate", rate, 0, 1, above=True),
            max_rounds=check_count("max_iter", self.max_iter),
            patience=check_count("n_iter_no_change", self.n_iter_no_change),
            max_clusters=check_count("max_clusters", self.max_clusters, high=4096),
            penalty=check_number("regularization", self.regularization, 1e-6, 1e12),
            divergences=names,
            ranked_inputs=check_flag("clip", self.clip),
            seed=seed,
        )


@dataclass(frozen=True)
class _Boosting:
    """One boosting run, on rows of positive weight or on the whole Dask table that they sample."""

    dataset: Dataset
    #: The scaled target, or class numbers.
    y: np.ndarray
    masks: np.ndarray
    scaling: Scaling
    remote: BoostingPasses | None
    n_remote_rows: int

    def run(
        self, plan: BoostPlan, budget: Budget, verbose: bool
    ) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        """Return the initial scores, the native fit's arrays, and the out-of-fold scores."""
        objective, table, masks = self.dataset.objective, self.dataset.table, self.masks
        sample = BoostRows(
            table=feature_table(table.values, self.scaling),
            targets=as_native(self.y),
            weights=self.dataset.unit_weights,
            loss=objective.native,
            fold_masks=masks,
            start=self._starts(),
            n_averaged=1 if masks[:, 0, 0].all() else masks.shape[1],
            column_prior=table.relevance**_RELEVANCE_POWER + 1e-9,
            domain=_domain(self.scaling),
        )
        if objective.is_robust and not objective.has_corner:
            # Huber's threshold is set from the out-of-fold errors of a short, fast fit of the
            # median.
            short = replace(
                plan, learning_rate=0.3, max_rounds=min(plan.max_rounds, 150), patience=10
            )
            _, scores = self._fit(
                replace(sample, loss=Pinball().native), short, budget.share(0.25), False
            )
            rows = ~np.isnan(scores[:, 0])
            scaled = objective.scaled_to((self.y - scores[:, 0])[rows], sample.weights[rows])
            sample = replace(sample, loss=scaled.native)
        return sample.start[: sample.n_averaged].mean(axis=0), *self._fit(
            sample, plan, budget, verbose
        )

    def _starts(self) -> np.ndarray:
        """Each fold's best constant score."""
        objective, weights, folds = (
            self.dataset.objective,
            self.dataset.unit_weights,
            self.masks[:, :, 0].T,
        )
        if self.remote is not None and (objective.log_link or objective.n_classes):
            # Start from the whole table's mean. The sample may lack rare events, and boosting
            # corrects a poor start on the log scale only slowly.
            return np.tile(
                objective.baseline(*self.remote.mean_target(objective.n_classes)), (len(folds), 1)
            )
        starts = np.array([objective.baseline(self.y[rows], weights[rows]) for rows in folds])
        # Floor the initial log mean, since boosting could not recover from a fold of only zeros.
        return np.maximum(starts, -np.log(len(self.y))) if objective.log_link else starts

    def _fit(
        self, sample: BoostRows, plan: BoostPlan, budget: Budget, verbose: bool
    ) -> tuple[dict[str, np.ndarray], np.ndarray]:
        passes = None
        if self.remote is not None:
            passes = self.n_remote_rows, self.remote.passes(sample.loss, sample.start)
        with progress(None, verbose=bool(verbose), label="Boosting", total=plan.max_rounds) as bar:
            report = bar.update if verbose else None
            flat = native.fit_rounds(sample, passes, plan, budget.remaining, report, thread_count())
        counts = sample.fold_masks[:, :, 1].sum(axis=1, keepdims=True)
        with np.errstate(invalid="ignore"):
            return flat, flat["held_out"].reshape(len(counts), -1) / counts


def _target_scale(dataset: Dataset, clip: bool) -> TargetScale:
    """The target's scaling. A robust loss gets a robust one, which makes typical errors about 1."""
    y, weights = dataset.y, dataset.unit_weights
    scale = dataset.objective.target_scale(y, weights, clip=clip)
    if not dataset.objective.is_robust:
        return scale
    median = weighted_quantile(y, 0.5, weights) / scale.unit
    spread = max(typical_error(y / scale.unit - median, weights), 1e-100)
    return replace(scale, center=median, spread=spread)


def _fold_masks(splits: list[Split], weighted: np.ndarray) -> np.ndarray:
    """`BoostRows.fold_masks` for the rows that are `weighted`.

    The folds' mean model would underuse some rows of uneven splits, such as a time series'. Such
    splits get an extra fold in front, which trains on every row and tests on none.
    """
    if len(splits) > _MAX_FOLDS:
        raise ValueError(
            f"cv gives {len(splits)} splits, and KFCBoost boosts a model for each. Use at most "
            f"{_MAX_FOLDS}."
        )
    masks = np.zeros((len(weighted), 1 + len(splits), 2), bool)
    for fold, (train, test) in enumerate(splits, 1):
        masks[train, fold, 0] = masks[test, fold, 1] = True
    masks = masks[weighted]
    if not (masks[:, 1:, 0].any(axis=0).all() and masks[:, :, 1].any()):
        raise ValueError(
            "A split of cv has no row of positive weight on one side. Use other folds."
        )
    masks[:, 0, 0] = True
    return as_native(masks if np.ptp(masks[:, :, 0].sum(axis=1)) else masks[:, 1:], bool)


def _domain(scaling: Scaling) -> np.ndarray:
    center, gain = np.split(scaling.center, 2)[0], np.split(scaling.gain, 2)[0]
    spread = np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)
    return np.column_stack([0.05 + 0.9 * center, 0.9 * spread])


def _first_rounds(n_rounds: int, flat: dict[str, np.ndarray], n_outputs: int) -> Stages:
    """The first rounds, of all those that the native fit returned."""
    sizes = flat["sizes"][:n_rounds]
    arrays = (
        flat["features"].reshape(len(flat["sizes"]), -1)[:n_rounds],
        sizes,
        flat["discriminants"].reshape(-1, 1 + native.N_CLUSTERED)[: sizes.sum()],
        flat["coefficients"].reshape(-1, n_outputs, native.N_TERMS)[: sizes.sum()],
    )
    return Stages(*(array.copy() for array in arrays))
