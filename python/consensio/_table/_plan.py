"""Which blocks of encoded columns each kind of column gets."""

from collections.abc import Iterator

import numpy as np

from consensio._table import _kinds as kinds
from consensio._table._blocks import Batch, FittedBlock
from consensio._table._categories import Indicators, Levels
from consensio._table._numbers import Dates, Numbers
from consensio._table._statistics import fit_statistics
from consensio._table._target import Target
from consensio._table._text import CHARACTERS, LETTERS, WORDS, TextLength, fit_text_score

# A category with no more levels than this has an indicator for each.
_FEW_LEVELS = 8
# The most indicators for a category of many levels, and for all such categories together: beside
# target statistics, and without them.
_MOST_INDICATORS = {True: (16, 160), False: (200, 1600)}
_MOST_INDICATOR_CELLS = 2 * 10**7
_FEWEST_SPELLINGS = 30


class Planner:
    """Fits the blocks. It revises `readings` where the target shows that a text is of use."""

    def __init__(self, readings: list[kinds.Reading], batch: Batch, target: Target | None) -> None:
        self.readings, self._batch, self._target = readings, batch, target
        self._population = None if target is None else target.population
        categories = {
            source: batch.columns[source]
            for source, reading in enumerate(readings)
            if reading.kind == kinds.CATEGORY
        }
        self.levels = {} if self._population is None else self._population.fit_levels(categories)
        for source, column in categories.items():
            if source in self.levels:
                batch.levels[source] = self.levels[source].look_up(column, None)
            else:
                self.levels[source], batch.levels[source] = Levels.fit(column, batch.weights)

    def fit_blocks(self) -> list[FittedBlock]:
        """In the order of the input columns, with pairs last."""
        most = self._most_indicators()
        fitted = [*self._of_each_column(), *self._indicators(most)]
        if self._target is not None:
            wanted = [
                source
                for source, levels in self.levels.items()
                if len(levels) > max(most, _FEW_LEVELS)
            ]
            fitted += self._statistics(self._target, wanted)
        fitted = [(block, encoded) for block, encoded in fitted if block.roles]
        return sorted(fitted, key=lambda one: (len(one[0].sources), one[0].sources))

    def _of_each_column(self) -> Iterator[FittedBlock]:
        for source, reading in enumerate(self.readings):
            if reading.kind == kinds.DATE:
                yield Dates.fit(source, self._batch, reading.notation)
            # Digits that were taken for codes may be amounts after all, and so count as both.
            elif reading.kind == kinds.NUMBER or reading.notation:
                yield Numbers.fit(source, self._batch, reading.notation or ".")
            elif reading.kind == kinds.TEXT:
                why = "this model reads no words" if self._target is None else "no words predict y"
                note = f"only its length is used, since {why}"
                self.readings[source] = kinds.Reading(kinds.TEXT, note, self._target is None)
                yield from (
                    self._text(source, WORDS) or self._text(source, LETTERS) or self._length(source)
                )
            # An identifier's digits may only say how the rows were sorted, but letters can matter.
            elif reading.note == kinds.IDENTIFIER:
                yield from self._text(source, LETTERS)

    def _text(self, source: int, unit: str) -> list[FittedBlock]:
        target = self._target
        if target is None or (score := fit_text_score(source, self._batch, target, unit)) is None:
            return []
        self.readings[source] = kinds.Reading(kinds.TEXT, f"scored by its {unit}")
        return [score, *self._length(source)]

    def _length(self, source: int) -> list[FittedBlock]:
        block = TextLength((source,))
        return [(block, block.encode(self._batch))]

    def _most_indicators(self) -> int:
        """For each category of many levels."""
        large = [
            self._batch.levels[source]
            for source, levels in self.levels.items()
            if len(levels) > _FEW_LEVELS
        ]
        each, together = _MOST_INDICATORS[self._target is not None]
        if not large:
            return each
        n_rows = len(large[0]) if self._population is None else self._population.n_rows
        return min(each, min(together, _MOST_INDICATOR_CELLS // n_rows) // len(large))

    def _indicators(self, most: int) -> Iterator[FittedBlock]:
        for source, levels in self.levels.items():
            if len(levels) <= _FEW_LEVELS:
                block = Indicators.fit(source, self._batch, len(levels), _FEW_LEVELS, fewest_rows=1)
            else:
                block = Indicators.fit(source, self._batch, len(levels), most, fewest_rows=2)
            yield block, block.encode(self._batch)

    def _statistics(self, target: Target, wanted: list[int]) -> Iterator[FittedBlock]:
        for block, encoded in fit_statistics(self._batch, target, wanted):
            yield block, encoded
            # Levels that are spelled alike, such as job titles, may have like targets.
            source, levels = block.sources[0], self.levels[block.sources[0]]
            if len(block.sources) == 1 and len(levels) >= _FEWEST_SPELLINGS and levels.has_words:
                known = encoded[:, np.array(block.roles) == "statistic"]
                score = fit_text_score(
                    source, self._batch, target, CHARACTERS, known if known.size else None
                )
                if score is not None:
                    self.readings[source] = kinds.Reading(
                        kinds.CATEGORY, "also scored by its spelling"
                    )
                    yield score
