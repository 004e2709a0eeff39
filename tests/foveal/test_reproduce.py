"""`reproduce`, on a toy preset whose published score is that of the toy run."""

import json
import shutil

import pytest

import foveal
from configs.base import default_config
from foveal.reproducing import differences
from foveal.reproducing.published import Published
from tests.support import folders, jobs
from tests.support.toy_task import TRAIN_SIZE, VAL_SIZE
from trainers.config import resolve
from trainers.config.files import load_file, recipes_of
from trainers.config.loading import read_config
from trainers.config.measurement import TrainingSet
from trainers.distributed.hardware import Hardware
from trainers.methods import BUILT_IN
from trainers.runs.folder import RunRecord

#: Those for a public data set.
PRESETS = [
    (task, name)
    for task in BUILT_IN
    for name, values in recipes_of(task).presets.items()
    if "preset.data" in values
]


@pytest.fixture
def paper(toy_run):
    """Makes the config of the preset `toy:paper`, with some of its values replaced."""
    preset = {k: x for k, x in load_file(jobs.TOY_CONFIG).assigned.items() if k != "task"} | {
        "data.image_size": (8, 8),
        "preset.classes": 3,
        "preset.images": TRAIN_SIZE,
        "preset.score": jobs.summary(toy_run)["val/accuracy"] - 0.01,
        "preset.metric": "accuracy",
        "preset.split": "val",
        "preset.split_images": VAL_SIZE,
        "preset.tolerance": 0.02,
    }

    def config(changes=None):
        values = preset | (changes or {})
        return default_config("toy", {"generated": values}, (), {"paper": values}, "paper")

    return config


@pytest.fixture
def finished(toy_run, tmp_path):
    return shutil.copytree(toy_run, tmp_path / "finished")


def test_it_trains_resumes_and_reproduces(paper, toy_run, tmp_path):
    with pytest.raises(foveal.Interrupted):
        foveal.reproduce(paper(), tmp_path, overrides={"train.max_minutes": 1e-6})
    result = foveal.reproduce(paper(), tmp_path, overrides={"checkpoint.keep": 1})
    assert (result["reproduced"], result["differences"], result["step"]) == (True, [], 20)
    assert result["score"] == jobs.summary(toy_run)["val/accuracy"]
    assert jobs.summary(tmp_path) == jobs.summary(toy_run)


@pytest.mark.parametrize(("gap", "status"), [(0.0, 0), (0.05, 1), (-0.05, 1)])
def test_the_exit_status_says_whether_a_finished_run_is_within_the_tolerance(
    gap, status, paper, finished, monkeypatch, capsys
):
    # A score under 1 leaves room for a published one above it.
    monkeypatch.setattr("tests.support.toy_task.Accuracy.compute", lambda _: {"accuracy": 0.5})
    file = load_file(paper({"preset.score": 0.5 + gap}))
    monkeypatch.setattr(foveal.api, "load_file", lambda _: file)
    before = (finished / "config.json").read_bytes()
    assert jobs.run("reproduce", "--config=toy:paper", f"--workdir={finished}", "--json") == status
    result = json.loads(capsys.readouterr().out)
    assert result["reproduced"] == result["within_tolerance"] == (status == 0)
    assert (finished / "config.json").read_bytes() == before


@pytest.mark.parametrize(
    ("published", "difference"),
    [
        ({"optimizer.learning_rate": 0.03}, "optimizer.learning_rate is 0.02, and the published"),
        ({"preset.settings": (("train.steps", 30),)}, "train.steps is 20, and the published"),
        ({"preset.images": 84}, "83 training images, and the published set has 84"),
        ({"preset.split_images": 24}, "23 images in val, and the published set has 24"),
        ({"preset.classes": 4}, "3 classes, and the published set has 4"),
        ({"preset.differences": ("It had other weights.",)}, "It had other weights."),
        ({"data.train_split": "extra"}, "The published recipe does not fit these data"),
    ],
    ids=str,
)
def test_the_right_score_from_another_recipe_or_other_data_is_no_reproduction(
    published, difference, paper, finished
):
    result = foveal.reproduce(paper(published), finished)
    assert (result["within_tolerance"], result["reproduced"]) == (True, False)
    assert any(difference in line for line in result["differences"])


