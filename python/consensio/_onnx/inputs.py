"""The graph's inputs, and the one matrix of numbers into which they are first turned."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from consensio._data.encoding import MIN_SPELLINGS
from consensio._data.kinds import CATEGORY, DATE, DROP, NUMBER, TEXT
from consensio._model.blocks import Block, Curve, Dates, Filled, Numbers, Vectors
from consensio._model.categories import (
    HASH_FACTOR,
    Indicators,
    LevelNumber,
    Levels,
    Order,
    Statistics,
)
from consensio._model.drift import format_of
from consensio._model.encoder import Encoder
from consensio._model.words import TagIndicators, TextLength, TextScore
from consensio._onnx.graph import Graph, NoConverterError, Value, in_chunks, join
from consensio._parsing.clock import DurationFormat
from consensio._parsing.column import Column
from consensio._parsing.spelling import MISSING_WORDS

_CONVERTED = (Numbers, Curve, Dates, LevelNumber, Indicators, Order, Statistics)
_PLAIN_NUMBER = r"-?[0-9]{1,30}(\.[0-9]{1,30})?"
# A category with at most this many levels also accepts them in other spellings.
_FEW_LEVELS = 100
# ONNX prescribes RE2, whose patterns allow at most this many repetitions.
_LONGEST_HASHED = 1000
# These give other letter cases, extra spaces, and the signs that NFKC most often replaces.
_RESPELLINGS: list[Callable[[str], str]] = [
    str.lower,
    str.upper,
    str.title,
    " {}".format,
    "{} ".format,
    lambda name: name.replace(" ", "\xa0"),
    lambda name: name.replace("\u03bc", "\xb5").replace("m2", "m²").replace("m3", "m³"),
]
_EXACT_DIGITS = 15
_UNSEEN = "\x01 an unseen level"
_HOLDS = {
    NUMBER: "A finite number, or NaN if it is missing",
    DATE: "Seconds since 1970-01-01 on the local clock, or NaN if it is missing",
    CATEGORY: "A level of fit, in Unicode's form NFKC with single spaces between words, or ''",
}


@dataclass(frozen=True)
class Input:
    kind: str
    value: Value
    #: What it must hold, in words.
    holds: str


class Inputs:
    """The graph's inputs, and a `matrix` of their numbers, level numbers and ordinal ranks."""

    def __init__(self, graph: Graph, encoders: Sequence[Encoder]) -> None:
        _refuse_words(encoders)
        self.graph, self.encoders = graph, encoders
        positions = sorted(set().union(*(one.needed for one in encoders)))
        if not positions:
            raise NoConverterError("This model reads no column, and predicts a constant. Use that.")
        self.given = {position: self._declare(position) for position in positions}
        self._columns: list[Value] = []
        self._places: dict[object, int] = {}
        self._hashes: dict[int, list[Value]] = {}
        for encoder in encoders:
            for block in encoder.blocks:
                self._add_reader_of(block, encoder)
        stacked = join(self._columns, 0)
        shape = join([graph.indices([len(self._columns)]), self._columns[0].n_rows], 0)
        self.matrix = stacked.op("Reshape", shape, allowzero=1).transpose()

    def place(self, reader: int | Levels | Order) -> int:
        """The matrix column of a number, given by its position, or of a `Levels` or an `Order`."""
        return self._places[reader]

    def _blocks_of(self, position: int) -> Iterator[Block]:
        return (one for own in self.encoders for one in own.blocks if position in one.sources)

    def _declare(self, position: int) -> Input:
        name = str(self.encoders[0].column_names[position])
        filled = [one for one in self._blocks_of(position) if isinstance(one, Filled)]
        kind = CATEGORY
        if filled and self.encoders[0].kinds[position] != CATEGORY:
            kind = DATE if isinstance(filled[0], Dates) else NUMBER
        elif self.encoders[0].kinds[position] == NUMBER:
            kind = NUMBER
        holds = _HOLDS[kind]
        if kind == NUMBER and filled:
            form = filled[0].format
            unit = (
                "seconds" if isinstance(form, DurationFormat) else getattr(form, "units", [""])[0]
            )
            holds = holds.replace(",", f" in {unit},", 1) if unit else holds
        dtype = np.dtype(object if kind == CATEGORY else float)
        return Input(kind, Value(self.graph, name, dtype, False), holds)

    def _add_reader_of(self, block: Block, encoder: Encoder) -> None:
        for position in block.sources:
            reader: int | Levels | Order = block if isinstance(block, Order) else position
            if isinstance(block, LevelNumber | Indicators | Statistics):
                reader = encoder.levels[position]
            if reader in self._places:
                continue
            self._places[reader], given = len(self._columns), self.given[position]
            if isinstance(block, Dates) != (given.kind == DATE):
                name = encoder.names[position]
                raise NoConverterError(
                    f"Column {name!r} is read both as dates and as levels, which ONNX cannot do. "
                    f"Fit again with columns={{{name!r}: 'date'}}."
                )
            if isinstance(reader, int):
                self._columns.append(_as_numbers(given.value))
            else:
                self._columns.append(self._read_levels(reader, encoder, position))

    def _read_levels(self, reader: Levels | Order, encoder: Encoder, position: int) -> Value:
        """Each row's level number or rank, from a lookup table built by encoding each spelling."""
        given, levels = self.given[position].value, encoder.levels.get(position)
        known = reader.numbers if isinstance(reader, Levels) else reader.ranks
        spelled = [] if reader.hashed else [*known, *(() if levels is None else levels.numbers)]
        if is_text := given.dtype == object:
            keys: list[str] | list[float] = _spellings(spelled)
        else:
            numbers = (float(one) for one in spelled if re.fullmatch(r"-?[\d.]+(e[-+]\d+)?", one))
            keys = [np.inf, *set(numbers)]
            digits = (len(one) for one in spelled if one.isdecimal())
            if max([0 if levels is None else levels.longest, *digits]) > _EXACT_DIGITS:
                raise NoConverterError(
                    f"Column {given.name!r} has codes that are too long for a double. Fit again "
                    f"with columns={encoder.asked | {encoder.names[position]: CATEGORY}!r}."
                )
            given = given.op("IsNaN").where(np.inf, given)
        objects = [None if one == np.inf else one for one in keys] + [_UNSEEN]
        column = encoder.respelled_column(position, Column.of_objects("", objects))
        if isinstance(reader, Levels):
            meanings = reader.look_up(column, None).astype(float)
        else:
            meanings = column.per_row(np.array([reader.rank(one) for one in column.values], float))
        places = np.flatnonzero(meanings != meanings[-1]).tolist() or [0]
        distinct, codes = np.unique(meanings, return_inverse=True)
        unseen = int(codes[-1])
        found = given.look_up([keys[place] for place in places], codes[places], unseen)
        meaning = found.rows_of(distinct) if isinstance(reader, Order) or reader.hashed else None
        if meaning is None:
            return self.graph.indices(distinct).take(found).astype(float)
        if reader.hashed and (hashed := {k: v for k, v in known.items() if k.startswith("#")}):
            codes = np.array([int(one[1:], 16) for one in hashed], np.uint64).view(np.int64)
            if position not in self._hashes:
                self._hashes[position] = self._hash(
                    given if is_text else _as_digits(given), position
                )
            # As in the model, a name's own spelling comes before its case-folded one.
            for hashes in reversed(self._hashes[position]):
                number = hashes.look_up(codes, list(hashed.values()), -1)
                meaning = (number < 0).where(meaning, number.astype(float))
        return meaning

    def _hash(self, names: Value, position: int) -> list[Value]:
        """`hash_name` of each name, and of its case-folded spelling. It is 0 if none is known.

        No ONNX operator reads a string's characters. So each character in turn is padded into one
        fixed position, where regular expressions find its index in the alphabet, one bit each.
        """
        every = [one.levels[position] for one in self.encoders if position in one.levels]
        alphabet = sorted({letter for one in every for letter in one.alphabet})
        longest = max(one.longest for one in every)
        is_whole = self.given[position].kind == CATEGORY or "." not in alphabet
        if not (is_whole and 0 < longest <= _LONGEST_HASHED):
            raise NoConverterError(
                f"The subjects of {self.given[position].value.name!r} are fractions or very long "
                "names, which ONNX cannot look up. Rename them, or fit again with subject=None."
            )
        folded = [one.casefold() if len(one.casefold()) == 1 else one for one in alphabet]
        terms = np.array([[0, *(ord(one) + 1 for one in own)] for own in (alphabet, folded)])
        powers = [pow(HASH_FACTOR, place + 1, 2**64) for place in range(longest)]
        prefixes = np.array(["." * (longest - 1 - place) for place in range(longest)], object)

        def matches(text: Value, pattern: str, letters: Sequence[str]) -> Value:
            letters = "".join(f"\\x{{{ord(one):x}}}" for one in letters)
            found = text.op("RegexFullMatch", dtype=bool, pattern=pattern % f"[{letters}]")
            return found.astype(np.int64)

        def hashes(some: Value) -> Value:
            shifted = self.graph.constant(prefixes).op("StringConcat", some.expand_dims(1))
            letter = some.zeros(1, dtype=np.int64)
            for bit in range(len(alphabet).bit_length()):
                letters = [one for code, one in enumerate(alphabet, 1) if code >> bit & 1]
                letter += matches(shifted, f"(?s).{{{longest - 1}}}%s.*", letters) * (1 << bit)
            products = self.graph.constant(terms).take(letter, 1).transpose(1, 0, 2)
            totals = products @ np.array(powers, np.uint64).view(np.int64)
            return totals * matches(some, f"%s{{1,{longest}}}", alphabet).expand_dims(1)

        distinct, _, of_row = self.graph.add("Unique", [names], [object, np.int64, np.int64])
        found = in_chunks(hashes, distinct, 1024).take(of_row)
        return [found.take(0, 1), found.take(1, 1)]


