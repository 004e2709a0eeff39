"""The keys of a text config: their rules, their defaults and the network."""

from collections.abc import Sequence

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from input_pipelines.dataset import Dataset
from input_pipelines.example import Record
from input_pipelines.text import coding, rendering
from models.backbones.resnet import RESNETS, ResNet
from models.see.localisers import CountingLocaliser, PublishedLocaliser
from models.see.network import TextNetwork
from models.see.recognisers import LINE_STRIDE, LineRecogniser, SignRecogniser, SmallRecogniser
from trainers.config import rules
from trainers.config.settings import Settings
from trainers.errors import ConfigError
from trainers.machines.devices import Hardware
from trainers.tasks.options import defaults, see_data

VIEWS = {"signs": 4}
REGULARISERS = ("direction", "height", "area", "aspect", "outside")
_PAIR = rules.row("(height, width)", rules.whole(8), rules.whole(8))
_SEE_KEYS = ("form", "published", "crop_size", "start", "keep_rotation")
RULES = see_data.RULES | {
    "model.name": rules.optional(rules.one_of("see", "ctc")),
    "model.width": rules.optional(rules.whole(2)),
    "model.form": rules.optional(rules.one_of("numbers", "signs", "words")),
    "model.published": rules.optional(rules.FLAG),
    "model.crop_size": rules.optional(_PAIR),
    "model.start": rules.optional(rules.row("two shares of the image", rules.SHARE, rules.SHARE)),
    "model.keep_rotation": rules.optional(rules.FRACTION),
    "model.spread": rules.optional(rules.FLAG),
    "model.refine": rules.optional(rules.FLAG),
    "model.backbone": rules.optional(rules.one_of(*RESNETS)),
    "augment.warp": rules.optional(rules.number(0, 0.4)),
    "augment.blur": rules.optional(rules.FRACTION),
    "augment.colour": rules.optional(rules.FRACTION),
    "loss.sum_over": rules.optional(rules.one_of("regions", "positions")),
    "loss.region_weights": rules.many(rules.number(), least=1),
    **{f"loss.{name}": rules.number() for name in (*REGULARISERS, "counting", "area_by_accuracy")},
}
# The image's size and a crop's, as (height, width).
_PUBLISHED_SIZES = {
    "numbers": ((200, 200), (50, 50)),
    "signs": ((150, 600), (75, 100)),
    "words": ((64, 200), (50, 50)),
}


