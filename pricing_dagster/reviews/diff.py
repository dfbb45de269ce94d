"""What changed between two reviews."""

from collections.abc import Iterator
from typing import Any, TypedDict

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.features.tariff.tables import Tariff, decimals_of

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


def _priced(review: Sealed) -> pl.DataFrame:
    """Each term's pure premium, and its premium by the proposed tables if the book has one."""
    released = review.columns("policy_predictions").where("basis", "release")
    terms = _with_terms(released.frame(["policy_row", "exposure", "pure_premium"]), review)
    tables = review.table("proposed_tables")
    premium = None
    if not tables["current"].null_count():
        tariff = Tariff.from_frame(tables, "relativity")
        premium = tariff.rate(tariff.cells(review.columns("features")), terms.height).round(decimals_of(tables))
    # Terms that share a key, as all do in a book without ids or dates, pair off in the file's order.
    return terms.with_columns(premium=pl.lit(premium, pl.Float64), repeat=pl.int_range(pl.len()).over(_TERM))


def _price_change(both: pl.DataFrame, price: str) -> dict[str, float | None]:
    """The change in one kind of price, on the terms that have it in `both` reviews."""
    was = c(price)
    now = c(f"{price}_now")
    figures = both.filter(was.is_not_null(), now.is_not_null()).select(
        terms=pl.len(),
        mean_change=now.dot("exposure_now") / was.dot("exposure_now") - 1,
        p5=(now / was - 1).quantile(0.05),
        p95=(now / was - 1).quantile(0.95),
    )
    return figures.fill_nan(None).row(0, named=True)


def _relativities(review: Sealed) -> pl.DataFrame:
    """A level is known by its own name, whatever it is grouped with, and a range or a pair by its bands."""
    level = pl.coalesce("level", pl.concat_str("band", "other_band", separator=" x ", ignore_nulls=True))
    return review.table("proposed_tables").select("table", "kind", "lower", "upper", "relativity", level=level)


def _table_changes(before: Sealed, after: Sealed) -> dict[str, list[dict[str, Any]]]:
    """By table, each row that moved, the greatest move first. One that only one review has is empty in the other."""
    was = _relativities(before).rename({"relativity": "before"})
    now = _relativities(after).rename({"relativity": "after"})
    key = ["table", "kind", "level", "lower", "upper"]
    both = now.join(was, on=key, how="full", coalesce=True, nulls_equal=True, maintain_order="left_right")
    moved = both.filter(c("before").ne_missing(c("after"))).with_columns(change=c("after") / c("before") - 1)
    return {
        rows["table"][0]: rows.sort(c("change").abs(), descending=True, nulls_last=True, maintain_order=True)
        .select("level", "before", "after", "change")
        .to_dicts()
        for rows in moved.partition_by("table", maintain_order=True)
    }


def diff(before: Sealed, after: Sealed) -> dict[str, Any]:
    """Rows, settings, code, metrics, prices and the decision, as `pricing diff --json` prints them."""
    metrics = [{key: dict(review.results)[key] for key in _METRICS} for review in (before, after)]
    both = _priced(before).join(_priced(after), on=[*_TERM, "repeat"], nulls_equal=True, suffix="_now")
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
        "prices": _price_change(both, "pure_premium"),
        "bridge": after.bridge_from(before).to_dicts(),
        "rate_action": _changed(before.results["rate_action"], after.results["rate_action"]),
        "tables": _table_changes(before, after),
        "premiums": _price_change(both, "premium"),
    }
