"""What the functions of the API accept, and how that becomes plain values."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from ml_collections import ConfigDict

Location = str | os.PathLike[str]
ConfigSource: TypeAlias = Location | ConfigDict
Data: TypeAlias = Location | Sequence[Location]
Overrides = Mapping[str, Any] | None


def plain_values(overrides: Overrides) -> dict[str, Any]:
    return {key: plain(value) for key, value in (overrides or {}).items()}


def plain(value: Any) -> Any:
    """Paths and NumPy's numbers as what a config can hold."""
    if isinstance(value, list | tuple):
        return tuple(map(plain, value))
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