def _spellings(names: list[str]) -> list[str]:
    """Those names, the words for a missing value, and what a program may print in their place."""
    words = ["", "NaN", "NaT", *sorted(MISSING_WORDS), "true", "false"]
    few = words + names * (len(names) <= 2 * _FEW_LEVELS)
    others = [respell(one) for one in few for respell in _RESPELLINGS]
    return list(
        dict.fromkeys(names + words + others + [f"{one}.0" for one in few if one.isdecimal()])
    )


def _as_numbers(given: Value) -> Value:
    if given.dtype != object:
        return given
    plain = given.op("RegexFullMatch", dtype=bool, pattern=_PLAIN_NUMBER)
    return plain.where(given, "NaN").astype(float)


def _as_digits(numbers: Value) -> Value:
    whole = numbers.equals(numbers.floor()) & (abs(numbers) < 2.0**63)
    return whole.where(whole.where(numbers, 0).astype(np.int64).astype(object), "")


def _refuse_words(encoders: Sequence[Encoder]) -> None:
    faults: dict[object, tuple[str, str]] = {}
    for encoder in encoders:
        for block in encoder.blocks:
            if not isinstance(block, _CONVERTED):
                source = block.sources[0]
                faults[encoder.names[source]] = _fault(block, encoder.kinds[source])
    if faults:
        causes = "; ".join(f"{name!r} {cause}" for name, (cause, _) in faults.items())
        # Without those columns, a refit could score another category by its spelling, which ONNX
        # cannot do either. So the suggested `columns` also fixes those with many levels.
        own = encoders[0]
        many = [one for one, levels in own.levels.items() if len(levels) >= MIN_SPELLINGS]
        kinds = {own.names[one]: CATEGORY for one in many if format_of(own, one) is None}
        kinds |= own.asked | {name: kind for name, (_, kind) in faults.items()}
        raise NoConverterError(
            f"ONNX cannot read these columns as the model does: {causes}. Turn them into numbers "
            f"or levels first, or fit again with columns={kinds!r}."
        )


def _fault(block: Block, kind: str) -> tuple[str, str]:
    """Why ONNX cannot read this block, and a kind of column that avoids the problem."""
    if isinstance(block, TextScore | TextLength):
        return ("is free text", DROP) if kind == TEXT else ("is scored by its spelling", CATEGORY)
    if isinstance(block, TagIndicators):
        return "has tags", CATEGORY
    if isinstance(block, Vectors):
        return "has lists of numbers", DROP
    return "has numbers with markers or several units, or is read as by an earlier release", DROP
