"""Caches notice every change, and inputs past a limit are refused before they take the memory."""

import json
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import foveal
from input_pipelines.disk import fingerprint, scan
from input_pipelines.formats.objects import table
from tests.support import cases, folders, jobs


def test_an_edit_at_the_end_of_a_large_mask_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "read_limit", lambda _: 2**15, raising=False)  # A large set.
    mask = np.zeros((300, 300), np.uint8)
    mask[:9] = 1
    photo = folders.some_scenes(1, (300, 300))[0].image
    root = cases.put(tmp_path, {"images/a.png": photo, "masks/a.tif": mask})

    def observed():
        dataset = cases.read("segmentation", root)
        return dict(scan.stats_of(dataset.splits["all"][0]).classes)[1], fingerprint.take([dataset])

    (pixels, checksums), times = observed(), (root / "masks/a.tif").stat()
    mask[-1] = 1
    Image.fromarray(mask).save(root / "masks/a.tif")
    os.utime(root / "masks/a.tif", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert observed()[0] == pixels + 300
    assert observed()[1] != checksums


def test_missing_images_that_arrive_in_a_nested_folder_are_found(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_MIN_CACHED_BYTES", 0)
    root = folders.write_coco(tmp_path / "set", folders.some_scenes(6))
    (root / "images/more/deeper").mkdir(parents=True)
    late = (root / "images/scene_2_5.png").rename(tmp_path / "scene_2_5.png")
    assert len(cases.examples(cases.read("centernet", root))) == 5
    late.rename(root / "images/more/deeper" / late.name)
    assert len(cases.examples(cases.read("centernet", root))) == 6


def test_an_endless_outline_is_refused(tmp_path):
    points = np.random.default_rng(0).integers(1000, size=2 * 20_000).tolist()
    item = {"id": 1, "image_id": 1, "category_id": 1, "segmentation": [points]}
    images, categories = [{"id": 1, "file_name": "a.png"}], [{"id": 1, "name": "knot"}]
    document = json.dumps({"images": images, "categories": categories, "annotations": [item]})
    cases.put(tmp_path, {"a.png": np.zeros((1000, 1000), np.uint8), "a.json": document})
    with pytest.raises(foveal.DataError, match=r"a\.png has an outline .* past the limit"):
        cases.read("fcis", tmp_path)


def test_a_huge_image_is_skipped_by_its_header(tmp_path):
    root = folders.write_voc(tmp_path, folders.some_scenes(4))
    file = root / "JPEGImages/scene_2_0.png"
    png = bytearray(file.read_bytes())
    png[16:24] = struct.pack(">2I", 16_000, 16_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    file.write_bytes(png)
    notes = " ".join(jobs.data("centernet", {"data.path": str(root)}).notes)
    assert "scene_2_0.png is past the limit" in notes
