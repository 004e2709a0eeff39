import functools

import flax.linen as nn
import jax
import numpy as np
import pytest

from models.layers import adaptive_avg_pool, avg_pool, resize
from models.segmentation import losses
from models.segmentation.edges import edge_mask
from trainers.errors import ConfigError
from trainers.methods.segmentation_losses import build_terms


@pytest.fixture
def r(reference):
    return reference("segmentation")


def cases(r):
    """For each reference key: the loss, its logits, its labels and its options."""
    classes, edges = (r["logits"], r["labels"]), (r["edge_logits"], r["edges"])
    binary, weights, kept = (
        (r["edge_logits"], r["binary_labels"]),
        r["class_weights"],
        r["ohem_min_kept"].tolist(),
    )
    return {
        "ce": (losses.cross_entropy, *classes, {}),
        "ce_weighted": (losses.cross_entropy, *classes, {"class_weights": weights}),
        "ce_top25": (losses.cross_entropy, *classes, {"top_k": 0.25}),
        "ce_all_ignored": (losses.cross_entropy, r["logits"], np.full_like(r["labels"], 255), {}),
        "ohem_thresh": (losses.ohem, *classes, {"min_kept": kept[0]}),
        # The original keeps one pixel fewer than it is asked to.
        "ohem_rank": (losses.ohem, *classes, {"min_kept": kept[1] - 1}),
        "ohem_all": (losses.ohem, *classes, {"min_kept": kept[2]}),
        "dice": (losses.dice, *classes, {}),
        "dice_weighted": (losses.dice, *classes, {"class_weights": weights}),
        "dice_v21": (losses.dice, *classes, {"smooth": 0, "whole_batch": True}),
        "lovasz_softmax": (losses.lovasz_softmax, *classes, {}),
        "lovasz_softmax_all": (losses.lovasz_softmax, *classes, {"classes": "all"}),
        "lovasz_hinge": (losses.lovasz_hinge, *binary, {}),
        "bce_edge": (losses.bce, *edges, {}),
        "bce_edge_dynamic": (losses.bce, *edges, {"balance": True}),
        "bce_ignore": (losses.bce, *binary, {}),
        "bce_ignore_dynamic_v21": (losses.bce, *binary, {"balance": True}),
    }


@pytest.mark.reference
def test_losses_and_gradients(r):
    gradients_checked = set()
    for key, (loss, logits, labels, options) in cases(r).items():
        value, gradient = jax.jit(jax.value_and_grad(functools.partial(loss, **options)))(
            logits, labels
        )
        np.testing.assert_allclose(value, r[key], 1e-4, 1e-6, err_msg=key)
        if f"{key}_grad" in r:
            np.testing.assert_allclose(gradient, r[f"{key}_grad"], 1e-3, 1e-7, err_msg=key)
            gradients_checked.add(f"{key}_grad")
    assert gradients_checked == {key for key in r if key.endswith("_grad")}


@pytest.mark.reference
def test_edges(r):
    np.testing.assert_array_equal(edge_mask(r["labels"], like_paddleseg=True), r["edges"])
    for radius in (1, 2):
        found = edge_mask(r["edge_input"][None], radius, like_paddleseg=True)
        np.testing.assert_array_equal(found[0], r[f"edge_radius{radius}"])


@pytest.mark.reference
def test_several_outputs(r):
    entropy, edge = {"name": "cross_entropy"}, {"name": "bce", "target": "edges", "balance": True}
    terms = build_terms(["main", "aux1", "edge"], [entropy, entropy, edge], r["multi_coef"], 5)
    outputs = [r["logits"], r["aux_logits"], r["edge_logits"]]
    assert list(terms) == ["main_cross_entropy", "aux1_cross_entropy", "edge_bce"]
    np.testing.assert_allclose(
        [term(outputs, r) for term in terms.values()], r["multi_terms"], 1e-4
    )


