"""Grasp detection with GG-CNN. See docs/ggcnn.md.

python main.py --config=configs/ggcnn.py[:PRESET] [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs.base import Families, Measured, default_config
from trainers.methods.backbones import all_blocks
from trainers.methods.ggcnn import crop_for, short_side_for
from trainers.methods.measurements import batch_for, steps_for

COMMON = {
    "model.name": "ggcnn2",
    "optimizer.name": "adamw",
    "optimizer.clip_norm": 5.0,
    "optimizer.average_decay": 0.98,
    "schedule.name": "cosine",  # Down to 0, after a linear warm-up over a twentieth of the run.
    "loss.name": "masked",
    "augment.rotate": "any",
    "augment.zoom": (0.8, 1.25),
    "augment.shift": 0.3,
    "augment.flip": 0.5,
    "augment.depth_noise": 0.003,
}
SMALL_CROPS = COMMON | {
    "data.short_side": Measured(short_side_for, most=320),
    "data.image_size": Measured(crop_for, openings=1.6),
    "train.batch_size": 8,
    "optimizer.learning_rate": 3e-3,
}
ON_ACCELERATOR = {
    "train.batch_size": Measured(batch_for, per_device=16, one_more_per=400),
    # 100 epochs, but from 30,000 to a million images, and never under 30 epochs.
    "train.steps": Measured(steps_for, images=30_000, epochs=100, max_images=1e6, min_epochs=30),
}
RECIPES = {
    "generated": {**SMALL_CROPS, "train.steps": 1200},
    "cpu": {
        **SMALL_CROPS,
        "train.steps": Measured(steps_for, images=6000, epochs=20, max_images=60_000),
    },
    "accelerator": {
        **COMMON,
        **ON_ACCELERATOR,
        "data.short_side": Measured(short_side_for, most=480),
        "data.image_size": Measured(crop_for, openings=3),
        "optimizer.learning_rate": 2e-3,
    },
}
DINOV2 = {
    "model.name": "ggcnn3",
    "model.backbone": "dinov2_small",
    "model.pretrained": True,
    "optimizer.backbone_rate": 0.05,  # Factors on the rate of a transformer's unfrozen blocks.
    "optimizer.layer_decay": 0.8,
}
RECIPES |= {
    "dinov2_cpu": {
        **RECIPES["cpu"],
        **DINOV2,
        "model.frozen_blocks": all_blocks,
        "train.view_repeats": 4,
    },
    "dinov2_accelerator": RECIPES["accelerator"] | DINOV2,
}

#: The first row that fits your settings, and has a recipe for this machine, picks it.
FAMILIES: Families = [({"model.backbone": "dinov2_*"}, "dinov2")]

PUBLISHED = COMMON | {
    "description": "The original's recipe, for which it reports no score.",
    "preset.classes": 0,
    "data.image_size": (300, 300),
    "data.split": 0.9,
    "data.split_by": "image",
    "model.name": "ggcnn",
    "model.max_opening": 150,
    "model.remove_table": False,
    "model.depth_gain": 1.0,
    "train.epochs": 50,
    "train.steps_per_epoch": 1000,
    "train.batch_size": 8,
    "optimizer.name": "adam",
    "optimizer.learning_rate": 1e-3,
    "optimizer.clip_norm": None,
    "optimizer.average_decay": 0,
    "schedule.name": "exponential",
    "schedule.unit": "epochs",
    "schedule.every": 1,
    "schedule.factor": 0.95,
    "schedule.warmup_steps": 0,
    "eval.batch_size": 10,
    "eval.max_batches": 25,
    "augment.rotate": "quarter",
    "augment.zoom": (1, 2),
    "augment.shift": 0,
    "augment.flip": 0,
    "augment.depth_noise": 0,
    "loss.name": "squared",
    "test.blur": 2,
    "test.peak_distance": 20,
}
# How the presets differ from the original:
# - Validation is the same each time, on whole images, and GraspNet's is on held-out scenes.
# - Cos and sin are blurred, not the angle, and grasps may lie near the border.
# - Corners are never truncated, better GraspNet grasps cover worse ones, and holes are filled.
# - An image is resampled once, and repeats its edge where a turn leaves it.
# - Biases start at zero, and GGCNN3's kernels uniform within 1/sqrt(fan in).
PRESETS = {
    "cornell": {
        **PUBLISHED,
        "description": "The original's recipe. Foveal has not reproduced GG-CNN's score.",
        "preset.data": "the Cornell Grasping Dataset: its folders 01 to 10, with point clouds or "
        "depth TIFFs",
        "preset.images": 796,
        "preset.score": 0.73,  # As Kumra et al. quote it.
        "preset.metric": "grasp_accuracy",
        "preset.split": "val",
        "preset.split_images": 89,
        "preset.tolerance": 0.05,  # The standard error of that score on 89 images.
        "preset.settings": (("test.paper_crop", 300), ("test.border", 20)),
        "preset.differences": (
            "The score is of the papers' image-wise split, and this recipe holds out the last "
            "tenth of the images by name.",
        ),
        "data.scale": 1,
    },
    "jacquard": {
        **PUBLISHED,
        "preset.data": "Jacquard, from jacquard.liris.cnrs.fr",
        "preset.images": 49_000,
        "data.short_side": 300,
    },
    "graspnet": {
        **PUBLISHED,
        "preset.data": "GraspNet-1Billion with its rectangle labels, from graspnet.net",
        "preset.images": 25_600,
        "data.image_size": (480, 480),
        "data.channels": "rgbd",
        "data.scale": 1,
        "train.steps_per_epoch": 800,
        "train.batch_size": 32,
    },
}
PRESETS["cornell_ggcnn4"] = PRESETS["cornell"] | {
    "description": "Modified-GGCNN's recipe. Foveal has not reproduced its score.",
    "preset.score": 0.899,  # 80 of the last 89 images.
    "preset.tolerance": 0.03,
    "preset.differences": (),
    "data.channels": "rgbd",
    "model.name": "ggcnn4",
    "loss.name": "cross_entropy",
}


def get_config(preset: str | None = None) -> ConfigDict:
    return default_config("ggcnn", RECIPES, FAMILIES, PRESETS, preset)
