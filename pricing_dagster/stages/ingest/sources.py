"""One reader for every kind of source, used alike by `run`, `check`, `init` and `score`."""

import glob
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError, NoExtractError, SettingsError, suggestion
from pricing_dagster.core.packing import packed_parts
from pricing_dagster.core.section import plain_name
from pricing_dagster.stages.ingest.delimited import HEAD_ROWS, MAX_CELL, header_row, read_delimited, require_few_columns
from pricing_dagster.stages.ingest.dtypes import is_usable, plain, require_known_days
from pricing_dagster.stages.ingest.queries import read_query
from pricing_dagster.stages.ingest.settings import Format, Query, header_key
from pricing_dagster.store.delta import read_latest

if TYPE_CHECKING:
    from fastexcel import ExcelReader

ROW = " row"  # a header loses its spaces, so no column can have this name
PART_ROWS = 250_000
_PART_CELLS = 7_000_000  # a wide file comes in fewer rows at a time
WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale)\s*:?\s*$"


@dataclass(frozen=True)
class Source:
    """A source's cells. `ROW` numbers its rows from 1 below the header, and `setting` starts its format's keys.

    `as_given` holds the columns that were asked for untouched.
    """

    name: str
    cells: Columns
    setting: str = "format."
    is_text: bool = False
    separator: str = ","
    version: int | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    as_given: tuple[pl.Series, ...] = ()

    def only(self, names: Iterable[str]) -> Source:
        return replace(self, cells=self.cells.only([*names, ROW]))


def read_source(folder: Path, source: str | Query, form: Format, wanted: Collection[str], setting: str) -> Source:
    """Read a whole source. A header takes the spelling in `wanted` that it matches but for case and spaces."""
    return stacked(read_parts(folder, source, form, wanted, setting), str(source))


def read_parts(
    folder: Path, source: str | Query, form: Format, wanted: Collection[str], setting: str, as_given: Sequence[str] = ()
) -> Iterator[Source]:
    """A source in order, as one or more parts. Text and Parquet files are never all in memory."""
    if isinstance(source, Query):
        header, frame = read_query(source, form.time_zone)
        rows = Source(f"the query on ${source.url_env}", Columns.of(frame), setting)
        yield _tidied(rows, header, form, wanted, 0, as_given)
        return
    path = folder / Path(source).expanduser()
    if (path / "_delta_log").is_dir():
        frame, version = read_latest(str(path))
        yield replace(from_frame(frame, form, wanted, source, setting, as_given), version=version)
        return
    above = 0
    for each in require_files(folder, source):
        for header, part in _file_parts(each, form, wanted, setting):
            yield _tidied(part, header, form, wanted, above, as_given)
            above += part.cells.height


def files_named(folder: Path, source: str) -> list[Path]:
    """The file of that name or, failing that, those that it matches as a glob, in order."""
    path = folder / Path(source).expanduser()
    if path.is_file():
        return [path]
    pattern = str(Path(glob.escape(str(folder))) / Path(source).expanduser())
    return sorted(filter(Path.is_file, map(Path, glob.glob(pattern, recursive=True))))  # noqa: PTH207


def require_files(folder: Path, source: str) -> list[Path]:
    """`files_named`, of which there must be some."""
    paths = files_named(folder, source)
    if not paths:
        path = folder / Path(source).expanduser()
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise NoExtractError(f"There is no file {source!r} in {folder.resolve()}. {suggestion(path.name, beside)}")
    return paths


def from_frame(
    frame: pl.DataFrame,
    form: Format,
    wanted: Collection[str],
    name: str,
    setting: str = "format.",
    as_given: Sequence[str] = (),
) -> Source:
    return _tidied(Source(name, Columns.of(frame), setting), frame.columns, form, wanted, 0, as_given)


def _file_parts(path: Path, form: Format, wanted: Collection[str], setting: str) -> Iterator[tuple[list[str], Source]]:
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            rows = min(PART_ROWS, _PART_CELLS // max(len(scan.collect_schema()), 1))
            for start in range(0, max(scan.select(pl.len()).collect().item(), 1), rows):
                cells = scan.slice(start, rows).collect()
                yield cells.columns, Source(path.name, Columns.of(cells), setting)
        elif path.suffix.lower() in WORKBOOKS:
            header, cells = _read_sheet(path, form, wanted, setting)
            yield header, Source(path.name, Columns.of(cells), setting, is_text=True)
        else:
            for header, cells, separator in read_delimited(path, form, wanted, setting):
                yield header, Source(path.name, Columns.of(cells), setting, True, separator)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError) as error:
        raise DataError(f"{path.name} could not be read ({str(error).splitlines()[0]}). Export it again.") from None


@contextmanager
def _workbook(path: Path) -> Iterator[ExcelReader]:
    import fastexcel

    try:
        yield fastexcel.read_excel(path)
    except fastexcel.FastExcelError as error:
        raise DataError(
            f"{path.name} could not be read as a workbook ({str(error).splitlines()[0]}). Save it again."
        ) from None


def filled_sheets(path: Path) -> list[str]:
    """The names of a workbook's sheets that are not empty."""
    with _workbook(path) as book:
        return [name for name in book.sheet_names if book.load_sheet(name, header_row=None).total_height]


