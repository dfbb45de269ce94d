"""One reader for every kind of source, used alike by `run`, `check`, `init` and `score`."""

import glob
import os
import zipfile
import zlib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from pricing_dagster.errors import DataError, SettingsError, suggestion
from pricing_dagster.ingest.delimited import HEAD_ROWS, MAX_CELL, MAX_COLUMNS, header_row, read_delimited
from pricing_dagster.ingest.settings import Format, Query, header_key

ROW = "__file_row"
_WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_TOTAL = r"(?i)^\s*((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale)\s*:?\s*$"
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "\\N")


@dataclass(frozen=True)
class Source:
    """A source's cells. `ROW` numbers its rows from 1 below the header, and `setting` starts its format's keys."""

    name: str
    cells: pl.DataFrame
    setting: str = "format."
    is_text: bool = False
    separator: str = ","
    version: int | None = None
    skipped: dict[str, int] = field(default_factory=dict)

    def only(self, names: Iterable[str]) -> "Source":
        return replace(self, cells=pl.DataFrame([self.cells[name] for name in (*names, ROW)]))


def read_source(folder: Path, source: str | Query, form: Format, wanted: Collection[str], setting: str) -> Source:
    """Read a source. A header takes the spelling in `wanted` that it matches but for case and spaces."""
    if isinstance(source, Query):
        return from_frame(_read_query(source), form, wanted, f"the query on ${source.url_env}", setting)
    path = folder / Path(source).expanduser()
    if (path / "_delta_log").is_dir():
        from pricing_dagster.storage.delta import read_latest

        frame, version = read_latest(str(path))
        return _tidied(Source(source, frame, setting, version=version), frame.columns, form, wanted)
    pattern = str(Path(glob.escape(str(folder))) / Path(source).expanduser())
    paths = [path] if path.is_file() else sorted(filter(Path.is_file, map(Path, glob.glob(pattern, recursive=True))))
    if not paths:
        beside = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise MissingSourceError(f"There is no file {source!r} in {folder}. {suggestion(path.name, beside)}")
    parts = [_read_file(each, form, wanted, setting) for each in paths]
    return parts[0] if len(parts) == 1 else _stacked(source, parts)


class MissingSourceError(DataError):
    """The extract has not arrived."""


def from_frame(frame: pl.DataFrame, form: Format, wanted: Collection[str], name: str, setting: str = "format.") -> Source:
    return _tidied(Source(name, frame, setting), frame.columns, form, wanted)


def _read_file(path: Path, form: Format, wanted: Collection[str], setting: str) -> Source:
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            return from_frame(pl.read_parquet(path, glob=False), form, wanted, path.name, setting)
        if path.suffix.lower() in _WORKBOOKS:
            header, cells = _read_sheet(path, form, wanted, setting)
            return _tidied(Source(path.name, cells, setting, is_text=True), header, form, wanted)
        header, cells, separator = read_delimited(path, form, wanted, setting)
        return _tidied(Source(path.name, cells, setting, True, separator), header, form, wanted)
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, pl.exceptions.PolarsError) as error:
        raise DataError(f"{path.name} could not be read ({str(error).splitlines()[0]}). Export it again.") from None


def _read_sheet(path: Path, form: Format, wanted: Collection[str], setting: str) -> tuple[list[str], pl.DataFrame]:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        if form.sheet is not None and form.sheet not in book.sheet_names:
            raise SettingsError(f"{path.name} has no sheet {form.sheet!r} ({setting}sheet). {suggestion(form.sheet, book.sheet_names)}")
        heads = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, n_rows=HEAD_ROWS, dtypes="string").to_polars().rows()
            for name in ([form.sheet] if form.sheet else book.sheet_names)
        }
        filled = [name for name, head in heads.items() if any(sum(cell is not None for cell in row) > 1 for row in head)]
        if len(filled) != 1:
            raise DataError(f"{path.name} has {len(filled)} sheets with a table on them. Set {setting}sheet to one of: {', '.join(heads)}.")
        row = header_row(heads[filled[0]], wanted)
        cells = book.load_sheet(filled[0], header_row=None, skip_rows=row + 1, schema_sample_rows=None).to_polars()
    except fastexcel.FastExcelError as error:
        raise DataError(f"{path.name} could not be read as a workbook ({str(error).splitlines()[0]}). Save it again.") from None
    return [cell or "" for cell in heads[filled[0]][row]], cells


def _read_query(source: Query) -> pl.DataFrame:
    import sqlalchemy

    if not (address := os.environ.get(source.url_env)):
        raise SettingsError(f"The environment variable {source.url_env} is not set. Set it to the database's URL.")
    secrets = [address]
    try:
        url = sqlalchemy.make_url(address)
        secrets += [str(part) for part in (url.password, url.username, *url.query.values()) if part]
        if url.get_backend_name() == "sqlite":
            url = url.set(database=f"file:{url.database}", query={"mode": "ro", "uri": "true"})
        engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, execution_options={"postgresql_readonly": True})
        with engine.connect() as connection:
            # As a subquery, the text can only be one statement that gives rows.
            query = f"SELECT * FROM (\n{source.query.strip().rstrip(';')}\n) extract_rows"
            result = connection.execution_options(no_parameters=True).exec_driver_sql(query)
            columns = zip(*result.fetchall(), strict=True)
            return pl.DataFrame([pl.Series(n, list(c), strict=False) for n, c in zip(result.keys(), columns, strict=False)])
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, ValueError) as error:
        reason = str(getattr(error, "orig", None) or error).splitlines()[0]
        for secret in secrets:
            reason = reason.replace(secret, "***")
        raise DataError(f"The query on ${source.url_env} failed: {reason}. Check the query, the URL and its driver.") from None


