"""`explain` and `feature_importances_`, which every table model has."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from consensio._core import Estimator, Table
from consensio._ensemble._training import Training
from consensio._explain import Examples, TreePart, as_scores, shapley_values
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
        table = self._prepare(X)
        explanation = self._explain(table)
        if self._encoder is not None and table.scenarios is not None:
            self._credit_unknown_levels(self._encoder, table, explanation)
        return explanation

    def _credit_unknown_levels(
        self, encoder: TableEncoder, table: PreparedTable, explanation: Bunch
    ) -> None:
        """A row's unknown levels share what averaging over the known ones adds to its score."""
        assert encoder.unknown_levels is not None
        unknown = encoder.unknown_levels.find(table.values)
        rows, parts = np.flatnonzero(unknown.any(axis=1)), np.atleast_3d(explanation.contributions)
        rest = as_scores(self._predict_in_batches(table.take(rows)))
        rest = rest - explanation.baseline - parts[rows].sum(axis=1)
        rest -= rest.mean(axis=1, keepdims=True) * (rest.shape[1] > 1)
        shares = unknown[rows] / unknown[rows].sum(axis=1, keepdims=True)
        columns = encoder.sources[encoder.unknown_levels.starts, 0]
        parts[np.ix_(rows, columns)] += shares[:, :, None] * rest[:, None]

    def _explain(self, table: PreparedTable) -> Bunch:
        background: Table = self._kept_examples().background
        baseline, contributions = shapley_values(
            lambda rows: self._predict_in_batches(self._as_table(rows)),
            background.like(table),
            background,
            self._tree_parts(),
        )
        return Bunch(
            baseline=float(baseline[0]) if len(baseline) == 1 else baseline,
            contributions=contributions[:, :, 0] if len(baseline) == 1 else contributions,
            columns=self._column_labels() or [f"x{place}" for place in range(background.n_columns)],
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

    def __dir__(self) -> list[str]:
        """scikit-learn's asks for every attribute, which would compute the importances."""
        if self._examples is None:
            return super().__dir__()
        return list({*dir(self._without_examples()), "feature_importances_"})

    def _get_fitted_attr_html(self, doc_link: str = "") -> object:
        """As for `dir`. scikit-learn's display in a notebook calls this, in a pipeline too."""
        return Estimator._get_fitted_attr_html(self._without_examples(), doc_link)

    def _without_examples(self) -> Self:
        bare = object.__new__(type(self))
        bare.__dict__.update(vars(self), _examples=None)
        return bare

    def _column_labels(self) -> list[Hashable] | None:
        """Those of the training columns; None for an array."""
        return None if self._encoder is None else self._encoder.labels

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
