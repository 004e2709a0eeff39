import itertools

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from input_pipelines.example import Example
from input_pipelines.transforms import warps
from input_pipelines.transforms.detection import DetectionPreprocessor
from models.backbones.dla import DLA
from models.backbones.resnet import ResNet
from models.centernet.decode import decode, with_mirror
from models.centernet.hourglass import HourglassCenterNet
from models.centernet.loss import focal_loss, losses
from models.centernet.necks import AggregationNeck, DeconvNeck
from models.centernet.network import STRIDE, CenterMaps, CenterNet, Heads
from models.centernet.targets import Targets, gaussian_radius, make_targets
from models.layers.ops import tuned_layers


def close(found, expected, atol=1e-4):
    np.testing.assert_allclose(found, expected, 1e-4, atol)


@pytest.fixture
def r(reference):
    return reference("centernet")


@pytest.mark.reference
def test_radius(r):
    radius = gaussian_radius(*np.ceil(r["radius_hw"]).T)
    close(radius, r["radius_raw"])
    np.testing.assert_array_equal(np.floor(radius), r["radius_center"])
    np.testing.assert_array_equal(np.ceil(radius), r["radius_ms"])


def reference_targets(r, **options):
    spare = len(r["tgt_mask"]) - len(r["tgt_boxes"])
    boxes, labels = (
        np.pad(r["tgt_boxes"], ((0, spare), (0, 0))),
        np.pad(r["tgt_labels"], (0, spare)),
    )
    targets = make_targets(boxes[None], labels[None], r["tgt_heatmap"].shape, **options)
    return jax.tree.map(lambda x: np.asarray(x[0]), targets)


@pytest.mark.reference
def test_targets(r):
    targets = reference_targets(r)
    close(targets.heatmap, r["tgt_heatmap"], 1e-5)
    close(targets.size, r["tgt_size"])
    close(targets.offset, r["tgt_offset"])
    np.testing.assert_array_equal(targets.cell, r["tgt_index"])
    np.testing.assert_array_equal(targets.mask, r["tgt_mask"])


@pytest.mark.reference
def test_mindspore_heatmap_but_for_its_stray_border_peaks(r):
    differs = (
        np.abs(reference_targets(r, round_radius_up=True).heatmap - r["tgt_heatmap_ms"]) > 1e-5
    )
    assert differs.sum() <= (r["tgt_mask"] != r["tgt_mask_ms"]).sum()
    assert not differs[1:-1, 1:-1].any()


@pytest.mark.reference
@pytest.mark.parametrize("empty", ["", "_empty"])
@pytest.mark.parametrize("flavour", ["", "_ms"])
def test_losses(r, flavour, empty):
    parts = (r[f"loss_{name}"] for name in ("heatmap", "size", "offset", "index", "mask"))
    targets = Targets(*(np.zeros_like(part) if empty else part for part in parts))

    def total(logits):
        maps = CenterMaps(logits, r["loss_pred_size"], r["loss_pred_offset"])
        terms = losses(maps, targets, l1_per_object=bool(flavour))
        return terms["heatmap"] + 0.1 * terms["size"] + terms["offset"], terms

    (loss, terms), gradient = jax.value_and_grad(total, has_aux=True)(r["loss_logits"])
    close([terms["heatmap"], terms["size"], terms["offset"], loss], r[f"loss_out{empty}{flavour}"])
    if not empty:
        close(gradient, r["loss_grad_logits"], 1e-5)


@pytest.mark.reference
def test_decoding(r):
    boxes, scores, labels = decode(
        CenterMaps(r["dec_logits"], r["dec_size"], r["dec_offset"]), r["dec_out"].shape[1]
    )
    close(boxes / STRIDE, r["dec_out"][..., :4])
    close(scores, r["dec_out"][..., 4])
    np.testing.assert_array_equal(labels, r["dec_out"][..., 5])


def test_a_crowd_is_neither_object_nor_background():
    boxes, labels = np.array([[[8.0, 8, 22, 30]]]), np.array([[1]])
    targets = make_targets(boxes, labels, (10, 10, 2), crowd=np.array([[True]]))
    gradient = jax.grad(focal_loss)(jnp.zeros((1, 10, 10, 2)), targets.heatmap, targets.ignored)
    expected = np.zeros((1, 10, 10, 2), bool)
    expected[0, 2:8, 2:6, 1] = True
    np.testing.assert_array_equal(gradient == 0, expected)
    assert not targets.mask.any()


