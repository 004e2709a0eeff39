"""A setting changes only itself, whether it comes from a flag or from a config file."""

import copy
import json
import random

import pytest

import foveal
import tests.support.toy_task  # noqa: F401
from input_pipelines.errors import DataError
from tests.support import folders, jobs
from trainers.config import files, loading, resolve
from trainers.config.measurement import TrainingSet
from trainers.data_splits import training_data
from trainers.distributed.hardware import Hardware
from trainers.errors import ConfigError
from trainers.methods import BUILT_IN, find_task
from trainers.train import run_training

#: Naming a network picks that network's recipe.
PICKING = {"recipe", "model.name", "model.backbone", "model.pretrained", "model.boxes"}
PICKING |= {"model.detector", "model.form", "model.published"}
#: These name other data or another task, and so have no other value to try here.
ELSEWHERE = {"task", "data.path", "model.init_from", "curriculum.paths", "preset.data"}
#: Times in epochs are saved in steps.
CONVERTED = {"schedule.warmup_epochs": "schedule.warmup_steps", "eval.at_epochs": "eval.at_steps"}
CANDIDATES = [
    *(True, False, 0, 1, 2, 3, 4, 8, 16, 32, 64, 96, 0.25, 0.5, 1.5),
    *((), (1,), (2, 3), (8, 8), (64, 96), (0.5, 0.75), (0.3, 0.4, 0.5), (8, 8, 8), (1, 1, 1, 1)),
    *(("backbone",), (("backbone", 0.5),), ({"name": "dice"},), {"a": "b"}, "dinov2_base"),
]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return str(folders.write_coco(tmp_path_factory.mktemp("data"), folders.some_scenes(6)))


class Resolver:
    """Resolves a config on data that are opened once."""

    def __init__(self, task, platform, base):
        self.task, self.base = task, base
        self.file = files.load_file(task)
        generated = loading.read_config(self.file, {})
        self.levels = [self.few(level, 40) for level in training_data(generated)]
        self.data = TrainingSet.of(self.levels, Hardware(platform, 1))

    def __call__(self, flags, file=None):
        config = loading.read_config(file or self.file, self.base | flags)
        if self.task == "see":  # Its network follows the images' shapes.
            find_task("see").fit_levels(config, [self.few(x, 1) for x in self.levels])
        resolve.resolve(config, self.data)
        return config

    @staticmethod
    def few(level, count):
        splits = {name: records[:count] for name, records in level.splits.items()}
        return type(level)(
            level.source, level.format, level.classes, splits, skeleton=level.skeleton
        )


def followers(config, name):
    """The keys that are declared to depend on `name`, directly or through one another."""
    found = {name, CONVERTED.get(name, name)}
    while True:
        more = {
            key.name
            for key in config.declared.values()
            if found & {*key.follows, *(x for y in key.applies + key.recipe_needs for x in y.keys)}
        }
        if more <= found:
            return found
        found |= more


def other_value(config, name, rng):
    rule = config.declared[name].rule
    words = rule.wants.replace(",", " ").split()
    same = (None, ()) if config[name] is None else (config[name],)  # Both of those mean none.
    options = [x for x in (*CANDIDATES, *words) if rule.accepts(x) and x not in same]
    options = [x for x in options if (x, x) not in same]  # One number stands for a square.
    return rng.choice(options) if options else None


def changed(before, after):
    return {name for name in before if before[name] != after[name]}


@pytest.mark.slow
@pytest.mark.parametrize("task", BUILT_IN)
@pytest.mark.parametrize("recipe", ["generated", "cpu", "accelerator"])
def test_a_key_changes_only_itself_and_its_declared_followers(task, recipe):
    base = {} if recipe == "generated" else {"data.path": "photos"}
    resolved = Resolver(task, "gpu" if recipe == "accelerator" else "cpu", base)
    before, rng, accepted = resolved({}), random.Random(f"{task} {recipe}"), 0
    assert before.recipe == recipe
    shown = files.flatten(foveal.extend.packaged_config(task))
    for name in before.keys() - ELSEWHERE:
        for default in {json.dumps(x): x for x in (before[name], shown[name])}.values():
            assert changed(before, resolved({name: default})) == set(), name
    for name in sorted(before.keys() - ELSEWHERE):
        if (value := other_value(before, name, rng)) is None:
            continue
        try:
            after = resolved({name: value})
        except (ConfigError, DataError):
            continue
        accepted += 1
        assert changed(before, after), f"{name}={value} is accepted and ignored"
        if name not in PICKING or after.recipe == before.recipe:
            assert changed(before, after) <= followers(before, name), f"{name}={value}"
    assert accepted > 50


