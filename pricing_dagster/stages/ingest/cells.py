"""Giving each column its type. Where a column can be read in two ways, nothing is guessed."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError, raise_all
from pricing_dagster.core.packing import packed
from pricing_dagster.stages.ingest.settings import Format
from pricing_dagster.stages.ingest.sources import ROW, Source, read_source
from pricing_dagster.stages.ingest.spellings import (
    DAY_FIRST,
    MONTH_FIRST,
    SHORT_YEAR,
    dates_from_numbers,
    id_text,
    read_dates,
    read_numbers,
)

_SAMPLE = 500
_TRUTH = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}
_NAMES_A_DATE = r"(?i)date|birth|(^|_)dob($|_)"


@dataclass(frozen=True)
class Reading:
    """How a file was read: each column's kind, and the spellings that it showed."""

    kinds: dict[str, str] = field(default_factory=dict)
    decimal: str | None = None
    dates: str | None = None


@dataclass(frozen=True)
class Typed:
    """A source with its columns typed. A cell that could not be read is empty in `rows` and marked in `unreadable`.

    `source` keeps its own text only for columns that have such cells.
    """

    source: Source
    rows: Columns
    reading: Reading
    unreadable: dict[str, pl.Series]

    def problems(self, names: Iterable[str]) -> Iterator[str]:
        """A message for each of these columns that has unreadable cells."""
        for name in (name for name in names if name in self.unreadable):
            cells = self.source.cells.frame([name, ROW]).filter(self.unreadable[name])
            kind = "date" if self.rows.schema[name] == pl.Date else "number"
            yield (
                f"{self.source.name}: column {name!r} holds {cells[name][0]!r} in row {cells[ROW][0]}, which is not a "
                f"{kind} ({cells.height:,} such cells). Correct it, list it under {self.source.setting}missing if it "
                f"means empty, or read the column as text with {self.source.setting}types."
            )


@dataclass(frozen=True)
class _Options:
    """A column's distinct cells, and the best readings of them by spelling."""

    kind: str
    distinct: pl.Series
    readings: dict[str, pl.Series]

    @property
    def is_ambiguous(self) -> bool:
        first, *others = self.readings.values()
        return any(not other.equals(first) for other in others)


def type_columns(
    source: Source, form: Format, kinds: Mapping[str, str], needed: Collection[str], before: Reading
) -> Typed:
    """Read each column as `kinds` says, or as it looks. `before` settles what this file alone cannot.

    An ambiguous column that is not `needed` stays text.
    """
    kinds = {**kinds, **form.types}
    typed = {name: source.cells.only([name]) for name in source.cells.columns}
    unreadable: dict[str, pl.Series] = {}
    doubts: dict[str, str] = {}
    shown: dict[str, set[str]] = {"number": set(), "date": set()}

    def keep(name: str, cells: pl.Series, read: pl.Series) -> None:
        if read is not cells:
            typed[name] = packed(read.alias(name).to_frame(), width=len(typed))
        if read.null_count() > cells.null_count():
            unreadable[name] = read.is_null() & cells.is_not_null()

    def settle(name: str, cells: pl.Series, options: _Options, spelling: str | None) -> None:
        read = _settled(source, cells, options, spelling)
        if isinstance(read, str):
            doubts[name] = read
        else:
            keep(name, cells, _converted(read, kinds.get(name, "integer")))

    # A column is finished at once where it can be, as a large file has no room for every column's readings.
    ambiguous = {}
    for cells in source.cells.without(ROW):
        name = cells.name
        kind = kinds.get(name) or (_apparent_kind(cells, form) if source.is_text else _written_date(cells))
        if cells.dtype != pl.String:
            keep(name, cells, _converted(cells, kind))
        elif kind == "boolean":
            keep(name, cells, cells.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean))
        elif kind in ("number", "integer", "date"):
            options = _options(cells, kind, form)
            if len(options.readings) == 1:
                shown[options.kind].update(options.readings)
            if options.is_ambiguous:
                ambiguous[name] = options.kind
            else:
                settle(name, cells, options, None)
    # The spelling that the file's unambiguous columns agree on.
    earlier = {"number": before.decimal, "date": before.dates}
    spelling = {kind: next(iter(own)) if len(own) == 1 else earlier[kind] for kind, own in shown.items()}
    for name, kind in ambiguous.items():
        cells = source.cells[name]
        settle(name, cells, _options(cells, kind, form), spelling[kind])
    raise_all(doubts[name] for name in typed if name in doubts and name in needed)
    rows = Columns.beside(typed.values())
    found = {name: _kind_of(dtype) for name, dtype in rows.schema.items() if name != ROW}
    reading = Reading(found, form.decimal or spelling["number"], form.dates or spelling["date"])
    return Typed(source.only(unreadable), rows, reading, unreadable)


def _kind_of(dtype: pl.DataType) -> str:
    return {pl.Int64: "integer", pl.Float64: "number", pl.Date: "date", pl.Boolean: "boolean"}.get(
        dtype.base_type(), "text"
    )


def _converted(cells: pl.Series, kind: str | None) -> pl.Series:
    """Numbers as the kind asked for. An integer column that turns out to hold fractions keeps them."""
    if not cells.dtype.is_numeric() or kind == _kind_of(cells.dtype):
        return cells
    if kind == "date":
        return dates_from_numbers(cells)
    if kind == "text":
        return id_text(cells)
    if kind == "integer" and ((cells == cells.floor()) & (cells.abs() < 2**53)).all():
        return cells.cast(pl.Int64)
    return cells.cast(pl.Float64) if kind == "number" else cells.cast(pl.Boolean) if kind == "boolean" else cells


