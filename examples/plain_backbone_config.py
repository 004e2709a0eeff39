"""CenterNet on the backbone in plain_backbone.py."""

from ml_collections import ConfigDict

from foveal.extend import packaged_config


def get_config() -> ConfigDict:
    config = packaged_config("centernet")
    config.model.update(name="plain", width=16)
    return config
