"""`deployment.yaml`: where a project's state lives and its steps run. No number depends on it."""

import os
import re
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.section import ENV_NAME, Section, checked
from pricing_dagster.project.yaml_files import read_yaml

DEPLOYMENT_FILE = "deployment.yaml"
_SCHEMES = {
    "dagster_url_env": ("postgresql+psycopg2://",),  # SQLAlchemy's default, psycopg 3, rejects Dagster's NOTIFY
    "mlflow_url_env": ("postgresql://", "postgresql+"),
    "broker_url_env": ("redis://", "rediss://"),
}


class Deployment(Section):
    """Without this file, everything is in the project's folder and runs in one process."""

    store: str | None = Field(None, description="Where tables, packs and artefacts go, such as s3://bucket/motor.")
    dagster_url_env: str | None = Field(
        None, pattern=ENV_NAME, description="The environment variable with the URL of Dagster's PostgreSQL database."
    )
    mlflow_url_env: str | None = Field(None, pattern=ENV_NAME, description="The same for MLflow's, another database.")
    broker_url_env: str | None = Field(
        None, pattern=ENV_NAME, description="The same for Redis. With it, steps run on workers."
    )
    concurrent_runs: int = Field(4, ge=1, le=64, description="With workers, the runs that may go at once.")
    patience_seconds: int = Field(
        60, ge=5, le=3_600, description="How long a worker may be silent before its step is tried again."
    )
    step_seconds: int = Field(
        7_200, ge=5, description="How long a step may take on a worker, before it is stopped and tried again."
    )

    @field_validator("store")
    @classmethod
    def _in_a_bucket(cls, store: str) -> str:
        if not re.fullmatch(r"s3://[a-z0-9.-]+(/[A-Za-z0-9][A-Za-z0-9_.-]*)+/?", store):
            raise ValueError("it must be s3://BUCKET/FOLDER, in letters, digits, dots, hyphens and underscores")
        return store.rstrip("/")

    @model_validator(mode="after")
    def _workers_share_everything(self) -> Self:
        lacking = [key for key in ("store", "dagster_url_env", "mlflow_url_env") if getattr(self, key) is None]
        if self.broker_url_env and lacking:
            raise ValueError(f"workers share no disk, so broker_url_env also needs {' and '.join(lacking)}")
        return self

    @property
    def has_workers(self) -> bool:
        return self.broker_url_env is not None

    def url(self, key: str) -> str | None:
        """The secret that a key's variable holds. No message repeats it."""
        if (name := getattr(self, key)) is None:
            return None
        if not (url := os.environ.get(name, "")).startswith(_SCHEMES[key]):
            raise SettingsError(
                f"{DEPLOYMENT_FILE}: {key} names the environment variable {name}. Set it to a URL that starts with "
                f"{_SCHEMES[key][0]}."
            )
        places = {other: os.environ.get(getattr(self, other) or "", "").partition("://")[2] for other in _SCHEMES}
        if twins := [other for other, place in places.items() if other != key and place == places[key]]:
            raise SettingsError(
                f"{DEPLOYMENT_FILE}: {key} and {twins[0]} give the same database, and their tables would clash. Make "
                "one for each."
            )
        return url


def load_deployment(folder: Path) -> Deployment:
    if (misnamed := folder / "deployment.yml").exists():
        raise SettingsError(f"{misnamed} would be ignored. Rename it to {DEPLOYMENT_FILE}.")
    if not (path := folder / DEPLOYMENT_FILE).exists():
        return Deployment()
    if not (values := read_yaml(path)):  # a failed copy must not start a second store on this disk
        raise SettingsError(f"{path} has no settings. Fill it in, or remove it to keep everything in the folder.")
    return checked(Deployment, values, DEPLOYMENT_FILE)
