"""The files that a project reads or keeps, which no command may write over."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path, PurePath
from typing import Any

from pricing_dagster.core.errors import DataError, SettingsError
from pricing_dagster.project.yaml_files import SETTINGS_FILE, read_text, read_yaml
from pricing_dagster.stages.features.transforms import quoted_names
from pricing_dagster.stages.ingest.sources import files_named

_SOURCE_KEYS = (
    "policies.source",
    "claims.source",
    "losses.development.triangle",
    "rates.current_tariff",
    "rates.demand.offers.source",
)
_PYTHON_KEYS = {"transforms": "features.transforms", "gates": "governance.gates"}
_KEPT_FOLDERS = ("store", "reviews")


def _setting(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = settings.get(part) if isinstance(settings, dict) else None
    return settings


def sources_in(settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each key of `review.yaml` that names files, with its value."""
    for key in _SOURCE_KEYS:
        value = _setting(settings, key)
        if isinstance(value, str):
            yield key, value


def is_read_as(path: Path, folder: Path, source: str) -> bool:
    """Whether a source takes in this file, or would once it was written. A folder takes in all that it holds."""
    named = folder / Path(source).expanduser()
    if path.is_relative_to(named.resolve()):
        return True
    source = source.replace("{quarter}", "[0-9][0-9][0-9][0-9]Q[1-4]")
    if path in (file.resolve() for file in files_named(folder, source)):
        return True
    pattern = str((Path(glob.escape(str(folder.resolve()))) / Path(source).expanduser()).resolve())
    if "**" in pattern:
        return fnmatch(str(path), pattern.replace("**/", "*"))
    return any(place.match(pattern) for place in (path, *path.parents))


def require_free(out: Path, project: Path, reviewed: Iterable[Mapping[str, Any]]) -> None:
    """Refuse a file of this project, or of any project that it would be in. `reviewed` are past reviews' settings."""
    project = project.resolve()
    past_settings = list(reviewed)
    link = out.absolute().parent.resolve() / out.name
    for path in {link, out.resolve()}:
        around = (folder for folder in path.parents if (folder / SETTINGS_FILE).exists() or _has_store(folder))
        for folder in {project, *around}:
            use = _use_of(path, folder, past_settings if folder == project else [])
            if use:
                raise DataError(f"--out names {out}, which {use}. Name another file.")


def _use_of(path: Path, folder: Path, past_settings: list[Mapping[str, Any]]) -> str | None:
    """What the project in `folder` needs this file for, if anything."""
    for name in _KEPT_FOLDERS:
        if path.is_relative_to((folder / name).resolve()):
            return f"is in the project's {name} folder"
    current = read_yaml(folder / SETTINGS_FILE) if (folder / SETTINGS_FILE).exists() else {}
    sources = dict.fromkeys(source for settings in (current, *past_settings) for source in sources_in(settings))
    for key, source in sources:
        if is_read_as(path, folder, source):
            return f"{key} ({source}) reads"
    for contents, key in _PYTHON_KEYS.items():
        name = _setting(current, key)
        if not isinstance(name, str) or not (folder / name).is_file():
            continue
        if path == (folder / name).resolve():
            return f"{key} ({name}) reads"
        if path.exists() and path.name in _files_quoted(read_text(folder / name, f"Check {key}")):
            return f"the {contents} name"
    return None


def files_quoted_by(python: str, folder: Path) -> list[Path]:
    """Those that a project's own code may read, such as a look-up table."""
    paths = {place / text for place in (folder, Path.cwd()) for text in quoted_names(python)}
    return sorted(filter(os.path.isfile, paths))  # unlike Path.is_file, it takes any text


def _files_quoted(python: str) -> set[str]:
    try:
        return {PurePath(text).name for text in quoted_names(python)}
    except SettingsError:  # Scoring uses the recorded text, so a file that is half edited does not stop it.
        return set(re.findall(r"[^/'\"\n]+", python))


def _has_store(folder: Path) -> bool:
    return (folder / "store" / "tables").is_dir()
