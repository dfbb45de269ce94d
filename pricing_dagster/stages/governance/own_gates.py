"""A project's own gates. They are run from the text of their file, so that replay needs only the audit record."""

import ast
import math
import re
import sys
import traceback
import types
from collections.abc import Callable, Collection
from dataclasses import replace
from decimal import Decimal
from hashlib import sha256
from numbers import Real

import polars as pl

from pricing_dagster.core.errors import SettingsError, suggestion
from pricing_dagster.stages.governance.definition import Gate, collecting_gates
from pricing_dagster.stages.governance.verdicts import WORST_FIRST, Result, not_computed
from pricing_dagster.stages.rates.settings import ASSUMED

Reader = Callable[[str], pl.DataFrame]
_KEY = "governance.gates"
_VALID_NAME = re.compile(r"[A-Za-z0-9_]+")  # as Dagster allows for a check
_CLOCK_CALLS = ("today", "now", "utcnow")
_FIGURES = ("figure", "threshold", "lower", "upper")
_LONGEST_REASON = 600


def load_own_gates(source: str | None, built_in: Collection[str]) -> list[Gate[Reader]]:
    """Run the file's text, and return its gates in the order that it defines them."""
    if source is None:
        return []
    module = types.ModuleType(f"pricing_gates_{sha256(source.encode()).hexdigest()[:12]}")
    sys.modules[module.__name__] = module  # dataclasses look their module up here
    code = _compiled(source)
    try:
        with collecting_gates() as gates:
            exec(code, vars(module))  # noqa: S102
    except (Exception, SystemExit) as error:
        raise SettingsError(f"{_describe(error)}. Correct the Python.") from None
    for each in (*gates, *vars(module).values()):
        if isinstance(each, Gate) and each.test.__module__ != module.__name__:
            raise SettingsError(f"{_KEY}: the gate {each.name} is imported, and so would not be recorded. Move it in.")
    if not gates:
        raise SettingsError(f'{_KEY}: the file defines no gate. Put @gate(advice="...") above a function.')
    # Gates and assumed settings are waived by name, and each gate is a Dagster check beside its table's own.
    taken = dict.fromkeys(built_in, "a built-in gate") | dict.fromkeys(ASSUMED, "a setting that may be assumed")
    taken["schema"] = "every table's own check"
    for each in gates:
        _check_definition(each, taken)
        taken[each.name] = "another gate in the file"
    return gates


def _compiled(source: str) -> types.CodeType:
    try:
        tree = ast.parse(source, _KEY)
        code = compile(tree, _KEY, "exec")
    except SyntaxError as error:
        raise SettingsError(f"{_KEY}, line {error.lineno}: {error.msg}. Correct the Python.") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in _CLOCK_CALLS:
            raise SettingsError(
                f"{_KEY}, line {node.lineno}: it reads the clock, so a review could not be replayed. Use "
                "valuation_date in the table periods."
            )
    return code


def _check_definition(gate: Gate[Reader], taken: dict[str, str]) -> None:
    if not isinstance(gate.name, str) or not _VALID_NAME.fullmatch(gate.name):
        raise SettingsError(f"{_KEY}: {gate.name!r} cannot name a gate. Use only A to Z, digits and underscores.")
    if gate.name in taken:
        raise SettingsError(f"{_KEY}: {gate.name} is the name of {taken[gate.name]}. Rename it.")
    if not isinstance(gate.advice, str) or not gate.advice.strip():
        raise SettingsError(f"{_KEY}: the gate {gate.name} needs advice. Say in words what to do if it fails.")


def _describe(error: BaseException) -> str:
    """The error, and the last line of the file that it passed through."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == _KEY]
    place = f"{_KEY}, line {lines[-1]}" if lines else _KEY
    reason = str(error).partition("\n")[0][:_LONGEST_REASON].rstrip(".")
    return f"{place}: {type(error).__name__}: {reason}"


def own_results(gate: Gate[Reader], table: Reader, readable: Collection[str]) -> list[Result]:
    """A gate that raises, finds nothing or measures something that is not a number has not passed."""

    def read(name: str) -> pl.DataFrame:
        if name not in readable:
            raise LookupError(f"A gate cannot read a table {name!r}. {suggestion(name, sorted(readable))}")
        return table(name).clone()  # later steps read the same frame

    try:
        results = gate(read)
    except (Exception, SystemExit) as error:
        return [not_computed(_describe(error))]
    if results in ([], [None]):
        return [not_computed("it gave no result")]
    return [_checked(gate.name, result) for result in results]


def _checked(name: str, result: object) -> Result:
    whose = f"{_KEY}: the gate {name}"
    if not isinstance(result, Result):
        raise SettingsError(f'{whose} must return a Result, such as Result("pass", "What was found.").')
    if not isinstance(result.verdict, str) or result.verdict not in WORST_FIRST:
        raise SettingsError(f"{whose} gave the verdict {result.verdict!r}. Use one of {', '.join(WORST_FIRST)}.")
    if not isinstance(result.finding, str):
        raise SettingsError(f"{whose} must give its finding in words, after the verdict.")
    subject = None if result.subject is None else str(result.subject)
    figures = {}
    for field in _FIGURES:
        value = getattr(result, field)
        if value is None:
            continue
        if not isinstance(value, Real | Decimal):
            raise SettingsError(f"{whose} gave a {type(value).__name__} as its {field}. Give one number.")
        # NaN is over no limit, so a gate that compared it would pass.
        if not math.isfinite(value):
            return not_computed(f"its {field} is {value}", subject)
        figures[field] = float(value)
    return replace(result, subject=subject, **figures)  # type: ignore[arg-type]
