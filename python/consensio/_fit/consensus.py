"""Fitting named experts, so that each also gives out-of-fold predictions."""

import math
import threading
import time
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils.parallel import Parallel, delayed

from consensio._core.checks import check_count, progress
from consensio._core.delegation import check_libraries, seeded_clone
from consensio._core.estimator import is_built_in
from consensio._core.folds import average_held_out, is_fold_count
from consensio._core.results import printable
from consensio._data.budget import Budget, Pace, Paces
from consensio._data.dataset import Dataset, sample_size
from consensio._data.validation import Validation
from consensio._fit.members import Member, learner_of
from consensio._learn.ensemble import EnsembleLearner, Experts
from consensio._learn.learner import Learner, read_signs
from consensio._model.adapted import blamed_on
from consensio._model.encoder import Encoder
from consensio._model.ensemble import Expert, Pool
from consensio._model.predictor import Predictor
from consensio._parsing.containers import labels_of

MAX_EFFORT = 100
_MAX_COMBINER_SHARE = 0.25
NamedExperts = list[tuple[str, BaseEstimator]]


class _Job(NamedTuple):
    """One fit of one expert."""

    member: Member
    #: The rows to fit on, or None for all rows.
    train: np.ndarray | None = None
    #: The rows to predict. If None, an expert with `Member.shares_table` makes its own out-of-fold
    #: predictions, and any other expert predicts nothing.
    test: np.ndarray | None = None
    keeps_model: bool = True


class _Result(NamedTuple):
    job: _Job
    model: Predictor | None
    predictions: np.ndarray | None
    seconds: float


@dataclass(frozen=True, eq=False, kw_only=True)
class ConsensusLearner(EnsembleLearner):
    experts: NamedExperts
    n_jobs: int | None

    @cached_property
    def _learners(self) -> list[Learner | None]:
        """Each expert's learner, or None if it cannot use the ensemble's encoded table."""
        learners = (learner_of(expert) for _, expert in self.experts)
        return [one if one is not None and one.can_share_table else None for one in learners]

    @property
    def can_share_table(self) -> bool:
        # A nested ensemble reads X itself, since its experts may need raw rows and its own folds.
        return False

    @property
    def is_automatic(self) -> bool:
        return super().is_automatic and all(self._learners)

    @property
    def resembles_kfc_boost(self) -> bool:
        return all(self._learners) and any(
            one and one.resembles_kfc_boost for one in self._learners
        )

    @property
    def takes_curves(self) -> bool:
        return all(one is None or one.monotonic_cst is None for one in (self, *self._learners))

    @property
    def reads_table(self) -> bool:
        return any(self._learners)

    @property
    def passes_raw_rows(self) -> bool:
        return super().passes_raw_rows or any(
            one is None or one.passes_raw_rows for one in self._learners
        )

    @property
    def paces(self) -> Paces:
        # A time limit never subsamples the rows if the user gave their own experts or splits.
        if self.is_automatic:
            return Paces(Pace.TEXT_CHARACTERS, Pace.READ_ENTRIES, Pace.ENCODED_VALUES)
        return Paces()

    def check(self) -> None:
        check_count("effort", self.effort, high=MAX_EFFORT)
        for _, expert in self.experts:
            check_libraries(expert)

    def validate(self, dataset: Dataset, validation: Validation) -> Validation:
        if is_fold_count(self.cv) and all(
            isinstance(one, FrozenEstimator) for _, one in self.experts
        ):
            return replace(validation, fixed_splits=[(np.arange(0), np.arange(len(dataset)))])
        return super().validate(dataset, validation)

    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Experts:
        combiner, named = self.new_combiner(dataset, validation), self.experts
        signs = self.monotonic_signs(dataset)
        if is_built_in(combiner):
            combiner = combiner._suited_to(dataset.objective, signs is not None)
        if signs is not None:
            _check_monotonic(combiner)
            named = _constrained(named, signs, labels_of(dataset.X) or [])
        seeded = ((name, seeded_clone(expert, validation.random)) for name, expert in named)
        members = [Member.of(name, expert, dataset, self.effort) for name, expert in seeded]
        results = self._run(members, dataset, validation, _experts_budget(dataset, budget))
        by_member = [[one for one in results if one.job.member.name == m.name] for m in members]
        covered, predictions = zip(
            *(_out_of_fold(own, len(dataset)) for own in by_member), strict=True
        )
        rows = np.flatnonzero(np.all(covered, axis=0))
        experts = Experts(
            Pool([_fitted(own, dataset.table.encoder) for own in by_member]),
            np.stack([own[rows] for own in predictions], axis=1),
            rows,
            [member.name for member in members],
            np.array([sum(result.seconds for result in own) for own in by_member]),
            np.array([member.shares_table for member in members]),
            combiner,
        )
        kept = dataset.draw_among(rows, budget.affords(_combining_pace(dataset)), validation.random)
        return experts if kept is None else experts.take(kept)

    def _run(
        self, members: list[Member], dataset: Dataset, validation: Validation, budget: Budget
    ) -> list[_Result]:
        jobs = [job for member in members for job in self._jobs(member, validation, budget)]
        jobs.sort(key=lambda job: job.member.cost)
        if not is_fold_count(self.cv):
            validation = replace(validation, fixed_splits=None)
        steps = _schedule(jobs, budget, bool(self.verbose))
        if effective_n_jobs(self.n_jobs) == 1:
            # Avoid scikit-learn's Parallel: it swaps the warning filters, which all threads share.
            return [_run_job(job, dataset, validation, own) for job, own in steps]
        # Outside the main thread, use threads: a process pool closes when the main script ends.
        prefer = None if threading.current_thread() is threading.main_thread() else "threads"
        parallel = Parallel(self.n_jobs, prefer=prefer, pre_dispatch="n_jobs")
        return parallel(delayed(_run_job)(job, dataset, validation, own) for job, own in steps)

    def _jobs(self, member: Member, validation: Validation, budget: Budget) -> list[_Job]:
        """List an expert's fits: one for each split and, with `refit`, one on all rows.

        An expert that makes its own out-of-fold predictions needs only the fit on all rows.
        """
        if isinstance(member.estimator, FrozenEstimator):
            tests = np.unique(np.concatenate([test for _, test in validation.splits]))
            return [_Job(member, test=tests)]
        if member.shares_table and self.refit and is_fold_count(self.cv):
            return [_Job(member)]
        # A time limit may cancel the final fit, so keep the splits' models to replace it.
        keep = not self.refit or budget.remaining < math.inf
        on_splits = [_Job(member, train, test, keep) for train, test in validation.splits]
        return [*on_splits, _Job(member)] if self.refit else on_splits


