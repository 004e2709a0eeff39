"""Object detection with CenterNet. Scores and times are in docs/centernet.md.

python main.py --config=configs/centernet.py [--config.data.path=DIR]
"""

from ml_collections import ConfigDict

from configs.base import base_config, section


def get_config() -> ConfigDict:
    config = base_config("centernet")
    config.data.max_objects = None  # Box slots per image. By default the most that any has.

    config.model.name = "resnet18"  # resnet18, resnet34, resnet50 or resnet101.
    config.model.width = None  # Channels of the first stage. ImageNet weights need 64.
    config.model.neck = None  # Channels of the three upsampling stages.
    config.model.skips = True  # Feed the backbone's finer maps into the neck.
    config.model.head_width = None
    config.model.size_prior = None  # The side, in output cells, that untrained boxes have.

    config.optimizer.weight_decay = 0.01
    config.optimizer.clip_norm = 35.0
    config.optimizer.average_decay = 0.98

    config.augment = section(
        zoom=(0.8, 1.25),  # Relative to showing the whole image.
        shift=0.05,  # As a share of the image.
        flip=0.5,  # Probabilities, left-right and up-down.
        flip_vertical=0.0,
        colour=0.25,  # The largest change of brightness, contrast and saturation.
    )
    config.loss = section(
        size_weight=0.1,
        offset_weight=1.0,
        round_radius_up=False,  # True for both is the MindSpore flavour.
        l1_per_object=False,
    )
    config.test = section(max_detections=100)
    return config
