"""What the KFC estimators share: views, local models and held-out predictions."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from consensio._core import (
    Seed,
    Split,
    Table,
    TooFewRowsError,
    average_held_out,
    check_choice,
    check_count,
    check_flag,
    check_libraries,
    check_number,
    progress,
    seeded_clone,
)
from consensio._ensemble import Ensemble, HeldOut, Training, classes_for
from consensio._table import Kinds, PreparedTable, TableEncoder, TargetScale, sample_rows
from consensio.combiners import AnchoredStack
from consensio.kfc import _linear, _views
from consensio.kfc._built_in import LinearModels, choose_inputs
from consensio.kfc._own_models import OwnModels
from consensio.kfc._views import Clustering, Wanted

# Columns are drawn in proportion to this power of their relevance.
_RELEVANCE_POWER = 0.4


class BaseKFC(Ensemble):
    _default_combiner = "anchored"
    _encoder: TableEncoder
    _model: LinearModels | OwnModels

    def __init__(
        self,
        *,
        divergences: object = _views.DIVERGENCES,
        n_clusters: int | Sequence[int] | str = "auto",
        n_draws: int = 3,
        max_features: int | None = 4,
        local_model: BaseEstimator | None = None,
        include_global: bool = True,
        combiner: str | BaseEstimator | None = None,
        domain: str | BaseEstimator | None = "rank",
        softness: float = 0.0,
        clip: bool = True,
        cv: object = None,
        refit: bool = True,
        random_state: Seed = None,
        verbose: bool = False,
        columns: Kinds | None = None,
    ) -> None:
        self.divergences = divergences
        self.n_clusters = n_clusters
        self.n_draws = n_draws
        self.max_features = max_features
        self.local_model = local_model
        self.include_global = include_global
        self.combiner = combiner
        self.domain = domain
        self.softness = softness
        self.clip = clip
        self.cv = cv
        self.refit = refit
        self.random_state = random_state
        self.verbose = verbose
        self.columns = columns

    def _prepare_training(self, training: Training) -> Training:
        check_libraries(self.local_model)
        return super()._prepare_training(training)

    def _split(self, training: Training) -> Training:
        # Leave-one-out needs no folds, and anything else draws them when it asks.
        return training if self.cv is None else super()._split(training)

    def _check_parameters(self) -> None:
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

    def _fit_experts(self, training: Training) -> HeldOut:
        self._check_parameters()
        start, training = time.perf_counter(), training.encoded()
        rows = _with_weight(training, np.arange(len(training.y)))
        wanted = _views.list_views(self.divergences, self.n_clusters, self.n_draws, len(rows))
        self.expert_names_ = ["global"] * bool(self.include_global) + _views.name_views(wanted)
        closed_form = self.local_model is None and self.cv is None and training.given_groups is None
        if closed_form and self.refit:
            held_out = self._fit_in_closed_form(training, rows, wanted)
        else:
            splits = [(_with_weight(training, fit), test) for fit, test in training.splits]
            held_out = self._fit_on_splits(training, wanted, splits)
        # The views are fitted together, so each has an equal share of the time.
        n_experts = len(self.expert_names_)
        seconds = np.full(n_experts, (time.perf_counter() - start) / n_experts)
        return HeldOut(*held_out, seconds, np.ones(n_experts, bool))

    def _fit_in_closed_form(
        self, training: Training, rows: np.ndarray, wanted: list[Wanted]
    ) -> tuple[np.ndarray, np.ndarray]:
        every, first_copies = rows, np.arange(len(rows))
        if training.originals is not None:
            # Copies leave together, so each set of them is one row with all of their weight.
            _, firsts, copies = np.unique(training.originals[rows], True, True)
            first_copies, weights = firsts[copies], np.zeros(len(training.y))
            np.add.at(weights, rows[first_copies], training.unit_weights[rows])
            training, rows = replace(training, weights=weights), np.flatnonzero(weights)
        self._model = model = self._start_model(training, rows, wanted)
        assert isinstance(model, LinearModels)
        self._model, predictions = model.fitted(
            _take(training, rows), self._remote_total(), leave_one_out=True, verbose=self.verbose
        )
        sample, stand_ins = rows[sample_rows(len(rows))], every[first_copies]
        held = np.isin(stand_ins, sample)
        return every[held], predictions[np.searchsorted(sample, stand_ins[held])]

    def _remote_total(self) -> _linear.Total | None:
        """On a cluster `fit` holds only a sample. This and the next two reach the other rows."""
        return None

    def _check_domain(self, clustering: Clustering, X: np.ndarray) -> None:
        clustering.to_domain(X)

    def _target_bounds(self, y: np.ndarray) -> tuple[float, float]:
        return y.min(), y.max()

    def _fit_on_splits(
        self, training: Training, wanted: list[Wanted], splits: list[Split]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The splits share one set of clusterings, which keeps a view the same expert in all."""
        every = _with_weight(training, np.arange(len(training.y)))
        learned = every if self.refit else np.unique(np.concatenate([fit for fit, _ in splits]))
        unfitted: Any = self._start_model(training, learned, wanted)
        estimator = seeded_clone(self.local_model, training.random)

        def fit(rows: Training) -> LinearModels | OwnModels:
            return (
                unfitted.fitted(rows)[0] if estimator is None else unfitted.fitted(estimator, rows)
            )

        models, parts = [], []
        for train, test in progress(splits, verbose=self.verbose, label="Fitting splits"):
            model = fit(training.take(train))
            parts.append((test, model.predict(training.X[test])))
            models += [] if self.refit else [model]
        self._model = fit(_take(training, every)) if self.refit else unfitted.average(models)
        rows = np.unique(np.concatenate([test for _, test in splits]))
        return rows, average_held_out(
            len(rows), [(np.searchsorted(rows, test), p) for test, p in parts]
        )

    def _start_model(
        self, training: Training, rows: np.ndarray, wanted: list[Wanted]
    ) -> LinearModels | OwnModels:
        """Everything but the local models, from a sample of `rows`."""
        sample = _take(training, rows[sample_rows(len(rows))])
        clustering, orders = self._cluster(sample, training.X, wanted)
        include_global, target = bool(self.include_global), None
        if self.local_model is not None:
            return OwnModels(clustering, include_global, classes_for(self.local_model, training))
        if training.classes is None:
            bounds = self._target_bounds(training.y[rows])
            target = TargetScale.fit(sample.y, sample.unit_weights, bounds, clip=self.clip)
        return LinearModels(
            clustering,
            include_global,
            training.loss.n_classes,
            target,
            *choose_inputs(clustering, sample, orders),
            usual_weight=1.0 if sample.weights is None else float(sample.weights.mean()),
        )

    def _cluster(
        self, sample: Training, X: np.ndarray, wanted: list[Wanted]
    ) -> tuple[Clustering, list[np.ndarray]]:
        """The views of a `sample` of X, and the order in which each drew the columns."""
        domain, random = self.domain, sample.random
        if hasattr(domain, "transform") and not isinstance(domain, FrozenEstimator):
            domain = seeded_clone(domain, random).fit(sample.X)
        divergences = list(dict.fromkeys(divergence for divergence, _ in wanted))
        clustering = Clustering(
            sample.scaling(self.clip), sample.relevance, domain, divergences, []
        )
        if not isinstance(domain, str):
            # Checked whole, so that a refusal names the row as the user counts it.
            self._check_domain(clustering, X)
        points, views = clustering.to_domain(sample.X), []
        orders = [_views.draw_order(sample.relevance**_RELEVANCE_POWER, random) for _ in wanted]
        steps = progress(wanted, verbose=self.verbose, label="Clustering")
        for kind, order in zip(steps, orders, strict=True):
            most = self.max_features
            columns = None if most is None else order[: 1 + random.randint(min(most, len(order)))]
            views.append(
                _views.cluster(points, sample.weights, kind, columns, self.softness, random)
            )
        return replace(clustering, views=views), orders

    def _fit_combiner(
        self, unfitted: BaseEstimator, held_out: HeldOut, rows: Training, X_unlabeled: Table | None
    ) -> np.ndarray:
        combined = super()._fit_combiner(unfitted, held_out, rows, X_unlabeled)
        self.n_fallbacks_ = self._model.n_fallbacks if isinstance(self._model, OwnModels) else 0
        if isinstance(self.combiner_, AnchoredStack):
            self._keep_voters()
        return combined

    def _keep_voters(self) -> None:
        views = self._voters[1:] - 1 if self._model.include_global else self._voters
        self._model = self._model.take(views)
        super()._keep_voters()

    def _predict_experts(self, table: PreparedTable, experts: np.ndarray) -> np.ndarray:
        return table.average(lambda rows: self._model.predict(rows.values).take(experts, axis=1))

    @property
    def views_(self) -> list[Bunch]:
        """Each view's `divergence`, the input `columns` that it clusters, and its `centers`."""
        check_is_fitted(self, "combiner_")
        return [
            Bunch(
                divergence=view.divergence,
                columns=self._encoder.sources_[view.columns],
                centers=view.centers.copy(),
            )
            for view in self._model.clustering.views
        ]


def _with_weight(training: Training, rows: np.ndarray) -> np.ndarray:
    """Those of the rows that have weight."""
    rows = rows if training.weights is None else rows[training.weights[rows] > 0]
    if not len(rows):
        raise TooFewRowsError(
            "A split of cv has no row of positive weight to fit on. Use other folds."
        )
    return rows


def _take(training: Training, rising_rows: np.ndarray) -> Training:
    """No copy is made of all the rows."""
    return training if len(rising_rows) == len(training.y) else training.take(rising_rows)
