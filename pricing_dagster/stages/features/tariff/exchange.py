"""Rating tables as files: what a rating engine loads, and what next quarter reads as the current tariff."""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.errors import DataError
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.features.tariff.tables import LAYOUT, MISSING, UNSEEN, Factor, Pair, Tariff
from pricing_dagster.stages.ingest.cells import read_table

_TEXT = [name for name, dtype in LAYOUT.items() if dtype == pl.String]
_COLUMNS = {name: dtype for name, dtype in LAYOUT.items() if name != "cell"} | {"relativity": pl.Float64}
_KINDS = {"base", "range", "level", "missing", "unseen", "pair"}
RELEASED = ("approved", "superseded")
UNRELEASED = ("draft", "failed", "withdrawn")
c = pl.col


def export_files(tables: pl.DataFrame, about: Mapping[str, Any]) -> dict[str, bytes]:
    """A CSV file for each table, and all of them in one JSON file, by file name.

    Each row of a CSV file gives the review and its status. Tables that were never released, or were withdrawn, say so
    in their names too, so that a loader which knows the released names cannot pick them up.
    """
    mark = "" if about["status"] in RELEASED else f".{about['status'].upper()}"
    parts = tables.drop("cell").partition_by("table", maintain_order=True)
    listed = [{"name": part["table"][0], "rows": part.drop("table").to_dicts()} for part in parts]
    files = {"tariff.json": json.dumps({**about, "tables": listed}, indent=1, ensure_ascii=False).encode()}
    for number, part in enumerate(parts):
        # A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first.
        safe = part.with_columns(c(_TEXT).str.replace(r"^([=+\-@'])", "'$1"))
        name = re.sub(r"[^A-Za-z0-9]+", "_", part["table"][0]).strip("_")[:80]
        safe = safe.with_columns(review_id=pl.lit(about["review_id"]), status=pl.lit(about["status"]))
        files[f"{number:02}_{name}{mark}.csv"] = safe.write_csv().encode("utf-8-sig")
    return files


def other_names(file: str) -> list[str]:
    """What an exported CSV file is called while its review has any other status."""
    stem = file.partition(".")[0]
    names = [f"{stem}.csv", *(f"{stem}.{status.upper()}.csv" for status in UNRELEASED)]
    return [name for name in names if name != file]


def read_tariff(folder: Path, source: str | None) -> pl.DataFrame:
    """An exported tariff in the layout of `rating_tables`, or no rows if there is none."""
    if source is None:
        return pl.DataFrame(schema=LAYOUT | {"relativity": pl.Float64})
    path = folder / source
    try:
        if path.suffix == ".json":
            tables = json.loads(path.read_bytes())["tables"]
            rows = pl.DataFrame(
                [{"table": table["name"], **row} for table in tables for row in table["rows"]], schema=_COLUMNS
            )
        else:
            optional = {name: "text" if dtype == pl.String else "number" for name, dtype in _COLUMNS.items()}
            rows = read_table(
                folder,
                f"{source}/*.csv" if path.is_dir() else source,
                {"kind": "text", "relativity": "number"},
                optional,
            )
            rows = rows.with_columns(c(_TEXT).str.strip_prefix("'"))
        tariff = _tariff(rows)
    except (OSError, ValueError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"rates.current_tariff ({source}) is not a tariff: {error}. Lay it out as an exported rating_tables "
            "folder is."
        ) from None
    return tariff_rows(tariff)


def is_exported(rows: pl.DataFrame) -> bool:
    """Whether a file's rows say what kind each is, as ours do."""
    return "kind" in rows.columns and not _KINDS.isdisjoint(rows["kind"])


def tariff_rows(tariff: Tariff) -> pl.DataFrame:
    """A tariff as `supplied_tariff` holds it."""
    layout = tariff.layout()
    return layout.with_columns(relativity=tariff.column(layout))


def _tariff(rows: pl.DataFrame) -> Tariff:
    base = rows.filter(kind="base")["relativity"]
    if len(base) != 1 or not (rows["relativity"] > 0).fill_null(False).all():
        raise ValueError("it needs one row of kind base, and every relativity above 0")
    unknown = set(rows["kind"]) - _KINDS
    if unknown:
        raise ValueError(f"{unknown.pop()!r} is not a kind of row")
    one_way = [
        _factor(part)
        for part in rows.filter(~c("kind").is_in(["base", "pair"])).partition_by("feature", maintain_order=True)
    ]
    factors = tuple(factor for factor, _ in one_way)
    two_way = [
        _pair(part, factors)
        for part in rows.filter(kind="pair").partition_by("feature", "other_feature", maintain_order=True)
    ]
    return Tariff(
        factors,
        tuple(pair for pair, _ in two_way),
        base[0],
        tuple(np.array(values) for _, values in (*one_way, *two_way)),
    )


def _factor(rows: pl.DataFrame) -> tuple[Factor, list[float]]:
    """One feature's bands, and their relativities in the same order."""
    name = rows["feature"][0]
    ranges = rows.filter(kind="range").sort("lower")
    levels = rows.filter(kind="level")
    special = [
        rows.filter(kind=kind)["relativity"].to_list()
        for kind in (("missing",) if ranges.height else ("missing", "unseen"))
    ]
    if any(len(found) != 1 for found in special) or rows.height != (ranges.height or levels.height) + len(special):
        raise ValueError(f"{name} needs ranges and one missing row, or levels and one missing and one unseen row")
    ordinary = (ranges if ranges.height else levels).with_columns(
        band=pl.coalesce("band", "level", "lower", pl.lit("lowest"))
    )
    bands = ordinary.select("band", "relativity").unique(maintain_order=True)
    if bands["band"].is_duplicated().any() or (ranges.height and bands.height < ranges.height):
        raise ValueError(f"in {name}, a band has two relativities or two ranges")
    names = bands["band"].to_list()
    relativities = bands["relativity"].to_list() + [found[0] for found in special]
    if not ranges.height:
        if len(set(map(level_key, levels["level"])) - {None}) < levels.height:
            raise ValueError(f"in {name}, a level is empty or listed twice")
        listed = {level: names.index(band) for level, band in ordinary.select("level", "band").rows()}
        return Factor(name, (*names, MISSING, UNSEEN), levels=listed), relativities
    lower, upper = ranges["lower"].to_list(), ranges["upper"].to_list()
    if (
        lower[0] is not None
        or upper[-1] is not None
        or lower[1:] != upper[:-1]
        or any(a >= b for a, b in pairwise(lower[1:]))
    ):
        raise ValueError(
            f"the ranges of {name} must meet end to end, with no lower on the first and no upper on the last"
        )
    return Factor(name, (*names, MISSING), tuple(lower[1:])), relativities


def _pair(rows: pl.DataFrame, factors: tuple[Factor, ...]) -> tuple[Pair, list[float]]:
    """A two-way table. A pair of bands that it does not list has a relativity of 1."""
    features = [factor.feature for factor in factors]
    first, second = features.index(rows["feature"][0]), features.index(rows["other_feature"][0])
    grid = np.ones((len(factors[first].bands), len(factors[second].bands)))
    for band, other, relativity in rows.select("band", "other_band", "relativity").rows():
        grid[factors[first].bands.index(band), factors[second].bands.index(other)] = relativity
    values, cell = np.unique(grid, return_inverse=True)
    return Pair(first, second, cell.reshape(grid.shape)), values.tolist()
