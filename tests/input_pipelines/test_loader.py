import dataclasses
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from input_pipelines import loader, workers
from input_pipelines.example import Example, Objects
from input_pipelines.synthetic import scenes
from input_pipelines.transforms import detection
from tests.support import jobs
from tests.support.toy_task import Swatch


def identify(example, rng):
    return {"index": np.int32(example.name), "draw": np.float64(rng.random())}


STREAM = loader.Stream([Swatch(index) for index in range(10)], identify, batch_size=4, seed=3)


def joined(batches, key="index"):
    return np.concatenate([batch[key] for batch in batches]).tolist()


def test_each_epoch_has_every_example_once_in_a_new_order():
    indices = joined(map(STREAM.batch, range(5)))
    assert sorted(indices[:10]) == sorted(indices[10:]) == list(range(10))
    assert indices[:10] != indices[10:]
    assert len(set(joined(map(STREAM.batch, range(5)), "draw"))) == 20
    unshuffled = dataclasses.replace(STREAM, shuffle=False)
    assert joined(map(unshuffled.batch, range(3))) == [*range(10), 0, 1]


def test_hosts_slices_make_up_the_batch():
    halves = [dataclasses.replace(STREAM, host=host, hosts=2).batch(7) for host in (0, 1)]
    assert joined(halves, "draw") == STREAM.batch(7)["draw"].tolist()


@pytest.mark.parametrize("count", [0, 3])
def test_workers_and_the_starting_step_change_no_batch(count):
    with loader.batches(STREAM, range(5, 12), count) as batches:
        assert joined(batches, "draw") == joined(map(STREAM.batch, range(5, 12)), "draw")


LOADING = """
from input_pipelines import loader
from tests.input_pipelines.test_loader import STREAM
with loader.batches(STREAM, range(99), 2) as batches:
    next(batches), next(batches)
    print("loading", flush=True)
    input()
"""


def test_killing_the_whole_group_leaves_nothing_in_shared_memory():
    before = set(os.listdir("/dev/shm"))
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", LOADING], cwd=jobs.ROOT, **options) as process:
        assert process.stdout.readline() == b"loading\n"
        os.killpg(process.pid, signal.SIGKILL)
    assert set(os.listdir("/dev/shm")) <= before


def test_a_worker_that_dies_is_reported():
    with workers.mapping(os._exit, [1], 1) as results, pytest.raises(workers.WorkerError):
        next(results)


@pytest.mark.parametrize("zoom", [1, 20])
def test_boxes_follow_their_pixels(zoom):
    image = np.zeros((60 * zoom, 90 * zoom, 3), np.uint8)
    image[20 * zoom : 35 * zoom, 30 * zoom : 50 * zoom] = 255
    example = Example("", image, Objects.of([np.array([30, 20, 50, 35]) * zoom], [0]))
    augment = detection.DetectionAugmentation(
        detection.DetectionPreprocessor((64, 96), 2),
        zoom=(0.7, 1.3),
        shift=0.05,
        flip=0.5,
        flip_vertical=0.5,
    )
    for seed in range(20):
        sample = augment(example, np.random.default_rng(seed))
        rows, columns = np.nonzero(sample["image"][..., 0] > 127)
        drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(sample["boxes"][0], drawn, atol=0.6)
        assert not sample["boxes"][1].any()


def test_original_crops_have_eight_sizes_and_keep_off_the_border():
    example = Example("", np.full((200, 300, 3), 100, np.uint8), Objects.of([[0, 0, 30, 30]], [0]))
    augment = detection.DetectionAugmentation(
        detection.DetectionPreprocessor((30, 30), 1, True), original=True, colour=0.4
    )
    samples = [augment(example, np.random.default_rng(seed)) for seed in range(200)]
    boxes = np.array([sample["boxes"][0] for sample in samples], float)
    scales = (boxes[:, 2] - boxes[:, 0]) / 30
    assert set((30 / scales).round()) == set(range(180, 391, 30))
    centres = (15 - boxes[:, :2]) / scales[:, None]
    assert (centres.round() >= (128, 64)).all()
    assert (centres.round() < (172, 136)).all()
    assert np.std([sample["image"][15, 15, 0] for sample in samples]) > 15


def test_objects_past_the_limit_are_reported(capsys):
    example = Example(
        "full.jpg", np.zeros((9, 9, 3), np.uint8), Objects.of([[0, 0, 3, 3]] * 5, [0] * 5)
    )
    detection.DetectionAugmentation(detection.DetectionPreprocessor((8, 8), 2))(
        example, np.random.default_rng(0)
    )
    assert "3 of the 5 objects in 'full.jpg'" in capsys.readouterr().err


def test_scenes_are_varied_and_colour_tells_nothing():
    dataset = scenes.dataset((128, 128))
    examples = [record.load() for record in dataset.split("val")]
    assert len(examples) == 200
    assert not {e.name for e in examples} & {record.name for record in dataset.split("train")}
    assert {len(e.objects) for e in examples} == set(range(1, 9))
    sides = np.concatenate(
        [(e.objects.boxes[:, 2:] - e.objects.boxes[:, :2]).max(1) for e in examples]
    )
    assert sides.max() >= 4 * sides.min()
    labels = np.concatenate([e.objects.labels for e in examples])
    colours = np.array(
        [
            e.image[y0:y1, x0:x1][pixels].mean(0)
            for e in examples
            for (x0, y0, x1, y1), pixels in zip(
                e.objects.boxes.astype(int), e.instances, strict=True
            )
        ]
    )
    means = np.array([colours[labels == label].mean(0) for label in range(len(scenes.SHAPES))])
    assert (means.std(0) < 0.2 * colours.std(0)).all()
