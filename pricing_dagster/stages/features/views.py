"""What the features stage's tables show."""

import polars as pl

from pricing_dagster.stages.view import Reader, View


def source_columns(table: Reader) -> dict[str, list[str]]:
    """For each feature, the columns of the policy file that it is made from."""
    found: dict[str, list[str]] = {}
    for column, features in table("feature_lineage").select("column", "features").rows():
        for feature in features:
            found.setdefault(feature, []).append(column)
    return found


def _lineage(table: Reader) -> pl.DataFrame:
    sources = source_columns(table)
    return pl.DataFrame({"feature": list(sources), "source columns": [", ".join(each) for each in sources.values()]})


VIEWS = {
    "features": View(figures=lambda rows: {"features": ", ".join(rows.columns[1:])}, rows=_lineage),
    "feature_lineage": View(rows=_lineage),
}
