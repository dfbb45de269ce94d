"""What judgements on the models' whole price ask of the rating tables."""

import numpy as np

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.features.spec import SPECIAL_LABELS, Feature
from pricing_dagster.stages.features.tariff.tables import MISSING, UNSEEN, Factor, Tariff
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.rates.banding import natural_order, range_names
from pricing_dagster.stages.rates.layouts import former_bands, own_bands


def declared_factor(feature: Feature, judgements: Models) -> Factor | None:
    """The bands that an actuary has set. Of groups, only their own levels are listed."""
    spelling = {level_key(level): level for level in feature.levels}
    for factor in (factor for factor in judgements.factors if factor.feature == feature.name):
        if factor.fixed and feature.is_numeric:
            return _scale(feature.name, factor.fixed, is_numeric=True)[0]
        if factor.fixed:
            return own_bands(feature.name, sorted(feature.levels, key=natural_order))
        if factor.order:
            return own_bands(feature.name, list(feature.levels))
        if factor.bands:
            return Factor(feature.name, (*range_names(factor.bands), MISSING), tuple(factor.bands))
        if factor.groups:
            named = {level_key(name): band for band, name in enumerate(factor.groups)}
            listed = {level_key(level): band for band, group in enumerate(factor.groups.values()) for level in group}
            levels = {spelling[key]: band for key, band in (named | listed).items() if key in spelling}
            return Factor(feature.name, (*factor.groups, MISSING, UNSEEN), levels=levels)
    return None


def _scale(name: str, fixed: dict[str, float], *, is_numeric: bool) -> tuple[Factor, Floats]:
    """A fixed scale as a table."""
    special = [fixed.get(label, 1.0) for label in SPECIAL_LABELS]
    listed = {level: relativity for level, relativity in fixed.items() if level not in SPECIAL_LABELS}
    if not is_numeric:
        return own_bands(name, list(listed)), np.array([*listed.values(), *special])
    starts = sorted(listed, key=float)
    cuts = tuple(map(float, starts[1:]))
    return Factor(name, (*range_names(cuts), MISSING), cuts), np.array([*map(listed.get, starts), special[0]])


def held_tables(layout: Tariff, judgements: Models) -> dict[int, Floats]:
    """By a table's number, the relativities that are given and not fitted.

    A control is not charged for. Nor is a forbidden interaction, or one that would undo a fixed scale.
    """
    fixed = {factor.feature: factor.fixed for factor in judgements.factors if factor.fixed}
    given = {*fixed, *judgements.controls}
    forbidden = [set(pair.features) for pair in judgements.interactions if not pair.use]
    held = {}
    for number, factor in enumerate(layout.factors):
        if factor.feature in fixed:
            scale, relativities = _scale(factor.feature, fixed[factor.feature], is_numeric=factor.levels is None)
            held[number] = relativities[former_bands(scale, factor)]
        elif factor.feature in given:
            held[number] = np.ones(len(factor.bands))
    for number, pair in enumerate(layout.pairs, len(layout.factors)):
        features = {layout.factors[pair.first].feature, layout.factors[pair.second].feature}
        if features & given or features in forbidden:
            held[number] = np.ones(layout.sizes[number])
    return held
