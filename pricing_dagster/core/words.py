"""One way to write each kind of number. Nothing is written as a dash."""

import math
import re

NONE = "\u2013"
_MINUS = "\u2212"


def _signed(text: str) -> str:
    """A true minus sign, and none on a figure that rounds to zero."""
    return text.replace("-", _MINUS) if re.search("[1-9]", text) else text.lstrip("+-")


def count(value: float | None) -> str:
    return NONE if value is None else _signed(f"{value:,.0f}")


def money(value: float | None, currency: str = "") -> str:
    """Whole units from ten, then cents, and under 1 three figures."""
    if value is None:
        return NONE
    size = round(abs(value), 9)
    digits = 0 if size >= 10 or not size else max(2, 2 - math.floor(math.log10(size)))
    return _signed(f"{'-' if value < 0 else ''}{currency}{size:,.{digits}f}")


def percent(value: float | None, digits: int = 1) -> str:
    return NONE if value is None else _signed(f"{value:.{digits}%}")


def change(value: float | None, digits: int = 1) -> str:
    return NONE if value is None else _signed(f"{value:+.{digits}%}")


def decimal(value: float | None, digits: int = 3) -> str:
    return NONE if value is None else _signed(f"{value:,.{digits}f}")


def figures(value: float | None, digits: int = 3) -> str:
    """So many decimals, or more where those would leave under three figures, as for a rate on payroll.

    >>> figures(0.1234), figures(0.0000066)
    ('0.123', '0.00000660')
    """
    is_small = value is not None and 1e-12 < abs(value) < 1
    return decimal(value, max(digits, 2 - math.floor(math.log10(abs(value or 1)))) if is_small else digits)


def cost_level(priced_date: str | None) -> str:
    return f"at the cost level of {priced_date}" if priced_date else "at the data's own cost level"


def spaced(name: str) -> str:
    return name.replace("_", " ")


def listed(items: list[str], most: int = 6) -> str:
    shown = items if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1} more"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def markdown(text: str) -> str:
    """Text that Markdown will show as it is, on one line."""
    return re.sub(r"([\\`*_\[\]<>|#&~$]|:(?=//)|(?<=www)\.)", r"\\\1", " ".join(text.split()))


def safe_name(name: str) -> str:
    """Users' text as part of a file's, a parameter's or an op's name."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name)[:60]
