"""What a column of text looks like, and each way in which it could be read."""

from dataclasses import dataclass

import polars as pl

from pricing_dagster.stages.ingest.settings import Format
from pricing_dagster.stages.ingest.spellings import SHORT_YEAR, dates_from_numbers, read_dates, read_numbers

_SAMPLE = 500  # cells
_MOSTLY = 0.9
_NAMES_A_DATE = r"(?i)date|birth|(^|_)dob($|_)"
_CODE = r"^(0\d+|\d{16,})$"  # a leading zero, or more digits than a float can hold
_ISO_DATE = r"^\d{4}-\d\d-\d\d([ T]|$)"
_ONE_GROUP_OF_THOUSANDS = r"^[+-]?[1-9]\d{0,2}\.\d{3}$"


@dataclass(frozen=True)
class Candidates:
    """A column's distinct cells, and their values under each spelling that reads the most of them.

    `kind` is number or date. A spelling is a decimal mark or a date pattern.
    """

    kind: str
    distinct: pl.Series
    by_spelling: dict[str, pl.Series]

    @property
    def is_ambiguous(self) -> bool:
        first, *others = self.by_spelling.values()
        return any(not other.equals(first) for other in others)


def apparent_kind(cells: pl.Series, form: Format) -> str | None:
    """What nine in ten of a sample of the cells look like. Digits with a leading zero are a code."""
    present = cells.drop_nulls()
    sample = present.gather_every(len(present) // _SAMPLE + 1)
    if sample.is_empty() or not (cells.dtype == pl.String or cells.dtype.is_numeric()):
        return None
    named_as_date = pl.Series([cells.name]).str.contains(_NAMES_A_DATE).item()

    def mostly(*readings: pl.Series) -> bool:
        return max(reading.count() for reading in readings) >= _MOSTLY * len(sample)

    if cells.dtype.is_numeric():
        return "date" if named_as_date and mostly(dates_from_numbers(sample)) else None
    if mostly(*read_dates(sample, form.dates).values()) or sample.str.contains(SHORT_YEAR).all():
        return "date"
    if present.str.contains(_CODE).any() or not mostly(read_numbers(sample, "."), read_numbers(sample, ",")):
        return None
    return "date" if named_as_date and mostly(dates_from_numbers(read_numbers(sample, "."))) else "integer"


def holds_iso_dates(cells: pl.Series) -> bool:
    """A database or a Parquet file has types of its own, but SQLite keeps dates as text."""
    if cells.dtype != pl.String or not cells.count():
        return False
    return bool(cells.drop_nulls().head(_SAMPLE).str.contains(_ISO_DATE).all())


def candidates(cells: pl.Series, kind: str, form: Format) -> Candidates:
    """The ways to read a column of text as dates or, for any other `kind`, as numbers."""
    return _as_dates(cells, form) if kind == "date" else _as_numbers(cells, form)


def _best(kind: str, distinct: pl.Series, by_spelling: dict[str, pl.Series]) -> Candidates:
    most = max(values.count() for values in by_spelling.values())
    return Candidates(kind, distinct, {key: values for key, values in by_spelling.items() if values.count() == most})


def _as_numbers(cells: pl.Series, form: Format) -> Candidates:
    plain = cells.cast(pl.Float64, strict=False)
    if form.decimal != "," and plain.count() == cells.count() and plain.is_finite().all():  # the usual, quick case
        pointed = cells.filter(cells.str.contains(".", literal=True))
        if pointed.is_empty():
            return Candidates("number", cells, {".": plain, ",": plain})
        if form.decimal or not pointed.str.contains(_ONE_GROUP_OF_THOUSANDS).all():
            return Candidates("number", cells, {".": plain})
    distinct = cells.drop_nulls().unique(maintain_order=True)
    return _best("number", distinct, {mark: read_numbers(distinct, mark) for mark in form.decimal or ".,"})


def _as_dates(cells: pl.Series, form: Format) -> Candidates:
    distinct = cells.drop_nulls().unique(maintain_order=True)
    from_numbers = dates_from_numbers(distinct.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
    by_spelling = {pattern: days.fill_null(from_numbers) for pattern, days in read_dates(distinct, form.dates).items()}
    return _best("date", distinct, by_spelling)
