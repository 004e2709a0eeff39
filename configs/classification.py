"""Image classification. See docs/classification.md.

python main.py --config=configs/classification.py [--config.data.path=DIR]
"""

from ml_collections import ConfigDict

from configs.base import default_config


def get_config() -> ConfigDict:
    config = default_config("classification")
    config.optimizer.update(weight_decay=0.05, clip_norm=5.0, average_decay=0.98)
    return config
