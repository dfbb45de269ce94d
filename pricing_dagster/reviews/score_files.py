"""Pricing a file into a file, a part at a time, so that memory does not grow with its size."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet

from pricing_dagster.core.errors import DataError
from pricing_dagster.core.section import checked
from pricing_dagster.core.spreadsheets import safe_for_csv
from pricing_dagster.stages.ingest.settings import Format, Query
from pricing_dagster.stages.ingest.sources import read_parts
from pricing_dagster.stages.models.explain import factor_table
from pricing_dagster.stages.rates.scorer import Scorer
from pricing_dagster.store.files import replacing


def _priced_parts(
    scorer: Scorer, source: str | Query, form: Format, by_peril: bool, explain: bool
) -> Iterator[pl.DataFrame]:
    earlier = None
    for part in read_parts(Path(), source, form, scorer.wanted, "--", scorer.ids):
        features, reading = scorer.features(part, form)
        # Each part infers its own date order and decimal mark, and they must agree.
        for key in ("dates", "decimal"):
            was = getattr(earlier, key, None)
            now = getattr(reading, key)
            if None not in (was, now) and was != now:
                raise DataError(f"{part.name} reads as {was!r} in one part and {now!r} in another. Set --{key}.")
        earlier = reading
        prices = scorer.priced(part, features, by_peril=by_peril)
        if explain:
            prices = prices.hstack(factor_table(scorer.models, scorer.models.encode(features)).drop("pure_premium"))
        yield prices


def score_file(
    scorer: Scorer, source: str | Query, options: Mapping[str, Any], out: Path, by_peril: bool, explain: bool
) -> tuple[int, int]:
    """Returns the rows priced and referred. `out` appears whole or not at all."""
    given = {key: value for key, value in options.items() if value}
    given["missing"] = [*scorer.form.missing, *options.get("missing", ())]
    form = checked(Format, scorer.form.model_dump() | given, "The options")
    rows = referred = 0
    with replacing(out.absolute()) as draft, draft.open("wb") as file, ExitStack() as closing:
        writer = None
        for number, prices in enumerate(_priced_parts(scorer, source, form, by_peril, explain)):
            rows += prices.height
            referred += int(prices["referral"].sum())
            if out.suffix.lower() == ".csv":
                safe_for_csv(prices).write_csv(file, include_header=not number)
            else:
                table = prices.to_arrow()
                writer = writer or closing.enter_context(
                    pyarrow.parquet.ParquetWriter(
                        file, table.schema, use_dictionary=["referral_reason", "interval_verdict"]
                    )
                )
                writer.write_table(table)
    return rows, referred