def _tidied(source: Source, header: Sequence[str], form: Format, wanted: Collection[str]) -> Source:
    """Name the columns, give them types that Delta can hold, and count out the rows that are not data."""
    if len(header) > MAX_COLUMNS:
        raise DataError(f"{source.name} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer.")
    names = _column_names(header, wanted, source.name)
    missing = [*_MISSING, *form.missing]
    columns = [
        _plain(pl.nth(number), dtype, missing).alias(name)
        for number, (name, dtype) in enumerate(zip(names, source.cells.dtypes, strict=False))
        if name and not dtype.is_nested() and dtype not in (pl.Binary, pl.Duration, pl.Object)
    ]
    cells = source.cells.select(columns)
    for longest in cells.select(pl.col(pl.String).str.len_bytes().max()) if source.is_text else ():
        if (longest.item() or 0) > MAX_CELL:
            raise DataError(f"{source.name}: a cell of {longest.name!r} is over {MAX_CELL:,} bytes. Look for an open quotation mark.")
    kept = cells.with_columns(pl.int_range(1, pl.len() + 1, dtype=pl.Int32).alias(ROW))
    skipped = {}
    for reason, unwanted in _not_data(cells, dict(zip(names, header, strict=True))).items() if source.is_text and columns else ():
        before, kept = kept.height, kept.filter(~unwanted.fill_null(False))
        if kept.height < before:
            skipped[reason] = before - kept.height
    return replace(source, cells=kept, skipped=skipped)


def _column_names(header: Sequence[str], wanted: Collection[str], source: str) -> list[str]:
    """Each column's name, or nothing for one that has none or repeats an unwanted one."""
    spelling = {header_key(name): name for name in reversed(list(wanted))}
    names: dict[str, str] = {}
    for number, cell in enumerate(header):
        key = header_key(cell)
        if key in names and key in spelling:
            raise DataError(f"{source} has two columns called {cell.strip()!r}. Rename or remove one.")
        names[f" {number}" if key in names or not key else key] = "" if key in names else spelling.get(key, cell.strip())
    return list(names.values())


def _plain(cell: pl.Expr, dtype: pl.DataType, missing: list[str]) -> pl.Expr:
    if dtype.is_integer():
        return cell.cast(pl.Int64)
    if dtype.is_numeric():
        return cell.cast(pl.Float64).fill_nan(None)
    if dtype == pl.Datetime:
        return cell.dt.date()
    if dtype in (pl.Date, pl.Boolean):
        return cell
    text = cell.cast(pl.String).str.strip_chars()
    return pl.when(~text.is_in(missing)).then(text)


def _not_data(cells: pl.DataFrame, header: dict[str, str]) -> dict[str, pl.Expr]:
    words = [pl.col(name) for name, dtype in cells.schema.items() if dtype == pl.String]
    rules = {"empty rows and notes": pl.all_horizontal(pl.exclude(ROW).is_null())}
    if words:
        first = pl.coalesce(words)
        # A totals row leads with its label, and unlike a level called Total, that label is rare in its column.
        label = first.str.contains(_TOTAL)
        gaps = pl.sum_horizontal(pl.exclude(ROW).is_null()) > 0
        rules["totals rows"] = label & (label.sum() <= 1 + pl.len() // 1000) & (gaps | (pl.col(ROW) == pl.col(ROW).max()))
        repeats = (word == header[word.meta.output_name()].strip() for word in words)
        rules["repeated headers"] = pl.all_horizontal(repeats)
    return rules


def _stacked(name: str, parts: list[Source]) -> Source:
    first = parts[0]
    spelling = {header_key(column): column for column in first.cells.columns}
    frames, skipped = [], {}
    for part in parts:
        cells = part.cells.rename(lambda column: spelling.get(header_key(column), column))
        if odd := set(cells.columns) ^ set(first.cells.columns):
            raise DataError(f"{part.name} and {first.name} differ in the column {min(odd)!r}. Narrow the glob, or export them alike.")
        frames.append(cells.select(first.cells.columns))
        skipped |= {f"{reason} in {part.name}": count for reason, count in part.skipped.items()}
    cells = pl.concat(frames, how="vertical_relaxed").with_columns(pl.int_range(1, pl.len() + 1, dtype=pl.Int32).alias(ROW))
    separator = next((part.separator for part in parts if part.separator != ","), ",")
    return Source(name, cells, first.setting, any(part.is_text for part in parts), separator, None, skipped)
