"""Free text as a score: ridge regression on the TF-IDF of hashed n-grams."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from consensio._core.folds import Split
from consensio._data.blocks import FittedBlock
from consensio._data.target import Target
from consensio._model.blocks import Batch, Block
from consensio._model.words import LONGEST_TEXT, TextScore, count_terms, texts_of
from consensio._parsing.column import Column

_SHORTEST_SENTENCE = 30
_MAX_TERMS = 100_000
# The ridge is fitted to at most this many texts and characters, which bounds its memory.
_MAX_TEXTS, _MAX_CHARACTERS = 100_000, 30_000_000
_PENALTIES = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)


def text_characters(column: Column) -> int:
    """The total length of the column's distinct values that are long enough to be sentences."""
    lengths = (len(value) for value in column.values.tolist() if isinstance(value, str))
    return sum(min(length, LONGEST_TEXT) for length in lengths if length > _SHORTEST_SENTENCE)


def _with_terms(source: int, unit: str, counts: sparse.csr_array) -> TextScore:
    frequencies = np.bincount(counts.indices)
    terms = np.flatnonzero(frequencies >= 2)
    terms = np.sort(terms[np.argsort(-frequencies[terms], kind="stable")[:_MAX_TERMS]])
    idf = 1 + np.log((1 + counts.shape[0]) / (1 + frequencies[terms]))
    return TextScore((source,), unit, terms.astype(np.int32), idf.astype(np.float32), np.empty(0))


class _Ridge:
    """Ridge regressions of the target on some of the distinct texts, each weighted by its rows."""

    def __init__(self, design: sparse.csr_array, design_rows: np.ndarray, target: Target) -> None:
        #: `design_rows` has each training row's place in the design, or -1.
        self._design, self._rows, self._target = design.astype(float), design_rows, target

    def solve(self, rows: np.ndarray, penalty: float) -> np.ndarray:
        target, size = self._target, self._design.shape[0]
        mean, rows = target.mean(rows), rows[self._rows[rows] >= 0]
        places, weights = self._rows[rows], target.weights[rows]
        roots = np.sqrt(np.bincount(places, weights, size))
        design = sparse.diags_array(roots) @ self._design
        sums = (np.bincount(places, weights * y, size) for y in (target.outputs[rows] - mean).T)
        sides = (np.divide(one, roots, out=np.zeros(size), where=roots > 0) for one in sums)
        options = {"damp": np.sqrt(penalty), "atol": 1e-3, "btol": 1e-3, "iter_lim": 60}
        return np.column_stack([lsqr(design, side, **options)[0] for side in sides])

    def choose_penalty(self, fold: Split) -> float:
        """Lower the penalty until one fold's loss rises."""
        train, test = fold[0], fold[1][self._rows[fold[1]] >= 0]
        best, least = _PENALTIES[0], np.inf
        for penalty in _PENALTIES:
            predicted = (self._design @ self.solve(train, penalty))[self._rows[test]]
            errors = (self._target.residuals[test] - predicted) ** 2
            if (loss := self._target.weights[test] @ errors.sum(axis=1)) >= least:
                break
            best, least = penalty, loss
        return best


def fit_text_score(
    source: int, batch: Batch, target: Target, unit: str, known: np.ndarray | None = None
) -> FittedBlock | None:
    """Fit a text score. None if it adds nothing to the mean, or to the `known` statistics."""
    column = batch.columns[source].as_objects()
    texts, positions = np.unique(np.array(texts_of(column), object), return_inverse=True)
    codes, order = column.per_row(positions), np.random.default_rng(0).permutation(len(texts))
    fits = np.cumsum([len(text) for text in texts[order]]) <= _MAX_CHARACTERS
    sample = np.sort(order[fits][:_MAX_TEXTS])
    counts = count_terms(texts[sample].tolist(), unit)
    block = _with_terms(source, unit, counts)
    if not (len(block.terms) and target.folds):
        return None
    design, places = block.tf_idf(counts), np.full(len(texts), -1)
    places[sample] = np.arange(len(sample))
    ridge = _Ridge(design, places[codes], target)
    penalty, held_out = ridge.choose_penalty(target.folds[-1]), np.zeros_like(target.outputs)
    by_fold: list[Block] = []
    for train, test in target.folds:
        fold = replace(block, coefficients=ridge.solve(train, penalty).astype(np.float32))
        by_fold.append(fold)
        if len(sample) == len(texts):
            held_out[test] = (design @ fold.coefficients)[codes[test]]
        else:
            held_out[test] = fold.score(texts[codes[test]].tolist())
    # If the column has a target statistic, keep the score only if their average beats it alone.
    step = held_out if known is None else (held_out - known) / 2
    residuals = target.residuals if known is None else target.residuals - known
    if not target.is_significant(target.gains(step, residuals)):
        return None
    coefficients = ridge.solve(np.arange(len(codes)), penalty).astype(np.float32)
    block = replace(block, coefficients=coefficients)
    if target.population is not None:
        target.population.cross_fit(block, by_fold)
    return block, held_out.astype(np.float32)
