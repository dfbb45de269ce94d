"""One factor of a team's own tariff as bands, checked against each other and against what the book holds."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.levels import level_key
from pricing_dagster.core.words import listed
from pricing_dagster.stages.features.tariff.own_lines import Line
from pricing_dagster.stages.features.tariff.spans import Span, span_of_ends, span_of_label
from pricing_dagster.stages.features.tariff.tables import MISSING, UNSEEN, Factor

_SPECIAL = {
    **dict.fromkeys((MISSING, "missing", "blank", "(blank)", "empty", "unknown", "not known"), MISSING),
    **dict.fromkeys((UNSEEN, "unseen", "other", "others", "all other", "all others", "any other", "default"), UNSEEN),
}
_UNITS = [10.0**-decimals for decimals in range(7)]  # by which one band's end may be short of the next one's start
_JUST_ABOVE = 1e-6


@dataclass(frozen=True)
class Banded:
    """A factor, and the line that prices each of its bands. It is not to be used if there are `mistakes`."""

    factor: Factor
    lines: dict[str, Line]
    mistakes: list[str]


@dataclass(frozen=True)
class _Range:
    line: Line
    name: str
    span: Span


def special_band(label: str | None, levels: Collection[str | None]) -> str | None:
    """The band for missing or for unseen values, if the label names one and is not the key of a level."""
    key = level_key(label)
    return None if key is None or key in levels else _SPECIAL.get(key)


def repeats(named: Sequence[tuple[str, Line]]) -> Iterator[str]:
    first: dict[str | None, Line] = {}
    for name, line in named:
        earlier = first.setdefault(level_key(name), line)
        if earlier is not line:
            yield f"{line.place}: {name!r} is also in {earlier.place}. Keep one."


def _unpriced_blanks(cells: pl.Series, priced: Collection[str], sheet: str) -> Iterator[str]:
    if cells.null_count() and MISSING not in priced:
        yield f"{sheet}: {cells.name} is empty on {cells.null_count():,} terms of the book. Add a row named missing."


def level_bands(lines: list[Line], cells: pl.Series) -> Banded:
    """A band for each level, or for each name that groups levels. `cells` is the feature in the book."""
    held = {level_key(level): level for level in cells.drop_nulls().unique().sort()}
    mistakes = [f"{line.place}: it has no level. Give one, or write missing." for line in lines if not line.labels[0]]
    named = [(special_band(line.labels[0], held) or line.labels[0], line) for line in lines if line.labels[0]]
    mistakes += repeats(named)
    band_of = {name: line.band or name for name, line in named if name not in (MISSING, UNSEEN)}
    by_band: dict[str, Line] = {}
    for name, line in named:
        first = by_band.setdefault(band_of.get(name, name), line)
        if line.band and first.relativity != line.relativity:
            mistakes.append(f"{line.place}: band {line.band!r} has another relativity in row {first.row}. Give it one.")
    priced = set(map(level_key, band_of))
    unpriced = [repr(level) for key, level in held.items() if key not in priced]
    if unpriced and UNSEEN not in by_band:
        mistakes.append(
            f"{lines[0].sheet}: no row prices {cells.name} {listed(unpriced, 20)}, which the book holds. Add a row "
            f"for each, or one named {UNSEEN} for all other levels."
        )
    mistakes += _unpriced_blanks(cells, by_band, lines[0].sheet)
    number_of = {band: number for number, band in enumerate(dict.fromkeys(band_of.values()))}
    levels = {level: number_of[band] for level, band in band_of.items()}
    return Banded(Factor(cells.name, (*number_of, MISSING, UNSEEN), levels=levels), by_band, mistakes)


def range_bands(lines: list[Line], cells: pl.Series) -> Banded:
    """A band for each range of numbers. `cells` is the feature in the book."""
    held = cells.drop_nulls().unique().sort().to_numpy()
    mistakes = []
    ranges = []
    named = []
    for line in lines:
        try:
            if special_band(line.labels[0] or line.ends.get("from"), ()) == MISSING:
                named.append((MISSING, line))
            else:
                ranges.append(_range(line))
        except ValueError as error:
            mistakes.append(f"{line.place}: {error}.")
    is_all_read = not mistakes
    ranges.sort(key=lambda band: (band.span.lower, not band.span.holds_lower, band.span.upper))
    named += [(band.name, band.line) for band in ranges]
    mistakes += repeats(named)
    for below, above in pairwise(ranges):
        # A band that could not be read may be the one that fills a gap.
        if below.name != above.name and (is_all_read or below.span.upper >= above.span.lower):
            mistakes += _between(below, above, held)
    if is_all_read:
        mistakes += _beyond(ranges, held, f"{lines[0].sheet}: no row prices {cells.name}")
    mistakes += _unpriced_blanks(cells, dict(named), lines[0].sheet)
    cuts = tuple(_cut(band.span, held) for band in ranges[1:])
    return Banded(Factor(cells.name, (*(band.name for band in ranges), MISSING), cuts), dict(named), mistakes)


def _range(line: Line) -> _Range:
    label = line.labels[0]
    if line.ends:
        span = span_of_ends(line.ends, line.decimal)
        return _Range(line, line.band or label or _name(span), span)
    if label is None:
        raise ValueError("it has no band. Give one, or write missing")
    return _Range(line, line.band or label, span_of_label(label, line.decimal))


def _name(span: Span) -> str:
    """For a band that was given only by its ends."""
    lower = f"{span.lower:.12g}" if span.holds_lower else f"over {span.lower:.12g}"
    upper = f"under {span.upper:.12g}" if span.holds_upper is False else f"{span.upper:.12g}"
    if span.upper == math.inf:
        return "any" if span.lower == -math.inf else f"{lower} and over" if span.holds_lower else lower
    if span.lower == -math.inf:
        return upper if span.holds_upper is False else f"up to {upper}"
    return lower if span.lower == span.upper else f"{lower} to {upper}"


def _cut(span: Span, held: Floats) -> float:
    """The least number in a band. Where the book's numbers are whole, over 70 starts at 71."""
    if span.holds_lower:
        return span.lower
    is_whole = (np.r_[held, span.lower] % 1 == 0).all() and span.upper > span.lower + 1
    return span.lower + (1 if is_whole else _JUST_ABOVE)