@pytest.mark.parametrize(
    "values",
    [
        {"train.remat": False},
        {"optimizer.freeze": ("neck",)},
        {"optimizer.no_decay": ()},
        {"optimizer.rate_multipliers": (("neck", 2),)},
        {"optimizer.clip_norm": None},
        {"optimizer.weight_decay": 0.0},
        {"augment.mosaic": 0.0},
    ],
    ids=str,
)
def test_a_flag_and_an_assignment_mean_the_same_and_leave_the_recipe_alone(values):
    resolved = Resolver("centernet", "cpu", {"data.path": "photos"})
    [(name, value)], assigned = values.items(), foveal.extend.packaged_config("centernet")
    section, leaf = name.split(".")
    assigned[section][leaf] = value
    by_flag, by_file = resolved(values), resolved({}, files.load_file(copy.deepcopy(assigned)))
    assert (dict(by_flag), by_flag.sources) == (dict(by_file), by_file.sources)
    assert dict(by_flag) == dict(resolved({})) | values
    assert (by_flag["model.name"], by_flag.sources[name]) == ("dinov2_small", "user")


def test_describe_gives_each_values_source(photos):
    tiny = {
        "model.name": "dinov2_small",
        "model.width": 8,
        "model.blocks": 1,
        "data.image_size": 32,
    }
    found = foveal.describe("centernet", overrides=tiny | {"data.path": photos})
    assert found["config"]["recipe"] == "cpu"
    keys = ("seed", "optimizer.learning_rate", "data.max_objects", "model.width")
    assert [found["sources"][key] for key in keys] == ["default", "recipe", "data", "user"]


def test_the_recipe_key_overrides_the_choice_and_names_presets(photos):
    config = jobs.resolved("centernet", {"data.path": photos, "recipe": "accelerator"})
    assert (config["optimizer.learning_rate"], config["model.frozen_blocks"]) == (1e-3, 0)
    by_key = jobs.resolved("centernet", {"data.path": photos, "recipe": "coco_dla34"})
    assert dict(by_key) == dict(jobs.resolved("centernet:coco_dla34", {"data.path": photos}))


@pytest.mark.parametrize("task", ["centernet", "classification", "detr"])
def test_a_file_of_weights_picks_the_same_recipe_as_the_published_ones(task):
    published, file = (
        jobs.resolved(task, {"model.pretrained": x}) for x in (True, "a.safetensors")
    )
    assert changed(published, file) == {"model.pretrained"}


def test_steps_in_place_of_a_presets_epochs_stretch_its_milestones(photos):
    chosen = {"data.path": photos, "train.steps": 2300, "train.batch_size": 1}
    config = jobs.resolved("centernet:coco_dla34", chosen)
    assert config["schedule.milestones"] == (1800, 2100)


@pytest.mark.parametrize(("backbone", "width"), [("resnet18", 64), ("dinov2_small", 384)])
def test_a_backbone_under_unet_keeps_its_weights(backbone, width):
    chosen = {"data.path": "photos", "model.name": "unet", "model.backbone": backbone}
    config = jobs.resolved("segmentation", chosen, levels_of=lambda _: [jobs.data("segmentation")])
    assert (config["model.pretrained"], config["model.width"]) == (True, width)


def test_an_edited_copy_of_a_config_has_its_own_recipes(tmp_path):
    text = (jobs.ROOT / "configs/centernet.py").read_text().replace("5e-3", "7e-3")
    (tmp_path / "mine.py").write_text(text)
    config = jobs.resolved(tmp_path / "mine.py")
    assert config["optimizer.learning_rate"] == 7e-3
    assert config.sources["optimizer.learning_rate"] == "recipe"


def test_a_run_keeps_its_values_when_the_recipe_changes_and_says_so(tmp_path, capsys):
    def train(rate, steps):
        recipes = {"generated": {"optimizer.learning_rate": rate}}
        file = files.load_file(jobs.TOY_CONFIG)
        assigned = {k: x for k, x in file.assigned.items() if k != "optimizer.learning_rate"}
        file = files.ConfigFile("toy", assigned, files.Recipes(recipes))
        run_training(file, {"train.steps": steps}, str(tmp_path))

    train(0.02, 20)
    train(0.5, 24)
    assert jobs.config(tmp_path)["optimizer"]["learning_rate"] == 0.02
    assert "learning_rate=0.02, where the recipe now has 0.5" in capsys.readouterr().out
