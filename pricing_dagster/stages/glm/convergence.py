"""How a fit that stopped short of its optimum is reported."""

import warnings

NOT_CONVERGED = "did not converge"


class ConvergenceWarning(UserWarning):
    """An iterative fit stopped before its estimates had settled."""


def not_converged(subject: str) -> str:
    """The message, as a table's note or a warning gives it."""
    return f"{subject} {NOT_CONVERGED}, so its estimates may be inaccurate."


def warn_not_converged(subject: str, stacklevel: int = 1) -> None:
    """`stacklevel` counts from the caller."""
    warnings.warn(not_converged(subject), ConvergenceWarning, stacklevel=stacklevel + 1)
