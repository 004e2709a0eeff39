"""Instance segmentation with a mask head on a detector. See docs/detr.md.

python main.py --config=configs/mask_detr.py [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs import centernet, detr
from configs.base import Families, Measured, default_config
from trainers.methods.detr_keys import canvas_for
from trainers.methods.measurements import by_budget, has_both_orientations, steps_for

COMMON = {
    "optimizer.weight_decay": 1e-4,
    "loss.mask_weight": 1.0,
    "augment.zoom": (0.75, 1.33),
    "augment.flip": 0.5,
    "augment.colour": 0.25,
}
MASK_HEADS = {
    "generated": {"model.mask_width": 32, "loss.regions": 2},
    "cpu": {"model.mask_width": 64, "loss.regions": 4},
    "accelerator": {"model.mask_width": 128, "loss.regions": 16},
}


def with_masks(name: str, detector: dict) -> dict:
    """The detector's recipe of that `name`, under the mask head and with its augmentation."""
    dropped = ("augment.", "test.flip", "model.boxes")
    kept = {key: value for key, value in detector[name].items() if not key.startswith(dropped)}
    return kept | COMMON | MASK_HEADS[name.rpartition("_")[2]]


# The head starts from nothing, beside a detector that needs only a nudge.
RECIPES = {
    name: with_masks(name, detr.RECIPES) | {"optimizer.mask_head_rate": 30.0}
    for name in detr.RECIPES
    if name != "published"
}
# A new head needs more steps, and outlines need more pixels.
CANVAS = Measured(canvas_for, pixels=(480 * 640, 608 * 800), object_side=48)
for name in ("cpu", "scratch_cpu", "backbone_cpu", "dinov2_cpu"):
    RECIPES[name] |= {
        "data.by_orientation": Measured(has_both_orientations),
        "data.image_size": Measured(by_budget, size=CANVAS, teraflops=45),
        "train.batch_size": 2,
        "optimizer.learning_rate": 1e-4,
    }
RECIPES["cpu"]["train.steps"] = detr.BACKBONE_FROZEN
for name in MASK_HEADS:
    RECIPES[f"centernet_{name}"] = with_masks(name, centernet.RECIPES) | {
        "model.detector": "centernet"
    }
RECIPES["centernet_cpu"]["train.steps"] = Measured(
    steps_for, megapixels=614.4, epochs=21, max_images=105_000
)
RECIPES |= {
    "centernet_resnet_cpu": {
        **RECIPES["centernet_cpu"],
        "model.name": "resnet18",
        "optimizer.freeze": ("backbone/stem", "backbone/stage1_*"),
        "train.steps": Measured(steps_for, megapixels=204.8, epochs=3, max_images=15_000),
    },
    "centernet_resnet_accelerator": {**RECIPES["centernet_accelerator"], "model.name": "resnet18"},
}

#: The first row that fits your settings, and has a recipe for this machine, picks it.
FAMILIES: Families = [
    ({"model.detector": "centernet", "model.name": "dinov2_*"}, "centernet"),
    ({"model.detector": "centernet", "model.name": "*"}, "centernet_resnet"),
    ({"model.detector": "centernet", "model.pretrained": False}, "centernet_resnet"),
    ({"model.detector": "centernet"}, "centernet"),
    *detr.FAMILIES,
]


def get_config() -> ConfigDict:
    return default_config("mask_detr", RECIPES, FAMILIES)
