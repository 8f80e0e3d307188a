"""Blocks that read words: units, tags, free text, and *markers* such as "refused" among numbers."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer

from consensio._core.estimator import part
from consensio._core.memory import batches
from consensio._model.blocks import Batch, Block
from consensio._parsing.column import Column, as_text
from consensio._parsing.lists import tags_in
from consensio._parsing.numbers import NumberFormat
from consensio._parsing.spelling import marker_key

#: Words and word pairs; runs of characters; or such runs with the digits left out.
WORDS, CHARACTERS, LETTERS = "words", "characters", "letters"
#: The rest of a longer text is not read.
LONGEST_TEXT = 10_000
_N_HASHES = 2**20
_BATCH = 5000


@dataclass(frozen=True, eq=False)
class Mentions(Block):
    """An indicator for each of some names that a value may mention."""

    names: list[str]

    @abstractmethod
    def _mentioned(self, value: object) -> Iterable[str]: ...

    @property
    def roles(self) -> list[str]:
        return ["mention"] * len(self.names)

    def encode(self, batch: Batch) -> np.ndarray:
        column = batch.columns[self.sources[0]]
        encoded = np.zeros((len(column.values), len(self.names)), bool)
        places = {name: place for place, name in enumerate(self.names)}
        for row, value in enumerate(() if column.codes is None else column.values.tolist()):
            for name in self._mentioned(value):
                if name in places:
                    encoded[row, places[name]] = True
        return column.per_row(encoded)

    def encode_row(self, row: Mapping[int, object], levels: dict[int, int]) -> list[float] | None:
        if not isinstance(value := row[self.sources[0]], str | float | int | None):
            return None
        mentioned = set(self._mentioned(value))
        return [float(name in mentioned) for name in self.names]


@part("markers")
class Markers(Mentions):
    def _mentioned(self, value: object) -> Iterable[str]:
        return [marker_key(value)] if isinstance(value, str) else ()


@part("units")
class Units(Mentions):
    """An indicator for each unit but the commonest, which a plain number is assumed to have."""

    format: NumberFormat

    def _mentioned(self, value: object) -> Iterable[str]:
        number = self.format.unit_number(value) if isinstance(value, str) else 0
        return [self.format.units[number]] if number > 0 else ()


@part("tags")
class TagIndicators(Mentions):
    """An indicator for each common tag."""

    #: What stands between the tags of a string.
    separator: str

    def _mentioned(self, value: object) -> Iterable[str]:
        return tags_in(value, self.separator)

    def encode(self, batch: Batch) -> np.ndarray:
        # If each row has one numeric tag, a CSV reader gives a numeric column, which
        # `Mentions.encode` would skip. Convert it to objects so that its tags are still found.
        column = batch.columns[self.sources[0]].as_objects()
        return super().encode(Batch({self.sources[0]: column}, None))


def texts_of(column: Column) -> list[str]:
    return ["" if value is None else as_text(value)[:LONGEST_TEXT] for value in column.values]


def count_terms(texts: list[str], unit: str) -> sparse.csr_array:
    if unit == LETTERS:
        texts = [re.sub(r"\d+", " ", text) for text in texts]
    words = {"ngram_range": (1, 2), "token_pattern": r"\w+"}
    options = words if unit == WORDS else {"analyzer": "char_wb", "ngram_range": (2, 4)}
    hasher = HashingVectorizer(n_features=_N_HASHES, alternate_sign=False, norm=None, **options)
    return sparse.csr_array(hasher.transform(texts))


@part("text_length")
class TextLength(Block):
    @property
    def roles(self) -> list[str]:
        return ["text"]

    def encode(self, batch: Batch) -> np.ndarray:
        column = batch.columns[self.sources[0]].as_objects()
        return column.per_row(np.log1p([len(text) for text in texts_of(column)]))[:, None]


@part("text_score")
class TextScore(Block):
    """A linear model of the TF-IDF of hashed n-grams."""

    unit: str
    #: The sorted hashes of the terms that occur in two or more training texts, and their IDF.
    terms: np.ndarray
    idf: np.ndarray
    #: (terms, outputs).
    coefficients: np.ndarray

    @property
    def roles(self) -> list[str]:
        return ["text"] * self.coefficients.shape[1]

    def encode(self, batch: Batch) -> np.ndarray:
        column = batch.columns[self.sources[0]].as_objects()
        return column.per_row(self.score(texts_of(column)))

    def score(self, texts: list[str]) -> np.ndarray:
        parts = (count_terms(texts[part], self.unit) for part in batches(len(texts), _BATCH))
        return np.vstack([self.tf_idf(counts) @ self.coefficients for counts in parts])

    def tf_idf(self, counts: sparse.csr_array) -> sparse.csr_array:
        """(1 + log count) · IDF for the known terms, with each row scaled to length 1."""
        places = np.searchsorted(self.terms, counts.indices).clip(max=len(self.terms) - 1)
        known = self.terms[places] == counts.indices
        rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))[known]
        values = (1 + np.log(counts.data[known])) * self.idf[places[known]]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        shape = counts.shape[0], len(self.terms)
        return sparse.csr_array((values.astype(np.float32), (rows, places[known])), shape=shape)