def suggest(settings: Settings, dataset: Dataset, hardware: Hardware) -> None:
    train, real = dataset.splits["train"], settings["data.path"] is not None
    written = [record for record in train if not isinstance(record, rendering.Rendered)]
    unit = see_data.unit(settings["model.name"], settings["model.form"])
    texts = [
        coding.split(see_data.text_of(record), unit)
        for record in (*written, *dataset.splits.get("val", ()))
    ]
    settings.suggest("data.max_regions", max(1, *map(len, texts)))
    longest = max((region for text in texts for region in text), key=coding.ctc_steps, default="")
    settings.suggest(
        "data.max_length", max(len(region) for text in texts for region in [*text, " "])
    )

    is_line = settings["model.name"] == "ctc"
    if is_line and settings["model.published"]:
        raise ConfigError("model.name=ctc has no published form. Leave the preset out.")
    if is_line:
        typical = np.median([e.image.shape[1] / e.image.shape[0] for e in defaults.a_few(written)])
        steps = max(coding.ctc_steps(longest) + 2, round(32 * typical / LINE_STRIDE), 16)
        width = settings.suggest_size((32, LINE_STRIDE * -(-steps // 4) * 4))[1]
        settings.suggest("model.width", 64 if hardware.accelerated else 32)
    else:
        width = _suggest_see(settings, written, coding.ctc_steps(longest), hardware)
    if not settings["model.published"] and width // LINE_STRIDE < coding.ctc_steps(longest):
        raise ConfigError(
            f"The text {longest!r} needs a width of {LINE_STRIDE * coding.ctc_steps(longest)}, but "
            f"{'data.image_size' if is_line else 'model.crop_size'} has {width}."
        )
    settings.suggest("augment.warp", 0.15 if is_line else 0)
    settings.suggest("augment.blur", 0.3 if is_line else 0)
    settings.suggest("augment.colour", 0.3 if real else 0)

    if real and hardware.accelerated:
        budget = defaults.Budget(128, max(1_000_000, 10 * len(train)), 2e-3)
    else:
        budget = defaults.Budget(32, 210_000 if real else 64_000, 4e-3)
    if settings["model.published"]:
        budget = budget._replace(rate=3e-4)
    defaults.suggest_budget(settings, hardware, len(written), budget)
    if len(written) < len(train):
        settings.suggest("curriculum.steps", max(1, settings["train.steps"] // 12))
        settings.suggest("curriculum.share", 0.3)
        settings.suggest("curriculum.stop_when_settled", False)
    elif not real:
        settings.suggest("curriculum.steps", max(1, settings["train.steps"] // 3))
    if settings["eval.enabled"] and not is_line:  # Often, for the animation.
        settings.suggest("eval.every", min(5000, max(100, settings["train.steps"] // 10)))


def _suggest_see(
    settings: Settings, train: Sequence[Record], steps: int, hardware: Hardware
) -> int:
    """Returns the crops' width."""
    form = settings["model.form"]
    if settings.suggest("model.published", form != "numbers"):
        image, crop = _PUBLISHED_SIZES[form]
        start = (0.9, 0.2) if form == "words" else (0.5, 0.8)
        settings.suggest("model.spread", True)
        settings.suggest("model.refine", False)
        settings.suggest("model.keep_rotation", 0.5)
        if form == "signs":
            settings.suggest(
                "model.backbone", "resnet152" if settings["preset.data"] else "resnet18"
            )
    else:
        pixels = 192 * 192 if hardware.accelerated else 96 * 128
        image = defaults.size_like(defaults.a_few(train), pixels)
        crop, start = (16, max(48, LINE_STRIDE * (steps + 4))), (0.25, 0.7)
        settings.suggest("model.width", 32)
        settings.suggest("model.keep_rotation", 0.5)
    settings.suggest_size(image)
    settings.suggest("model.start", start)
    return settings.suggest("model.crop_size", crop)[1]


def check(settings: Settings) -> None:
    form, published = settings["model.form"], settings["model.published"]
    height, width = settings["data.image_size"]
    defaults.require_size((height, width), multiple=1, least=16)
    if settings["train.remat"] and form != "signs":
        raise ConfigError("train.remat would have no effect, because model.form is not signs.")
    if form != "signs":
        settings.refuse(("model.backbone",), "model.form is not signs")
    if settings["model.name"] == "ctc":
        unused = [f"model.{key}" for key in _SEE_KEYS] + [f"loss.{key}" for key in REGULARISERS]
        settings.refuse((*unused, "loss.counting", "data.max_regions"), "model.name is ctc")
    elif not published and form != "numbers":
        raise ConfigError(f"model.form={form} needs model.published=True.")
    if not published:
        keys = ("model.spread", "model.refine", "loss.area_by_accuracy", "loss.sum_over")
        settings.refuse(keys, "the network is not the published one")
        return
    settings.refuse(("model.width", "loss.counting"), "model.published is True")
    if form == "signs" and not settings["model.spread"]:
        settings.refuse(("model.start",), "the crops of signs start at random without model.spread")
    views = VIEWS.get(form, 1)
    if width % views or min(height, width // views, *settings["model.crop_size"]) < 40:
        raise ConfigError(
            f"The published networks need model.crop_size, and each of the {views} view(s) across "
            "data.image_size, to have whole sides of 40 or more."
        )


def build(config: ConfigDict, characters: int, dtype: DTypeLike) -> nn.Module:
    model, classes, length = config.model, 1 + characters, config.data.max_length
    if model.name == "ctc":
        return TextNetwork(LineRecogniser(classes, model.width), dtype=dtype)
    common = (model.start, model.keep_rotation)
    if not model.published:
        counting = CountingLocaliser(*common, characters, model.width)
        return TextNetwork(
            LineRecogniser(classes, model.width // 2), counting, model.crop_size, dtype=dtype
        )
    localiser = PublishedLocaliser(
        *common,
        pool_stride=5 if model.form == "words" else 2,
        recurrent_output=model.form == "signs",
        spread_over=config.data.max_regions if model.spread else 0,
        refine_size=model.crop_size if model.refine else None,
    )
    recogniser: nn.Module = SmallRecogniser(classes, None if model.form == "words" else length)
    if model.form == "signs":
        recogniser = SignRecogniser(
            classes, length, ResNet(model.backbone, remat=config.train.remat)
        )
    return TextNetwork(recogniser, localiser, model.crop_size, VIEWS.get(model.form, 1), dtype)
