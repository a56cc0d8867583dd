"""Failures that a user can act on. The command line shows them without a traceback."""

from typing import Any


class DrimError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_code = 1

    def __init__(self, message: str, result: dict[str, Any] | None = None) -> None:
        """`result` is whatever the work still has to report."""
        super().__init__(message)
        self.result = result or {}


class InputError(DrimError, ValueError):
    """A mistake in data, settings or arguments. Running again unchanged cannot help."""

    exit_code = 2
