"""An actuary's judgements on one model.

The solver and the trees know nothing of scales, bands or groups. They are given rows whose codes are merged and whose
offsets are divided out, and what they fit is then written back in the review's own codes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, look_up, total_by
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.levels import level_key
from pricing_dagster.core.words import listed
from pricing_dagster.stages.features.spec import MISSING, SPECIAL_LABELS, Feature, Guidance
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.models.settings import FactorJudgement, Models


@dataclass(frozen=True)
class Treatment:
    """One feature as the fit sees it, and for each of the review's codes, the fit's code and a log offset.

    `direction` is one that the fit cannot keep, since it holds of the fit and the offset together.
    """

    feature: Feature
    code: Ints
    offset: Floats
    is_control: bool = False
    direction: int = 0

    @property
    def merges_codes(self) -> bool:
        return not np.array_equal(self.code, np.arange(len(self.code)))

    def with_offset(self, effect: Floats, offset: Floats, codes: Ints, weight: Floats) -> Floats:
        whole = effect + offset
        if self.direction:
            from scipy.optimize import isotonic_regression  # slow to import, and seldom needed

            ordinary = self.code != MISSING
            weights = total_by(codes, weight, len(whole))[ordinary] + 1e-9
            whole[ordinary] = isotonic_regression(whole[ordinary], weights=weights, increasing=self.direction > 0).x
        return np.asarray(whole)


@dataclass(frozen=True)
class Shape:
    """Every feature's treatment. Only the first `priced` are the review's features, and the rest are controls."""

    treatments: tuple[Treatment, ...]
    priced: int

    @classmethod
    def of(cls, features: Sequence[Feature], priced: int, judgements: Models, centre: Sequence[Floats] = ()) -> Shape:
        """`judgements` are one model's. `centre` has the log relativities that it is shrunk towards, in place of 0."""
        treatments = []
        for index, feature in enumerate(features):
            own = [factor for factor in judgements.factors if factor.feature == feature.name]
            start = centre[index] if index < len(centre) else np.zeros(feature.size)
            treatment = _treated(feature, own, start, is_priced=index < priced)
            guidance = _guidance(feature.name, own, judgements)
            if treatment.direction:
                guidance = replace(guidance, never_with=frozenset(each.name for each in features), is_for_trees=False)
            treatments.append(replace(treatment, feature=replace(treatment.feature, guidance=guidance)))
        return cls(tuple(treatments), priced)

    @property
    def features(self) -> list[Feature]:
        return [treatment.feature for treatment in self.treatments]

    def offset(self, codes: Ints) -> Floats:
        """Each row's relativity that is given, and not fitted."""
        given = zip((treatment.offset for treatment in self.treatments), codes, strict=True)
        return np.exp(look_up(((table, own) for table, own in given if table.any()), codes.shape[1]))

    def rows(self, rows: Rows) -> Rows:
        """With an offset r, a rate y on exposure e has the likelihood of y / r on e x r. A cost has that of y / r."""
        merged = [index for index, treatment in enumerate(self.treatments) if treatment.merges_codes]
        codes = rows.codes.copy() if merged else rows.codes
        for index in merged:
            codes[index] = self.treatments[index].code.take(codes[index])
        if not any(treatment.offset.any() for treatment in self.treatments):
            return replace(rows, codes=codes)
        offset = self.offset(rows.codes)
        weight = rows.weight * offset if rows.is_poisson else rows.weight
        return replace(rows, codes=codes, observed=rows.observed / offset, weight=weight)

    def restored(self, fitted: Additive, rows: Rows, *, with_offsets: bool = True) -> Additive:
        """A fit to `self.rows(rows)`, in the review's own codes and with no charge for any control."""
        effects = [table[treatment.code] for table, treatment in zip(fitted.effects, self.treatments, strict=True)]
        variances = [table[treatment.code] for table, treatment in zip(fitted.variances, self.treatments, strict=True)]
        interactions = []
        for pair in fitted.interactions:
            first, second = (self.treatments[index].code for index in pair.features)
            interactions.append(replace(pair, bands=(pair.bands[0][first], pair.bands[1][second])))
        additive = Additive(tuple(effects), tuple(variances), tuple(interactions), fitted.converged)
        for index, treatment in enumerate(self.treatments):
            if treatment.is_control:
                mix = total_by(rows.codes[index], rows.weight, len(treatment.code))
                additive = averaged_over(additive, index, mix)
        whole = tuple(
            treatment.with_offset(effect, treatment.offset * with_offsets, codes, rows.weight)
            for treatment, effect, codes in zip(
                self.treatments[: self.priced], additive.effects, rows.codes, strict=False
            )
        )
        return replace(additive, effects=whole, variances=additive.variances[: self.priced])


def averaged_over(additive: Additive, control: int, mix: Floats) -> Additive:
    """price(x) = the sum over the control's levels d of P(d) x price(x, d), where P is the whole book's `mix`.

    Lindholm, Richman, Tsanakas and Wuthrich, Discrimination-free insurance pricing, ASTIN Bulletin (2022). Each of the
    control's interactions is averaged on its own, which is exact where it has only one.
    """
    effects = list(additive.effects)
    weight = mix * np.exp(effects[control])
    kept = []
    for pair in additive.interactions:
        if control not in pair.features:
            kept.append(pair)
            continue
        side = pair.features.index(control)
        by_control = np.exp(pair.table.T if side else pair.table)[pair.bands[side]]
        other = pair.features[1 - side]
        effects[other] = effects[other] + np.log(weight @ by_control / weight.sum())[pair.bands[1 - side]]
    nothing = np.zeros(len(mix))
    effects[control] = nothing
    variances = (*additive.variances[:control], nothing, *additive.variances[control + 1 :])
    return Additive(tuple(effects), variances, tuple(kept), additive.converged)


