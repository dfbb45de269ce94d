"""Today's relativities by the models' own codes, for models that are shrunk towards them."""

import json

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, of_terms, total_by
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.features.spec import Feature, FeatureSpec
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.glm.fit import fit_size
from pricing_dagster.stages.glm.rows import Rows


def current_relativities(book: Book, spec: FeatureSpec, codes: Ints, supplied: Tariff | None) -> list[Floats]:
    """Each feature's log relativity by code: a supplied tariff's, or else that of the latest year's premium."""
    terms, exposure = book.terms_in(book.latest)
    codes = of_terms(codes, terms)
    if supplied:
        effects = [_one_way(feature, supplied) for feature in spec.features]
    elif book.has_premium:
        rate = book.premium_by_term(book.latest)[terms] / exposure
        rows = Rows(False, codes, rate, exposure, np.zeros(len(terms), dtype=int)).take(rate > 0)
        effects = list(fit_size(rows, spec.features).effects)  # from cube roots, so that an odd premium counts little
    else:
        raise SettingsError(
            "review.yaml: models.towards_current_tariff needs policies.premium or rates.current_tariff. Give one."
        )
    weights = (total_by(own, exposure, feature.size) for feature, own in zip(spec.features, codes, strict=True))
    return [effect - np.average(effect, weights=weight) for effect, weight in zip(effects, weights, strict=True)]


def _one_way(feature: Feature, tariff: Tariff) -> Floats:
    for factor, relativities in zip(tariff.factors, tariff.relativities, strict=False):
        if factor.feature == feature.name:
            return np.asarray(np.log(relativities)[factor.band_of_codes(feature)])
    return np.zeros(feature.size)


def to_json(effects: list[Floats]) -> str:
    return json.dumps([effect.tolist() for effect in effects])


def from_table(table: pl.DataFrame, basis: str) -> list[Floats]:
    """Nothing, unless the models are shrunk towards the current tariff."""
    return [np.array(effect) for text in table.filter(basis=basis)["effects"] for effect in json.loads(text)]