def _apparent_kind(cells: pl.Series, form: Format) -> str | None:
    """What nine in ten of a sample of the cells look like. Digits with a leading zero are a code."""
    present = cells.drop_nulls()
    sample = present.gather_every(len(present) // _SAMPLE + 1)
    if sample.is_empty() or not (cells.dtype == pl.String or cells.dtype.is_numeric()):
        return None
    named_as_date = pl.Series([cells.name]).str.contains(_NAMES_A_DATE).item()

    def mostly(*readings: pl.Series) -> bool:
        return max(reading.count() for reading in readings) >= 0.9 * len(sample)

    if cells.dtype.is_numeric():
        return "date" if named_as_date and mostly(dates_from_numbers(sample)) else None
    if mostly(*read_dates(sample, form.dates).values()) or sample.str.contains(SHORT_YEAR).all():
        return "date"
    if present.str.contains(r"^(0\d+|\d{16,})$").any() or not mostly(
        read_numbers(sample, "."), read_numbers(sample, ",")
    ):
        return None
    return "date" if named_as_date and mostly(dates_from_numbers(read_numbers(sample, "."))) else "integer"


def _written_date(cells: pl.Series) -> str | None:
    """Other sources have types of their own, but SQLite has none for dates."""
    return (
        "date"
        if cells.dtype == pl.String
        and cells.count()
        and cells.drop_nulls().head(_SAMPLE).str.contains(r"^\d{4}-\d\d-\d\d([ T]|$)").all()
        else None
    )


def _best(kind: str, distinct: pl.Series, readings: dict[str, pl.Series]) -> _Options:
    most = max(reading.count() for reading in readings.values())
    return _Options(kind, distinct, {key: reading for key, reading in readings.items() if reading.count() == most})


def _number_options(cells: pl.Series, form: Format) -> _Options:
    plain = cells.cast(pl.Float64, strict=False)
    if form.decimal != "," and plain.count() == cells.count() and plain.is_finite().all():
        pointed = cells.filter(cells.str.contains(".", literal=True))
        if pointed.is_empty():
            return _Options("number", cells, {".": plain, ",": plain})
        if form.decimal or not pointed.str.contains(r"^[+-]?[1-9]\d{0,2}\.\d{3}$").all():
            return _Options("number", cells, {".": plain})
    distinct = cells.drop_nulls().unique(maintain_order=True)
    return _best("number", distinct, {mark: read_numbers(distinct, mark) for mark in form.decimal or ".,"})


def _date_options(cells: pl.Series, form: Format) -> _Options:
    distinct = cells.drop_nulls().unique(maintain_order=True)
    counted = dates_from_numbers(distinct.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))
    return _best(
        "date", distinct, {key: days.fill_null(counted) for key, days in read_dates(distinct, form.dates).items()}
    )


def _options(cells: pl.Series, kind: str, form: Format) -> _Options:
    return _date_options(cells, form) if kind == "date" else _number_options(cells, form)


def _settled(source: Source, cells: pl.Series, options: _Options, spelling: str | None) -> pl.Series | str:
    """The column as read, or a message that says what is in doubt."""
    # In a comma-separated file 1.234 is a little over one, but "1,234" could be either.
    if (
        options.kind == "number"
        and source.separator == ","
        and not options.distinct.str.contains(",", literal=True).any()
    ):
        spelling = spelling or "."
    reading = options.readings.get(spelling or "") if options.is_ambiguous else next(iter(options.readings.values()))
    short_years = (
        options.kind == "date"
        and reading is not None
        and (reading.is_null() & options.distinct.str.contains(SHORT_YEAR)).any()
    )
    if reading is not None and not short_years:
        return (
            reading
            if len(reading) == len(cells)
            else cells.replace_strict(options.distinct, reading, default=None, return_dtype=reading.dtype)
        )
    if short_years:
        example = options.distinct.filter(options.distinct.str.contains(SHORT_YEAR))[0]
        doubt = (
            f'has a two-digit year. Export four digits, or set {source.setting}dates, such as "%d/%m/%y" (70 to 99 are '
            "then the 1900s)"
        )
    else:
        first, second = options.readings.values()
        example = options.distinct.filter(first.ne_missing(second))[0]
        doubt = (
            f'could have the day or the month first. Set {source.setting}dates to "{DAY_FIRST}" or "{MONTH_FIRST}"'
            if options.kind == "date"
            else f'could hold a decimal mark or a thousands separator. Set {source.setting}decimal to "." or ","'
        )
    return f"{source.name}: column {cells.name!r} is ambiguous: {example!r} {doubt}."


def read_table(
    folder: Path,
    source: str,
    required: Mapping[str, str],
    optional: Mapping[str, str],
    may_be_blank: Collection[str] = (),
) -> pl.DataFrame:
    """A small supporting table with columns of known kinds. Required cells are never empty, unless they may be."""
    kinds = {**required, **optional}
    file = read_source(folder, source, Format(), kinds, "format.")
    for name in (name for name in required if name not in file.cells.columns):
        raise DataError(f"{source} has no column {name!r}. It needs: {', '.join(required)}.")
    typed = type_columns(file, Format(), kinds, kinds, Reading(decimal="." if file.separator == "," else None))
    raise_all(typed.problems(kinds))
    filled = (name for name in required if name not in may_be_blank)
    for name in (name for name in filled if typed.rows[name].null_count() or not typed.rows.height):
        raise DataError(f"{source}: column {name!r} has empty cells. Fill them in or remove their rows.")
    dtypes = {name: pl.Float64 if kind == "number" else pl.String for name, kind in kinds.items()}
    return typed.rows.frame().select(
        (pl.col(name) if name in typed.rows.columns else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in dtypes.items()
    )
