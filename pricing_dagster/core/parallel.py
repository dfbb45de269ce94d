"""Independent fits side by side, one to a core."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from threading import current_thread
from typing import Any

import polars as pl
from threadpoolctl import ThreadpoolController

_ROWS_FOR_THREADS = 500_000
_WORKER = "pricing-each"


@cache
def _pools() -> Any:
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager[Any]:
    """Results then do not depend on the number of cores, and small matrices go quicker."""
    limit: AbstractContextManager[Any] = _pools().limit(limits=1)
    return limit


def each[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job]) -> list[Result]:
    """Results in the order of the jobs. Polars counts the cores, as it heeds a container's quota."""
    with one_blas_thread(), ThreadPoolExecutor(pl.thread_pool_size(), _WORKER) as threads:
        return list(threads.map(work, jobs))


def each_if_large[Job, Result](work: Callable[[Job], Result], jobs: Iterable[Job], rows: int) -> list[Result]:
    """For jobs over so many rows. On a few, or inside `each`, threads would cost more than they save."""
    if rows < _ROWS_FOR_THREADS or current_thread().name.startswith(_WORKER):
        return [work(job) for job in jobs]
    return each(work, jobs)
