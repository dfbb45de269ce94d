"""Every table's pandera check passes on a real review, and fails on each fault planted in it."""

import polars as pl
import pytest

from pricing_dagster.core.errors import DataError
from pricing_dagster.engine.order import TABLES
from pricing_dagster.stages.reports.exhibit import COMMITTEE_PACK
from pricing_dagster.store.chain import AUDIT_RECORD

c = pl.col
EVERY = {**TABLES, "audit_record": AUDIT_RECORD, "committee_pack": COMMITTEE_PACK}


def sound_rows(table, drafted):
    """The review's own rows or, where it has none, one made to fit."""
    frame = drafted.frames.get(table.name)
    if frame is not None and frame.height:
        return frame.head(500)
    plain = {pl.String: "x", pl.Float64: 12.0, pl.Int32: 12, pl.Date: 0, pl.Boolean: True}
    return table.shaped(
        pl.DataFrame(
            [
                {
                    name: column.one_of[0] if column.one_of else plain[column.dtype]
                    for name, column in table.columns.items()
                }
            ]
        )
    )


def planted(table, rows):
    first = next(iter(table.columns))
    yield rows.drop(first)
    yield rows.with_columns(pl.lit(b"x").alias(first))
    if not table.may_be_empty:
        yield rows.clear()
    if table.key:
        yield pl.concat([rows, rows.head(1)])
    if not table.is_open:
        yield rows.with_columns(surplus=1)
    for name, column in table.columns.items():
        wrong = [None] * (not column.nullable) + ["nonsense"] * bool(column.one_of)
        wrong += [float("nan"), float("inf")] * (column.dtype == pl.Float64) + (
            [] if column.least is None else [column.least - 1]
        )
        for value in wrong:
            yield rows.with_columns(
                pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(value, column.dtype)).otherwise(name).alias(name)
            )


@pytest.mark.parametrize("name", EVERY)
def test_each_check_fails_on_each_planted_fault(name, drafted):
    table = EVERY[name]
    rows = sound_rows(table, drafted)
    table.validate(rows)
    for faulty in planted(table, rows):
        with pytest.raises(DataError, match=f"Table {name} failed its check"):
            table.validate(faulty)


@pytest.mark.parametrize(
    ("name", "fault", "rule"),
    [
        ("reconciliation", c("used") + 1, "read = used"),
        ("experience", c("exposure") * 0, "exposure is above 0"),
        ("cv_folds", c("train_blocks").alias("valid_blocks"), "both sides"),
        ("large_losses", c("excess") * 2, "= total"),
        ("frequency_model", c("predicted") * 1.001, "balances"),
        ("severity_model", c("predicted") * 1.001, "balances"),
        ("policy_predictions", c("pure_premium") + 1, "frequency times severity"),
        ("indication", c("trend") * 1.01, "five factors"),
    ],
)
def test_rules_across_columns(name, fault, rule, drafted):
    with pytest.raises(DataError, match=rule):
        TABLES[name].validate(drafted.frames[name].with_columns(fault))


def test_pandera_cannot_be_switched_off(drafted):
    from pandera.config import config_context

    with config_context(validation_enabled=False), pytest.raises(DataError):
        TABLES["referral"].validate(drafted.frames["referral"].with_columns(share=-1.0))
