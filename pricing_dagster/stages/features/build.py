"""The features of a book, and where each came from."""

from collections.abc import Sequence

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import SettingsError, suggestion
from pricing_dagster.core.levels import level_names
from pricing_dagster.core.packing import packed
from pricing_dagster.stages.features.coding import as_found
from pricing_dagster.stages.features.probing import apply_checked, sample_of, trace_columns
from pricing_dagster.stages.features.schemas import CONTROLS, FEATURE_LINEAGE
from pricing_dagster.stages.features.settings import Features
from pricing_dagster.stages.features.spec import as_numbers
from pricing_dagster.stages.features.transforms import load_transforms
from pricing_dagster.stages.ingest.schemas import FILE_PREFIX


def file_columns(raw_policies: Columns, policy_rows: pl.Series) -> Columns:
    """Some terms as the policy file gave them, less their outcomes."""
    stored = (name for name in raw_policies.columns if name.startswith(FILE_PREFIX))
    return raw_policies.named({name.removeprefix(FILE_PREFIX): name for name in stored})[policy_rows]


def _features_of(rows: pl.DataFrame, settings: Features) -> pl.DataFrame:
    missing = [name for name in settings.names if name not in rows.columns]
    if missing:
        raise SettingsError(
            f"review.yaml: features names {missing[0]!r}, which neither the policy file nor a transform gives. "
            f"{suggestion(missing[0], rows.columns)}"
        )
    numbers = (pl.Series(name, as_numbers(rows[name]), nan_to_null=True) for name in settings.numeric)
    return pl.DataFrame([*numbers, *(level_names(rows[name]) for name in settings.categorical)])


def build_features(
    raw_policies: Columns,
    experience: Columns,
    settings: Features,
    protected: Sequence[str],
    source: str | None,
) -> tuple[Columns, pl.DataFrame]:
    """`features` and `feature_lineage`. A transform reads only its own row, so a large book goes in parts."""
    used = experience["policy_row"].set_sorted().unique(maintain_order=True)
    transforms = load_transforms(source)
    parts = []
    samples = []
    for part in file_columns(raw_policies, used).without(*protected).parts():
        parts.append(packed(_features_of(apply_checked(transforms, part), settings), len(used)))
        samples.append(sample_of(part))
    features = Columns.beside([Columns.of(used.to_frame()), Columns.stacked(parts)])
    return features, FEATURE_LINEAGE.from_rows(trace_columns(transforms, pl.concat(samples), settings.names))


def build_controls(raw_policies: Columns, policy_rows: pl.Series, names: Sequence[str]) -> pl.DataFrame:
    if not names:
        return CONTROLS.from_rows([])
    columns = file_columns(raw_policies, policy_rows)
    return pl.DataFrame([policy_rows, *(as_found(columns[name]) for name in names)])
