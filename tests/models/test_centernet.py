import jax
import jax.numpy as jnp
import numpy as np
import pytest

from models.backbones.resnet import ResNet
from models.centernet.decode import decode
from models.centernet.loss import focal_loss, losses
from models.centernet.network import STRIDE, CenterNet, DeconvNeck, Heads, Maps
from models.centernet.targets import Targets, gaussian_radius, make_targets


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
        maps = Maps(logits, r["loss_pred_size"], r["loss_pred_offset"])
        terms = losses(maps, targets, l1_per_object=bool(flavour))
        return terms["heatmap"] + 0.1 * terms["size"] + terms["offset"], terms

    (loss, terms), gradient = jax.value_and_grad(total, has_aux=True)(r["loss_logits"])
    close([terms["heatmap"], terms["size"], terms["offset"], loss], r[f"loss_out{empty}{flavour}"])
    if not empty:
        close(gradient, r["loss_grad_logits"], 1e-5)


@pytest.mark.reference
def test_decoding(r):
    peaks = decode(Maps(r["dec_logits"], r["dec_size"], r["dec_offset"]), r["dec_out"].shape[1])
    close(peaks.boxes / STRIDE, r["dec_out"][..., :4])
    close(peaks.scores, r["dec_out"][..., 4])
    np.testing.assert_array_equal(peaks.labels, r["dec_out"][..., 5])


def test_a_crowd_is_neither_object_nor_background():
    boxes, labels = np.array([[[8.0, 8, 22, 30]]]), np.array([[1]])
    targets = make_targets(boxes, labels, (10, 10, 2), crowd=np.array([[True]]))
    gradient = jax.grad(focal_loss)(jnp.zeros((1, 10, 10, 2)), targets.heatmap, targets.ignored)
    expected = np.zeros((1, 10, 10, 2), bool)
    expected[0, 2:8, 2:6, 1] = True
    np.testing.assert_array_equal(gradient == 0, expected)
    assert not targets.mask.any()


@pytest.mark.parametrize(
    ("variant", "neck", "count"),
    [
        ("resnet18", (256, 256, 256), 15_820_372),
        ("resnet50", (256, 128, 64), 32_669_140),
        ("resnet101", (256, 128, 64), 51_661_268),
    ],
)
def test_published_parameter_counts_and_an_odd_input_shape(variant, neck, count):
    model = CenterNet(ResNet(variant), DeconvNeck(neck), Heads(80))
    images = jax.ShapeDtypeStruct((1, 212, 156, 3), np.uint8)
    maps, variables = jax.eval_shape(model.init_with_output, jax.random.key(0), images)
    assert sum(x.size for x in jax.tree.leaves(variables["params"])) == count
    assert maps.heatmap.shape == (1, 53, 39, 80)
