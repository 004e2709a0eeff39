"""FCIS against the original's values, whose boxes are (y0, x0, y1, x1)."""

import jax
import numpy as np
import pytest

from evaluators.instances import InstanceEvaluator
from input_pipelines import instance_masks
from input_pipelines.example import Example, Objects
from input_pipelines.predictions import Instances
from models.boxes import iou
from models.fcis import boxes, loss, pooling, regions, targets
from models.fcis.network import ScoreMaps
from trainers.inference.mask_voting import MaskVoting

pytestmark = pytest.mark.reference
PUBLISHED = ((128, 256, 512), (0.5, 1, 2))


@pytest.fixture(scope="module")
def ref(reference):
    return reference("fcis")


def xy(values):
    return values[..., [1, 0, 3, 2]]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 1e-4, 1e-4)


def test_anchors(ref):
    assert_close(boxes.anchors((1, 1), 16, *PUBLISHED), xy(ref["anchor_base"]))
    assert_close(boxes.anchors(ref["anchor_feat_hw"], 16, *PUBLISHED), xy(ref["anchor_all"]))


def test_box_coding_and_overlaps(ref):
    source, target = xy(ref["box_src"]), xy(ref["box_dst"])
    assert_close(boxes.encode(target, source), xy(ref["box_encoded"]))
    assert_close(boxes.decode(xy(ref["box_loc"]), source), xy(ref["box_decoded"]))
    assert_close(iou(source[:, None], target), ref["box_iou"])
    assert np.isfinite(boxes.decode(np.full((1, 4), 500.0), source)).all()


@pytest.mark.parametrize("tenths", [3, 5, 7])
def test_nms(tenths, ref):
    order = np.argsort(-ref["nms_scores"])
    ranked, alive = jax.device_put(xy(ref["nms_boxes"])[order]), np.ones(len(order), bool)
    kept, valid = boxes.nms(ranked, alive, tenths / 10, len(order))
    np.testing.assert_array_equal(order[kept[valid]], ref[f"nms_keep_0{tenths}"])


@pytest.mark.parametrize(
    ("pool", "limit"),
    [(pooling.by_integral, 2**25), (pooling.by_matmuls, 2**25), (pooling.by_matmuls, 10_000)],
)
def test_pooling(pool, limit, ref, monkeypatch):
    monkeypatch.setattr(pooling, "_MAX_STRIP_VALUES", limit)
    maps = ref["psroi_x"].reshape(2, 7, 7, *ref["psroi_x"].shape[1:]).transpose(3, 4, 1, 2, 0)
    inputs = maps, xy(ref["psroi_rois"]) / 16, np.array(maps.shape[1::-1])
    expected = ref["psroi_out"].transpose(0, 2, 3, 1)
    assert_close(jax.jit(lambda *x: pool(*x))(*inputs), expected)
    assert_close(jax.jit(pooling.pool_mean)(*inputs), expected.mean((1, 2)))
    padded = np.pad(maps, [(0, 3), (0, 2), (0, 0), (0, 0), (0, 0)], constant_values=9)
    assert_close(jax.jit(lambda *x: pool(*x))(padded, *inputs[1:]), expected)


