"""Fitting KFCBoost's rounds: what the native core is given, and what is kept of its result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from consensio._consensio_native import kfc_boost as native
from consensio._core import Deadline, Split, as_native, progress, thread_count
from consensio._ensemble import Training
from consensio._loss import AbsoluteError, Huber, LogLoss, Loss, Pinball, Tweedie
from consensio._table import Scaling
from consensio.kfc._rounds import Rounds, Stages, feature_table

# Flattens the prior on columns, since relevance is additive and misses interactions.
_RELEVANCE_POWER = 0.25
_MOST_FOLDS = 256


@dataclass(frozen=True)
class Plan:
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
class Sample:
    #: (features, rows).
    table: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    #: A name, and the loss's one parameter.
    loss: tuple[str, float]
    #: (rows, folds, 2): whether the row is in the fold's training set, and in its test set.
    fold_masks: np.ndarray
    #: (folds, outputs): the scores before the first round.
    start: np.ndarray
    #: The model is the mean of this many folds' models, from the first on.
    n_averaged: int
    #: Each column's sampling weight.
    column_prior: np.ndarray
    #: (columns, 2): the offset and factor that take a rank feature to 0.05 + 0.9 midrank, which is
    #: inside every divergence's domain.
    domain: np.ndarray


class RemoteRows(Protocol):
    """All the training rows, when the caller holds only a sample of them."""

    n_rows: int

    def mean_target(self, n_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """A few targets and their weights, with the mean or class frequencies of all the rows."""

    def passes(self, loss: tuple[str, float], start: np.ndarray) -> Callable[..., np.ndarray]:
        """Start again from `Sample.start`. The result is the native core's `Remote::visit`."""


class Boosted(NamedTuple):
    #: Those up to the best.
    rounds: Rounds
    #: The mean held-out loss at the start, and after each round tried.
    losses: np.ndarray
    #: (rows, outputs), and NaN for a row that no fold holds out.
    held_out_scores: np.ndarray


def fold_masks(splits: list[Split], weighted: np.ndarray) -> np.ndarray:
    """`Sample.fold_masks` for the rows that are `weighted`.

    The folds' mean model would underuse some rows of uneven splits, such as a time series'. Such
    splits get an extra fold in front, which trains on every row and tests on none.
    """
    if len(splits) > _MOST_FOLDS:
        raise ValueError(
            f"cv gives {len(splits)} splits, and KFCBoost boosts a model for each. Use at most "
            f"{_MOST_FOLDS}."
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


def native_loss(loss: Loss) -> tuple[str, float]:
    match loss:
        case LogLoss():
            return "log", loss.n_classes
        case Pinball():
            return "pinball", loss.quantile
        case Huber():
            return "huber", loss.threshold
        case Tweedie():
            return "tweedie", loss.power
    return "squared", 0.0


def _domain(scaling: Scaling) -> np.ndarray:
    center, gain = np.split(scaling.center, 2)[0], np.split(scaling.gain, 2)[0]
    spread = np.divide(1, gain, out=np.zeros_like(gain), where=gain > 0)
    return np.column_stack([0.05 + 0.9 * center, 0.9 * spread])


def _starts(loss: Loss, y: np.ndarray, weights: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Each fold's best constant score."""
    starts = np.array([loss.baseline(y[rows], weights[rows]) for rows in masks[:, :, 0].T])
    # A fold may hold only zeros, whose logarithm no number of rounds would recover from.
    return np.maximum(starts, -np.log(len(y))) if isinstance(loss, Tweedie) else starts


def boost(
    training: Training,
    y: np.ndarray,
    masks: np.ndarray,
    plan: Plan,
    deadline: Deadline,
    remote: RemoteRows | None,
    *,
    verbose: bool,
) -> Boosted:
    """Fit rounds to `y`, which is standardised or holds class indices. Every row has weight."""
    loss, weights, scaling = (
        training.loss,
        training.unit_weights,
        training.scaling(plan.ranked_inputs),
    )
    starts = _starts(loss, y, weights, masks)
    if remote is not None and isinstance(loss, Tweedie | LogLoss):
        # The sample may lack the rare events, and rounds move a logarithm only slowly.
        starts[:] = loss.baseline(*remote.mean_target(loss.n_classes))
    sample = Sample(
        table=feature_table(training.table.values, scaling),
        targets=as_native(y),
        weights=weights,
        loss=native_loss(loss),
        fold_masks=masks,
        start=starts,
        n_averaged=1 if masks[:, 0, 0].all() else masks.shape[1],
        column_prior=training.relevance**_RELEVANCE_POWER + 1e-9,
        domain=_domain(scaling),
    )
    if isinstance(loss, Huber):
        sample = _with_huber_threshold(sample, remote, plan, deadline.share(0.25))
    flat, held_out = _run(sample, remote, plan, deadline, verbose)
    losses = flat["losses"] * (2 if isinstance(loss, AbsoluteError) else 1)
    stages = Stages.first(1 + int(losses[1:].argmin()), flat, loss.n_outputs)
    start = sample.start[: sample.n_averaged].mean(axis=0)
    return Boosted(Rounds(scaling, training.relevance, start, stages), losses, held_out)


def _run(
    sample: Sample, remote: RemoteRows | None, plan: Plan, deadline: Deadline, verbose: bool
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    with progress(None, verbose=verbose, label="Boosting", total=plan.max_rounds) as bar:
        report = bar.update if verbose else None
        passes = (
            None if remote is None else (remote.n_rows, remote.passes(sample.loss, sample.start))
        )
        flat = native.fit_rounds(sample, passes, plan, deadline.remaining, report, thread_count())
    counts = sample.fold_masks[:, :, 1].sum(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):
        return flat, flat["held_out"].reshape(len(counts), -1) / counts


def _with_huber_threshold(
    sample: Sample, remote: RemoteRows | None, plan: Plan, deadline: Deadline
) -> Sample:
    """The threshold suits the held-out errors of a short, fast fit of the median."""
    short = replace(plan, learning_rate=0.3, max_rounds=min(plan.max_rounds, 150), patience=10)
    _, scores = _run(
        replace(sample, loss=native_loss(Pinball())), remote, short, deadline, verbose=False
    )
    rows = ~np.isnan(scores[:, 0])
    huber = Huber().scaled_to((sample.targets - scores[:, 0])[rows], sample.weights[rows])
    return replace(sample, loss=native_loss(huber))
