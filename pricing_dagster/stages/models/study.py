"""Each model's relativities beside what the claims say of them: by band, by year, in pairs, and on other columns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Z90, Floats, Ints, total_by
from pricing_dagster.stages.features.coding import feature_of
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.rows import thinned
from pricing_dagster.stages.losses.peril import TARGETS, Target
from pricing_dagster.stages.models.explain import CURVE_BANDS, MOST_LEVELS, display_bands
from pricing_dagster.stages.models.schemas import ACTUAL_OVER_EXPECTED, FACTOR_RELATIVITIES
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.models.treatment import recoded
from pricing_dagster.stages.models.validation import Validation

LEADING_FEATURES = 5  # whose pairs are all shown
_PAIR_BANDS = 6
_CLAIM_FREE_ROWS = 8  # for each claim, in the sample of a large book
_LEAST_ROWS = 200_000


@dataclass(frozen=True)
class _Banded:
    """A column's bands, and each row's."""

    name: str
    names: list[str]
    of_row: Ints


@dataclass(frozen=True)
class _Residuals:
    """One model's rows, with each year at its own level. Actual over expected is 1 + sum(score) / sum(information)."""

    terms: Ints
    period: Ints
    claims: Floats
    score: Floats
    information: Floats
    dispersion: float

    @classmethod
    def of(cls, release: Validation, peril: str, target: Target) -> _Residuals | None:
        own = replace(release.perils[peril], weighted_for="relativities")
        rows = own.rows(target, release.blocks, np.arange(release.book.term_count)[None])  # coded by their terms
        predicted = release.unloaded(peril)[TARGETS.index(target)][np.searchsorted(release.terms, rows.codes[0])]
        if not rows.claims or not predicted.all():
            return None
        predicted = rows.levelled_by_period(predicted)
        dispersion = rows.dispersion(predicted)
        if rows.is_poisson:
            rows, predicted = thinned(rows, predicted, _CLAIM_FREE_ROWS, _LEAST_ROWS)
        claims = rows.weight * rows.observed if rows.is_poisson else rows.weight
        return cls(rows.codes[0], rows.period, claims, rows.score(predicted), rows.information(predicted), dispersion)

    def by(self, one: _Banded, other: _Banded | None = None) -> dict[str, Floats]:
        """For each cell with any rows: actual over expected, and its 90% interval.

        With n expected claims the ratio has variance dispersion x ratio / n. The interval is taken on its square root,
        whose variance does not depend on it, and which so holds for a cell with no claims.
        """
        across = len(other.names) if other else 1
        cell = one.of_row * across + other.of_row if other else one.of_row
        size = len(one.names) * across
        claims, score, information = (total_by(cell, by, size) for by in (self.claims, self.score, self.information))
        cells = np.flatnonzero(information)
        ratio = np.maximum(1 + score[cells] / information[cells], 0)
        reach = Z90 * np.sqrt(self.dispersion / information[cells]) / 2
        return {
            "position": cells // across,
            "band": np.array(one.names)[cells // across],
            "other_band": np.array(other.names if other else [""])[cells % across],
            "claims": claims[cells],
            "ratio": ratio,
            "lower": np.maximum(np.sqrt(ratio) - reach, 0) ** 2,
            "upper": (np.sqrt(ratio) + reach) ** 2,
        }


def _bands(feature: Feature, exposure: Floats, judgements: Models, count: int) -> tuple[Ints, list[str]]:
    """For each code. An actuary's own bands and groups are shown as they were set."""
    own = [factor for factor in judgements.factors if factor.feature == feature.name and not factor.order]
    seen_as, code = recoded(feature, own)
    cuts = next((factor.bands for factor in own if factor.bands), None)
    if cuts:
        ends = [f"{cut:g}" for cut in cuts]
        names = [f"under {ends[0]}", *(f"from {end}" for end in ends), "(missing)"]
        return np.r_[len(cuts) + 1, np.searchsorted(cuts, feature.points, side="right")], names
    levels = MOST_LEVELS if count == CURVE_BANDS else count
    band, names = display_bands(seen_as, total_by(code, exposure, seen_as.size), count, levels)
    return band[code], names


def study_factors(
    release: Validation, ranked: Sequence[str], candidates: Sequence[pl.Series], settings: Models
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`factor_relativities` and `actual_over_expected`. `candidates` have a cell for each term."""
    features = release.models.spec.features
    exposures = [
        total_by(codes, release.exposure, feature.size) for feature, codes in zip(features, release.codes, strict=True)
    ]
    others = {}
    for cells in candidates:
        feature = feature_of(cells)
        codes = feature.encode(cells)
        band, names = display_bands(feature, total_by(codes[release.terms], release.exposure, feature.size))
        others[cells.name] = _Banded(cells.name, names, band[codes])
    relativities = [FACTOR_RELATIVITIES.from_rows([])]
    ratios = [ACTUAL_OVER_EXPECTED.from_rows([])]
    for peril, target in product(release.perils, TARGETS):
        residuals = _Residuals.of(release, peril, target)
        if residuals:
            study = _Study(release, peril, target, residuals, exposures, settings.of(peril, target))
            key = {"peril": pl.lit(peril), "target": pl.lit(target)}
            relativities.append(FACTOR_RELATIVITIES.shaped(_stacked(study.relativities()).with_columns(**key)))
            ratios.append(ACTUAL_OVER_EXPECTED.shaped(_stacked(study.ratios(ranked, others)).with_columns(**key)))
    return pl.concat(relativities), pl.concat(ratios)


def _stacked(parts: Iterator[dict[str, Floats | str]]) -> pl.DataFrame:
    """Each part's arrays one after another, with its words repeated beside them."""
    found = list(parts)
    sizes = [len(part["band"]) for part in found]
    columns = {
        name: np.concatenate([np.broadcast_to(part[name], size) for part, size in zip(found, sizes, strict=True)])
        for name in found[0]
    }
    return pl.DataFrame(columns).with_columns(pl.col(pl.String).replace("", None))


@dataclass(frozen=True)
class _Study:
    """`exposures` has each feature's exposure by code."""

    release: Validation
    peril: str
    target: Target
    residuals: _Residuals
    exposures: Sequence[Floats]
    judgements: Models

    @cached_property
    def _codes(self) -> Ints:
        return self.release.all_codes.take(self.residuals.terms, axis=1)

    def _banded(self, index: int, count: int = CURVE_BANDS) -> tuple[_Banded, Ints]:
        feature = self.release.models.spec.features[index]
        band, names = _bands(feature, self.exposures[index], self.judgements, count)
        return _Banded(feature.name, names, band.take(self._codes[index])), band

    def relativities(self) -> Iterator[dict[str, Floats | str]]:
        models = self.release.models
        model = (models.frequency if self.target == "frequency" else models.severity)[self.peril]
        for index, (effect, exposure) in enumerate(zip(model.additive.effects, self.exposures, strict=True)):
            banded, band = self._banded(index)
            found = self.residuals.by(banded)
            years = total_by(band, exposure, len(banded.names))[found["position"]]
            fitted = total_by(band, exposure * np.exp(effect), len(banded.names))[found["position"]] / years
            fitted /= np.average(np.exp(effect), weights=exposure)
            observed = {name: fitted * found[name] for name in ("lower", "upper")} | {
                "observed": fitted * found["ratio"]
            }
            yield {**found, **observed, "feature": banded.name, "exposure": years, "relativity": fitted}

    def ratios(self, ranked: Sequence[str], candidates: Mapping[str, _Banded]) -> Iterator[dict[str, Floats | str]]:
        book = self.release.book
        names = self.release.models.spec.names
        residuals = self.residuals
        labels = dict(book.periods.select("period", "label").rows())
        years = _Banded("year", [labels.get(period, "") for period in range(max(labels) + 1)], residuals.period)
        for index, name in enumerate(names):
            yield {**residuals.by(self._banded(index)[0], years), "kind": "year", "feature": name, "other": ""}
        asked = (pair.features for pair in self.judgements.interactions if set(pair.features) <= set(names))
        pairs = {
            tuple(sorted(map(names.index, pair))) for pair in (*combinations(ranked[:LEADING_FEATURES], 2), *asked)
        }
        coarse = {index: self._banded(index, _PAIR_BANDS)[0] for pair in pairs for index in pair}
        for first, second in sorted(pairs):
            found = residuals.by(coarse[first], coarse[second])
            yield {**found, "kind": "pair", "feature": names[first], "other": names[second]}
        for name, banded in candidates.items():
            found = residuals.by(replace(banded, of_row=banded.of_row[residuals.terms]))
            yield {**found, "kind": "candidate", "feature": name, "other": ""}
