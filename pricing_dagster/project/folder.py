"""Loading a project's `review.yaml`, and the Python files that it names."""

from dataclasses import dataclass
from pathlib import Path

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.section import checked
from pricing_dagster.project.settings import Settings
from pricing_dagster.project.yaml_files import SETTINGS_FILE, read_text, read_yaml


@dataclass(frozen=True)
class Choices:
    """A project's settings and the text of its Python files, read once so that a run sees one version of each."""

    folder: Path
    settings: Settings
    transforms: str | None
    gates: str | None = None


def load_settings(folder: Path) -> Settings:
    settings = checked(Settings, read_yaml(folder / SETTINGS_FILE), SETTINGS_FILE)
    for name, changes in settings.scenarios.items():
        settings.changed(changes, f"{SETTINGS_FILE}: the scenario {name}")
    return settings


def load_choices(folder: Path) -> Choices:
    return choices_of(folder, load_settings(folder))


def choices_of(folder: Path, settings: Settings) -> Choices:
    transforms = _python_text(folder, "features.transforms", settings.features.transforms)
    gates = _python_text(folder, "governance.gates", settings.governance.gates)
    return Choices(folder, settings, transforms, gates)


def _python_text(folder: Path, key: str, name: str | None) -> str | None:
    if name is None:
        return None
    if not name.endswith(".py") or Path(name).is_absolute() or ".." in Path(name).parts:
        raise SettingsError(f"{SETTINGS_FILE}: {key} must name a .py file inside the project. Move {name} there.")
    return read_text(folder / name, f"Check {key}")
