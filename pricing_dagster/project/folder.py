"""Loading a project's `review.yaml` and `transforms.py`. The YAML can run no code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from pricing_dagster.errors import SettingsError
from pricing_dagster.project.settings import Settings
from pricing_dagster.section import checked

SETTINGS_FILE = "review.yaml"
MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000


@dataclass(frozen=True)
class Choices:
    """A project's settings and its transforms' text, read once so that a run sees one version of each."""

    folder: Path
    settings: Settings
    transforms: str | None


class _Loader(yaml.SafeLoader):
    """Refuses what YAML would let pass silently or at great cost: repeated keys, deep nesting, and aliases that
    multiply.
    """

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"it is nested over {MAX_DEPTH} deep", problem_mark=self.get_mark())
        node: Any = super().compose_node(parent, index)
        self.depth -= 1
        if not hasattr(node, "values"):
            inside = (
                []
                if isinstance(node.value, str)
                else [part for item in node.value for part in (item if isinstance(item, tuple) else (item,))]
            )
            node.values = 1 + sum(getattr(part, "values", MAX_VALUES) for part in inside)
        if node.values > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it holds over {MAX_VALUES:,} values", problem_mark=node.start_mark)
        seen = set()
        for key in (
            (key for key, _ in node.value if isinstance(key.value, str)) if isinstance(node, yaml.MappingNode) else ()
        ):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} appears twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingsError(f"{path} is over {MAX_BYTES:,} bytes. Keep data in data files.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not in the encoding UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        remedy = (
            "Name a project folder, or make one with `pricing init`"
            if path.name == SETTINGS_FILE
            else "Check features.transforms"
        )
        raise SettingsError(f"{path} could not be read: {error.strerror}. {remedy}.") from None


def load_settings(folder: Path) -> Settings:
    try:
        values = yaml.load(_text(folder / SETTINGS_FILE), _Loader)  # noqa: S506
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise SettingsError(
            f"{SETTINGS_FILE}{f', line {mark.line + 1}' if mark else ''}: {problem}. Correct the YAML."
        ) from None
    # A section with all its lines commented out is no section.
    filled = {key: value for key, value in values.items() if value is not None} if isinstance(values, dict) else values
    return checked(Settings, filled, SETTINGS_FILE)


def load_choices(folder: Path) -> Choices:
    settings = load_settings(folder)
    if (name := settings.features.transforms) is None:
        return Choices(folder, settings, None)
    if not name.endswith(".py") or Path(name).is_absolute() or ".." in Path(name).parts:
        raise SettingsError(
            f"{SETTINGS_FILE}: features.transforms must name a .py file inside the project. Move {name} there."
        )
    return Choices(folder, settings, _text(folder / name))
