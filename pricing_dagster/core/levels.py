"""One spelling for each level of a factor, however a file holds it."""

import math
import re
import unicodedata
from typing import Any

import polars as pl

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
THOUSANDS = r"^-?[1-9]\d{0,2}[.,]000$"  # these zeros may be no decimals


def level_name(value: Any) -> str | None:
    """The level that a cell holds, or None for an empty one.

    >>> [level_name(cell) for cell in (3, 3.0, "3", " 3.0 ", "03", "3,000", "")]
    ['3', '3', '3', '3', '03', '3,000', None]
    """
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    text = " ".join(unicodedata.normalize("NFC", str(value)).split())
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole and not re.match(THOUSANDS, text) else text or None


def level_key(value: Any) -> str | None:
    """What two cells share when they are one level: letter case and width do not count."""
    name = level_name(value)
    return None if name is None else unicodedata.normalize("NFKC", name).casefold()


def level_names(cells: pl.Series) -> pl.Series:
    """`level_name` for a whole column, worked out once for each distinct cell."""
    text = cells.cast(pl.String)
    renamed = {cell: level_name(cell) for cell in text.unique().drop_nulls()}
    renamed = {cell: name for cell, name in renamed.items() if name != cell}
    return text.replace(renamed) if renamed else text
