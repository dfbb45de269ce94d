"""The tables of the features stage."""

import polars as pl

from pricing_dagster.core.schema import BASIS, Column, Table, flag, integer, text

FEATURES = Table(
    "features",
    "Each used term's features, after the transforms. A column for each feature follows.",
    {"policy_row": integer("The term's row in raw_policies.", least=0)},
    key=("policy_row",),
    is_open=True,
)
FEATURE_LINEAGE = Table(
    "feature_lineage",
    "The policy file's columns that transforms may see, and the features that each one feeds.",
    {
        "column": text("A column of the policy file."),
        "required": flag("Whether rows to be scored must have it."),
        "features": Column(pl.List(pl.String), "The features that depend on it."),
    },
    key=("column",),
)
FEATURE_SPEC = Table(
    "feature_spec",
    "Each feature's kind, levels and range, checked before any prediction.",
    {"basis": BASIS, "spec": text("The FeatureSpec, as JSON.")},
    key=("basis",),
)
CONTROLS = Table(
    "controls",
    "Each used term's controls that are not features, if any. They are fitted, and never scored. A column for each "
    "follows.",
    {"policy_row": integer("The term's row in raw_policies.", least=0)},
    key=("policy_row",),
    may_be_empty=True,
    is_open=True,
)
