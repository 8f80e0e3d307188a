"""Reading the training table's columns, and fitting an encoder to them."""

import re
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from consensio._core.inputs import Table, as_rows, count_rows
from consensio._core.numerics import as_native
from consensio._core.threads import serial_blas
from consensio._data.blocks import (
    FittedBlock,
    fit_dates,
    fit_indicators,
    fit_levels,
    fit_numbers,
    fit_order,
    fit_tags,
    fit_unknown_levels,
    fit_vectors,
    only_levels,
    with_hashed_names,
)
from consensio._data.curves import fit_curves
from consensio._data.formats import MIN_NAMED_ROWS
from consensio._data.kinds import (
    CATEGORY,
    DROP,
    FEW_LEVELS,
    IDENTIFIER,
    TAGS,
    TEXT,
    Reading,
    asked_kinds,
    infer_kind,
    read_as_asked,
)
from consensio._data.lookalikes import told_apart
from consensio._data.statistics import fit_statistics
from consensio._data.target import Target
from consensio._data.text import fit_text_score
from consensio._model.blocks import Batch, Block
from consensio._model.categories import Levels, Order, hash_name
from consensio._model.encoder import Encoder, read_or_blank, warn_of_column
from consensio._model.table import PreparedTable
from consensio._model.words import CHARACTERS, LETTERS, WORDS, Markers, TextLength, Units
from consensio._parsing.column import Column
from consensio._parsing.containers import labels_of, native_columns
from consensio._parsing.dates import DateFormat
from consensio._parsing.numbers import NumberFormat
from consensio._parsing.spelling import tidy_value

#: The kind, or the date format, of some columns, by name or position.
Kinds = Mapping[Hashable, str]
_MAX_COLUMNS = 1_000_000

# These limit the indicators of one category of many levels, and of all such categories together.
# The key says whether target statistics are used too.
_MAX_INDICATORS = {True: (16, 160), False: (200, 1600)}
_MAX_INDICATOR_CELLS = 2 * 10**7
MIN_SPELLINGS = 30


@dataclass(frozen=True)
class RawTable:
    X: Table
    #: The columns' labels or, for an array, their positions.
    names: list[Hashable]
    #: The kinds that the user gave, by position.
    asked: dict[int, str]
    #: The columns that were not dropped, by position.
    columns: dict[int, Column]
    #: Whether unreadable values silently count as missing, as in `Encoder`.
    lenient: bool
    #: Each of `names` has a reading here, once `with_kinds` has decided them.
    readings: Sequence[Reading] = ()
    #: The position of a column whose levels may be kept only as hashes.
    subject: int | None = None
    #: The position of the time column, in which new levels are expected.
    time: int | None = None
    #: Whether the warnings about this table have been given already.
    quiet: bool = False
    #: The positions of the columns that leak the target.
    leaks: Collection[int] = ()

    @classmethod
    def read(cls, X: Table, kinds: Kinds | None = None, lenient: bool = False) -> Self:
        if (n_columns := max(getattr(X, "shape", ())[1:], default=0)) > _MAX_COLUMNS:
            raise ValueError(
                f"X has {n_columns} columns, and a table model reads at most {_MAX_COLUMNS}. "
                "Select some, or give a Consensus estimator experts of your own."
            )
        natives = native_columns(X)
        asked = asked_kinds(kinds, list(natives))
        columns = {
            position: read_or_blank(name, native, lenient)
            for position, (name, native) in enumerate(natives.items())
            if asked.get(position) != DROP
        }
        return cls(X, list(natives), asked, columns, lenient)

    def rows(self, rows: np.ndarray) -> dict[int, Column]:
        return {position: column.take(rows) for position, column in self.columns.items()}

    def with_kinds(
        self, counted: np.ndarray, target: Target | None, distinct: np.ndarray | None = None
    ) -> Self:
        """Infer the kinds from the `counted` rows, of which `distinct` omits the duplicates."""
        columns = self.columns if len(counted) == count_rows(self.X) else self.rows(counted)
        return replace(self, readings=_choose_kinds(self, columns, target, distinct))


