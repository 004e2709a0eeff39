"""Instance segmentation with a mask head on a detector. See docs/detr.md.

python main.py --config=configs/mask_detr.py [--config.data.path=DIR]
"""

from ml_collections import ConfigDict

from configs.base import default_config


def get_config() -> ConfigDict:
    config = default_config("mask_detr")
    config.optimizer.update(weight_decay=1e-4, average_decay=0.98, freeze=None)
    return config
