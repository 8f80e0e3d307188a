"""Results that are tables."""

import html
import numbers
from collections.abc import Sequence
from typing import Any

from sklearn.utils import Bunch


class ResultTable(Bunch):
    """A Bunch of equally long columns, which prints as a table with any `remarks` below it."""

    _remarks: Sequence[str] = ()

    def with_remarks(self, remarks: Sequence[str]) -> "ResultTable":
        # Ordinary assignment to a Bunch would add a column.
        object.__setattr__(self, "_remarks", tuple(remarks))
        return self

    def _columns(self) -> list[list[str]]:
        return [[name, *map(printable, map(_as_text, column))] for name, column in self.items()]

    def __repr__(self) -> str:
        padded = []
        for column, values in zip(self._columns(), self.values(), strict=True):
            pad = str.rjust if all(isinstance(one, numbers.Real) for one in values) else str.ljust
            padded.append([pad(entry, max(map(len, column))) for entry in column])
        rows = ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
        return "\n".join([*rows, *map(printable, self._remarks)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        head, *body = zip(*self._columns(), strict=True)
        rows = [_html_row("th", head), *(_html_row("td", row) for row in body)]
        remarks = "".join(f"<p>{html.escape(remark)}</p>" for remark in self._remarks)
        return f"<table>{''.join(rows)}</table>{remarks}"


def _as_text(value: Any) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral):
        return figure(float(value))
    return str(value)


def figure(value: float) -> str:
    """A number as text, with four significant digits or as a large integer. NaN is blank."""
    return "" if value != value else f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def printable(text: str) -> str:
    """The text with its control characters escaped, so that a name cannot control a terminal."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def _html_row(tag: str, entries: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{html.escape(entry)}</{tag}>' for entry in entries)}</tr>"
