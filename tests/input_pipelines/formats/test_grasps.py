"""Reading the grasp sets, and what becomes of their examples."""

import shutil

import cv2
import numpy as np
import pytest

from input_pipelines.errors import DataError
from input_pipelines.formats.grasps import labels, layouts, point_clouds
from input_pipelines.grasping import camera, depth, rectangles
from input_pipelines.synthetic import grasp_scenes
from input_pipelines.transforms import grasping
from tests.support import folders, jobs

BOTH = ("depth", "image")


@pytest.mark.reference
def test_jacquard_and_graspnet_rows(reference, tmp_path):
    ref = reference("ggcnn")
    text = "\r\n".join(";".join(map(repr, row)) for row in ref["jacquard_rows"].tolist())
    (tmp_path / "grasps.txt").write_text(text)  # With no newline at its end.
    found = labels.jacquard(tmp_path / "grasps.txt")
    np.testing.assert_allclose(found, ref["jacquard_rects"][..., ::-1], atol=1e-3)

    np.save(tmp_path / "rect.npy", ref["graspnet_rows"])
    found = rectangles.parameters(labels.graspnet(tmp_path / "rect.npy", share=1))
    worst_first = np.argsort(-ref["graspnet_rows"][:, 5], kind="stable")[::-1]
    expected = rectangles.parameters(ref["graspnet_corners_xy"][worst_first])
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_real_cornell_scene_has_its_rectangles_on_the_object(real_data):
    [record] = layouts.cornell(real_data / "cornell", BOTH).splits["all"]
    example = record.load()
    assert (example.depth.shape, example.grasps.shape) == ((480, 640), (4, 4, 2))
    grey, grasps = example.image.mean(-1), rectangles.parameters(example.grasps)
    _, opening = rectangles.draw_targets(grasps, grey.shape)
    assert grey[opening > 0].mean() < np.median(grey[250:400, 200:400]) - 50  # Dark on white.


def test_point_cloud_excerpt_gives_the_tiffs_values(real_data):
    found = point_clouds.ranges(real_data / "cornell/pcd0100.txt.head")
    assert np.count_nonzero(found) == 4
    expected = depth.read(real_data / "cornell/01/pcd0100d.tiff")
    np.testing.assert_allclose(found[39, 587:591], expected[39, 587:591], 1e-6)


def test_point_clouds_are_inpainted_once_outside_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (root := tmp_path / "data").mkdir()
    rows = "".join(f"0 600 800 0 {index}\n" for index in range(480 * 640) if index % 97)
    (root / "pcd0100.txt").write_text(f"SIZE 4 4 4 4\nDATA ascii\n{rows}")
    good = "10 10 \r\n30 10 \r\n30 20.5 \r\n10 20.5 \r\n"
    (root / "pcd0100cpos.txt").write_text(f"NaN NaN\nNaN NaN\n1 2\n3 4\n{good}")
    [record] = layouts.cornell(root, ["depth"]).splits["all"]
    example = record.load()
    np.testing.assert_allclose(example.depth, 1, atol=1e-3)
    np.testing.assert_array_equal(rectangles.parameters(example.grasps), [[20, 15.25, 0, 20, 10.5]])
    assert len(list(root.iterdir())) == 2
    monkeypatch.delattr(point_clouds, "ranges")
    [again] = layouts.cornell(root, ["depth"]).splits["all"]
    np.testing.assert_array_equal(again.load().depth, example.depth)


@pytest.mark.parametrize(
    ("text", "message"),
    [("1 2\n3 4\n", "needs four"), ("1 2\n3 four\n", "line 2"), ("1e9 2\n" * 4, "20000 pixels")],
)
def test_bad_rectangles_are_refused_before_training(text, message, tmp_path):
    folders.write_cornell(tmp_path, [grasp_scenes.GraspScene(2, 0, 32).load()])
    next(tmp_path.rglob("*cpos.txt")).write_text(text)
    with pytest.raises(DataError, match=f"cpos.txt.*{message}"):
        layouts.cornell(tmp_path, BOTH).splits["all"][0].load()


def test_a_label_never_takes_another_folders_depth(tmp_path):
    for name in ("train", "val"):
        folders.write_cornell(tmp_path / name, [grasp_scenes.GraspScene(2, 0, 32).load()])
    (tmp_path / "val/01/pcd0100d.tiff").unlink()
    with pytest.raises(DataError, match=r"val.*has no depth"):
        layouts.cornell(tmp_path, BOTH)


def test_nested_jacquard_folds_hold_out_whole_objects(real_data, tmp_path):
    for number, folder in enumerate(p for p in (real_data / "jacquard").iterdir() if p.is_dir()):
        shutil.copytree(folder, tmp_path / f"Jacquard_Dataset_{number % 2}" / folder.name)

    def objects(overrides):
        splits = jobs.data("ggcnn", {"data.path": str(tmp_path)} | overrides).splits
        assert sum(map(len, splits.values())) == 35
        return [{record.name.split("/")[1] for record in splits[name]} for name in ("train", "val")]

    held = []
    for fold in range(7):
        train, val = objects({"data.split": 6 / 7, "data.ds_rotate": fold / 7})
        assert not train & val
        held += val
    assert len(held) == len(set(held)) == 7
    assert set.intersection(*objects({"data.split_by": "image", "data.split": 0.9}))


