"""Giving each column its type. Where a column can be read in two ways, nothing is guessed."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError, raise_all
from pricing_dagster.core.packing import packed
from pricing_dagster.stages.ingest.readings import Candidates, apparent_kind, candidates, holds_iso_dates
from pricing_dagster.stages.ingest.settings import Format
from pricing_dagster.stages.ingest.sources import ROW, Source, read_source
from pricing_dagster.stages.ingest.spellings import (
    DAY_FIRST,
    MONTH_FIRST,
    SHORT_YEAR,
    dates_from_numbers,
    id_text,
)

_TRUTH = {"true": True, "yes": True, "y": True, "1": True, "false": False, "no": False, "n": False, "0": False}
_KINDS = {pl.Int64: "integer", pl.Float64: "number", pl.Date: "date", pl.Boolean: "boolean"}
_LARGEST_EXACT = 2**53  # whole number that a float holds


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
        for name in filter(self.unreadable.__contains__, names):
            cells = self.source.cells.frame([name, ROW]).filter(self.unreadable[name])
            kind = "date" if self.rows.schema[name] == pl.Date else "number"
            yield (
                f"{self.source.name}: column {name!r} holds {cells[name][0]!r} in row {cells[ROW][0]}, which is not a "
                f"{kind} ({cells.height:,} such cells). Correct it, list it under {self.source.setting}missing if it "
                f"means empty, or read the column as text with {self.source.setting}types."
            )


class _AmbiguousError(Exception):
    """A column could be read in two ways. The message names the setting that would settle it."""


class _Typing:
    """A source's columns while they are typed, one at a time. Each is text until it has been read."""

    def __init__(self, source: Source, kinds: Mapping[str, str]) -> None:
        self.source = source
        self.kinds = kinds
        self.columns = {name: source.cells.only([name]) for name in source.cells.columns}
        self.unreadable: dict[str, pl.Series] = {}
        self.ambiguities: dict[str, str] = {}

    def keep(self, cells: pl.Series, values: pl.Series) -> None:
        """Take `values` as the column's, and mark the cells that gave none."""
        if values is not cells:
            self.columns[cells.name] = packed(values.alias(cells.name).to_frame(), width=len(self.columns))
        if values.null_count() > cells.null_count():
            self.unreadable[cells.name] = values.is_null() & cells.is_not_null()

    def choose(self, cells: pl.Series, found: Candidates, spelling: str | None) -> None:
        """Keep the one reading that fits, or note why there is none."""
        try:
            values = _chosen(self.source, cells, found, spelling)
        except _AmbiguousError as error:
            self.ambiguities[cells.name] = str(error)
        else:
            self.keep(cells, _converted(values, self.kinds.get(cells.name, "integer")))


def type_columns(
    source: Source, form: Format, kinds: Mapping[str, str], needed: Collection[str], before: Reading
) -> Typed:
    """Read each column as `kinds` says, or as it looks.

    An ambiguous column follows the file's other columns, or else the reading `before`. If neither settles it, it is
    an error where it is `needed`, and otherwise stays text.
    """
    kinds = {**kinds, **form.types}
    typing = _Typing(source, kinds)
    spellings_seen: dict[str, set[str]] = {"number": set(), "date": set()}
    ambiguous = {}
    # A column is finished at once where it can be, as a large file has no room for every column's candidates.
    for cells in source.cells.without(ROW):
        kind = kinds.get(cells.name) or _kind_by_looks(source, cells, form)
        if cells.dtype != pl.String:
            typing.keep(cells, _converted(cells, kind))
        elif kind == "boolean":
            typing.keep(cells, cells.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean))
        elif kind in ("number", "integer", "date"):
            found = candidates(cells, kind, form)
            if len(found.by_spelling) == 1:
                spellings_seen[found.kind].update(found.by_spelling)
            if found.is_ambiguous:
                ambiguous[cells.name] = found.kind
            else:
                typing.choose(cells, found, None)

    decimal = _agreed(spellings_seen["number"]) or before.decimal
    dates = _agreed(spellings_seen["date"]) or before.dates
    for name, kind in ambiguous.items():
        cells = source.cells[name]
        typing.choose(cells, candidates(cells, kind, form), dates if kind == "date" else decimal)
    raise_all(typing.ambiguities[name] for name in typing.columns if name in typing.ambiguities and name in needed)

    rows = Columns.beside(typing.columns.values())
    kinds_read = {name: _kind_of(dtype) for name, dtype in rows.schema.items() if name != ROW}
    reading = Reading(kinds_read, form.decimal or decimal, form.dates or dates)
    return Typed(source.only(typing.unreadable), rows, reading, typing.unreadable)


