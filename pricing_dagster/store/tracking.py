"""A project's MLflow: where it lives, and its model registry. MLflow is imported only when it is used."""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pricing_dagster.core.errors import PricingError, TrackingError
from pricing_dagster.store.artifacts import movable
from pricing_dagster.store.files import replacing
from pricing_dagster.store.postgres import one_at_a_time

ALIAS = "champion"
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


@dataclass(frozen=True)
class Tracking:
    """In `folder`, unless it has a PostgreSQL `database`. Its artefacts then go with the tables, if those are on S3."""

    folder: Path
    experiment: str
    database: str | None = field(default=None, repr=False)
    store: str | None = None

    @property
    def uri(self) -> str:
        return self.database or _sqlite_url(self.folder / "mlflow.db")

    @property
    def artifacts(self) -> str:
        return f"{self.store}/mlflow" if self.database and self.store else (self.folder / "artifacts").as_uri()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Whatever MLflow or its database raises, as one message. A server's own words may repeat its URL."""
        try:
            yield
        except PricingError as error:
            raise TrackingError(str(error)) from None
        except Exception as error:
            if self.database:
                problem = f"MLflow failed ({type(error).__name__}). Check its database and the object store."
            else:
                reason = str(getattr(error, "orig", error)).partition("\n")[0][:200]
                problem = (
                    f"MLflow could not use {self.folder}: {reason}. Check its permissions and free space or, if it is "
                    "damaged, move that folder away: a new one is made, and no review depends on it."
                )
            raise TrackingError(problem) from None

    def client(self) -> Any:
        """A client, once the database and the experiment exist."""
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow import MlflowClient
        from mlflow.exceptions import MlflowException

        for name in ("mlflow", "alembic"):
            logging.getLogger(name).setLevel(logging.ERROR)
        if self.database:
            with one_at_a_time(self.database, "MLflow"):
                client = MlflowClient(self.uri, self.uri)
        else:
            self._prepare_folder()
            client = MlflowClient(self.uri, self.uri)
        try:
            if (experiment := client.get_experiment_by_name(self.experiment)) is None:
                client.create_experiment(self.experiment, self.artifacts)
            elif experiment.lifecycle_stage == "deleted":  # its name stays taken
                client.restore_experiment(experiment.experiment_id)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        return client

    def _prepare_folder(self) -> None:
        if not self.folder.exists():
            # Made aside and then moved: a database whose first migration was interrupted cannot be opened.
            with replacing(self.folder) as draft:
                draft.mkdir()
                _create_database(draft / "mlflow.db", self.artifacts)
        self._follow_move()

    def _follow_move(self) -> None:
        """MLflow keeps absolute paths and has no call to change them, but project folders get moved and copied."""
        with closing(sqlite3.connect(self.folder / "mlflow.db", timeout=60)) as database, database:
            places = database.execute("SELECT artifact_location FROM experiments")
            moved = {old for (old,) in places if old.endswith("/mlflow/artifacts")} - {self.artifacts}
            for old, (table, column) in product(moved, _PATH_COLUMNS):
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, self.artifacts))  # noqa: S608

    def register(self, name: str, review_id: str, loader_module: str, data: Path, requirements: list[str]) -> str:
        """The version of the registered model that holds this review, made if there is none."""
        client = self.client()
        import mlflow.pyfunc

        if _registered_model(client, name) is None:
            client.create_registered_model(name)
        for version in client.search_model_versions(f"tags.review_id = '{review_id}'"):
            if version.name == name:
                return str(version.version)
        run = client.create_run(
            client.get_experiment_by_name(self.experiment).experiment_id, run_name=f"release {review_id}"
        ).info
        with tempfile.TemporaryDirectory() as temporary:
            mlflow.pyfunc.save_model(
                path := f"{temporary}/model",
                loader_module=loader_module,
                data_path=str(data),
                pip_requirements=requirements,
            )
            client.log_artifacts(run.run_id, path, "model")
        client.set_terminated(run.run_id)
        return str(
            client.create_model_version(
                name, movable(f"{run.artifact_uri}/model"), run.run_id, tags={"review_id": review_id}
            ).version
        )

    def set_champion(self, name: str, version: str) -> None:
        self.client().set_registered_model_alias(name, ALIAS, version)

    def clear_champion(self, names: Iterable[str], review_ids: Collection[str]) -> None:
        """Where it is on one of these reviews. Another project may have come to use a name that this one has left."""
        client = self.client()
        for name in names:
            model = _registered_model(client, name)
            version = model.aliases.get(ALIAS) if model else None
            if version and client.get_model_version(name, version).tags.get("review_id") in review_ids:
                client.delete_registered_model_alias(name, ALIAS)


def _sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def _registered_model(client: Any, name: str) -> Any:
    from mlflow.exceptions import MlflowException

    try:
        return client.get_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return None


def _create_database(path: Path, artifacts: str) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(_sqlite_url(path), artifacts).engine.dispose()
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode = WAL")
