"""What each step sends to MLflow, through dagster-mlflow. It is a view: the audit record is the truth."""

import json
import os
import re
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl
from dagster import BetaWarning

from pricing_dagster.core.errors import TrackingError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.intervals.summary import coverage_summary
from pricing_dagster.stages.tables import Tables
from pricing_dagster.store.store import AssetVersion
from pricing_dagster.store.tracking import Tracking


def safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:60]


class Tracker:
    """One MLflow run for each Dagster run, started by the first step with something to log.

    Each trial is a run inside it.
    """

    def __init__(self, tracking: Tracking, start: Any, quarter: Quarter, warn: Callable[[str], None]) -> None:
        self._tracking, self._start, self._quarter, self._warn = tracking, start, quarter, warn
        self._is_lost = False

    @contextmanager
    def _unless_it_fails(self) -> Iterator[None]:
        try:
            with self._tracking.reporting():
                yield
        except TrackingError as error:
            if not self._is_lost:
                self._warn(f"Warning: the review goes on without MLflow. {error}")
            self._is_lost = True

    @cached_property
    def _mlflow(self) -> Any:
        self._client = self._tracking.client()
        import mlflow

        self._set_uri: Any = mlflow.set_tracking_uri  # which takes None too
        self._former_uri = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        config = {"experiment_name": self._tracking.experiment, "mlflow_tracking_uri": self._tracking.uri}
        tags = {"quarter": str(self._quarter), "mlflow.runName": f"review of {self._quarter}"}
        # Left alone, the resource would take over any run that the caller has open.
        self._callers_runs = list(mlflow.tracking.fluent._active_run_stack.get())
        mlflow.tracking.fluent._active_run_stack.get().clear()
        self._former_experiment = mlflow.tracking.fluent._active_experiment_id
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BetaWarning)
            from dagster_mlflow.resources import MlFlow

            return MlFlow(self._start.replace_config(config | {"extra_tags": tags}))

    def close(self, *, failed: bool) -> None:
        """dagster-mlflow leaves its run open, and the next Dagster run in this process would take it over."""
        if "_callers_runs" in vars(self):
            from mlflow.tracking import fluent

            with self._unless_it_fails():
                fluent.end_run("FAILED" if failed else "FINISHED")
            self._set_uri(self._former_uri)
            fluent._active_run_stack.get().extend(self._callers_runs)
            fluent._active_experiment_id = self._former_experiment
            os.environ.pop("MLFLOW_EXPERIMENT_ID", None)

    def name_review(self, review: Sealed) -> None:
        """Tag this run's MLflow run, which other processes may have written."""
        own = (v.mlflow_run_id for v in review.assets.values() if v.dagster_run_id == review.record["dagster_run_id"])
        for run_id in set(own) - {None}:
            with self._unless_it_fails():
                self._tracking.client().set_tag(run_id, "review_id", review.review_id)

    def track(self, name: str, table: Tables, versions: Mapping[str, AssetVersion]) -> str | None:
        """Log a step that was built, by its first table, and return the run's id if there was anything to log."""
        log = getattr(self, f"_log_{name.removeprefix('frequency_').removeprefix('severity_')}", None)
        run_id = None
        if log is not None and not self._is_lost:
            tags = {f"version.{asset}": f"{v.delta_version} {v.content_hash}" for asset, v in versions.items()}
            rows = table(name)
            with self._unless_it_fails():
                self._mlflow.set_tags(tags)
                log(name.partition("_")[0], rows)
                run_id = str(self._mlflow.active_run().info.run_id)
        return run_id

    def _log_feature_spec(self, _: str, table: pl.DataFrame) -> None:
        self._log_files("feature_spec", {f"{basis}.json": spec.encode() for basis, spec in table.rows()})

    def _log_tuning(self, target: str, table: pl.DataFrame) -> None:
        from mlflow.entities import Metric, Param

        parent, now = self._mlflow.active_run().info, int(time.time() * 1000)
        for row in table.to_dicts():
            tags = {
                "mlflow.parentRunId": parent.run_id,
                "study": f"{row['peril']} {target}",
                "pruned": str(row["pruned"]),
            }
            run = self._client.create_run(
                parent.experiment_id, tags=tags, run_name=f"{tags['study']} trial {row['trial']}"
            ).info.run_id
            self._client.log_batch(
                run,
                [Metric("gain", row["gain"], now, 0)],
                [Param(key, str(value)) for key, value in json.loads(row["parameters"]).items()],
            )
            self._client.set_terminated(run)
        studies = table.group_by("peril", maintain_order=True).agg(pl.col("choice").drop_nulls().first(), pl.len())
        self._mlflow.log_params(
            {
                f"{target}.{number}_{safe_name(peril)}.trees": choice or "none"
                for number, (peril, choice, _) in enumerate(studies.rows())
            }
        )

    def _log_model(self, target: str, table: pl.DataFrame) -> None:
        files = {}
        for basis in ("judged", "release"):
            for number, row in enumerate(table.filter(basis=basis).to_dicts()):
                stem, trees = f"{basis}/{number}_{safe_name(row['peril'])}", row.pop("trees")
                files[f"{stem}.json"] = json.dumps(row | {"additive": json.loads(row["additive"])}).encode()
                files |= {f"{stem}.cbm": trees} if trees else {}
        self._log_files(f"{target}_model", files)

    def _log_conformal_calibration(self, _: str, table: pl.DataFrame) -> None:
        overall = table.filter(pl.col("peril").is_null(), basis="judged", interval="claim_cost")
        self._mlflow.log_params(
            {
                "conformal_score": overall["score"][0],
                "conformal_level": overall["level"][0],
                "calibration_size": overall["size"].sum(),
            }
        )

    def _log_coverage(self, _: str, table: pl.DataFrame) -> None:
        self._log_figures("coverage", coverage_summary(table))

    def _log_performance(self, _: str, table: pl.DataFrame) -> None:
        self._log_figures("holdout", table.row(0, named=True))

    def _log_indication(self, _: str, table: pl.DataFrame) -> None:
        self._log_figures("indication", table.row(0, named=True))

    def _log_figures(self, prefix: str, figures: Mapping[str, Any]) -> None:
        self._mlflow.log_metrics(
            {f"{prefix}_{name}": value for name, value in figures.items() if isinstance(value, float)}
        )

    def _log_files(self, path: str, files: Mapping[str, bytes]) -> None:
        with TemporaryDirectory() as folder:
            for name, content in files.items():
                (file := Path(folder, name)).parent.mkdir(exist_ok=True)
                file.write_bytes(content)
            self._mlflow.log_artifacts(folder, path)
