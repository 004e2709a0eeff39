"""Fitting text data to SEE or CTC: the choice of model, limits on labels, curriculum levels."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import features

from input_pipelines.dataset import Dataset, join, sample_examples
from input_pipelines.dataset import alphabet as alphabet_of
from input_pipelines.disk import fonts
from input_pipelines.errors import DataError
from input_pipelines.example import Record, text_of
from input_pipelines.synthetic import rendering
from input_pipelines.transforms import tokenizer
from trainers.config import defaults, rules
from trainers.config.config import Config
from trainers.config.keys import Key, when
from trainers.config.measurement import Measured, TrainingSet
from trainers.errors import ConfigError
from trainers.problems.text import SIGNS

_BY_WORDS = rules.Rule(
    "an empty list, or two or more different whole numbers",
    lambda x: rules.many(rules.whole()).accepts(x) and len(set(x)) != 1,
)


def regions_of_texts(config: Config, dataset: Dataset) -> list[list[str]]:
    """Each real text of training and validation, split as the network reads it."""
    records = (record for split in dataset.splits.values() for record in split)
    real = (record for record in records if not isinstance(record, rendering.Rendered))
    kind = unit(config["model.name"], config["model.form"])
    return [tokenizer.split(text_of(record), kind) for record in real]


def part_of_run(config: Config, data: TrainingSet, parts: int) -> int:
    """The steps of one of so many equal `parts` of the run."""
    return max(1, config["train.steps"] // parts)


def rendered_steps(config: Config, data: TrainingSet, parts: int) -> int | None:
    """`part_of_run` for rendered lines, if there are any."""
    if not config["data.rendered"]:
        return defaults.level_steps(config, data)
    return part_of_run(config, data, parts)


def if_rendered(config: Config, data: TrainingSet, value: object) -> object:
    return value if config["data.rendered"] else None


def _max_regions(config: Config, data: TrainingSet) -> int:
    return max(1, *map(len, regions_of_texts(config, data.dataset)))


def _max_length(config: Config, data: TrainingSet) -> int:
    return max(
        len(region) for text in regions_of_texts(config, data.dataset) for region in [*text, " "]
    )


KEYS = (
    Key("data.max_regions", Measured(_max_regions), rules.whole(),
        "Words per image; for the form `words`, characters.", applies=when("model.name", "see")),
    Key("data.max_length", Measured(_max_length), rules.whole(), "Characters per region."),
    Key("data.drop_overlong", False, rules.FLAG, "Leave out images whose text does not fit."),
    Key("data.levels_by_words", (), _BY_WORDS, "Curriculum levels of up to so many words each."),
    Key("data.rendered", None, rules.whole(0),
        "Rendered lines to begin on; by default for a small set.",
        applies=when("model.name", "ctc")),
    Key("data.fonts", (), rules.many(rules.TEXT), "Further font files for rendered lines.",
        applies=when("model.name", "ctc"), path=True),
)  # fmt: skip
_LIMITS = ("data.max_regions", "data.max_length")
_SMALL_SET, _RENDERED = 20_000, 100_000
# Images at least this many times as wide as high are taken for cropped lines.
_LINE_SHAPE = 1.5
_REASONS = {
    "ctc": "The images look like cropped lines, so model.name=ctc reads them whole.",
    "see": "The images are not cropped lines, so model.name=see finds the text first.",
}


def unit(name: str, form: str | None) -> str:
    """What one region of the network's output holds: a line, a word or a character."""
    return "line" if name == "ctc" else "character" if form == "words" else "word"


def fit_levels(config: Config, levels: list[Dataset]) -> list[Dataset]:
    """The levels with one alphabet, without the texts that do not fit, and divided by words."""
    last = _with_model_chosen(config, levels[-1])
    alphabet = set(config["data.alphabet"] or (c.name for level in levels for c in level.classes))
    if config["data.path"] is None and unit(config["model.name"], config["model.form"]) != "word":
        alphabet.add(" ")
    last = dataclasses.replace(last, classes=alphabet_of(alphabet))
    if all(config[key] is None for key in _LIMITS):
        config.refuse(("data.drop_overlong",), "no limit is set")
    if config["model.form"] == "words" and config["data.max_length"] not in (None, 1):
        raise ConfigError("With model.form=words a region is one character. Set data.max_regions.")
    checked = [_checked(config, level, alphabet) for level in [*levels[:-1], last]]
    if limits := config["data.levels_by_words"]:
        checked[-1:] = _by_words(checked[-1], limits)
    return checked


def _with_model_chosen(config: Config, dataset: Dataset) -> Dataset:
    shapes = [example.image.shape[:2] for example in sample_examples(dataset.splits["train"])]
    signs = dataset.format == SIGNS or set(shapes) == {(150, 600)}
    lines = not signs and np.median([width / height for height, width in shapes]) >= _LINE_SHAPE
    if config["model.name"] is None:
        suited = "ctc" if lines else "see"
        name = config.suggest("model.name", "see" if config["model.form"] else suited)
        if name == suited and config["data.path"]:
            dataset = dataclasses.replace(dataset, notes=(*dataset.notes, _REASONS[suited]))
    if config["model.name"] == "see":
        config.suggest("model.form", "signs" if signs else "numbers")
    return dataset


