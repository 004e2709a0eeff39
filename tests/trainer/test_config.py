import os

import pytest

from tests.support import jobs
from tests.support.toy_task import TRAIN_SIZE
from trainers.config.loading import Recipe, load_recipe
from trainers.machines import backend, hosts
from trainers.plan import Plan, read_settings, training_data


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.step=5", "Did you mean train.steps?"),
        ("--config.batch_size=5", "batch_size?"),
        ("--config.trian.batch_size=5", "Did you mean train.batch_size?"),
        ("--config.train.steps=many", "train.steps must be a whole number"),
        ("--config.train.steps=0", "from 1 up"),
        ("--config.optimizer.name=adagrad", "one of sgd, adam, adamw, lamb"),
        ("--config.optimizer.momentum=0.8", "no effect, because optimizer.name is adamw"),
        ("--config.schedule.name=multistep", "needs schedule.milestones"),
        ("--config.train.loss_scale=128", "not float16"),
        ("--config.train.all_reduce_mb=32", "no GPU"),
        ("--config.data.image_size=30", "multiple of 4"),
        ("--config.data.image_size=(64,)", "(height, width)"),
        ("--config.data.path=nowhere", "nowhere does not exist"),
        ("--config.data.path=.", "Found no labels"),
        ("--config.train.accumulate=3", "Use a multiple of 3"),
        ("--config.train.devices=2", "this host's 1 cpu"),
        ("--config.optimizer.freeze=['backbone/stm']", "Did you mean backbone/stem?"),
        ("--config.model.pretrained=True", "need model.width=64"),
        ("--config.model.init_from=nowhere", "nowhere does not exist"),
        ("--config.model.mindspore_wiring=True", "resnet18 is no hourglass"),
        ("--config=centrenet", "Did you mean centernet?"),
        ("--config=centernet:nope", "preset"),
        ("--coordinator=127.0.0.1:1", "go together"),
    ],
)
def test_refusals_are_clear_and_leave_nothing(flag, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert jobs.run(*jobs.tiny_flags("centernet"), flag) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_misspelt_flag_names_the_nearest(capsys):
    with pytest.raises(SystemExit, match="2"):
        jobs.run("--config=centernet", "--work_dir=x")
    assert "Did you mean --workdir?" in capsys.readouterr().err


def resolve(in_file, overrides):
    settings = read_settings(
        Recipe("toy", load_recipe(jobs.TOY_CONFIG).values | in_file), overrides
    )
    return Plan.make(settings, training_data(settings)).config


RECIPE = {
    "train.steps": None,
    "train.epochs": 80,
    "schedule.name": "multistep",
    "schedule.unit": "epochs",
    "schedule.milestones": (40, 72),
    "schedule.warmup_epochs": 8,
}


@pytest.mark.parametrize(
    ("overrides", "steps", "milestones", "warmup"),
    [
        ({}, 10 * TRAIN_SIZE, (5 * TRAIN_SIZE, 9 * TRAIN_SIZE), TRAIN_SIZE),
        ({"train.steps": 100}, 100, (50, 90), 10),
        ({"train.steps": 100, "schedule.warmup_steps": 7}, 100, (50, 90), 7),
        ({"train.steps": 100, "schedule.name": "cosine"}, 100, None, 10),
    ],
)
def test_steps_override_rescales_the_recipe(overrides, steps, milestones, warmup):
    config = resolve(RECIPE, overrides)
    assert config.train.steps == steps
    assert (config.schedule.milestones, config.schedule.warmup_steps) == (milestones, warmup)


def test_misspelt_key_in_a_file_is_refused():
    with pytest.raises(ValueError, match=r"Nothing reads the config key train\.bach_size"):
        resolve({"train.bach_size": 4}, {})


def test_steps_and_epochs_in_one_file_are_refused():
    with pytest.raises(ValueError, match="not both"):
        resolve({"train.epochs": 4}, {})


def test_gpu_options_become_xla_flags(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--kept")
    backend.prepare(
        {"train.deterministic": True, "train.all_reduce_mb": 2, "train.compile_cache": True}
    )
    flags = os.environ["XLA_FLAGS"].split()
    assert {"--kept", "--xla_gpu_deterministic_ops=true"} < set(flags)
    assert "--xla_gpu_all_reduce_combine_threshold_bytes=2097152" in flags


@pytest.mark.parametrize(("tasks", "joins"), [("1", False), ("4", True)])
def test_only_a_launch_of_several_tasks_joins_a_cluster(tasks, joins, monkeypatch):
    calls = []
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: calls.append(options))
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
    hosts.Cluster().join()
    assert bool(calls) == joins
