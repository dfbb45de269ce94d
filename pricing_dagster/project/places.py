"""Where a project keeps what it stores."""

from pathlib import Path

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.project.deployment import DEPLOYMENT_FILE, load_deployment
from pricing_dagster.project.yaml_files import book_name
from pricing_dagster.store.store import Store
from pricing_dagster.store.tracking import Tracking


def open_store(folder: Path) -> Store:
    if not folder.is_dir():
        raise SettingsError(
            f"There is no project folder {folder}. Name one, or make one with `pricing init` or `pricing demo`."
        )
    remote = load_deployment(folder).store
    own = folder / "store" / "tables"
    if remote and own.exists():
        raise SettingsError(
            f"{DEPLOYMENT_FILE} puts the store at {remote}, so the reviews in {own} would be left behind. Copy that "
            f"folder to {remote}/tables if they are wanted, and move it out of the project."
        )
    return Store(remote, book_name(folder)) if remote else Store(str(folder / "store"))


def open_tracking(folder: Path, book: str) -> Tracking:
    deployment = load_deployment(folder)
    return Tracking(folder / "store" / "mlflow", book, deployment.url("mlflow_url_env"), deployment.store)
