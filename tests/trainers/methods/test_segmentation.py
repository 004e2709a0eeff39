import json

import jax
import numpy as np
import pytest
from PIL import Image

from foveal.commands.describe_config import dry_run
from tests.support import folders, jobs
from trainers.config.files import load_file
from trainers.reporting import overview


@pytest.mark.parametrize(
    ("preset", "overrides", "count", "backbone"),
    [
        ("cityscapes_unet", {}, 13_406_227, None),
        ("cityscapes_deeplabv3p", {}, 26_723_395, 23_527_264),
        ("cityscapes_ppliteseg", {}, 8_141_600, 5_318_304),
        ("cityscapes_ppliteseg", {"model.backbone": "stdc2"}, 12_366_464, 9_348_768),
    ],
)
def test_published_parameter_counts(preset, overrides, count, backbone):
    experiment = dry_run(load_file(f"segmentation:{preset}"), overrides | {"data.image_size": 64})
    params = experiment.state_shapes.weights.params
    assert overview.count(params) == count
    if backbone:
        assert (
            overview.count({n: x for n, x in params.items() if n.startswith("backbone")})
            == backbone
        )


@pytest.mark.parametrize(
    "model",
    [
        {"name": "unet", "transposed": True},
        {"name": "unet", "backbone": "resnet18"},
        {"name": "deeplabv3p"},
        {"name": "deeplabv3p", "backbone": "resnet50_vd"},
        {"name": "ppliteseg", "backbone": "stdc1"},
    ],
    ids=str,
)
def test_any_network_takes_more_heads_and_an_odd_size(model):
    model |= {"aux_heads": (2,), "edge_head": True}
    overrides = {f"model.{key}": value for key, value in model.items()} | {
        "data.image_size": (45, 70)
    }
    experiment = dry_run(load_file("segmentation"), overrides)
    batch = experiment.batch_shapes(2)
    outputs = jax.eval_shape(
        experiment.task.model.apply, experiment.state_shapes.weights.variables(), batch["image"]
    )
    assert [x.shape for x in outputs] == [(2, 45, 70, 7)] * (len(outputs) - 1) + [(2, 45, 70, 1)]
    assert {"main_dice", "aux1_cross_entropy", "edge_bce"} <= jax.eval_shape(
        experiment.task.losses, outputs, batch, None
    ).keys()


def test_preset_without_its_data_says_where_to_get_them(tmp_path, capsys):
    assert jobs.run("--config=segmentation:cityscapes_unet", f"--workdir={tmp_path}") == 2
    assert "cityscapes-dataset.com" in capsys.readouterr().err


def test_each_term_is_logged(tiny_run):
    assert {
        "train/main_cross_entropy",
        "train/main_dice",
        "train/edge_bce",
        "val/miou",
    } <= jobs.log(tiny_run("segmentation"))[-1].keys()


def test_predict_writes_palette_masks_at_the_inputs_sizes(tiny_run, tmp_path):
    sizes = {"a": (40, 90), "b": (300, 200)}
    for name, size in sizes.items():
        folders.save_image(tmp_path / f"in/{name}.jpg", folders.some_scenes(1, size)[0].image)
    test = {"test.scales": (1, 1.5), "test.flip": True, "test.window": (32, 32)}
    arguments = ("predict", f"--workdir={tiny_run('segmentation')}", f"--input={tmp_path}/in")
    assert jobs.run(*arguments, f"--output={tmp_path}/out", *jobs.flags(test)) == 0
    entries = json.loads((tmp_path / "out/predictions.json").read_text())
    for entry, size in zip(entries, sizes.values(), strict=True):
        mask = Image.open(tmp_path / "out" / entry["mask"])
        assert (mask.mode, mask.size) == ("P", size[::-1])
        ids, counts = np.unique(mask, return_counts=True)
        assert [(c["class_id"], c["pixels"]) for c in entry["classes"]] == list(
            zip(ids, counts, strict=True)
        )
    assert jobs.run(*arguments, f"--output={tmp_path}/out", "--threshold=0.5") == 2
