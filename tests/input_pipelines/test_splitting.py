"""No source of images is ever on both sides of a split, and no image changes sides."""

import json
import shutil

import cv2
import numpy as np
import pytest

import foveal
from input_pipelines import image_hashes
from tests.support import cases, jobs

TASK = "centernet"


def photo(seed, size=(48, 64)):
    coarse = np.random.default_rng(seed).integers(256, size=(*np.divide(size, 6).astype(int), 3))
    return cv2.resize(coarse.astype(np.uint8), size[::-1], interpolation=cv2.INTER_CUBIC)


def frames(seed, count):
    """A camera that pans by a pixel a frame."""
    view = photo(seed, (48, 64 + count))
    return [view[:, n : n + 64] for n in range(count)]


def write(root, images):
    """A YOLO set. Each box's width holds its image's source, a number under 1,000."""
    for name, (source, image) in images.items():
        label = f"0 .5 .5 {0.2 + source / 2000} .5"
        cases.put(root, {name: np.ascontiguousarray(image), f"{name[:-4]}.txt": label})
    return cases.put(root, {"classes.txt": "thing"})


def photos(root, sources, pattern="{}.png"):
    return write(root, {pattern.format(n): (x, photo(x)) for n, x in enumerate(sources)})


def source_of(record):
    x0, _, x1, _ = record.objects.boxes[0] / record.size()[0]
    return round((x1 - x0 - 0.2) * 2000)


def divided(*folders, **overrides):
    overrides = {key.replace("_", ".", 1): value for key, value in overrides.items()}
    return jobs.data(TASK, {"data.path": tuple(map(str, folders))} | overrides)


def sides(*folders, **overrides):
    splits = divided(*folders, **overrides).splits
    return [set(map(source_of, splits[name])) for name in ("train", "val")]


