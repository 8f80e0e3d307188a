"""What the kernel combiners share: a reference set, and questions about a row's weights."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any

import numpy as np

from consensio._consensio_native import cobra as native
from consensio._threads import thread_count
from consensio._validation import check_count, draw_seed
from consensio.combiners._base import Combiner, Sample
from consensio.combiners._kernel._pairs import Kernel, Pairs, Term
from consensio.combiners._kernel._reference import TrainingRows, thin_members


class KernelCombiner(Combiner):
    """Subclasses have `max_reference` and `random_state`, and their `_fit` sets these."""

    _terms: list[Term]
    _kernel: Kernel
    #: (candidates, terms), for the candidates in use.
    _bandwidths: np.ndarray
    #: Each candidate's part in a prediction. They sum to 1.
    _shares: list[float]

    @abstractmethod
    def _points(self, predictions: np.ndarray, inputs: Any) -> np.ndarray:
        """The coordinates between which distances are taken."""

    def _random(self) -> np.random.Generator:
        return np.random.default_rng(draw_seed(self.random_state))

    def _max_reference(self) -> int | None:
        if self.max_reference is None:
            return None
        return check_count("max_reference", self.max_reference)

    def _keep_reference(
        self, training: TrainingRows, sample: Sample, random: np.random.Generator
    ) -> None:
        rows = training.live
        self._reference = training.reference(rows)
        self.n_reference_ = len(self._reference["points"])
        members = {
            "rows": rows,
            "places": self._reference.pop("places"),
            "targets": sample.y[rows],
            "weights": training.weights[rows],
            "mass": training.weights[rows],
        }
        self._members = thin_members(members, random)

    def _pairs(self, predictions: np.ndarray, inputs: Any) -> Pairs:
        return self._pairs_at(self._points(predictions, inputs))

    def _pairs_at(self, queries: np.ndarray) -> Pairs:
        points, payload = self._reference["points"], self._reference["payload"]
        return Pairs(queries, points, payload, self._terms, self._kernel, self._bandwidths)

    def _member_pairs(self, predictions: Any, inputs: Any, order: Any = ...) -> Pairs:
        """Pairs with the remembered training rows, each standing where its cell does."""
        pairs = self._pairs(self._read_query(predictions, inputs), inputs)
        return replace(pairs, reference=pairs.reference[self._members["places"][order]])

    def neighbors(
        self, predictions: Any, *, inputs: Any = None, n_neighbors: int = 5
    ) -> tuple[np.ndarray, np.ndarray]:
        """The training rows that each prediction leans on most.

        Parameters
        ----------
        predictions : array-like of shape (rows, experts) or (rows, experts, classes)
        inputs : table, optional
        n_neighbors : int, default=5

        Returns
        -------
        rows : ndarray of shape (rows, n_neighbors)
            Row numbers in the data given to `fit`, heaviest first. A compressed model names at most
            16 rows of each cell.
        weights : ndarray of shape (rows, n_neighbors)
            Each one's share of the kernel weight, which sums to 1 over all training rows.
        """
        pairs, members = self._member_pairs(predictions, inputs), self._members
        count = check_count("n_neighbors", n_neighbors, 1, len(members["rows"]))
        chosen, weights = native.heaviest(
            pairs, self._shares, members["mass"], members["weights"], count, thread_count()
        )
        return members["rows"][chosen], weights

    def effective_neighbors(self, predictions: Any, *, inputs: Any = None) -> np.ndarray:
        """How many training rows each prediction rests on: (Σ weight)² / Σ weight².

        Parameters
        ----------
        predictions : array-like of shape (rows, experts) or (rows, experts, classes)
        inputs : table, optional

        Returns
        -------
        ndarray of shape (rows,)
        """
        pairs = self._pairs(self._read_query(predictions, inputs), inputs)
        mass, squares = self._reference["mass"], self._reference["squares"]
        return 1 / native.squared_weights(pairs, self._shares, mass, squares, thread_count())
