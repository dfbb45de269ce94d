"""The ways in which numbers, dates and ids are spelled, each as a reading of a column of text."""

from datetime import date

import polars as pl

from pricing_dagster.core.levels import THOUSANDS

_CURRENCY = r"^(?:[€$£¥]|EUR|USD|GBP|CHF)|(?:[€$£¥]|EUR|USD|GBP|CHF)$"
_NUMBER = {
    ".": r"^[+-]?(\d+|[1-9]\d{0,2}(,\d{2,3})*,\d{3})?(\.\d*)?([eE][+-]?\d+)?$",
    ",": r"^[+-]?(\d+|[1-9]\d{0,2}(\.\d{3})+)?(,\d*)?([eE][+-]?\d+)?$",
}
_TIME_OF_DAY = r"[T ]\s*\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([AaPp][Mm])?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)?$"
_EXCEL_DAY_ZERO = date(1899, 12, 30)
DAY_FIRST = "%d/%m/%Y"
MONTH_FIRST = "%m/%d/%Y"
# A pattern, and the shape a cell must have for it: strftime alone would take 24 for the year 24.
_DATES = {
    "%Y/%m/%d": r"^\d{4}/\d\d?/\d\d?$",
    DAY_FIRST: r"^\d\d?/\d\d?/\d{4}$",
    MONTH_FIRST: r"^\d\d?/\d\d?/\d{4}$",
    "%d/%B/%Y": r"^\d\d?/\p{L}+/\d{4}$",
    "%B/%d/%Y": r"^\p{L}+/\d\d?/\d{4}$",
    "%d%B%Y": r"^\d\d\p{L}{3}\d{4}$",
}
SHORT_YEAR = r"^\d\d?[-/. ](\d\d?|\p{L}{3})[-/. ]\d\d$"


def read_numbers(text: pl.Series, decimal: str) -> pl.Series:
    """Numbers with this decimal mark, and null for cells that are not."""
    cell = pl.first().str.replace_all(r"[\s'\u2019]", "").str.replace("\u2212", "-", literal=True)
    cell = cell.str.replace(r"^\((.*)\)$", "-$1").str.replace(r"^([^-]+)-$", "-$1")
    bare = text.to_frame().select(
        digits=cell.str.strip_prefix("-").str.replace(_CURRENCY, "").str.strip_suffix("%"),
        scale=pl.when(cell.str.starts_with("-")).then(-1.0).otherwise(1.0)
        / pl.when(cell.str.ends_with("%")).then(100).otherwise(1),
    )
    digits = pl.col("digits")
    plain = digits.str.replace_all("," if decimal == "." else ".", "", literal=True).str.replace(",", ".", literal=True)
    number = pl.when(digits.str.contains(_NUMBER[decimal])).then(plain.cast(pl.Float64, strict=False) * pl.col("scale"))
    return bare.select(number.alias(text.name)).to_series()


def read_dates(text: pl.Series, pattern: str | None) -> dict[str, pl.Series]:
    """Each way of reading the cells as dates. A cell that can be read in only one way is read so in all."""
    cell = pl.first().str.replace(_TIME_OF_DAY, "").str.replace_all(r"[-/., ]+", "/")
    shaped = {
        form: pl.when(cell.str.contains(shape)).then(cell.str.to_date(form, strict=False))
        for form, shape in _DATES.items()
    }
    plain = [reading for form, reading in shaped.items() if form not in (DAY_FIRST, MONTH_FIRST)]
    if pattern:
        own = (c.str.to_date(pattern, strict=False) for c in (pl.first(), pl.first().str.replace(_TIME_OF_DAY, "")))
        order = [shaped[DAY_FIRST if pattern.startswith("%d") else MONTH_FIRST]] if pattern[:2] in ("%d", "%m") else []
        readings = {pattern: pl.coalesce(*(pl.when(day.dt.year() >= 1000).then(day) for day in own), *order, *plain)}
    else:
        readings = {form: pl.coalesce(shaped[form], *plain) for form in (DAY_FIRST, MONTH_FIRST)}
    return text.to_frame().select(**readings).to_dict()


def dates_from_numbers(numbers: pl.Series) -> pl.Series:
    """Excel's day counts from 1908 to 2118, and 20240131. A smaller number is more likely a year."""
    whole = pl.first().cast(pl.Float64).floor().cast(pl.Int64, strict=False)
    serial = pl.when(whole.is_between(3_000, 80_000)).then(whole)
    compact = pl.when(whole.is_between(19_000_101, 99_991_231)).then(
        whole.cast(pl.String).str.to_date("%Y%m%d", strict=False)
    )
    day = pl.coalesce(pl.lit(_EXCEL_DAY_ZERO) + pl.duration(days=serial), compact)
    return numbers.to_frame().select(day.alias(numbers.name)).to_series()


def id_text(cells: pl.Series) -> pl.Series:
    """An id as text, so that 12, 12.0 and 1.2E+01 agree. Leading zeros and letter case are kept."""
    text = cells.cast(pl.String)
    if not (cells.dtype.is_float() or cells.dtype == pl.String) or not text.str.contains_any([".", ",", "="]).any():
        return text
    cell = pl.first().str.replace(r'^="(.*)"$', "$1")
    has_decimals = cell.str.contains(r"^\d{4,}[.,]000$").any()
    cell = (
        pl.when(cell.str.contains(THOUSANDS) & ~has_decimals)
        .then(cell)
        .otherwise(cell.str.replace(r"^(\d+)[.,]0+$", "$1"))
    )
    expanded = cell.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
    scientific = cell.str.contains(r"^\d[.,]\d+[eE]\+\d+$")
    return (
        text.to_frame()
        .select(pl.when(scientific).then(expanded.cast(pl.String)).otherwise(cell))
        .to_series()
        .alias(cells.name)
    )
