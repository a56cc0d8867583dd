"""Failures that a user can act on. The command line shows them without a traceback."""


class DrimError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_code = 1


class InputError(DrimError, ValueError):
    """A mistake in data, settings or arguments. Running again unchanged cannot help."""

    exit_code = 2
