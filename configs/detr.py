"""Object detection with DETR. See docs/detr.md.

python main.py --config=configs/detr.py[:PRESET] [--config.data.path=DIR]
"""

from collections.abc import Callable

from ml_collections import ConfigDict

from configs.base import default_config


def get_config(preset: str | None = None) -> ConfigDict:
    config = default_config("detr")
    config.optimizer.update(weight_decay=1e-4, average_decay=0.98, freeze=None)
    if preset:
        PRESETS[preset](config)
    return config


def _coco(config: ConfigDict) -> None:
    """The authors' recipe for 16 GPUs, from an ImageNet backbone."""
    config.description = "The published AP is 0.420, after 500 epochs. Foveal has not run this."
    data = "COCO 2017: train2017, val2017 and annotations from cocodataset.org"
    config.preset.update(data=data, classes=80, images=118_287)
    config.data.update(image_size=(800, 1333), by_orientation=True, whole_cells=False)
    config.data.max_objects = 100
    config.model.update(name="resnet50", pretrained=True, pretrained_part="backbone")
    config.model.update(frozen="nothing", dropout=0.1)
    config.train.update(epochs=300, batch_size=64)
    config.optimizer.update(learning_rate=1e-4, clip_norm=0.1, no_decay=(), average_decay=0)
    config.schedule.update(name="multistep", unit="epochs", milestones=(200,), warmup_steps=0)
    config.augment.update(zoom=(0.6, 1.0), shift=0.2, colour=0)
    config.loss.iou_targets = False
    config.test.max_detections = 100


PRESETS: dict[str, Callable[[ConfigDict], None]] = {"coco": _coco}