@pytest.fixture(scope="module")
def scene(ref):
    """The maps, with only what the proposals need, and the truth."""
    cells, extent = np.zeros(ref["tr_size"] // 16), ref["tr_size"][::-1].astype(np.float32)
    maps = ScoreMaps(
        ref["tr_rpn_logits"],
        xy(ref["tr_rpn_loc"]),
        cells,
        cells,
        extent,
        np.float32(ref["tr_scale"]),
    )
    count = len(ref["tr_gt_labels"])
    frames = np.tile(np.r_[0, 0, extent], (count, 1))
    truth = targets.GroundTruth(
        xy(ref["tr_gt_boxes"]),
        ref["tr_gt_labels"],
        np.zeros(count, bool),
        ref["tr_gt_masks"] * np.uint8(255),
        frames,
    )
    return jax.device_put((maps, truth))


def test_proposals(ref, scene):
    found, valid = jax.jit(regions.Proposer(16, *PUBLISHED, candidates=300, count=40))(scene[0])
    assert_close(found[valid], xy(ref["tr_proposals"]))


def test_anchor_targets(ref, scene):
    maps, truth = scene
    proposer = regions.Proposer(16, *PUBLISHED)
    anchors, usable = proposer.anchors(maps), loss.Loss(proposer).usable_anchors(maps)
    labels, matches = jax.jit(targets.assign_anchors)(anchors, usable, truth)
    np.testing.assert_array_equal(labels, ref["tr_anchor_labels"])
    offsets = boxes.encode(truth.boxes[matches], anchors) * (labels > 0)[:, None]
    assert_close(offsets, xy(ref["tr_anchor_locs"]))


def test_region_targets(ref, scene):
    truth, rois = scene[1], xy(ref["tr_rois"])
    labels, matches = targets.assign_regions(rois, np.ones(len(rois), bool), truth, floor=0.1)
    np.testing.assert_array_equal(labels, ref["tr_roi_labels"])
    on = np.asarray(labels > 0)
    offsets = boxes.encode(truth.boxes[matches], rois) / regions.OFFSET_UNITS
    assert_close(offsets[on], xy(ref["tr_roi_locs"])[on])
    masks = jax.jit(targets.mask_targets)(rois, matches, truth)
    np.testing.assert_array_equal(masks[on], ref["tr_roi_masks"][on])


def test_the_five_losses(ref):
    terms = loss.anchor_losses(
        ref["tr_rpn_logits"], ref["tr_rpn_loc"], ref["tr_anchor_labels"], ref["tr_anchor_locs"]
    )
    pairs = ref["tr_head_seg"]
    read = regions.ReadOut(ref["tr_head_cls"], pairs[:, 1] - pairs[:, 0], ref["tr_head_loc"][:, 1])
    terms |= loss.region_losses(
        read, ref["tr_roi_labels"], ref["tr_roi_locs"], ref["tr_roi_masks"] > 0
    )
    assert_close(list(terms.values()), ref["tr_losses"])


@pytest.mark.parametrize("case", "abc")
def test_voting(case, ref):
    own = {key[7:]: x for key, x in ref.items() if key.startswith(f"vote_{case}_")}
    voting = MaskVoting(min_score=own["score_thresh"], max_detections=own["limit"])
    found = voting(
        xy(ref["vote_boxes"]),
        ref["vote_cls_prob"][:, 1:],
        ref["vote_seg_prob"],
        tuple(ref["vote_size"]),
    )
    by_class = np.argsort(found.labels, kind="stable")
    np.testing.assert_array_equal(found.labels[by_class], own["labels"])
    np.testing.assert_array_equal(found.boxes[by_class], xy(own["boxes"]))
    assert_close(found.scores[by_class], own["scores"])
    np.testing.assert_array_equal(np.asarray(found.masks)[by_class], own["masks"])


@pytest.mark.parametrize("case", "abc")
def test_average_precision(case, ref):
    own = {key[5:]: x for key, x in ref.items() if key.startswith(f"ap_{case}_")}
    names = [str(label) for label in range(own["ap"].shape[-1])]
    evaluator = InstanceEvaluator(names)

    def side(kind, image):
        rows = own[f"{kind}_image"] == image
        cut = [instance_masks.cut(mask) for mask in own[f"{kind}_masks"][rows]]
        corners = np.array([box for box, _ in cut], int).reshape(-1, 4)
        return rows, corners, own[f"{kind}_labels"][rows], [mask for _, mask in cut]

    for image in np.union1d(own["gt_image"], own["pred_image"]):
        _, corners, labels, masks = side("gt", image)
        truth = Example("", None, Objects.of(corners, labels), instances=masks)
        rows, corners, labels, masks = side("pred", image)
        masks = instance_masks.ROIMasks(corners, masks, ())
        evaluator.add(image, truth, Instances(corners, own["pred_scores"][rows], labels, [], masks))
    scores = evaluator.compute()
    keys = [[f"voc07_ap{percent}", f"mask_ap{percent}"] for percent in (50, 70)]
    assert_close([[scores[key] for key in row] for row in keys], own["map"])
    by_class = [[[scores.get(f"{key}/{n}", np.nan) for n in names] for key in row] for row in keys]
    assert_close(by_class, own["ap"])
