"""Small line charts, as the coordinates that the page's template draws."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 340, 210
LEFT, RIGHT, TOP, BOTTOM = 52, 324, 10, 184
_MAX_TICKS = 5


class Line(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    #: A class of the page's style sheet.
    style: str = "first"
    label: str = ""


class Chart(NamedTuple):
    title: str
    x_label: str
    #: Each line's points in the picture, its style and its label.
    lines: list[tuple[list[tuple[float, float]], str, str]]
    #: Places in the picture, and their labels.
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


class _Axis(NamedTuple):
    low: float
    high: float
    start: float
    end: float

    @classmethod
    def over(cls, values: np.ndarray, start: float, end: float) -> "_Axis":
        low, high = values.min() / 2, values.max() / 2
        margin = 0.04 * (high - low) if high - low > 1e-9 * abs(high) else 0.1 * abs(high) or 1.0
        return cls(low - margin, high + margin, start, end)

    def places(self, values: np.ndarray) -> list[float]:
        """The values' coordinates in the picture. Values are halved, so no difference overflows."""
        shares = (values / 2 - self.low) / (self.high - self.low)
        return np.round(self.start + shares * (self.end - self.start), 1).tolist()

    def ticks(self, spell: Callable[[float], str], most: int) -> list[tuple[float, str]]:
        """The ticks and their labels, at multiples of 1, 2 or 5 times a power of ten."""
        least = 2 * ((self.high - self.low) / most)
        steps = np.array([1, 2, 5, 10]) * 10.0 ** np.floor(np.log10(least))
        step = steps[np.argmax(steps >= least)]
        values = step * np.arange(np.ceil(self.low / step * 2), np.floor(self.high / step * 2) + 1)
        if spell is as_date:
            # A round number of seconds is not a round date, so dates get three evenly spaced ticks.
            values = 2 * np.linspace(self.low, self.high, 7)[1::2]
        return list(zip(self.places(values), map(spell, values + 0.0), strict=True))


def short(value: float) -> str:
    for size, letter in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if 10 * size <= abs(value) < 1e4 * size:
            return f"{value / size:.5g}{letter}"
    return f"{value:.5g}"


def percent(value: float) -> str:
    return f"{100 * value:.3g}%"


def as_date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s").astype("datetime64[D]"))


def line_chart(
    title: str,
    x_label: str,
    lines: Sequence[Line],
    spell_x: Callable[[float], str] = short,
    spell_y: Callable[[float], str] = short,
) -> Chart:
    """A chart of these lines. Points that are not finite are left out."""
    known = [np.isfinite(one.x) & np.isfinite(one.y) for one in lines]
    lines = [one._replace(x=one.x[at], y=one.y[at]) for one, at in zip(lines, known, strict=True)]
    if not any(map(np.any, known)):
        return Chart(title, x_label, [], [], [])
    x = _Axis.over(np.concatenate([one.x for one in lines]), LEFT, RIGHT)
    y = _Axis.over(np.concatenate([one.y for one in lines]), BOTTOM, TOP)
    drawn = [
        (list(zip(x.places(one.x), y.places(one.y), strict=True)), one.style, one.label)
        for one in lines
    ]
    return Chart(
        title, x_label, drawn, x.ticks(spell_x, _MAX_TICKS), y.ticks(spell_y, _MAX_TICKS + 1)
    )
