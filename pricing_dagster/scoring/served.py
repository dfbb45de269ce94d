"""A review's scorer as a folder of Parquet and JSON, which MLflow serves with no pickle."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from pricing_dagster.stages.audit.format_1 import with_old_level_names
from pricing_dagster.stages.rates.scorer import SCORING_TABLES, Scorer
from pricing_dagster.store.store import FORMAT


def save_scorer(
    folder: Path, table: Callable[[str], pl.DataFrame], policies: Mapping[str, Any], transforms: str | None
) -> None:
    for name in SCORING_TABLES:
        table(name).write_parquet(folder / f"{name}.parquet")
    needed = {key: policies[key] for key in ("id", "format")}
    (folder / "scorer.json").write_text(json.dumps({"format": FORMAT, "policies": needed, "transforms": transforms}))


class _Served:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def predict(self, model_input: Any, params: Any = None) -> Any:
        return self.scorer.score(pl.DataFrame(model_input)).to_pandas()


def _load_pyfunc(path: str) -> _Served:
    """MLflow finds this function by its name."""
    folder = Path(path)
    saved = json.loads((folder / "scorer.json").read_text())
    transforms = saved["transforms"] if "format" in saved else with_old_level_names(saved["transforms"])
    return _Served(
        Scorer.from_tables(lambda name: pl.read_parquet(folder / f"{name}.parquet"), saved["policies"], transforms)
    )
