"""Stagewise KFC."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import Bunch

from consensio._core import average_held_out, check_count, check_flag, check_number, draw_seed
from consensio._ensemble import TableClassifier, TableModel, TableRegressor, Training
from consensio._loss import LogLoss
from consensio._table import PreparedTable, TableEncoder, TargetScale
from consensio.kfc import _rounds
from consensio.kfc._explanation import explanation, in_target_units
from consensio.kfc._views import DIVERGENCES, read_divergences

# As many as the widest vectors have lanes: fewer would be no faster.
_FOLDS = 8
_MOST_FOLDS = 256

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
        The folds. A number keeps groups whole and classes balanced.
    random_state : int or RandomState, optional
    verbose : bool, default=False
        Whether to show a progress bar.

    Attributes
    ----------
    n_iter_ : int
        The rounds kept.
    loss_curve_ : ndarray
        The fold models' held-out RMSE or log loss at the start, and after each round tried.
"""


class _KFCBoost(TableModel):
    _default_folds = _FOLDS
    _encoder: TableEncoder

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        max_iter: int = 2000,
        n_iter_no_change: int = 70,
        max_clusters: int = 256,
        divergences: Any = DIVERGENCES,
        regularization: float = 2.0,
        clip: bool = True,
        cv: Any = _FOLDS,
        random_state: Any = None,
        verbose: bool = False,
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

    def _fit_prepared(self, training: Training) -> np.ndarray:
        check_flag("clip", self.clip)
        rows, roles = _rows_with_roles(training)
        used = training if len(rows) == len(training.y) else training.encoded().take(rows)
        return average_held_out(len(training.y), [(rows, self._fit(used, roles))])

    def _fit(self, training: Training, roles: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _boost(self, training: Training, y: np.ndarray, roles: np.ndarray) -> np.ndarray:
        """Fit the rounds to `y`, and return the held-out scores."""
        self._rounds, self.loss_curve_, held_out = _rounds.fit_rounds(
            training,
            y,
            roles,
            self._plan(len(y)) | {"seed": draw_seed(training.random)},
            clip=self.clip,
            verbose=bool(self.verbose),
        )
        self.n_iter_ = len(self._rounds["stages"]["sizes"])
        return held_out

    def _plan(self, n_rows: int) -> dict[str, Any]:
        rate = self.learning_rate
        if rate is None:
            rate = float(np.clip(0.08 * (n_rows / 3000) ** 0.3, 0.08, 0.3))
        divergences = read_divergences(self.divergences)
        if not all(isinstance(divergence, str) for divergence in divergences):
            raise ValueError(f"KFCBoost takes only the named divergences, {list(DIVERGENCES)}.")
        return {
            "learning_rate": check_number("learning_rate", rate, 0, 1, above=True),
            "max_rounds": check_count("max_iter", self.max_iter),
            "patience": check_count("n_iter_no_change", self.n_iter_no_change),
            "max_clusters": check_count("max_clusters", self.max_clusters, high=4096),
            "penalty": check_number("regularization", self.regularization, 1e-6, 1e12),
            "divergences": divergences,
        }

    def explain(self, X: Any) -> Bunch:
        """Each row's clusters, and its prediction split among the columns.

        Returns
        -------
        Bunch
            `clusters` is (rows, rounds). `baseline` plus the sum of `contributions`, which is
            (rows, columns) or (rows, columns, classes) for three classes or more, gives `predict`
            for regression and `decision_function` for classes. `columns` has the names.
        """
        encoded = self._prepare(X).values
        clusters, contributions = _rounds.split_scores(self._rounds, encoded)
        baseline = self._rounds["start"]
        if isinstance(self, RegressorMixin):
            baseline, contributions = in_target_units(self._target, baseline, contributions)
        return explanation(self._encoder, clusters, baseline, contributions)


def _rows_with_roles(training: Training) -> tuple[np.ndarray, np.ndarray]:
    """The rows that have weight and a part in some fold, and their parts."""
    splits = training.splits
    if len(splits) > _MOST_FOLDS:
        raise ValueError(
            f"cv gives {len(splits)} splits, and KFCBoost boosts a model for each. Use at most "
            f"{_MOST_FOLDS}."
        )
    roles = _rounds.fold_roles(splits, len(training.y))
    if training.weights is not None:
        roles[training.weights == 0] = False
    if not (roles[:, :, 0].any(axis=0).all() and roles[:, :, 1].any()):
        raise ValueError(
            "A split of cv has no row of positive weight on one side. Use other folds."
        )
    rows = np.flatnonzero(roles.any(axis=(1, 2)))
    return rows, roles[rows]


class KFCBoostRegressor(_KFCBoost, TableRegressor):
    __doc__ = f"""Gradient boosting whose steps are clusterwise linear models, for regression.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from consensio import KFCBoostRegressor
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = KFCBoostRegressor(random_state=0).fit(X[:800], y[:800])
    >>> model.score(X[800:], y[800:]) > 0.95
    True
    """

    def _fit(self, training: Training, roles: np.ndarray) -> np.ndarray:
        y, weights = training.y, training.unit_weights
        self._target = target = TargetScale.fit(y, weights, (y.min(), y.max()), clip=self.clip)
        held_out = self._boost(training, target.to_scores(y), roles)
        self.loss_curve_ = np.sqrt(self.loss_curve_) * target.spread * target.unit
        return target.to_values(held_out[:, 0])

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        return self._target.to_values(_rounds.predict_scores(self._rounds, table.values)[:, 0])


class KFCBoostClassifier(_KFCBoost, TableClassifier):
    __doc__ = f"""Gradient boosting whose steps are clusterwise linear models, for classes.
    {_SHARED_DOC}
    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from consensio import KFCBoostClassifier
    >>> X, y = make_moons(600, noise=0.15, random_state=0)
    >>> model = KFCBoostClassifier(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.95
    True
    """

    def _fit(self, training: Training, roles: np.ndarray) -> np.ndarray:
        return training.loss.inverse_link(self._boost(training, training.y, roles))

    def _predict_prepared(self, table: PreparedTable) -> np.ndarray:
        scores = _rounds.predict_scores(self._rounds, table.values)
        return LogLoss(len(self.classes_)).inverse_link(scores)

    def decision_function(self, X: Any) -> np.ndarray:
        """The second class's log-odds, or with more classes, scores of shape (rows, classes)."""
        values = self._prepare(X).values
        scores = _rounds.predict_scores(self._rounds, values)
        return scores[:, 0] if scores.shape[1] == 1 else scores
