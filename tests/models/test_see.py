import itertools

import jax
import numpy as np
import pytest
from scipy import ndimage

from evaluators.text import TextEvaluator, edit_distance
from input_pipelines.example import Example, Objects
from input_pipelines.predictions import Text
from models.see import loss, sampler
from models.see.localisers import CountingLocaliser, PublishedLocaliser

RNG = np.random.default_rng(0)
IDENTITY = np.eye(2, 3, dtype=np.float32)


def by_scipy(image, crop, size):
    v, u = np.meshgrid(*(np.linspace(-1, 1, side) for side in size), indexing="ij")
    x, y = np.tensordot(crop, [u, v, np.ones(size)], 1)
    places = [(y + 1) * (image.shape[0] - 1) / 2, (x + 1) * (image.shape[1] - 1) / 2]
    planes = np.moveaxis(image, -1, 0)
    return np.dstack(
        [ndimage.map_coordinates(p, places, order=1, mode="grid-constant") for p in planes]
    )


def test_sampler_matches_scipy_in_value_and_gradient():
    images, crops = RNG.random((2, 9, 13, 3)), IDENTITY + RNG.normal(0, 0.4, (2, 3, 2, 3))
    with jax.enable_x64(True):
        found = np.asarray(jax.jit(sampler.sample, static_argnums=2)(images, crops, (5, 7)))
        grads = np.asarray(
            jax.jit(jax.grad(lambda x: sampler.sample(images, x, (5, 7)).sum()))(crops)
        )
    assert (found == 0).any()  # Some of it lies outside.
    for n, t in np.ndindex(2, 3):
        np.testing.assert_allclose(
            found[n, t], by_scipy(images[n], crops[n, t], (5, 7)), atol=1e-12
        )
    for nudge, grad in zip(1e-7 * np.eye(6).reshape(6, 2, 3), grads[0, 0].ravel(), strict=True):
        above, below = (by_scipy(images[0], crops[0, 0] + x, (5, 7)).sum() for x in (nudge, -nudge))
        assert grad == pytest.approx((above - below) / 2e-7, abs=1e-4)


def test_rotation_dropout_has_one_coin_per_region():
    crops = np.ones((4, 40, 2, 3), np.float32)
    dropped = np.asarray(sampler.drop_rotation(crops, 0.5, jax.random.key(0)))
    tilts = dropped[:, :, [0, 1], [1, 0]]
    assert set(tilts.mean((0, 2))) == {0, 1}
    assert dropped.sum() - tilts.sum() == 4 * 40 * 4
    assert sampler.drop_rotation(crops, 0.3, None)[0, 0, 0].tolist() == pytest.approx([1, 0.3, 1])


def test_regularisers():
    crops = np.array([[[0.5, 0, 0], [0, 0.04, 0]], [[-0.1, 0, 1.5], [0, -0.5, 0]]], np.float32)
    found = loss.regularisers(crops, (100, 200))
    expected = {
        "direction": [0, 70],
        "height": [6, 0],
        "area": [0.02, 0.05],
        "aspect": [0, 2],
        "outside": [0, 0.5],
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-4, err_msg=name)


def test_ctc_sums_all_paths_and_masks_the_padding():
    read = np.asarray(jax.nn.log_softmax(RNG.normal(size=(1, 1, 4, 3)).astype(np.float32)))

    def total(text):
        paths = itertools.product(range(3), repeat=4)
        spelling = (p for p in paths if [x for x, _ in itertools.groupby(p) if x] == text)
        return -np.log(sum(np.exp(read[0, 0, range(4), path].sum()) for path in spelling))

    labels = np.array([[[1, 1, 0], [2, 0, 0], [0, 0, 0], [1, 1, 1]]])
    expected = [total([1, 1]), total([2]), total([]), 0]  # The last cannot fit four steps.
    np.testing.assert_allclose(loss.by_ctc(read.repeat(4, 1), labels)[0], expected, 1e-5)


def test_counting_is_least_at_the_true_counts():
    labels, true = np.array([[[1, 1, 0], [3, 0, 0]]]), np.array([[2.0, 0, 1]])
    assert loss.counting(true, labels) == pytest.approx(0, abs=1e-4)
    assert all(loss.counting(true + change, labels) > 0.01 for change in np.eye(3) / 2)


def test_clusters_come_in_reading_order_with_empty_ones_last():
    density = np.zeros((1, 12, 12), np.float32)
    density[0, 9, 1:5], density[0, 3, 9] = 1, 0.9
    centres, _, masses = CountingLocaliser((0.25, 0.7), 0)._clusters(density, 3)
    np.testing.assert_allclose(masses[0], [0.9, 4, 0], atol=0.02)
    np.testing.assert_allclose((centres[0, :2] + 1) * 6, [[9, 3], [2.5, 9]], atol=0.02)


@pytest.mark.parametrize("spread", [False, True])
def test_published_crops_start_central_or_apart(spread):
    localiser = PublishedLocaliser(
        (0.9, 0.2), 0.5, pool_stride=5, spread_over=4 * spread, refine_size=(8, 8)
    )
    apply = jax.jit(
        lambda x: localiser.init_with_output(jax.random.key(0, impl="unsafe_rbg"), x, 4)[0]
    )
    crops = apply(np.ones((1, 40, 40, 3), np.float32)).crops[0]
    np.testing.assert_allclose(crops[:, :, :2], [np.diag([0.2, 0.9])] * 4, atol=1e-6)
    np.testing.assert_allclose(crops[:, 0, 2], np.array([-0.6, -0.2, 0.2, 0.6]) * spread, atol=1e-6)


def test_scores():
    assert [edit_distance(*pair) for pair in (("kitten", "sitting"), ("", "ab"), ("ab", ""))] == [
        3,
        2,
        2,
    ]
    small = np.array([[0, 0], [10, 0], [10, 10], [0, 10]], float)
    evaluator, other = TextEvaluator(), TextEvaluator()
    image, boxes = np.zeros((30, 30, 3), np.uint8), Objects.of([(4, 4, 6, 6)] * 2, [0, 0])
    read = Text("ab 12", 1, ["ab", "12", ""], np.array([[small], [2 * small], [small]]))
    evaluator.add(0, Example("", image, boxes, text="Ab 12"), read)
    other.add(1, Example("", image, text="7"), Text("7 1", 1, ["7", "1"], np.zeros((2, 0, 4, 2))))
    evaluator.merge(other)
    assert evaluator.compute() == {
        "sequence_accuracy": 0,
        "sequence_accuracy_nocase": 0.5,
        "word_accuracy": 2 / 4,
        "character_error_rate": 3 / 6,
        "box_accuracy": 0.5,
    }
