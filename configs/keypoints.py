"""Keypoints with a head on CenterNet. See docs/keypoints.md.

python main.py --config=configs/keypoints.py [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs import centernet
from configs.base import Families, Measured, default_config
from trainers.methods.backbones import all_blocks
from trainers.methods.measurements import by_budget, size_for_objects, steps_for
from trainers.methods.turning import by_directions

COMMON = centernet.COMMON | {
    "loss.giou_weight": 5.0,
    "loss.keypoint_weight": 2.0,
    "augment.zoom": (0.75, 1.33),
    "augment.colour": 0.4,  # The head reads pixels, and must not lean on their brightness.
    "augment.rotation": Measured(by_directions, usual=25, any_angle=180),
}
DINOV2 = COMMON | {
    "model.name": "dinov2_small",
    "model.pretrained": True,
    "optimizer.backbone_rate": 0.05,  # Factors on the rate of those blocks that are not frozen.
    "optimizer.layer_decay": 0.8,
    "test.flip": True,  # Flips hold only where `data.flip_idx` is known.
}
RECIPES = {
    "generated": {
        **COMMON,
        "model.name": "resnet18_narrow",
        "model.heatmap_size": 32,
        "model.keypoint_width": 48,
        "loss.regions": 2,
        "data.image_size": (128, 128),
        "train.batch_size": 8,
        "train.steps": 1000,
        "optimizer.learning_rate": 5e-3,
    },
    "cpu": {
        **DINOV2,
        "model.frozen_blocks": all_blocks,
        "train.view_repeats": 5,  # Steps per augmented view, whose features are computed once.
        "model.widths": (48, 96),
        "model.heatmap_size": 48,
        "model.keypoint_width": 96,
        "loss.regions": 3,
        # The fewest tokens of 16x16 pixels, in this range, at which each class spans 64 pixels.
        "data.image_size": Measured(
            by_budget,
            size=Measured(size_for_objects, tokens=(256, 768), object_side=64),
            teraflops=50,
        ),
        "train.batch_size": 4,
        "train.steps": Measured(
            steps_for, megapixels=1680, overhead=0.2, epochs=10, max_images=50_000
        ),
        "optimizer.learning_rate": 3e-3,
    },
    "accelerator": {
        **DINOV2,
        **centernet.ON_ACCELERATOR,
        "model.frozen_blocks": 0,
        "model.widths": (96, 192),
        "model.head_width": 96,
        "model.heatmap_size": 64,
        "model.keypoint_width": 192,
        "loss.regions": 8,
        "data.image_size": Measured(size_for_objects, tokens=(576, 2560), object_side=96),
        "optimizer.learning_rate": 1e-3,
    },
}
RECIPES["resnet_cpu"] = RECIPES["cpu"] | {
    "model.name": "resnet18",
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*"),
    "optimizer.rate_multipliers": (("backbone", 0.2),),
}

#: The first row that fits your settings, and has a recipe for this machine, picks it.
FAMILIES: Families = [
    ({"model.name": "dinov2_*"}, ""),
    ({"model.name": "*"}, "resnet"),
    ({"model.pretrained": False}, "resnet"),
]


def get_config() -> ConfigDict:
    return default_config("keypoints", RECIPES, FAMILIES)
