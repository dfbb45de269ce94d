"""The drafted files, as text with comments."""

import re
import textwrap
from pathlib import PurePath
from typing import Any

import yaml

from pricing_dagster.project.drafting.features import Proposal
from pricing_dagster.project.drafting.guesses import Guess
from pricing_dagster.stages.ingest.settings import Claims, Policies

SCHEMA_FILE = "review.schema.json"
_WHY_IGNORED = "# These hold policy data and can be large. Back the store up; do not commit it."
DEVELOPMENT_DOUBT = (
    "the release stops until something says how recent claims develop. Give claims.valued_on, "
    "claims.transaction_date, or a triangle or factors under losses.development; or if a reported claim's cost does "
    "not move, give the reason in losses.development.final"
)
_FINAL = "# losses: {development: {final: Claims are paid in full when they are reported}}"
_LATER = """
# Until these are given, a 70% target loss ratio, 85% retention and an elasticity of -1 are assumed.
# rates:
#   expenses: {claims_handling: 0.06, fixed: 0.05, variable: 0.15, profit: 0.05}
#   demand: {retention: 0.85, elasticity: -1}
"""
_TRANSFORMS_HEAD = '''\
"""Derived features. Each function sees one row's own columns, less outcomes and protected ones."""

import polars as pl
'''
_FUNCTION = """

def add_{name}(policies: pl.DataFrame) -> pl.DataFrame:
    return policies.with_columns({name}={expression})
"""
_EXAMPLE = """
# For example, and then name this file under features.transforms:
# def add_ratio(policies: pl.DataFrame) -> pl.DataFrame:
#     return policies.with_columns(ratio=pl.col("a") / pl.col("b"))
"""


def gitignore(existing: str, sources: list[str]) -> str:
    """The lines that are there, and after them any that are missing for the store and the data in the project."""
    inside = (source for source in sources if not PurePath(source).is_absolute())
    patterns = ["store/", "reviews/", "__pycache__/", *("/" + re.sub(r"([\[\]\\])", r"\\\1", name) for name in inside)]
    missing = [pattern for pattern in dict.fromkeys(patterns) if pattern not in existing.splitlines()]
    if not missing:
        return existing
    return "\n".join([*existing.splitlines(), *([""] if existing else []), _WHY_IGNORED, *missing, ""])


def _flow(value: Any) -> str:
    text = yaml.safe_dump(
        [value[0] if isinstance(value, list) and len(value) == 1 else value],
        default_flow_style=True,
        width=10**9,
        allow_unicode=True,
        sort_keys=False,
    )
    return text.strip()[1:-1]


def _comment(text: str, indent: str = "  ") -> str:
    return textwrap.fill(" ".join(text.split()), 110, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}#   ")


def _section(name: str, model: type[Policies | Claims], guesses: dict[str, Guess]) -> list[str]:
    lines = ["", f"{name}:"]
    for key, guess in guesses.items():
        words = f"CHECK: {guess.doubt}." if guess.doubt else model.model_fields[key].description
        if words and key not in ("source", "format"):
            lines.append(_comment(words))
        lines.append(f"  {key}: {_flow(guess.value)}")
    return lines


def _names(key: str, names: list[str]) -> list[str]:
    listed = yaml.safe_dump(names, default_flow_style=True, width=100, allow_unicode=True).strip()
    return [f"  {key}: " + listed.replace("\n", "\n  ")]


def has_history(claims: dict[str, Guess]) -> bool:
    return "transaction_date" in claims


def review_yaml(
    name: str, policies: dict[str, Guess], claims: dict[str, Guess], features: Proposal, faults: dict[str, str]
) -> str:
    lines = [
        f"# yaml-language-server: $schema={SCHEMA_FILE}",
        "# A first draft. Look at each line marked CHECK, then run `pricing check`.",
        f"name: {_flow(name)}",
    ]
    lines += ["# The day the extract runs to, if not the latest claim or start date.", "# valuation_date: YYYY-MM-DD"]
    lines += _section("policies", Policies, policies) + _section("claims", Claims, claims)
    if faults:
        lines += ["", *(_comment(f"CHECK: {doubt}", "") for doubt in faults.values())]
        lines += [
            "# Correct the data, or take the # off one line: accept leaves their cost out, and load spreads it "
            "over the book."
        ]
        lines += [f"# data_quality: {{{treatment}: [{', '.join(faults)}]}}" for treatment in ("accept", "load")]
    lines += [
        "",
        "features:",
        "  transforms: transforms.py" if features.derived else "  # transforms: transforms.py",
        _comment("CHECK: keep only what is known when a quote is given, and no personal detail."),
    ]
    lines += _names("numeric", features.numeric) + _names("categorical", features.categorical)
    for why in dict.fromkeys(features.left_out.values()):
        lines.append(
            _comment(
                f"Left out ({why}): {', '.join(name for name, reason in features.left_out.items() if reason == why)}"
            )
        )
    lines += [
        "",
        "# Columns used to test fairness, and never to price.",
        *(line[2:] for line in _names("protected", features.protected)),
    ]
    lines += [] if has_history(claims) else ["", _comment(f"CHECK: {DEVELOPMENT_DOUBT}.", ""), _FINAL]
    return "\n".join(lines) + "\n" + (_LATER if policies["premium"].value else "")


def transforms_py(features: Proposal) -> str:
    """The text of transforms.py: a function for each derived feature, or an example in comments."""
    functions = [_FUNCTION.format(name=name, expression=expression) for name, expression in features.derived.items()]
    listed = ", ".join(f"add_{name}" for name in features.derived)
    return f"{_TRANSFORMS_HEAD}{''.join(functions) or _EXAMPLE}\n\nTRANSFORMS = [{listed}]\n"
