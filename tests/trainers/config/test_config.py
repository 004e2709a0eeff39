import jax
import pytest

from configs.base import base_config
from tests.support import jobs
from tests.support.toy_task import TRAIN_SIZE
from trainers.config.files import load_file
from trainers.config.loading import read_config
from trainers.data_splits import training_data
from trainers.distributed import backend, hosts
from trainers.experiment import Experiment


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.train.step=5", "Did you mean train.steps?"),
        ("--config.batch_size=5", "batch_size?"),
        ("--config.trian.batch_size=5", "Did you mean train.batch_size?"),
        ("--config.train.steps=many", "train.steps must be a whole number"),
        ("--config.train.steps=0", "from 1 up"),
        ("--config.optimizer.name=loin", "Did you mean lion?"),
        ("--config.optimizer.name=lbfgs", "lbfgs cannot be used"),
        ("--config.recipe=fast", "recipe must be one of generated, cpu"),
        ("--config.optimizer.momentum=0.8", "no effect unless optimizer.name is sgd"),
        ("--config.schedule.name=multistep", "needs schedule.milestones"),
        ("--config.train.loss_scale=128", "unless train.precision is float16"),
        ("--config.train.all_reduce_mb=32", "no GPU"),
        ("--config.data.image_size=34", "multiple of 4"),
        ("--config.data.image_size=4", "sides from 32"),
        ("--config.data.image_size=(64,)", "(height, width)"),
        ("--config.data.path=nowhere", "nowhere does not exist"),
        ("--config.data.path=.", "Found no labels"),
        ("--config.train.accumulate=3", "Use a multiple of 3"),
        ("--config.train.devices=2", "this host's 1 cpu"),
        ("--config.optimizer.freeze=['backbone/stm']", "Did you mean backbone/stem?"),
        ("--config.model.pretrained=True", "need model.width=64"),
        ("--config.model.init_from=nowhere", "nowhere does not exist"),
        ("--config.model.mindspore_wiring=True", "Add --config.model.name=hourglass104"),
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
    config = read_config(load_file(jobs.TOY_CONFIG).with_values(in_file), overrides)
    return Experiment.make(config, training_data(config)).config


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
    with pytest.raises(ValueError, match=r"The config has no key train\.bach_size"):
        resolve({"train.bach_size": 4}, {})


def test_steps_and_epochs_in_one_file_are_refused():
    with pytest.raises(ValueError, match="not both"):
        resolve({"train.epochs": 4}, {})


def test_gpu_options_reach_the_compiler_although_jax_has_started():
    jax.devices()
    train = base_config("any").train
    assert not backend.compiler_options(train)
    train.update(deterministic=True, all_reduce_mb=2)
    options = backend.compiler_options(train)
    assert options["xla_gpu_deterministic_ops"] is True
    assert options["xla_gpu_all_reduce_combine_threshold_bytes"] == 2 * 2**20
    assert jax.jit(abs, compiler_options=options)(-1) == 1  # XLA refuses an unknown option.


@pytest.mark.parametrize(("tasks", "joins"), [("1", False), ("4", True)])
def test_only_a_launch_of_several_tasks_joins_a_cluster(tasks, joins, monkeypatch):
    calls = []
    monkeypatch.setattr("jax.distributed.initialize", lambda **options: calls.append(options))
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", tasks)
    hosts.Cluster().join()
    assert bool(calls) == joins


@pytest.mark.parametrize("values", [{"train.loss_scale": 128}, {"curriculum.window": 9}], ids=str)
def test_a_key_without_effect_is_refused_in_a_file_as_in_a_flag(values):
    for in_file, flags in ((values, {}), ({}, values)):
        with pytest.raises(ValueError, match=f"{next(iter(values))} would have no effect"):
            resolve(in_file, flags)


def test_fetch_refuses_a_mistyped_key(capsys):
    assert jobs.run("fetch", "--config=ggcnn", "--config.modle.name=ggcnn") == 2
    assert "Did you mean model.name?" in capsys.readouterr().err
