"""Loading a project's `review.yaml` and `transforms.py`."""

from dataclasses import dataclass
from pathlib import Path

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.section import checked
from pricing_dagster.project.settings import Settings
from pricing_dagster.project.yaml_files import SETTINGS_FILE, read_text, read_yaml


@dataclass(frozen=True)
class Choices:
    """A project's settings and its transforms' text, read once so that a run sees one version of each."""

    folder: Path
    settings: Settings
    transforms: str | None
    gates: str | None = None


def load_settings(folder: Path) -> Settings:
    return checked(Settings, read_yaml(folder / SETTINGS_FILE), SETTINGS_FILE)


def load_choices(folder: Path) -> Choices:
    settings = load_settings(folder)
    if (name := settings.features.transforms) is None:
        return Choices(folder, settings, None)
    if not name.endswith(".py") or Path(name).is_absolute() or ".." in Path(name).parts:
        raise SettingsError(
            f"{SETTINGS_FILE}: features.transforms must name a .py file inside the project. Move {name} there."
        )
    return Choices(folder, settings, read_text(folder / name, "Check features.transforms"))
