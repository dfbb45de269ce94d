"""What changed between two reviews."""

from collections.abc import Iterator
from typing import Any, TypedDict

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.audit.sealed import Sealed

c = pl.col
_TERM = ["policy_id", "start_date"]
_POSITIONS = ("policy_row", "source_row", "claim")  # a row that has only moved has not changed
_METRICS = ("totals", "holdout", "coverage", "gates", "rate_change", "pure_premium")


class RowChanges(TypedDict):
    added: int
    removed: int
    corrected: int
    columns_corrected: dict[str, int]


def _flattened(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(values, dict):
        for key, value in values.items():
            yield from _flattened(value, f"{prefix}.{key}" if prefix else str(key))
    else:
        yield prefix, values


def _changed(before: Any, after: Any) -> dict[str, list[Any]]:
    """Each value that differs, before and after, by its dotted key."""
    was = dict(_flattened(before))
    now = dict(_flattened(after))
    return {key: [was.get(key), now.get(key)] for key in was | now if was.get(key) != now.get(key)}


def _row_changes(before: Columns, after: Columns, key: list[str]) -> RowChanges:
    """Identical rows are paired off first. Of the rest, those that share a key were corrected."""
    shared = [name for name in before.columns if name in after.columns and name not in _POSITIONS]

    def cells(rows: Columns, name: str) -> pl.Series:
        """In a type that both sides share."""
        was = before.schema[name]
        now = after.schema[name]
        if was == now:
            return rows[name]
        return rows[name].cast(pl.Float64 if was.is_numeric() and now.is_numeric() else pl.String)

    def numbered(rows: Columns, by: list[str]) -> pl.DataFrame:
        """Each row's hash, and which repeat of it the row is, so that duplicates pair off one to one."""
        hashed = pl.zeros(rows.height, pl.UInt64, eager=True)
        for name in by:
            hashed = pl.DataFrame({"so_far": hashed, "next": cells(rows, name)}).hash_rows()
        return hashed.to_frame("hash").with_row_index("row").with_columns(repeat=pl.int_range(pl.len()).over("hash"))

    same = ["hash", "repeat"]
    was = numbered(before, shared)
    now = numbered(after, shared)
    gone = before[was.join(now, on=same, how="anti", maintain_order="left")["row"]]
    new = after[now.join(was, on=same, how="anti", maintain_order="left")["row"]]
    pairs = numbered(gone, key).join(numbered(new, key), on=same)
    columns = {}
    if pairs.height:
        for name in shared:
            differs = cells(gone[pairs["row"]], name).ne_missing(cells(new[pairs["row_right"]], name))
            if differs.any():
                columns[name.removeprefix("file_")] = int(differs.sum())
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


def _prices(before: Sealed, after: Sealed) -> dict[str, float | None]:
    """The change in pure premium, on the terms that both reviews priced."""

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
    """Rows, settings, code, metrics and prices, as `pricing diff --json` prints them."""
    metrics = [{key: dict(review.results)[key] for key in _METRICS} for review in (before, after)]
    return {
        "reviews": [before.review_id, after.review_id],
        "policies": _row_changes(before.columns("raw_policies"), after.columns("raw_policies"), _TERM),
        "claims": _row_changes(_claims(before), _claims(after), ["match_key", *_TERM, "claim_id", "date", "peril"]),
        "settings": _changed(before.record["settings"], after.record["settings"]),
        "transforms_changed": before.record["transforms"] != after.record["transforms"],
        "gates_changed": before.record.get("gates") != after.record.get("gates"),
        "libraries": _changed(before.record["libraries"], after.record["libraries"]),
        "features": {
            "added": [name for name in after.record["features"] if name not in before.record["features"]],
            "removed": [name for name in before.record["features"] if name not in after.record["features"]],
        },
        "assets": [
            name
            for name, version in after.assets.items()
            if name not in before.assets or before.assets[name].content_hash != version.content_hash
        ],
        "metrics": _changed(*metrics),
        "prices": _prices(before, after),
    }
