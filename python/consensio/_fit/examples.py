"""Choosing the training rows that a model keeps for explanations, and finding unread columns."""

import contextlib
import warnings
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from consensio._core.inputs import Table, count_rows, take_rows
from consensio._core.threads import serial_blas
from consensio._data.dataset import Dataset
from consensio._data.encoding import encoder_if_table
from consensio._data.scaling import rank_table, relevance
from consensio._model.encoder import Encoder
from consensio._model.ensemble import Ensemble
from consensio._model.examples import EncodedRows, Examples, RawRows
from consensio._model.model import Model
from consensio._model.scaling import to_ranks
from consensio._parsing.containers import native_columns, read_column

_CANDIDATES, _SAMPLE = 512, 100
# A row's explanation costs two predictions for each background row and column.
_BACKGROUND_CELLS, _LEAST_BACKGROUND, _MAX_BACKGROUND = 300, 8, 24
_MAX_MATCHED_COLUMNS = 40
_PROBED_ROWS, _PROBED_VALUES, _MAX_TRIALS = 300, 30, 20


def with_examples(model: Model, dataset: Dataset) -> Model:
    """Add the rows that explanations use, and note in the header which columns are never read."""
    examples = _choose_examples(dataset, None if model.reads_raw_rows else model.encoder)
    if examples is None or model.header is None:
        return replace(model, examples=examples)
    unread = _unread_columns(model, dataset.X)
    if isinstance(examples.background, RawRows) and isinstance(examples.sample, RawRows):
        examples = Examples(examples.background.blanked(unread), examples.sample.blanked(unread))
    return replace(model, examples=examples, header=replace(model.header, unread=unread))


@serial_blas
def _choose_examples(dataset: Dataset, encoder: Encoder | None) -> Examples | None:
    """Choose a background and a sample, raw if there is no `encoder`. None if X is no table."""
    rows = _systematic_sample(dataset.y, dataset.unit_weights, _CANDIDATES)
    X, y = take_rows(dataset.X, rows), dataset.y[rows]
    candidates: EncodedRows | RawRows
    if encoder is not None:
        candidates = EncodedRows.of(X, encoder)
        values = candidates.values
    elif dataset.table.encoder is not None:
        candidates, values = RawRows.of(X), dataset.table.values[rows]
    elif (lenient := encoder_if_table(X)) is not None:
        candidates, values = RawRows.of(X), lenient.transform(X)
    else:
        return None
    size = np.clip(_BACKGROUND_CELLS // candidates.n_columns, _LEAST_BACKGROUND, _MAX_BACKGROUND)
    background = _match_means(_features_to_match(values, dataset.objective.targets(y)), size)
    sample = _systematic_sample(y, np.ones(len(y)), _SAMPLE)
    return Examples(candidates.take(background), candidates.take(sample))


def _systematic_sample(y: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    """Rows at even steps of weight along the sorted target, with ties in random order."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(weights))
    rows = rows[np.argsort(y[rows], kind="stable")]
    mass, size = np.cumsum(weights[rows]), min(size, len(rows))
    return rows[np.searchsorted(mass, (np.arange(size) + 0.5) / size * mass[-1])]


def _features_to_match(values: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Centred functions of the relevant columns, whose means the background rows should match."""
    ranks = to_ranks(values, rank_table(values))
    shares = relevance(ranks, targets)
    kept = np.argsort(-shares, kind="stable")[:_MAX_MATCHED_COLUMNS]
    ranks, values, scales = ranks[:, kept] - 0.5, values[:, kept], np.sqrt(shares[kept])
    weighted = [(ranks, scales), (values, scales), (ranks**2, scales / 2), (targets, 0.5)]
    return np.hstack([_standardized(part) * scale for part, scale in weighted])


def _standardized(values: np.ndarray) -> np.ndarray:
    values = values / np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
    values = values - values.mean(axis=0)
    return values / np.maximum(values.std(axis=0), 1e-12)


def _match_means(features: np.ndarray, size: int) -> np.ndarray:
    """Choose distinct rows whose centred features sum to nearly zero, by herding and then swaps."""
    if len(features) <= size:
        return np.arange(len(features))
    norms = np.einsum("nf,nf->n", features, features)
    chosen: list[int] = []
    for _ in range(5 * size):
        chosen = chosen[1:] if len(chosen) == size else chosen
        costs = norms + 2 * features @ features[chosen].sum(axis=0)
        costs[chosen] = np.inf
        chosen.append(int(costs.argmin()))
    return np.sort(chosen)


def _unread_columns(model: Model, X: Table) -> list[int]:
    """The columns that the encoder does not use, and whose blanking changes no expert's answer."""
    ensemble, rows = model.predictor, np.arange(0, count_rows(X), count_rows(X) // _PROBED_ROWS + 1)
    if (encoder := model.encoder or encoder_if_table(take_rows(X, rows))) is None:
        return []
    if not (unused := [one for one in range(len(encoder.names)) if one not in encoder.needed]):
        return []
    # Evenly spaced rows may miss a sparse column's few values, so add rows that have them.
    probe = RawRows.of(take_rows(X, np.union1d(rows, rows_of_values(X, unused, _PROBED_VALUES))))

    def answers(blanked: list[int]) -> np.ndarray | None:
        assert isinstance(ensemble, Ensemble)
        try:
            with warnings.catch_warnings(action="ignore"):
                table = model.read(probe.blanked(blanked).for_model())
                return np.append(ensemble.experts.predict(table), ensemble.predict(table))
        # An estimator may refuse a blank column with any error, which shows that it reads that
        # column.
        except Exception:
            return None

    if (expected := answers([])) is None:
        return []

    def ignored(blanked: list[int]) -> bool:
        found = answers(blanked)
        # Allow for rounding error, since threads may sum an estimator's terms in any order.
        return found is not None and np.allclose(found, expected, 1e-12, 0, equal_nan=True)

    if ignored(unused):
        return unused
    unread: list[int] = []
    for position in unused[:_MAX_TRIALS]:
        unread += [position] * ignored([*unread, position])
    return unread


def rows_of_values(X: Table, positions: Collection[int], most: int) -> np.ndarray:
    """The first row of each of up to `most` distinct values, in each readable column given."""
    rows, natives = [np.arange(0)], list(native_columns(X).items())
    for position in positions:
        with contextlib.suppress(TypeError, ValueError):
            codes = read_column(*natives[position]).as_objects().codes
            rows.append(np.unique(np.asarray(codes), return_index=True)[1][:most])
    return np.unique(np.concatenate(rows))
