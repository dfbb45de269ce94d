"""A source's own types as the few that a review uses, with no digit or day lost on the way."""

import re

import polars as pl

from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.ingest.settings import Format

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "NaN", "nan", "\\N")
_UTC = ("UTC", "Etc/UTC", "GMT", "Z", "+00:00")
_UTC_TEXT = r"^\s*(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d)(?::\d\d(?:\.\d+)?)? ?(?:Z|UTC|\+00(?::?00)?)\s*$"
_LOOKED_AT = 50  # cells, to tell whether a column of text holds times
_EASTERN_MIDNIGHTS = 13  # the hour in UTC from which it can be the next day's midnight somewhere


def is_usable(dtype: pl.DataType) -> bool:
    return not dtype.is_nested() and dtype not in (pl.Binary, pl.Duration, pl.Object)


def _utc_times(cells: pl.Series) -> pl.Series | None:
    """A column of times in UTC, whether typed or written as text. None for any other column."""
    if isinstance(cells.dtype, pl.Datetime):
        return cells if cells.dtype.time_zone in _UTC else None
    if cells.dtype != pl.String or not any(re.match(_UTC_TEXT, cell) for cell in cells.drop_nulls().head(_LOOKED_AT)):
        return None
    return cells.str.replace(_UTC_TEXT, "$1 $2 UTC").str.to_datetime("%F %R UTC", time_zone="UTC", strict=False)


def plain(cells: pl.Series, form: Format) -> pl.Series:
    """The column as whole numbers, floats, days, flags or trimmed text, with missing values empty."""
    dtype = cells.dtype
    if dtype.is_integer() or (isinstance(dtype, pl.Decimal) and not dtype.scale):
        whole = cells.cast(pl.Int64, strict=False)
        return whole if whole.null_count() == cells.null_count() else cells.cast(pl.String)  # too long, so an id
    if dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    if isinstance(dtype, pl.Datetime):
        return (cells.dt.convert_time_zone(form.time_zone) if dtype.time_zone and form.time_zone else cells).dt.date()
    if dtype in (pl.Date, pl.Boolean):
        return cells
    times = _utc_times(cells) if form.time_zone else None
    if form.time_zone and times is not None:
        cells = times.dt.convert_time_zone(form.time_zone).dt.date().cast(pl.String).fill_null(cells)
    text = pl.first().cast(pl.String).str.strip_chars()
    present = pl.when(~text.is_in([*_MISSING, *form.missing])).then(text)
    return cells.alias("cells").to_frame().select(present).to_series().alias(cells.name)


def require_known_days(cells: pl.Series, form: Format, source: str, setting: str) -> None:
    """Midnight in Paris is kept as 23:00 UTC on the day before, and nothing in the file says that it was Paris."""
    in_utc = None if form.time_zone else _utc_times(cells)
    if in_utc is None:
        return
    times = in_utc.drop_nulls().dt
    is_midnight = (times.hour() >= _EASTERN_MIDNIGHTS) & (times.minute() % 30 == 0) & (times.second() == 0)
    if is_midnight.sum() > 0.9 * len(is_midnight):
        example = in_utc.drop_nulls().filter(is_midnight)[0]
        raise DataError(
            f"{source}: column {cells.name!r} holds times such as {example:%Y-%m-%d %H:%M} UTC, which may be the next "
            f"day's midnight elsewhere. Set {setting}{'time-zone' if setting == '--' else 'time_zone'} to where the "
            "book is written, such as Europe/Paris, or to UTC."
        )
