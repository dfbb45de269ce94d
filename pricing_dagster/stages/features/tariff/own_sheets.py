"""The sheets or files of a team's own tariff, each read as it is saved."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from glob import escape
from pathlib import Path

import polars as pl

from pricing_dagster.core.errors import DataError
from pricing_dagster.core.levels import level_names
from pricing_dagster.stages.ingest.settings import Format, header_key
from pricing_dagster.stages.ingest.sources import ROW, WORKBOOKS, filled_sheets, read_source, require_files

_NOT_TABLES = {"notes", "readme", "about", "contents"}
_LOOK_LIKE_TABLES = {".csv", ".tsv", ".gz", ".parquet", *WORKBOOKS}
_SETTING = "format."


@dataclass(frozen=True)
class Sheet:
    """`title` is the sheet's name, or the file's without its ending. `cells` are text, and `rows` their numbers."""

    place: str
    title: str
    cells: pl.DataFrame
    rows: list[int]
    separator: str


def read_sheets(folder: Path, source: str, headings: Collection[str]) -> tuple[list[Sheet], list[str]]:
    """Each sheet of a workbook, or CSV file of a folder, and a mistake for each that cannot be read."""
    sheets = []
    mistakes: list[str] = []
    pattern = source
    if (folder / source).is_dir():
        pattern = f"{escape(source)}/*.csv"
        mistakes += _files_passed_over(folder / source)
    for path in require_files(folder, pattern):
        for name in filled_sheets(path) if path.suffix.lower() in WORKBOOKS else [None]:
            if header_key(name or path.stem) in _NOT_TABLES or path.name.startswith("."):
                continue
            try:
                sheets.append(_read(path, name, headings))
            except DataError as error:
                remedy = " A tariff has no such setting, so save it as CSV UTF-8, or in a workbook."
                mistakes.append(f"{error}{remedy if _SETTING in str(error) else ''}")
    return sheets, mistakes


def _files_passed_over(tariff: Path) -> Iterator[str]:
    """A table that went unread would leave its factor out of every premium."""
    for path in sorted(tariff.iterdir()):
        is_hidden = path.name.startswith((".", "~"))
        if path.suffix != ".csv" and path.suffix.lower() in _LOOK_LIKE_TABLES and not is_hidden:
            yield f"{path.name}: only .csv files are read from a folder. Save it as one, or move it out."


def _read(path: Path, name: str | None, headings: Collection[str]) -> Sheet:
    file = read_source(path.parent, path.name, Format(sheet=name), headings, _SETTING)
    return Sheet(
        place=path.name if name is None else f"{path.name}, sheet {name}",
        title=name or path.stem,
        cells=pl.DataFrame([level_names(cells) for cells in file.cells.without(ROW)]),
        rows=file.cells[ROW].to_list(),
        separator=file.separator,
    )
