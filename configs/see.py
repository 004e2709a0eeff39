"""Reading text with SEE or with CTC. See docs/see.md.

python main.py --config=configs/see.py[:PRESET] [--config.data.path=DIR]

With data, a run takes the recipe `cpu` or `accelerator`, and without, `generated`. Naming another
network takes that network's recipe: see `FAMILIES`. A `Measured` value is computed from the data.
"""

from ml_collections import ConfigDict

from configs.base import Families, Measured, default_config
from trainers.methods.measurements import size_by_pixels, steps_for
from trainers.methods.see_data import if_rendered, part_of_run, rendered_steps
from trainers.methods.see_networks import line_size, tenth_of_run, word_crop

COMMON = {
    "optimizer.name": "adamw",
    "optimizer.weight_decay": 0.02,
    "optimizer.clip_norm": 10.0,
    "optimizer.average_decay": 0.98,
    "schedule.name": "cosine",  # Down to 0, after a linear warm-up over a twentieth of the run.
}
GENERATED = COMMON | {
    "train.batch_size": 32,
    "train.steps": 2000,
    "curriculum.steps": Measured(part_of_run, parts=3),
    "optimizer.learning_rate": 4e-3,
}
CPU = COMMON | {
    "train.batch_size": 32,
    "train.steps": Measured(steps_for, images=210_000),
    "optimizer.learning_rate": 4e-3,
    "augment.colour": 0.3,
}
ACCELERATOR = CPU | {
    "train.batch_size": 128,
    "train.steps": Measured(steps_for, images=1_024_000, epochs=10),
    "optimizer.learning_rate": 2e-3,
}

# Reads a cropped line whole, under the CTC loss. A small set begins on rendered lines.
CTC = {
    "data.image_size": Measured(line_size, height=32),
    "model.width": 32,
    "augment.warp": 0.15,
    "augment.blur": 0.3,
    "curriculum.steps": Measured(rendered_steps, parts=12),
    "curriculum.share": Measured(if_rendered, value=0.3),
    "curriculum.stop_when_settled": Measured(if_rendered, value=False),
}
# Counts and finds the words, and reads each under the CTC loss.
SMALL_SEE = {
    "data.image_size": Measured(size_by_pixels, pixels=96 * 128),
    "model.width": 32,
    "model.crop_size": Measured(word_crop, height=16),
    "model.start": (0.25, 0.7),
    "eval.every": tenth_of_run,  # Often, for the animation.
}
# The paper's networks, under a cross-entropy for each character.
PAPER = {
    "model.published": True,
    "model.spread": True,
    "model.start": (0.5, 0.8),
    "optimizer.learning_rate": 3e-4,
    "eval.every": tenth_of_run,
}
FORMS = {
    "numbers": {**PAPER, "data.image_size": (200, 200), "model.crop_size": (50, 50)},
    "words": {
        **PAPER,
        "data.image_size": (64, 200),
        "model.crop_size": (50, 50),
        "model.start": (0.9, 0.2),
    },
    "signs": {
        **PAPER,
        "data.image_size": (150, 600),
        "model.crop_size": (75, 100),
        "model.backbone": "resnet18",
    },
}
FORMS["dinov2"] = FORMS["signs"] | {
    "model.backbone": "dinov2_small",
    "model.pretrained": True,
    "optimizer.backbone_rate": 0.05,  # Factors on the rate of a transformer's unfrozen blocks.
    "optimizer.layer_decay": 0.8,
}
RECIPES = {
    "generated": GENERATED | SMALL_SEE,
    "cpu": CPU | SMALL_SEE,
    "accelerator": {
        **ACCELERATOR,
        **SMALL_SEE,
        "data.image_size": Measured(size_by_pixels, pixels=192 * 192),
    },
    "ctc_generated": GENERATED | CTC,
    "ctc_cpu": CPU | CTC,
    "ctc_accelerator": {**ACCELERATOR, **CTC, "model.width": 64},
}
for form, network in FORMS.items():
    RECIPES[f"{form}_generated"] = GENERATED | network
    RECIPES[f"{form}_cpu"] = CPU | network
    RECIPES[f"{form}_accelerator"] = ACCELERATOR | network

# Unless you name them, `model.name` and `model.form` follow from the images' shapes.
#: The first row that fits your settings, and has a recipe for this machine, picks it.
FAMILIES: Families = [
    ({"model.name": "ctc"}, "ctc"),
    ({"model.backbone": "dinov2_*", "data.path": "*"}, "dinov2"),
    ({"model.form": "signs"}, "signs"),
    ({"model.form": "words"}, "words"),
    ({"model.published": True}, "numbers"),
]

