"""Data sets in ArrayRecord files: our own packs, and TensorFlow Datasets."""

import pickle
import types

import cv2
import numpy as np
import pytest

from input_pipelines.errors import DataError
from input_pipelines.formats import packed, tfds
from input_pipelines.synthetic import scenes
from tests.support import folders, jobs


def assert_same_batches(task, path, other):
    first, second = (jobs.experiment(task, {"data.path": str(p)}) for p in (path, other))
    assert first.dataset.classes == second.dataset.classes
    assert first.config.data.get("max_objects") == second.config.data.get("max_objects")
    for step in range(6):
        np.testing.assert_equal(first.stream.batch(step), second.stream.batch(step))


def pack(task, path, output):
    return jobs.run("pack", f"--config={task}", f"--config.data.path={path}", f"--output={output}")


def test_packed_coco_mini_gives_the_very_same_batches(real_data, tmp_path, monkeypatch):
    monkeypatch.setattr(packed, "_SHARD_BYTES", 2**20)
    assert pack("centernet", real_data / "coco_mini", tmp_path) == 0
    assert len(list(tmp_path.glob("train-*"))) > 1
    assert_same_batches("centernet", real_data / "coco_mini", tmp_path)


def test_packed_masks_give_the_very_same_batches(tmp_path):
    for example in folders.some_scenes(9, with_background=True):
        folders.save_image(tmp_path / f"data/images/{example.name}.jpg", example.image)
        folders.save_image(tmp_path / f"data/masks/{example.name}.png", example.mask[..., None])
    assert pack("segmentation", tmp_path / "data", tmp_path / "pack") == 0
    assert_same_batches("segmentation", tmp_path / "data", tmp_path / "pack")
    with pytest.raises(DataError, match="another task"):
        packed.read(tmp_path / "pack")


def test_pack_overwrites_nothing_and_a_damaged_shard_is_named(tmp_path):
    root = folders.write_coco(tmp_path / "data", folders.some_scenes(3))
    assert pack("centernet", root, root) == 2
    assert pack("centernet", root, tmp_path / "pack") == 0
    (tmp_path / "pack/all-00000.array_record").write_bytes(b"cut short")
    with pytest.raises(DataError, match="all-00000"):
        packed.read(tmp_path / "pack")


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Prepares a TensorFlow Dataset offline, where `tfds://` will find it."""
    library = pytest.importorskip("tensorflow_datasets")
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled", True)
    monkeypatch.setattr(library, "builder", lambda name, **_: pytest.fail(f"{name} would download"))

    def prepare(name, features, rows, config=None, file_format="array_record"):
        splits = {"train": list(enumerate(rows)), "validation": list(enumerate(rows[:2]))}
        library.dataset_builders.store_as_tfds_dataset(
            name=name,
            config=config,
            version="1.1.0",
            features=library.features.FeaturesDict(features(library.features)),
            split_datasets=splits,
            data_dir=str(tmp_path),
            file_format=file_format,
            disable_shuffling=True,
        )

    return prepare


def relative(box, example):
    return pytest.importorskip("tensorflow_datasets").features.BBox(
        *(box / (example.image.shape[1::-1] * 2))[[1, 0, 3, 2]]
    )


@pytest.mark.slow
def test_tfds_with_cocos_features_trains(store, tmp_path):
    names = [*scenes.SHAPES, *map(str, range(74))]

    def features(f):
        item = {"id": np.int64, "area": np.int64, "bbox": f.BBoxFeature(), "is_crowd": np.bool_}
        return {
            "image": f.Image(encoding_format="jpeg"),
            "image/filename": f.Text(),
            "image/id": np.int64,
            "objects": f.Sequence(item | {"label": f.ClassLabel(names=names)}),
        }

    examples = folders.some_scenes(5)
    rows = [
        {
            "image": e.image,
            "image/filename": e.name,
            "image/id": 700 + index,
            "objects": [
                {
                    "id": 1,
                    "area": 9,
                    "bbox": relative(box, e),
                    "label": int(label),
                    "is_crowd": False,
                }
                for box, label in zip(e.objects.boxes, e.objects.labels, strict=True)
                if index
            ],
        }
        for index, e in enumerate(examples)
    ]
    store("coco", features, rows, config="2017")
    dataset = tfds.read(tfds.locate("coco/2017"))
    assert [dataset.classes[label].id for label in (0, 11, 79)] == [1, 13, 90]
    empty, *others = (
        pickle.loads(pickle.dumps(record)).load() for record in dataset.split("train")
    )
    assert (empty.image_id, len(empty.objects)) == (700, 0)
    for found, expected in zip(others, examples[1:], strict=True):
        np.testing.assert_allclose(found.objects.boxes, expected.objects.boxes, atol=1e-4)
        np.testing.assert_array_equal(found.objects.labels, expected.objects.labels)
        assert cv2.PSNR(found.image, expected.image) > 22

    overrides = {"data.path": "tfds://coco/2017", "train.steps": 2}
    assert (
        jobs.run(*jobs.tiny_flags("centernet"), *jobs.flags(overrides), f"--workdir={tmp_path}/run")
        == 0
    )
    assert "val/ap50" in jobs.summary(tmp_path / "run")


def test_tfds_with_the_pets_features_serves_both_tasks(store):
    def features(f):
        return {
            "image": f.Image(encoding_format="jpeg"),
            "label": f.ClassLabel(names=["beagle", "bengal"]),
            "segmentation_mask": f.Image(shape=(None, None, 1), use_colormap=True),
            "head_bbox": f.BBoxFeature(),
        }

    (example,) = folders.some_scenes(1, with_background=True)
    box, mask = example.objects.boxes[0], example.mask % 3
    row = {
        "image": example.image,
        "label": 1,
        "segmentation_mask": mask[..., None] + 1,
        "head_bbox": relative(box, example),
    }
    store("oxford_iiit_pet", features, [row])
    root = tfds.locate("oxford_iiit_pet")
    np.testing.assert_array_equal(tfds.read(root, masks=True).split("val")[0].load().mask, mask)
    np.testing.assert_allclose(
        tfds.read(root).split("val")[0].load().objects.boxes, [box], atol=1e-4
    )

    store("sequential", features, [row], file_format="tfrecord")
    with pytest.raises(DataError, match="random access"):
        tfds.read(tfds.locate("sequential"))


def test_a_download_states_its_size_first(store, monkeypatch, capsys):
    said_before = []

    def download():
        said_before.append(capsys.readouterr().err)
        raise OSError("no network")

    builder = types.SimpleNamespace(
        info=types.SimpleNamespace(download_size="25.20 GiB"),
        data_dir="there",
        download_and_prepare=download,
    )
    monkeypatch.setattr("tensorflow_datasets.builder", lambda name, **_: builder)
    with pytest.raises(DataError, match="tfds://coco/2017: no network"):
        tfds.locate("coco/2017")
    assert "25.20 GiB" in said_before[0]
