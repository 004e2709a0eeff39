"""What a config file starts from. docs/reference.md lists every key."""

from trainers.config.files import base_config, default_config
from trainers.config.measurement import Measured
from trainers.config.recipes import Families

__all__ = ["Families", "Measured", "base_config", "default_config"]
