"""What changed between two reviews."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from pricing_dagster.audit.sealed import Sealed

c = pl.col
_TERM = ["policy_id", "start_date"]


def _flat(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(values, dict):
        for key, value in values.items():
            yield from _flat(value, f"{prefix}.{key}" if prefix else str(key))
    else:
        yield prefix, values


def _changed(before: Any, after: Any) -> dict[str, list[Any]]:
    was, now = dict(_flat(before)), dict(_flat(after))
    return {key: [was.get(key), now.get(key)] for key in was | now if was.get(key) != now.get(key)}


def _row_changes(before: pl.DataFrame, after: pl.DataFrame, key: list[str]) -> dict[str, Any]:
    """Identical rows are paired off first. Of the rest, those that share a key were corrected."""
    shared = [name for name in before.columns if name in after.columns]
    unlike = [name for name in shared if before[name].dtype != after[name].dtype]
    common = (
        c(name).cast(pl.Float64 if before[name].dtype.is_numeric() and after[name].dtype.is_numeric() else pl.String)
        for name in unlike
    )
    casts = list(common)

    def numbered(rows: pl.DataFrame, by: list[str]) -> pl.DataFrame:
        return rows.with_columns(_key=pl.struct(by).hash()).with_columns(_repeat=pl.int_range(pl.len()).over("_key"))

    was, now = (numbered(rows.select(shared).with_columns(casts), shared) for rows in (before, after))
    gone, new = (
        numbered(own.join(other, on=["_key", "_repeat"], how="anti", maintain_order="left"), key)
        for own, other in ((was, now), (now, was))
    )
    pairs = gone.join(new, on=["_key", "_repeat"], suffix=" now")
    columns = {
        name.removeprefix("file_"): number
        for name in shared
        if (number := int(pairs[name].ne_missing(pairs[f"{name} now"]).sum()))
    }
    return {
        "added": new.height - pairs.height,
        "removed": gone.height - pairs.height,
        "corrected": pairs.height,
        "columns_corrected": columns,
    }


def _claims(review: Sealed) -> pl.DataFrame:
    terms = review.table("raw_policies").select("policy_row", *_TERM)
    return (
        review.table("raw_claims")
        .join(terms, on="policy_row", how="left", maintain_order="left")
        .drop("claim", "source_row", "policy_row")
    )


def _prices(before: Sealed, after: Sealed) -> dict[str, Any]:
    def priced(review: Sealed) -> pl.DataFrame:
        prices = (
            review.table("policy_predictions").filter(basis="release").select("policy_row", "exposure", "pure_premium")
        )
        return prices.join(review.table("raw_policies").select("policy_row", *_TERM), on="policy_row")

    both = priced(before).join(priced(after), on=_TERM, nulls_equal=True, suffix="_now")
    move = c("pure_premium_now") / c("pure_premium") - 1
    figures = both.select(
        terms=pl.len(),
        mean_change=c("pure_premium_now").dot("exposure_now") / c("pure_premium").dot("exposure_now") - 1,
        p5=move.quantile(0.05),
        p95=move.quantile(0.95),
    )
    return figures.fill_nan(None).row(0, named=True)


def diff(before: Sealed, after: Sealed) -> dict[str, Any]:
    policies = (review.table("raw_policies").drop("policy_row", "source_row") for review in (before, after))
    features = [review.record["features"] for review in (before, after)]
    metrics = [
        {key: review.results[key] for key in ("totals", "holdout", "coverage", "gates", "rate_change", "pure_premium")}
        for review in (before, after)
    ]
    return {
        "reviews": [before.review_id, after.review_id],
        "policies": _row_changes(next(policies), next(policies), _TERM),
        "claims": _row_changes(_claims(before), _claims(after), ["match_key", *_TERM, "claim_id", "date", "peril"]),
        "settings": _changed(before.record["settings"], after.record["settings"]),
        "transforms_changed": before.record["transforms"] != after.record["transforms"],
        "libraries": _changed(before.record["libraries"], after.record["libraries"]),
        "features": {
            "added": [f for f in features[1] if f not in features[0]],
            "removed": [f for f in features[0] if f not in features[1]],
        },
        "assets": [
            name
            for name, version in after.assets.items()
            if name not in before.assets or before.assets[name].content_hash != version.content_hash
        ],
        "metrics": _changed(*metrics),
        "prices": _prices(before, after),
    }
