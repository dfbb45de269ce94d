"""An MLflow plug-in that finds a registered model beside its database, so that it loads after a project is moved."""

from pathlib import Path
from typing import Any

SCHEME = "pricing-file"
_FOLDER = "/mlflow/artifacts/"


def movable(uri: str) -> str:
    return uri.replace("file:", f"{SCHEME}:", 1) if uri.startswith("file:") else uri


def open_artifacts(artifact_uri: str, tracking_uri: str | None = None, registry_uri: str | None = None) -> Any:
    """MLflow finds this function through the package's entry points."""
    import mlflow
    from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
    from sqlalchemy import make_url

    uri = artifact_uri.replace(f"{SCHEME}:", "file:", 1)
    registry = registry_uri or mlflow.get_registry_uri()
    if registry.startswith("sqlite:"):
        folder = Path(make_url(registry).database or "").absolute().parent
        uri = f"{(folder / 'artifacts').as_uri()}/{uri.rpartition(_FOLDER)[2]}"
    return LocalArtifactRepository(uri, tracking_uri, registry_uri)