def _read_sheet(path: Path, form: Format, wanted: Collection[str], setting: str) -> tuple[list[str], pl.DataFrame]:
    with _workbook(path) as book:
        if form.sheet is not None and form.sheet not in book.sheet_names:
            raise SettingsError(
                f"{path.name} has no sheet {form.sheet!r} ({setting}sheet). {suggestion(form.sheet, book.sheet_names)}"
            )
        heads = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string")
            .to_polars()
            .rows()
            for name in ([form.sheet] if form.sheet else book.sheet_names)
        }
        least = 1 if form.sheet else 2  # cells in a row. Where no sheet is named, one with a single column is notes.
        filled = [name for name, head in heads.items() if any(len(row) - row.count(None) >= least for row in head)]
        if len(filled) != 1:
            raise DataError(
                f"{path.name} has {len(filled)} sheets with a table on them. Set {setting}sheet to one of: "
                f"{', '.join(heads)}."
            )
        row = header_row(heads[filled[0]], wanted)
        cells = book.load_sheet(filled[0], header_row=None, skip_rows=row + 1, schema_sample_rows=None).to_polars()
    return [cell or "" for cell in heads[filled[0]][row]], cells


def _tidied(
    source: Source, header: Sequence[str], form: Format, wanted: Collection[str], above: int, as_given: Sequence[str]
) -> Source:
    """Name the columns, give them types that Delta can hold, and count out the rows that are not data."""
    require_few_columns(len(header), source.name)
    names = _column_names(header, wanted, source.name)
    named = {name: cells.alias(name) for name, cells in zip(names, source.cells, strict=False) if name}
    for name in (name for name in named if name in wanted):
        require_known_days(named[name], form, source.name, source.setting)
        if not is_usable(named[name].dtype):
            raise DataError(
                f"{source.name}: column {name!r} has the type {named[name].dtype}, which cannot be used. Export it as "
                "text, a number or a date."
            )
    columns = [plain(cells, form) for cells in named.values() if is_usable(cells.dtype)]
    cells = pl.DataFrame(columns)
    kept = pl.DataFrame([*cells, pl.Series(ROW, np.arange(above + 1, above + source.cells.height + 1, dtype=np.int32))])
    skipped = {}
    if source.is_text and columns:
        _require_short_cells(cells, source.name)
        for reason, unwanted in _not_data(cells, dict(zip(names, header, strict=True))).items():
            before = kept.height
            kept = kept.filter(~unwanted.fill_null(False))
            if kept.height < before:
                skipped[reason] = before - kept.height
    given = (named[name].gather(kept[ROW] - above - 1) for name in as_given if name in named)
    return replace(source, cells=Columns.of(kept), skipped=skipped, as_given=tuple(given))


def _require_short_cells(cells: pl.DataFrame, source: str) -> None:
    for longest in cells.select(pl.col(pl.String).str.len_bytes().max()):
        if (longest.item() or 0) > MAX_CELL:
            raise DataError(
                f"{source}: a cell of {longest.name!r} is over {MAX_CELL:,} bytes. Look for an open quotation mark."
            )


def _column_names(header: Sequence[str], wanted: Collection[str], source: str) -> list[str]:
    """Each column's name, or nothing for one that has none or repeats an unwanted one."""
    spelling = {header_key(name): name for name in reversed(list(wanted))}
    names = []
    seen = set()
    for cell in header:
        name = plain_name(cell.strip())
        key = header_key(name)
        if key in seen and key in spelling:
            raise DataError(f"{source} has two columns called {cell.strip()!r}. Rename or remove one.")
        names.append("" if key in seen else spelling.get(key, name))
        if key:
            seen.add(key)
    return names


def _not_data(cells: pl.DataFrame, header: dict[str, str]) -> dict[str, pl.Expr]:
    """Each kind of row that is not data, and how to tell it."""
    words = [pl.col(name) for name, dtype in cells.schema.items() if dtype == pl.String]
    rules = {"empty rows and notes": pl.all_horizontal(pl.exclude(ROW).is_null())}
    if words:
        first = pl.coalesce(words)
        # A totals row leads with its label, and unlike a level called Total, that label is rare in its column.
        label = first.str.contains(_TOTAL)
        gaps = pl.sum_horizontal(pl.exclude(ROW).is_null()) > 0
        rules["totals rows"] = (
            label & (label.sum() <= 1 + pl.len() // 1000) & (gaps | (pl.col(ROW) == pl.col(ROW).max()))
        )
        repeats = (word == header[word.meta.output_name()].strip() for word in words)
        rules["repeated headers"] = pl.all_horizontal(repeats)
    return rules


def _spelled_like(first: Source, part: Source) -> pl.DataFrame:
    spelling = {header_key(column): column for column in first.cells.without(ROW).columns}
    own = {spelling.get(header_key(column), column): column for column in part.cells.without(ROW).columns}
    odd = set(own) ^ set(spelling.values())
    if odd:
        raise DataError(
            f"{part.name} and {first.name} differ in the column {min(odd)!r}. Narrow the glob, or export them alike."
        )
    return part.cells.named(own | {ROW: ROW}).frame(first.cells.columns)


def stacked(parts: Iterable[Source], pattern: str) -> Source:
    """The parts of a source as one. A large one is packed as it is read."""
    seen: list[Source] = []

    def frames() -> Iterator[pl.DataFrame]:
        for part in parts:
            seen.append(replace(part, cells=Columns.of(part.cells.schema.to_frame())))  # all but its rows
            yield _spelled_like(seen[0], part)

    cells = packed_parts(frames())
    return replace(
        seen[0],
        name=seen[0].name if seen[0].name == seen[-1].name else pattern,
        cells=cells,
        is_text=any(part.is_text for part in seen),
        separator=next((part.separator for part in seen if part.separator != ","), ","),
        skipped=dict(sum((Counter(part.skipped) for part in seen), Counter[str]())),
    )
