"""Text files as people save them: any separator, a title above the header, notes below the rows."""

import csv
import gzip
import io
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
import webencodings

from pricing_dagster.errors import DataError
from pricing_dagster.ingest.settings import Format, header_key

MAX_COLUMNS = 2_000
MAX_CELL = 100_000  # characters
HEAD_ROWS = 100
_SEPARATORS = ",;\t|"


def header_row(head: Sequence[Sequence[Any]], wanted: Collection[str]) -> int:
    """The row that names most of the wanted columns, or else the first that is about as full as any."""
    cells = [[str(cell) for cell in row if cell is not None and str(cell).strip()] for row in head]
    full = max(map(len, cells))
    keys = set(map(header_key, wanted))
    scores = [(len(keys.intersection(map(header_key, row))), len(row) > 0.7 * full) for row in cells]
    return scores.index(max(scores))


def read_delimited(path: Path, form: Format, wanted: Collection[str], setting: str) -> tuple[list[str], pl.DataFrame, str]:
    """The header, every row below it as text, and the separator. A note among the rows is left in its first cell."""
    body = _as_utf8(path, form, setting)
    lines = [line.decode(errors="ignore") for line in body[: 1 << 22].splitlines(keepends=True)[: 2 * HEAD_ROWS]]
    if not body.strip():
        raise DataError(f"{path.name} is empty. Export it again.")
    try:
        separator = form.separator or max(_SEPARATORS, key=lambda mark: _regularity(lines, mark))
        reader = csv.reader(lines, delimiter=separator)
        head = [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]
    except csv.Error as error:
        raise DataError(f"{path.name} is not a table of text ({error}). Save it as CSV, Excel or Parquet.") from None
    header, line = head[header_row([row for row, _ in head], wanted)]
    if len(header) > MAX_COLUMNS:
        raise DataError(f"{path.name} has {len(header):,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer.")
    start = len("".join(lines[:line]).encode())
    return header, _cells(pa.py_buffer(body)[start:], len(header), separator, path.name, setting), separator


def _as_utf8(path: Path, form: Format, setting: str) -> bytes:
    saved = gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    encoding = webencodings.Encoding(form.encoding, webencodings.codecs.lookup(form.encoding))
    try:
        return str(webencodings.decode(saved, encoding, errors="strict")[0]).encode()
    except UnicodeDecodeError as error:
        line = saved.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path.name} is not in the encoding {form.encoding} (line {line}). Set {setting}encoding: "
            "Excel's plain CSV is windows-1252 in western Europe and the Americas."
        ) from None


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines split into the same number of cells, and that number."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _cells(body: Any, width: int, separator: str, name: str, setting: str) -> pl.DataFrame:
    names = [str(number) for number in range(width)]
    notes, ragged = [], []

    def irregular(row: Any) -> str:
        words = row.text.strip(separator + " \t")
        if not words or words.startswith("#") or (row.actual_columns == 1 and " " in words):
            notes.append(words)
            return "skip"
        ragged.append(row)
        return "error"

    if not body.size:
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    try:
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=irregular, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        where = f"row {ragged[0].number} below the header has {ragged[0].actual_columns} cells" if ragged else "a row never ends"
        raise DataError(
            f"{name}: {where}, and the header has {width}. Look there for an open quotation mark, an unquoted "
            f"{separator!r} or a file cut short, or set {setting}separator."
        ) from None
    # Skipped notes come back as empty rows, so that they are counted with those.
    return pl.concat([pl.DataFrame(table), pl.DataFrame(schema=dict.fromkeys(names, pl.String)).clear(len(notes))])
