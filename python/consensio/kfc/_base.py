"""What the KFC estimators share: views, local models and held-out predictions."""

import functools
import time
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from consensio._core import (
    Split,
    Table,
    check_choice,
    check_count,
    check_flag,
    check_number,
    progress,
    seeded_clone,
)
from consensio._ensemble import Ensemble, HeldOut, Training, classes_for
from consensio._table import Kinds, PreparedTable, TableEncoder, TargetScale, sample_rows
from consensio.combiners import AnchoredStack
from consensio.kfc import _built_in, _linear, _own_models, _views
from consensio.kfc._views import Wanted

# Columns are drawn in proportion to this power of their relevance.
_RELEVANCE_POWER = 0.4


class BaseKFC(Ensemble):
    _default_combiner = "anchored"
    _encoder: TableEncoder

    def __init__(
        self,
        *,
        divergences: Any = _views.DIVERGENCES,
        n_clusters: Any = "auto",
        n_draws: int = 3,
        max_features: int | None = 4,
        local_model: Any = None,
        include_global: bool = True,
        combiner: Any = None,
        domain: Any = "rank",
        softness: float = 0.0,
        clip: bool = True,
        cv: Any = None,
        refit: bool = True,
        random_state: Any = None,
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
        rows = _weighty(training, np.arange(len(training.y)))
        wanted = _views.list_views(self.divergences, self.n_clusters, self.n_draws, len(rows))
        self.expert_names_ = ["global"] * bool(self.include_global) + _views.name_views(wanted)
        closed_form = self.local_model is None and self.cv is None and training.given_groups is None
        if closed_form and self.refit:
            held_out = self._fit_in_closed_form(training, rows, wanted)
        else:
            splits = [(_weighty(training, fit), test) for fit, test in training.splits]
            held_out = self._fit_on_splits(training, wanted, splits)
        # The views are fitted together, so each has an equal share of the time.
        n_experts = len(self.expert_names_)
        return HeldOut(*held_out, np.full(n_experts, (time.perf_counter() - start) / n_experts))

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
        self._cluster(training, rows, wanted)
        coefficients, predictions = _built_in.fit(
            self._model,
            _take(training, rows),
            self._remote_total(),
            leave_one_out=True,
            verbose=self.verbose,
        )
        self._model["fits"] = [coefficients]
        sample, stand_ins = rows[sample_rows(len(rows))], every[first_copies]
        held = np.isin(stand_ins, sample)
        return every[held], predictions[np.searchsorted(sample, stand_ins[held])]

    def _remote_total(self) -> _linear.Total | None:
        """On a cluster `fit` holds only a sample. This and the next two reach the other rows."""
        return None

    def _check_domain(self, X: np.ndarray) -> None:
        _views.to_domain(self._model, X)

    def _target_bounds(self, y: np.ndarray) -> tuple[float, float]:
        return y.min(), y.max()

    def _fit_on_splits(
        self, training: Training, wanted: list[Wanted], splits: list[Split]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The splits share one set of clusterings, which keeps a view the same expert in all."""
        every = _weighty(training, np.arange(len(training.y)))
        learned = every if self.refit else np.unique(np.concatenate([fit for fit, _ in splits]))
        self._cluster(training, learned, wanted)
        estimator = seeded_clone(self.local_model, training.random)
        per_class = () if training.classes is None else training.classes.shape
        times_held = np.bincount(np.concatenate([test for _, test in splits]))
        rows = np.flatnonzero(times_held)
        fits, predictions = [], np.zeros((len(rows), len(self.expert_names_), *per_class))
        for fit, test in progress(splits, verbose=self.verbose, label="Fitting splits"):
            fitted = self._fit_models(estimator, training.take(fit))
            share = (self._predict_with(fitted, training.X[test]).T / times_held[test]).T
            np.add.at(predictions, np.searchsorted(rows, test), share)
            fits += [] if self.refit else [fitted]
        fits = fits or [self._fit_models(estimator, _take(training, every))]
        self._model["fits"] = [_built_in.average(fits)] if estimator is None else fits
        return rows, predictions

    def _fit_models(self, estimator: Any, training: Training) -> dict[str, Any]:
        if estimator is None:
            return _built_in.fit(self._model, training, leave_one_out=False)[0]
        return _own_models.fit(self._model, estimator, training)

    def _cluster(self, training: Training, rows: np.ndarray, wanted: list[Wanted]) -> None:
        """Start the model: everything but the local models, from a sample of `rows`."""
        sample, random = _take(training, rows[sample_rows(len(rows))]), training.random
        self._model = model = self._describe(sample)
        model["divergences"] = list(dict.fromkeys(divergence for divergence, _ in wanted))
        if not isinstance(self.domain, str):
            # Checked whole, so that a refusal names the row as the user counts it.
            self._check_domain(training.X)
        points = _views.to_domain(model, sample.X)
        chances = model["relevance"] ** _RELEVANCE_POWER
        orders, model["views"] = [_views.draw_order(chances, random) for _ in wanted], []
        steps = progress(wanted, verbose=self.verbose, label="Clustering")
        for kind, order in zip(steps, orders, strict=True):
            most = self.max_features
            columns = None if most is None else order[: 1 + random.randint(min(most, len(order)))]
            view = _views.cluster(points, sample.weights, kind, columns, self.softness, random)
            model["views"].append(view)
        if not model["built_in"]:
            model["classes"] = classes_for(self.local_model, training)
            return
        _built_in.choose_inputs(model, sample.X, orders, random)
        model["usual_weight"] = 1.0 if sample.weights is None else float(sample.weights.mean())
        if training.classes is None:
            bounds = self._target_bounds(training.y[rows])
            model["target"] = TargetScale.fit(sample.y, sample.unit_weights, bounds, clip=self.clip)

    def _describe(self, sample: Training) -> _views.Model:
        """The scales of the columns, and their relevance."""
        domain = self.domain
        if hasattr(domain, "transform"):
            domain = seeded_clone(domain, sample.random).fit(sample.X)
        return {
            "built_in": self.local_model is None,
            "include_global": bool(self.include_global),
            "n_classes": sample.loss.n_classes,
            "scaling": sample.scaling(self.clip),
            "relevance": sample.relevance,
            "domain": domain,
        }

    def _fit_combiner(
        self, unfitted: BaseEstimator, held_out: HeldOut, rows: Training, X_unlabeled: Table | None
    ) -> np.ndarray:
        model = self._model
        if model["built_in"] and rows.weights is not None:
            rows = replace(rows, weights=rows.unit_weights)
        combined = super()._fit_combiner(unfitted, held_out, rows, X_unlabeled)
        own_fits = [] if model["built_in"] else model["fits"]
        self.n_fallbacks_ = sum(map(_own_models.count_fallbacks, own_fits))
        if isinstance(self.combiner_, AnchoredStack):
            self._keep_voters()
        return combined

    def _keep_voters(self) -> None:
        model = self._model
        views = self._voters[1:] - 1 if model["include_global"] else self._voters
        (_built_in if model["built_in"] else _own_models).keep_views(model, views)
        model["views"] = [model["views"][view] for view in views]
        super()._keep_voters()

    def _predict_with(self, fitted: dict[str, Any], X: np.ndarray) -> np.ndarray:
        kind = _built_in if self._model["built_in"] else _own_models
        return kind.predict(self._model, fitted, X)

    def _predict_experts(self, table: PreparedTable, experts: np.ndarray) -> np.ndarray:
        fits = self._model["fits"]
        parts = (self._predict_with(one, table.values) / len(fits) for one in fits)
        return functools.reduce(np.add, parts).take(experts, axis=1)

    @property
    def views_(self) -> list[Bunch]:
        """Each view's `divergence`, the input `columns` that it clusters, and its `centers`."""
        check_is_fitted(self, "combiner_")
        return [
            Bunch(
                divergence=view["divergence"],
                columns=self._encoder.sources_[view["columns"]],
                centers=view["centers"].copy(),
            )
            for view in self._model["views"]
        ]


def _weighty(training: Training, rows: np.ndarray) -> np.ndarray:
    """Those of the rows that have weight."""
    rows = rows if training.weights is None else rows[training.weights[rows] > 0]
    if not len(rows):
        raise ValueError("A split of cv has no row of positive weight to fit on. Use other folds.")
    return rows


def _take(training: Training, rising_rows: np.ndarray) -> Training:
    """No copy is made of all the rows."""
    return training if len(rising_rows) == len(training.y) else training.take(rising_rows)
