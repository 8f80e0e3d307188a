"""Which blocks of encoded columns each kind of column gets."""

from collections.abc import Iterator, Sequence

import numpy as np

from consensio._table import _kinds as kinds
from consensio._table._blocks import Batch, Block, FittedBlock
from consensio._table._categories import Indicators, Levels
from consensio._table._date_format import DateFormat
from consensio._table._lists import Tags, Vectors
from consensio._table._markers import Markers, Units
from consensio._table._number_format import MIN_NAMED_ROWS, NumberFormat
from consensio._table._numbers import Dates, Numbers
from consensio._table._order import Order
from consensio._table._spelling import tidy_value, told_apart
from consensio._table._statistics import fit_statistics
from consensio._table._target import Target
from consensio._table._text import CHARACTERS, LETTERS, WORDS, TextLength, fit_text_score

# The most indicators for a category of many levels, and for all such categories together: beside
# target statistics, and without them.
_MOST_INDICATORS = {True: (16, 160), False: (200, 1600)}
_MOST_INDICATOR_CELLS = 2 * 10**7
_FEWEST_SPELLINGS = 30


class Planner:
    """Fits the blocks. It revises `readings` where the target shows that a text is of use."""

    def __init__(self, readings: list[kinds.Reading], batch: Batch, target: Target | None) -> None:
        self.readings, self._batch, self._target = readings, batch, target
        self._ordered: set[int] = set()
        self._population = None if target is None else target.population
        #: The columns that are read as words, and so in one spelling.
        self.respelled = [
            source
            for source, reading in enumerate(readings)
            if reading.kind in (kinds.CATEGORY, kinds.TEXT) or reading.note == kinds.IDENTIFIER
        ]
        self._written = {source: batch.columns[source] for source in self.respelled}
        for source, column in self._written.items():
            batch.columns[source] = column.respelled(tidy_value)
        self.levels = self._fit_levels()
        for source, levels in self.levels.items():
            batch.columns[source] = batch.columns[source].respelled(levels.respell)
            batch.levels[source] = levels.look_up(batch.columns[source], None)

    def _fit_levels(self) -> dict[int, Levels]:
        outputs = None if self._target is None else self._target.outputs
        columns = {
            source: self._batch.columns[source]
            for source, reading in enumerate(self.readings)
            if reading.kind == kinds.CATEGORY
        }
        apart = {source: told_apart(column, outputs) for source, column in columns.items()}
        for source in filter(apart.__getitem__, apart):
            self._note(source, "letter case is kept where the target tells spellings apart")
        if self._population is not None:
            return self._population.fit_levels(columns, apart)
        return {
            s: Levels.fit(column, self._batch.weights, apart[s]) for s, column in columns.items()
        }

    def _note(self, source: int, note: str) -> None:
        self.readings[source] = self.readings[source].noting(note)

    def fit_blocks(self) -> list[FittedBlock]:
        """In the order of the input columns, with pairs last."""
        most = self._most_indicators()
        fitted, statistics, idle = list(self._of_each_column()), [], set(self.levels)
        if self._target is not None:
            wanted = [
                source
                for source, levels in self.levels.items()
                if len(levels) > max(most, kinds.FEW_LEVELS)
            ]
            statistics = list(self._statistics(self._target, wanted))
            read = {s for block, _ in statistics if "count" in block.roles for s in block.sources}
            idle -= read
        fitted += [self._indicators(source, most, source in idle) for source in self.levels]
        for source in self.levels:
            self._note_spellings(source)
        fitted = [(block, encoded) for block, encoded in fitted + statistics if block.roles]
        return sorted(fitted, key=lambda one: (len(one[0].sources), one[0].sources))

    def _of_each_column(self) -> Iterator[FittedBlock]:
        for source, reading in enumerate(self.readings):
            if reading.format is not None:
                yield from self._parsed(source, reading)
            elif reading.width:
                yield Vectors.fit(source, self._batch, reading.width)
            elif reading.order is not None:
                yield from self._order(source, reading.order)
            elif reading.kind == kinds.TAGS:
                tags = Tags.fit(source, self._batch, reading.separator)
                self._note(source, f"{len(tags.names)} are common enough for an indicator")
                yield self._encoded(tags)
            elif reading.kind == kinds.TEXT:
                why = "this model reads no words" if self._target is None else "no words predict y"
                note = f"only its length is used, since {why}"
                doubt = reading.doubt or note * (self._target is None)
                self.readings[source] = kinds.Reading(kinds.TEXT, note, doubt)
                yield from (
                    self._text(source, WORDS) or self._text(source, LETTERS) or self._length(source)
                )
            # An identifier's digits may only say how the rows were sorted, but letters can matter.
            elif reading.note == kinds.IDENTIFIER:
                yield from self._text(source, LETTERS)

    def _encoded(self, block: Block) -> FittedBlock:
        return block, block.encode(self._batch)

    def _order(self, source: int, levels: Sequence[object]) -> Iterator[FittedBlock]:
        block = Order.fit(source, self._batch, levels)
        ranks = block.encode(self._batch)
        # An order names every level, which many rare ones must earn.
        common = len(levels) <= max(kinds.FEW_LEVELS, len(ranks) / (2 * MIN_NAMED_ROWS))
        target = self._target
        if common or block.middles is not None or (target and target.varies_with(ranks[:, 0])):
            self._note(source, "its order is used")
            self._ordered.add(source)
            yield block, ranks

    def _parsed(self, source: int, reading: kinds.Reading) -> Iterator[FittedBlock]:
        form = reading.format
        assert form is not None
        # In a column that is also a category, whatever is no number is still a level.
        expected = None if reading.kind == kinds.CATEGORY else list(reading.expected)
        if isinstance(form, DateFormat):
            yield Dates.fit(source, self._batch, form, expected)
        else:
            yield Numbers.fit(source, self._batch, form, expected)
        if reading.markers:
            yield self._encoded(Markers((source,), list(reading.markers)))
        if isinstance(form, NumberFormat) and len(form.units) > 1:
            yield self._encoded(Units((source,), form.units[1:], form))

    def _text(self, source: int, unit: str) -> list[FittedBlock]:
        target = self._target
        if target is None or (score := fit_text_score(source, self._batch, target, unit)) is None:
            return []
        self.readings[source] = kinds.Reading(kinds.TEXT, f"scored by its {unit}")
        return [score, *self._length(source)]

    def _length(self, source: int) -> list[FittedBlock]:
        return [self._encoded(TextLength((source,)))]

    def _most_indicators(self) -> int:
        """For each category of many levels."""
        large = [
            self._batch.levels[source]
            for source, levels in self.levels.items()
            if len(levels) > kinds.FEW_LEVELS
        ]
        each, together = _MOST_INDICATORS[self._target is not None]
        if not large:
            return each
        n_rows = len(large[0]) if self._population is None else self._population.n_rows
        return min(each, min(together, _MOST_INDICATOR_CELLS // n_rows) // len(large))

    def _indicators(self, source: int, most: int, idle: bool) -> FittedBlock:
        """If the column is `idle`, no statistic reads it, and only the indicators' levels stay."""
        levels = self.levels[source]
        if len(levels) <= kinds.FEW_LEVELS:
            return self._encoded(Indicators.fit(source, self._batch, len(levels), len(levels), 1))
        # An indicator names its level, so a rare one is kept only in a column that is of use.
        fewest = min(MIN_NAMED_ROWS, len(self._batch.levels[source]) // 20) if idle else 0
        block = Indicators.fit(source, self._batch, len(levels), most, max(fewest, 2))
        encoded = block.encode(self._batch)
        if idle and len(block.shown) < len(levels):
            self.levels[source] = kept = levels.only(
                block.shown, 1 - float(encoded.sum()) / len(encoded)
            )
            block = block.renumbered(len(kept))
            if not block.roles and source not in self._ordered:
                self._note(source, "its levels are too rare to be of use, and none is kept")
        return block, encoded

    def _note_spellings(self, source: int) -> None:
        written, levels = self._written[source], self.levels[source]
        if (n_merged := len(written.values) - len(self._batch.columns[source].values)) > 0:
            spellings = [value for value in written.values if isinstance(value, str)]
            known = [(one, to) for one in spellings if one != (to := levels.respell(one))]
            examples = [f", as {one!r} into {to!r}" for one, to in known if to in levels.numbers]
            self._note(source, f"{n_merged} spelling(s) merged{min(examples, default='')}")

    def _statistics(self, target: Target, wanted: list[int]) -> Iterator[FittedBlock]:
        for block, encoded in fit_statistics(self._batch, target, wanted):
            # A count would keep the name of every level, which it must earn.
            if "statistic" in block.roles or target.follows(encoded[:, 0]):
                yield block, encoded
            # Levels that are spelled alike, such as job titles, may have like targets.
            source, levels = block.sources[0], self.levels[block.sources[0]]
            if len(block.sources) == 1 and len(levels) >= _FEWEST_SPELLINGS and levels.has_words:
                known = encoded[:, np.array(block.roles) == "statistic"]
                score = fit_text_score(
                    source, self._batch, target, CHARACTERS, known if known.size else None
                )
                if score is not None:
                    self._note(source, "also scored by its spelling")
                    yield score
