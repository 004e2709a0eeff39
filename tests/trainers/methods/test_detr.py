import dataclasses

import jax
import numpy as np
import pytest

from input_pipelines.example import Example, Objects
from models.mask_head.loss import mask_targets
from models.mask_head.regions import widened
from tests.support import folders, jobs
from trainers.config.files import load_file
from trainers.errors import ConfigError
from trainers.saved_run import SavedRun


def published(overrides=None):
    return SavedRun.published(load_file("detr"), "predict", overrides).task


def suggested(task, folder, overrides=None, platform="cpu"):
    return jobs.resolved(task, {"data.path": str(folder)} | (overrides or {}), platform)


def test_the_published_model_sees_800_by_1333_on_few_canvases():
    task = published()
    assert (len(task.classes), task.classes[-1]) == (80, ("toothbrush", 90))
    sizes = [(48, 64), (64, 48), (50, 50), (30, 90), (42, 64)]
    samples = [task.views(Example("", np.zeros((*x, 3), np.uint8)))[0].sample for x in sizes]
    extents = [[1067, 800], [800, 1067], [800, 800], [1333, 444], [1219, 800]]
    assert [x["extent"].tolist() for x in samples] == extents
    canvases = [(800, 1088), (1088, 800), (800, 832), (800, 1344), (800, 1344)]
    assert [x["image"].shape[:2] for x in samples] == canvases


@pytest.mark.parametrize(
    "overrides",
    [{}, {"data.by_orientation": True}, {"test.keep_resolution": True}, {"test.flip": True}],
)
def test_a_views_own_boxes_come_back_as_the_labels(overrides):
    task = jobs.experiment("detr", {"data.image_size": (64, 96)} | overrides).task
    example = Example("", np.zeros((70, 45, 3), np.uint8), Objects.of([[5, 10, 30, 60]], [1]))
    views = task.views(example)
    decoded = [(x.sample["boxes"][:1], np.ones(1), np.ones(1, int)) for x in views]
    assert not (views[0].sample["extent"] % 32).any()
    for box in task.merge(example, views, decoded).boxes:
        np.testing.assert_allclose(box, [5, 10, 30, 60], atol=1e-3)


def test_bars_are_cut_off_and_boxes_come_back_in_the_whole_images_pixels():
    task = jobs.experiment("detr", {"data.image_size": (64, 96)}).task
    photo = np.random.default_rng(0).integers(0, 256, (70, 45, 3), np.uint8)
    barred = np.pad(photo, ((0, 0), (20, 20), (0, 0)), constant_values=114)
    example = Example("", barred, Objects.of([[25, 10, 50, 60]], [1]))
    [view], [plain] = task.views(example), task.views(Example("", photo))
    np.testing.assert_array_equal(view.sample["image"], plain.sample["image"])
    found = task.merge(example, [view], [(view.sample["boxes"][:1], np.ones(1), np.ones(1, int))])
    np.testing.assert_allclose(found.boxes, example.objects.boxes, atol=1e-3)


@pytest.mark.parametrize("overrides", [{}, {"augment.mosaic": 1.0}, {"data.by_orientation": True}])
def test_training_boxes_lie_within_the_extent(overrides):
    given = {"data.image_size": (64, 96), "augment.zoom": (0.5, 2)} | overrides
    batch = jobs.experiment("detr", given).stream.batch(0)
    assert batch["boxes"].any()
    assert (batch["boxes"] <= np.tile(batch["extent"], 2)[:, None]).all()


def test_a_views_own_mask_targets_come_back_as_the_instances():
    given = {"data.image_size": (96, 128), "data.mask_size": 112, "test.flip": True}
    task, example = jobs.experiment("mask_detr", given).task, folders.some_scenes(1, (150, 110))[0]
    count = len(example.objects)
    for view, flipped in zip(task.views(example), (False, True), strict=True):
        truth = [view.sample[x][:count] for x in ("boxes", "crowd", "frames", "masks")]
        decoded = {
            "regions": np.array(widened(truth[0])),
            "scores": np.ones(count),
            "labels": example.objects.labels,
            "masks": np.array(mask_targets(truth[0], *truth, size=56)[0]),
        }
        found = task.objects_in(example, view, decoded)
        found = found.mirrored(110) if flipped else found
        boxes = example.objects.boxes.astype(int)
        wanted = np.asarray(dataclasses.replace(found.masks, boxes=boxes, crops=example.instances))
        masks = np.asarray(found.masks)
        assert ((masks & wanted).sum((1, 2)) / (masks | wanted).sum((1, 2))).min() > 0.9


