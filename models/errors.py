"""What this package raises when a user can mend the cause."""


class ModelError(ValueError):
    """A network cannot be built as asked, or its weights cannot be loaded."""
