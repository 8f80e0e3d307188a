"""Fitting named experts, so that each also gives held-out predictions."""

import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import check_random_state
from sklearn.utils.parallel import Parallel, delayed

from consensio._core import Deadline, average_held_out, progress, seeded_clone, take_rows
from consensio._ensemble._adapter import blamed_on, classes_for, fit_expert, predict_expert
from consensio._ensemble._model import TableModel
from consensio._ensemble._training import Training
from consensio._loss import LogLoss, SquaredError
from consensio._table import PreparedTable


@dataclass(frozen=True)
class FittedExpert:
    name: str
    #: Their predictions are averaged. There is one, unless the models of the splits are kept.
    models: list[BaseEstimator]
    #: The labels that the models know the classes by; None for regression.
    classes: np.ndarray | None
    #: Whether the models read the ensemble's prepared table, rather than X as it came.
    shares_table: bool

    def predict(self, table: PreparedTable) -> np.ndarray:
        with blamed_on(self.name):
            answers = [self._ask(model, table) for model in self.models]
        if len(answers) == 1:
            return answers[0]
        return np.sum([answer / len(answers) for answer in answers], axis=0)

    def _ask(self, model: BaseEstimator, table: PreparedTable) -> np.ndarray:
        if self.shares_table:
            return model._predict_in_batches(table)
        return predict_expert(model, table.X, self.classes)


@dataclass(frozen=True)
class HeldOut:
    """Predictions for some training rows, by experts that had not seen them."""

    rows: np.ndarray
    #: (rows, experts) or (rows, experts, classes).
    predictions: np.ndarray
    #: Each expert's time to fit.
    seconds: np.ndarray
    #: Whether each expert read the ensemble's prepared table, rather than X as it came.
    shares_table: np.ndarray

    def take(self, places: np.ndarray) -> Self:
        return replace(self, rows=self.rows[places], predictions=self.predictions[places])


def shares_table(expert: BaseEstimator) -> bool:
    return isinstance(expert, TableModel) and expert._can_share_table()


class _Job(NamedTuple):
    """One fit of one expert."""

    #: It holds the unfitted model.
    expert: FittedExpert
    #: None for all rows.
    train: np.ndarray | None
    #: The rows to predict. With None, an expert that shares the table holds rows out itself.
    test: np.ndarray | None
    keeps_model: bool

    @property
    def cost(self) -> float:
        return getattr(self.expert.models[0], "_relative_cost", 1.0)


class _Result(NamedTuple):
    job: _Job
    model: BaseEstimator | None
    predictions: np.ndarray | None
    seconds: float