def _between(below: _Range, above: _Range, held: Floats) -> Iterator[str]:
    """What is wrong where two bands meet. Where either could hold a number, it is a mistake if the book has it."""
    end = below.span.upper
    start = above.span.lower
    both = f"{above.line.place}: {above.name!r} and {below.name!r} in row {below.line.row}"
    if end > start or (end == start and below.span.holds_upper and above.span.holds_lower):
        yield f"{both} overlap. Correct their ends."
    elif end == start and above.span.holds_lower:
        if below.span.holds_upper is None and end in held:
            yield (
                f"{both} could each hold {end:.12g}, which the book has. If it is in the higher band, write "
                f"'to under {end:.12g}', or name the column of upper ends below. If in the lower, write "
                f"'over {end:.12g}', or name the column of lower ends above."
            )
    elif below.span.holds_upper is False or (end < start and not _follow_on(below.span, above.span)):
        yield f"{both} leave a gap. Correct their ends, or add a band."
    elif len(between := held[(held > end) & (held < start)]):
        yield (
            f"{both} leave out {between[0]:.12g}, which the book holds. Write 'to under {start:.12g}', or round the "
            "feature in a transform."
        )


def _follow_on(below: Span, above: Span) -> bool:
    """As 17-20 and 21-24 do, and single numbers such as deductibles of 250 and 500."""
    is_next = any(math.isclose(above.lower - below.upper, unit, rel_tol=1e-6) for unit in _UNITS)
    return above.holds_lower and (is_next or below.lower == below.upper)


def _beyond(ranges: list[_Range], held: Floats, lacks: str) -> Iterator[str]:
    """The book's numbers that are under the first band or over the last."""
    if not ranges:
        yield f"{lacks}. Add its bands."
        return
    first = ranges[0].span
    last = max((band.span for band in ranges), key=lambda span: span.upper)
    too_low = held[held < first.lower if first.holds_lower else held <= first.lower]
    too_high = held[held >= last.upper if last.holds_upper is False else held > last.upper]
    if len(too_low):
        yield f"{lacks} {too_low[0]:.12g}, which the book holds. Extend the first band, or add one."
    if len(too_high):
        yield f"{lacks} {too_high[-1]:.12g}, which the book holds. Extend the last band, or add one."
