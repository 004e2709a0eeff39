"""The networks of SEE and CTC: their keys, what is measured for them, and building them."""

import flax.linen as nn
import numpy as np
from jax.typing import DTypeLike

from input_pipelines.dataset import Dataset, sample_examples
from input_pipelines.synthetic import rendering
from input_pipelines.transforms import tokenizer
from models.see.localisers import CountingLocaliser, PublishedLocaliser
from models.see.network import TextNetwork
from models.see.recognisers import LINE_STRIDE, LineRecogniser, SignRecogniser, SmallRecogniser
from trainers.config import rules
from trainers.config.config import Config
from trainers.config.keys import Key, unless, when
from trainers.config.measurement import TrainingSet
from trainers.config.shared_keys import shared
from trainers.errors import ConfigError
from trainers.methods import backbones, see_data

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
    *backbones.TUNING_KEYS,
    shared("data.image_size", follows=("model.name", "model.form")),
    Key("model.width", 32, rules.whole(2), "The first convolutions' channels; 32 as published."),
    Key("model.form", None, rules.one_of("numbers", "signs", "words"),
        "signs has four views side by side, and words a region per character.", applies=_SEE),
    Key("model.published", False, rules.FLAG, "Use the paper's larger networks.", applies=_SEE),
    Key("model.crop_size", (50, 50), _PAIR, "The size of what the recogniser sees.",
        applies=_SEE),
    Key("model.start", (0.5, 0.8), rules.row("two shares of the image", rules.SHARE, rules.SHARE),
        "An untrained crop's (height, width).", applies=_SEE),
    Key("model.keep_rotation", 0.5, rules.FRACTION, "The chance that a crop may tilt.",
        applies=_SEE),
    Key("model.spread", False, rules.FLAG, "Start each crop at its own place.", applies=_PUBLISHED),
    Key("model.refine", False, rules.FLAG, "Correct each crop from a look at it.",
        applies=_PUBLISHED),
    Key("model.backbone", None, backbones.with_strides(32), "The recogniser's backbone.",
        applies=when("model.form", "signs")),
    Key("augment.warp", 0, rules.number(0, 0.4), "The largest stretch, shear and slope."),
    Key("augment.blur", 0, rules.FRACTION, "The chance of a blur."),
    Key("augment.colour", 0, rules.FRACTION,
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


def _ctc_steps(config: Config, dataset: Dataset) -> int:
    """The most steps that CTC needs for a region's text."""
    texts = see_data.regions_of_texts(config, dataset)
    return max((tokenizer.ctc_steps(region) for text in texts for region in text), default=0)


def line_size(config: Config, data: TrainingSet, height: int) -> tuple[int, int]:
    """The typical line's shape at this `height`, or wider if the longest text needs that."""
    real = [x for x in data.dataset.splits["train"] if not isinstance(x, rendering.Rendered)]
    aspect = np.median([x.image.shape[1] / x.image.shape[0] for x in sample_examples(real)])
    steps = max(_ctc_steps(config, data.dataset) + 2, round(height * aspect / LINE_STRIDE), 16)
    return height, LINE_STRIDE * -(-steps // 4) * 4


def word_crop(config: Config, data: TrainingSet, height: int) -> tuple[int, int]:
    """A crop of this `height` that is wide enough for the longest word."""
    return height, max(48, LINE_STRIDE * (_ctc_steps(config, data.dataset) + 4))


def tenth_of_run(config: Config, data: TrainingSet) -> int:
    return min(5000, max(100, config["train.steps"] // 10))


def require_room_for_texts(config: Config, dataset: Dataset) -> None:
    """Raises if CTC would have fewer steps than some text needs."""
    key = "data.image_size" if config["model.name"] == "ctc" else "model.crop_size"
    needed = LINE_STRIDE * _ctc_steps(config, dataset)
    if not config["model.published"] and (width := config[key][1]) < needed:
        raise ConfigError(f"The longest text needs a width of {needed}, but {key} has {width}.")


def check(config: Config) -> None:
    form, published = config["model.form"], config["model.published"]
    height, width = config["data.image_size"]
    if config["model.name"] == "ctc" and config["preset.data"]:
        raise ConfigError("model.name=ctc has no published form. Leave the preset out.")
    if not published:
        if config["model.name"] == "see" and form != "numbers":
            raise ConfigError(f"model.form={form} needs model.published=True.")
        return
    if form == "signs" and not config["model.spread"]:
        config.refuse(("model.start",), "the crops of signs start at random without model.spread")
    views = VIEWS.get(form, 1)
    if width % views or min(height, width // views, *config["model.crop_size"]) < 40:
        raise ConfigError(
            f"The published networks need model.crop_size, and each of the {views} view(s) across "
            "data.image_size, to have whole sides of 40 or more."
        )


def build(config: Config, characters: int, dtype: DTypeLike) -> nn.Module:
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
        width=model.width,
        pool_stride=5 if model.form == "words" else 2,
        recurrent_output=model.form == "signs",
        spread_over=config.data.max_regions if model.spread else 0,
        refine_size=model.crop_size if model.refine else None,
    )
    per_crop = None if model.form == "words" else length
    recogniser: nn.Module = SmallRecogniser(classes, per_crop, model.width)
    if model.form == "signs":
        recogniser = SignRecogniser(classes, length, backbones.build(config, dtype, None))
    return TextNetwork(recogniser, localiser, model.crop_size, VIEWS.get(model.form, 1), dtype)
