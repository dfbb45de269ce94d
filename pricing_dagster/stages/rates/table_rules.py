"""An actuary's judgements on the tables to load: selected relativities, frozen and bounded tables, and base levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.features.spec import FeatureSpec
from pricing_dagster.stages.features.tariff.tables import DECIMALS, Factor, Tariff
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.rates.declared import held_tables
from pricing_dagster.stages.rates.layouts import crossed, own_bands
from pricing_dagster.stages.rates.settings import Rates, TableJudgement

_TECHNICAL = ("technical", "technical_lower", "technical_upper")
c = pl.col


@dataclass(frozen=True)
class TableRule:
    """For each cell of a table, the least and most that its relativity may be, whatever `bound` allows a move to be."""

    least: Floats
    most: Floats
    bound: float
    setting: str | None = None


def table_number(tariff: Tariff, judgement: TableJudgement) -> int | None:
    for number, features in enumerate(tariff.table_features):
        if set(features) == set(judgement.feature):
            return number
    return None


def cell_of(factor: Factor, level: str) -> int | None:
    """The band with this name, or else the one that holds this level or number. None if there is neither."""
    names = [level_key(band) for band in factor.bands]
    if level_key(level) in names:
        return names.index(level_key(level))
    cells = pl.Series(factor.feature, [level])
    if factor.levels is None:
        cells = cells.cast(pl.Float64, strict=False)
    band = int(factor.band_of(cells)[0])
    return band if band < factor.ordinary else None


def with_named_levels_apart(tariff: Tariff, spec: FeatureSpec, named: dict[str, list[str]]) -> tuple[Factor, ...]:
    """The tariff's factors, with a band of its own for each level named, so that a selection moves no other level."""
    factors = {factor.feature: factor for factor in tariff.factors}
    for feature in (feature for feature in spec.features if feature.name in named and not feature.is_numeric):
        factor = factors.get(feature.name) or Factor(
            feature.name, own_bands(feature.name, ["other"]).bands, levels=dict.fromkeys(feature.levels, 0)
        )
        keys = set(map(level_key, named[feature.name])) - set(map(level_key, factor.bands))
        factors[feature.name] = crossed(
            factor, own_bands(feature.name, [v for v in feature.levels if level_key(v) in keys])
        )
    return tuple(factors.values())


def on_base_levels(tables: pl.DataFrame, judgements: Sequence[TableJudgement]) -> pl.DataFrame:
    """`rating_tables` with each base level at 1 in today's table and the technical one. Their base rates make it up."""
    layout = Tariff.from_frame(tables, "technical")
    for judgement in judgements:
        number = table_number(layout, judgement)
        if judgement.base_level is None or number is None:
            continue
        cell = cell_of(layout.factors[number], judgement.base_level)
        if cell is None:
            if judgement.select or judgement.least or judgement.most:
                raise SettingsError(
                    f"review.yaml: under rates.tables, the base level {judgement.base_level!r} is not a level of "
                    f"{judgement.name}, so the relativities given for it have no meaning. Name another."
                )
            continue
        is_own = (c("table") == layout.names[number]) & (c("kind") != "base")
        base = tables.filter(is_own, cell=cell).row(0, named=True)
        divisors = dict.fromkeys(_TECHNICAL, base["technical"]) | {"current": base["current"]}
        tables = tables.with_columns(
            pl.when(is_own)
            .then((c(name) / divisor).round(DECIMALS).clip(10.0**-DECIMALS))
            .when(c("kind") == "base")
            .then(c(name) * divisor)
            .otherwise(name)
            for name, divisor in divisors.items()
            if divisor is not None
        )
    return tables


def table_rules(technical: Tariff, current: Tariff | None, settings: Rates, models: Models) -> list[TableRule]:
    """A rule for each table. A two-way table could undo a frozen feature, so it is frozen with it."""
    rules = [TableRule(np.zeros(size), np.full(size, np.inf), settings.level_bound) for size in technical.sizes]
    for judgement in settings.tables:
        number = table_number(technical, judgement)
        if number is not None:
            rules[number] = _rule(judgement, technical, number, settings.level_bound)
    frozen = [set(judgement.feature) for judgement in settings.tables if judgement.frozen]
    for number, features in enumerate(technical.table_features):
        if current and any(each <= set(features) for each in frozen):
            today = current.relativities[number]
            rules[number] = TableRule(today, today, settings.level_bound, "rates.tables")
    for number, relativities in held_tables(technical, models).items():
        rules[number] = TableRule(relativities, relativities, settings.level_bound, "models")
    return rules


def _rule(judgement: TableJudgement, layout: Tariff, number: int, level_bound: float) -> TableRule:
    least = np.full(layout.sizes[number], judgement.least or 0.0)
    most = np.full(layout.sizes[number], judgement.most or np.inf)
    given = dict(judgement.select)
    if judgement.base_level is not None:
        given[judgement.base_level] = 1.0
    level_in: dict[int, str] = {}
    for level, relativity in given.items():
        cell = cell_of(layout.factors[number], level)
        if cell is None:
            continue
        if cell in level_in and given[level_in[cell]] != relativity:
            raise SettingsError(
                f"review.yaml: under rates.tables, {level_in[cell]} and {level} are both in the band "
                f"{layout.factors[number].bands[cell]!r} of {judgement.name}. Part them with bands under "
                "models.factors."
            )
        level_in[cell] = level
        least[cell] = most[cell] = relativity
    return TableRule(least, most, level_bound if judgement.bound is None else judgement.bound, "rates.tables")
