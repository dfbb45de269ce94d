"""Judgements on the models, beside the additive models that the data alone gave."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pricing_dagster.core import words
from pricing_dagster.core.arrays import Floats, total_by, weighted_quantile
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.audit.judgements import Judgement
from pricing_dagster.stages.features.spec import SPECIAL_LABELS, Feature
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.governance.performance import measure
from pricing_dagster.stages.losses.peril import TARGETS
from pricing_dagster.stages.models.explain import sample_by_exposure
from pricing_dagster.stages.models.pricing import PricingModels
from pricing_dagster.stages.models.settings import FactorJudgement, InteractionJudgement, Models
from pricing_dagster.stages.models.treatment import scale_by_code
from pricing_dagster.stages.rates.declared import declared_factor
from pricing_dagster.stages.rates.layouts import former_bands
from pricing_dagster.stages.tables import Tables

_MOST_LEVELS_LISTED = 25
_ENDS = np.array([0.005, 0.995])  # of exposure
_FIT = {"poisson_deviance": "Poisson deviance", "gamma_deviance": "gamma deviance", "capped_gini": "Gini"}


def on_models(table: Tables, settings: Models) -> Iterator[Judgement]:
    for factor in settings.factors:
        yield from _on_factor(table, factor)
    for pair in settings.interactions:
        yield _on_interaction(table, pair)
    if settings.towards_current_tariff:
        shrunk = "towards today's relativities"
        yield Judgement("models", "Shrinking", "towards a flat rate", shrunk, settings.towards_current_tariff)
    if settings.factors or settings.interactions or settings.towards_current_tariff:
        yield from _cost_in_accuracy(table)


def _scope(judgement: FactorJudgement | InteractionJudgement) -> str:
    named = " ".join(filter(None, (judgement.peril, judgement.target)))
    return f" ({named})" if named else ""


def _relativities(table: Tables, models: PricingModels, factor: FactorJudgement, index: int) -> Floats:
    """By code: the feature's main effects in the models that the judgement is on, with perils weighted by cost."""
    release = table.release
    prices = models.price(release.codes[:, sample_by_exposure(release.exposure)], glm=True)
    total = np.zeros(models.spec.features[index].size)
    for peril, cost in zip(models.perils, (prices.frequencies * prices.severities).sum(axis=1), strict=True):
        both = zip(TARGETS, (models.frequency[peril], models.severity[peril]), strict=True)
        effects = [model.additive.effects[index] for target, model in both if factor.applies_to(peril, target)]
        if effects:
            total += (cost + 1e-9) * np.exp(sum(effects))
    return total


def _on_factor(table: Tables, factor: FactorJudgement) -> Iterator[Judgement]:
    release = table.release
    spec = release.models.spec
    subject = f"{factor.feature}{_scope(factor)}"

    def row(about: str, estimate: str | None, selected: str, *, applies: bool = True) -> Judgement:
        return Judgement("models.factors", about, estimate, selected, factor.reason, applies)

    if factor.feature not in spec.names:
        yield row(subject, "not in the models", _treatment(factor))
        return
    index = spec.names.index(factor.feature)
    feature = spec.features[index]
    exposure = total_by(release.codes[index], release.exposure, feature.size)
    estimated = _relativities(table, table.estimates("release"), factor, index)
    for level in (level for level in factor.levels if not exposure @ _codes_of(feature, factor, level)):
        yield row(f"{subject}: {level}", None, "No term in the book has it.", applies=False)
    if factor.fixed and len(factor.fixed) <= _MOST_LEVELS_LISTED:
        estimated *= (exposure @ scale_by_code(feature, factor.fixed)) / (exposure @ estimated)
        for level in factor.fixed:
            weight = exposure * _codes_of(feature, factor, level)
            if weight.any():
                estimate = words.decimal(float(np.average(estimated, weights=weight)), 2)
                yield row(f"{subject}: {level}", estimate, f"fixed at {factor.fixed[level]:g}")
        return
    used = _relativities(table, release.models, factor, index)
    outcome = "" if factor.control or not factor.use else f", giving {_span(used, exposure)}"
    if factor.is_for_whole_price and _is_parted_in_the_tables(table, feature, factor):
        outcome += "; its table also keeps today's bands, so that moves and bounds hold from what was charged"
    yield row(subject, _span(estimated, exposure), f"{_treatment(factor)}{outcome}")


