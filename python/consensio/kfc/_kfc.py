"""KFC: cluster the inputs in many ways, fit a model in each cluster, and combine the views."""

import contextlib
from collections.abc import Sequence

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Bunch

from consensio._core import Seed, TooFewRowsError, average_held_out
from consensio._ensemble import (
    ClassWeight,
    EnsembleClassifier,
    EnsembleRegressor,
    HeldOut,
    Training,
    combine_by_part,
)
from consensio._table import Kinds, PreparedTable
from consensio.combiners import AnchoredStack, Blend, Ewa, Mean, Stacking, WeightedMean
from consensio.kfc._base import BaseKFC
from consensio.kfc._built_in import LinearModels
from consensio.kfc._explanation import explanation, in_target_units
from consensio.kfc._views import DIVERGENCES

_NESTED_FOLDS = 4

_SHARED_DOC = """
    Each *view* is a clustering with a local model in every cluster, and is one expert. There are
    `n_draws` views for each divergence and each number of clusters. Raw data frames are welcome.

    Parameters
    ----------
    divergences : sequence of str or Divergence, default=the four named ones
    n_clusters : int, sequence of int or "auto", default="auto"
        "auto" is 2, 4, 8, 16 and 32, doubled from 4,000 rows and again from 16,000.
    n_draws : int, default=3
    max_features : int or None, default=4
        A view clusters from one to this many columns, drawn by their relevance to the target.
        None clusters all the columns.
    local_model : estimator, optional
        By default a built-in ridge or logistic model, shrunk toward the global one. Your own gets
        the encoded columns; where a cluster is too small or has one class, a global fit stands in.
    include_global : bool, default=True
        Whether the unclustered model is expert 0.
    combiner : str or combiner, default="anchored"
        `AnchoredStack` gives some views no weight, and those are dropped.
    domain : "rank", transformer or None, default="rank"
        What is clustered: 0.05 + 0.9 times the midranks, the transformer's output, or the inputs.
    softness : float, default=0.0
        Above 0, a row is shared among its nearest clusters by a softmax, whose temperature is this
        share of the mean gap to the second centre. Try 0.2.
    clip : bool, default=True
        Whether the built-in models winsorise their inputs, and keep a regression inside the
        training targets' range. Without it trends go on beyond the training data.
    cv : int or splitter, optional
        By default, closed-form leave-one-out; with groups or your own local model, five folds.
    refit : bool, default=True
        Whether to fit the local models again on all rows, or to average those of the splits.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Whether to show progress bars.
    columns : dict, optional
        Kinds for some columns, by label or position: "number", "category", "text", "tags",
        "date", "drop", a `strftime` format, "1,234.5" or "1.234,5". The others are inferred.
    class_weight : dict or "balanced", optional
        Only for the classifier: multiplies the weights of each class's rows.

    Attributes
    ----------
    columns_ : Bunch
        The `name` and `kind` of each input column, with a `note` on how it was read.
    combiner_ : combiner
    expert_names_ : list of str
    held_out_rows_ : ndarray
        The training rows that the combiner learned from.
    held_out_loss_ : float
        The RMSE or log loss on those rows, with the combiner cross-fitted too.
    n_fallbacks_ : int
        The clusters in which a global fit stands in for your own local model.
"""


def _linear_form(combiner: object) -> tuple[np.ndarray | None, float]:
    """The weights and intercept of a linear combiner of values, or None and 0 for any other."""
    if isinstance(combiner, Mean):
        return np.full(combiner.n_features_in_, 1 / combiner.n_features_in_), 0.0
    if isinstance(combiner, AnchoredStack | Blend | Ewa | WeightedMean):
        return combiner.weights_, getattr(combiner, "intercept_", 0.0)
    if isinstance(combiner, Stacking) and combiner.final_estimator is None:
        return combiner.final_estimator_.coef_, combiner.final_estimator_.intercept_
    return None, 0.0


