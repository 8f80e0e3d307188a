"""KFCBoost: gradient boosting whose steps are clusterwise linear models."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.utils import Bunch

from consensio._core import (
    Seed,
    Table,
    average_held_out,
    check_count,
    check_flag,
    check_number,
    draw_seed,
)
from consensio._ensemble import ClassWeight, TableClassifier, TableModel, TableRegressor, Training
from consensio._explain import as_scores
from consensio._loss import Huber, LogLoss, Loss, Pinball, SquaredError, Tweedie, typical_error
from consensio._table import Kinds, PreparedTable, TableEncoder, TargetScale
from consensio.kfc._boosting import Plan, RemoteRows, boost, fold_masks
from consensio.kfc._explanation import explanation, in_target_units, through
from consensio.kfc._views import DIVERGENCES, read_divergences

# The folds are fitted side by side in SIMD lanes, so 8 cost no more than fewer.
_FOLDS = 8
# The rest of a time limit is kept for the held-out predictions and the intervals.
_BOOSTING_SHARE = 0.95

_SHARED_DOC = """
    Each round clusters one to four drawn columns, and fits a small ridge model in every cluster to
    what the earlier rounds got wrong. One model is boosted for each fold, on shared clusterings;
    the held-out loss stops them, and their mean is kept. Raw data frames are welcome.

    Parameters
    ----------
    learning_rate : float, optional
        The share of each local model that is added at first. Later steps grow, to twice this by
        round 700 and at most to 0.5. By default it is 0.08 up to 3,000 rows, and more beyond.
    max_iter : int, default=2000
        The most rounds.
    n_iter_no_change : int, default=70
        Stop once the held-out loss has not fallen for this many rounds.
    max_clusters : int, default=256
        Early rounds have 2 to 16 clusters, and later ones more, up to this.
    divergences : sequence of str, default=all four
        The rounds take these in turn.
    regularization : float, default=2.0
        The ridge penalty of a local model, on standardised inputs.
    clip : bool, default=True
        Whether to winsorise the inputs, and keep a regression inside the training targets' range.
        Without it trends go on beyond the training data, the false with the true.
    cv : int or splitter, default=8
        The folds. A number keeps groups whole and classes balanced. Splits that use the rows
        unevenly, as `TimeSeriesSplit` does, only choose the rounds of a model of all the rows.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Whether to show a progress bar.
    time_limit : float, optional
        Seconds of wall time for `fit`, which keeps the best rounds so far. Results can then vary.
    columns : dict, optional
        Kinds for some columns, by label or position: "number", "category", "text", "tags",
        "date", "drop", a `strftime` format, "1,234.5" or "1.234,5". The others are inferred.
    {}

    Attributes
    ----------
    columns_ : Bunch
        The `name` and `kind` of each input column, with a `note` on how it was read.
    n_iter_ : int
        The rounds kept.
    loss_curve_ : ndarray
        The fold models' held-out loss at the start, and after each round tried. Squared error is
        given as the RMSE.
"""
_LOSS_DOC = """loss : str, default="squared_error"
        Or "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie".
    quantile : float, default=0.5
        The level of `loss="quantile"`.
    power : float, default=1.5
        That of `loss="tweedie"`, from 1 (Poisson) to 2 (gamma)."""
_CLASS_WEIGHT_DOC = """class_weight : dict or "balanced", optional
        Multiplies the weights of each class's rows."""


