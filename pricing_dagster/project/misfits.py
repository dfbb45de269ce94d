"""Judgements in one section of review.yaml that do not fit the features in another."""

import math
from collections.abc import Iterator

from pricing_dagster.core.errors import suggestion
from pricing_dagster.stages.features.settings import Features
from pricing_dagster.stages.features.spec import SPECIAL_LABELS
from pricing_dagster.stages.models.settings import FactorJudgement, Models
from pricing_dagster.stages.rates.settings import Rates


def misfits(features: Features, models: Models, rates: Rates) -> Iterator[str]:
    """A complaint about each."""
    known = [*features.names, *models.controls]
    named = {
        "models.factors": ([factor.feature for factor in models.factors], known),
        "models.interactions": ([name for pair in models.interactions for name in pair.features], known),
        "rates.tables": ([name for table in rates.tables for name in table.feature], features.names),
    }
    for setting, (names, allowed) in named.items():
        for name in (name for name in names if name not in allowed):
            yield f"{setting} names {name!r}, which is not a feature. {suggestion(name, allowed).rstrip('.?')}"
    for name in (name for name in models.candidates if name in features.names):
        yield f"models.candidates names {name!r}, which is a feature already; remove it"
    for factor in models.factors:
        yield from (f"models.factors: {complaint}" for complaint in _of_factor(factor, features))
    ordered = {factor.feature for factor in models.factors if factor.order}
    for name in features.monotone.keys() - {*features.numeric, *(ordered & set(features.categorical))}:
        yield (
            f"features.monotone names {name!r}, which is not under numeric; for levels to have a direction, give "
            "their order under models.factors"
        )
    for pair in (pair for pair in models.interactions if pair.use):
        for name in features.monotone.keys() & pair.features:
            yield f"models.interactions: an interaction could undo the direction of {name}; remove one of the two"
        if rates.renewal_rule and rates.renewal_rule.feature in pair.features:
            yield "models.interactions: a two-way table could undo rates.renewal_rule; remove one of the two"
    given = {factor.feature for factor in models.for_tables.factors if factor.fixed or factor.control}
    for name in given & {name for table in rates.tables for name in table.feature}:
        yield f"rates.tables: {name} is fixed or a control under models.factors, which sets its table; remove one"


def _of_factor(factor: FactorJudgement, features: Features) -> Iterator[str]:
    name = factor.feature
    if name not in features.names and (factor.bands or factor.groups or factor.order):
        yield f"to band, group or order the control {name}, list it under features"
    if name in features.categorical and factor.bands:
        yield f"{name} has levels, which take groups and not bands"
    if name in features.numeric and (factor.groups or factor.order):
        yield f"{name} is a number, which takes bands and not groups or an order"
    if factor.fixed and name in features.monotone:
        yield f"{name} is fixed, so it needs no direction; remove it from features.monotone"
    listed = [level for level in factor.levels if level not in SPECIAL_LABELS]
    if len(listed) < len(factor.levels) and not factor.fixed:
        yield f"an empty or unseen {name} cannot be grouped or ordered; give it a level in a transform"
    if factor.fixed and name in features.numeric and not (listed and all(map(_is_number, listed))):
        yield f"{name} is a number, so each key of its scale must be the number that a step begins at"


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
