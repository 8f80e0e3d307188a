"""Whether a batch's columns still look as they did in `fit`."""

import contextlib
import math
from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
from scipy import special

from consensio._core.estimator import part
from consensio._core.inputs import Table, count_rows, take_rows
from consensio._core.numerics import subsample
from consensio._core.results import figure
from consensio._model.blocks import Filled, Format
from consensio._model.encoder import Encoder, read_or_blank, warn_of_column
from consensio._model.table import PreparedTable
from consensio._parsing.containers import labels_of
from consensio._parsing.spelling import MISSING_WORDS, fold

#: `predict` screens batches of this many rows or more, from a sample of about half this size.
MIN_SCREENED_ROWS = 200
# The probability with which one test flags a column that has not changed.
_FALSE_ALARM = 2e-5
# A smaller change of the missing share, the unseen share or the distribution is not reported.
_LARGE_MISSING, _LARGE_UNSEEN, _LARGE_DISTANCE = 0.1, 0.02, 0.2
# A column is broken if these shares of its values have gone missing, or left their usual range.
_BROKEN_MISSING, _BROKEN_RANGE = 0.5, 0.35
_MIN_VALUES = 10
# Numbers that are this many times too large or too small are in another unit.
_OTHER_UNIT = 20


class Observed(NamedTuple):
    """One column, with an entry for each row."""

    #: A date is held as seconds since 1970, a level as its index, and any other text as NaN.
    values: np.ndarray
    missing: np.ndarray
    #: Whether the entry is a new level or an unparsable value.
    unseen: np.ndarray


def format_of(encoder: Encoder | None, position: int) -> Format | None:
    """How that column's numbers or dates are written, if it has any."""
    blocks = [] if encoder is None else encoder.blocks
    return next(
        (b.format for b in blocks if isinstance(b, Filled) and b.sources == (position,)), None
    )


def observe(encoder: Encoder, position: int, native: Table) -> Observed:
    column = read_or_blank(encoder.names[position], native, lenient=True)
    missing, unseen = column.missing, np.zeros(len(column), bool)
    if column.codes is not None:
        missing = missing | [isinstance(v, str) and fold(v) in MISSING_WORDS for v in column.values]
    missing, values = column.per_row(missing), np.full(len(column), np.nan)
    if (levels := encoder.levels.get(position)) is not None:
        values = levels.look_up(column.respelled(levels.respell), None).astype(float)
        unseen = values == len(levels)
    elif (form := format_of(encoder, position)) is not None:
        with contextlib.suppress(ValueError):
            values = column.per_row(_as_floats(form.read(column)))
        unseen = ~np.isfinite(values)
    return Observed(np.where(missing | unseen, np.nan, values), missing, unseen & ~missing)


