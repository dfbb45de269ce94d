"""The features of a book, and where each came from."""

from collections.abc import Sequence

import polars as pl

from pricing_dagster.columns import Columns
from pricing_dagster.errors import SettingsError, suggestion
from pricing_dagster.features.probing import apply_checked, trace_columns
from pricing_dagster.features.schemas import FEATURE_LINEAGE
from pricing_dagster.features.settings import Features
from pricing_dagster.features.spec import as_numbers
from pricing_dagster.features.transforms import load_transforms
from pricing_dagster.ingest.schemas import FILE_PREFIX
from pricing_dagster.levels import level_names


def file_columns(raw_policies: Columns, policy_rows: pl.Series) -> pl.DataFrame:
    """Some terms as the policy file gave them, less their outcomes."""
    own = raw_policies[policy_rows].frame(name for name in raw_policies.columns if name.startswith(FILE_PREFIX))
    return own.rename(lambda name: name.removeprefix(FILE_PREFIX))


def build_features(
    raw_policies: Columns,
    experience: Columns,
    settings: Features,
    protected: Sequence[str],
    source: str | None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`features` and `feature_lineage`."""
    used = experience["policy_row"].set_sorted().unique(maintain_order=True)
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
