"""From the policy file to the codes that models read."""

import polars as pl

from pricing_dagster.stages.features.build import build_controls, build_features
from pricing_dagster.stages.features.coding import with_coding
from pricing_dagster.stages.features.schemas import CONTROLS, FEATURE_LINEAGE, FEATURE_SPEC, FEATURES
from pricing_dagster.stages.features.spec import FeatureSpec, fit_spec
from pricing_dagster.stages.features.tariff.own_tariff import read_supplied
from pricing_dagster.stages.features.tariff.schemas import SUPPLIED_TARIFF
from pricing_dagster.stages.folds.book import BASES
from pricing_dagster.stages.step import Context, Frames, step
from pricing_dagster.stages.tables import BOOK


# Transforms may read a look-up file of their own, so they are run every time.
@step(
    [FEATURES, FEATURE_LINEAGE],
    ["raw_policies", "experience"],
    ["features", "protected"],
    reads_outside=True,
)
def derive_features(context: Context) -> Frames:
    return build_features(
        context.table.columns("raw_policies"),
        context.table.columns("experience"),
        context.settings.features,
        context.settings.protected,
        context.transforms,
    )


@step([CONTROLS], ["raw_policies", "features"], ["unpriced_controls"])
def gather_controls(context: Context) -> pl.DataFrame:
    policy_rows = context.table.columns("features")["policy_row"]
    return build_controls(context.table.columns("raw_policies"), policy_rows, context.settings.unpriced_controls)


@step([FEATURE_SPEC], ["features", *BOOK], ["features", "models.codings"])
def describe_features(context: Context) -> pl.DataFrame:
    table = context.table
    names = context.settings.features
    codings = context.settings.models.codings

    def spec(basis: str) -> FeatureSpec:
        def as_in_the_book() -> FeatureSpec:
            rows = table.columns("features")[table.book.terms_in(table.book.training(basis))[0]]
            return fit_spec(rows, names.numeric, names.categorical, names.directions)

        found = table.once(("found spec", basis, names.model_dump_json()), ("features", *BOOK), as_in_the_book)
        return FeatureSpec(tuple(with_coding(each, codings.get(each.name)) for each in found.features))

    return FEATURE_SPEC.from_rows([{"basis": basis, "spec": spec(basis).to_json()} for basis in BASES])


@step([SUPPLIED_TARIFF], ["features"], ["rates.current_tariff"], reads_outside=True)
def read_current_tariff(context: Context) -> pl.DataFrame:
    features = context.table.columns("features").without("policy_row")
    return read_supplied(context.folder, context.settings.rates.current_tariff, features)
