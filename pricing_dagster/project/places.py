"""Where a project keeps what it stores."""

from pathlib import Path

from pricing_dagster.errors import SettingsError
from pricing_dagster.storage.store import Store
from pricing_dagster.storage.tracking import Tracking


def open_store(folder: Path) -> Store:
    if not folder.is_dir():
        raise SettingsError(
            f"There is no project folder {folder}. Name one, or make one with `pricing init` or `pricing demo`."
        )
    return Store(str(folder / "store"))


def open_tracking(folder: Path, book: str) -> Tracking:
    return Tracking(folder / "store" / "mlflow", book)


def dagster_home(folder: Path) -> Path:
    return folder / "store" / "dagster"
