"""The errors a user can put right. Anything else is a bug and keeps its traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

INTERRUPTED = "It was interrupted. What was finished is kept."


class PricingError(Exception):
    """One message that names what is wrong and how to fix it."""


class SettingsError(PricingError):
    """A mistake in `review.yaml` or `transforms.py`."""


class DataError(PricingError):
    """A mistake in the policies, the claims or the rows to be scored."""


class NoExtractError(DataError):
    """The extract has not come yet: its file is absent, or ends before the quarter. Waiting may put it right."""


class StoreError(PricingError):
    """The store is damaged, out of date, or lacks what was asked for."""


class OutageError(PricingError):
    """A server could not be reached. It says nothing of what is stored there, and another try may succeed."""


class TrackingError(PricingError):
    """MLflow could not be written to. It is only a view, so no review is the worse for it."""


def require_extra(module: str, key: str) -> None:
    if find_spec(module) is None:
        raise SettingsError(f"deployment.yaml: {key} needs {module}. In a clone, run: pip install '.[cluster]'")


def suggestion(name: str, known: Iterable[str]) -> str:
    """Name the nearest known name, or else the first few."""
    names = {option.casefold(): option for option in known}
    if nearest := get_close_matches(name.casefold(), names, n=1):
        return f"Did you mean {names[nearest[0]]!r}?"
    shown = ", ".join(list(names.values())[:30]) + (", ..." if len(names) > 30 else "")
    return f"The choices are: {shown}." if names else ""


def raise_all(problems: Iterable[str], kind: type[PricingError] = DataError) -> None:
    """Raise one error with a line for each problem, if there are any."""
    if found := list(dict.fromkeys(problems)):
        raise kind("\n".join(found))