def _is_parted_in_the_tables(table: Tables, feature: Feature, factor: FactorJudgement) -> bool:
    declared = declared_factor(feature, Models(factors=[factor]))
    tabled = {each.feature: each for each in Tariff.from_frame(table("proposed_tables"), "technical").factors}
    if declared is None or feature.name not in tabled:
        return False
    former = former_bands(declared, tabled[feature.name])
    return bool(np.bincount(former)[: declared.ordinary].max() > 1)


def _codes_of(feature: Feature, factor: FactorJudgement, level: str) -> Floats:
    """1 for each code that a named level, or a step of a scale, stands for."""
    if not feature.is_numeric or level in SPECIAL_LABELS:
        return np.array([level_key(label) == level_key(level) for label in feature.labels], dtype=float)
    starts = sorted(float(start) for start in factor.levels if start not in SPECIAL_LABELS)
    step = np.searchsorted(starts[1:], feature.points, side="right")
    return np.asarray(np.r_[0.0, step == starts.index(float(level))])


def _span(relativities: Floats, exposure: Floats) -> str:
    low, high = weighted_quantile(relativities, exposure, _ENDS) / np.average(relativities, weights=exposure)
    return "no effect" if np.isclose(low, high) else f"relativities of {low:.2f} to {high:.2f}"


def _treatment(factor: FactorJudgement) -> str:
    smoothing = factor.smoothing or 0
    said = {
        "use": "left out",
        "fixed": "a fixed scale",
        "control": "fitted and not charged for",
        "bands": f"bands from {', '.join(f'{cut:g}' for cut in factor.bands or ())}",
        "groups": f"the groups {words.listed(list(factor.groups or ()))}",
        "order": f"in the order {words.listed(factor.order or [])}",
        "smoothing": f"smoothed {'more' if smoothing >= 0 else 'less'} by {abs(smoothing):g}",
    }
    return "; ".join(said[name] for name in factor.treatments)


def _on_interaction(table: Tables, pair: InteractionJudgement) -> Judgement:
    def has_it(models: PricingModels) -> bool:
        by_target = zip(TARGETS, (models.frequency, models.severity), strict=True)
        own = (model for target, by in by_target for peril, model in by.items() if pair.applies_to(peril, target))
        found = ({models.spec.names[i] for i in each.features} for model in own for each in model.additive.interactions)
        return set(pair.features) in found

    estimate = "found" if has_it(table.estimates("release")) else "not found"
    subject = f"{' x '.join(pair.features)}{_scope(pair)}"
    if pair.use and not has_it(table.release.models) and set(pair.features) <= set(table.release.models.spec.names):
        why = "One of the two is a control, is not fitted, or never varies."
        return Judgement("models.interactions", subject, estimate, why, pair.reason, applies=False)
    return Judgement("models.interactions", subject, estimate, "fitted" if pair.use else "forbidden", pair.reason)


def _cost_in_accuracy(table: Tables) -> Iterator[Judgement]:
    """The additive models with and without the judgements, on the last fold before the holdout."""
    folds = table.folds("tuning") | table.folds("calibration")
    if not folds:
        return
    name = list(folds)[-1]
    judged = replace(folds[name], glm=True)
    estimated = replace(judged, models=table.estimates(name), glm=False)
    for metric, label in _FIT.items():
        was, now = measure(estimated, metric), measure(judged, metric)
        if was is not None and now is not None:
            subject = f"{label[0].upper()}{label[1:]} before the holdout, without and with these judgements"
            yield Judgement("models", subject, words.figures(was, 5), words.figures(now, 5), None)
