import dataclasses
import json

import jax
import numpy as np
import pytest
from pycocotools import mask as rle

from foveal.commands.describe_config import dry_run
from input_pipelines.example import Example, Objects
from input_pipelines.loader import stack
from models.fcis import targets
from models.fcis.loss import Loss
from models.fcis.network import ScoreMaps
from tests.support import folders, jobs
from trainers.config.files import load_file
from trainers.optim.schedules import make_schedule
from trainers.reporting import overview


def test_the_sbd_recipe():
    experiment = dry_run(load_file("fcis:sbd"), {})
    params = experiment.state_shapes.weights.params
    assert overview.count(params) == 51_856_392
    assert overview.count(experiment.step.trainable(params)) == 51_528_648
    assert experiment.batch_shapes()["image"].shape == (8, 608, 1008, 3)
    [cooldown] = experiment.config.eval.at_steps
    assert (cooldown, experiment.config.train.steps) == pytest.approx((19_684, 29_526), abs=6)
    rates = [make_schedule(experiment.config)(step) for step in (0, cooldown - 1, cooldown)]
    np.testing.assert_allclose(rates, [4e-3, 4e-3, 4e-4], 1e-6)


def test_the_caffe_form_has_the_specified_grid():
    overrides = {"model.name": "resnet50", "model.caffe": True, "model.stride": 16}
    experiment = jobs.experiment("fcis", overrides)
    variables, image = (
        experiment.state_shapes.weights.variables(),
        np.zeros((1, 600, 1000, 3), np.uint8),
    )
    maps = jax.eval_shape(experiment.task.model.apply, variables, image, None, None)
    assert maps.class_maps.shape[1:3] == (38, 63)


