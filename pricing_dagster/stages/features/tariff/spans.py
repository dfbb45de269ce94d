"""The numbers that a band of a team's own tariff holds, from a label such as 17-20 or from its two ends."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from pricing_dagster.stages.ingest.spellings import read_numbers

_NUMBER = r"-?[€$£]?\d(?:[\d.,']|\s(?=\d{3}\b))*"
# Each way of writing a band. A number is named for the end that it gives: `to` does not say if the band holds it.
_LABELS = (
    "{exactly}",
    "(?:from)?{from}(?:-|to){to}",
    "(?:from)?{from}(?:-|to)(?:<|under){below}",
    "(?:>|over|above){above}(?:-|to){through}",
    "(?:<|under|below|less than){below}",
    "(?:<=|≤){through}",
    "{through}(?:and|or|&)(?:under|below|less|fewer|younger)",
    "up to{to}",
    "(?:>=|≥|from){from}",
    r"{from}(?:\+|plus|(?:and|or|&)(?:over|above|more|up|older))",
    "(?:>|over|above|more than){above}",
    r"\[{from}(?:;|, ){below}\)",
    r"\({above}(?:;|, ){through}\]",
)
_ENDS = {end: rf"\s*(?P<{end}>{_NUMBER})\s*" for end in ("exactly", "from", "above", "to", "through", "below")}
_PATTERNS = [re.compile(label.format_map(_ENDS).replace(")(?:", r")\s*(?:")) for label in _LABELS]
_DASHES = "[\u2010-\u2015\u2212]"
_UNIT = r"(?<=[\d+])\s*(years?|yrs?)\b"
_NO_END = {"-", "+", "inf", "-inf", "infinity", "-infinity", "∞", "and over"}


@dataclass(frozen=True)
class Span:
    """`holds_upper` is None where the band does not say, as in 17-21."""

    lower: float
    upper: float
    holds_lower: bool
    holds_upper: bool | None


def number_in(cell: str, decimal: str | None) -> float:
    """A cell's number. `decimal` is the mark that its table uses, if that is known."""
    readings = {mark: read_numbers(pl.Series("cell", [cell]), mark).item() for mark in ".,"}
    numbers = sorted(set(readings.values()) - {None})
    if not numbers or "%" in cell:
        raise ValueError(f"{cell!r} is not a number. Write one")
    if len(numbers) == 1:
        return float(numbers[0])
    if decimal is None:
        raise ValueError(f"{cell!r} could be {numbers[0]:g} or {numbers[1]:g}. Write it with no thousands separator")
    return float(readings[decimal])


def span_of_label(label: str, decimal: str | None) -> Span:
    """The band that a label describes.

    >>> span_of_label("21 to under 25", ".")
    Span(lower=21.0, upper=25.0, holds_lower=True, holds_upper=False)
    """
    text = re.sub(_UNIT, "", re.sub(_DASHES, "-", label.casefold()))
    for pattern in _PATTERNS:
        found = pattern.fullmatch(text)
        if found:
            # A label is typed by a person, so 10.000 may be ten thousand even where the table's decimals have points.
            return span_of_ends(found.groupdict(), None if decimal is None or decimal in text else decimal)
    raise ValueError(
        f"{label!r} is not a band of numbers. Write it like 17-20, <25 or 70+, or give columns named from and to"
    )


def span_of_ends(cells: Mapping[str, str], decimal: str | None) -> Span:
    """The band with these ends. It is open on a side that has none."""
    ends = {end: number_in(cell, decimal) for end, cell in cells.items() if cell.casefold() not in _NO_END}
    if "exactly" in ends:
        return Span(ends["exactly"], ends["exactly"], holds_lower=True, holds_upper=True)
    lower = next((ends[end] for end in ("from", "above") if end in ends), -math.inf)
    upper = next((ends[end] for end in ("to", "through", "below") if end in ends), math.inf)
    holds_lower = "above" not in ends
    holds_upper = None if "to" in ends and lower < upper else "below" not in ends
    if lower > upper or (lower == upper and not (holds_lower and holds_upper)):
        raise ValueError(f"no number is from {lower:.12g} to {upper:.12g}. Correct the band's ends")
    return Span(lower, upper, holds_lower, holds_upper)
