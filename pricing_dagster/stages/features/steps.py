"""From the policy file to the codes that models read."""

import polars as pl

from pricing_dagster.stages.features.build import build_features
from pricing_dagster.stages.features.schemas import FEATURE_LINEAGE, FEATURE_SPEC, FEATURES
from pricing_dagster.stages.features.spec import fit_spec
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


@step([FEATURE_SPEC], ["features", *BOOK], ["features"])
def describe_features(context: Context) -> pl.DataFrame:
    book = context.table.book
    names = context.settings.features
    rows = {basis: context.table.columns("features")[book.terms_in(book.training(basis))[0]] for basis in BASES}
    specs = {basis: fit_spec(rows[basis], names.numeric, names.categorical, names.directions) for basis in BASES}
    return FEATURE_SPEC.from_rows([{"basis": basis, "spec": spec.to_json()} for basis, spec in specs.items()])