def random_maps(batch, classes=6, anchors=6):
    rng, (n, height, width, _) = np.random.default_rng(0), batch["image"].shape
    grid = (n, height // 8, width // 8)
    shapes = [(n, grid[1] * grid[2] * anchors, k) for k in (2, 4)]
    shapes += [(*grid, 7, 7, k) for k in (2 + 2 * classes, 4)]
    arrays = (rng.normal(0, 0.3, shape).astype(np.float32) for shape in shapes)
    return ScoreMaps(*arrays, batch["extent"], batch["scale"])


@pytest.fixture(scope="module")
def task():
    overrides = {"data.image_size": 64, "data.max_objects": 8, "loss.regions": 12}
    return jobs.experiment("fcis", overrides | {"loss.whole_anchors": True}).task


def test_a_batchs_loss_is_the_mean_of_its_images_whatever_the_padding(task):
    batch = stack([task.views(example)[0].sample for example in folders.some_scenes(3)])
    maps, key = random_maps(batch), jax.random.key(3)
    together = jax.jit(task.losses)(maps, batch, key)
    assert all(value > 0 for value in together.values())

    loss = jax.jit(Loss(task.proposer, **task.config.loss))
    alone = []
    for index, own_key in enumerate(jax.random.split(key, 3)):
        fields = (batch[name][index] for name in targets.GroundTruth._fields)
        truth = targets.GroundTruth(*(np.concatenate([x, np.zeros_like(x[:5])]) for x in fields))
        alone.append(loss(ScoreMaps(*(x[index] for x in maps)), truth, own_key))
    for name, value in together.items():
        assert value == pytest.approx(np.mean([terms[name] for terms in alone]), rel=1e-5)


def test_draws_keep_their_quotas_and_repeat_nothing():
    labels = np.array([2] * 9 + [0] * 5 + [targets.IGNORED] * 6)
    assignment = jax.device_put(targets.Assignment(labels, np.arange(20)))
    for slots, most, expected in ((6, 3, [2] * 3 + [0] * 3), (24, 12, list(labels) + [-1] * 4)):
        indices, drawn = targets.draw(assignment, jax.random.key(0), slots, most)
        assert drawn.labels.tolist() == expected
        used = indices[drawn.labels >= 0].tolist()
        assert len(set(used)) == len(used)


def test_no_objects_a_tiny_image_and_600_objects_give_finite_gradients(task, capsys):
    blank = Example("blank", np.zeros((64, 64, 3), np.uint8), instances=[])
    [scene] = folders.some_scenes(1)
    samples = [
        task.views(blank)[0].sample,
        task.preprocessor.sample(scene, 0.05),
    ]
    samples.append(task.augment()(folders.crowded(600), np.random.default_rng(0)))
    assert "592 of the 600 objects" in capsys.readouterr().err
    assert task.views(folders.crowded(600))[0].sample["crowd"].tolist() == [False] * 8 + [True]
    batch = stack(samples)
    maps = random_maps(batch)
    total = lambda maps: sum(task.losses(maps, batch, jax.random.key(0)).values())  # noqa: E731
    value, grads = jax.jit(jax.value_and_grad(total))(maps)
    assert all(np.isfinite(x).all() for x in (value, *grads))
    assert grads.anchor_logits[0].any()
    assert not grads.anchor_offsets[0].any()


def test_no_proposals_give_no_instances(task):
    [example] = folders.some_scenes(1)
    views = task.views(example)
    batch = stack([views[0].sample]) | {"scale": np.full(1, 1e3, np.float32)}
    decoded = jax.tree.map(lambda x: np.asarray(x[0]), jax.jit(task.decode)(random_maps(batch)))
    found = task.merge(example, views, [decoded])
    assert not decoded.valid.any()
    assert task.describe(found, 0, None, "") == {"instances": []}
    assert task.draw(example, found, 0).ndim == 3
    evaluator = task.evaluator()
    evaluator.add(0, task.truth(example), found)
    assert evaluator.compute()["mask_ap50"] == 0


@pytest.mark.parametrize("flip", [False, True])
def test_mask_targets_follow_the_image(flip):
    image, mask = np.zeros((50, 80, 3), np.uint8), np.tri(30, 40, dtype=bool)
    image[10:40, 20:60][mask] = 255
    overlapping = Objects.of([(20, 10, 60, 40), (30, 20, 50, 30)], [0, 1])
    example = Example("a", image, overlapping, instances=[mask, np.ones((10, 20), bool)])
    preprocessor = dataclasses.replace(jobs.experiment("fcis").task.preprocessor, size=(96, 96))
    sample = preprocessor.sample(example, zoom=1.5, pan=(0.4, 0), flip=flip)
    truth = jax.device_put(
        targets.GroundTruth(*(sample[name] for name in targets.GroundTruth._fields))
    )
    region = np.array([[6, 12, 90, 75]] * 2, np.float32)
    first, second = targets.mask_targets(region, np.arange(2), truth)
    assert (first == (sample["image"][13:75:3, 8:90:4, 0] > 127)).mean() > 0.95
    assert (first & second).any()


def test_batches_by_orientation_cover_each_image_and_resume(tmp_path):
    examples = folders.some_scenes(4, (32, 64)) + folders.some_scenes(6, (64, 32))[4:]
    overrides = {"data.path": str(folders.write_instance_maps(tmp_path, examples))}
    overrides |= {"data.by_orientation": True, "data.image_size": (32, 64), "train.batch_size": 2}
    overrides |= {"eval.enabled": False, "eval.every": None, "eval.max_batches": None}
    stream = jobs.experiment("fcis", overrides).stream
    shapes = [stream.batch(step)["image"].shape[1:3] for step in range(6)]
    assert (shapes.count((32, 64)), shapes.count((64, 32))) == (4, 2)
    np.testing.assert_equal(jobs.experiment("fcis", overrides).stream.batch(4), stream.batch(4))


def test_600_instances_get_room(tmp_path):
    root = folders.write_instance_maps(tmp_path, [folders.crowded(600)])
    keys = ("model.proposals", "model.anchor_sizes", "test.max_detections")
    experiment = jobs.experiment(
        "fcis", {"data.path": str(root), "data.image_size": 256} | dict.fromkeys(keys)
    )
    assert min(experiment.config.model.proposals, experiment.config.test.max_detections) >= 600
    assert (
        targets.GroundTruth(
            *(experiment.stream.batch(0)[n][0] for n in targets.GroundTruth._fields)
        ).valid.sum()
        > 300
    )
    assert experiment.config.model.anchor_sizes[1] == pytest.approx(6 * 256 / 250, abs=0.1)


def test_predict_gives_rle_at_the_inputs_size(tiny_run, tmp_path):
    folders.save_image(tmp_path / "a.png", folders.some_scenes(1, (90, 140))[0].image)
    arguments = (f"--workdir={tiny_run('fcis')}", f"--input={tmp_path}/a.png", "--threshold=0")
    assert jobs.run("predict", *arguments, f"--output={tmp_path}/out") == 0
    [entry] = json.loads((tmp_path / "out/predictions.json").read_text())
    assert entry["instances"]
    for instance in entry["instances"]:
        mask, (x0, y0, x1, y1) = rle.decode(instance["mask"]), instance["box"]
        assert mask.shape == (90, 140)
        assert mask.sum() == mask[y0:y1, x0:x1].sum() > 0