# With the rate that its author advises, as the scripts' default does not converge.
PUBLISHED = {
    "model.name": "see",
    "model.start": (0.9, 0.9),
    "model.spread": False,
    "train.epochs": 20,
    "train.batch_size": 32,
    "train.matmul_precision": None,
    "optimizer.name": "adam",
    "optimizer.learning_rate": 1e-4,
    "optimizer.weight_decay": 5e-4,
    "optimizer.no_decay": (),
    "optimizer.clip_norm": 2,
    "schedule.name": "constant",
    "schedule.warmup_steps": 0,
    "eval.fast_every": 1000,
    "eval.fast_batches": 200,
    "curriculum.tolerance": 0.1,
    "loss.direction": 0,
    "loss.height": 0,
    "loss.outside": 0,
}
# How the presets differ from the original, which names no batch size:
# - `svhn` takes the images as they are, and does not crop them to the labelled digits.
# - The area's weight follows this batch's word accuracy, not the previous one's.
# - Refinement starts as the identity, and the recogniser's unused layer is left out.
# - Images are resized by area or bilinearly, not by Lanczos, and forget gates start open.
PRESETS = {
    "house_numbers": {
        **COMMON,
        **FORMS["numbers"],
        "description": "The SVHN form at half its width, on generated house numbers.",
        "data.house_numbers": True,
        "data.image_size": (64, 64),
        "model.name": "see",
        "model.form": "numbers",
        "model.width": 16,
        "model.crop_size": (40, 64),
        "model.start": (0.32, 0.85),
        "model.keep_rotation": 0,
        "train.batch_size": 32,
        "loss.area_by_accuracy": 0.5,  # Or the crops widen to a third of the image.
        "train.steps": 7000,
        "curriculum.steps": Measured(part_of_run, parts=5),
        "curriculum.share": 0.8,
        "curriculum.stop_when_settled": False,
        "optimizer.learning_rate": 3e-3,
        "optimizer.clip_norm": 2,
        "optimizer.rate_multipliers": (("localiser", 0.15),),
    },
    "svhn": {
        **FORMS["numbers"],
        **PUBLISHED,
        "description": "The original's recipe. Foveal has not reproduced the paper's score.",
        "preset.data": "SVHN's full numbers, from ufldl.stanford.edu",
        "preset.classes": 10,
        "preset.images": 33_402,
        "preset.score": 0.952,
        "preset.metric": "sequence_accuracy",
        "preset.split": "test",
        "preset.split_images": 13_068,
        "preset.tolerance": 0.01,
        "preset.differences": (
            "The score is of crops around the numbers, and this recipe reads whole images.",
            "The settings that gave the score were never published.",
        ),
        "model.form": "numbers",
        "loss.sum_over": "regions",
    },
    "fsns": {
        **FORMS["signs"],
        **PUBLISHED,
        "description": "The original's recipe. Foveal has not reproduced the paper's score.",
        "preset.data": "the FSNS TFRecords of tensorflow/models",
        "preset.classes": 133,
        "preset.images": 1_044_868,
        "preset.score": 0.78,
        "preset.metric": "sequence_accuracy",
        "preset.split": "test",
        "preset.split_images": 20_404,
        "preset.tolerance": 0.01,
        "data.max_regions": 6,
        "data.max_length": 21,
        "data.drop_overlong": True,
        "data.levels_by_words": (2, 3, 4, 5, 6),
        "model.form": "signs",
        "model.backbone": "resnet152",
        "loss.sum_over": "positions",
        "loss.region_weights": (1, 1.25, 2, 1.25),
        "loss.direction": 1,
        "loss.height": 1,
        "loss.area_by_accuracy": 2,
    },
    "words": {
        **FORMS["words"],
        **PUBLISHED,
        "description": "The original's recipe, for which it reports no score.",
        "preset.data": "cropped words, such as Oxford's Synthetic Word Dataset",
        "preset.classes": 51,
        "preset.images": 100_000,
        "data.max_regions": 23,
        "model.form": "words",
        "curriculum.tolerance": 1.0,
        "loss.direction": 1,
    },
}


def get_config(preset: str | None = None) -> ConfigDict:
    return default_config("see", RECIPES, FAMILIES, PRESETS, preset)
