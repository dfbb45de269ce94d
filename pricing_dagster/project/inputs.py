"""The files that a project reads or keeps, which no command may write over."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path, PurePath
from typing import Any

from pricing_dagster.core.errors import DataError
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
_KEPT = ("store", "reviews")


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
    paths = {out.resolve(), out.absolute().parent.resolve() / out.name}  # a link, and the file that it points to
    for path in paths:
        around = (folder for folder in path.parents if (folder / SETTINGS_FILE).exists() or _has_store(folder))
        for folder in {project.resolve(), *around}:
            for name in _KEPT:
                if path.is_relative_to((folder / name).resolve()):
                    raise DataError(f"--out names {out}, which is in the project's {name} folder. Name another file.")
            current = read_yaml(folder / SETTINGS_FILE) if (folder / SETTINGS_FILE).exists() else {}
            every = (current, *(reviewed if folder == project.resolve() else ()))
            for key, source in dict.fromkeys(named for settings in every for named in sources_in(settings)):
                if is_read_as(path, folder, source):
                    raise DataError(f"--out names {out}, which {key} ({source}) reads. Name another file.")
            if path.exists() and path.name in _named_in_transforms(folder, current):
                raise DataError(f"--out names {out}, which the transforms name. Name another file.")


def _named_in_transforms(folder: Path, settings: Mapping[str, Any]) -> set[str]:
    name = _setting(settings, "features.transforms")
    if not isinstance(name, str) or not (folder / name).is_file():
        return set()
    return {PurePath(text).name for text in quoted_names(read_text(folder / name, "Check features.transforms"))}


def _has_store(folder: Path) -> bool:
    return (folder / "store" / "tables").is_dir()
