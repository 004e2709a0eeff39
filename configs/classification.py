"""Image classification. See docs/classification.md.

python main.py --config=configs/classification.py [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs.base import Families, Measured, default_config
from trainers.methods.backbones import all_blocks
from trainers.methods.measurements import (
    batch_for,
    by_budget,
    size_by_tokens,
    size_of_area,
    steps_for,
)

COMMON = {
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.05,
    "optimizer.clip_norm": 5.0,
    "optimizer.average_decay": 0.98,
    "schedule.name": "cosine",  # Down to 0, after a linear warm-up over a twentieth of the run.
    "model.dropout": 0.3,
    "loss.label_smoothing": 0.1,  # Of the cross-entropy.
    "augment.zoom": (1.0, 1.3),
    "augment.flip": 0.5,
    "augment.colour": 0.2,
}
DINOV2 = COMMON | {
    "model.name": "dinov2_small",
    "model.pretrained": True,
    "model.head_width": 512,
    "optimizer.backbone_rate": 0.05,  # Factors on the rate of a transformer's unfrozen blocks.
    "optimizer.layer_decay": 0.8,
}
ON_ACCELERATOR = {
    "train.batch_size": Measured(batch_for, per_device=16, one_more_per=400),
    # 100 epochs, but from 30,000 to a million images, and never under 30 epochs.
    "train.steps": Measured(steps_for, images=30_000, epochs=100, max_images=1e6, min_epochs=30),
}
RECIPES = {
    "generated": {
        **COMMON,
        "model.name": "resnet18",
        "model.width": 16,
        "data.image_size": (48, 48),
        "train.batch_size": 32,
        "train.steps": 1000,
        "optimizer.learning_rate": 4e-3,
    },
    "cpu": {
        **DINOV2,
        "model.frozen_blocks": all_blocks,
        "train.view_repeats": 8,
        "data.image_size": Measured(
            by_budget, size=Measured(size_by_tokens, tokens=192), teraflops=20
        ),
        "train.batch_size": 32,
        "train.steps": Measured(steps_for, megapixels=315, epochs=12, max_images=60_000),
        "optimizer.learning_rate": 1e-3,
    },
    "accelerator": {
        **DINOV2,
        **ON_ACCELERATOR,
        "data.image_size": Measured(size_by_tokens, tokens=400),
        "optimizer.learning_rate": 5e-4,
    },
}
RECIPES |= {
    "resnet_cpu": {
        **RECIPES["cpu"],
        "model.name": "resnet18",
        "train.steps": Measured(steps_for, megapixels=187.7, epochs=3, max_images=15_000),
    },
    "resnet_accelerator": {**RECIPES["accelerator"], "model.name": "resnet18"},
    "dinov2_generated": {
        **RECIPES["cpu"],
        "model.pretrained": False,
        "data.image_size": (48, 48),
        "train.steps": 1000,
    },
}

# `--latency_ms` takes the first of these that is fast enough somewhere in its range of pixels.
FAST_DINOV2 = {
    "data.image_size": Measured(size_of_area),
    "data.pixel_range": (224 * 224, 320 * 320),
}
FAST_RESNET = {
    "model.name": "resnet18",
    "data.image_size": Measured(size_of_area),
    "data.pixel_range": (64 * 64, 224 * 288),
    "optimizer.rate_multipliers": (("backbone", 0.5),),
}
RESNET_TRAINS = {
    "optimizer.freeze": ("backbone/stem", "backbone/stage1_*"),
    "train.batch_size": 16,
    "train.steps": Measured(steps_for, images=6400, epochs=6, max_images=40_000),
}
RECIPES |= {
    "fast_dinov2_cpu": RECIPES["cpu"] | FAST_DINOV2,
    "fast_resnet_cpu": RECIPES["cpu"] | FAST_RESNET | RESNET_TRAINS,
    "fast_dinov2_accelerator": RECIPES["accelerator"] | FAST_DINOV2,
    "fast_resnet_accelerator": RECIPES["accelerator"] | FAST_RESNET,
}

#: The first row that fits your settings, and has a recipe for this machine, picks it.
FAMILIES: Families = [
    ({"model.name": "dinov2_*"}, "dinov2"),
    ({"model.name": "dinov2_*"}, ""),
    ({"model.name": "*"}, "resnet"),
    ({"model.pretrained": False}, "resnet"),
    ({"model.pretrained": True}, "dinov2"),
]


def get_config() -> ConfigDict:
    return default_config("classification", RECIPES, FAMILIES)
