"""How a team's own assets read the review's tables."""

from pathlib import Path
from typing import Any

import dagster as dg
import polars as pl

from pricing_dagster.core.errors import StoreError
from pricing_dagster.engine.order import STEP_OF
from pricing_dagster.orchestration.session import joined
from pricing_dagster.store.chain import AUDIT_RECORD, read_chain


class TablesManager(dg.IOManager):
    """Gives the run's quarter or, in a run that has none, the newest. The version is the run's own, if it made one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        """A step has stored its tables already, as they must enter the ledger together."""

    def load_input(self, context: dg.InputContext) -> pl.DataFrame:
        asset = context.asset_key.path[-1]
        run = joined(self._folder, context.instance, context.step_context.dagster_run)
        if asset == AUDIT_RECORD.name:
            return AUDIT_RECORD.from_rows([vars(entry) for entry in read_chain(run.store)])
        version = run.plan.current(asset)
        if version is None:
            raise StoreError(f"There is no {asset} for {run.quarter}. Materialise it first.")
        stale = run.plan.stale([asset]) if asset in STEP_OF else {}
        if stale:
            raise StoreError(f"{asset} is stale for {run.quarter}, as {stale[asset]}. Materialise it first.")
        return run.open(version).frame()
