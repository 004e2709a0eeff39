"""The networks of SEE and CTC: their keys, their defaults, and building them."""

from collections.abc import Sequence

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike
from ml_collections import ConfigDict

from input_pipelines.dataset import Dataset, sample_examples
from input_pipelines.example import Record, text_of
from input_pipelines.synthetic import rendering
from input_pipelines.transforms import tokenizer
from models.see.localisers import CountingLocaliser, PublishedLocaliser
from models.see.network import TextNetwork
from models.see.recognisers import LINE_STRIDE, LineRecogniser, SignRecogniser, SmallRecogniser
from trainers.config import rules
from trainers.config.keys import Key, unless, when
from trainers.config.settings import Settings
from trainers.config.shared_keys import shared
from trainers.distributed.mesh import Hardware
from trainers.errors import ConfigError
from trainers.methods import backbones, defaults, see_data

VIEWS = {"signs": 4}
REGULARISERS = {
    "direction": (0.01, "that are mirrored or upside down"),
    "height": (0.01, "that are too low"),
    "area": (0.0, "for their area"),
    "aspect": (0.0, "that are over half as high as wide"),
    "outside": (1.0, "that leave the image"),
}
_PAIR = rules.row("(height, width)", rules.whole(8), rules.whole(8))
_SEE, _PUBLISHED = when("model.name", "see"), when("model.published")
KEYS = (
    shared("model.name", rule=rules.one_of("see", "ctc"), help="By default what suits the images."),
    Key("model.width", None, rules.whole(2), "Channels of the CTC recogniser and the localiser.",
        applies=unless("model.published")),
    Key("model.form", None, rules.one_of("numbers", "signs", "words"),
        "signs has four views side by side, and words a region per character.", applies=_SEE),
    Key("model.published", None, rules.FLAG, "Use the paper's larger networks.", applies=_SEE),
    Key("model.crop_size", None, _PAIR, "The size of what the recogniser sees.", applies=_SEE),
    Key("model.start", None, rules.row("two shares of the image", rules.SHARE, rules.SHARE),
        "An untrained crop's (height, width).", applies=_SEE),
    Key("model.keep_rotation", None, rules.FRACTION, "The chance that a crop may tilt.",
        applies=_SEE),
    Key("model.spread", None, rules.FLAG, "Start each crop at its own place.", applies=_PUBLISHED),
    Key("model.refine", None, rules.FLAG, "Correct each crop from a look at it.",
        applies=_PUBLISHED),
    Key("model.backbone", None, backbones.with_strides(32), "The recogniser's backbone.",
        applies=when("model.form", "signs")),
    Key("augment.warp", None, rules.number(0, 0.4), "The largest stretch, shear and slope."),
    Key("augment.blur", None, rules.FRACTION, "The chance of a blur."),
    Key("augment.colour", None, rules.FRACTION,
        "The largest change of colour; above 0, channels are also swapped and inverted."),
    Key("loss.sum_over", None, rules.one_of("regions", "positions"),
        "Sum the reading loss over these, and do not average.", applies=_PUBLISHED),
    Key("loss.region_weights", (1.0,), rules.many(rules.number(), least=1),
        "The weight of each region; the last holds for all further ones."),
    Key("loss.counting", 1.0, rules.number(), "The weight of the counting localiser's loss.",
        applies=_SEE + unless("model.published")),
    *(Key(f"loss.{name}", weight, rules.number(), f"The penalty on crops {fault}.", applies=_SEE)
      for name, (weight, fault) in REGULARISERS.items()),
    Key("loss.area_by_accuracy", 0.0, rules.number(),
        "Added to `loss.area` in proportion to the word accuracy.", applies=_PUBLISHED),
)  # fmt: skip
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
        tokenizer.split(text_of(record), unit)
        for record in (*written, *dataset.splits.get("val", ()))
    ]
    settings.suggest("data.max_regions", max(1, *map(len, texts)))
    longest = max(
        (region for text in texts for region in text), key=tokenizer.ctc_steps, default=""
    )
    settings.suggest(
        "data.max_length", max(len(region) for text in texts for region in [*text, " "])
    )

    is_line = settings["model.name"] == "ctc"
    if is_line and settings["model.published"]:
        raise ConfigError("model.name=ctc has no published form. Leave the preset out.")
    if is_line:
        typical = np.median([e.image.shape[1] / e.image.shape[0] for e in sample_examples(written)])
        steps = max(tokenizer.ctc_steps(longest) + 2, round(32 * typical / LINE_STRIDE), 16)
        width = settings.suggest_size((32, LINE_STRIDE * -(-steps // 4) * 4))[1]
        settings.suggest("model.width", 64 if hardware.accelerated else 32)
    else:
        width = _suggest_see(settings, written, tokenizer.ctc_steps(longest), hardware)
    needed = LINE_STRIDE * tokenizer.ctc_steps(longest)
    if not settings["model.published"] and width < needed:
        raise ConfigError(
            f"The text {longest!r} needs a width of {needed}, but "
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
    """Fills SEE's open settings, and returns the crops' width."""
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
        image = defaults.size_like(sample_examples(train), pixels)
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
    if not published:
        if settings["model.name"] == "see" and form != "numbers":
            raise ConfigError(f"model.form={form} needs model.published=True.")
        return
    if form == "signs" and not settings["model.spread"]:
        settings.refuse(("model.start",), "the crops of signs start at random without model.spread")
    views = VIEWS.get(form, 1)
    if width % views or min(height, width // views, *settings["model.crop_size"]) < 40:
        raise ConfigError(
            f"The published networks need model.crop_size, and each of the {views} view(s) across "
            "data.image_size, to have whole sides of 40 or more."
        )


def build(
    config: ConfigDict, characters: int, backbone: nn.Module | None, dtype: DTypeLike
) -> nn.Module:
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
    if backbone is not None:
        recogniser = SignRecogniser(classes, length, backbone)
    return TextNetwork(recogniser, localiser, model.crop_size, VIEWS.get(model.form, 1), dtype)