class KFCRegressor(BaseKFC, EnsembleRegressor):
    __doc__ = f"""Clusterwise regression over many clusterings.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from consensio import KFCRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = KFCRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.95
    True
    """

    def _cross_fit(
        self, unfitted: BaseEstimator, held_out: HeldOut, rows: Training
    ) -> np.ndarray | None:
        """On few rows, the views are fitted again in each fold along with the combiner.

        A row's target moves the other rows' held-out predictions, which a combiner of many views
        exploits. Cross-fitting the combiner alone would make the intervals too narrow.
        """
        n_units = len(rows.y if rows.groups is None else np.unique(rows.groups))
        most = min(200 + 10 * rows.table.values.shape[1], 1000)
        few = 2 * _NESTED_FOLDS <= n_units <= most and len(rows.y) <= 10 * most
        if few and not rows.as_expert and self.local_model is None and self.cv is None:
            # A part of the rows may be too few for the combiner.
            with contextlib.suppress(TooFewRowsError):
                splits = rows.with_splits(_NESTED_FOLDS).splits
                parts = [(test, self._refit(unfitted, rows, fit, test)) for fit, test in splits]
                return average_held_out(len(rows.y), parts)
        return super()._cross_fit(unfitted, held_out, rows)

    def _refit(
        self, unfitted: BaseEstimator, rows: Training, fit: np.ndarray, test: np.ndarray
    ) -> np.ndarray:
        """The predictions for the `test` rows by a model of the rows in `fit`."""
        # Not a clone: the subclass for Dask would learn from all of its partitions.
        model = KFCRegressor(**{name: getattr(self, name) for name in KFCRegressor().get_params()})
        model.verbose, part, table = False, rows.take(fit), rows.table.take(test)
        if hasattr(self.domain, "transform"):
            # Fitted to a part, it could take the other rows outside the divergences' domains.
            model.domain = FrozenEstimator(self._model.clustering.domain)
        held_out = model._fit_experts(part)
        part, predictions = part.take(held_out.rows), model._model.predict(table.values)
        return model._clipped(combine_by_part(unfitted, held_out, part, predictions, table))

    def _clipped(self, values: np.ndarray) -> np.ndarray:
        target = getattr(self._model, "target", None)
        return values if target is None else values.clip(*target.bounds)

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return self._clipped(super()._predict_prepared(table))

    def _predict_with_experts(self, table: PreparedTable) -> tuple[np.ndarray, np.ndarray]:
        combined, votes = super()._predict_with_experts(table)
        return self._clipped(combined), votes

    def _explain(self, table: PreparedTable) -> Bunch:
        weights, intercept = _linear_form(self.combiner_)
        if not isinstance(model := self._model, LinearModels) or weights is None:
            return super()._explain(table)
        target = model.target
        assert target is not None
        clusters, baseline, contributions = model.split_scores(table.values, weights)
        baseline = target.to_scores(weights.sum() * target.to_values(baseline) + intercept)
        return explanation(
            self._encoder, clusters, *in_target_units(target, baseline, contributions)
        )


class KFCClassifier(BaseKFC, EnsembleClassifier):
    __doc__ = f"""Clusterwise classification over many clusterings.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from consensio import KFCClassifier
    >>> X, y = make_moons(600, noise=0.15, random_state=0)
    >>> model = KFCClassifier(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.95
    True
    """

    def __init__(
        self,
        *,
        divergences: object = DIVERGENCES,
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
        class_weight: ClassWeight = None,
    ) -> None:
        super().__init__(
            divergences=divergences,
            n_clusters=n_clusters,
            n_draws=n_draws,
            max_features=max_features,
            local_model=local_model,
            include_global=include_global,
            combiner=combiner,
            domain=domain,
            softness=softness,
            clip=clip,
            cv=cv,
            refit=refit,
            random_state=random_state,
            verbose=verbose,
            columns=columns,
        )
        self.class_weight = class_weight

    def _explain(self, table: PreparedTable) -> Bunch:
        model = self._model
        if not (isinstance(model, LinearModels) and isinstance(self.combiner_, AnchoredStack)):
            return super()._explain(table)
        weights, intercept = self.combiner_.weights_, self.combiner_.intercept_
        clusters, baseline, contributions = model.split_scores(table.values, weights)
        baseline = baseline + (np.diff(intercept) if len(intercept) == 2 else intercept)
        return explanation(self._encoder, clusters, baseline, contributions)
