"""The Celery app that a run and its workers share. It loads no Polars or Delta, which must not be forked."""

import os
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from pricing_dagster.core.errors import OutageError, SettingsError, require_extra
from pricing_dagster.project.deployment import DEPLOYMENT_FILE, Deployment, load_deployment
from pricing_dagster.project.yaml_files import book_name
from pricing_dagster.store.bucket import require_own
from pricing_dagster.store.postgres import one_at_a_time

WORKER_PROJECT = "PRICING_WORKER_PROJECT"
_CELERY = {
    "task_track_started": True,
    "worker_disable_prefetch": True,  # a study must not wait behind a busy worker while another is idle
    "worker_max_memory_per_child": 1_500_000,  # in kB; a process that a large step has swollen is replaced after it
    "worker_redirect_stdouts": False,
}


def queue_of(deployment: Deployment) -> str:
    """One for each store, so that projects can share a broker."""
    return f"pricing-{sha256(str(deployment.store).encode()).hexdigest()[:12]}"


def _with_certificates_checked(url: str) -> str:
    """Celery refuses a rediss:// URL that does not say, and its broker would check nothing."""
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return url
    options = {"ssl_cert_reqs": "required", **dict(parse_qsl(parts.query))}
    return parts._replace(query=urlencode(options)).geturl()


def celery_settings(deployment: Deployment) -> dict[str, Any]:
    require_extra("dagster_celery", "broker_url_env")
    url = _with_certificates_checked(str(deployment.url("broker_url_env")))
    own = {"task_default_queue": queue_of(deployment), "task_time_limit": deployment.step_seconds}
    return {"broker": url, "backend": url, "config_source": _CELERY | own}


def broker_outage(deployment: Deployment) -> OutageError:
    return OutageError(
        f"Redis, at ${deployment.broker_url_env}, does not answer. Check that it is up, its password and certificate."
    )


def require_broker(app: Any, deployment: Deployment) -> None:
    from kombu.exceptions import OperationalError

    try:
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=1)
    except OperationalError, ValueError:
        raise broker_outage(deployment) from None


def serve(folder: Path, steps_at_once: int) -> None:
    """Do steps of this project's runs, until stopped."""
    if not (deployment := load_deployment(folder)).has_workers:
        raise SettingsError(f"A worker needs {DEPLOYMENT_FILE} in {folder}, with broker_url_env. Add it.")
    settings = celery_settings(deployment)
    # A worker that cannot reach these would take steps only to fail them.
    for whose in ("Dagster", "MLflow"):
        with one_at_a_time(str(deployment.url(f"{whose.lower()}_url_env")), whose):
            pass
    require_own(str(deployment.store), book_name(folder))
    from dagster_celery.executor import CeleryExecutor
    from dagster_celery.make_app import make_app
    from dagster_celery.tasks import create_task

    from pricing_dagster.orchestration.worker_task import StepTask

    os.environ |= {"PRICING_PROJECT": str(folder), WORKER_PROJECT: str(folder)}
    create_task(app := make_app(CeleryExecutor.for_cli(**settings).app_args()), base=StepTask)
    require_broker(app, deployment)
    queue = queue_of(deployment)
    options = {"queues": queue, "hostname": f"{queue}@%h.{os.getpid()}", "concurrency": steps_at_once}
    app.worker_main(
        ["--quiet", "worker", "--without-mingle", "--without-gossip", *(f"--{k}={v}" for k, v in options.items())]
    )
