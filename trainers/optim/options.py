"""Passing a config section to the optimizer or schedule that it names."""

import inspect
from collections.abc import Callable
from typing import Any


def options_for(kind: Callable[..., Any], section: Any) -> dict[str, Any]:
    """The config values in `section` that `kind` takes as keyword-only arguments."""
    parameters = inspect.signature(kind).parameters.values()
    names = [parameter.name for parameter in parameters if parameter.kind == parameter.KEYWORD_ONLY]
    return {name: section[name] for name in names if section[name] is not None}
