"""Rotated boxes with CenterNet. See docs/rotated.md.

python main.py --config=configs/rotated.py [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs import centernet
from configs.base import Families, Measured, default_config
from trainers.methods.backbones import all_blocks
from trainers.methods.measurements import by_object_side, size_for_objects
from trainers.methods.turning import batch_of_windows, by_directions, steps_of_windows, window_for

COMMON = centernet.COMMON | {
    "loss.overlap_weight": 5.0,
    "loss.code_weight": 1.0,
    # Turns would hide that people in an oblique view, say, always stand upright.
    "augment.rotation": Measured(by_directions, usual=0, any_angle=180),
}
PRETRAINED = COMMON | {"model.pretrained": True, "test.flip": True}
DINOV2 = PRETRAINED | {
    "model.name": "dinov2_small",
    "optimizer.backbone_rate": 0.05,
    "optimizer.layer_decay": 0.8,
}
# DINOv2 takes these from the recipes for upright boxes.
SIZED = (
    "model.widths", "model.head_width", "data.image_size", "train.batch_size", "train.steps",
    "optimizer.learning_rate",
)  # fmt: skip
RECIPES = {
    "generated": {
        **COMMON,
        "model.name": "resnet18_narrow",
        "data.image_size": (128, 128),
        "train.batch_size": 8,
        "train.steps": 1200,
        "optimizer.learning_rate": 5e-3,
    },
    # Objects seen from above are mostly small, and a ResNet learns them from windows around them.
    "cpu": {
        **PRETRAINED,
        "model.name": "resnet18",
        "model.stages": 3,
        "model.widths": Measured(by_object_side, under=24, small=(32, 48, 64), large=(48, 64)),
        "model.head_width": 32,
        "model.dilations": (1, 2),
        "model.extent_attention": False,  # It would differ between a window and the whole input.
        "data.image_size": Measured(size_for_objects, tokens=(384, 1280), object_side=32),
        "augment.window": Measured(window_for, least=128),
        "train.batch_size": Measured(batch_of_windows, pixels=160_000, least=4),
        "train.steps": Measured(steps_of_windows, megapixels=360, epochs=20, max_images=200_000),
        "optimizer.learning_rate": 3e-3,
        "optimizer.freeze": ("backbone/stem",),
        "optimizer.rate_multipliers": (("backbone", 0.3),),
    },
    "dinov2_cpu": {
        **DINOV2,
        **{key: centernet.RECIPES["cpu"][key] for key in SIZED},
        "model.frozen_blocks": all_blocks,
        "train.view_repeats": 7,
    },
    "accelerator": {
        **DINOV2,
        **{key: centernet.RECIPES["accelerator"][key] for key in SIZED},
        "model.frozen_blocks": 0,
    },
}

#: The first row that fits your settings, and has a recipe for this machine, picks it.
FAMILIES: Families = [({"model.name": "dinov2_*"}, "dinov2")]


def get_config() -> ConfigDict:
    return default_config("rotated", RECIPES, FAMILIES)