def _as_floats(parsed: np.ndarray) -> np.ndarray:
    if parsed.dtype.kind != "M":
        return parsed
    return (parsed.astype("datetime64[s]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


class Finding(NamedTuple):
    name: Hashable
    shifted: bool
    missing: float
    unseen: float
    distance: float
    note: str
    #: Whether the change is clearly a fault in the data, rather than a different population.
    broken: bool


@part("distribution")
class Distribution:
    """A column's distribution in `fit`. It is `ordered` for numbers and dates, not categories."""

    n_values: int
    ordered: bool
    #: A sorted grid of values. If ordered, `shares` is (2, values): P(X < value) and P(X ≤ value).
    #: Otherwise it holds the frequency of each of these levels, and then that of all the others.
    values: np.ndarray
    shares: np.ndarray

    def shares_in(self, values: np.ndarray) -> np.ndarray:
        if self.ordered:
            ends = [
                np.searchsorted(np.sort(values), self.values, side) for side in ("left", "right")
            ]
            return np.array(ends) / len(values)
        counts = (values[:, None] == self.values).sum(axis=0)
        return np.append(counts, len(values) - counts.sum()) / len(values)

    def compare(self, values: np.ndarray, most_independent: float) -> tuple[float, bool]:
        """The Kolmogorov-Smirnov or the total variation distance, and whether it is a shift."""
        if not len(values):
            return math.nan, False
        gaps = np.abs(self.shares_in(values) - self.shares)
        distance = float(gaps.max() if self.ordered else gaps.sum() / 2)
        # The bound is Dvoretzky-Kiefer-Wolfowitz if ordered, and else Bretagnolle-Huber-Carol.
        exponent = (1 if self.ordered else len(gaps)) * math.log(2) - math.log(_FALSE_ALARM)
        by_chance = math.sqrt(
            exponent / 2 * (1 / min(len(values), most_independent) + 1 / self.n_values)
        )
        return distance, distance > max(by_chance, _LARGE_DISTANCE)

    def at(self, *levels: float) -> np.ndarray:
        """The quantiles at these levels, each rounded up to one of the stored values."""
        return self.values[np.searchsorted(self.shares[1], levels).clip(max=len(self.values) - 1)]


@part("profile")
class Profile:
    """One column in a sample of the training rows."""

    n_rows: int
    missing: float
    #: The share of new rows that should have a new level or an unparsable value.
    unseen: float
    #: Whether new values are expected, as they are in a time or a subject column.
    moves: bool
    distribution: Distribution | None
    #: If one number is very common, as zero often is, it is the `mode`. A change of unit then shows
    #: in the distribution of the `others`. Without such a number, these are NaN and None.
    mode: float
    others: Distribution | None

    @property
    def usual_range(self) -> np.ndarray:
        """The range of the central 98% of the numbers, not counting the mode."""
        found = self.others or self.distribution
        fixed = found is not None and found.ordered and not self.moves
        return found.at(0.01, 0.99) if found and fixed else np.array([-np.inf, np.inf])

    def compare(self, name: Hashable, seen: Observed, n_independent: float) -> Finding:
        missing, unseen, notes = seen.missing.mean(), seen.unseen.mean(), []
        n_rows, values = min(len(seen.values), n_independent), seen.values[~np.isnan(seen.values)]
        gone = not self.missing and missing == 1 and len(seen.values) >= _MIN_VALUES
        if gone or (
            abs(missing - self.missing) >= _LARGE_MISSING
            and self._is_no_chance(self.missing, missing, n_rows)
        ):
            notes.append(f"{missing:.0%} are missing, against {self.missing:.0%} in fit")
        broken = bool(notes) and missing - self.missing > _BROKEN_MISSING * (1 - self.missing)
        if unseen > 1.5 * self.unseen + _LARGE_UNSEEN and self._is_no_chance(
            self.unseen, unseen, n_rows
        ):
            notes.append(f"{unseen:.0%} are new levels or cannot be read")
        distance, shifted = math.nan, False
        if self.distribution is not None:
            distance, shifted = self.distribution.compare(values, n_independent)
        others = values[values != self.mode]
        if self.others is not None:
            far, beyond_chance = self.others.compare(others, n_independent)
            shifted |= beyond_chance and far > 2 * _LARGE_DISTANCE
        if self._has_other_unit(others):
            notes, broken = [*notes, self._describe(others)], True
        elif shifted and (not self.moves or self._is_no_time(values)):
            notes.append(self._describe(others))
            low, high = self.usual_range
            outside = np.count_nonzero((others < low) | (others > high))
            broken |= outside > max(_BROKEN_RANGE * len(others), _MIN_VALUES)
        return Finding(name, bool(notes), missing, unseen, distance, "; ".join(notes), bool(broken))

    def _has_other_unit(self, values: np.ndarray) -> bool:
        """Whether the values are so much larger or smaller than in `fit` that the unit changed."""
        low, high = self.usual_range
        if not np.isfinite(low) or low == high or len(np.unique(values)) < _MIN_VALUES:
            return False
        largest, (lower, upper) = max(-low, high), np.quantile(np.abs(values), [0.5, 0.95])
        usual = (self.others or self.distribution).at(0.25, 0.75)  # type: ignore[union-attr]
        least = low if low > 0 else np.abs(usual).max()
        return bool(lower / _OTHER_UNIT > largest or upper < least / _OTHER_UNIT)

    def _is_no_time(self, values: np.ndarray) -> bool:
        """Whether a time column moved too far to be merely later, such as an hour of day of 500."""
        if self.distribution is None or not self.distribution.ordered:
            return False
        first, last = self.distribution.at(0.01, 0.99)
        if first > last / 1.5 > 1000:
            return not first / 5 < np.median(values) < 5 * last
        return bool(1 < last <= 366 and np.median(values) > _OTHER_UNIT * last)

    def _is_no_chance(self, before: float, now: float, n_rows: float) -> bool:
        """Whether a change of share is significant, by a binomial test.

        The training share is first moved two standard errors toward the new one.
        """
        if now < before:
            before, now = 1 - before, 1 - now
        before += 2 * math.sqrt(before * (1 - before) / self.n_rows) + 1 / self.n_rows
        count = now * n_rows
        return before < now and special.betainc(count, n_rows - count + 1, before) < _FALSE_ALARM

    def _describe(self, values: np.ndarray) -> str:
        before = self.others or self.distribution
        if before is not None and before.ordered and len(values):
            ranges = np.quantile(values, [0.1, 0.9], method="lower"), before.at(0.1, 0.9)
            now, then = (" to ".join(map(figure, one)) for one in ranges)
            aside = "" if self.others is None else f" other than {figure(self.mode)}"
            if now != then:
                return f"most values{aside} are from {now}, against {then} in fit"
        return "its values have other shares than in fit"


@part("screen")
class Screen:
    """A quick look at encoded values, for the input columns that may be broken."""

    #: The positions of the input `columns`, and of the encoded column that is watched for each.
    columns: np.ndarray
    features: np.ndarray
    #: Both are (2, columns). `ranges` holds each `Profile.usual_range`. `commonest` holds the mode,
    #: and the value that a missing entry is encoded as.
    ranges: np.ndarray
    commonest: np.ndarray
    #: (2, columns): the limits on the shares of rows that are out of range, and that seem missing.
    limits: np.ndarray

    def suspects(self, values: np.ndarray) -> list[int]:
        values = values[:, self.features]
        (low, high), (mode, blank) = self.ranges, self.commonest
        outside = ((values < low) | (values > high)) & (values != mode)
        counts = np.array([outside, values == blank]).sum(axis=1)
        shrunk = np.abs(values).max(axis=0) * _OTHER_UNIT < np.where(np.isinf(high), 0, high - low)
        suspect = (counts > len(values) * self.limits).any(axis=0)
        return self.columns[suspect | (shrunk & np.isnan(mode))].tolist()


@part("profiles")
class Profiles:
    #: This encoder reads the columns. It is the model's own, unless only users' experts read X.
    encoder: Encoder
    #: The profile of each column in use, by position.
    columns: dict[int, Profile]
    #: The position of the subject column. The rows of one subject are not independent.
    subject: int | None
    #: The mean size of the groups of `fit`, or 1. The rows of one group are not independent either.
    group_size: float
    #: None if the encoder is lenient, since `predict` may then have no encoded values to screen.
    screen: Screen | None

    def check(self, X: Table, positions: Collection[int]) -> list[Finding]:
        """A finding for each of these columns. One that X lacks is missing in every row."""
        wanted = [*positions] if self.subject is None else [*positions, self.subject]
        names, labels = self.encoder.names, labels_of(X) if self.encoder.labelled else None
        given = None if labels is None else set(map(str, labels))
        natives = self.encoder.select(
            X, {one for one in wanted if given is None or str(names[one]) in given}
        )
        n_independent = max(count_rows(X) / self.group_size, 1)
        if self.subject in natives:
            subjects = read_or_blank(names[self.subject], natives[self.subject], lenient=True)
            n_independent = float(np.count_nonzero(subjects.as_objects().counts)) or math.inf
        column_names, findings = self.encoder.column_names, []
        for position in positions:
            if position in natives:
                seen = observe(self.encoder, position, natives[position])
                findings.append(
                    self.columns[position].compare(column_names[position], seen, n_independent)
                )
            else:
                findings.append(
                    Finding(column_names[position], True, 1.0, 0.0, math.nan, "it is absent", True)
                )
        return findings

    def warn_if_broken(self, table: PreparedTable) -> None:
        if self.screen is None or (n_rows := len(table)) < MIN_SCREENED_ROWS:
            return
        # The step is odd, so that alternating rows are sampled from both kinds.
        if not (
            suspects := self.screen.suspects(table.values[:: 2 * n_rows // MIN_SCREENED_ROWS | 1])
        ):
            return
        some = take_rows(
            table.X, subsample(n_rows, 5 * MIN_SCREENED_ROWS, np.random.default_rng(0))
        )
        if broken := [one for one in self.check(some, suspects) if one.broken]:
            faults = " ".join(f"In column {one.name!r}, {one.note}." for one in broken[:5])
            warn_of_column(
                f"{len(broken)} column(s) no longer look as they did in fit, so these predictions "
                f"may be far off. {faults} Check their units and their source; check(X) shows all."
            )
