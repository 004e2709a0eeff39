"""What the trainer raises when it has something to tell the user."""


class ConfigError(ValueError):
    """A setting or an argument is refused, before any work is done."""


class RunError(RuntimeError):
    """A run cannot go on. Its checkpoints are whole."""


class Interrupted(Exception):  # noqa: N818 - stopping on request is no error
    """A run was asked to stop, and has saved. The same call resumes it."""