def _guidance(name: str, own: list[FactorJudgement], judgements: Models) -> Guidance:
    """Trees would charge for a control, roughen a smoothed curve, and find a forbidden pair again."""
    smoothing = next((factor.smoothing for factor in own if factor.smoothing), 0.0)
    pairs = [pair for pair in judgements.interactions if name in pair.features]
    partners = {other: pair.use for pair in pairs for other in pair.features if other != name}
    is_kept_apart = any(not pair.use and pair.features[1] == name for pair in pairs)
    return Guidance(
        smoothing=smoothing,
        always_with=frozenset(other for other, is_forced in partners.items() if is_forced),
        never_with=frozenset(other for other, is_forced in partners.items() if not is_forced),
        is_for_trees=not (any(factor.control for factor in own) or smoothing > 0 or is_kept_apart),
    )


def _treated(feature: Feature, own: list[FactorJudgement], centre: Floats, *, is_priced: bool) -> Treatment:
    is_control = any(factor.control for factor in own)
    if any(not factor.use for factor in own) or not (is_priced or is_control):
        return _unfitted(feature, np.zeros(feature.size))
    for factor in own:
        if factor.fixed:
            return _unfitted(feature, np.log(scale_by_code(feature, factor.fixed)))
    seen_as, code = recoded(feature, own)
    if is_control:
        return Treatment(seen_as, code, np.zeros(feature.size), is_control=True)
    # The centre must keep the actuary's bands and groups too.
    shared = total_by(code, centre, seen_as.size) / np.maximum(np.bincount(code, minlength=seen_as.size), 1)
    if feature.monotone and centre.any():
        return Treatment(replace(seen_as, monotone=0), code, shared[code], direction=feature.monotone)
    return Treatment(seen_as, code, shared[code])


def _unfitted(feature: Feature, offset: Floats) -> Treatment:
    """One code for every row leaves the solver and the trees nothing to fit."""
    constant = Feature(feature.name, "categorical", has_missing=True)
    return Treatment(constant, np.full(feature.size, MISSING, dtype=np.uint16), offset)


def scale_by_code(feature: Feature, scale: dict[str, float]) -> Floats:
    """A fixed scale's relativity at each code. An empty cell or an unseen level that it does not list has 1."""
    for_missing, for_unseen = (scale.get(label, 1.0) for label in SPECIAL_LABELS)
    listed_levels = {level: relativity for level, relativity in scale.items() if level not in SPECIAL_LABELS}
    by_key = {level_key(level): relativity for level, relativity in listed_levels.items()}
    lacking = [level for level in feature.levels if level_key(level) not in by_key]
    if feature.has_missing and SPECIAL_LABELS[0] not in scale:
        lacking.append(SPECIAL_LABELS[0])
    if feature.is_numeric and feature.minimum is not None and feature.minimum < min(map(float, listed_levels)):
        lacking.append(f"{feature.minimum:g}")
    if lacking:
        raise SettingsError(
            f"review.yaml: under models.factors, the fixed scale of {feature.name} lacks {listed(lacking, 10)}. Give "
            "every level in the book a relativity."
        )
    if not feature.is_numeric:
        return np.array([for_missing, *(by_key[level_key(level)] for level in feature.levels), for_unseen])
    starts, relativities = np.array(sorted((float(start), value) for start, value in listed_levels.items())).T
    return np.asarray(np.r_[for_missing, relativities[np.searchsorted(starts[1:], feature.points, side="right")]])


def recoded(feature: Feature, own: Sequence[FactorJudgement]) -> tuple[Feature, Ints]:
    """The feature in the actuary's bands, groups or order, and the new code for each of its own."""
    for factor in own:
        if factor.bands:
            return _banded(feature, factor.bands)
        if factor.groups:
            return _grouped(feature, factor.groups)
        if factor.order:
            return _ordered(feature)
    return feature, np.arange(feature.size, dtype=np.uint16)


def _banded(feature: Feature, cuts: list[float]) -> tuple[Feature, Ints]:
    """Each band stands at the middle of its points, so that a thin band borrows from its neighbours."""
    points = np.array(feature.points)
    bands, band = np.unique(np.searchsorted(cuts, points, side="right"), return_inverse=True)
    middles = tuple(float(np.median(points[band == number])) for number in range(len(bands)))
    return replace(feature, points=middles, cuts=()), np.r_[MISSING, band + 1].astype(np.uint16)


def _grouped(feature: Feature, groups: dict[str, list[str]]) -> tuple[Feature, Ints]:
    """A level that is in no group stays apart, unless it has a group's name."""
    group_of = {level_key(level): name for name, members in groups.items() for level in (name, *members)}
    group_of |= {level_key(level): name for name, members in groups.items() for level in members}
    names = [group_of.get(level_key(level), level) for level in feature.levels]
    code_of = {name: code for code, name in enumerate(dict.fromkeys(names), 1)}
    codes = [MISSING, *map(code_of.get, names), len(code_of) + 1]
    return replace(feature, levels=tuple(code_of)), np.array(codes, dtype=np.uint16)


def _ordered(feature: Feature) -> tuple[Feature, Ints]:
    """Levels become their places, 1, 2, 3. An unseen one has no place, like an empty cell."""
    places = np.arange(1, len(feature.levels) + 1)
    points = tuple(places.astype(float).tolist())
    numbered = Feature(feature.name, "numeric", feature.has_missing, points=points, monotone=feature.monotone)
    return numbered, np.r_[MISSING, places, MISSING].astype(np.uint16)
