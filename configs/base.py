"""What a config file starts from. docs/reference.md lists every key."""

from ml_collections import ConfigDict

from trainers.config.loading import base_config, default_config
from trainers.config.shared_keys import NO_DECAY

__all__ = ["NO_DECAY", "base_config", "default_config", "section"]


def section(**values: object) -> ConfigDict:
    """A group of keys. Types are checked later, with better messages than ConfigDict's own."""
    return ConfigDict(values, type_safe=False)
