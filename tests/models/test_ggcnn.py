"""Grasp geometry, networks and decoding. The reference's points are (row, column)."""

import functools

import jax
import numpy as np
import pytest

from evaluators.grasping import GraspEvaluator
from input_pipelines.grasping import rectangles
from input_pipelines.predictions import Grasps
from models.backbones.dla import DLA
from models.ggcnn import bodies, decode, loss
from models.ggcnn.network import GraspMaps, GraspNetwork, above_table
from models.layers.ops import tuned_layers
from trainers.state import Weights, nested


@pytest.fixture(scope="module")
def ref(reference):
    return reference("ggcnn")


def as_xy(grasps):
    return grasps[..., [1, 0, 2, 3, 4]]


@pytest.mark.reference
def test_targets(ref):
    for case, count in enumerate(ref["draw_count"]):
        grasps = rectangles.parameters(ref["draw_rects"][case, :count, :, ::-1].astype(float))
        grasps[:, :2] = np.trunc(grasps[:, :2])  # As the original does, and we do not.
        angle, opening = rectangles.draw_targets(grasps, (300, 300))
        wrong = ~np.isclose(angle, ref["draw_angle"][case], atol=1e-5)
        wrong |= ~np.isclose(opening, ref["draw_length"][case], atol=1e-3)
        targets = loss.make_targets(angle, opening, 150)
        assert (wrong | (targets.quality != ref["draw_q"][case])).sum() <= 2
        expected = np.minimum(ref["draw_length"][case], 150) / 150
        np.testing.assert_allclose(targets.opening[~wrong], expected[~wrong], atol=1e-5)
        assert (targets.cos[opening == 0] == 1).all()


@pytest.mark.reference
def test_overlaps(ref):
    pairs = zip(as_xy(ref["iou_grasp"]), ref["iou_gt"][:, None, :, ::-1].astype(float), strict=True)
    found = np.concatenate([rectangles.overlaps(*pair) for pair in pairs])
    np.testing.assert_allclose(found, ref["iou_value"], atol=1e-6)
    np.testing.assert_array_equal(found > 0.25, ref["iou_match"])


@pytest.mark.reference
def test_blur_peaks_and_verdicts(ref):
    maps = GraspMaps(*ref["post_raw"].astype(np.float32).swapaxes(0, 1))
    planes = (maps.quality, 2), (np.arctan2(maps.sin, maps.cos) / 2, 2), (150 * maps.opening, 1)
    smooth = np.stack([decode.blur(*plane)[:, ::4, ::4] for plane in planes], 1)
    np.testing.assert_allclose(smooth, ref["post_smooth"], 1e-5, 1e-5)

    peaks = jax.device_get(jax.jit(lambda maps: decode.decode(maps, 5, 2, 20, border=20))(maps))
    for case, count in enumerate(ref["post_count"]):
        x, y, angle, opening, quality = (values[case] for values in peaks)
        found = np.c_[x, y, angle, 150 * opening, 75 * opening]
        assert (quality > 0.2).sum() == count
        expected = as_xy(ref["post_grasps"][case, :count])
        np.testing.assert_allclose(found[:count, [0, 1, 3, 4]], expected[:, [0, 1, 3, 4]], 1e-5)
        evaluator = GraspEvaluator(top=5, floor=0.2)
        labels = ref["post_gt"][case, : ref["post_gt_count"][case], :, ::-1].astype(float)
        evaluator.add(0, labels, Grasps(None, None, None, quality, rectangles.corners(found), None))
        verdicts = list(evaluator.compute().values())
        turn = np.abs(rectangles.wrap(angle[:count] - expected[:, 2]))
        if case == 4:  # The original blurs the angle across 90 degrees, and misses.
            assert turn[0] > np.radians(30)
            assert verdicts == [1, 1]
        else:
            assert (turn < np.radians(1)).all()
            assert verdicts == [ref["post_match_top1"][case], ref["post_match_top5"][case]]


def test_a_plateau_gives_one_grasp_the_border_its_own_and_a_flat_map_none():
    quality = np.zeros((2, 40, 50), np.float32)
    quality[0, 20:22, 30:32], quality[0, 0, 0], quality[1] = 1, 0.5, 0.7
    peaks = decode.decode(GraspMaps(*[quality] * 4), count=3, sigma=0, distance=5)
    np.testing.assert_array_equal(peaks.quality, [[1, 0.5, -np.inf], [-np.inf] * 3])
    assert (peaks.x[0, :2].tolist(), peaks.y[0, :2].tolist()) == ([30, 0], [20, 0])


