"""A team's own derived columns. The same list runs in training, scoring and replay."""

import ast
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from hashlib import sha256

import polars as pl

from pricing_dagster.core.errors import SettingsError

Transform = Callable[[pl.DataFrame], pl.DataFrame]
FILE = "transforms.py"


def _tree(source: str) -> ast.Module:
    try:
        return ast.parse(source, FILE)
    except SyntaxError as error:
        raise SettingsError(f"{FILE}, line {error.lineno}: {error.msg}. Correct the Python.") from None


def quoted_names(source: str) -> list[str]:
    """Every string and `pl.col.name` in the file, which takes in the columns it reads. Nothing is run."""
    nodes = list(ast.walk(_tree(source)))
    names = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    return names + [
        node.attr for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "attr", "") == "col"
    ]


def load_transforms(source: str | None) -> list[Transform]:
    """Run the file's text and return its TRANSFORMS."""
    if source is None:
        return []
    tree = _tree(source)
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if getattr(node.func, "attr", "") in ("today", "now", "utcnow"):
            raise SettingsError(
                f"{FILE}, line {node.lineno}: it reads the clock, so a review could not be replayed. Use the "
                "term's own dates."
            )
    module = types.ModuleType(f"pricing_transforms_{sha256(source.encode()).hexdigest()[:12]}")
    sys.modules[module.__name__] = module  # dataclasses look their module up here
    try:
        exec(compile(tree, FILE, "exec"), vars(module))  # noqa: S102
    except Exception as error:
        raise SettingsError(f"{FILE}{_where(error)}. Correct the Python.") from None
    transforms = getattr(module, "TRANSFORMS", None)
    if not isinstance(transforms, list | tuple) or not all(map(callable, transforms)):
        raise SettingsError(f"{FILE} must define TRANSFORMS, a list of functions from a DataFrame to a DataFrame.")
    return list(transforms)


def _where(error: Exception) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == FILE]
    reason = (str(error).splitlines() or [""])[0].split("; valid columns")[0]
    return f"{f', line {lines[-1]}' if lines else ''}: {type(error).__name__}: {reason}"


def name_of(transform: Transform) -> str:
    return getattr(transform, "__name__", type(transform).__name__)


def apply_transform(transform: Transform, rows: pl.DataFrame) -> pl.DataFrame:
    try:
        result = transform(rows.clone())
    except Exception as error:
        hidden = isinstance(error, pl.exceptions.ColumnNotFoundError | KeyError)
        hint = "Check the name: outcome and protected columns are hidden from transforms" if hidden else "Correct it"
        raise SettingsError(f"Transform {name_of(transform)} failed at {FILE}{_where(error)}. {hint}.") from None
    if not isinstance(result, pl.DataFrame) or result.height != rows.height:
        raise SettingsError(
            f"{FILE}: {name_of(transform)} must return a Polars DataFrame with one row for each row it is given."
        )
    return result


def apply_transforms(transforms: Sequence[Transform], rows: pl.DataFrame) -> pl.DataFrame:
    for transform in transforms:
        rows = apply_transform(transform, rows)
    return rows
