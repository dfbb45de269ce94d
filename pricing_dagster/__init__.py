"""An insurer's quarterly rate review as one Dagster asset graph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pricing_dagster.api import Project
    from pricing_dagster.core.errors import PricingError
    from pricing_dagster.orchestration.definitions import build_definitions
    from pricing_dagster.reviews.review import Review
    from pricing_dagster.stages.governance.definition import gate
    from pricing_dagster.stages.governance.verdicts import Result
    from pricing_dagster.stages.models.frames import fit_models

__all__ = ["PricingError", "Project", "Result", "Review", "build_definitions", "fit_models", "gate"]
_MODULES = {
    "PricingError": "core.errors",
    "Project": "api",
    "Result": "stages.governance.verdicts",
    "Review": "reviews.review",
    "build_definitions": "orchestration.definitions",
    "fit_models": "stages.models.frames",
    "gate": "stages.governance.definition",
}


def __getattr__(name: str) -> Any:
    """Each name loads its own libraries, so that scoring never waits for Dagster."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
