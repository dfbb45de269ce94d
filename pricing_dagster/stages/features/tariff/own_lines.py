"""What each row of a team's own tariff says, whatever its columns are called and however its tables are laid out."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from pricing_dagster.stages.features.tariff.own_sheets import Sheet
from pricing_dagster.stages.ingest.settings import header_key
from pricing_dagster.stages.ingest.spellings import read_numbers

# The headings that each kind of column may have. Of several, the first is taken.
_BASE = ("base_rate", "base_premium", "base")
_FACTOR = ("feature", "variable", "rating_factor", "table", "factor")
_FIGURE = ("relativity", "relativities", "multiplier", "factor", *_BASE, "rate", "premium", "amount", "value")
_BAND = ("band", "group", "label")
_LEVEL = ("level", "value", "category", *_BAND)
_ENDS = {
    **dict.fromkeys(("from", "lower", "min", "minimum"), "from"),
    **dict.fromkeys(("above", "over"), "above"),
    **dict.fromkeys(("to", "upper", "max", "maximum"), "to"),
    **dict.fromkeys(("below", "under"), "below"),
}
_BESIDE_AN_END = {"bound", "limit", "value"}
HEADINGS = (*_FACTOR, *_FIGURE, *_LEVEL, *_ENDS)


@dataclass(frozen=True)
class Line:
    """One row. It has no `features` if it gives the base rate, and two, each with its label, in a two-way table.

    `band` is a name given beside the label, and `decimal` is the mark that its sheet uses, if that is known.
    """

    sheet: str
    row: int
    features: tuple[str, ...]
    labels: tuple[str | None, ...]
    band: str | None
    ends: Mapping[str, str]
    figure: str | None
    relativity: float | None
    decimal: str | None

    @property
    def place(self) -> str:
        return f"{self.sheet}, row {self.row}"


def lines_of(sheet: Sheet, features: Collection[str]) -> list[Line]:
    """A sheet's rows. It raises ValueError if its columns are not those of any table."""
    cells = sheet.cells
    title = _named(re.sub(r"^\d+[\W_]+(?=\w)", "", sheet.title), features)
    if title in _BASE and cells.shape == (0, 2):  # the rate stands beside its label, and was taken for a heading
        cells = pl.DataFrame({"base_rate": cells.columns[1:]})
    elif cells.is_empty():
        raise ValueError("it has no rows below its headings. Fill it in, or remove it")
    factor = _column(cells.columns, _FACTOR)
    if factor and read_numbers(cells[factor], ".").fill_null(read_numbers(cells[factor], ",")).count():
        factor = None  # a column of numbers called factor holds relativities
    figure = _column([name for name in cells.columns if name != factor], _FIGURE)
    if figure is None:
        raise ValueError(
            "it has no column named relativity. Give a row to each level, or to each pair of levels. If it is no "
            "part of the tariff, name it Notes"
        )
    others = [name for name in cells.columns if name not in (factor, figure)]
    named = [] if factor else [name for name in others if name in features and header_key(name) not in HEADINGS]
    labels: Sequence[str | None] = named or [_column(others, _LEVEL)]
    band = _column([name for name in others if name not in labels], _BAND)
    ends = _end_columns(others, [*features, title])
    is_base = title in _BASE and not named
    if len(named) > 2 or not (is_base or labels[0] or ends):
        raise ValueError("it needs a column named level, or columns named from and to, or one for each of two features")
    decimal = _decimal_mark(cells[figure], sheet.separator)

    def features_of(row: Mapping[str, str | None]) -> tuple[str, ...]:
        names = [_named(row[factor] or "", features)] if factor else named or [title]
        return () if names[0] in _BASE else tuple(names)

    return [
        Line(
            sheet=sheet.place,
            row=number,
            features=features_of(row),
            labels=tuple(row[name] if name else None for name in labels),
            band=row[band] if band else None,
            ends={end: row[name] for end, name in ends.items() if row[name] is not None},
            figure=row[figure],
            relativity=relativity,
            decimal=decimal,
        )
        for number, row, relativity in zip(
            sheet.rows or [1], cells.to_dicts(), _relativities(cells[figure]), strict=True
        )
    ]


def _named(name: str, features: Collection[str]) -> str:
    """The feature, or the word for the base rate, that a name means. Any other name stays as it is."""
    known = {header_key(each): each for each in (*_BASE, *features)}
    return known.get(header_key(name), known.get(header_key(name.replace("-", " ")), name))


def _column(columns: Iterable[str], headings: Iterable[str]) -> str | None:
    by_key = {header_key(name): name for name in columns}
    return next((by_key[heading] for heading in headings if heading in by_key), None)


def _end_columns(columns: Iterable[str], features: Collection[str]) -> dict[str, str]:
    """The column for each end of a band. `age from` is one, and `valid from` is not."""
    beside = _BESIDE_AN_END.union(*(header_key(feature).split("_") for feature in features))
    ends = {}
    for name in (name for name in columns if name not in features):
        words = header_key(name).split("_")
        for word in _ENDS.keys() & words:
            if set(words) - {word} <= beside:
                ends[_ENDS[word]] = name
    return ends


def _decimal_mark(figures: pl.Series, separator: str) -> str | None:
    """The mark that the figures show. Failing that, 1.234 in a workbook or between commas is a little over one."""
    point, comma = (read_numbers(figures, mark).count() for mark in ".,")
    if point != comma:
        return "." if point > comma else ","
    return "." if separator == "," and not figures.str.contains(",", literal=True).any() else None


def _relativities(figures: pl.Series) -> pl.Series:
    """No relativity is in the thousands, so 1,250 and 1.250 are both 1.25. 10% or +0.1 may be a loading, so is null."""
    least = pl.min_horizontal(pl.lit(read_numbers(figures, mark)) for mark in ".,")
    is_plain = ~pl.lit(figures).str.contains(r"^\+|%") & least.is_finite()
    return pl.select(pl.when(is_plain).then(least)).to_series()
