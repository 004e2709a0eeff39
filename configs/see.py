"""Reading text with SEE or with CTC. See docs/see.md.

python main.py --config=configs/see.py[:PRESET] [--config.data.path=DIR]
"""

from collections.abc import Callable

from ml_collections import ConfigDict

from configs.base import default_config


def get_config(preset: str | None = None) -> ConfigDict:
    config = default_config("see")
    config.optimizer.update(weight_decay=0.02, clip_norm=10.0, average_decay=0.98)
    if preset:
        PRESETS[preset](config)
    return config


def _published(config: ConfigDict, form: str, data: str, classes: int, images: int) -> None:
    """With the rate that its author advises, as the scripts' default does not converge."""
    config.preset.update(data=data, classes=classes, images=images)
    config.model.update(name="see", form=form, published=True, start=(0.9, 0.9), spread=False)
    config.model.keep_rotation = 0.5
    config.train.update(epochs=20, batch_size=32)
    config.optimizer.update(
        name="adam",
        learning_rate=1e-4,
        weight_decay=5e-4,
        no_decay=(),
        clip_norm=2,
        average_decay=0,
    )
    config.schedule.update(name="constant", warmup_steps=0)
    config.eval.update(fast_every=1000, fast_batches=200)
    config.curriculum.tolerance = 0.1
    config.augment.update(warp=0, blur=0, colour=0)
    config.loss.update(direction=0, height=0, outside=0)


def _svhn(config: ConfigDict) -> None:
    _published(config, "numbers", "SVHN's full numbers, from ufldl.stanford.edu", 10, 33_402)
    config.description = "The paper's accuracy is 0.952. Foveal has not reproduced it."
    config.data.image_size = (200, 200)
    config.loss.sum_over = "regions"


def _fsns(config: ConfigDict) -> None:
    _published(config, "signs", "the FSNS TFRecords of tensorflow/models", 133, 1_044_868)
    config.description = "The paper's sequence accuracy is 0.780. Foveal has not reproduced it."
    config.data.update(image_size=(150, 600), max_regions=6, max_length=21, drop_overlong=True)
    config.data.levels_by_words = (2, 3, 4, 5, 6)
    config.loss.update(sum_over="positions", region_weights=(1, 1.25, 2, 1.25))
    config.loss.update(direction=1, height=1, area_by_accuracy=2)


def _words(config: ConfigDict) -> None:
    _published(
        config, "words", "cropped words, such as Oxford's Synthetic Word Dataset", 51, 100_000
    )
    config.description = "The original's recipe, for which it reports no score."
    config.data.update(image_size=(64, 200), max_regions=23)
    config.curriculum.tolerance = 1.0
    config.loss.direction = 1


PRESETS: dict[str, Callable[[ConfigDict], None]] = {"svhn": _svhn, "fsns": _fsns, "words": _words}
