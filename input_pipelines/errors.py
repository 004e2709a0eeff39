"""What this package raises when a user can mend the cause."""


class DataError(ValueError):
    """A data set cannot be read. The message names the file and the cause."""