def test_a_changed_key_is_named_before_training_and_in_the_verdict(paper, tmp_path, capsys):
    config = paper({"preset.tolerance": 1})
    for _ in ("trains", "only scores"):
        result = foveal.reproduce(config, tmp_path, overrides={"data.shuffle": False, "seed": 1})
        assert "data.shuffle is not the published recipe's" in capsys.readouterr().err
        assert result["differences"] == [
            "data.shuffle is False, and the published recipe has True."
        ]


def test_a_run_that_became_the_recipe_on_its_way_is_no_reproduction(paper, finished, tmp_path):
    config = paper({"preset.tolerance": 1, "train.steps": 24})
    foveal.train(config, tmp_path / "branch", resume_from=finished)
    assert "branched from" in foveal.reproduce(config, tmp_path / "branch")["differences"][-1]
    foveal.train(workdir=finished, overrides={"train.steps": 24, "schedule.steps": 24})
    result = foveal.reproduce(config, finished)
    assert "schedule.steps was changed during the run." in result["differences"]


def test_an_earlier_checkpoint_does_not_stand_for_the_last(paper, finished):
    shutil.rmtree(finished / "checkpoints/step_20")
    result = foveal.reproduce(paper({"preset.tolerance": 1}), finished)
    assert result["differences"] == ["Step 15 was scored, as the checkpoint of step 20 is lost."]


def test_the_published_settings_train(paper, tmp_path):
    config = paper({"preset.settings": (("train.steps", 4),), "preset.tolerance": 1})
    result = foveal.reproduce(config, tmp_path)
    assert (result["step"], result["reproduced"]) == (4, True)


@pytest.mark.parametrize("preset", ["centernet:coco_dla34", "detr:coco"])
def test_a_presets_record_from_eight_gpus_has_no_difference(preset, tmp_path):
    data = {"data.path": str(folders.write_coco(tmp_path, folders.some_scenes(6)))}
    published = Published.of(read_config(load_file(preset), {}))
    config = read_config(load_file(preset).with_values(published.settings), data)
    gpus = Hardware("gpu", 8, "bfloat16", 12, "bfloat16")
    resolve.resolve(config, TrainingSet.of(jobs.levels(config), gpus))
    saved = json.loads(json.dumps(RunRecord(dict(config), (), {}).to_json()))
    expected, _ = differences.published_on(published, data)
    assert differences.in_run(expected, RunRecord.from_json(saved, preset)) == []


def test_accumulation_is_free_only_in_whole_groups():
    def is_free(group, parts):
        values = {"train.batch_size": 96, "train.group_size": group, "train.accumulate": parts}
        return differences.is_free("train.accumulate", values)

    assert [is_free(12, 8), is_free(12, 16), is_free(None, 2)] == [True, False, False]


def test_an_edited_copy_of_a_config_is_held_to_the_packaged_preset(tmp_path):
    text = (jobs.ROOT / "configs/centernet.py").read_text()
    (tmp_path / "mine.py").write_text(text.replace("0.374", "0.1").replace(": 230", ": 2"))
    mine = read_config(load_file(f"{tmp_path}/mine.py:coco_dla34"), {})
    published = Published.of(mine).config
    assert (mine.preset.score, mine.train.epochs) == (0.1, 2)
    assert (published.preset.score, published.train.epochs) == (0.374, 230)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--config=centernet"], "needs a published recipe"),
        (["--config=centernet:coco_resnet18"], "No score is published"),
        (["--config=centernet:coco_dla34"], "Name their folder"),
        (["--config=centernet:coco_dla34", "--config.preset.score=0.1"], "takes no preset.score"),
        (["--config=centernet:coco_dla34", "--config.test.flip=True"], "takes no test.flip"),
        (["--config=fcis:sbd", "--config.checkpoint.enabled=False"], "needs checkpoint.enabled"),
    ],
    ids=str,
)
def test_refusals(flags, message, tmp_path, capsys):
    assert jobs.run("reproduce", *flags, f"--workdir={tmp_path}/run") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("task", "name"), PRESETS)
def test_each_preset_has_a_complete_figure_and_its_row_in_the_docs_or_says_it_has_none(task, name):
    config = read_config(load_file(f"{task}:{name}"), {})
    if config.preset.score is None:
        assert any(x in config.description for x in ("No score", "no score", "no published score"))
        return
    preset = Published.of(config).config.preset
    row = f"| `{task}:{name}` | `{preset.metric}` {preset.score:g} ± {preset.tolerance:g} | "
    row += f"{preset.images:,}; {preset.split_images:,} in `{preset.split}` |"
    assert row in (jobs.ROOT / "docs/originals.md").read_text()
