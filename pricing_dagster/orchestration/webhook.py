"""Telling a team that something failed."""

import os
from collections.abc import Callable

from pricing_dagster.project.settings import Settings


def notify(settings: Settings, event: str, text: str, warn: Callable[[str], None]) -> None:
    """Post JSON that Slack and Teams can show as it is. The URL is a secret, so no message repeats it."""
    if (name := settings.schedule.webhook_env) is None:
        return
    import requests

    try:
        body = {"event": event, "book": settings.name, "text": f"{settings.name}: {text}"}
        requests.post(os.environ[name], json=body, timeout=10, allow_redirects=False).raise_for_status()
    except (KeyError, requests.RequestException) as error:
        warn(
            f"The webhook in ${name} was not called "
            f"({'it is not set' if isinstance(error, KeyError) else type(error).__name__})."
        )
