"""`explain` and `feature_importances_`, which every table model has."""

from abc import ABC, abstractmethod

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from consensio._core import Estimator, Table
from consensio._ensemble._training import Training
from consensio._explain import Examples, TreePart, shapley_values
from consensio._table import PreparedTable, TableEncoder


class Explainable(Estimator, ABC):
    _encoder: TableEncoder | None
    #: None if `fit` kept no rows.
    _examples: Examples | None = None
    #: Computed on first use, since that takes as long as explaining 100 rows.
    _importances: np.ndarray | None = None

    @abstractmethod
    def _prepare(self, X: Table) -> PreparedTable: ...

    @abstractmethod
    def _predict_in_batches(self, table: PreparedTable) -> np.ndarray: ...

    def _reads_raw_rows(self) -> bool:
        """Whether a prediction needs X as it came, and not only its encoded columns."""
        return False

    def _tree_parts(self) -> list[TreePart]:
        return []

    def _keep_examples(self, training: Training) -> None:
        encoder = None if self._reads_raw_rows() else self._encoder
        self._importances, self._examples = (
            None,
            Examples.choose(
                training.X, training.y, training.unit_weights, training.loss.targets, encoder
            ),
        )

    def explain(self, X: Table) -> Bunch:
        """Each row's prediction, split among the input columns.

        Returns
        -------
        Bunch
            `baseline` plus the sum of a row's `contributions`, which are (rows, columns), gives
            `predict`, or for two classes the second's log odds. With more classes both have a last
            axis of classes, and the sum's softmax is `predict_proba`. `columns` has the names.
            KFCBoost, and KFC with its built-in models and a linear combiner, add each row's
            `clusters`. The other models' contributions are Shapley values.
        """
        return self._explain(self._prepare(X))

    def _explain(self, table: PreparedTable) -> Bunch:
        background: Table = self._kept_examples().background
        baseline, contributions = shapley_values(
            lambda rows: self._predict_in_batches(self._as_table(rows)),
            background.like(table),
            background,
            self._tree_parts(),
        )
        unnamed = (f"x{position}" for position in range(background.n_columns))
        return Bunch(
            baseline=float(baseline[0]) if len(baseline) == 1 else baseline,
            contributions=contributions[:, :, 0] if len(baseline) == 1 else contributions,
            columns=list(getattr(self, "feature_names_in_", unnamed)),
        )

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each input column's share of the mean absolute contribution, over 100 training rows."""
        check_is_fitted(self, "_encoder")
        if self._importances is None:
            table = self._as_table(self._kept_examples().sample.for_model())
            sizes = np.atleast_3d(np.abs(self._explain(table).contributions)).mean(axis=(0, 2))
            # A constant model treats its columns alike.
            sizes = sizes if sizes.any() else np.ones(len(sizes))
            self._importances = sizes / sizes.sum()
        return self._importances.copy()

    def _as_table(self, rows: Table) -> PreparedTable:
        return rows if isinstance(rows, PreparedTable) else self._prepare(rows)

    def _kept_examples(self) -> Examples:
        if self._examples is None:
            raise NotFittedError(
                f"This {type(self).__name__} kept no training rows to explain itself by. If an "
                "earlier release saved it, it must be fitted again. An expert inside an ensemble "
                "keeps none, nor does a model of sparse matrices, documents or images."
            )
        return self._examples
