"""The features of a book, and where each came from."""

from collections.abc import Sequence

import polars as pl

from pricing_dagster.errors import SettingsError, suggestion
from pricing_dagster.features.probing import apply_checked, trace_columns
from pricing_dagster.features.schemas import FEATURE_LINEAGE
from pricing_dagster.features.settings import Features
from pricing_dagster.features.spec import as_numbers
from pricing_dagster.features.transforms import load_transforms
from pricing_dagster.ingest.schemas import FILE_PREFIX
from pricing_dagster.levels import level_names


def file_columns(raw_policies: pl.DataFrame, policy_rows: pl.Series) -> pl.DataFrame:
    """Some terms as the policy file gave them, less their outcomes."""
    columns = raw_policies.select(pl.col(f"^{FILE_PREFIX}.*$")).rename(lambda name: name.removeprefix(FILE_PREFIX))
    return columns if len(policy_rows) == columns.height else columns[policy_rows]


def build_features(
    raw_policies: pl.DataFrame,
    experience: pl.DataFrame,
    settings: Features,
    protected: Sequence[str],
    source: str | None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`features` and `feature_lineage`."""
    used = experience["policy_row"].unique(maintain_order=True)
    visible, transforms = file_columns(raw_policies, used).drop(protected), load_transforms(source)
    rows = apply_checked(transforms, visible)
    for name in (name for name in settings.names if name not in rows.columns):
        raise SettingsError(
            f"review.yaml: features names {name!r}, which neither the policy file nor a transform gives. "
            f"{suggestion(name, rows.columns)}"
        )
    numbers = (pl.Series(name, as_numbers(rows[name]), nan_to_null=True) for name in settings.numeric)
    features = pl.DataFrame([used, *numbers, *(level_names(rows[name]) for name in settings.categorical)])
    return features, FEATURE_LINEAGE.from_rows(trace_columns(transforms, visible, settings.names))