def fit_experts(
    experts: list[tuple[str, BaseEstimator]],
    training: Training,
    *,
    user_splits: bool,
    refit: bool,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[list[FittedExpert], HeldOut]:
    """The fitted experts, and their predictions for the rows that all of them held out.

    An expert that shares the table is fitted once and holds rows out in its own way, unless the
    user chose the splits (`user_splits`) or wants no `refit`. Any other is fitted on each split.
    """
    unfitted = []
    for name, expert in experts:
        expert = seeded_clone(expert, training.random)
        classes = classes_for(expert, training)
        unfitted.append(FittedExpert(name, [expert], classes, shares_table(expert)))
    jobs = [job for expert in unfitted for job in _jobs(expert, training, user_splits, refit)]
    jobs.sort(key=lambda job: job.cost)
    if user_splits:
        training = replace(training, fixed_splits=None)
    schedule = _schedule(jobs, training.deadline)
    steps = progress(schedule, verbose=verbose, label="Fitting experts", total=len(jobs))
    tasks = ((job, replace(training, deadline=deadline)) for job, deadline in steps)
    if effective_n_jobs(n_jobs) == 1:
        # scikit-learn's Parallel swaps the process's warning filters, which other threads share.
        results = [_run(*task) for task in tasks]
    else:
        # Pools of processes close with the main script, which another thread may outlive.
        prefer = None if threading.current_thread() is threading.main_thread() else "threads"
        parallel = Parallel(n_jobs, prefer=prefer, pre_dispatch="n_jobs")
        results = parallel(delayed(_run)(*task) for task in tasks)
    by_expert = [[r for r in results if r.job.expert.name == expert.name] for expert in unfitted]
    covered, predictions = zip(*(_held_out(own, len(training.y)) for own in by_expert), strict=True)
    rows = np.flatnonzero(np.all(covered, axis=0))
    seconds = np.array([sum(result.seconds for result in own) for own in by_expert])
    shared = np.array([expert.shares_table for expert in unfitted])
    held_out = HeldOut(rows, np.stack([own[rows] for own in predictions], axis=1), seconds, shared)
    return [_fitted(own) for own in by_expert], held_out


def _jobs(expert: FittedExpert, training: Training, user_splits: bool, refit: bool) -> list[_Job]:
    if isinstance(expert.models[0], FrozenEstimator):
        tests = np.unique(np.concatenate([test for _, test in training.splits]))
        return [_Job(expert, None, tests, True)]
    if expert.shares_table and refit and not user_splits:
        return [_Job(expert, None, None, True)]
    # Under a time limit the final fit may never come, and the splits' models then stand in.
    keep = not refit or training.deadline != Deadline()
    on_splits = [_Job(expert, train, test, keep) for train, test in training.splits]
    return on_splits + [_Job(expert, None, None, True)] * refit


def _schedule(jobs: list[_Job], deadline: Deadline) -> Iterator[tuple[_Job, Deadline]]:
    """Each job with its share of the remaining time. Past the deadline, only an expert's first."""
    started, costs = set(), np.array([job.cost for job in jobs])
    for index, job in enumerate(jobs):
        if not (deadline.passed and job.expert.name in started):
            started.add(job.expert.name)
            yield job, deadline.share(float(costs[index] / costs[index:].sum()))


def _run(job: _Job, training: Training) -> _Result:
    start, expert, predictions = time.perf_counter(), job.expert, None
    (model,) = expert.models
    with blamed_on(expert.name):
        if not isinstance(model, FrozenEstimator):
            rows = training if job.train is None else training.take(job.train)
            model, predictions = _fit(model, rows, expert)
        if job.test is not None:
            if expert.shares_table:
                predictions = model._predict_in_batches(training.table.take(job.test))
            else:
                predictions = predict_expert(model, take_rows(training.X, job.test), expert.classes)
    return _Result(
        job, model if job.keeps_model else None, predictions, time.perf_counter() - start
    )


def _fit(
    model: BaseEstimator, training: Training, expert: FittedExpert
) -> tuple[BaseEstimator, np.ndarray | None]:
    if not expert.shares_table:
        return _fit_on_raw_rows(model, training, expert.classes), None
    model = clone(model)
    deadline = min(training.deadline, Deadline.after(getattr(model, "time_limit", None)))
    random = check_random_state(model.random_state)
    own = replace(training, classes=expert.classes, random=random, deadline=deadline)
    return model, model._learn(model._configure(replace(own, as_expert=True)))


def _fit_on_raw_rows(
    model: BaseEstimator, training: Training, classes: np.ndarray | None
) -> BaseEstimator:
    built_in = isinstance(model, TableModel) and model._is_built_in()
    if not built_in or isinstance(training.loss, SquaredError | LogLoss):
        return fit_expert(model, training, classes)
    # One of our regressors follows the ensemble's loss, which `fit` has no argument for.
    model, rows = clone(model), (training.X, training.y, training.weights, training.given_groups)
    own = model._read_training(*rows, ensemble_loss=training.loss)
    model._learn(own)
    return model._finish(own)


def _fitted(results: list[_Result]) -> FittedExpert:
    final = [result for result in results if result.job.train is None]
    return replace(results[0].job.expert, models=[result.model for result in final or results])


def _held_out(results: list[_Result], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows one expert held out, and its predictions for all rows."""
    parts = [
        (job.test, predictions)
        for job, _, predictions, _ in results
        if job.test is not None and predictions is not None
    ]
    if not parts:
        own = np.asarray(results[0].predictions)
        return ~np.isnan(own.reshape(n_rows, -1)[:, 0]), own
    # Here NaN may also mean that the user's expert gave no answer.
    covered = np.bincount(np.concatenate([rows for rows, _ in parts]), minlength=n_rows) > 0
    return covered, average_held_out(n_rows, parts)
