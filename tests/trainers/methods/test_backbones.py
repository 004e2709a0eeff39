"""Which network a run gets, and that every method takes a transformer."""

import jax
import pytest

from foveal.commands.describe_config import dry_run
from tests.support import folders, jobs
from trainers.config.files import load_file
from trainers.errors import ConfigError

TINY = {"model.blocks": 2, "model.pretrained": False}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return str(folders.write_coco(tmp_path_factory.mktemp("data"), folders.some_scenes(4)))


def test_real_data_get_dinov2_frozen_on_a_cpu_and_tuned_on_an_accelerator(data):
    cpu, gpu = (jobs.resolved("centernet", {"data.path": data}, x) for x in ("cpu", "gpu"))
    assert (cpu["model.name"], cpu["model.boxes"], cpu["eval.score"]) == (
        "dinov2_small",
        "distances",
        "ap",
    )
    assert (cpu["model.frozen_blocks"], gpu["model.frozen_blocks"]) == (12, 0)
    assert cpu["train.view_repeats"] > 1
    assert gpu["train.view_repeats"] is None
    assert gpu["optimizer.layer_decay"] < 1


@pytest.mark.parametrize("task", ["centernet", "segmentation", "classification"])
def test_generated_scenes_need_no_download(task):
    assert jobs.resolved(task, {})["model.pretrained"] is False


@pytest.mark.parametrize(
    "overrides",
    [{"model.pretrained": False}, {"model.name": "resnet18"}, {"model.boxes": "sizes"}],
    ids=str,
)
def test_naming_the_papers_network_selects_its_recipe(overrides, data):
    config = jobs.resolved("centernet", {"data.path": data} | overrides)
    keys = ("recipe", "model.name", "model.boxes", "train.steps", "augment.mosaic")
    assert [config[key] for key in keys] == ["paper_cpu", "resnet18", "sizes", 900, 0]


@pytest.mark.parametrize(
    ("overrides", "remedy"),
    [
        ({"model.width": 32}, "--config.model.name=resnet18"),
        ({"model.neck": (8, 8, 8)}, "--config.model.boxes=sizes"),
        ({"loss.size_weight": 0.2}, "--config.model.boxes=sizes"),
        ({"train.remat": True}, "model.frozen_blocks covers every block"),
    ],
    ids=str,
)
def test_a_key_for_another_network_is_refused_with_its_remedy(overrides, remedy, data):
    with pytest.raises(ConfigError, match=remedy):
        jobs.resolved("centernet", {"data.path": data} | overrides)


def test_starting_from_a_run_takes_its_network(data, tiny_run):
    overrides = {"data.path": data, "model.init_from": str(tiny_run("centernet"))}
    config = jobs.resolved("centernet", overrides)
    keys = ("model.name", "model.boxes", "model.width", "model.pretrained")
    assert [config[key] for key in keys] == ["resnet18", "sizes", 4, False]


def test_layers_nearer_the_input_learn_more_slowly():
    tuned = {"model.frozen_blocks": 0, "train.view_repeats": None, "optimizer.layer_decay": 0.5}
    task = jobs.experiment("centernet+dinov2", tuned | {"optimizer.backbone_rate": 0.1}).task
    assert [rate for _, rate in task.fine_tuning.layer_rates()] == [0.1, 0.1, 0.05, 0.025]
    assert task.fine_tuning.layer_rates()[-1][0] == "backbone/embedding"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "overrides"),
    [
        (
            "centernet",
            {"model.name": "dinov2_small", "data.image_size": (36, 44), "test.flip": True},
        ),
        ("centernet", {"model.name": "dinov2_small", "model.boxes": "sizes"}),
        ("segmentation", {"model.backbone": "dinov2_small", "data.image_size": (45, 70)}),
        ("segmentation", {"model.name": "deeplabv3p", "model.backbone": "dinov2_base"}),
        ("fcis", {"model.name": "dinov2_small"}),
        ("ggcnn", {"model.name": "ggcnn3", "model.backbone": "dinov2_small"}),
        ("see:fsns", {"model.backbone": "dinov2_small"}),
    ],
    ids=str,
)
def test_every_method_takes_dinov2(task, overrides):
    experiment = dry_run(load_file(task), TINY | overrides)
    weights, task = experiment.state_shapes.weights, experiment.task
    assert f"{task.fine_tuning.path}/block1/qkv/kernel" in weights.params

    def losses(variables, batch):
        outputs = task.infer(lambda *x: task.model.apply(variables, *x), batch)
        return task.losses(outputs, batch, jax.random.key(0))

    terms = jax.eval_shape(losses, weights.variables(), experiment.batch_shapes(2))
    assert {term.shape for term in terms.values()} == {()}