def _combining_pace(dataset: Dataset) -> float:
    return Pace.COMBINED_ROWS / dataset.objective.n_outputs**0.6


def _experts_budget(dataset: Dataset, budget: Budget) -> Budget:
    """The experts' budget, which is what remains after reserving time to fit the combiner."""
    needed = sample_size(len(dataset)) / _combining_pace(dataset)
    needed += dataset.table.values.shape[1] / Pace.COMBINED_COLUMNS
    return budget.less(min(needed, _MAX_COMBINER_SHARE * budget.remaining))


def _schedule(jobs: list[_Job], budget: Budget, verbose: bool) -> Iterator[tuple[_Job, Budget]]:
    """Yield each job with its budget. Once time is up, yield only each expert's first job."""
    started, costs = set(), np.array([job.member.cost for job in jobs])
    for index, job in enumerate(bar := progress(jobs, verbose=verbose, label="Fitting experts")):
        if not (budget.passed and job.member.name in started):
            started.add(job.member.name)
            bar.set_postfix_str(printable(job.member.name))
            yield job, budget.share(float(costs[index] / costs[index:].sum()))


def _run_job(job: _Job, dataset: Dataset, validation: Validation, budget: Budget) -> _Result:
    start, table = time.perf_counter(), dataset.table
    if job.train is not None:
        dataset, validation = dataset.take(job.train), validation.take(job.train)
    with blamed_on(job.member.name):
        model, predictions = job.member.fit(dataset, validation, budget)
        if job.test is not None:
            predictions = model.predict(table.take(job.test))
    return _Result(
        job, model if job.keeps_model else None, predictions, time.perf_counter() - start
    )


def _fitted(results: list[_Result], encoder: Encoder | None) -> Expert:
    member = results[0].job.member
    final = [result for result in results if result.job.train is None]
    models: list[Any] = [result.model for result in final or results]
    if member.shares_table:
        # A worker process returns a copy of the encoder, so restore the one that all experts use.
        models = [replace(model, encoder=encoder) for model in models]
    return Expert(member.name, models, member.estimator if learner_of(member.estimator) else None)


def _out_of_fold(results: list[_Result], n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Which rows one expert held out, and its predictions for all rows."""
    parts = [
        (job.test, predictions)
        for job, _, predictions, _ in results
        if job.test is not None and predictions is not None
    ]
    if not parts:
        own = np.asarray(results[0].predictions)
        return ~np.isnan(own.reshape(n_rows, -1)[:, 0]), own
    # Find the held-out rows from the splits, since a user's expert may itself predict NaN.
    covered = np.bincount(np.concatenate([rows for rows, _ in parts]), minlength=n_rows) > 0
    return covered, average_held_out(n_rows, parts)


def _constrained(experts: NamedExperts, signs: np.ndarray, names: list[Hashable]) -> NamedExperts:
    """Clone the experts that can be monotonic, with non-zero `signs` overriding their own."""
    kept, foreign = [], []
    for name, expert in experts:
        # A frozen estimator, which cannot be changed, lists only the estimator that it wraps.
        parameters = expert.get_params(deep=False) if hasattr(expert, "get_params") else {}
        option = "monotonic_cst" if "monotonic_cst" in parameters else "monotone_constraints"
        # LightGBM, known by its `boosting_type`, takes the option without listing it.
        if option in parameters or "boosting_type" in parameters:
            own = read_signs(parameters.get(option), len(signs), names)
            both = tuple(np.where(signs, signs, own).tolist())
            kept.append((name, clone(expert).set_params(**{option: both})))
        elif not is_built_in(expert):
            foreign.append(name)
    if not kept:
        raise ValueError(
            "No expert can keep monotonic_cst. Use the default pool, or add an expert that has "
            "that parameter, such as HistGradientBoostingRegressor."
        )
    if foreign:
        warnings.warn(
            f"The experts {foreign} have no monotonic_cst parameter, and are left out.",
            stacklevel=2,
        )
    return kept


def _check_monotonic(combiner: BaseEstimator) -> None:
    if not (is_built_in(combiner) and combiner._is_monotonic()):
        raise ValueError(
            f"{type(combiner).__name__} cannot keep monotonic_cst. Use the default combiner, "
            "'mean', 'blend', 'ewa', 'log_pool' or WeightedMean(positive=True)."
        )