def test_neither_frame_nor_padding_is_an_edge_by_default():
    labels = np.tile(np.array([0, 0, 0, 0, 1, 1, 1, 1, 255, 255], np.uint8), (1, 5, 1))
    np.testing.assert_array_equal(edge_mask(labels)[0], [[0, 0, 1, 1, 1, 1, 0, 0, 255, 255]] * 5)


RNG = np.random.default_rng(0)
LOGITS, LABELS = RNG.normal(size=(4, 6, 6, 2)).astype("f"), RNG.integers(0, 2, (4, 6, 6))


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("name", losses.LOSSES)
def test_wholly_ignored_batch_gives_zero(name, channels):
    compute = jax.jit(jax.value_and_grad(losses.LOSSES[name]))
    value, gradient = compute(LOGITS[..., :channels], np.full_like(LABELS, 255))
    assert value == 0
    assert not gradient.any()


def test_the_originals_defects_are_gone():
    no_positives = np.zeros_like(LABELS)
    assert losses.bce(LOGITS[..., :1], no_positives, balance=True) == losses.bce(
        LOGITS[..., :1], no_positives
    )
    assert losses.bce(
        np.full((1, 1, 1, 1), -2.0, "f"), np.ones((1, 1, 1)), pos_weight=3
    ) == pytest.approx(6.38, 1e-3)
    confident = np.tile(np.float32([2, 0]), (4, 6, 6, 1))  # Every pixel ties, above the threshold.
    assert losses.ohem(confident, no_positives, min_kept=5) > 0
    assert losses.ohem(confident, no_positives, min_kept=0) == 0


def test_ohem_ranks_within_groups():
    options = {"threshold": 0.01, "min_kept": 10}
    halves = [losses.ohem(LOGITS[i : i + 2], LABELS[i : i + 2], **options) for i in (0, 2)]
    assert losses.ohem(LOGITS, LABELS, group_size=2, **options) == pytest.approx(np.mean(halves))


def test_one_coefficient_serves_a_mixture_and_all_outputs():
    mixture = [{"name": "dice", "weight": 0.5}, {"name": "ohem"}]
    terms = build_terms(["main", "aux1"], [mixture, {"name": "dice"}], [4], 3)
    assert {name: term.weight for name, term in terms.items()} == {
        "main_dice": 2,
        "main_ohem": 4,
        "aux1_dice": 4,
    }


@pytest.mark.parametrize(
    ("entries", "coefficients", "message"),
    [
        ([{"name": "dice"}], [1], "1 entries, but the network has 2"),
        ([{"name": "dice"}, {"name": "bce", "target": "edges"}], [1, 1, 1], "coefficients has 3"),
        ([{"name": "dice"}, {"name": "bce"}], [1], "needs the target 'edges'"),
        ([{"name": "dice", "min_kept": 4}, {}], [1], "has no option min_kept"),
        ([{"name": "dice", "class_weights": (1, 2)}, {}], [1], "needs 3 class_weights"),
        ([{"name": "lovasz_hinge"}, {}], [1], "for two classes"),
    ],
)
def test_mismatches_are_refused(entries, coefficients, message):
    with pytest.raises(ConfigError, match=message):
        build_terms(["main", "edge"], entries, coefficients, 3)


@pytest.mark.parametrize("size", [(12, 12), (9, 23), (4, 3), (48, 24)])
def test_resize_equals_jaxs(size):
    expected = jax.image.resize(LOGITS, (4, *size, 2), "bilinear", antialias=False)
    np.testing.assert_allclose(resize(LOGITS, size), expected, atol=1e-5)


def test_pooling_leaves_padding_out_and_overlaps_bins():
    expected = nn.avg_pool(LOGITS, (3, 3), (2, 2), [(1, 1)] * 2, count_include_pad=False)
    np.testing.assert_allclose(avg_pool(LOGITS, 3, 2, 1), expected, atol=1e-6)
    np.testing.assert_allclose(
        adaptive_avg_pool(LOGITS, 4)[:, 1, 3], LOGITS[:, 1:3, 4:6].mean((1, 2)), atol=1e-6
    )
