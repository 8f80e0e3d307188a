"""What the kernel combiners share: a reference set, and queries of a row's kernel weights.

Scales, clusters and bandwidths are learned from a subsample of bounded size (the `pilot`), which is
every row unless the data are large. One more pass then adds each row to its cluster (its `cell`),
so a fit is linear in the rows.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from consensio._consensio_native import cobra as native
from consensio._core.checks import check_count, draw_seed
from consensio._core.inputs import Table
from consensio._core.memory import batches
from consensio._core.numerics import subsample
from consensio._core.threads import thread_count
from consensio._model.encoder import Encoder
from consensio._model.kernel_sums import Kernel, Pairs, Term
from consensio._model.table import encode
from consensio.combiners.base import Combiner, Sample
from consensio.combiners.cobra.reference import BATCH, TrainingRows, choose_members
from consensio.combiners.cobra.trials import Folds, Tuning

_PILOT_ROWS_PER_CELL = 32
MIN_PILOT_ROWS = 16_384
_ROW_FIELDS = "predictions", "y", "weights", "groups", "inputs"


class KernelCombiner(Combiner):
    """The base of the combiners that weigh training rows by a kernel.

    Subclasses have `max_reference` and `random_state`. Their `inputs` arrive encoded.
    """

    _amplifies_differences = _holds_groups_out = True
    _encoder: Encoder | None = None
    _terms: list[Term]
    _kernel: Kernel
    #: The bandwidths in use, of shape (candidates, terms). A term is one distance in the kernel.
    _bandwidths: np.ndarray
    #: The weight of each candidate in a prediction. The weights sum to 1.
    _shares: list[float]

    @abstractmethod
    def _fit_space(self, pilot: Sample, random: np.random.Generator) -> None:
        """Check the parameters, and fix the axes, `_terms` and `_kernel`."""

    @abstractmethod
    def _points(self, predictions: np.ndarray, inputs: Table) -> np.ndarray:
        """The coordinates between which distances are taken."""

    @abstractmethod
    def _training_rows(self, sample: Sample) -> TrainingRows:
        """The sample as points, with the values that the kernel sums over them."""

    @abstractmethod
    def _tune(self, tuning: Tuning) -> None:
        """Set `_bandwidths` and `_shares`."""

    def _fit_encoder(self, inputs: Table) -> Encoder | None:
        return None

    def _folds(self, sample: Sample, rows: np.ndarray, seed: int) -> Folds:
        """The folds in which to hold out the subsample's `rows`."""
        return None

    def _fit(self, sample: Sample) -> None:
        self._encoder = self._fit_encoder(sample.inputs)
        sample = replace(sample, inputs=self._encoded(sample.inputs))
        seed, live = draw_seed(self.random_state), np.flatnonzero(sample.weights)
        rows = live[subsample(len(live), self._pilot_size(len(live)), np.random.default_rng(seed))]
        self._fit_pilot(
            sample if len(rows) == len(sample.y) else _take(sample, rows),
            rows,
            self._folds(sample, rows, seed),
            seed,
            (lambda centers: self._tally(sample, centers)) if len(rows) < len(live) else None,
        )

    def _pilot_size(self, n_rows: int) -> int:
        if self.max_reference is None:
            return n_rows
        n_cells = check_count("max_reference", self.max_reference)
        return min(n_rows, max(MIN_PILOT_ROWS, _PILOT_ROWS_PER_CELL * n_cells))

    def _fit_pilot(
        self,
        pilot: Sample,
        rows: np.ndarray,
        folds: Folds,
        seed: int,
        tally_all: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        """Fit on the subsample. If it omits rows, `tally_all` sums every row into its cluster."""
        random = np.random.default_rng([seed, 1])
        self._fit_space(pilot, random)
        training = self._training_rows(pilot).compressed(self.max_reference, random)
        self._tune(Tuning(pilot, training, folds, random))
        if tally_all is None:
            reference = training.reference(np.arange(len(rows)))
        else:
            reference = training.reference_from(tally_all(training.centers))
        members = choose_members(training, reference, pilot.y, random)
        self._members = members | {"rows": rows[members["rows"]]}
        reference.pop("cells", None)
        self._reference, self.n_reference_ = reference, len(reference["points"])

    def _tally(self, sample: Sample, centers: np.ndarray) -> Any:
        live = np.flatnonzero(sample.weights)
        every = batches(len(live), BATCH)
        parts = (self._training_rows(_take(sample, live[batch])) for batch in every)
        return sum(part.assigned(centers).tally(np.arange(len(part.points))) for part in parts)

    def _encoded(self, inputs: Table) -> np.ndarray | None:
        if self._encoder is None:
            return None
        if inputs is None:
            raise ValueError(
                f"This {type(self).__name__} was fitted with inputs. Pass inputs= here too."
            )
        return encode(self._encoder, inputs)

    def _pairs(self, predictions: np.ndarray, inputs: Table) -> Pairs:
        return self._pairs_at(self._points(predictions, self._encoded(inputs)))

    def _pairs_at(self, queries: np.ndarray) -> Pairs:
        points, payload = self._reference["points"], self._reference["payload"]
        return Pairs(queries, points, payload, self._terms, self._kernel, self._bandwidths)

    def _member_pairs(
        self, predictions: Table, inputs: Table, order: np.ndarray | slice = slice(None)
    ) -> Pairs:
        """Pair each query with the stored training rows, each placed at its cluster's centroid."""
        pairs = self._pairs(self._read_query(predictions, inputs), inputs)
        return replace(pairs, reference=pairs.reference[self._members["places"][order]])

    def neighbors(
        self, predictions: Table, *, inputs: Table = None, n_neighbors: int = 5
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
            16 rows of each cluster.
        weights : ndarray of shape (rows, n_neighbors)
            Each neighbour's share of the kernel weight, which sums to 1 over all training rows.
        """
        pairs, members = self._member_pairs(predictions, inputs), self._members
        count = check_count("n_neighbors", n_neighbors, 1, len(members["rows"]))
        chosen, weights = native.heaviest(
            pairs, self._shares, members["mass"], members["weights"], count, thread_count()
        )
        return members["rows"][chosen], weights

    def effective_neighbors(self, predictions: Table, *, inputs: Table = None) -> np.ndarray:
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
        mass, sizes = self._reference["mass"], self._reference["sizes"]
        return 1 / native.squared_weights(pairs, self._shares, mass, sizes, thread_count())


def _take(sample: Sample, rows: np.ndarray) -> Sample:
    tables = {name: getattr(sample, name) for name in _ROW_FIELDS}
    taken: Any = {name: table[rows] for name, table in tables.items() if table is not None}
    return replace(sample, **taken)
