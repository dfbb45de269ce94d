"""A gate: its name, its test, and what to do if it fails."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pricing_dagster.stages.governance.verdicts import Result

# What a gate is given: the `Evidence` if it is built in, and a reader of tables if it is a project's own.
type Test[Given] = Callable[[Given], Result | Iterable[Result]]


@dataclass(frozen=True)
class Gate[Given]:
    name: str
    advice: str
    test: Test[Given]

    def __call__(self, given: Given) -> list[Result]:
        found = self.test(given)
        return list(found) if isinstance(found, Iterable) else [found]


_collected: ContextVar[list[Gate[Any]] | None] = ContextVar("collected_gates", default=None)


def gate[Given](*, advice: str, name: str | None = None) -> Callable[[Test[Given]], Gate[Given]]:
    """Make a gate of a function that returns a `Result`, or yields several. It is named after the function.

    `advice` says what to do if it fails or warns. A project's own gate is given a function that reads a table by name.

    >>> @gate(advice="Phase the change in.")
    ... def modest_change(table):
    ...     change = table("rate_action")["change"][0]
    ...     return Result("fail" if change > 0.1 else "pass", f"Rates move by {change:+.1%}.", change, 0.1)
    >>> modest_change(lambda name: {"change": [0.15]})[0].verdict
    'fail'
    """

    def define(test: Test[Given]) -> Gate[Given]:
        defined = Gate(test.__name__ if name is None else name, advice, test)
        collected = _collected.get()
        if collected is not None:
            collected.append(defined)
        return defined

    return define


@contextmanager
def collecting_gates() -> Iterator[list[Gate[Any]]]:
    """Every gate defined meanwhile, so that none is lost for being made in a loop or for sharing a name."""
    collected: list[Gate[Any]] = []
    token = _collected.set(collected)
    try:
        yield collected
    finally:
        _collected.reset(token)