def test_graspnet(tmp_path):
    folders.write_graspnet(tmp_path, (0, 99, 100, 130, 160))
    overrides = {"data.path": str(tmp_path), "data.channels": "rgbd", "data.camera": "kinect"}
    whole = layouts.graspnet(tmp_path, BOTH, "kinect", 0.05)
    assert {name: len(records) for name, records in whole.splits.items()} == {
        "train": 4,
        "test_seen": 2,
        "test_similar": 2,
        "test_novel": 2,
    }
    experiment = jobs.experiment("ggcnn", overrides | {"data.scale": 2, "data.short_side": None})
    assert all("scene_0100" in record.name for record in experiment.dataset.splits["val"])
    example = experiment.dataset.splits["val"][0].load()
    # One of three grasps is kept, the best.
    np.testing.assert_allclose(rectangles.parameters(example.grasps), [[60, 40, 0, 24, 8]])
    [(sample, _)] = experiment.task.views(example)
    assert sample["image"].shape == (36, 64, 3)
    np.testing.assert_allclose(sample["depth"], 0.7, 1e-5)  # Its holes are filled.
    assert sample["opening"][20, 30] == pytest.approx(12)
    with pytest.raises(DataError, match=r"data\.camera=realsense"):
        layouts.graspnet(tmp_path, BOTH, "realsense", 0.05)


def test_a_packed_set_gives_the_very_same_batches(tmp_path):
    folders.write_cornell(
        tmp_path / "set", [grasp_scenes.GraspScene(2, n, 48).load() for n in range(5)]
    )
    source = f"--config.data.path={tmp_path}/set"
    assert jobs.run("pack", "--config=ggcnn", source, f"--output={tmp_path}/pack") == 0
    experiments = (
        jobs.experiment("ggcnn", {"data.path": str(tmp_path / name)}) for name in ("set", "pack")
    )
    np.testing.assert_equal(*(experiment.stream.batch(3) for experiment in experiments))
    with pytest.raises(DataError, match="without image"):
        jobs.data("ggcnn", {"data.path": str(tmp_path / "pack"), "data.channels": "rgb"})


def test_each_kind_of_depth_file_reads_as_metres(tmp_path):
    millimetres = np.arange(500, 788, dtype=np.uint16).reshape(16, 18)
    millimetres[2, 3] = 0
    metres = np.where(millimetres > 0, millimetres / 1000, np.nan)
    cv2.imwrite(tmp_path / "a.png", millimetres)
    cv2.imwrite(tmp_path / "b.tiff", metres.astype(np.float32))
    np.save(tmp_path / "c.npy", np.asfortranarray(metres[..., None]))
    np.save(tmp_path / "d.npy", 1000 * metres)
    for path in tmp_path.iterdir():
        assert depth.is_depth(path)
        np.testing.assert_allclose(depth.read(path), millimetres / 1000, 1e-6)
    assert depth.fill_holes(depth.read(path))[2, 3] == pytest.approx(0.539, abs=0.008)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((4, 4), np.uint8), "16-bit millimetres"),
        (np.ones((4, 4, 3)), "one channel"),
        (np.full((4, 4), np.nan), "no depth reading"),
        (np.array([{}]), "not a NumPy array of numbers"),
    ],
)
def test_what_is_no_depth_is_refused(values, message, tmp_path):
    np.save(tmp_path / "x.npy", values)
    with pytest.raises(DataError, match=f"x.npy.*{message}"):
        depth.read(tmp_path / "x.npy")


@pytest.mark.parametrize("rotate", ["any", "quarter"])
def test_labels_stay_across_their_rods_under_augmentation(rotate):
    preprocessor = grasping.GraspPreprocessor("depth", (64, 80), None, 96)
    augment = grasping.GraspAugmentation(
        preprocessor, rotate, zoom=(0.9, 1.5), shift=0.3, flip=0.5, depth_noise=0.001
    )
    clear = []
    for index in range(12):
        sample = augment(grasp_scenes.GraspScene(2, index, 96).load(), np.random.default_rng(index))
        y, x = np.nonzero(sample["opening"])
        angle, reach = sample["angle"][y, x], 0.7 * sample["opening"][y, x]

        def rise(turn, sample=sample, x=x, y=y, angle=angle, reach=reach):
            rows = np.clip(np.rint(y - reach * np.sin(angle + turn)).astype(int), 0, 63)
            columns = np.clip(np.rint(x + reach * np.cos(angle + turn)).astype(int), 0, 79)
            return sample["depth"][rows, columns] - sample["depth"][y, x]

        clear += list(np.minimum(rise(0), rise(np.pi)) > 0.008)
    assert np.mean(clear) > 0.75


def test_poses_in_the_cameras_frame(tmp_path):
    (tmp_path / "K.txt").write_text("500 0 30\n0 250 20\n0 0 1\n")
    intrinsics = camera.read_intrinsics(tmp_path / "K.txt")
    grasps = np.array([[40, 10, 0, 50, 25], [30, 20, np.pi / 4, 50 * 2**0.5, 25]])
    expected = [[0.04, -0.08, 2, 0, 0.2], [0, 0, 2, np.arctan(2), np.hypot(0.2, 0.4)]]
    np.testing.assert_allclose(camera.poses(grasps, np.full((40, 60), 2), intrinsics), expected)
    (tmp_path / "K.txt").write_text("500 250 30 20")
    with pytest.raises(DataError, match="not a camera matrix"):
        camera.read_intrinsics(tmp_path / "K.txt")