class KFCBoostBase(TableModel):
    _default_folds = _FOLDS
    _encoder: TableEncoder

    learning_rate: float | None
    max_iter: int
    n_iter_no_change: int
    max_clusters: int
    divergences: Sequence[str]
    regularization: float
    clip: bool
    verbose: bool

    def _fit_prepared(self, training: Training) -> np.ndarray:
        weighted = training.unit_weights > 0
        masks, rows = fold_masks(training.splits, weighted), np.flatnonzero(weighted)
        used = training if weighted.all() else training.encoded().take(rows)
        return average_held_out(len(training.y), [(rows, self._fit(used, masks))])

    @abstractmethod
    def _fit(self, training: Training, masks: np.ndarray) -> np.ndarray:
        """As `_fit_prepared`, for rows that all have weight."""

    def _boost(
        self, training: Training, y: np.ndarray, masks: np.ndarray, remote: RemoteRows | None = None
    ) -> np.ndarray:
        """Fit the rounds to `y`, and return the held-out scores."""
        plan = self._plan(len(y) if remote is None else remote.n_rows, draw_seed(training.random))
        deadline = training.deadline.share(_BOOSTING_SHARE)
        self._rounds, self.loss_curve_, held_out = boost(
            training, y, masks, plan, deadline, remote, verbose=bool(self.verbose)
        )
        self.n_iter_ = len(self._rounds.stages.sizes)
        return held_out

    def _plan(self, n_rows: int, seed: int) -> Plan:
        rate = self.learning_rate
        if rate is None:
            rate = float(np.clip(0.08 * (n_rows / 3000) ** 0.3, 0.08, 0.3))
        divergences = read_divergences(self.divergences)
        names = [divergence for divergence in divergences if isinstance(divergence, str)]
        if names != divergences:
            raise ValueError(f"KFCBoost takes only the named divergences, {list(DIVERGENCES)}.")
        return Plan(
            learning_rate=check_number("learning_rate", rate, 0, 1, above=True),
            max_rounds=check_count("max_iter", self.max_iter),
            patience=check_count("n_iter_no_change", self.n_iter_no_change),
            max_clusters=check_count("max_clusters", self.max_clusters, high=4096),
            penalty=check_number("regularization", self.regularization, 1e-6, 1e12),
            divergences=names,
            ranked_inputs=check_flag("clip", self.clip),
            seed=seed,
        )

    def _explain(self, table: PreparedTable) -> Bunch:
        clusters, contributions = self._rounds.split(table.values)
        baseline, contributions = self._in_output_units(self._rounds.start, contributions)
        return explanation(self._encoder, clusters, baseline, contributions)

    def _in_output_units(
        self, baseline: np.ndarray, contributions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return baseline, contributions


def _target_scale(loss: Loss, y: np.ndarray, weights: np.ndarray, clip: bool) -> TargetScale:
    """Gives the target a mean of 1 under the log link, and otherwise typical errors of about 1."""
    scale = TargetScale.fit(y, weights, (y.min(), y.max()), clip=clip)
    if isinstance(loss, Tweedie):
        return replace(scale, center=0.0, spread=scale.center or 1.0)
    if isinstance(loss, Pinball | Huber):
        median = float(Pinball().baseline(y, weights)[0] / scale.unit)
        spread = max(typical_error(y / scale.unit - median, weights), 1e-100)
        return replace(scale, center=median, spread=spread)
    return scale


class KFCBoostRegressor(KFCBoostBase, TableRegressor):
    __doc__ = f"""Gradient boosting whose steps are clusterwise linear models, for regression.
    {_SHARED_DOC.format(_LOSS_DOC)}
    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from consensio import KFCBoostRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = KFCBoostRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.95
    True
    """

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        max_iter: int = 2000,
        n_iter_no_change: int = 70,
        max_clusters: int = 256,
        divergences: Sequence[str] = DIVERGENCES,
        regularization: float = 2.0,
        clip: bool = True,
        cv: object = _FOLDS,
        random_state: Seed = None,
        verbose: bool = False,
        time_limit: float | None = None,
        columns: Kinds | None = None,
        loss: str = "squared_error",
        quantile: float = 0.5,
        power: float = 1.5,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_no_change = n_iter_no_change
        self.max_clusters = max_clusters
        self.divergences = divergences
        self.regularization = regularization
        self.clip = clip
        self.cv = cv
        self.random_state = random_state
        self.verbose = verbose
        self.time_limit = time_limit
        self.columns = columns
        self.loss = loss
        self.quantile = quantile
        self.power = power

    def _fit(self, training: Training, masks: np.ndarray) -> np.ndarray:
        loss, y, clip = training.loss, training.y, check_flag("clip", self.clip)
        self._log_link = isinstance(loss, Tweedie)
        self._target = target = _target_scale(loss, y, training.unit_weights, clip)
        held_out = self._boost(training, target.to_scores(y), masks)
        if isinstance(loss, SquaredError):
            self.loss_curve_ = np.sqrt(self.loss_curve_)
        with np.errstate(over="ignore"):
            self.loss_curve_ *= np.power(target.spread * target.unit, loss.degree)
        return target.to_values(self._inverse_link(held_out[:, 0]))

    def _inverse_link(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores.clip(-100, 100)) if self._log_link else scores

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return self._target.to_values(self._inverse_link(self._rounds.scores(table.values)[:, 0]))

    def _in_output_units(
        self, baseline: np.ndarray, contributions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if self._log_link:
            contributions = through(self._inverse_link, baseline, contributions)
        return in_target_units(self._target, self._inverse_link(baseline), contributions)


class KFCBoostClassifier(KFCBoostBase, TableClassifier):
    __doc__ = f"""Gradient boosting whose steps are clusterwise linear models, for classes.
    {_SHARED_DOC.format(_CLASS_WEIGHT_DOC)}
    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from consensio import KFCBoostClassifier
    >>> X, y = make_moons(600, noise=0.15, random_state=0)
    >>> model = KFCBoostClassifier(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.95
    True
    """

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        max_iter: int = 2000,
        n_iter_no_change: int = 70,
        max_clusters: int = 256,
        divergences: Sequence[str] = DIVERGENCES,
        regularization: float = 2.0,
        clip: bool = True,
        cv: object = _FOLDS,
        random_state: Seed = None,
        verbose: bool = False,
        time_limit: float | None = None,
        columns: Kinds | None = None,
        class_weight: ClassWeight = None,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.n_iter_no_change = n_iter_no_change
        self.max_clusters = max_clusters
        self.divergences = divergences
        self.regularization = regularization
        self.clip = clip
        self.cv = cv
        self.random_state = random_state
        self.verbose = verbose
        self.time_limit = time_limit
        self.columns = columns
        self.class_weight = class_weight

    def _fit(self, training: Training, masks: np.ndarray) -> np.ndarray:
        return training.loss.inverse_link(self._boost(training, training.y, masks))

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return LogLoss(len(self.classes_)).inverse_link(self._rounds.scores(table.values))

    def decision_function(self, X: Table) -> np.ndarray:
        """The second class's log-odds, or with more classes, scores of shape (rows, classes)."""
        table = self._prepare(X)
        scores = self._rounds.scores(table.values)
        if table.scenarios is not None:
            rows = np.unique(table.scenarios.rows)
            scores[rows] = as_scores(self._predict_in_batches(table.take(rows)))
        return scores[:, 0] if scores.shape[1] == 1 else scores