def _checked(config: Config, dataset: Dataset, alphabet: set[str]) -> Dataset:
    """Refuses training labels that the network could never give. Others get a note."""
    kind, splits, notes = unit(config["model.name"], config["model.form"]), {}, []
    limits = {key: config[key] for key in _LIMITS}

    def fault(text: str) -> tuple[str, bool] | None:
        """What is wrong with a text, and whether that is only its length."""
        regions = tokenizer.split(text, kind)
        if unknown := sorted(set("".join(regions)) - alphabet):
            return f"has {unknown[0]!r}, which is not in the alphabet", False
        sizes = len(regions), max(map(len, regions), default=0)
        over = (key for (key, x), size in zip(limits.items(), sizes, strict=True) if x and size > x)
        return next(((f"is longer than {key}={limits[key]}", True) for key in over), None)

    for name, split in dataset.splits.items():
        faults = {i: found for i, record in enumerate(split) if (found := fault(text_of(record)))}
        overlong = {i for i, (_, too_long) in faults.items() if too_long}
        dropped = overlong if config["data.drop_overlong"] else set()
        splits[name] = [record for i, record in enumerate(split) if i not in dropped]
        if dropped:
            notes.append(
                f"Left out of {name}, their texts being too long: {len(dropped):,} images."
            )
        if split and not splits[name]:
            raise DataError(f"Every text in the {name} split of {dataset.source} is too long.")
        if remaining := [i for i in faults if i not in dropped]:
            first = split[remaining[0]]
            problem = (
                f"The text {text_of(first)!r} of {first.name} {faults[remaining[0]][0]}. "
                f"{len(remaining):,} in {name} of {dataset.source} do not fit"
            )
            if name == "train":
                raise DataError(f"{problem}. Change that key, or the labels.")
            notes.append(f"{problem}, and will count as wrong.")
    return dataclasses.replace(dataset, splits=dict(splits), notes=(*dataset.notes, *notes))


def _by_words(dataset: Dataset, limits: Sequence[int]) -> list[Dataset]:
    """The last level also takes what has still more words."""
    parts: list[Dataset] = []
    for least, most in itertools.pairwise([-1, *sorted(set(limits))[:-1], np.inf]):
        splits: dict[str, Sequence[Record]] = {
            name: [record for record in split if least < len(text_of(record).split()) <= most]
            for name, split in dataset.splits.items()
        }
        source = f"{dataset.source}, up to {most} words" if most < np.inf else dataset.source
        if splits["train"] or not parts:
            parts.append(dataclasses.replace(dataset, source=source, splits=splits))
        else:
            parts[-1] = join(
                [parts[-1], dataclasses.replace(dataset, source=source, splits=splits)]
            )
    if not parts[0].splits["train"]:
        raise ConfigError(
            f"data.levels_by_words: no training text has {min(limits)} words or fewer."
        )
    return parts


def prepend_synthetic_level(config: Config, levels: list[Dataset]) -> list[Dataset]:
    """The levels, after one of rendered text if they are a small set of lines."""
    real, last = levels, levels[-1]
    if config["model.name"] != "ctc":
        return real
    texts = [text for record in last.splits["train"][:_SMALL_SET] if (text := text_of(record))]
    alphabet = "".join(sorted(set("".join(texts))))
    files = [*fonts.shipped(), *(Path(file).expanduser() for file in config["data.fonts"])]
    wanted = len(last.splits["train"]) < _SMALL_SET and not config["model.init_from"]
    # Without this library Pillow neither joins nor reverses the scripts that need it.
    wanted &= bool(features.check("raqm")) or not tokenizer.runs_leftwards(alphabet)
    if config["data.rendered"] == 0 or not (wanted or config["data.rendered"]):
        config.suggest("data.rendered", 0)
        config.refuse(("data.fonts",), "no text is rendered")
        return real
    faces = {file: fonts.characters(file) & set(alphabet) for file in files}
    if lacking := min((set(alphabet) - {" "} - drawn for drawn in faces.values()), key=len):
        problem = (
            f"No font has all of the alphabet: the best lacks {min(lacking)!r}. See data.fonts."
        )
        if config.suggest("data.rendered", 0):
            raise ConfigError(problem)
        return [*real[:-1], dataclasses.replace(last, notes=(*last.notes, problem))]
    typesetter = rendering.Typesetter(texts, alphabet, faces)
    count = config.suggest("data.rendered", _RENDERED)
    if not count:
        return real
    # It has no validation images, so that every score is of real ones.
    splits = {"train": [rendering.Rendered(0, index, typesetter) for index in range(count)]}
    level = Dataset("rendered text", "generated", last.classes, dict(splits), is_synthetic=True)
    return [level, *real]
