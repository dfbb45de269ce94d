"""The tariff under `rates.current_tariff`: one that we exported, or a team's own, with all its mistakes at once."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import raise_all, suggestion
from pricing_dagster.core.levels import level_key
from pricing_dagster.core.words import listed
from pricing_dagster.stages.features.tariff.exchange import is_exported, read_tariff, tariff_rows
from pricing_dagster.stages.features.tariff.own_bands import Banded, level_bands, range_bands, repeats, special_band
from pricing_dagster.stages.features.tariff.own_lines import HEADINGS, Line, lines_of
from pricing_dagster.stages.features.tariff.own_sheets import read_sheets
from pricing_dagster.stages.features.tariff.spans import number_in
from pricing_dagster.stages.features.tariff.tables import UNSEEN, Factor, Pair, Tariff


def read_supplied(folder: Path, source: str | None, features: Columns) -> pl.DataFrame:
    """`supplied_tariff`. The book's `features` say which tables hold numbers, and what each must price."""
    if source is None or Path(source).suffix == ".json":
        return read_tariff(folder, source)
    sheets, mistakes = read_sheets(folder, source, [*HEADINGS, *features.columns, "kind"])
    if any(is_exported(sheet.cells) for sheet in sheets):
        return read_tariff(folder, source)
    lines = []
    for sheet in sheets:
        try:
            lines += lines_of(sheet, features.columns)
        except ValueError as error:
            mistakes.append(f"{sheet.place}: {error}.")
    tariff, in_lines = _tariff(lines, features)
    mistakes += in_lines
    if mistakes:
        raise_all([f"rates.current_tariff ({source}) has mistakes. Rows count from 1 below the headings.", *mistakes])
    return tariff_rows(tariff)


def _tariff(lines: list[Line], features: Columns) -> tuple[Tariff, list[str]]:
    """The tariff, which is not to be used if there are mistakes."""
    tables: dict[tuple[str, ...], list[Line]] = defaultdict(list)
    for line in lines:
        tables[line.features].append(line)
    base, mistakes = _base_rate(tables.pop((), []))
    one_way: dict[str, Banded] = {}
    for (name, *second), rows in tables.items():
        mistakes += _bad_relativities(rows)
        if name not in features.columns:
            mistakes.append(
                f"{rows[0].place}: {name!r} is not a feature. Name it as review.yaml does, or list it there under "
                f"features. {suggestion(name, features.columns)}"
            )
        elif not second:
            bands = range_bands if features.schema[name].is_numeric() else level_bands
            one_way[name] = bands(rows, features[name])
            mistakes += one_way[name].mistakes
    factors = tuple(banded.factor for banded in one_way.values())
    relativities = [
        _relativities([banded.lines.get(band) for band in banded.factor.bands]) for banded in one_way.values()
    ]
    pairs = []
    for rows in (rows for names, rows in tables.items() if len(names) == 2):
        absent = [name for name in rows[0].features if name not in one_way]
        if absent:
            mistakes.append(f"{rows[0].sheet}: {absent[0]} has no table of its own. Add one, to give its bands.")
        elif not any(one_way[name].mistakes for name in rows[0].features):
            pair, cell_lines, in_pair = _two_way(rows, factors, features)
            pairs.append(pair)
            relativities.append(_relativities(cell_lines))
            mistakes += in_pair
    return Tariff(factors, tuple(pairs), base, tuple(relativities)), mistakes


def _base_rate(lines: list[Line]) -> tuple[float, list[str]]:
    if not lines:
        return math.nan, ["There is no base rate. Add a sheet, a file or, in a long table, a factor named base rate."]
    first, *others = lines
    mistakes = [f"{line.place}: a base rate is also in {first.place}. Keep one." for line in others]
    if first.figure is None:
        return math.nan, [*mistakes, f"{first.place}: the base rate is empty. Give one."]
    try:
        base = number_in(first.figure, first.decimal)
    except ValueError as error:
        return math.nan, [*mistakes, f"{first.place}: the base rate {error}."]
    if not 0 < base < math.inf:
        mistakes.append(f"{first.place}: the base rate is {first.figure}. It must be above 0.")
    return base, mistakes


def _bad_relativities(lines: list[Line]) -> Iterator[str]:
    for line in lines:
        if line.figure is None:
            yield f"{line.place}: it has no relativity. Give one, or remove the row."
        elif line.relativity is None:
            yield f"{line.place}: {line.figure!r} is not a relativity. Write the number to multiply by, such as 1.1."
        elif line.relativity <= 0:
            yield f"{line.place}: the relativity is {line.figure}. It must be above 0."


def _relativities(lines: list[Line | None]) -> Floats:
    """A cell has no line only if no term of the book is in it."""
    return np.array([1.0 if line is None else line.relativity for line in lines], dtype=float)


def _two_way(
    lines: list[Line], factors: tuple[Factor, ...], features: Columns
) -> tuple[Pair, list[Line | None], list[str]]:
    """A two-way table, the line of each of its cells, and its mistakes. Pairs that it does not list share a cell."""
    numbers = [[factor.feature for factor in factors].index(name) for name in lines[0].features]
    first, second = (factors[number] for number in numbers)
    band_numbers = [{level_key(band): at for at, band in enumerate(factor.bands)} for factor in (first, second)]
    mistakes = list(repeats([(" with ".join(label or "" for label in line.labels), line) for line in lines]))
    rest = None
    line_number = np.full((len(first.bands), len(second.bands)), len(lines))
    for number, line in enumerate(lines):
        sides = zip(line.labels, band_numbers, strict=True)
        keys = [level_key(special_band(label, bands) or label) for label, bands in sides]
        if keys == [UNSEEN, UNSEEN]:
            rest = line
            continue
        at = [bands.get(key) for key, bands in zip(keys, band_numbers, strict=True)]
        for factor, label, band in zip((first, second), line.labels, at, strict=True):
            if band is None:
                mistakes.append(
                    f"{line.place}: {label or ''!r} is not a band of {factor.feature}. "
                    f"{suggestion(label or '', factor.bands)}"
                )
        if None not in at:
            line_number[at[0], at[1]] = number
    is_held = np.zeros(line_number.shape, dtype=bool)
    is_held[first.band_of(features[first.feature]), second.band_of(features[second.feature])] = True
    unpriced = [
        f"{first.bands[a]} with {second.bands[b]}" for a, b in np.argwhere(is_held & (line_number == len(lines)))
    ]
    if unpriced and rest is None:
        mistakes.append(
            f"{lines[0].sheet}: no row prices {listed(unpriced)}, which the book holds. Add a row for each, or one "
            f"with {UNSEEN} in both columns for all other pairs."
        )
    used, cell = np.unique(line_number, return_inverse=True)
    line_or_rest = [*lines, rest]
    return Pair(numbers[0], numbers[1], cell.reshape(line_number.shape)), [line_or_rest[at] for at in used], mistakes