def test_the_hash_survives_saving_resizing_and_turning():
    first = photo(0, (120, 160))
    jpeg = cv2.imdecode(cv2.imencode(".jpg", first, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], 1)
    copies = [jpeg, cv2.resize(first, (90, 90)), first // 2 + 9, first[:, ::-1], np.rot90(first)]
    others = [photo(seed) for seed in range(1, 200)] + [np.full_like(first, x) for x in (0, 99)]
    for copy in copies:
        hashes = [image_hashes.perceptual(np.ascontiguousarray(x)) for x in (first, copy, *others)]
        assert image_hashes.near_equal_pairs(image_hashes.as_words(hashes)).tolist() == [[0, 1]]


def test_the_hashes_that_runs_store_do_not_change():
    image = (np.indices((30, 40, 3)) ** [[[[2]]], [[[3]]], [[[1]]]]).sum(0).astype(np.uint8)
    assert image_hashes.exact(image) == 0x18759F3986E1C233
    assert (
        image_hashes.perceptual(image).hex()
        == "f1c26245616ec38530eea0f2d3f8dd13ace757b44b78f2e483c6cc325908933a"
    )


def test_clips_stay_whole(tmp_path):
    images = {
        f"clip{clip}_{n:06}.jpg": (clip, frame)
        for clip in range(5)
        for n, frame in enumerate(frames(clip, 20))
    }
    train, val = sides(write(tmp_path, images))
    assert val
    assert len(train) == 5 - len(val) >= 3


def test_one_long_clip_is_cut_into_stretches_with_gaps(tmp_path):
    images = {f"{n}.jpg": (n, frame) for n, frame in enumerate(frames(0, 400))}
    train, val = sides(write(tmp_path, images))
    assert len(val) == 60
    assert len(train) > 280
    assert min(abs(a - b) for a in train for b in val) > 8


def test_photos_that_are_merely_numbered_are_no_clip(tmp_path):
    train, val = sides(photos(tmp_path, range(200), "IMG_{:06}.jpg"))
    assert len(train) + len(val) == 200
    assert 20 <= len(val) <= 40
    assert sum(n + 1 in val for n in val) < len(val) / 2


def test_a_fixed_cameras_photos_are_not_one_group(tmp_path):
    images = {}
    for n in range(60):
        images[f"{chr(97 + n // 26)}{chr(97 + n % 26)}.png"] = n, (image := photo(0))
        image[n % 40, n] = 255
    train, val = sides(write(tmp_path, images))
    assert len(train) + len(val) == 60
    assert 3 <= len(val) <= 18


@pytest.mark.parametrize(
    "pattern", ["view{0}_jpg.rf.{1:032x}.jpg", "view{0}_aug{1}.png", "aug_view{0}_rot{1}.png"]
)
def test_a_tools_copies_stay_together(pattern, tmp_path):
    images = {pattern.format(n // 3, n): (n // 3, photo(n)) for n in range(60)}
    train, val = sides(write(tmp_path, images))
    assert val
    assert len(train) == 20 - len(val)


def test_a_word_that_only_looks_like_a_tools_makes_no_group(tmp_path):
    assert 3 <= len(sides(photos(tmp_path, range(50), "leaf_rot_{}.png"))[1]) <= 15


def test_a_named_group_stays_together_across_folders(tmp_path):
    first, second = (
        write(tmp_path / x, {f"p{n // 3}/{n}.png": (n // 3, photo(n + start)) for n in range(60)})
        for x, start in (("a", 0), ("b", 100))
    )
    train, val = sides(first, second, data_group=r"p\d+")
    assert val
    assert len(train) == 20 - len(val)
    assert not divided(first, second, data_group=r"p\d+").left_out
    with pytest.raises(foveal.ConfigError, match="matches no image"):
        divided(first, data_group="patient")


def test_an_image_in_both_of_the_users_splits_only_validates(tmp_path):
    photos(tmp_path / "train", range(10))
    write(
        tmp_path / "val", {"a.jpg": (0, photo(0)), "b.png": (1, photo(1)), "c.png": (50, photo(50))}
    )
    assert sides(tmp_path) == [set(range(2, 10)), {0, 1, 50}]
    assert (
        "Left out of training, as they or their copies validate: 2" in divided(tmp_path).notes[-1]
    )


def test_a_validation_split_that_repeats_the_training_split_is_replaced(tmp_path):
    for split in ("train", "val"):
        photos(tmp_path / split, range(20))
    train, val = sides(tmp_path)
    assert val
    assert len(train) == 20 - len(val)
    assert sides(tmp_path, data_val_split="train") == [set(range(20))] * 2


def test_a_single_group_trains_unscored(tmp_path):
    experiment = jobs.experiment(TASK, {"data.path": str(photos(tmp_path, [7, 7, 7]))})
    assert len(experiment.dataset.splits["train"]) == 3
    assert not experiment.config.eval.enabled


def test_an_unsplit_folder_keeps_its_validation_beside_a_split_one(tmp_path):
    plain = photos(tmp_path / "plain", range(40))
    photos(tmp_path / "split/train", range(100, 108))
    photos(tmp_path / "split/val", (200, 201))
    train, val = sides(plain)
    expected = [train | set(range(100, 108)), val | {200, 201}]
    assert sides(plain, tmp_path / "split") == sides(tmp_path / "split", plain) == expected
    foveal.convert([plain, tmp_path / "split"], tmp_path / "both", format="yolo")
    assert sides(tmp_path / "both") == expected


def test_curriculum_levels_do_not_train_on_one_anothers_validation(tmp_path):
    easy = photos(tmp_path / "easy/train", range(12)).parent
    photos(easy / "val", (300,))
    photos(tmp_path / "hard/train", range(20, 30))
    photos(tmp_path / "hard/val", (0, 1))
    chosen = {"data.path": str(tmp_path / "hard"), "curriculum.paths": (str(easy),)}
    first, _ = jobs.levels(jobs.settings(TASK, chosen))
    assert set(map(source_of, first.splits["train"])) == set(range(2, 12))


@pytest.mark.parametrize("seed", range(6))
def test_joining_reordering_copying_and_renaming_folders(seed, tmp_path):
    rng, folders = np.random.default_rng(seed), []
    for number in range(3):
        root, sources = tmp_path / f"set{number}", range(100 * number, 100 * number + 24)
        if rng.random() < 0.3:
            photos(root / "train", sources[:20])
            photos(root / "val", sources[20:])
        else:
            photos(root, sources)
            write(
                root,
                {
                    f"clip_{n:06}.png": (sources[-1] + 1, x)
                    for n, x in enumerate(frames(900 + number, 6))
                },
            )
        folders.append(root)
    alone = [sides(folder) for folder in folders]
    expected = [set().union(*(pair[side] for pair in alone)) for side in (0, 1)]
    for number in range(3):
        copy = shutil.copytree(folders[rng.integers(3)], tmp_path / f"copy{number}")
        prefix, smaller = rng.choice(["", "new_"]), rng.random() < 0.5
        for file in sorted(copy.rglob("*.png")):
            image, label = cv2.imread(file), file.with_suffix(".txt")
            file.unlink()
            label = label.rename(label.with_name(prefix + label.name))
            image = cv2.resize(image, (56, 42), interpolation=cv2.INTER_AREA) if smaller else image
            cv2.imwrite(label.with_suffix(".jpg" if smaller else ".png"), image)
        folders.append(copy)
        train, val = sides(*rng.permutation(folders))
        assert not train & val
        assert [train, val] == expected


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder, its run, and the run's weights file."""
    root = tmp_path_factory.mktemp("trained")
    overrides = jobs.tiny_overrides(TASK) | {"data.path": photos(root / "data", range(30))}
    foveal.train(TASK, root / "run", overrides=overrides)
    foveal.export(root / "run", root / "weights", format="weights")
    return root


@pytest.mark.slow
@pytest.mark.parametrize("model", ["run", "weights"])
def test_eval_leaves_out_what_the_model_was_trained_on(model, trained, tmp_path):
    train, val = sides(trained / "data")
    (tmp_path / "link").symlink_to(trained / "data")
    write(tmp_path / "copy", {f"other{n}.jpg": (n, photo(n)) for n in range(33)})
    photos(tmp_path / "seen", train)

    def scored(folder, **options):
        return foveal.eval(trained / model, overrides={"data.path": tmp_path / folder}, **options)

    assert scored("link")["val/loss"] == pytest.approx(foveal.eval(trained / "run")["val/loss"])
    assert [scored(folder)["images"] for folder in ("link", "copy")] == [len(val), len(val) + 3]
    with pytest.raises(foveal.DataError, match=f"trained on all {len(train)} images"):
        scored("seen")
    assert scored("seen", split="train")["images"] == len(train)


def test_a_run_does_not_validate_on_what_its_first_weights_were_trained_on(trained, tmp_path):
    seen = sorted(sides(trained / "data")[0])
    photos(tmp_path / "data/train", range(100, 108))
    photos(tmp_path / "data/val", (*seen[:3], 200))
    overrides = {"data.path": tmp_path / "data", "model.init_from": trained / "weights"}
    foveal.train(TASK, tmp_path / "run", overrides=jobs.tiny_overrides(TASK) | overrides)
    assert len(json.loads((tmp_path / "run/data.json").read_text())["val"]) == 1
    scores = foveal.eval(tmp_path / "run", overrides={"data.path": trained / "data"})
    assert scores["images"] == 30 - len(seen)