@pytest.mark.reference
def test_flip_test(r):
    first, mirrored = (
        CenterMaps(*(r[f"dec_{x}"][i, None] for x in ("logits", "size", "offset"))) for i in (0, 1)
    )
    boxes, scores, labels = decode(with_mirror(first, mirrored), len(r["dec_out_flip"]))
    close(
        np.column_stack([boxes[0] / STRIDE, scores[0], labels[0]]),
        r["dec_out_flip"],
    )


@pytest.mark.reference
def test_targets_after_the_originals_crop_and_mirror(r):
    _, width = r["aug_image_hw"]
    centre = np.array([width - 1 - r["aug_center"][0], r["aug_center"][1]])
    matrix = warps.placement(centre, 512 / float(r["aug_side"]), (512, 512), (True, False))
    boxes = warps.warp_boxes(r["aug_boxes"], matrix)
    targets = make_targets(boxes[None], np.zeros((1, len(boxes)), int), (128, 128, 1))
    close(targets.size[0], r["aug_size"][: len(boxes)], 1e-3)
    close(targets.offset[0], r["aug_offset"][: len(boxes)], 1e-3)
    np.testing.assert_array_equal(targets.cell[0], r["aug_index"][: len(boxes)])


@pytest.mark.reference
def test_keep_resolution_puts_boxes_back(r):
    example, scale = (
        Example("", np.zeros((*r["post_image_hw"], 3), np.uint8)),
        float(r["post_scale"]),
    )
    matrix, canvas = DetectionPreprocessor((0, 0), 0).keep_resolution(example, scale)
    # Our canvas is a larger bucket around the same centre.
    theirs = (np.floor(r["post_image_hw"] * scale) // 32 + 1) * 32
    boxes = r["dec_out"][0, :, :4] * STRIDE + np.tile((canvas - theirs)[::-1] / 2, 2)
    close(warps.warp_boxes(boxes, cv2.invertAffineTransform(matrix)), r["post_boxes"], 1e-3)


def count_parameters(model, shape):
    inputs = jax.ShapeDtypeStruct(
        shape, np.uint8 if isinstance(model, CenterNet | HourglassCenterNet) else np.float32
    )
    with tuned_layers(False):
        outputs, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), inputs)
    return sum(x.size for x in jax.tree.leaves(variables["params"])), outputs


@pytest.mark.parametrize(
    ("model", "count", "stacks"),
    [
        (CenterNet(ResNet("resnet18"), DeconvNeck((256, 256, 256)), Heads(80)), 15_820_372, 1),
        (CenterNet(ResNet("resnet50"), DeconvNeck(), Heads(80)), 32_669_140, 1),
        (CenterNet(ResNet("resnet101"), DeconvNeck(), Heads(80)), 51_661_268, 1),
        (CenterNet(ResNet("resnet18"), DeconvNeck(deformable=True), Heads(80)), 14_437_349, 1),
        (HourglassCenterNet(Heads(80, 256)), 191_284_008, 2),
        (HourglassCenterNet(Heads(80, 256), mindspore=True), 191_284_008, 2),
    ],
    ids=["18", "50", "101", "18 deformable", "hourglass", "hourglass mindspore"],
)
def test_published_parameter_counts_and_an_odd_input_shape(model, count, stacks):
    found, outputs = count_parameters(model, (1, 212, 156, 3))
    assert found == count
    assert [maps.heatmap.shape for maps in outputs] == [(1, 53, 39, 80)] * stacks


def test_dla34_has_the_published_parameters_but_for_two_unused_shortcuts():
    found, (maps,) = count_parameters(
        CenterNet(DLA(), AggregationNeck(), Heads(80, 256)), (1, 64, 96, 3)
    )
    assert found + 41_728 == 19_675_892
    assert maps.size.shape == (1, 16, 24, 2)


@pytest.mark.parametrize(
    ("variant", "trained"),
    [("dla34", 17_539_748), ("dla60", 29_980_068), ("dla102", 41_212_324), ("dla169", 61_333_156)],
)
def test_dla_trunks_against_ggcnn3s_counts(variant, trained):
    found, maps = count_parameters(DLA(variant), (1, 32, 32, 1))
    widths = [x.shape[-1] for x in maps]
    rest = 32 * 16 + 16 + 4 * (16 * 16 + 16 + 32 + 17)  # GGCNN3's last layer and heads.
    for lifted, (coarse, width) in enumerate(itertools.pairwise(widths[::-1]), 1):  # Its decoder.
        rest += lifted * (coarse * width + 18 * width**2 + 4 * width + 16 * width)
    assert found + rest == trained