LAYERS = {
    "ggcnn": (bodies.GGCNN(), ["down0", "down1", "down2", "up2", "up1", "up0"]),
    "ggcnn2": (
        bodies.GGCNN2(),
        ["down0_0", "down0_1", "down1_0", "down1_1", "dilated2", "dilated4", "up1", "up0"],
    ),
}


def shapes_of(model, inputs):
    with tuned_layers(False):
        return Weights.of(jax.eval_shape(model.init, jax.random.key(0), inputs))


@pytest.mark.reference
@pytest.mark.parametrize("name", LAYERS)
def test_network_outputs(name, ref):
    (body, layers), x = LAYERS[name], ref["net_input"][None, ..., None].astype(np.float32)
    shapes = shapes_of(body, x).params
    draw = functools.partial(np.random.RandomState(ref["net_seed"]).uniform, -0.1, 0.1)

    def layer(kernel, bias):
        return draw((*kernel[:1:-1], *kernel[:2])).transpose(2, 3, 1, 0), draw(bias)

    drawn = {n: layer(shapes[f"{n}/kernel"].shape, shapes[f"{n}/bias"].shape) for n in layers}
    heads = [layer((*shapes["heads/kernel"].shape[:3], 1), 1) for _ in range(4)]
    drawn["heads"] = [np.concatenate(parts, -1) for parts in zip(*heads, strict=True)]
    params = {
        f"{n}/{kind}": x[i] for n, x in drawn.items() for i, kind in enumerate(("kernel", "bias"))
    }
    found = jax.jit(body.apply)({"params": nested(params)}, x)[0]
    np.testing.assert_allclose(np.moveaxis(found, -1, 0), ref[f"net_{name}"], atol=1e-6)


@pytest.mark.parametrize(
    ("body", "channels", "count"),
    [
        (bodies.GGCNN(), "depth", 62_420),
        (bodies.GGCNN(), "image", 67_604),
        (bodies.GGCNN(), "depth image", 70_196),
        (bodies.GGCNN2(), "depth", 66_676),
        (bodies.GGCNN4(), "depth", 14_698_852),
        (bodies.GRConvNet(), "depth", 1_893_124),
        (bodies.GRConvNet(16), "depth image", 479_156),
        (bodies.GGCNN3(DLA("dla34")), "depth", 17_539_748),
        (bodies.GGCNN3(DLA("dla60")), "depth", 29_980_068),
        (bodies.GGCNN3(DLA("dla102")), "depth", 41_212_324),
        (bodies.GGCNN3(DLA("dla169")), "depth", 61_333_156),
    ],
)
def test_parameter_counts_and_any_input_size(body, channels, count):
    inputs = {"depth": np.ones((1, 37, 50), np.float32), "image": np.ones((1, 37, 50, 3), np.uint8)}
    network = GraspNetwork(body, remove_table=True).init_with_output
    with tuned_layers(False):
        maps, variables = jax.eval_shape(
            network, jax.random.key(0), {name: inputs[name] for name in channels.split()}
        )
    assert sum(x.size for x in jax.tree.leaves(variables["params"])) == count
    assert {x.shape for x in maps} == {(1, 37, 50)}


def test_a_tilted_table_is_removed_and_the_object_stays():
    y, x = np.mgrid[:100, :130].astype(np.float32)
    heights = 0.05 * ((abs(y - 30) < 20) & (abs(x - 40) < 25))
    found = above_table((1 / (1.2 + 0.002 * y - 0.001 * x) - heights)[None])[0]
    np.testing.assert_allclose(found, -heights, atol=1e-4)
    in_millimetres = (0.7 + 1e-4 * y).round(3)
    assert np.abs(above_table(in_millimetres[None])).max() < 0.001


def test_losses():
    opening = np.zeros((1, 2, 2), np.float32)
    opening[0, 0, 0] = 30
    targets = loss.make_targets(np.pi / 4 * (opening > 0), opening, max_opening=60)
    zeros = GraspMaps(*np.zeros((4, 1, 2, 2), np.float32))
    np.testing.assert_allclose(loss.squared(zeros, targets), [1 / 4, 3 / 4, 1 / 4, 1 / 16], 1e-6)
    np.testing.assert_allclose(loss.smooth_l1(zeros, targets), [1 / 8, 3 / 8, 1 / 8, 1 / 32], 1e-6)
    np.testing.assert_allclose(loss.masked(zeros, targets), [10 * np.log(2), 0, 1, 1], 0, 1e-5)
    np.testing.assert_allclose(
        loss.cross_entropy(zeros, targets), [np.log(2), 3 / 4, 1 / 4, 1 / 32], 1e-6
    )
    nothing = loss.make_targets(0 * opening, 0 * opening, max_opening=60)
    assert loss.masked(zeros, nothing)[1:] == (0, 0, 0)