def test_queries_grow_with_the_fullest_image_and_too_few_are_refused(tmp_path):
    boxes = [[x, y, x + 3, y + 3] for x in range(0, 60, 4) for y in range(0, 32, 4)]
    crowded = Objects.of(boxes, [0] * len(boxes))
    scenes = [dataclasses.replace(x, objects=crowded) for x in folders.some_scenes(6)]
    folder = folders.write_coco(tmp_path, scenes)
    assert suggested("detr", folder)["model.queries"] == 120
    with pytest.raises(ConfigError, match=r"Set model\.queries=120"):
        suggested("detr", folder, {"model.queries": 100})


def test_a_cpu_keeps_features_and_an_accelerator_tunes_everything(tmp_path):
    folder = folders.write_coco(tmp_path, folders.some_scenes(6))
    cpu, gpu = (suggested("detr", folder, platform=x) for x in ("cpu", "gpu"))
    assert cpu["model.pretrained_part"] == gpu["model.pretrained_part"] == "detector"
    assert cpu["model.frozen"] != "nothing" == gpu["model.frozen"]
    assert cpu["train.view_repeats"] > 1
    assert gpu["train.view_repeats"] is None
    other = {"model.name": "resnet18"}
    assert suggested("detr", folder, other)["model.pretrained_part"] == "backbone"
    with pytest.raises(ConfigError, match=r"needs model\.name=resnet50"):
        suggested("detr", folder, other | {"model.pretrained_part": "detector"})


@pytest.mark.parametrize(("tall", "turned"), [(0, False), (6, True), (12, False)])
def test_masks_get_a_canvas_for_each_orientation_that_is_common(tall, turned, tmp_path):
    scenes = folders.some_scenes(tall, (96, 64)) + folders.some_scenes(12, (64, 96))[tall:]
    folder = folders.write_instance_maps(tmp_path, scenes)
    assert suggested("mask_detr", folder)["data.by_orientation"] == turned


@pytest.mark.parametrize(("frozen", "kept"), [("backbone", "map1"), ("encoder", "memory")])
def test_with_kept_features_the_frozen_layers_are_not_run(frozen, kept):
    experiment = jobs.experiment("mask_detr", {"model.frozen": frozen})
    batch, state = experiment.step_batch_shapes, experiment.state_shapes
    features = {name.partition("/")[2] for name in batch if name.startswith("features/")}
    assert features == {"map2", "map3", "map4", kept}
    trained = experiment.step.trainable(state.weights.params)
    assert any(name.startswith("encoder") for name in trained) == (frozen == "backbone")
    without = state._replace(weights=state.weights._replace(params=trained))
    assert jax.eval_shape(experiment.step.gradients, without, batch).grads.keys() == trained.keys()


@pytest.mark.slow
def test_the_mask_head_trains_and_predicts_on_centernet(tmp_path):
    of_detr = ("token_width", "heads", "feedforward", "decoder_layers", "frozen")
    tiny = {k: x for k, x in jobs.tiny_overrides("mask_detr").items() if not k.endswith(of_detr)}
    tiny |= {"model.detector": "centernet", "model.widths": (8, 8), "model.head_width": 8}
    tiny |= {"model.name": "dinov2_small", "model.blocks": 1, "model.frozen_blocks": 1}
    command = ["--config=mask_detr", f"--workdir={tmp_path}", *jobs.flags(tiny)]
    assert jobs.run(*command, "--config.model.queries=20") == 2
    assert jobs.run(*command) == 0
    logged = {key for row in jobs.log(tmp_path) for key in row}
    assert {"val/coco_ap", "val/loss/heatmap", "val/loss/dice"} <= logged
