"""The config of the task in classify.py."""

from ml_collections import ConfigDict

from foveal.extend import base_config


def get_config() -> ConfigDict:
    config = base_config("classify")
    config.model.update(name="three convolutions", width=32)
    config.train.update(steps=500, batch_size=16)
    config.optimizer.learning_rate = 3e-3
    return config
