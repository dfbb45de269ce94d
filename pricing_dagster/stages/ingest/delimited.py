"""Text files as people save them: any separator, a title above the header, notes below the rows."""

import codecs
import csv
import gzip
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.csv
import webencodings

from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.ingest.settings import Format, header_key

MAX_COLUMNS = 2_000
MAX_CELL = 100_000  # bytes
HEAD_ROWS = 100
_PART_BYTES = 1 << 24
_HEAD_BYTES = 1 << 22  # in which the header is looked for
_NEARLY_FULL = 0.7  # of the fullest row's cells
_SEPARATORS = ",;\t|"


def header_row(head: Sequence[Sequence[Any]], wanted: Collection[str]) -> int:
    """The row that names most of the wanted columns, or else the first that is about as full as any."""
    cells = [[str(cell) for cell in row if cell is not None and str(cell).strip()] for row in head]
    full = max(map(len, cells))
    keys = set(map(header_key, wanted))
    scores = [(len(keys.intersection(map(header_key, row))), len(row) > _NEARLY_FULL * full) for row in cells]
    return scores.index(max(scores))


def read_delimited(
    path: Path, form: Format, wanted: Collection[str], setting: str
) -> Iterator[tuple[list[str], pl.DataFrame, str]]:
    """A part at a time: the header, the rows below it as text, and the separator."""
    parts = _whole_rows(_decoded(path, form, setting), path.name)
    first = next(parts, b"")
    if not first.strip():
        raise DataError(f"{path.name} is empty. Export it again.")
    lines = [line.decode(errors="ignore") for line in first[:_HEAD_BYTES].splitlines(keepends=True)[: 2 * HEAD_ROWS]]
    try:
        separator = form.separator or max(_SEPARATORS, key=lambda mark: _regularity(lines, mark))
        reader = csv.reader(lines, delimiter=separator)
        head = [(row, reader.line_num) for row in islice(reader, HEAD_ROWS)]
    except csv.Error:
        raise DataError(
            f"{path.name} has a cell of over {MAX_CELL:,} bytes, or is not text. Look for an open quotation mark, "
            "or save it as CSV."
        ) from None
    header, line = head[header_row([row for row, _ in head], wanted)]
    require_few_columns(len(header), path.name)
    rows = 0
    for body in chain([first[len("".join(lines[:line]).encode()) :]], parts):
        cells = _cells(body, len(header), separator, rows, path.name, setting)
        rows += cells.height
        yield header, cells, separator


def require_few_columns(count: int, name: str) -> None:
    if count > MAX_COLUMNS:
        raise DataError(f"{name} has {count:,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer.")


def _decoded(path: Path, form: Format, setting: str) -> Iterator[bytes]:
    encoding = webencodings.Encoding(form.encoding, codecs.lookup(form.encoding))
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        try:
            yield from map(
                str.encode,
                webencodings.iter_decode(iter(lambda: file.read(_PART_BYTES), b""), encoding, errors="strict")[0],
            )
        except UnicodeError:
            raise DataError(
                f"{path.name} is not in the encoding {form.encoding}. Set {setting}encoding: "
                "Excel's plain CSV is windows-1252 in western Europe and the Americas."
            ) from None


def _whole_rows(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The same bytes, cut only at the end of a line that is outside quotation marks."""
    held = b""
    for block in blocks:
        end = max(held.rfind(b"\n"), held.rfind(b"\r", 0, -1)) + 1
        quotes = held.count(b'"', 0, end)
        while quotes % 2 and end > max(len(held) - 2 * MAX_CELL, 0):
            before = held.rfind(b"\n", 0, end - 1) + 1
            quotes -= held.count(b'"', before, end)
            end = before
        if len(held) - end > _PART_BYTES:
            raise DataError(f"{name} has a line of over {_PART_BYTES:,} bytes. Save it as CSV, with a row to a line.")
        if end:
            yield held[:end]
        held = held[end:] + block
    yield held


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many lines split into the same number of cells, and that number."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _cells(body: bytes, width: int, separator: str, above: int, name: str, setting: str) -> pl.DataFrame:
    names = [str(number) for number in range(width)]
    notes = []
    ragged = []

    def irregular(row: Any) -> str:
        words = row.text.strip(separator + " \t")
        if not words or words.startswith("#") or (row.actual_columns == 1 and " " in words):
            notes.append(words)
            return "skip"
        ragged.append(row)
        return "error"

    if not body:
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(body) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=irregular, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        where = (
            f"row {above + ragged[0].number} below the header has {ragged[0].actual_columns} cells"
            if ragged
            else "a row never ends"
        )
        raise DataError(
            f"{name}: {where}, and the header has {width}. Look there for an open quotation mark, an unquoted "
            f"{separator!r} or a file cut short, or set {setting}separator."
        ) from None
    cells = pl.DataFrame(table)
    # A quotation mark left open in the last column takes in the rows below it, and no row is then short.
    if body.count(b'"') % 2:
        multiline = cells[names[-1]].str.contains(r"[\r\n]").arg_true()
        if len(multiline):
            row = above + multiline[-1] + 1
            raise DataError(f"{name}: row {row} below the header has an open quotation mark. Close or remove it.")
    # Skipped notes come back as empty rows, so that they are counted with those.
    return pl.concat([cells, cells.clear(len(notes))])