@serial_blas
def fit_encoder(
    raw: RawTable,
    weights: np.ndarray | None = None,
    target: Target | None = None,
) -> tuple[Encoder, np.ndarray]:
    """An encoder, and the encoded training rows. Rows of zero weight do not affect the encoder.

    `target` has only the rows with non-zero weight.
    """
    n_rows = count_rows(raw.X)
    weights = np.ones(n_rows) if weights is None else weights
    counted, absent = np.flatnonzero(weights), np.flatnonzero(weights == 0)
    batch = Batch(
        raw.rows(counted) if len(absent) else dict(raw.columns),
        None if raw.lenient or raw.quiet else warn_of_column,
        weights[counted] if np.ptp(weights[counted]) else None,
    )
    planner = Planner(list(raw.readings or raw.with_kinds(counted, target).readings), batch, target)
    fitted = planner.fit_blocks()
    needed = {source for block, _ in fitted for source in block.sources}
    encoder = Encoder(
        raw.names,
        labels_of(raw.X) is not None,
        [reading.kind for reading in planner.readings],
        [reading.note for reading in planner.readings],
        {raw.names[position]: kind for position, kind in raw.asked.items()},
        raw.lenient,
        [source for source in planner.respelled if source in needed],
        {
            source: replace(levels, novelty=1.0) if source == raw.time else levels
            for source, levels in planner.levels.items()
            if source in needed
        },
        [block for block, _ in fitted],
        None if target is None else fit_unknown_levels(fitted),
        [place for place, one in enumerate(planner.readings) if one.doubt or place in raw.leaks],
    )
    encoder = encoder if raw.subject is None else _with_subject_hashed(encoder, raw.subject)
    if batch.warn is not None:
        _warn_of_doubts(raw.names, planner.readings)
    if encoder.is_encoded(raw.X):
        return encoder, as_native(raw.X)
    values = encoder.join([encoded for _, encoded in fitted], len(counted))
    if len(absent):
        known, values = values, np.empty((n_rows, values.shape[1]))
        values[counted] = known
        values[absent] = encoder.encode(Batch(raw.rows(absent), None), len(absent))
    return encoder, values


def _with_subject_hashed(encoder: Encoder, subject: int) -> Encoder:
    """An encoder that gives the same values, but holds only hashes of the subjects' names."""
    levels = {
        s: with_hashed_names(one) if s == subject else one for s, one in encoder.levels.items()
    }
    blocks = [
        replace(one, ranks={hash_name(name): rank for name, rank in one.ranks.items()}, hashed=True)
        if isinstance(one, Order) and one.sources == (subject,)
        else one
        for one in encoder.blocks
    ]
    notes = list(encoder.notes)
    notes[subject] = "; ".join(
        filter(None, ["the subject", re.sub(r", as ['\"].*", "", notes[subject])])
    )
    return replace(encoder, levels=levels, blocks=blocks, notes=notes)


def _choose_kinds(
    raw: RawTable, columns: dict[int, Column], target: Target | None, distinct: np.ndarray | None
) -> list[Reading]:
    readings = [Reading(DROP, "as asked")] * len(raw.names)
    for position, column in columns.items():
        if position in raw.asked:
            readings[position] = read_as_asked(column, raw.asked[position])
            continue
        outputs = None if target is None else target.outputs
        if column.codes is not None and distinct is not None:
            # Drop duplicate rows, which would make an identifier or a text look like a category.
            column, outputs = column.take(distinct), None if outputs is None else outputs[distinct]
        try:
            readings[position] = infer_kind(column, outputs)
        except ValueError:
            if not raw.lenient:
                raise
            readings[position] = Reading(DROP, "only the experts can read it")
    return readings


def _warn_of_doubts(names: list[Hashable], readings: list[Reading]) -> None:
    for name, reading in zip(names, readings, strict=True):
        if reading.doubt:
            done = "was dropped" if reading.kind == DROP else f"was read as {reading.kind}"
            warn_of_column(
                f"Column {name!r} {done}: {reading.doubt}. To overrule that, mend the column, or "
                f"give its kind or format in columns={{{name!r}: ...}}."
            )