def _agreed(spellings: set[str]) -> str | None:
    return next(iter(spellings)) if len(spellings) == 1 else None


def _kind_by_looks(source: Source, cells: pl.Series, form: Format) -> str | None:
    if source.is_text:
        return apparent_kind(cells, form)
    return "date" if holds_iso_dates(cells) else None


def _kind_of(dtype: pl.DataType) -> str:
    return _KINDS.get(dtype.base_type(), "text")


def _converted(cells: pl.Series, kind: str | None) -> pl.Series:
    """Numbers as the kind asked for. An integer column that turns out to hold fractions keeps them."""
    if not cells.dtype.is_numeric() or kind == _kind_of(cells.dtype):
        return cells
    if kind == "date":
        return dates_from_numbers(cells)
    if kind == "text":
        return id_text(cells)
    if kind == "integer" and ((cells == cells.floor()) & (cells.abs() < _LARGEST_EXACT)).all():
        return cells.cast(pl.Int64)
    if kind == "number":
        return cells.cast(pl.Float64)
    if kind == "boolean":
        return cells.cast(pl.Boolean)
    return cells


def _chosen(source: Source, cells: pl.Series, found: Candidates, spelling: str | None) -> pl.Series:
    """The column's values. `spelling` decides between candidates that differ."""
    # In a comma-separated file 1.234 is a little over one, but "1,234" could be either.
    if found.kind == "number" and source.separator == "," and not found.distinct.str.contains(",", literal=True).any():
        spelling = spelling or "."
    values = found.by_spelling.get(spelling or "") if found.is_ambiguous else next(iter(found.by_spelling.values()))
    ambiguous = f"{source.name}: column {cells.name!r} is ambiguous:"
    if values is None:
        first, second = found.by_spelling.values()
        example = found.distinct.filter(first.ne_missing(second))[0]
        if found.kind == "date":
            doubt = f'the day or the month first. Set {source.setting}dates to "{DAY_FIRST}" or "{MONTH_FIRST}"'
            raise _AmbiguousError(f"{ambiguous} {example!r} could have {doubt}.")
        doubt = f'a decimal mark or a thousands separator. Set {source.setting}decimal to "." or ","'
        raise _AmbiguousError(f"{ambiguous} {example!r} could hold {doubt}.")
    if found.kind == "date":
        has_short_year = found.distinct.str.contains(SHORT_YEAR)
        if (values.is_null() & has_short_year).any():
            raise _AmbiguousError(
                f"{ambiguous} {found.distinct.filter(has_short_year)[0]!r} has a two-digit year. Export four digits, "
                f'or set {source.setting}dates, such as "%d/%m/%y" (70 to 99 are then the 1900s).'
            )
    if len(values) == len(cells):
        return values
    return cells.replace_strict(found.distinct, values, default=None, return_dtype=values.dtype)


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
    absent = [name for name in required if name not in file.cells.columns]
    if absent:
        raise DataError(f"{source} has no column {absent[0]!r}. It needs: {', '.join(required)}.")
    typed = type_columns(file, Format(), kinds, kinds, Reading(decimal="." if file.separator == "," else None))
    raise_all(typed.problems(kinds))
    for name in required:
        if name not in may_be_blank and (typed.rows[name].null_count() or not typed.rows.height):
            raise DataError(f"{source}: column {name!r} has empty cells. Fill them in or remove their rows.")
    dtypes = {name: pl.Float64 if kind == "number" else pl.String for name, kind in kinds.items()}
    return typed.rows.frame().select(
        (pl.col(name) if name in typed.rows.columns else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in dtypes.items()
    )
