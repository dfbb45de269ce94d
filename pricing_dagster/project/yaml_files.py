"""Reading a project's small text files. The YAML can run no code."""

from pathlib import Path
from typing import Any

import yaml

from pricing_dagster.core.errors import SettingsError

SETTINGS_FILE = "review.yaml"
MAX_BYTES = 1_000_000
MAX_DEPTH = 20
MAX_VALUES = 100_000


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
            # A child with no count yet is an alias of one of its own parents.
            node.values = 1 + sum(getattr(child, "values", MAX_VALUES) for child in _children(node))
        if node.values > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"it holds over {MAX_VALUES:,} values", problem_mark=node.start_mark)
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
        return node


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for key_and_value in node.value for part in key_and_value]
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []


def _refuse_repeated_keys(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            continue
        if key.value in seen:
            raise yaml.MarkedYAMLError(problem=f"the key {key.value} appears twice", problem_mark=key.start_mark)
        seen.add(key.value)


def read_text(path: Path, remedy: str) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingsError(f"{path} is over {MAX_BYTES:,} bytes. Keep data in data files.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not in the encoding UTF-8. Save it as UTF-8.") from None
    except OSError as error:
        raise SettingsError(f"{path} could not be read: {error.strerror}. {remedy}.") from None


def read_yaml(path: Path) -> Any:
    try:
        values = yaml.load(read_text(path, "Name a project folder, or make one with `pricing init`"), _Loader)  # noqa: S506
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        place = f"{path.name}, line {mark.line + 1}" if mark else path.name
        raise SettingsError(f"{place}: {problem}. Correct the YAML.") from None
    # A section with all its lines commented out is no section.
    return {key: value for key, value in values.items() if value is not None} if isinstance(values, dict) else values


def book_name(folder: Path) -> str | None:
    """The name in review.yaml, if the folder has one. Reading reviews needs none of the other settings."""
    path = folder / SETTINGS_FILE
    values = read_yaml(path) if path.exists() else None
    return str(values["name"]) if isinstance(values, dict) and "name" in values else None
