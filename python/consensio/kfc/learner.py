"""Fitting KFC: its views, their local models, and their out-of-fold predictions."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator

from consensio._core.checks import check_choice, check_count, check_flag, check_number, progress
from consensio._core.delegation import check_libraries, seeded_clone
from consensio._core.folds import TooFewRowsError, average_held_out
from consensio._core.memory import total_over
from consensio._data.budget import Budget
from consensio._data.dataset import Dataset, EncodedBlock, sample_rows
from consensio._data.validation import Validation
from consensio._learn.ensemble import EnsembleLearner, Experts, combine_by_part, pruned
from consensio._learn.learner import Combined, Learned, classes_for
from consensio._model.ensemble import Ensemble
from consensio._objective.objective import TargetScale
from consensio.kfc.local_fits import choose_inputs, fit_linear_models, fit_own_models
from consensio.kfc.models import LinearModels, LocalModels, OwnModels
from consensio.kfc.views import Clustering, Wanted, cluster_view, draw_order, list_views, name_views

# Columns are drawn in proportion to this power of their relevance.
_RELEVANCE_POWER = 0.4

_NESTED_FOLDS = 4
#: `KFCLearner._start`, with every argument bound but `rows`.
_Start = Callable[[np.ndarray], Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class KFCLearner(EnsembleLearner):
    divergences: object
    n_clusters: int | Sequence[int] | str
    n_draws: int
    max_features: int | None
    local_model: BaseEstimator | None
    include_global: bool
    domain: str | BaseEstimator | None
    softness: float
    clip: bool

    @property
    def is_automatic(self) -> bool:
        return super().is_automatic and self.local_model is None

    @property
    def looks_up_duplicates(self) -> bool:
        # The published KFC procedure does not look up duplicates of training rows.
        return False

    @property
    def resembles_kfc_boost(self) -> bool:
        return self.clip and self.local_model is None

    def validate(self, dataset: Dataset, validation: Validation) -> Validation:
        # By default KFC uses leave-one-out, so no folds are drawn until a later step needs them.
        return validation if self.cv is None else super().validate(dataset, validation)

    def fit(self, dataset: Dataset, validation: Validation, budget: Budget) -> Experts:
        return self._fit_views(dataset, validation, self.new_combiner(dataset, validation))

    def check(self) -> None:
        check_libraries(self.local_model)
        check_flag("include_global", self.include_global)
        check_flag("clip", self.clip)
        check_number("softness", self.softness, 0, 100)
        if self.max_features is not None:
            check_count("max_features", self.max_features)
        if not hasattr(self.domain, "transform"):
            check_choice("domain", self.domain, ("rank", None))
        local = self.local_model
        if local is not None and (isinstance(local, type) or not hasattr(local, "fit")):
            raise TypeError(f"local_model={local!r} must be an estimator instance, or None.")

    def _fit_views(
        self, dataset: Dataset, validation: Validation, combiner: BaseEstimator
    ) -> Experts:
        self.check()
        start, dataset = time.perf_counter(), dataset.encoded()
        rows = _with_weight(dataset, np.arange(len(dataset)))
        wanted = list_views(self.divergences, self.n_clusters, self.n_draws, len(rows))
        names = ["global"] * bool(self.include_global) + name_views(wanted)
        closed_form = (
            self.local_model is None and self.cv is None and validation.given_groups is None
        )
        fit = self._fit_in_closed_form if closed_form and self.refit else self._fit_on_splits
        judges, relevance = rows, None
        if dataset.is_wide and self.local_model is None and self.max_features is not None:
            # The rows that choose the columns would give optimistic losses, so only the other half
            # is used to fit the combiner.
            choosers, judges = validation.folds(2)[0]
            relevance = dataset.take(choosers).table.relevance
        start_on = partial(self._start, dataset, validation, wanted, relevance)
        models, held_rows, predictions = fit(dataset, validation, rows, start_on)
        if relevance is not None and (kept := np.isin(held_rows, judges)).any():
            held_rows, predictions = held_rows[kept], predictions[kept]
        # The views are fitted together, so each has an equal share of the time.
        seconds = np.full(len(names), (time.perf_counter() - start) / len(names))
        return Experts(
            models, predictions, held_rows, names, seconds, np.ones(len(names), bool), combiner
        )

    def _fit_in_closed_form(
        self, dataset: Dataset, validation: Validation, rows: np.ndarray, start_on: _Start
    ) -> tuple[LocalModels, np.ndarray, np.ndarray]:
        every, firsts = rows, np.arange(len(rows))
        if validation.originals is not None:
            # Duplicates are left out together, so each set becomes one row with their total weight.
            _, distinct, sets = np.unique(validation.originals[rows], True, True)
            firsts, weights = distinct[sets], np.zeros(len(dataset))
            np.add.at(weights, rows[firsts], dataset.unit_weights[rows])
            dataset, rows = replace(dataset, weights=weights), np.flatnonzero(weights)
        models = start_on(rows)
        models, predictions = fit_linear_models(
            models, _take(dataset, rows), dataset.whole, leave_one_out=True, verbose=self.verbose
        )
        sample, stand_ins = rows[sample_rows(len(rows))], every[firsts]
        held = np.isin(stand_ins, sample)
        return models, every[held], predictions[np.searchsorted(sample, stand_ins[held])]

    def _fit_on_splits(
        self, dataset: Dataset, validation: Validation, every: np.ndarray, start_on: _Start
    ) -> tuple[LocalModels, np.ndarray, np.ndarray]:
        """Cross-validate the local models.

        All splits use the same clusterings, so that a view is the same expert in each of them.
        """
        splits = [(_with_weight(dataset, train), test) for train, test in validation.splits]
        learned = every if self.refit else np.unique(np.concatenate([train for train, _ in splits]))
        unfitted = start_on(learned)
        local_model, groups = (
            seeded_clone(self.local_model, validation.random),
            validation.given_groups,
        )

        def fit(rows: np.ndarray) -> LocalModels:
            if local_model is None:
                return fit_linear_models(unfitted, dataset.take(rows))[0]
            return fit_own_models(
                unfitted, local_model, dataset.take(rows), None if groups is None else groups[rows]
            )

        fitted, parts = [], []
        for train, test in progress(splits, verbose=self.verbose, label="Fitting splits"):
            models = fit(train)
            parts.append((test, models.predict_values(dataset.X[test])))
            fitted += [] if self.refit else [models]
        rows = np.unique(np.concatenate([test for _, test in splits]))
        predictions = average_held_out(
            len(rows), [(np.searchsorted(rows, test), one) for test, one in parts]
        )
        return fit(every) if self.refit else unfitted.average(fitted), rows, predictions

    def _start(
        self,
        dataset: Dataset,
        validation: Validation,
        wanted: list[Wanted],
        relevance: np.ndarray | None,
        rows: np.ndarray,
    ) -> Any:
        """Fit the clusterings and scales on a sample of `rows`, but not the local models."""
        sample, random = _take(dataset, rows[sample_rows(len(rows))]), validation.random
        relevance = sample.table.relevance if relevance is None else relevance
        clustering, orders = self._cluster(sample, dataset, wanted, relevance, random)
        include_global, target, y = bool(self.include_global), None, dataset.y[rows]
        if self.local_model is not None:
            return OwnModels(clustering, include_global, classes_for(self.local_model, dataset))
        if dataset.classes is None:
            bounds = (y.min(), y.max()) if dataset.whole is None else dataset.whole.bounds
            target = TargetScale.fit(sample.y, sample.unit_weights, bounds, clip=self.clip)
        return LinearModels(
            clustering,
            include_global,
            dataset.objective.n_classes,
            target,
            *choose_inputs(clustering, sample, orders, random),
            usual_weight=1.0 if sample.weights is None else float(sample.weights.mean()),
        )

    def _cluster(
        self,
        sample: Dataset,
        dataset: Dataset,
        wanted: list[Wanted],
        relevance: np.ndarray,
        random: np.random.RandomState,
    ) -> tuple[Clustering, list[np.ndarray]]:
        """The views of a `sample` of the dataset, and the order in which each drew the columns."""
        domain = self.domain
        if hasattr(domain, "transform") and not isinstance(domain, FrozenEstimator):
            domain = seeded_clone(domain, random).fit(sample.X)
        divergences = list(dict.fromkeys(divergence for divergence, _ in wanted))
        clustering = Clustering(sample.table.scaling(self.clip), relevance, domain, divergences, [])
        if not isinstance(domain, str):
            # Check every row, not only the sample, so that an error gives the user's row number.
            every = EncodedBlock(dataset.X, dataset.y, dataset.unit_weights)
            (dataset.whole.total if dataset.whole else total_over(every))(_check_domain, clustering)
        points, views, most = clustering.to_domain(sample.X), [], self.max_features
        orders = [draw_order(relevance**_RELEVANCE_POWER, random) for _ in wanted]
        steps = progress(wanted, verbose=self.verbose, label="Clustering")
        for kind, order in zip(steps, orders, strict=True):
            columns = None if most is None else order[: 1 + random.randint(min(most, len(order)))]
            views.append(cluster_view(points, sample.weights, kind, columns, self.softness, random))
        return replace(clustering, views=views), orders

    def combine(self, learned: Learned, dataset: Dataset, validation: Validation) -> Combined:
        """Fit the combiner. If it is an anchored stack, drop the views that have zero weight."""
        combined = super().combine(learned, dataset, validation)
        ensemble, summary = combined.predictor, combined.summary
        assert isinstance(ensemble, Ensemble) and summary is not None
        if getattr(summary.combiner, "_is_anchored", False):
            ensemble, summary = pruned(ensemble, summary)
        return replace(combined, predictor=ensemble, summary=summary)

    def cross_fit(
        self, experts: Experts, dataset: Dataset, validation: Validation
    ) -> np.ndarray | None:
        """For a regression on few rows, the views are fitted again in each fold, with the combiner.

        A row's target moves the other rows' out-of-fold predictions, which a combiner of many views
        exploits. Cross-fitting the combiner alone would make the intervals too narrow.
        """
        most = min(200 + 10 * dataset.table.values.shape[1], 1000)
        few = (
            2 * _NESTED_FOLDS <= len(np.unique(validation.units)) <= most
            and len(dataset) <= 10 * most
        )
        default_form = self.local_model is None and self.cv is None
        if few and default_form and dataset.classes is None and not self.in_ensemble:
            # If a fold has too few rows for the combiner, fall back to the usual cross-fit.
            with contextlib.suppress(TooFewRowsError):
                refit = partial(self._refit, experts, dataset, validation)
                parts = [
                    (test, refit(train, test)) for train, test in validation.folds(_NESTED_FOLDS)
                ]
                return average_held_out(len(dataset), parts)
        return super().cross_fit(experts, dataset, validation)

    def _refit(
        self,
        experts: Experts,
        dataset: Dataset,
        validation: Validation,
        train: np.ndarray,
        test: np.ndarray,
    ) -> np.ndarray:
        """The predictions for the `test` rows by a model of the rows in `train`."""
        learner, table = replace(self, verbose=False), dataset.table.take(test)
        if hasattr(self.domain, "transform"):
            # Freeze the fitted transformer: refitted on a fold, it could map the test rows outside
            # the divergences' domains.
            assert isinstance(experts.predictor, LocalModels)
            learner = replace(learner, domain=FrozenEstimator(experts.predictor.clustering.domain))
        dataset, validation = dataset.take(train), validation.take(train)
        views = learner._fit_views(dataset, validation, experts.combiner)
        assert isinstance(views.predictor, LocalModels)
        held = dataset.take(views.rows), validation.take(views.rows)
        predictions = views.predictor.predict_values(table.values)
        return views.predictor.clip(combine_by_part(views, *held, predictions, table))


def _check_domain(block: EncodedBlock, clustering: Clustering) -> tuple:
    clustering.to_domain(block.values)
    return ()


def _with_weight(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The given `rows` that have positive weight."""
    rows = rows if dataset.weights is None else rows[dataset.weights[rows] > 0]
    if not len(rows):
        raise TooFewRowsError(
            "A split of cv has no row of positive weight to fit on. Use other folds."
        )
    return rows


def _take(dataset: Dataset, rising_rows: np.ndarray) -> Dataset:
    """Take the rows, without a copy if they are all of the dataset."""
    return dataset if len(rising_rows) == len(dataset) else dataset.take(rising_rows)
