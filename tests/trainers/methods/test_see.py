import json

import jax
import numpy as np
import pytest

from foveal.commands.describe_config import dry_run
from input_pipelines.example import Example
from input_pipelines.synthetic import text_scenes
from models.see import sampler
from tests.support import folders, jobs
from trainers import initialization
from trainers.config.files import load_file
from trainers.reporting import overview
from trainers.runs import checkpoint_manager
from trainers.state import inference_weights


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "overrides", "localiser", "recogniser"),
    [
        ("svhn", {}, 6_309_974, 967_505),
        ("fsns", {"model.backbone": "resnet18"}, 3_513_080, None),
        ("words", {"model.refine": True}, 678_572, 978_036),
    ],
)
def test_published_forms(preset, overrides, localiser, recogniser):
    experiment = dry_run(load_file(f"see:{preset}"), overrides)
    params = experiment.state_shapes.weights.params
    count = overview.count({name: x for name, x in params.items() if name.startswith("localiser")})
    assert count == localiser
    assert recogniser in (None, overview.count(params) - count)


@pytest.mark.parametrize(
    ("form", "size"), [("numbers", (40, 40)), ("signs", (40, 160)), ("words", (40, 80))]
)
def test_each_published_form_gives_its_losses(form, size):
    overrides = {
        "model.form": form,
        "model.published": True,
        "model.width": None,
        "model.crop_size": (40, 40),
    }
    experiment = jobs.experiment(
        "see",
        overrides
        | {"data.image_size": size, "loss.area_by_accuracy": 2, "data.alphabet": " 0123456789"},
    )
    batch, task = experiment.batch_shapes(), experiment.task

    def losses(variables, batch):
        outputs = task.model.apply(variables, *task.inputs(batch))
        assert outputs.log_probabilities.shape == (*batch["labels"].shape, 12)
        assert outputs.crops.shape[1] == (4 if form == "signs" else 1)
        return task.losses(outputs, batch, None)

    terms = jax.eval_shape(losses, experiment.state_shapes.weights.variables(), batch)
    assert terms.keys() == {"reading", "direction", "height", "area", "outside"}


def test_decoding_merges_repeats_for_ctc_alone_and_gives_the_inputs_pixels():
    example = Example("a", np.zeros((64, 320, 3), np.uint8))
    best, sure = np.array([[3, 3, 0, 3], [0, 0, 0, 0]]), np.log([[0.5, 0.9, 1, 0.8], [1] * 4])
    corners = np.asarray(sampler.corners(np.tile(np.eye(2, 3), (1, 2, 1, 1))))
    read = jobs.experiment("see").task.merge(example, [], [(best, sure, corners)])
    assert (read.text, read.confidence) == ("22", pytest.approx(0.72))
    np.testing.assert_allclose(read.corners[0, 0, ::2], [[5, 1], [315, 63]])
    published = {
        "model.published": True,
        "model.width": None,
        "model.crop_size": (40, 40),
        "data.image_size": 40,
    }
    assert (
        jobs.experiment("see", published).task.merge(example, [], [(best, sure, corners)]).text
        == "222"
    )


def test_the_run_changes_level_and_draws_an_animation(tiny_run):
    assert jobs.summary(tiny_run("see"))["level_starts"] == [0, 5]
    assert (tiny_run("see") / "pictures/progress.gif").read_bytes().startswith(b"GIF")


def test_a_new_round_keeps_the_localiser_and_restarts_the_recogniser(tiny_run):
    only = ("localiser",)
    experiment = jobs.experiment(
        "see",
        {
            "model.init_from": str(tiny_run("see")),
            "model.init_only": only,
            "optimizer.freeze": only,
        },
    )
    before = inference_weights(checkpoint_manager.locate(str(tiny_run("see")))[1].arrays()).params
    now = initialization.fresh_state(experiment).weights.params
    kept = {name for name in now if "kernel" in name and np.array_equal(now[name], before[name])}
    assert kept == {name for name in now if "kernel" in name and name.startswith("localiser")}
    assert not kept & experiment.step.trainable(now).keys()


def test_predict_gives_text_confidence_and_boxes(tiny_run, tmp_path):
    folders.save_image(tmp_path / "a.png", text_scenes.TextScene(2, 0, 2).load().image)
    arguments = (f"--workdir={tiny_run('see')}", f"--input={tmp_path}/a.png")
    assert jobs.run("predict", *arguments, f"--output={tmp_path}/out") == 0
    [entry] = json.loads((tmp_path / "out/predictions.json").read_text())
    assert entry["text"] == " ".join(region["text"] for region in entry["regions"])
    assert 0 <= entry["confidence"] <= 1
    assert all(np.shape(region["corners"]) == (1, 4, 2) for region in entry["regions"])


def test_the_shape_that_most_images_have_chooses_the_model(tmp_path):
    root = folders.write_lines(tmp_path, list("abcdefg"), listed=True)
    for name, side in (("a", 40), ("b", 50)):
        folders.save_image(root / f"{name}.png", np.zeros((side, side, 3), np.uint8))
    config = jobs.settings("see", {"data.path": str(root), "data.rendered": 0})
    jobs.levels(config)
    assert config["model.name"] == "ctc"


def test_house_numbers_stray_further_at_each_level():
    last = text_scenes.house_numbers()
    spreads = []
    for level in (*last.easier, last):
        boxes = np.array([x.load().objects.boxes[0] for x in level.splits["val"][:20]])
        assert 0 <= boxes.min() <= boxes.max() <= text_scenes.SIDE
        spreads.append((boxes[:, 0] + boxes[:, 2]).std())
    assert spreads[0] < spreads[1] < spreads[2]