def encoder_if_table(X: Table, dropped: Collection[int] = ()) -> Encoder | None:
    """A lenient encoder, or None for inputs such as documents, images and sparse matrices."""
    if isinstance(X, PreparedTable):
        return X.encoder
    try:
        labels = labels_of(X) if dropped else None
        kinds = {place if labels is None else labels[place]: DROP for place in dropped}
        return None if X is None else fit_encoder(RawTable.read(as_rows(X), kinds, lenient=True))[0]
    except (TypeError, ValueError):
        return None


def strict_encoder(X: Table) -> Encoder:
    """An encoder that refuses any X but a table. It keeps the kinds given for a prepared table."""
    if not isinstance(X, PreparedTable):
        return fit_encoder(RawTable.read(as_rows(X)))[0]
    if X.encoder is not None and not X.encoder.lenient:
        return X.encoder
    return fit_encoder(RawTable.read(X.X, None if X.encoder is None else X.encoder.asked))[0]


class Planner:
    """Fits the blocks. It revises `readings` where the target shows that a text is of use."""

    def __init__(self, readings: list[Reading], batch: Batch, target: Target | None) -> None:
        self.readings, self._batch, self._target = readings, batch, target
        self._ordered: set[int] = set()
        self._population = None if target is None else target.population
        #: The category, text and identifier columns, whose strings are normalised before encoding.
        self.respelled = [
            source
            for source, reading in enumerate(readings)
            if reading.kind in (CATEGORY, TEXT) or reading.note == IDENTIFIER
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
            if reading.kind == CATEGORY
        }
        apart = {source: told_apart(column, outputs) for source, column in columns.items()}
        for source in filter(apart.__getitem__, apart):
            self._note(source, "letter case is kept where the target tells spellings apart")
        if self._population is not None:
            return self._population.fit_levels(columns, apart)
        return {
            s: fit_levels(column, self._batch.weights, apart[s]) for s, column in columns.items()
        }

    def _note(self, source: int, note: str) -> None:
        self.readings[source] = self.readings[source].noting(note)

    def fit_blocks(self) -> list[FittedBlock]:
        """The fitted blocks, in the order of the input columns, with pairs last."""
        most = self._most_indicators()
        fitted, statistics, idle = list(self._of_each_column()), [], set(self.levels)
        if self._target is not None and self._target.allows_curves:
            for curve in list(fit_curves(fitted, self._target)):
                self._note(curve[0].sources[0], "its fine detail is a feature too")
                fitted.append(curve)
        if self._target is not None:
            wanted = [
                source
                for source, levels in self.levels.items()
                if len(levels) > max(most, FEW_LEVELS)
            ]
            statistics = list(self._statistics(self._target, wanted))
            read = {s for block, _ in statistics if "count" in block.roles for s in block.sources}
            idle -= read
        indicators = [self._indicators(source, most, source in idle) for source in self.levels]
        # Put a column's rank right after its indicators, so `UnknownLevels` can set both at once.
        orders = [one for one in fitted if isinstance(one[0], Order)]
        fitted = [one for one in fitted if not isinstance(one[0], Order)] + indicators + orders
        for source in self.levels:
            self._note_spellings(source)
        fitted = [(block, encoded) for block, encoded in fitted + statistics if block.roles]
        return sorted(fitted, key=lambda one: (len(one[0].sources), one[0].sources))

    def _of_each_column(self) -> Iterator[FittedBlock]:
        for source, reading in enumerate(self.readings):
            if reading.format is not None:
                yield from self._parsed(source, reading)
            elif reading.width:
                yield fit_vectors(source, self._batch, reading.width)
            elif reading.order is not None:
                yield from self._order(source, reading.order)
            elif reading.kind == TAGS:
                tags = fit_tags(source, self._batch, reading.separator)
                self._note(source, f"{len(tags.names)} are common enough for an indicator")
                yield self._encoded(tags)
            elif reading.kind == TEXT:
                why = "this model reads no words" if self._target is None else "no words predict y"
                note = f"only its length is used, since {why}"
                doubt = reading.doubt or note * (self._target is None)
                self.readings[source] = Reading(TEXT, note, doubt)
                yield from (
                    self._text(source, WORDS) or self._text(source, LETTERS) or self._length(source)
                )
            # Score an identifier by its letters only, since its digits may just leak the row order.
            elif reading.note == IDENTIFIER:
                yield from self._text(source, LETTERS)

    def _encoded(self, block: Block) -> FittedBlock:
        return block, block.encode(self._batch)

    def _order(self, source: int, levels: Sequence[object]) -> Iterator[FittedBlock]:
        block = fit_order(source, self._batch, levels)
        ranks = block.encode(self._batch)
        # Ranks put every level's name in the model. So if the levels are many and rare, the ranks
        # are kept only for bins, or if the target varies with them.
        common = len(levels) <= max(FEW_LEVELS, len(ranks) / (2 * MIN_NAMED_ROWS))
        target = self._target
        if common or block.middles is not None or (target and target.varies_with(ranks[:, 0])):
            self._note(source, "its order is used")
            self._ordered.add(source)
            yield block, ranks

    def _parsed(self, source: int, reading: Reading) -> Iterator[FittedBlock]:
        form = reading.format
        assert form is not None
        # In a column that is also a category, an unparsable value is still a level, so none warns.
        expected = None if reading.kind == CATEGORY else list(reading.expected)
        if isinstance(form, DateFormat):
            yield fit_dates(source, self._batch, form, expected, reading.calendar)
        else:
            yield fit_numbers(source, self._batch, form, expected)
        if reading.markers:
            yield self._encoded(Markers((source,), list(reading.markers)))
        if isinstance(form, NumberFormat) and len(form.units) > 1:
            yield self._encoded(Units((source,), form.units[1:], form))

    def _text(self, source: int, unit: str) -> list[FittedBlock]:
        target = self._target
        if target is None or (score := fit_text_score(source, self._batch, target, unit)) is None:
            return []
        self.readings[source] = Reading(TEXT, f"scored by its {unit}")
        return [score, *self._length(source)]

    def _length(self, source: int) -> list[FittedBlock]:
        return [self._encoded(TextLength((source,)))]

    def _most_indicators(self) -> int:
        """The most indicators that each category of many levels may have."""
        large = [
            self._batch.levels[source]
            for source, levels in self.levels.items()
            if len(levels) > FEW_LEVELS
        ]
        each, together = _MAX_INDICATORS[self._target is not None]
        if not large:
            return each
        n_rows = len(large[0]) if self._population is None else self._population.n_rows
        return min(each, min(together, _MAX_INDICATOR_CELLS // n_rows) // len(large))

    def _indicators(self, source: int, most: int, idle: bool) -> FittedBlock:
        """Fit indicators. An `idle` column has no statistic, so it keeps only the levels shown."""
        levels = self.levels[source]
        if len(levels) <= FEW_LEVELS:
            return self._encoded(fit_indicators(source, self._batch, len(levels), len(levels), 1))
        # An indicator puts its level's name in the model, so a rare level gets one only if a
        # statistic stores the names anyway.
        fewest = min(MIN_NAMED_ROWS, len(self._batch.levels[source]) // 20) if idle else 0
        block = fit_indicators(source, self._batch, len(levels), most, max(fewest, 2))
        encoded = block.encode(self._batch)
        if idle and len(block.shown) < len(levels):
            self.levels[source] = kept = only_levels(
                levels, block.shown, 1 - float(encoded.sum()) / len(encoded)
            )
            block = replace(block, shown=np.arange(len(block.shown)), n_levels=len(kept))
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
            # A count stores the name of every level, so it is kept only if it predicts the target.
            if "statistic" in block.roles or target.follows(encoded[:, 0]):
                yield block, encoded
            # Levels that are spelled alike, such as job titles, may have similar targets.
            source, levels = block.sources[0], self.levels[block.sources[0]]
            alone = len(block.sources) == 1 and self.readings[source].by_spelling
            if alone and len(levels) >= MIN_SPELLINGS and _has_words(levels):
                known = encoded[:, np.array(block.roles) == "statistic"]
                score = fit_text_score(
                    source, self._batch, target, CHARACTERS, known if known.size else None
                )
                if score is not None:
                    self._note(source, "also scored by its spelling")
                    yield score


def _has_words(levels: Levels) -> bool:
    """Whether the levels differ in more than their digits."""
    return len({re.sub(r"\d", "", name) for name in levels.numbers}) > len(levels) / 4
