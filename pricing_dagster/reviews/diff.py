"""What changed between two reviews."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.audit.sealed import Sealed

c = pl.col
_TERM = ["policy_id", "start_date"]
_PLACES = ("policy_row", "source_row", "claim")  # a row that has only moved has not changed


def _flat(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(values, dict):
        for key, value in values.items():
            yield from _flat(value, f"{prefix}.{key}" if prefix else str(key))
    else:
        yield prefix, values


def _changed(before: Any, after: Any) -> dict[str, list[Any]]:
    was, now = dict(_flat(before)), dict(_flat(after))
    return {key: [was.get(key), now.get(key)] for key in was | now if was.get(key) != now.get(key)}


def _row_changes(before: Columns, after: Columns, key: list[str]) -> dict[str, Any]:
    """Identical rows are paired off first. Of the rest, those that share a key were corrected."""
    shared = [name for name in before.columns if name in after.columns and name not in _PLACES]

    def cells(rows: Columns, name: str) -> pl.Series:
        was, now = before.schema[name], after.schema[name]
        return rows[name].cast(
            was if was == now else pl.Float64 if was.is_numeric() and now.is_numeric() else pl.String
        )

    def numbered(rows: Columns, by: list[str]) -> pl.DataFrame:
        hashed = pl.zeros(rows.height, pl.UInt64, eager=True)
        for name in by:
            hashed = pl.DataFrame({"so_far": hashed, "next": cells(rows, name)}).hash_rows()
        return hashed.to_frame("hash").with_row_index("row").with_columns(repeat=pl.int_range(pl.len()).over("hash"))

    was, now, same = numbered(before, shared), numbered(after, shared), ["hash", "repeat"]
    gone = before[was.join(now, on=same, how="anti", maintain_order="left")["row"]]
    new = after[now.join(was, on=same, how="anti", maintain_order="left")["row"]]
    pairs = numbered(gone, key).join(numbered(new, key), on=same)
    columns = {
        name.removeprefix("file_"): number
        for name in (shared if pairs.height else ())
        if (number := int(cells(gone[pairs["row"]], name).ne_missing(cells(new[pairs["row_right"]], name)).sum()))
    }
    return {
        "added": new.height - pairs.height,
        "removed": gone.height - pairs.height,
        "corrected": pairs.height,
        "columns_corrected": columns,
    }


def _with_terms(rows: pl.DataFrame, review: Sealed) -> pl.DataFrame:
    return rows.hstack(review.columns("raw_policies")[rows["policy_row"]].frame(_TERM))


def _claims(review: Sealed) -> Columns:
    return Columns.of(_with_terms(review.table("raw_claims"), review))


def _prices(before: Sealed, after: Sealed) -> dict[str, Any]:
    def priced(review: Sealed) -> pl.DataFrame:
        released = review.columns("policy_predictions").where("basis", "release")
        return _with_terms(released.frame(["policy_row", "exposure", "pure_premium"]), review)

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
    policies = (review.columns("raw_policies") for review in (before, after))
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
        "gates_changed": before.record.get("gates") != after.record.get("gates"),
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
